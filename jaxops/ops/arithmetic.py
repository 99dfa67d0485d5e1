"""Elementwise arithmetic of two or more arrays."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Scalar, op, publish
from jaxops.core.checks import (
    as_list,
    as_scalar,
    require,
    require_broadcastable,
    require_choice,
    require_dtype,
    require_real,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.handles import Handle
from jaxops.core.promotion import (
    compute,
    elementwise,
    floatwise,
    result_dtype,
)
from jaxops.core.staging import concrete
from jaxops.dtypes import DType
from jaxops.errors import DivisionByZeroError, blaming
from jaxops.ops.activation import relu, sigmoid, softmax
from jaxops.ops.numerics import true_divide
from jaxops.ops.powers import float_power, integer_power
from jaxops.ops.unary import tanh

_ACTIVATIONS = {"relu": relu, "sigmoid": sigmoid, "softmax": softmax, "tanh": tanh}


def _is_whole(x: Any) -> bool:
    return x.dtype.kind in "biu" if hasattr(x, "dtype") else isinstance(x, int)


def _check_divisor(a: Arguments) -> None:
    if getattr(a, "rounding_mode", "floor") and _is_whole(a.x) and _is_whole(a.y):
        divisor = concrete(a.y)
        if divisor is not None and not divisor.all():
            raise DivisionByZeroError("y must not hold 0 in an integer division")


def _times(y: Array, alpha: Scalar | None) -> Array:
    return y if alpha is None else y * as_scalar(alpha, "alpha", y.dtype)


@op(inplace=True)
def add(x: Array, y: Array, *, alpha: Scalar | None = None) -> Array:
    """``x + alpha * y``, with ``alpha`` 1 by default.

    >>> jaxops.add(jnp.array([1, 2]), 3, alpha=10).tolist()
    [31, 32]
    """
    return compute(lambda x, y: x + _times(y, alpha), result_dtype(x, y, alpha), x, y)


@op(inplace=True, aliases=["sub"])
def subtract(x: Array, y: Array, *, alpha: Scalar | None = None) -> Array:
    """``x - alpha * y``, with ``alpha`` 1 by default.

    >>> jaxops.subtract(jnp.array([1, 2]), 3).tolist()
    [-2, -1]
    """
    return compute(lambda x, y: x - _times(y, alpha), result_dtype(x, y, alpha), x, y)


@op(inplace=True, aliases=["mul"])
def multiply(x: Array, y: Array) -> Array:
    """``x * y``.

    >>> jaxops.multiply(jnp.array([1, 2]), 3).tolist()
    [3, 6]
    """
    return elementwise(jnp.multiply, x, y)


def _floor_quotient(x: Array, y: Array) -> Array:
    if not dtypes.is_inexact(x.dtype):
        return x // y
    x, y = lax.stop_gradient((x, y))
    quotient = true_divide(x, y)
    return jnp.where(jnp.isfinite(quotient) & (x != 0), x // y, quotient)


def _truncated_quotient(x: Array, y: Array) -> Array:
    if dtypes.is_inexact(x.dtype):
        return jnp.trunc(true_divide(*lax.stop_gradient((x, y))))
    return lax.div(*jnp.broadcast_arrays(x, y))


@op(inplace=True, check=_check_divisor, aliases=["div", "true_divide"])
def divide(x: Array, y: Array, *, rounding_mode: str | None = None) -> Array:
    """``x / y``, correctly rounded, or rounded to a whole number by ``"floor"`` or ``"trunc"``.

    >>> jaxops.divide(jnp.array([7, -7]), 2).tolist()
    [3.5, -3.5]
    """
    require_choice(rounding_mode, "rounding_mode", None, "floor", "trunc")
    if rounding_mode is None:
        return floatwise(true_divide, x, y)
    require_real(x=x, y=y)
    return elementwise(_floor_quotient if rounding_mode == "floor" else _truncated_quotient, x, y)


@op(inplace=True, check=_check_divisor)
def floor_divide(x: Array, y: Array) -> Array:
    """``x // y``, rounded towards minus infinity.

    >>> jaxops.floor_divide(jnp.array([7, -7]), 2).tolist()
    [3, -4]
    """
    require_real(x=x, y=y)
    return elementwise(_floor_quotient, x, y)


@op(inplace=True, check=_check_divisor, aliases=["mod", "floor_mod"])
def remainder(x: Array, y: Array) -> Array:
    """``x % y``, with the sign of ``y``.

    >>> jaxops.remainder(jnp.array([7, -7]), 3).tolist()
    [1, 2]
    """
    require_real(x=x, y=y)
    return elementwise(jnp.remainder, x, y)


@op(inplace=True)
def pow(x: Array, y: Array) -> Array:
    """``x ** y``.

    >>> jaxops.pow(jnp.array([2, 3]), 3).tolist()
    [8, 27]
    """
    dtype = result_dtype(x, y)
    require_dtype(dtype != dtypes.bool_, "x", "a numeric", dtype)
    return compute(float_power if dtypes.is_inexact(dtype) else integer_power, dtype, x, y)


@op
def maximum(x: Array, y: Array) -> Array:
    """The larger of ``x`` and ``y``. NaN wins, and a tie shares the gradient evenly.

    >>> jaxops.maximum(jnp.array([1.0, jnp.nan]), 2.0).tolist()
    [2.0, nan]
    """
    require_real(x=x, y=y)
    return elementwise(jnp.maximum, x, y)


@op
def minimum(x: Array, y: Array) -> Array:
    """The smaller of ``x`` and ``y``. NaN wins, and a tie shares the gradient evenly.

    >>> jaxops.minimum(jnp.array([1.0, jnp.nan]), 2.0).tolist()
    [1.0, nan]
    """
    require_real(x=x, y=y)
    return elementwise(jnp.minimum, x, y)


def _check_bounds(a: Arguments) -> None:
    low, high = concrete(a.min), concrete(a.max)
    if low is not None and high is not None and low.size == high.size == 1:
        require(not np.any(low > high), "min", f"not exceed max ({high})", low)


@op(inplace=True, check=_check_bounds, aliases=["clamp"])
def clip(x: Array, min: Scalar | None = None, max: Scalar | None = None) -> Array:
    """``x`` limited to ``[min, max]``. On a bound the gradient is 1.

    >>> jaxops.clip(jnp.array([1, 5, 9]), 2, 6).tolist()
    [2, 5, 6]
    """
    require_real(x=x, min=min, max=max)
    dtype = result_dtype(x, min, max)
    if dtypes.kind_rank(dtype) == dtypes.kind_rank(x.dtype):  # a wider bound does not widen x
        dtype = result_dtype(x)
    result = x.astype(dtype)
    for name, bound, is_beyond in (("min", min, jnp.less), ("max", max, jnp.greater)):
        if bound is None:
            continue
        bound = jnp.asarray(bound).reshape(()) if jnp.size(bound) == 1 else jnp.asarray(bound)
        require_broadcastable(x=result, **{name: bound})
        if dtypes.is_integer(dtype) and dtype.itemsize < bound.dtype.itemsize:
            bound = jnp.clip(bound, jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
        bound = bound.astype(dtype)
        result = jnp.where(is_beyond(result, bound) | (bound != bound), bound, result)
    return result


@op(inplace=True)
def scale(
    x: Array,
    scale: Scalar = 1.0,
    bias: Scalar = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
) -> Array:
    """``scale * x + bias`` in the dtype of ``x``, or ``scale * (x + bias)``; then ``act``.

    For integers, a fractional result is rounded towards zero.

    >>> jaxops.scale(jnp.array([1.0, 2.0]), 10.0, 1.0).tolist()
    [11.0, 21.0]
    """
    dtype = result_dtype(x)

    def affine(wide: DType) -> Array:
        y = x.astype(wide)
        factor, shift = as_scalar(scale, "scale", wide), as_scalar(bias, "bias", wide)
        return (y * factor + shift if bias_after_scale else (y + shift) * factor).astype(dtype)

    result = affine(dtypes.accumulator(dtype))
    if dtypes.is_integer(dtype):  # a float holds a fractional factor, but not every integer
        require_real(scale=scale, bias=bias)
        is_whole = jnp.all(scale % 1 == 0) & jnp.all(bias % 1 == 0)
        result = jnp.where(is_whole, result, affine(dtypes.available(dtypes.float64)))
    require_choice(act, "act", None, *_ACTIVATIONS)
    return result if act is None else _ACTIVATIONS[act](result)


@op(inplace=True)
def lerp(x: Array, y: Array, weight: Array) -> Array:
    """``x + weight * (y - x)``, exactly ``x`` at weight 0 and exactly ``y`` at 1.

    >>> jaxops.lerp(jnp.array([0.0, 4.0]), 8.0, 0.25).tolist()
    [2.0, 5.0]
    """
    require_broadcastable(x=x, y=y, weight=weight)

    def from_nearer_end(x: Array, y: Array, weight: Array) -> Array:
        is_early = weight.real < 0.5
        return jnp.where(is_early, x, y) + jnp.where(is_early, weight, weight - 1) * (y - x)

    return floatwise(from_nearer_end, x, y, weight)


@op(namespace="ops")
def incremented(x: Array, value: Scalar = 1.0) -> Array:
    """``x + value`` in the dtype of ``x``, which has one element.

    >>> jaxops.ops.incremented(jnp.array([4])).tolist()
    [5]
    """
    require(x.size == 1, "x", "have one element", f"shape {list(x.shape)}")
    return elementwise(lambda x: x + as_scalar(value, "value", x.dtype), x)


@publish("increment", method=True)
def increment(x: Any, value: Any = 1.0, name: str | None = None) -> Any:
    """Add ``value`` to a one-element Tensor or Variable in place. An array gives a new array.

    >>> jaxops.increment(jaxops.to_tensor([4])).tolist()
    [5]
    """
    with blaming("increment"):
        return incremented(x, value, name, out=x if isinstance(x, Handle) else None)


@op
def add_n(inputs: Sequence[Array] | Array) -> Array:
    """The sum of arrays of one shape. It does not broadcast.

    >>> jaxops.add_n([jnp.array([1, 2]), jnp.array([3, 4])]).tolist()
    [4, 6]
    """
    terms = as_list([inputs] if isinstance(inputs, Array) else inputs, "inputs")
    for i, term in enumerate(terms):
        require_shape(term, f"inputs[{i}]", terms[0].shape, "that of inputs[0]")
    return elementwise(lambda *terms: functools.reduce(jnp.add, terms), *terms)
