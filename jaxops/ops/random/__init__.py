"""Normal and uniform draws, on which the modules beside this one build.

Each op takes its key from ``key=``, a nonzero ``seed=`` or the global generator.
"""

import functools
import math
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
from jaxops.core.promotion import inexact_dtype, is_python_number, result_dtype, widen
from jaxops.core.staging import concrete
from jaxops.dtypes import DType, DTypeLike
from jaxops.ops.bits import unit_normal, unit_uniform

random_op: Any = functools.partial(op, differentiable=False)


def _draw_dtype(dtype: DTypeLike | None, default: DType = dtypes.float32) -> DType:
    target = dtypes.requested(dtype, default)
    require_dtype(dtypes.is_inexact(target), "dtype", "a floating-point", target)
    return target


def check_std(a: Arguments) -> None:
    """An array may hold signed scales, as in Paddle: the distribution is symmetric."""
    require(not isinstance(a.std, int | float) or a.std >= 0, "std", "not be negative", a.std)


def check_interval(a: Arguments) -> None:
    low, high = concrete(a.min), concrete(a.max)
    if low is not None and high is not None and low.size == high.size == 1:
        require(np.all(low <= high), "min", f"not exceed max ({high})", low)


def _standard(key: Array, shape: Sequence[int], dtype: DType) -> Array:
    """Draws of variance 1, which complex ones split between their parts."""
    if dtype.kind != "c":
        return unit_normal(key, shape, dtype)
    return lax.complex(*unit_normal(key, (2, *shape), jnp.finfo(dtype).dtype) * math.sqrt(0.5))


def shifted_normal(key: Array, shape: Sequence[int], mean: Any, std: Any, dtype: DType) -> Array:
    """Normal draws for a result of ``dtype``, before they are rounded to it."""
    require_real(std=std, mean=None if dtype.kind == "c" else mean)
    return _standard(key, shape, dtype) * widen(std, dtype) + widen(mean, dtype)


@op(check=check_std, creates=True)
def gaussian(
    shape: Sequence[int],
    mean: Scalar = 0.0,
    std: Scalar = 1.0,
    seed: int = 0,
    dtype: DTypeLike | None = None,
    *,
    key: Key,
) -> Array:
    """Normal draws with one ``mean`` and ``std``. A nonzero ``seed`` repeats its draw.

    >>> jaxops.gaussian([2], mean=5.0, std=0.0).tolist()
    [5.0, 5.0]
    """
    target = _draw_dtype(dtype)
    centre = as_scalar(mean, "mean", jnp.result_type(mean))
    spread = as_scalar(std, "std", jnp.result_type(std))
    return shifted_normal(key, as_ints(shape, "shape", 0), centre, spread, target).astype(target)


@random_op(aliases=["standard_normal"], creates=True)
def randn(shape: Shape, dtype: DTypeLike | None = None, *, key: Key) -> Array:
    """Draws from the standard normal distribution.

    >>> jaxops.randn([2, 3]).shape
    (2, 3)
    """
    target = _draw_dtype(dtype)
    return _standard(key, as_ints(shape, "shape", 0), target).astype(target)


@random_op(creates=True)
def randn_like(x: Array, dtype: DTypeLike | None = None, *, key: Key) -> Array:
    """``randn`` with the shape, and by default the dtype, of ``x``.

    >>> jaxops.randn_like(jnp.zeros((2, 3))).shape
    (2, 3)
    """
    return randn(x.shape, _draw_dtype(dtype, result_dtype(x)), key=key)


def _normal(key: Array, mean: Any, std: Any, shape: Sequence[int] | None) -> tuple[Array, DType]:
    numbers = is_python_number(mean) and is_python_number(std)
    require(
        shape is not None or not numbers, "shape", "be given when mean and std are numbers", None
    )
    if jnp.size(mean) == jnp.size(std) > 1:
        std = std.reshape(mean.shape)
    sizes = require_broadcastable(mean=mean, std=std)
    if not sizes and shape is not None:
        sizes = as_ints(shape, "shape", 0)
    mean_decides = not is_python_number(mean) and dtypes.is_inexact(mean.dtype)
    dtype = mean.dtype if mean_decides else inexact_dtype(mean, std)
    return shifted_normal(key, sizes, mean, std, dtype), dtype


@op(check=check_std)
def normal(
    mean: Scalar = 0.0, std: Scalar = 1.0, shape: Sequence[int] | None = None, *, key: Key
) -> Array:
    """Normal draws. If ``mean`` or ``std`` is an array, there is one draw for each element.

    Two arrays of one size are paired in order, and others are broadcast.

    >>> jaxops.normal(jnp.array([1.0, 2.0]), 0.0).tolist()
    [1.0, 2.0]
    """
    draws, dtype = _normal(key, mean, std, shape)
    return draws.astype(dtype)


@op(check=check_std)
def log_normal(
    mean: Scalar = 1.0, std: Scalar = 2.0, shape: Sequence[int] | None = None, *, key: Key
) -> Array:
    """``exp(normal(mean, std, shape))``.

    >>> jaxops.log_normal(0.0, 0.0, [2]).tolist()
    [1.0, 1.0]
    """
    draws, dtype = _normal(key, mean, std, shape)
    return jnp.exp(draws).astype(dtype)


def between(key: Array, shape: Sequence[int], low: Any, high: Any, dtype: DType) -> Array:
    """Uniform draws from ``[low, high)``, for each part of a complex dtype."""
    require_real(min=low, max=high)
    if dtype.kind == "c":
        return lax.complex(*between(key, (2, *shape), low, high, jnp.finfo(dtype).dtype))
    wide = dtypes.accumulator(dtype)
    low, high = as_scalar(low, "min", wide), as_scalar(high, "max", wide)
    fraction = unit_uniform(key, shape, wide)
    draws = (low * (1 - fraction) + high * fraction).astype(dtype)  # high - low might overflow
    # Rounding must not carry a draw out of [low, high).
    least, top = lax.stop_gradient((low.astype(dtype), high.astype(dtype)))
    least = jnp.where(least < low, jnp.nextafter(least, top), least)
    below = jnp.where(top == 0, -jnp.finfo(dtype).tiny, jnp.nextafter(top, -jnp.inf))
    draws = jnp.where(draws >= jnp.minimum(top, high), below, draws)
    return jnp.where(draws < least, least, draws)


@op(check=check_interval, creates=True)
def uniform(
    shape: Sequence[int],
    dtype: DTypeLike | None = None,
    min: Scalar = 0.0,
    max: Scalar = 1.0,
    seed: int = 0,
    *,
    key: Key,
) -> Array:
    """Uniform draws from ``[min, max)``. A nonzero ``seed`` repeats its draw.

    >>> jaxops.uniform([2], min=3.0, max=4.0).astype(int).tolist()
    [3, 3]
    """
    return between(key, as_ints(shape, "shape", 0), min, max, _draw_dtype(dtype))


@random_op(creates=True)
def rand(shape: Shape, dtype: DTypeLike | None = None, *, key: Key) -> Array:
    """Uniform draws from ``[0, 1)``.

    >>> jaxops.rand(2, 3).shape
    (2, 3)
    """
    return between(key, as_ints(shape, "shape", 0), 0.0, 1.0, _draw_dtype(dtype))


@random_op(creates=True)
def rand_like(input: Array, *, dtype: DTypeLike | None = None, key: Key) -> Array:
    """``rand`` with the shape, and by default the dtype, of ``input``.

    >>> jaxops.rand_like(jnp.zeros((2, 3))).shape
    (2, 3)
    """
    return between(key, input.shape, 0.0, 1.0, _draw_dtype(dtype, result_dtype(input)))
