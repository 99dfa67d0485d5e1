"""Reductions over axes."""

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Axes, op
from jaxops.core.checks import as_axes, as_axis, require, require_dtype, require_real
from jaxops.core.definition import Arguments
from jaxops.core.promotion import floatwise, inexact_dtype, result_dtype, widen
from jaxops.core.staging import concrete
from jaxops.dtypes import DType, DTypeLike
from jaxops.errors import IntegerOverflowError
from jaxops.ops.numerics import extreme, finite_peak, true_divide


def _total_dtype(x: Array, dtype: DTypeLike | None) -> DType:
    """Sums of integers and booleans widen to int64."""
    own = result_dtype(x)
    return dtypes.requested(dtype, own if dtypes.is_inexact(own) else dtypes.int64)


def _overflow_check(
    on_host: Callable[..., Any], parse_axis: Callable[[Any, int], Any]
) -> Callable[[Arguments], None]:
    """A check that refuses results which fit int64 but not the int32 that stands in for it."""

    def check(a: Arguments) -> None:
        if not dtypes.is_narrowed_integer(getattr(a.x, "dtype", None), a.dtype):
            return
        values = concrete(a.x)
        if values is None or not values.size or not values.ndim:
            return
        axis = None if a.axis is None else parse_axis(a.axis, values.ndim)
        with np.errstate(over="ignore", invalid="ignore"):
            exact = on_host(values, axis, dtype=np.float64)
        if np.any(exact >= 2**31) or np.any(exact < -(2**31)):
            raise IntegerOverflowError(f"the result for x overflows int32: {dtypes.X64_FIX}")

    return check


def _count(x: Array, axes: tuple[int, ...]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


@op(check=_overflow_check(np.sum, as_axes))
def sum(
    x: Array, axis: Axes = None, dtype: DTypeLike | None = None, keepdim: bool = False
) -> Array:
    """The sum over ``axis``, or over everything."""
    total = _total_dtype(x, dtype)
    wide = widen(x.astype(total), total)
    return wide.sum(as_axes(axis, x.ndim), wide.dtype, keepdims=keepdim).astype(total)


@op(check=_overflow_check(np.prod, as_axes))
def prod(
    x: Array,
    axis: Axes = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    out: None = None,
) -> Array:
    """The product over ``axis``, or over everything."""
    total = dtypes.requested(dtype, result_dtype(x))
    wide = widen(x.astype(total), total)
    return wide.prod(as_axes(axis, x.ndim), wide.dtype, keepdims=keepdim).astype(total)


def _average(x: Array, axes: tuple[int, ...], keepdims: bool, count: float) -> Array:
    return true_divide(x.sum(axes, keepdims=keepdims), jnp.asarray(count, x.dtype))


@op
def mean(
    x: Array, axis: Axes = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Array:
    """The arithmetic mean over ``axis``, or over everything. Integers give float32."""
    axes, result = as_axes(axis, x.ndim), dtypes.requested(dtype, inexact_dtype(x))
    require_dtype(dtypes.is_inexact(result), "dtype", "a floating-point", result)
    return _average(widen(x, result), axes, keepdim, _count(x, axes)).astype(result)


def _variance(x: Array, axis: Axes, keepdim: bool, correction: float) -> Array:
    axes = as_axes(axis, x.ndim)
    count = _count(x, axes)
    centred = x - _average(x, axes, True, count)
    return _average(centred * centred, axes, keepdim, builtins.max(count - correction, 0))


@op
def var(
    x: Array,
    axis: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float = 1,
) -> Array:
    """The variance, with ``n - correction`` as the divisor, or ``n`` if not ``unbiased``."""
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
    """The standard deviation. Its gradient is 0 where all values are equal."""
    require_real(x=x)

    def deviation(x: Array) -> Array:
        variance = _variance(x, axis, keepdim, int(unbiased))
        return jnp.where(variance == 0, 0, jnp.sqrt(jnp.where(variance == 0, 1, variance)))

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
    """The largest value. NaN wins, and ties share the gradient evenly."""
    axes = _nonempty_axes(x, axis)
    dtype = result_dtype(x)
    return extreme(widen(x, dtype), axes, keepdim, largest=True).astype(dtype)


@op(torch_names=False)
def min(x: Array, axis: Axes = None, keepdim: bool = False) -> Array:
    """The smallest value. NaN wins, and ties share the gradient evenly."""
    axes = _nonempty_axes(x, axis)
    dtype = result_dtype(x)
    return extreme(widen(x, dtype), axes, keepdim, largest=False).astype(dtype)


@op
def logsumexp(x: Array, axis: Axes = None, keepdim: bool = False) -> Array:
    """``log(sum(exp(x)))`` without overflow. A row of ``-inf`` has a zero gradient."""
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
    """Whether every value is nonzero."""
    return jnp.all(x != 0, as_axes(axis, x.ndim), keepdims=keepdim)


@op(differentiable=False)
def any(x: Array, axis: Axes = None, keepdim: bool = False) -> Array:
    """Whether some value is nonzero."""
    return jnp.any(x != 0, as_axes(axis, x.ndim), keepdims=keepdim)


def _first_extreme(x: Array, axis: int, *, largest: bool) -> Array:
    """Two plain reductions. XLA's paired reduction of value and index is slow on CPU."""
    is_best = x == extreme(x, (axis,), True, largest=largest)
    # float32 counts exactly up to 2**24, and its reductions are the best vectorised.
    counter = dtypes.float32 if x.shape[axis] < 2**24 else dtypes.available(dtypes.int64)
    positions = lax.broadcasted_iota(counter, x.shape, axis)
    return jnp.where(is_best | (x != x), positions, x.shape[axis]).min(axis)


def _arg_extreme(
    x: Array, axis: int | None, keepdim: bool, dtype: DTypeLike, *, largest: bool
) -> Array:
    result = dtypes.requested(dtype)
    require_dtype(result in (dtypes.int32, dtypes.int64), "dtype", "the int32 or int64", result)
    axes = _nonempty_axes(x, None if axis is None else as_axis(axis, x.ndim))
    along = axes[0] if len(axes) == 1 else 0
    values = widen(x if len(axes) == 1 else x.ravel(), x.dtype)
    found = lax.platform_dependent(
        values,
        cpu=lambda x: _first_extreme(x, along, largest=largest).astype(result),
        default=lambda x: (lax.argmax if largest else lax.argmin)(x, along, result),
    )
    return jnp.expand_dims(found, axes) if keepdim else found


@op(differentiable=False)
def argmax(
    x: Array, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64"
) -> Array:
    """The index of the first largest value, or of the first NaN."""
    return _arg_extreme(x, axis, keepdim, dtype, largest=True)


@op(differentiable=False)
def argmin(
    x: Array, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64"
) -> Array:
    """The index of the first smallest value, or of the first NaN."""
    return _arg_extreme(x, axis, keepdim, dtype, largest=False)


def _scanned_sums(x: Array, axis: int) -> Array:
    """One vector addition per step along the axis."""
    rows = jnp.moveaxis(x, axis, 0)
    _, sums = lax.scan(lambda total, row: (total + row,) * 2, jnp.zeros_like(rows[0]), rows)
    return jnp.moveaxis(sums, 0, axis)


@op(inplace=True, check=_overflow_check(np.cumsum, as_axis))
def cumsum(x: Array, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """Running sums along ``axis``, or of the flattened array."""
    total = _total_dtype(x, dtype)
    along = 0 if axis is None else as_axis(axis, x.ndim)
    wide = widen(x.astype(total), total)
    wide = wide.ravel() if axis is None or not x.ndim else wide
    native = functools.partial(lax.cumsum, axis=along)
    # A step of the scan pays only when it adds many numbers at once.
    is_wide = wide.size >= 64 * wide.shape[along] > 0
    tuned = functools.partial(_scanned_sums, axis=along) if is_wide else native
    sums = lax.platform_dependent(wide, cpu=tuned, default=native).astype(total)
    return sums if axis is None else sums.reshape(x.shape)
