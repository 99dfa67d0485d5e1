"""Reductions over axes."""

import builtins
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Axes, op
from jaxops.core.checks import (
    as_axes,
    as_axis,
    require,
    require_broadcasts_to,
    require_dtype,
    require_real,
)
from jaxops.core.definition import Arguments
from jaxops.core.promotion import floatwise, inexact_dtype, result_dtype, widen
from jaxops.core.staging import concrete
from jaxops.dtypes import DType, DTypeLike
from jaxops.errors import IntegerOverflowError
from jaxops.ops import sums
from jaxops.ops.bounds import extreme, has_long_rows
from jaxops.ops.numerics import finite_peak, true_divide
from jaxops.ops.rowwise import plain_if_faster


def total_dtype(x: Array, dtype: DTypeLike | None) -> DType:
    """Sums of integers and booleans widen to int64."""
    own = result_dtype(x)
    return dtypes.requested(dtype, own if dtypes.is_inexact(own) else dtypes.int64)


def overflow_check(
    on_host: Callable[..., Any], parse_axis: Callable[[Any, int], Any], axis_name: str = "axis"
) -> Callable[[Arguments], None]:
    """A check that refuses results which fit int64 but not the int32 that stands in for it."""

    def check(a: Arguments) -> None:
        dtype = None if isinstance(a.dtype, bool) else a.dtype
        if not dtypes.is_narrowed_integer(getattr(a.x, "dtype", None), dtype):
            return
        values = concrete(a.x)
        if values is None or not values.size or not values.ndim:
            return
        axis = getattr(a, axis_name)
        axis = None if axis is None else parse_axis(axis, values.ndim)
        with np.errstate(over="ignore", invalid="ignore"):
            exact = on_host(values, axis, dtype=np.float64)
        if np.any(exact >= 2**31) or np.any(exact < -(2**31)):
            raise IntegerOverflowError(f"the result for x overflows int32: {dtypes.X64_FIX}")

    return check


def _count(x: Array, axes: tuple[int, ...]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


@op(check=overflow_check(np.sum, as_axes))
def sum(
    x: Array, axis: Axes = None, dtype: DTypeLike | bool | None = None, keepdim: bool = False
) -> Array:
    """The sum over ``axis``, or over everything. Integers give int64.

    >>> jaxops.sum(jnp.array([[1, 2], [3, 4]]), axis=1).tolist()
    [3, 7]
    """
    if isinstance(dtype, bool):  # PyTorch's order, sum(x, dim, keepdim), which Paddle accepts too
        return sum(x, axis, keepdim=dtype)
    result = total_dtype(x, dtype)
    wide = widen(x.astype(result), result)
    return sums.total(wide, as_axes(axis, x.ndim), keepdim).astype(result)


@op(check=overflow_check(np.prod, as_axes))
def prod(
    x: Array,
    axis: Axes = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    out: None = None,
) -> Array:
    """The product over ``axis``, or over everything.

    >>> jaxops.prod(jnp.array([[1, 2], [3, 4]]), axis=1).tolist()
    [2, 12]
    """
    total = dtypes.requested(dtype, result_dtype(x))
    wide = widen(x.astype(total), total)
    return wide.prod(as_axes(axis, x.ndim), wide.dtype, keepdims=keepdim).astype(total)


@op(check=overflow_check(np.sum, as_axes))
def nansum(
    x: Array, axis: Axes = None, dtype: DTypeLike | None = None, keepdim: bool = False
) -> Array:
    """The sum of the values that are not NaN.

    >>> float(jaxops.nansum(jnp.array([1.0, jnp.nan, 2.0])))
    3.0
    """
    return sum(jnp.where(jnp.isnan(x), jnp.zeros_like(x), x), axis, dtype, keepdim)


def _broadcast_axes(x: Any, target: Any) -> tuple[int, ...]:
    """The axes of ``x`` along which ``target`` would be repeated to match it."""
    sizes = (1,) * (jnp.ndim(x) - jnp.ndim(target)) + jnp.shape(target)
    return tuple(axis for axis, size in enumerate(sizes[: jnp.ndim(x)]) if size == 1)


def _check_reduce_as(a: Arguments) -> None:
    is_narrowed = dtypes.is_narrowed_integer(getattr(a.x, "dtype", None), None)
    if is_narrowed and (axes := _broadcast_axes(a.x, a.target)):
        overflow_check(np.sum, as_axes)(Arguments(x=a.x, axis=axes, dtype=None))


@op(check=_check_reduce_as)
def reduce_as(x: Array, target: Array) -> Array:
    """``x`` summed down to the shape of ``target``, which undoes a broadcast.

    >>> jaxops.reduce_as(jnp.ones((2, 3)), jnp.zeros(3)).tolist()
    [2.0, 2.0, 2.0]
    """
    require_broadcasts_to(target, "target", x.shape)
    total = total_dtype(x, None)
    return widen(x, total).sum(_broadcast_axes(x, target)).reshape(target.shape).astype(total)


@op(differentiable=False)
def count_nonzero(x: Array, axis: Axes = None, keepdim: bool = False) -> Array:
    """How many values are not zero.

    >>> int(jaxops.count_nonzero(jnp.array([0, 5, -1])))
    2
    """
    return sum(x != 0, axis, keepdim=keepdim)


def _average(x: Array, axes: tuple[int, ...], keepdims: bool, count: float) -> Array:
    return true_divide(sums.total(x, axes, keepdims), jnp.asarray(count, x.dtype))


@op
def mean(
    x: Array, axis: Axes = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Array:
    """The arithmetic mean over ``axis``, or over everything. Integers give float32.

    >>> float(jaxops.mean(jnp.array([1, 2])))
    1.5
    """
    axes, result = as_axes(axis, x.ndim), dtypes.requested(dtype, inexact_dtype(x))
    require_dtype(dtypes.is_inexact(result), "dtype", "a floating-point", result)
    return _average(widen(x, result), axes, keepdim, _count(x, axes)).astype(result)


@op
def nanmean(x: Array, axis: Axes = None, keepdim: bool = False) -> Array:
    """The mean of the values that are not NaN, or NaN if there are none.

    >>> float(jaxops.nanmean(jnp.array([1.0, jnp.nan, 2.0])))
    1.5
    """
    axes = as_axes(axis, x.ndim)

    def average(x: Array) -> Array:
        total = jnp.where(jnp.isnan(x), 0, x).sum(axes, keepdims=keepdim)
        count = (x == x).sum(axes, x.real.dtype, keepdims=keepdim)
        return jnp.where(count == 0, jnp.nan, total / jnp.maximum(count, 1))

    return floatwise(average, x)


def _variance(x: Array, axis: Axes, keepdim: bool, correction: float) -> Array:
    axes = as_axes(axis, x.ndim)
    count = _count(x, axes)
    divisor = builtins.max(count - correction, 0)

    def plain(offsets: Array) -> Array:
        centred = offsets - offsets.mean(axes, keepdims=True)
        return true_divide((centred * centred).sum(axes, keepdims=keepdim), np.float32(divisor))

    def looped(offsets: Array) -> Array:
        centred = offsets - sums.spread(_average(offsets, axes, True, count), offsets)
        return _average(centred * centred, axes, keepdim, divisor)

    # Measured from one of the values, the mean is small and so is its rounding error.
    first = x[tuple(slice(1 if i in axes else None) for i in range(x.ndim))]
    variance: Array = plain_if_faster(plain, looped, axes, x - lax.stop_gradient(first))
    return variance


@op
def var(
    x: Array,
    axis: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float = 1,
) -> Array:
    """The variance, with ``n - correction`` as the divisor, or ``n`` if not ``unbiased``.

    >>> float(jaxops.var(jnp.array([1.0, 2.0, 6.0])))
    7.0
    """
    require_real(x=x)
    require(
        unbiased is None or correction == 1,
        "correction",
        "be left out if unbiased is given",
        correction,
    )
    lost = correction if unbiased is None else int(unbiased)
    return floatwise(lambda x: _variance(x, axis, keepdim, lost), x)


@op
def std(x: Array, axis: Axes = None, unbiased: bool = True, keepdim: bool = False) -> Array:
    """The standard deviation. Its gradient is 0 where all values are equal.

    >>> float(jaxops.std(jnp.array([1.0, 3.0, 5.0])))
    2.0
    """
    require_real(x=x)
    axes = as_axes(axis, x.ndim)

    def deviation(x: Array) -> Array:
        # An exact scale, which keeps the squares in range.
        limit = jnp.finfo(x.dtype).maxexp - 4
        exponent = jnp.clip(jnp.frexp(finite_peak(jnp.abs(x), axes))[1], -limit, limit)
        scale = jnp.ldexp(jnp.ones((), x.dtype), -exponent)
        variance = _variance(x * scale, axis, True, 1 if unbiased is None else int(unbiased))
        result = jnp.where(variance == 0, 0, jnp.sqrt(jnp.where(variance == 0, 1, variance)))
        return result / scale if keepdim else (result / scale).squeeze(axes)

    return floatwise(deviation, x)


def _nonempty_axes(x: Array, axis: Axes) -> tuple[int, ...]:
    require_real(x=x)
    axes = as_axes(axis, x.ndim)
    require(
        _count(x, axes), "x", f"have elements along axes {list(axes)}", f"shape {list(x.shape)}"
    )
    return axes


@op(torch_names=False)
def max(x: Array, axis: Axes = None, keepdim: bool = False) -> Array:
    """The largest value. NaN wins, and ties share the gradient evenly.

    >>> jaxops.max(jnp.array([[1, 5], [3, 4]]), axis=0).tolist()
    [3, 5]
    """
    axes = _nonempty_axes(x, axis)
    dtype = result_dtype(x)
    return extreme(widen(x, dtype), axes, keepdim, largest=True).astype(dtype)


@op(torch_names=False)
def min(x: Array, axis: Axes = None, keepdim: bool = False) -> Array:
    """The smallest value. NaN wins, and ties share the gradient evenly.

    >>> jaxops.min(jnp.array([[1, 5], [3, 4]]), axis=0).tolist()
    [1, 4]
    """
    axes = _nonempty_axes(x, axis)
    dtype = result_dtype(x)
    return extreme(widen(x, dtype), axes, keepdim, largest=False).astype(dtype)


@op
def amax(x: Array, axis: Axes = None, keepdim: bool = False) -> Array:
    """``max``, which here also takes PyTorch's names for its arguments.

    >>> jaxops.amax(jnp.array([[1, 5], [3, 4]]), dim=1).tolist()
    [5, 4]
    """
    return max(x, axis, keepdim)


@op
def amin(x: Array, axis: Axes = None, keepdim: bool = False) -> Array:
    """``min``, which here also takes PyTorch's names for its arguments.

    >>> jaxops.amin(jnp.array([[1, 5], [3, 4]]), dim=1).tolist()
    [1, 3]
    """
    return min(x, axis, keepdim)


@op
def logsumexp(x: Array, axis: Axes = None, keepdim: bool = False) -> Array:
    """``log(sum(exp(x)))`` without overflow. A row of ``-inf`` has a zero gradient.

    >>> float(jaxops.logsumexp(jnp.array([1000.0, 0.0])))
    1000.0
    """
    require_real(x=x)
    axes = as_axes(axis, x.ndim)

    def reduce(x: Array) -> Array:
        peak = finite_peak(x, axes)
        total = jnp.exp(x - peak).sum(axes, keepdims=True)
        result = jnp.where(total == 0, -jnp.inf, jnp.log(jnp.where(total == 0, 1, total)) + peak)
        return result if keepdim else result.squeeze(axes)

    return floatwise(reduce, x)


@op(differentiable=False)
def all(x: Array, axis: Axes = None, keepdim: bool = False) -> Array:
    """Whether every value is nonzero.

    >>> jaxops.all(jnp.array([[1, 0], [1, 1]]), axis=1).tolist()
    [False, True]
    """
    return jnp.all(x != 0, as_axes(axis, x.ndim), keepdims=keepdim)


@op(differentiable=False)
def any(x: Array, axis: Axes = None, keepdim: bool = False) -> Array:
    """Whether some value is nonzero.

    >>> jaxops.any(jnp.array([[1, 0], [0, 0]]), axis=1).tolist()
    [True, False]
    """
    return jnp.any(x != 0, as_axes(axis, x.ndim), keepdims=keepdim)


def _least_best_position(x: Array, axis: int, *, largest: bool) -> Array:
    """Two plain reductions. XLA's paired reduction of value and index is slow on CPU."""
    is_best = x == extreme(x, (axis,), True, largest=largest)
    # float32 counts exactly up to 2**24, and but for long rows only its reductions are vectorised.
    counts_in_floats = not has_long_rows(x, [axis]) and x.shape[axis] < 2**24
    counter = dtypes.float32 if counts_in_floats else dtypes.available(dtypes.int64)
    positions = lax.broadcasted_iota(counter, x.shape, axis)
    found = jnp.where(is_best | (x != x), positions, x.shape[axis])
    return found.min(axis) if counts_in_floats else extreme(found, [axis], largest=False)


def first_extreme(x: Array, axis: int, dtype: DType, *, largest: bool) -> Array:
    """The position of the first largest or smallest value, or of the first NaN."""
    return lax.platform_dependent(
        x,
        cpu=lambda x: _least_best_position(x, axis, largest=largest).astype(dtype),
        default=lambda x: (lax.argmax if largest else lax.argmin)(x, axis, dtype),
    )


def index_dtype(dtype: DTypeLike) -> DType:
    """The dtype that the caller asked indices to have."""
    result = dtypes.requested(dtype)
    require_dtype(result in (dtypes.int32, dtypes.int64), "dtype", "the int32 or int64", result)
    return result


def _arg_extreme(
    x: Array, axis: int | None, keepdim: bool, dtype: DTypeLike, *, largest: bool
) -> Array:
    axes = _nonempty_axes(x, None if axis is None else as_axis(axis, x.ndim))
    along = axes[0] if len(axes) == 1 else 0
    values = widen(x if len(axes) == 1 else x.ravel(), x.dtype)
    found = first_extreme(values, along, index_dtype(dtype), largest=largest)
    return jnp.expand_dims(found, axes) if keepdim else found


@op(differentiable=False)
def argmax(
    x: Array, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64"
) -> Array:
    """The index of the first largest value, or of the first NaN.

    >>> int(jaxops.argmax(jnp.array([1, 7, 7])))
    1
    """
    return _arg_extreme(x, axis, keepdim, dtype, largest=True)


@op(differentiable=False)
def argmin(
    x: Array, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64"
) -> Array:
    """The index of the first smallest value, or of the first NaN.

    >>> int(jaxops.argmin(jnp.array([4, 7, 2])))
    2
    """
    return _arg_extreme(x, axis, keepdim, dtype, largest=False)
