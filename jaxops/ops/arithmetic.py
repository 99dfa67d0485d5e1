"""Elementwise arithmetic of two or more arrays."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Scalar, op
from jaxops.core.checks import (
    as_list,
    as_scalar,
    require,
    require_broadcastable,
    require_choice,
    require_real,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.promotion import (
    compute,
    elementwise,
    floatwise,
    is_python_number,
    result_dtype,
    widen,
)
from jaxops.core.staging import concrete
from jaxops.errors import DivisionByZeroError
from jaxops.ops.activation import relu, sigmoid, softmax
from jaxops.ops.numerics import true_divide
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
    """``x + alpha * y``, with ``alpha`` 1 by default."""
    return compute(lambda x, y: x + _times(y, alpha), result_dtype(x, y, alpha), x, y)


@op(inplace=True, aliases=["sub"])
def subtract(x: Array, y: Array, *, alpha: Scalar | None = None) -> Array:
    """``x - alpha * y``, with ``alpha`` 1 by default."""
    return compute(lambda x, y: x - _times(y, alpha), result_dtype(x, y, alpha), x, y)


@op(inplace=True)
def multiply(x: Array, y: Array) -> Array:
    """``x * y``."""
    return elementwise(jnp.multiply, x, y)


def _floor_quotient(x: Array, y: Array) -> Array:
    if not dtypes.is_inexact(x.dtype):
        return x // y
    x, y = lax.stop_gradient((x, y))
    quotient = true_divide(x, y)
    return jnp.where(jnp.isfinite(quotient) & (quotient != 0), x // y, quotient)


def _truncated_quotient(x: Array, y: Array) -> Array:
    if dtypes.is_inexact(x.dtype):
        return jnp.trunc(true_divide(*lax.stop_gradient((x, y))))
    return lax.div(*jnp.broadcast_arrays(x, y))


@op(inplace=True, check=_check_divisor, aliases=["div"])
def divide(x: Array, y: Array, *, rounding_mode: str | None = None) -> Array:
    """``x / y``, correctly rounded, or rounded to a whole number by ``"floor"`` or ``"trunc"``."""
    require_choice(rounding_mode, "rounding_mode", None, "floor", "trunc")
    if rounding_mode is None:
        return floatwise(true_divide, x, y)
    require_real(x=x, y=y)
    return elementwise(_floor_quotient if rounding_mode == "floor" else _truncated_quotient, x, y)


@op(inplace=True, check=_check_divisor)
def floor_divide(x: Array, y: Array) -> Array:
    """``x // y``, rounded towards minus infinity."""
    require_real(x=x, y=y)
    return elementwise(_floor_quotient, x, y)


@op(inplace=True, check=_check_divisor, aliases=["mod", "floor_mod"])
def remainder(x: Array, y: Array) -> Array:
    """``x % y``, with the sign of ``y``."""
    require_real(x=x, y=y)
    return elementwise(jnp.remainder, x, y)


def _integer_power(x: Array, y: Array) -> Array:
    """By squaring. A negative exponent gives a fraction, which truncates to 0 unless |x| is 1."""
    x, y = jnp.broadcast_arrays(x, y)

    def use_bit(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        power, square = state
        bit = (jnp.abs(y) >> i.astype(y.dtype)) & 1
        return jnp.where(bit, power * square, power), square * square

    power, _ = lax.fori_loop(0, jnp.iinfo(y.dtype).bits, use_bit, (jnp.ones_like(x), x))
    return jnp.where((y < 0) & (jnp.abs(x) != 1), 0, power)


@jax.custom_jvp
def _float_power(x: Array, y: Array) -> Array:
    return x**y


# x ** 0 is constant in x, and 0 ** y in y, but the usual formulas give 0 * inf there.
_float_power.defjvps(
    lambda dx, _, x, y: dx * y * _float_power(jnp.where((x == 0) & (y == 0), 1, x), y - 1),
    lambda dy, power, x, y: dy * power * jnp.log(jnp.where(x == 0, 1, x)),
)


def _power(x: Array, y: Array) -> Array:
    return _float_power(x, y) if dtypes.is_inexact(x.dtype) else _integer_power(x, y)


@op(inplace=True)
def pow(x: Array, y: Array) -> Array:
    """``x ** y``."""
    if dtypes.is_inexact(x.dtype) and is_python_number(y) and dtypes.is_integer(y.dtype):
        # The exponent is traced, which hides the common square from XLA.
        return elementwise(lambda x, y: lax.cond(y == 2, lambda: x * x, lambda: _power(x, y)), x, y)
    return elementwise(_power, x, y)


@op
def maximum(x: Array, y: Array) -> Array:
    """The larger of ``x`` and ``y``. NaN wins, and a tie shares the gradient evenly."""
    require_real(x=x, y=y)
    return elementwise(jnp.maximum, x, y)


@op
def minimum(x: Array, y: Array) -> Array:
    """The smaller of ``x`` and ``y``. NaN wins, and a tie shares the gradient evenly."""
    require_real(x=x, y=y)
    return elementwise(jnp.minimum, x, y)


def _check_bounds(a: Arguments) -> None:
    low, high = concrete(a.min), concrete(a.max)
    if low is not None and high is not None and low.size == high.size == 1:
        require(not np.any(low > high), "min", f"not exceed max ({high})", low)


@op(inplace=True, check=_check_bounds, aliases=["clamp"])
def clip(x: Array, min: Scalar | None = None, max: Scalar | None = None) -> Array:
    """``x`` limited to ``[min, max]``. On a bound the gradient is 1."""
    require_real(x=x, min=min, max=max)
    dtype = result_dtype(x, min, max)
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
    """``scale * x + bias`` in the dtype of ``x``, or ``scale * (x + bias)``; then ``act``."""
    dtype = result_dtype(x)
    wide = widen(x, dtype)
    factor, shift = as_scalar(scale, "scale", wide.dtype), as_scalar(bias, "bias", wide.dtype)
    result = (wide * factor + shift if bias_after_scale else (wide + shift) * factor).astype(dtype)
    require_choice(act, "act", None, *_ACTIVATIONS)
    return result if act is None else _ACTIVATIONS[act](result)


@op
def add_n(inputs: Sequence[Array] | Array) -> Array:
    """The sum of arrays of one shape. It does not broadcast."""
    terms = as_list([inputs] if isinstance(inputs, Array) else inputs, "inputs")
    for i, term in enumerate(terms):
        require_shape(term, f"inputs[{i}]", terms[0].shape, "that of inputs[0]")
    return elementwise(lambda *terms: functools.reduce(jnp.add, terms), *terms)
