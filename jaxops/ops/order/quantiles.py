"""Medians and quantiles."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Axes, Scalar, op
from jaxops.core.checks import as_axes, as_axis, require, require_choice, require_real
from jaxops.core.definition import Arguments
from jaxops.core.indices import poison
from jaxops.core.promotion import inexact_dtype, result_dtype, widen
from jaxops.ops.order.forms import keys_at_ranks, pick, stable_order
from jaxops.ops.order.keys import from_keys, to_keys
from jaxops.ops.order.sorting import as_indices, first_match
from jaxops.ops.value_checks import (
    require_probability,
)


def _as_rows(x: Array, axis: Axes, keepdim: bool) -> tuple[Array, list[int]]:
    """A matrix with a row for each result, and the shape of the results."""
    axes = as_axes(axis, x.ndim)
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdim or i not in axes]
    length = math.prod(x.shape[i] for i in axes)
    rows = jnp.moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(shape), length)
    if not length and dtypes.is_float(x.dtype):  # nothing has the median that NaN has
        rows = jnp.full((len(rows), 1), jnp.nan, x.dtype)
    require(rows.shape[1], "x", f"have elements along axes {list(axes)}", f"shape {list(x.shape)}")
    return rows, shape


def _rank_range(rows: Array, skips_nan: bool) -> tuple[Array, Array]:
    """The least and greatest ranks that count. A NaN that is not skipped is all that counts."""
    last = rows.shape[-1] - 1
    nans = jnp.isnan(rows).sum(-1, dtypes.int32, keepdims=True)
    if skips_nan:
        return jnp.zeros_like(nans), last - nans
    return jnp.minimum(nans, 1) * last, jnp.full_like(nans, last)


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _at_ranks(rows: Array, lower: Array, upper: Array, ties_share: bool) -> tuple[Array, Array]:
    """The values that would be sorted to two neighbouring positions.

    Each takes its derivative from a stable sort or, if ``ties_share``, evenly from all its equals.
    """
    low, high = keys_at_ranks(to_keys(rows), lower, upper)
    return from_keys(low, rows.dtype), from_keys(high, rows.dtype)


@_at_ranks.defjvp
def _at_ranks_jvp(ties_share: bool, primals: Any, tangents: Any) -> Any:
    (rows, *ranks), change = primals, tangents[0]
    keys = to_keys(rows)
    if not ties_share:
        order = stable_order(keys)
        places = [pick(order, rank) for rank in ranks]
        return tuple(pick(rows, at) for at in places), tuple(pick(change, at) for at in places)

    def shared(value: Array) -> Array:
        ties = keys == to_keys(value)
        count = ties.sum(-1, change.dtype, keepdims=True)
        return jnp.where(ties, change, 0).sum(-1, keepdims=True) / count

    values = _at_ranks(rows, ranks[0], ranks[1], ties_share)
    return values, tuple(map(shared, values))


def _median(x: Array, axis: Axes, keepdim: bool, mode: str, skips_nan: bool) -> Any:
    require_choice(mode, "mode", "avg", "min")
    require(axis != (), "axis", "name an axis, or be None", [])
    dtype = inexact_dtype(x) if mode == "avg" else result_dtype(x)
    require_real(x=x)
    rows, shape = _as_rows(widen(x, dtype), axis, keepdim)
    first, last = _rank_range(rows, skips_nan)
    last = jnp.maximum(last, 0)
    lower = first + (last - first) // 2
    low, high = _at_ranks(rows, lower, last - (lower - first), True)
    if mode == "avg":
        total = low + high
        middle = jnp.where(jnp.isinf(total), low / 2 + high / 2, total / 2)
        return middle.astype(dtype).reshape(shape)
    if not isinstance(axis, int):
        return low.astype(dtype).reshape(shape)
    places = first_match(to_keys(rows), to_keys(low))
    return pick(rows, places).astype(dtype).reshape(shape), as_indices(places).reshape(shape)


class _Default(str):
    """A default that can be told apart from the same string passed by the caller."""


_AVERAGE = _Default("avg")


@op
def median(
    x: Array,
    axis: int | None = None,
    keepdim: bool = False,
    mode: str = _AVERAGE,
    *,
    dim: int | None = None,
) -> Any:
    """The middle value along ``axis``, or of everything. NaN wins.

    Of two middle values, ``mode="avg"`` gives the mean, in at least float32, and ``"min"`` the
    smaller. With ``"min"`` and an axis, the value's first index is returned too. Naming the axis
    ``dim``, as PyTorch does, makes ``"min"`` the default.

    >>> float(jaxops.median(jnp.array([4, 1, 3, 2])))
    2.5
    """
    if dim is not None:
        require(axis is None, "dim", "be left out if axis is given", dim)
        axis, mode = dim, "min" if mode is _AVERAGE else mode
    along = None if axis is None else as_axis(axis, x.ndim)
    values = widen(x, result_dtype(x)) if mode == "avg" else x
    return _median(values, along, keepdim, mode, skips_nan=False)


@op
def nanmedian(x: Array, axis: Axes = None, keepdim: bool = False, mode: str = "avg") -> Any:
    """``median`` of the values that are not NaN, over any axes. A list of axes gives no indices.

    >>> float(jaxops.nanmedian(jnp.array([4.0, jnp.nan, 1.0])))
    2.5
    """
    return _median(x, axis, keepdim, mode, skips_nan=True)


def _check_fractions(a: Arguments) -> None:
    for fractions in jax.tree.leaves(a.q):
        require_probability(fractions, "q")


def _blend(low: Array, high: Array, weight: Array) -> Array:
    """``low + weight * (high - low)``, also where the difference is not finite."""
    is_tame, fixed = jnp.isfinite(high - low), lax.stop_gradient(weight)
    apart = jnp.where(fixed == 0, low, low * (1 - fixed) + high * fixed)
    return jnp.where(is_tame, low + weight * jnp.where(is_tame, high - low, 0), apart)


def _quantile(
    x: Array, q: Any, axis: Axes, keepdim: bool, interpolation: str, skips_nan: bool
) -> Array:
    require_choice(
        interpolation, "interpolation", "linear", "lower", "higher", "nearest", "midpoint"
    )
    require_real(x=x, q=jnp.asarray(q))
    blends = interpolation in ("linear", "midpoint")
    dtype = inexact_dtype(x) if blends else result_dtype(x)
    rows, shape = _as_rows(widen(x, dtype), axis, keepdim)
    fractions = widen(q, inexact_dtype(x))
    is_vector = fractions.ndim <= 1 and fractions.size
    require(is_vector, "q", "be a number or a list of some", f"shape {list(fractions.shape)}")
    fractions = fractions.ravel()
    first, last = _rank_range(rows, skips_nan)
    place = fractions * (last - first).astype(fractions.dtype)

    def rank(rounded: Array) -> Array:
        # A row of nothing but NaN has ranks of -1, which wrap around to one of those.
        return jnp.minimum(first + rounded.astype(dtypes.int32), jnp.abs(last)) % rows.shape[-1]

    rounding = {"higher": jnp.ceil, "nearest": jnp.round}.get(interpolation, jnp.floor)
    lower = rank(rounding(place))
    result, high = _at_ranks(rows, lower, rank(jnp.ceil(place)) if blends else lower, False)
    if blends:
        excess = place - jnp.floor(place)
        weight = excess if interpolation == "linear" else jnp.full_like(excess, 0.5)
        result = _blend(result, high, weight)
    result = poison(result.astype(dtype), (fractions >= 0) & (fractions <= 1))
    return result.T.reshape(shape if len(fractions) == 1 else [len(fractions), *shape])


@op(check=_check_fractions)
def quantile(
    x: Array,
    q: Scalar | Sequence[Scalar],
    axis: Axes = None,
    keepdim: bool = False,
    interpolation: str = "linear",
) -> Array:
    """The value at position ``q * (n - 1)`` among the sorted values. NaN wins.

    Between two values, ``interpolation`` is ``"linear"``, ``"lower"``, ``"higher"``, ``"nearest"``
    or ``"midpoint"``. Two or more ``q`` add a leading axis.

    >>> jaxops.quantile(jnp.array([0.0, 8.0, 4.0]), [0.25, 1.0]).tolist()
    [2.0, 8.0]
    """
    return _quantile(x, q, axis, keepdim, interpolation, skips_nan=False)


@op(check=_check_fractions)
def nanquantile(
    x: Array,
    q: Scalar | Sequence[Scalar],
    axis: Axes = None,
    keepdim: bool = False,
    interpolation: str = "linear",
) -> Array:
    """``quantile`` of the values that are not NaN.

    >>> float(jaxops.nanquantile(jnp.array([0.0, jnp.nan, 4.0]), 0.25))
    1.0
    """
    return _quantile(x, q, axis, keepdim, interpolation, skips_nan=True)
