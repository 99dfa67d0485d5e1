"""Counting values in bins."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Scalar, op
from jaxops.core.checks import (
    as_int,
    as_scalar,
    require,
    require_integer,
    require_rank,
    require_real,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.core.promotion import inexact_dtype, widen
from jaxops.core.staging import concrete, known
from jaxops.dtypes import DType
from jaxops.ops.bounds import bounds as bounds_of
from jaxops.ops.nonzero import lacks_size
from jaxops.ops.numerics import true_divide
from jaxops.ops.order.search import insertion_points
from jaxops.ops.value_checks import (
    require_values,
)

_MOST_BINS = 2**31 - 1


@functools.partial(jax.jit, static_argnums=2)
def _tally(slots: Array, weights: Array | None, size: int) -> Array:
    """The count, or the total weight, in each slot. Slots from ``size`` up are dropped."""
    amounts = jnp.ones((), dtypes.available(dtypes.int64)) if weights is None else weights
    return jnp.zeros(size, amounts.dtype).at[slots].add(amounts, mode="drop")


def _exact_float(x: Array) -> DType:
    """The dtype to compute in: for integers, the float that holds the most of them."""
    if dtypes.is_inexact(x.dtype):
        return dtypes.accumulator(inexact_dtype(x))
    return dtypes.available(dtypes.float64)


@op(dynamic=lacks_size, check=lambda a: require_in_range(a.x, "x", 0, _MOST_BINS))
def bincount(
    x: Array, weights: Array | None = None, minlength: int = 0, *, size: int | None = None
) -> Any:
    """How often each of 0, 1, ... ``max(x)`` occurs, or the sum of its ``weights``.

    There are at least ``minlength`` bins. Under ``jit`` pass ``size``: that many bins are returned,
    with the number that were needed.

    >>> jaxops.bincount(jnp.array([1, 3, 1])).tolist()
    [0, 2, 0, 1]
    """
    require_integer(x=x)
    require_rank(x, "x", 1)
    require_shape(weights, "weights", x.shape, "that of x")
    least, integer = as_int(minlength, "minlength", 0), dtypes.available(dtypes.int64)
    dtype = integer
    if weights is not None:
        dtype = weights.dtype if dtypes.is_inexact(weights.dtype) else _exact_float(weights)
        weights = widen(weights, dtype)
    if size is None:
        length = max(int(known(x, "x").max()) + 1 if x.size else 0, least)
        slots = x.astype(integer) if x.dtype.itemsize < 4 else x
        # Rounded up, so that few lengths need compiling.
        return _tally(slots, weights, 1 << length.bit_length())[:length].astype(dtype)
    slots, valid = in_range(x, "x", 0, _MOST_BINS)
    totals = _tally(slots, weights, as_int(size, "size", 0)).astype(dtype)
    return poison(totals, valid.all()), jnp.max(slots + 1, initial=least).astype(integer)


def _check_range(a: Arguments) -> None:
    low, high = concrete(a.min), concrete(a.max)
    if low is None or high is None or low.size != 1 or high.size != 1:
        return
    require(np.isfinite(low) & np.isfinite(high), "min and max", "be finite", f"{low} and {high}")
    require(low <= high, "max", f"be at least min ({low})", high)
    if low == high == 0:
        _require_finite(a.input, "input", "min and max")


def _require_finite(x: Any, argument: str, bounds: str) -> None:
    require_values(x, argument, f"be finite unless {bounds} set the range", np.isfinite)


def _extent(x: Array) -> tuple[Array, Array]:
    """The least and greatest along the first axis, or zeros if there are none."""
    low, high = bounds_of(x, (0,)) if x.size else (x.sum(0), x.sum(0))
    return low, high


def _range(
    values: Array, low: Array, high: Array, is_unset: Array, margin: float
) -> tuple[Array, Array]:
    """The given bounds or else the values' own, moved apart by ``margin`` if they coincide."""
    least, most = _extent(values)
    low, high = jnp.where(is_unset, least, low), jnp.where(is_unset, most, high)
    step = jnp.maximum(margin, lax.stop_gradient(jnp.abs(low)) * jnp.finfo(low.dtype).eps)
    return jnp.where(low == high, low - step, low), jnp.where(low == high, high + step, high)


def _edges(low: Array, high: Array, bins: int) -> Array:
    """Even steps, taken from the nearer end so that both ends are exact."""
    steps = lax.iota(low.dtype, bins + 1)
    width = 2 * true_divide(high / 2 - low / 2, jnp.asarray(bins, low.dtype))
    return jnp.where(steps < (bins + 1) // 2, low + width * steps, high - width * (bins - steps))


@op(check=_check_range)
def histogram(
    input: Array,
    bins: int = 100,
    min: Scalar = 0.0,
    max: Scalar = 0.0,
    weight: Array | None = None,
    density: bool = False,
) -> Array:
    """The number of values in each of ``bins`` equal parts of ``[min, max]``.

    Equal bounds mean the range of the values. ``weight`` gives each value its own count, and
    ``density`` scales the result to integrate to 1; with either, the result is float32.

    >>> jaxops.histogram(jnp.array([1.0, 2.0, 1.0]), bins=4, min=0, max=3).tolist()
    [0, 2, 1, 0]
    """
    require_real(input=input, weight=weight, min=min, max=max)
    require_shape(weight, "weight", input.shape, "that of input")
    count, wide = as_int(bins, "bins", 1), _exact_float(input)
    values = input.astype(wide).ravel()
    low, high = as_scalar(min, "min", wide), as_scalar(max, "max", wide)
    low, high = _range(values, low, high, low == high, 1)
    # A power of two is an exact scale. It keeps the product below from overflowing.
    scale = jnp.where(jnp.isinf((high - low) * count), 2.0**-34, 1).astype(wide)
    places = true_divide((values * scale - low * scale) * count, high * scale - low * scale)
    slots = jnp.minimum(places.astype(dtypes.int32), count - 1)
    slots = jnp.where((values >= low) & (values <= high), slots, count)
    amounts = None if weight is None else weight.astype(_exact_float(weight)).ravel()
    totals = _tally(slots, amounts, count)
    if density:
        totals = totals.astype(wide) / totals.sum().astype(wide) * (count / (high - low))
    result = totals.astype(dtypes.float32) if density or weight is not None else totals
    return poison(result, jnp.isfinite(low) & jnp.isfinite(high) & (low <= high))


@op(check=_check_range)
def histogram_bin_edges(
    input: Array, bins: int = 100, min: Scalar = 0.0, max: Scalar = 0.0
) -> Array:
    """The ``bins + 1`` float32 edges of equal parts of ``[min, max]``.

    Bounds of 0 and 0 mean the range of the values. Equal bounds are moved apart by a half each.

    >>> jaxops.histogram_bin_edges(jnp.array([1.0, 4.0]), bins=3).tolist()
    [1.0, 2.0, 3.0, 4.0]
    """
    require_real(input=input, min=min, max=max)
    wide = _exact_float(input)
    low, high = as_scalar(min, "min", wide), as_scalar(max, "max", wide)
    low, high = _range(input.astype(wide).ravel(), low, high, (low == 0) & (high == 0), 0.5)
    return poison(_edges(low, high, as_int(bins, "bins", 1)).astype(dtypes.float32), low <= high)


def _lists_edges(bins: Any) -> bool:
    return isinstance(bins, tuple) and all(isinstance(edges, tuple) for edges in bins)


def _check_points(a: Arguments) -> None:
    if a.ranges is None and not _lists_edges(a.bins):
        _require_finite(a.x, "x", "ranges or bins")


def _grid(points: Array, bins: Any, ranges: Sequence[float] | None) -> list[Array]:
    """The edges along each coordinate."""
    rank = points.shape[1]
    parts = bins if isinstance(bins, tuple) else (bins,) * rank
    require(len(parts) == rank, "bins", f"have {rank} entries, one for each coordinate", bins)
    if _lists_edges(bins):
        for edges in parts:
            rises = np.ndim(edges) == 1 and len(edges) > 1 and np.all(np.diff(edges) >= 0)
            require(rises, "bins", "hold vectors of two or more rising edges", edges)
        return [jnp.asarray(edges, points.dtype) for edges in parts]
    if ranges is None:
        lows, highs = _extent(points)
    else:
        rule = f"list a finite least and greatest value for each of {rank} coordinates"
        require(
            np.shape(ranges) == (2 * rank,) and np.isfinite(ranges).all(), "ranges", rule, ranges
        )
        require(np.all(np.less_equal(ranges[::2], ranges[1::2])), "ranges", rule, ranges)
        lows, highs = jnp.asarray(ranges, points.dtype).reshape(rank, 2).T
    return [_edges(lows[i], highs[i], as_int(n, "bins", 1)) for i, n in enumerate(parts)]


@op(check=_check_points)
def histogramdd(
    x: Array,
    bins: int | Sequence[int] | Sequence[Sequence[float]] = 10,
    ranges: Sequence[float] | None = None,
    density: bool = False,
    weights: Array | None = None,
) -> tuple[Array, list[Array]]:
    """A histogram of points whose coordinates lie along the last axis, and its edges.

    ``bins`` is one number of bins, a number for each coordinate, or for each a vector of edges,
    which is compiled in. ``ranges`` lists each coordinate's bounds in turn, or else its extremes.

    >>> jaxops.histogramdd(jnp.array([[0.0, 0.0], [1.0, 2.0], [1.0, 0.5]]), 2)[0].tolist()
    [[1.0, 0.0], [1.0, 1.0]]
    """
    require_real(x=x, weights=weights)
    is_points = x.ndim >= 2 and x.shape[-1]
    require(is_points, "x", "have shape [..., points, coordinates]", list(x.shape))
    require_shape(weights, "weights", x.shape[:-1], "one for each point")
    dtype = inexact_dtype(x)
    points = widen(x, dtype).reshape(-1, x.shape[-1])
    grid = _grid(points, bins, ranges)
    shape = [len(edges) - 1 for edges in grid]
    require(math.prod(shape) <= _MOST_BINS, "bins", "make fewer than 2**31 cells", shape)
    slots, inside = jnp.zeros(len(points), dtypes.int32), jnp.ones(len(points), bool)
    for values, edges, count in zip(points.T, grid, shape, strict=True):
        slots = slots * count + insertion_points(edges[1:-1], values, right=True)
        inside &= (values >= edges[0]) & (values <= edges[-1])
    amounts = None if weights is None else widen(weights, dtype).ravel()
    totals = _tally(jnp.where(inside, slots, math.prod(shape)), amounts, math.prod(shape))
    totals = widen(totals, dtype).reshape(shape)
    if density:
        totals = totals / totals.sum() / math.prod(jnp.ix_(*map(jnp.diff, grid)))
    if ranges is None and not _lists_edges(bins):
        totals = poison(totals, jnp.isfinite(points).all())
    return totals.astype(dtype), [edges.astype(dtype) for edges in grid]
