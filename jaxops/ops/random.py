"""Random draws. Each takes its key from ``key=``, a nonzero ``seed=`` or the global generator."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Key, Scalar, Shape, op
from jaxops.core.checks import (
    as_ints,
    as_scalar,
    require,
    require_broadcastable,
    require_dtype,
    require_real,
)
from jaxops.core.definition import Arguments
from jaxops.core.promotion import inexact_dtype, is_python_number, widen
from jaxops.core.staging import concrete
from jaxops.dtypes import DType, DTypeLike
from jaxops.ops.bits import unit_normal, unit_uniform

_random_op: Any = functools.partial(op, differentiable=False)


def _float_dtype(dtype: DTypeLike | None) -> DType:
    target = dtypes.requested(dtype)
    require_dtype(dtypes.is_float(target), "dtype", "a floating-point", target)
    return target


def _check_std(a: Arguments) -> None:
    std = concrete(a.std)
    if std is not None and std.size and std.dtype.kind != "c":
        require(not np.any(std < 0), "std", "not be negative", std.min())


def _check_interval(a: Arguments) -> None:
    low, high = concrete(a.min), concrete(a.max)
    if low is not None and high is not None and low.size == high.size == 1:
        require(np.all(low <= high), "min", f"not exceed max ({high})", low)


def _shifted_normal(key: Array, shape: Sequence[int], mean: Any, std: Any, dtype: DType) -> Array:
    return (unit_normal(key, shape, dtype) * widen(std, dtype) + widen(mean, dtype)).astype(dtype)


@op(check=_check_std)
def gaussian(
    shape: Sequence[int],
    mean: Scalar = 0.0,
    std: Scalar = 1.0,
    seed: int = 0,
    dtype: DTypeLike | None = None,
    *,
    key: Key,
) -> Array:
    """Normal draws with one ``mean`` and ``std``. A nonzero ``seed`` repeats its draw."""
    require_real(mean=mean, std=std)
    target = _float_dtype(dtype)
    wide = dtypes.accumulator(target)
    centre, spread = as_scalar(mean, "mean", wide), as_scalar(std, "std", wide)
    return _shifted_normal(key, as_ints(shape, "shape", 0), centre, spread, target)


@_random_op(aliases=["standard_normal"])
def randn(shape: Shape, dtype: DTypeLike | None = None, *, key: Key) -> Array:
    """Draws from the standard normal distribution."""
    target = _float_dtype(dtype)
    return unit_normal(key, as_ints(shape, "shape", 0), target).astype(target)


@op(check=_check_std)
def normal(
    mean: Scalar = 0.0,
    std: Scalar = 1.0,
    shape: Sequence[int] | None = None,
    *,
    key: Key,
) -> Array:
    """Normal draws. If ``mean`` or ``std`` is an array, there is one draw for each element."""
    require_real(mean=mean, std=std)
    numbers = is_python_number(mean) and is_python_number(std)
    require(
        shape is not None or not numbers, "shape", "be given when mean and std are numbers", None
    )
    sizes = require_broadcastable(mean=mean, std=std)
    if not sizes and shape is not None:
        sizes = as_ints(shape, "shape", 0)
    return _shifted_normal(key, sizes, mean, std, inexact_dtype(mean, std))


def _between(key: Array, shape: Sequence[int], low: Any, high: Any, dtype: DType) -> Array:
    wide = dtypes.accumulator(dtype)
    low, high = as_scalar(low, "min", wide), as_scalar(high, "max", wide)
    fraction = unit_uniform(key, as_ints(shape, "shape", 0), wide)
    draws = (low * (1 - fraction) + high * fraction).astype(dtype)  # high - low might overflow
    # Rounding must not carry a draw out of [low, high).
    least, top = lax.stop_gradient((low.astype(dtype), high.astype(dtype)))
    least = jnp.where(least < low, jnp.nextafter(least, top), least)
    below = jnp.where(top == 0, -jnp.finfo(dtype).tiny, jnp.nextafter(top, -jnp.inf))
    draws = jnp.where(draws >= jnp.minimum(top, high), below, draws)
    return jnp.where(draws < least, least, draws)


@op(check=_check_interval)
def uniform(
    shape: Sequence[int],
    dtype: DTypeLike | None = None,
    min: Scalar = 0.0,
    max: Scalar = 1.0,
    seed: int = 0,
    *,
    key: Key,
) -> Array:
    """Uniform draws from ``[min, max)``. A nonzero ``seed`` repeats its draw."""
    return _between(key, shape, min, max, _float_dtype(dtype))


@_random_op
def rand(shape: Shape, dtype: DTypeLike | None = None, *, key: Key) -> Array:
    """Uniform draws from ``[0, 1)``."""
    return _between(key, shape, 0.0, 1.0, _float_dtype(dtype))
