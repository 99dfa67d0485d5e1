"""Smooth activations and gated units, accurate in their tails in value and in gradient."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Scalar, nn_op
from jaxops.core.checks import as_axis, require, require_choice, require_real
from jaxops.core.promotion import floatwise
from jaxops.ops.activation.rectifiers import clamp, gated, with_numbers


def _decay(x: Array) -> Array:
    """``exp(-|x|)``, with a gradient at 0 that agrees with the test ``x < 0``."""
    return jnp.exp(jnp.where(x.real < 0, x, -x))


def _logistic_slope(x: Array) -> Array:
    # s * (1 - s) cancels to nothing for large x.
    decay = _decay(x)
    return decay / ((1 + decay) * (1 + decay))


@jax.custom_jvp
def _logistic(x: Array) -> Array:
    return lax.logistic(x)


_logistic.defjvps(lambda dx, _, x: dx * _logistic_slope(x))


@nn_op(inplace=True, aliases=["sigmoid"])
def sigmoid(x: Array) -> Array:
    """``1 / (1 + exp(-x))``.

    >>> F.sigmoid(jnp.array([-jnp.inf, 0.0])).tolist()
    [0.0, 0.5]
    """
    return floatwise(_logistic, x)


@jax.custom_jvp
def _silu(x: Array) -> Array:
    return gated(x, _logistic(x))


_silu.defjvps(lambda dx, _, x: dx * (_logistic(x) + gated(x, _logistic_slope(x))))


@nn_op(aliases=["nn.functional.swish"])
def silu(x: Array, inplace: bool = False) -> Array:
    """``x * sigmoid(x)``.

    >>> F.silu(jnp.array([0.0, 50.0])).tolist()
    [0.0, 50.0]
    """
    return floatwise(_silu, x)


@jax.custom_jvp
def _log1p_exp(x: Array) -> Array:
    if jnp.iscomplexobj(x):
        near = jnp.where(x.real > 50, 50 + 1j * x.imag, x)  # keeps the principal branch
        return jnp.log1p(jnp.exp(near)) + (x - near)
    return jnp.where(x < 0, 0, x) + jnp.log1p(_decay(x))


_log1p_exp.defjvps(lambda dx, _, x: dx * _logistic(x))


@nn_op
def softplus(x: Array, beta: Scalar = 1, threshold: Scalar = 20) -> Array:
    """``log(1 + exp(beta * x)) / beta``, or ``x`` itself where ``beta * x > threshold``.

    >>> F.softplus(jnp.array([-jnp.inf, 100.0])).tolist()
    [0.0, 100.0]
    """

    def ramp(x: Array, beta: Array, threshold: Array) -> Array:
        return jnp.where((beta * x).real > threshold.real, x, _log1p_exp(beta * x) / beta)

    return with_numbers(ramp, x, beta=beta, threshold=threshold)


@nn_op(aliases=["nn.functional.logsigmoid"])
def log_sigmoid(x: Array) -> Array:
    """``log(sigmoid(x))``, which neither underflows nor overflows.

    >>> F.log_sigmoid(jnp.array([-1000.0])).tolist()
    [-1000.0]
    """
    return floatwise(lambda x: -_log1p_exp(-x), x)


@jax.custom_jvp
def _mish_gate(x: Array) -> Array:
    """``tanh(softplus(x))`` from one exponential."""
    e = jnp.exp(x)
    return e * (e + 2) / (e * (e + 2) + 2)


_mish_gate.defjvps(lambda dx, gate, x: dx * (1 - gate * gate) * _logistic(x))


@nn_op
def mish(x: Array) -> Array:
    """``x * tanh(softplus(x))``.

    >>> F.mish(jnp.array([0.0, 100.0])).tolist()
    [0.0, 100.0]
    """
    require_real(x=x)

    def bend(x: Array) -> Array:
        near = jnp.where(x > 20, 20, x)  # the gate has settled at 1
        return jnp.where(x > 20, x, gated(near, _mish_gate(near)))

    return floatwise(bend, x)


@jax.custom_jvp
def _real_softsign(x: Array) -> Array:
    return jnp.where(jnp.isinf(x), jnp.sign(x), x / (1 + jnp.abs(x)))


_real_softsign.defjvps(lambda dx, _, x: dx * jnp.square(1 / (1 + jnp.abs(x))))


@nn_op
def softsign(x: Array) -> Array:
    """``x / (1 + |x|)``.

    >>> F.softsign(jnp.array([-1.0, 3.0, jnp.inf])).tolist()
    [-0.5, 0.75, 1.0]
    """
    return floatwise((lambda z: z / (1 + jnp.abs(z))) if jnp.iscomplexobj(x) else _real_softsign, x)


@jax.custom_jvp
def _tanhshrink(x: Array) -> Array:
    # The difference cancels near 0. There, Lambert's continued fraction gives tanh(x) as
    # x / (1 + top / bottom), and so the difference as a quotient.
    top, bottom = jnp.zeros_like(x), jnp.ones_like(x)
    for odd in range(19 if x.dtype == dtypes.float64 else 11, 1, -2):
        top, bottom = x * x * bottom, odd * bottom + top
    return jnp.where(jnp.abs(x) < 1, x * top / (top + bottom), x - jnp.tanh(x))


_tanhshrink.defjvps(lambda dx, _, x: dx * jnp.square(jnp.tanh(x)))


@nn_op
def tanhshrink(x: Array) -> Array:
    """``x - tanh(x)``, without cancellation near 0.

    >>> F.tanhshrink(jnp.array([0.0, 20.0])).tolist()
    [0.0, 19.0]
    """
    require_real(x=x)
    return floatwise(_tanhshrink, x)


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
    return gated(x, _normal_cdf(x))


_exact_gelu.defjvps(lambda dx, _, x: dx * (_normal_cdf(x) + gated(x, _normal_pdf(x))))


def _tanh_gelu(x: Array) -> Array:
    # (1 + tanh(u)) / 2 is sigmoid(2u). Past 30 the gate has long settled, and x**3 could overflow.
    near = clamp(x, -30, 30)
    return gated(x, _logistic(math.sqrt(8 / math.pi) * near * (1 + 0.044715 * near * near)))


@nn_op
def gelu(x: Array, approximate: bool | str = False) -> Array:
    """``x * Phi(x)`` for the normal distribution function Phi, or its tanh approximation.

    >>> F.gelu(jnp.array([-20.0, 0.0, 20.0])).tolist()
    [0.0, 0.0, 20.0]
    """
    require_real(x=x)
    require_choice(approximate, "approximate", False, True, "none", "tanh")
    return floatwise(_tanh_gelu if approximate in (True, "tanh") else _exact_gelu, x)


def _halves(x: Array, axis: int) -> list[Array]:
    axis = as_axis(axis, x.ndim)
    is_even = x.ndim and x.shape[axis] % 2 == 0
    require(is_even, "x", f"have an even size along axis {axis}", f"shape {list(x.shape)}")
    return jnp.split(x, 2, axis)


@nn_op
def glu(x: Array, axis: int = -1) -> Array:
    """``a * sigmoid(b)``, where ``a`` and ``b`` are the two halves of ``x`` along ``axis``.

    >>> F.glu(jnp.array([4.0, 6.0, 0.0, 0.0])).tolist()
    [2.0, 3.0]
    """
    return floatwise(lambda a, b: a * _logistic(b), *_halves(x, axis))


@nn_op
def swiglu(x: Array, y: Array | None = None) -> Array:
    """``silu(x) * y``. Without ``y``, they are the two halves of the last axis of ``x``.

    >>> F.swiglu(jnp.array([50.0, 2.0])).tolist()
    [100.0]
    """
    return floatwise(lambda a, b: _silu(a) * b, *(_halves(x, -1) if y is None else (x, y)))
