"""Smooth activations and gated units, accurate in their tails in value and in gradient."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Scalar, nn_op
from jaxops.core.checks import as_axis, require, require_choice, require_real
from jaxops.core.fusion import afresh
from jaxops.core.promotion import floatwise
from jaxops.ops.activation.rectifiers import clamp, with_numbers
from jaxops.ops.exponentials import (
    EXP_LIMIT,
    Unary,
    float32_on_cpu,
    log1p_unit,
    polynomial,
    quick_exp,
)
from jaxops.ops.partials import with_partials


def _with_slope(derivative: Unary) -> Callable[[Unary], Unary]:
    """Give a function a derivative that shares no work with its value, so that none is stored."""
    return with_partials(lambda _, x: derivative(afresh(x)))


def _gated(x: Array, gate: Array) -> Array:
    """``x * gate`` for a gate that closes towards infinity, where the product would be NaN."""
    # The inner select is for the gradient. The outer keeps a sum from storing both factors.
    return jnp.where(gate == 0, 0, jnp.where(gate == 0, 0, x) * gate)


def _decay(x: Array) -> Array:
    """``exp(-|x|)``, with a gradient at 0 that agrees with the test ``x < 0``."""
    return quick_exp(jnp.where(x.real < 0, x, -x))


def _logistic_slope(x: Array) -> Array:
    # s * (1 - s) cancels to nothing for large x.
    decay = _decay(x)
    return decay / ((1 + decay) * (1 + decay))


def _logistic_float32(x: Array) -> Array:
    return jnp.where(x < -EXP_LIMIT, 0, 1 / (1 + quick_exp(-x)))


@_with_slope(_logistic_slope)
def _logistic(x: Array) -> Array:
    return float32_on_cpu(x, _logistic_float32, lax.logistic)


@nn_op(inplace=True, aliases=["sigmoid"])
def sigmoid(x: Array) -> Array:
    """``1 / (1 + exp(-x))``.

    >>> F.sigmoid(jnp.array([-jnp.inf, 0.0])).tolist()
    [0.0, 0.5]
    """
    return floatwise(_logistic, x)


def _gated_slope(u: Array, lever: Array) -> Array:
    """The slope of ``x * sigmoid(u)``, for a ``lever`` that is ``x`` times the slope of ``u``."""
    decay = _decay(u)
    top = jnp.where(u.real < 0, decay, 1) * (1 + decay) + _gated(lever, decay)
    return top / jnp.square(1 + decay)


@_with_slope(lambda x: _gated_slope(x, x))
def _silu(x: Array) -> Array:
    return _gated(x, _logistic(x))


@nn_op(aliases=["nn.functional.swish"])
def silu(x: Array, inplace: bool = False) -> Array:
    """``x * sigmoid(x)``.

    >>> F.silu(jnp.array([0.0, 50.0])).tolist()
    [0.0, 50.0]
    """
    return floatwise(_silu, x)


@_with_slope(_logistic)
def _log1p_exp(x: Array) -> Array:
    if jnp.iscomplexobj(x):
        near = jnp.where(x.real > 50, 50 + 1j * x.imag, x)  # keeps the principal branch
        return jnp.log1p(jnp.exp(near)) + (x - near)
    excess = log1p_unit(_decay(x))
    return jnp.where(x < 0, excess, x + excess)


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
        return jnp.where(x > 20, x, _gated(near, _mish_gate(near)))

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


# Phi(-a) is exp(-a**2 / 2) times a quotient of polynomials, fitted for a in [0, 13.3]. Its relative
# error, 9e-8 * (1 + a**2 / 4), is less than the rounding of a**2 causes.
_TAIL_TOP = (0.5, 0.343761214, 0.109148739, 0.0146093139)
_TAIL_BOTTOM = (1.0, 1.48540361, 0.903517337, 0.273222776, 0.036631235)
_TAIL_END = 40.0  # where it has underflowed in every dtype


def _normal_pdf(a: Array) -> Array:
    return quick_exp(-0.5 * a * a) * (1 / math.sqrt(2 * math.pi))


def _normal_tail_float32(a: Array) -> Array:
    return quick_exp(-0.5 * a * a) * (polynomial(_TAIL_TOP, a) / polynomial(_TAIL_BOTTOM, a))


@with_partials(lambda _, a: -_normal_pdf(a))
def _normal_tail(a: Array) -> Array:
    """``Phi(-a)``, for which ``1 - erf`` would cancel."""
    return float32_on_cpu(a, _normal_tail_float32, lambda a: 0.5 * lax.erfc(a * math.sqrt(0.5)))


def _magnitude(x: Array) -> Array:
    a = jnp.abs(x)
    return jnp.where(a > _TAIL_END, _TAIL_END, a)


def _exact_gelu_slope(x: Array) -> Array:
    a = _magnitude(x)
    lower = _normal_tail(a) - a * _normal_pdf(a)
    return jnp.where(x < 0, lower, 1 - lower)


@_with_slope(_exact_gelu_slope)
def _exact_gelu(x: Array) -> Array:
    a = _magnitude(x)
    shortfall = a * _normal_tail(a)
    return jnp.where(x < 0, 0 - shortfall, x - shortfall)


def _cubic(x: Array, factor: int = 1) -> Array:
    # (1 + tanh(u)) / 2 is sigmoid(2u). Past 30 the gate has long settled, and x**3 could overflow.
    near = clamp(x, -30, 30)
    return math.sqrt(8 / math.pi) * near * (1 + factor * 0.044715 * near * near)


@_with_slope(lambda x: _gated_slope(_cubic(x), _cubic(x, 3)))
def _tanh_gelu(x: Array) -> Array:
    return _gated(x, _logistic(_cubic(x)))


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
