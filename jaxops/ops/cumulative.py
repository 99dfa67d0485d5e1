"""Running totals, products and extremes, and integration by the trapezoid rule."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad

from jaxops import dtypes
from jaxops.core import Scalar, op
from jaxops.core.checks import as_axis, is_fixed, require, require_broadcastable, require_real
from jaxops.core.meshes import unless_split, varying_like
from jaxops.core.promotion import inexact_dtype, result_dtype, widen
from jaxops.dtypes import DType, DTypeLike
from jaxops.ops import octets
from jaxops.ops.octets import Combine
from jaxops.ops.primitives import batch_in_front, define
from jaxops.ops.reduction import index_dtype, overflow_check, total_dtype

_ROWS_AT_ONCE = 8  # enough to fill a vector, and few enough for XLA to compile the loop whole
_CHUNK = 1000  # not a power of two, at which the rows of a block would share cache sets


def _stepwise(combine: Combine, identity: Any, xs: Any) -> Any:
    """Scan along the first axis, one step at a time."""
    start = jax.tree.map(lambda x, e: jnp.full_like(x[0], e), xs, identity)
    return lax.scan(lambda total, x: (combine(total, x),) * 2, start, xs)[1]


def _by_rows(combine: Combine, identity: Any, xs: Any, in_order: bool) -> Any:
    """Scan the rows of matrices. Long rows go in chunks, which also keeps rounding errors small."""
    count, length = jax.tree.leaves(xs)[0].shape
    if in_order or length <= 4 * _CHUNK:
        scan = functools.partial(_stepwise, combine, identity)
        return lax.map(scan, xs, batch_size=min(count, _ROWS_AT_ONCE))

    def padded(tree: Any, before: int, after: int) -> Any:
        widths = ((0, 0, 0), (before, after, 0))
        return jax.tree.map(lambda x, e: lax.pad(x, np.array(e, x.dtype), widths), tree, identity)

    chunks = jax.tree.map(lambda x: x.reshape(-1, _CHUNK), padded(xs, 0, -length % _CHUNK))
    within = _by_rows(combine, identity, chunks, in_order)
    totals = jax.tree.map(lambda x: x[:, -1].reshape(count, -1), within)
    earlier = _by_rows(combine, identity, padded(totals, 1, -1), in_order)
    results = combine(jax.tree.map(lambda x: x.reshape(-1, 1), earlier), within)
    return jax.tree.map(lambda x: x.reshape(count, -1)[:, :length], results)


_IN_RUNS = (jnp.add, jnp.maximum, jnp.minimum)
"""Cheap enough to apply eight times over. Of these, only sums are ever differentiated."""


def _sums_in_runs(x: Array, axis: int, reverse: bool) -> Array:
    return octets.scanned(jnp.add, 0, x, axis, reverse)


# The transpose that JAX would derive from the masks is several times slower.
_sums_p = define("jaxops_running_sums", _sums_in_runs, result_type=lambda x, **_: x)
ad.deflinear2(
    _sums_p,
    lambda cotangent, _, axis, reverse: [_sums_p.bind(cotangent, axis=axis, reverse=not reverse)],
)
batch_in_front(_sums_p)


def running(combine: Combine, identity: Any, xs: Any, axis: int, in_order: bool = False) -> Any:
    """Accumulate an array, or a tuple of them, with an associative function.

    ``in_order`` asks the CPU form to combine strictly from the left.
    """
    shape = jax.tree.leaves(xs)[0].shape
    if is_fixed(*shape) and math.prod(shape) <= 1:
        return xs
    length = shape[axis]

    def in_steps(xs: Any) -> Any:
        steps = jax.tree.map(lambda x: jnp.moveaxis(x, axis, 0), xs)
        results = _stepwise(combine, identity, steps)
        return jax.tree.map(lambda x: jnp.moveaxis(x, 0, axis), results)

    def by_rows(xs: Any) -> Any:
        rows = jax.tree.map(lambda x: jnp.moveaxis(x, axis, -1).reshape(-1, length), xs)
        moved = (*shape[:axis], *shape[axis + 1 :], length)
        results = _by_rows(combine, identity, rows, in_order)
        return jax.tree.map(lambda x: jnp.moveaxis(x.reshape(moved), -1, axis), results)

    def in_runs(x: Array) -> Array:
        # Too few elements after the axis to fill a vector are moved before it.
        along = axis - x.ndim if math.prod(shape[axis + 1 :]) >= _ROWS_AT_ONCE else -1
        x = jnp.moveaxis(x, axis, along)
        if combine is jnp.add:
            return jnp.moveaxis(_sums_p.bind(x, axis=along, reverse=False), along, axis)
        return jnp.moveaxis(octets.scanned(combine, identity, x, along), along, axis)

    def native(xs: Any) -> Any:
        if combine is jnp.add:
            return lax.cumsum(xs, axis)
        return lax.associative_scan(combine, xs, axis=axis)

    def on_cpu(xs: Any) -> Any:
        is_short = length <= 4 * _CHUNK
        is_wide = is_short and math.prod(shape[axis + 1 :]) >= _ROWS_AT_ONCE
        split = in_steps if in_order or is_short else native
        if combine in _IN_RUNS and octets.is_large(xs) and (axis or not is_wide):
            return unless_split(xs, alone=in_runs, split=split)
        return in_steps(xs) if is_wide else unless_split(xs, alone=by_rows, split=split)

    return lax.platform_dependent(
        varying_like(xs), cpu=on_cpu if is_fixed(*shape) else native, default=native
    )


def _along(x: Array, axis: int | None, dtype: DType, argument: str = "axis") -> tuple[Array, int]:
    """``x`` in the dtype to compute in, flattened if there is no axis, and the axis."""
    wide = widen(x.astype(dtype), dtype)
    return (wide.ravel(), 0) if axis is None else (wide, as_axis(axis, x.ndim, argument))


@op(inplace=True, check=overflow_check(np.cumsum, as_axis))
def cumsum(x: Array, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """Running sums along ``axis``, or of the flattened array. Integers give int64.

    >>> jaxops.cumsum(jnp.array([[1, 2], [3, 4]])).tolist()
    [1, 3, 6, 10]
    """
    total = total_dtype(x, dtype)
    wide, along = _along(x, axis, total)
    if total == dtypes.bool_:
        return running(jnp.logical_or, False, wide, along)
    return running(jnp.add, 0, wide, along).astype(total)


@op(inplace=True, check=overflow_check(np.cumprod, as_axis, "dim"))
def cumprod(x: Array, dim: int | None = None, *, dtype: DTypeLike | None = None) -> Array:
    """Running products along ``dim``, or of the flattened array. The gradient is exact at zeros.

    >>> jaxops.cumprod(jnp.array([2, 3, 4]), 0).tolist()
    [2, 6, 24]
    """
    total = dtypes.requested(dtype, result_dtype(x))
    wide, along = _along(x, dim, total, "dim")
    # Out of order, a stretch that overflows would turn the zero before it into NaN.
    return running(jnp.multiply, 1, wide, along, in_order=True).astype(total)


def _add_scaled(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    """Add numbers that are held as ``(peak, factor)``, for ``exp(peak) * factor``."""
    rises = b[0] > a[0]
    ratio = jnp.where(a[0] == b[0], 1, jnp.exp(-jnp.abs(a[0] - b[0])))
    return jnp.maximum(a[0], b[0]), jnp.where(rises, a[1] * ratio + b[1], a[1] + b[1] * ratio)


@op
def logcumsumexp(x: Array, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """``log(cumsum(exp(x)))`` without overflow. Entries of ``-inf`` get a zero gradient.

    >>> jaxops.logcumsumexp(jnp.array([-jnp.inf, 1000.0, 0.0])).tolist()
    [-inf, 1000.0, 1000.0]
    """
    require_real(x=x)
    total = dtypes.requested(dtype, inexact_dtype(x))
    require(dtypes.is_float(total), "dtype", "be a floating-point dtype", total)
    wide, along = _along(x, axis, total)
    peaks = lax.stop_gradient(wide)
    ones = jnp.exp(jnp.where(jnp.isfinite(peaks), wide - peaks, 0))  # these carry the derivative
    peaks, factors = running(_add_scaled, (-np.inf, 0), (peaks, ones), along)
    return (peaks + jnp.log(factors)).astype(total)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _as_taken(axis: int, values: Array, x: Array, indices: Array) -> Array:
    """``values``, which ``x`` holds at ``indices``. Only derivatives gather."""
    return values


@_as_taken.defjvp
def _as_taken_jvp(axis: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    slopes = jnp.take_along_axis(
        tangents[1], primals[2], axis, mode="promise_in_bounds", wrap_negative_indices=False
    )
    return _as_taken(axis, *primals), slopes


def _running_extreme(
    x: Array, axis: int | None, dtype: DTypeLike, *, largest: bool
) -> tuple[Array, Array]:
    require_real(x=x)
    own, integer = result_dtype(x), index_dtype(dtype)
    wide, along = _along(x, axis, dtypes.uint8 if own == dtypes.bool_ else own)
    if not wide.ndim:
        return wide.astype(own), jnp.zeros((), integer)

    if dtypes.is_float(own):
        worst = -np.inf if largest else np.inf
    else:
        worst = np.iinfo(wide.dtype).min if largest else np.iinfo(wide.dtype).max
    fixed = lax.stop_gradient(wide)
    peaks = running(jnp.maximum if largest else jnp.minimum, worst, fixed, along)
    places = lax.broadcasted_iota(np.int32, wide.shape, along)
    indices = running(
        jnp.maximum, 0, jnp.where((fixed == peaks) | jnp.isnan(fixed), places, 0), along
    )
    values = _as_taken(along, peaks, wide, indices)
    return values.astype(own), indices.astype(integer)


@op
def cummax(x: Array, axis: int | None = None, dtype: DTypeLike = "int64") -> tuple[Array, Array]:
    """The largest value so far, and its latest index in ``dtype``. NaN wins.

    >>> [y.tolist() for y in jaxops.cummax(jnp.array([1, 3, 2, 3]))]
    [[1, 3, 3, 3], [0, 1, 1, 3]]
    """
    return _running_extreme(x, axis, dtype, largest=True)


@op
def cummin(x: Array, axis: int | None = None, dtype: DTypeLike = "int64") -> tuple[Array, Array]:
    """The smallest value so far, and its latest index in ``dtype``. NaN wins.

    >>> [y.tolist() for y in jaxops.cummin(jnp.array([3, 1, 2]))]
    [[3, 1, 1], [0, 1, 1]]
    """
    return _running_extreme(x, axis, dtype, largest=False)


def _trapezoids(y: Array, x: Array | None, dx: Any, axis: int) -> tuple[Array, int, DType]:
    """The area over each step, the axis along which they lie, and the result's dtype."""
    require(x is None or dx is None, "dx", "be left out if x is given", "both")
    require(y.ndim, "y", "have at least one dimension", "a 0-d array")
    along = as_axis(axis, y.ndim)
    length, from_end = y.shape[along], along - y.ndim
    if x is None:
        steps = jnp.asarray(1 if dx is None else dx)
        require(steps.ndim <= 1, "dx", "be a number", f"shape {list(steps.shape)}")
        dtype = inexact_dtype(y, steps if steps.ndim or jnp.iscomplexobj(steps) else None)
    else:
        dtype = inexact_dtype(y, x)
        points = x.reshape(len(x), *[1] * (-from_end - 1)) if x.ndim == 1 else x
        fits = points.ndim >= -from_end and points.shape[from_end] == length
        require(fits, "x", f"have {length} points along the axis, as y has", list(x.shape))
        require_broadcastable(y=y, x=points)
        # Large integers, such as timestamps, have exact differences only as integers.
        is_signed = x.dtype.kind == "i" and x.dtype.itemsize >= 4
        steps = jnp.diff(points if is_signed else widen(points, dtype), axis=from_end)
    halves = widen(y, dtype) / 2
    left = lax.slice_in_dim(halves, 0, max(length - 1, 0), axis=along)
    right = lax.slice_in_dim(halves, min(length, 1), length, axis=along)
    areas = (left + right) * widen(steps, dtype)
    return areas, areas.ndim + from_end, dtype


@op
def trapezoid(y: Array, x: Array | None = None, dx: Scalar | None = None, axis: int = -1) -> Array:
    """The integral of ``y`` by the trapezoid rule, at points ``x`` or in steps of ``dx``, else 1.

    >>> float(jaxops.trapezoid(jnp.array([1.0, 3.0, 5.0]), dx=0.5))
    3.0
    """
    areas, along, dtype = _trapezoids(y, x, dx, axis)
    return areas.sum(along).astype(dtype)


@op
def cumulative_trapezoid(
    y: Array, x: Array | None = None, dx: Scalar | None = None, axis: int = -1
) -> Array:
    """``trapezoid`` up to each point after the first.

    >>> jaxops.cumulative_trapezoid(jnp.array([1.0, 3.0, 5.0])).tolist()
    [2.0, 6.0]
    """
    areas, along, dtype = _trapezoids(y, x, dx, axis)
    return running(jnp.add, 0, areas, along).astype(dtype)
