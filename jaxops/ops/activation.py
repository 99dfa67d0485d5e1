"""Activation functions."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Scalar, nn_op
from jaxops.core.checks import (
    as_axes,
    as_int,
    as_scalar,
    require_choice,
    require_dtype,
    require_real,
)
from jaxops.core.promotion import elementwise, floatwise, inexact_dtype, widen
from jaxops.dtypes import DType, DTypeLike
from jaxops.ops.numerics import finite_peak


def _clamp(x: Array, low: float, high: float) -> Array:
    """Keeps NaN, and has a zero gradient on its bounds."""
    return jnp.where(x <= low, low, jnp.where(x >= high, high, x))


@nn_op(inplace=True)
def relu(x: Array) -> Array:
    """``max(x, 0)``. Its gradient at 0 is 0."""
    require_real(x=x)
    return elementwise(jax.nn.relu, x)


@nn_op
def relu6(x: Array) -> Array:
    """``min(max(x, 0), 6)``. Its gradient at 0 and 6 is 0."""
    require_real(x=x)
    return elementwise(lambda x: _clamp(x, 0, 6), x)


@jax.custom_jvp
def _logistic(x: Array) -> Array:
    return lax.logistic(x)


@_logistic.defjvp
def _logistic_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    # s * (1 - s) cancels to nothing for large x.
    decay = jnp.exp(jnp.where(x.real < 0, x, -x))
    return _logistic(x), dx * (decay / ((1 + decay) * (1 + decay)))


@nn_op(inplace=True, aliases=["sigmoid"])
def sigmoid(x: Array) -> Array:
    """``1 / (1 + exp(-x))``."""
    return floatwise(_logistic, x)


def _gated(x: Array, gate: Array) -> Array:
    """``x * gate`` for a gate that closes towards ``-inf``, where the product would be NaN."""
    return jnp.where(gate == 0, 0, x) * gate


@nn_op(aliases=["nn.functional.swish"])
def silu(x: Array, inplace: bool = False) -> Array:
    """``x * sigmoid(x)``."""
    return floatwise(lambda x: _gated(x, _logistic(x)), x)


@nn_op
def hardsigmoid(x: Array, slope: Scalar = 0.1666667, offset: Scalar = 0.5) -> Array:
    """``slope * x + offset`` limited to ``[0, 1]``."""
    require_real(x=x)

    def ramp(x: Array) -> Array:
        line = x * as_scalar(slope, "slope", x.dtype) + as_scalar(offset, "offset", x.dtype)
        return _clamp(line, 0, 1)

    return floatwise(ramp, x)


@nn_op
def hardswish(x: Array) -> Array:
    """``x * relu6(x + 3) / 6``."""
    require_real(x=x)
    return floatwise(lambda x: jnp.where(x >= 3, x, _gated(x, _clamp(x + 3, 0, 6) / 6)), x)


# Phi(-a) = exp(-a**2 / 2) * t * P(t) with t = 1 / (1 + 0.35 a). P is a least-squares fit at
# Chebyshev nodes for a in [0, 14.5], with a relative error of 4e-8; highest power first.
_TAIL_SCALE = 0.35
_TAIL_POLYNOMIAL = (
    -0.0295296563,
    0.145783444,
    -0.259327971,
    0.163135492,
    -0.0257086045,
    0.106547909,
    0.119586178,
    0.13989345,
    0.13961974,
)


def _normal_cdf_native(x: Array) -> Array:
    return 0.5 * lax.erfc(x * -math.sqrt(0.5))


def _normal_cdf_float32(x: Array) -> Array:
    """As fast as ``1 + erf``, without its cancellation in the negative tail."""
    t = 1 / (1 + _TAIL_SCALE * jnp.abs(x))
    polynomial = jnp.zeros_like(t)
    for coefficient in _TAIL_POLYNOMIAL:
        polynomial = (polynomial + coefficient) * t
    tail = jnp.exp(-0.5 * x * x) * polynomial
    return jnp.where(x < 0, tail, 1 - tail)


def _normal_pdf(x: Array) -> Array:
    return jnp.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


@jax.custom_jvp
def _normal_cdf(x: Array) -> Array:
    tuned = _normal_cdf_float32 if x.dtype == dtypes.float32 else _normal_cdf_native
    result: Array = lax.platform_dependent(x, cpu=tuned, default=_normal_cdf_native)
    return result


_normal_cdf.defjvps(lambda dx, _, x: dx * _normal_pdf(x))


@jax.custom_jvp
def _exact_gelu(x: Array) -> Array:
    return _gated(x, _normal_cdf(x))


_exact_gelu.defjvps(lambda dx, _, x: dx * (_normal_cdf(x) + _gated(x, _normal_pdf(x))))


def _tanh_gelu(x: Array) -> Array:
    # (1 + tanh(u)) / 2 is sigmoid(2u). Past 30 the gate has long settled, and x**3 could overflow.
    near = _clamp(x, -30, 30)
    return _gated(x, _logistic(math.sqrt(8 / math.pi) * near * (1 + 0.044715 * near * near)))


@nn_op
def gelu(x: Array, approximate: bool | str = False) -> Array:
    """``x * Phi(x)`` for the normal distribution function Phi, or its tanh approximation."""
    require_real(x=x)
    require_choice(approximate, "approximate", False, True, "none", "tanh")
    return floatwise(_tanh_gelu if approximate in (True, "tanh") else _exact_gelu, x)


def _logits(x: Array, axis: int, dtype: DTypeLike | None) -> tuple[Array, tuple[int, ...], DType]:
    result = dtypes.requested(dtype, inexact_dtype(x))
    require_dtype(
        dtypes.is_float(result), "x" if dtype is None else "dtype", "a real floating-point", result
    )
    return widen(x.astype(result), result), as_axes(as_int(axis, "axis"), x.ndim), result


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def normalised_exp(x: Array, axes: tuple[int, ...], empty: float = math.nan) -> Array:
    """Softmax of a float32 or float64 array. A row of ``-inf`` gives ``empty``: NaN or 0."""
    weights = jnp.exp(x - finite_peak(x, axes))
    total = weights.sum(axes, keepdims=True)
    return weights * jnp.where(total == 0, empty, 1 / total)


@normalised_exp.defjvp
def _normalised_exp_jvp(
    axes: tuple[int, ...], empty: float, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    y, (dx,) = normalised_exp(*primals, axes, empty), tangents
    return y, y * (dx - (y * dx).sum(axes, keepdims=True))


def log_normalised(x: Array, axes: tuple[int, ...]) -> Array:
    """Log-softmax of a float32 or float64 array."""
    shifted = x - finite_peak(x, axes)
    return shifted - jnp.log(jnp.exp(shifted).sum(axes, keepdims=True))


@nn_op(inplace=True)
def softmax(x: Array, axis: int = -1, dtype: DTypeLike | None = None) -> Array:
    """``exp(x) / sum(exp(x))`` along ``axis``, after casting to ``dtype`` if that is given."""
    logits, axes, result = _logits(x, axis, dtype)
    return normalised_exp(logits, axes).astype(result)


@nn_op
def log_softmax(x: Array, axis: int = -1, dtype: DTypeLike | None = None) -> Array:
    """``x - logsumexp(x)`` along ``axis``, exact however far apart the values are."""
    logits, axes, result = _logits(x, axis, dtype)
    return log_normalised(logits, axes).astype(result)
