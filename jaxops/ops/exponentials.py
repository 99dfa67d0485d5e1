"""``exp``, ``tanh`` and ``log1p`` from multiply-adds.

On CPU these float32 forms are twice as fast as XLA's, and within 3 units in the last place. Each
ends in a select: a sum that reads it would take over a last product, and store both its factors.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core.checks import is_fixed
from jaxops.ops.partials import with_partials

Unary: TypeAlias = Callable[[Array], Array]

# Minimax fits of the relative error: exp(r) for |r| <= log(2) / 2, and log1p(u) / u on [0, 1].
_EXP = (1.0, 0.999999707, 0.499991495, 0.166676361, 0.041897931, 0.00829032604)
_EXPM1 = (0.499999934, 0.166665206, 0.0416683881, 0.00836871709, 0.00138145964)  # from r**2 on
_LOG1P = (
    *(1.0, -0.499996479, 0.333213219, -0.248571574, 0.191536297),
    *(-0.137537475, 0.0792038769, -0.0300653811, 0.00536472019),
)
_LEAST_SIZE = 2**18
_LOG_2_HEAD = 355 / 512  # short enough that its multiples are exact
_LOG_LEAST, _LOG_LARGEST = -87.3365402, 88.7228317  # of the normal float32 numbers
EXP_LIMIT = 88.0  # 2**127 is the greatest power, and the bits of 2**-127 are those of 0


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Lowest power first. Terms go in pairs, since a CPU would wait on each of Horner's steps."""
    even, odd = coefficients[::2], coefficients[1::2]
    terms: list[Any] = [*(a + b * x for a, b in zip(even, odd, strict=False)), *even[len(odd) :]]
    total: Array = terms.pop()
    for term in reversed(terms):
        total = total * (x * x) + term
    return total


def float32_on_cpu(x: Array, tuned: Unary, native: Unary) -> Array:
    if x.dtype != dtypes.float32:
        return native(x)
    result: Array = lax.platform_dependent(x, cpu=tuned, default=native)
    return result


def _unless_small(x: Array, tuned: Unary, native: Unary) -> Array:
    """JAX spares a call its hand-over to another thread only up to 1,000 multiplies and adds."""
    is_large = is_fixed(x.size) and x.size >= _LEAST_SIZE
    return float32_on_cpu(x, tuned, native) if is_large else native(x)


def _reduced(x: Array) -> tuple[Array, Array]:
    """``n`` and a small ``rest``, such that ``exp(x)`` is ``2**n * exp(rest)``."""
    n = lax.round(x * math.log2(math.e), lax.RoundingMethod.TO_NEAREST_EVEN)
    return n, x - n * _LOG_2_HEAD - n * (math.log(2) - _LOG_2_HEAD)


def _times_power_of_2(x: Array | float, n: Array) -> Array:
    # The sum leaves n in its lowest bits, and the shift moves them to the exponent field.
    exponent = lax.bitcast_convert_type(n + 1.5 * 2**23, dtypes.int32) << 23
    bits = lax.bitcast_convert_type(jnp.asarray(x, dtypes.float32), dtypes.int32)
    return lax.bitcast_convert_type(bits + exponent, dtypes.float32)


def _small_expm1(x: Array) -> Array:
    return x + x * x * polynomial(_EXPM1, x)


def _exp_float32(x: Array) -> Array:
    n, rest = _reduced(x)
    y = jnp.where(x <= _LOG_LARGEST, _times_power_of_2(1 + _small_expm1(rest), n), jnp.inf)
    return jnp.where(x >= _LOG_LEAST, y, jnp.where(x < 0, 0, x))


@with_partials(lambda result, _: result)
def exp(x: Array) -> Array:
    return _unless_small(x, _exp_float32, jnp.exp)


def _tanh_float32(x: Array) -> Array:
    n, rest = _reduced(-2 * jnp.abs(x))
    power = _times_power_of_2(1.0, n)
    expm1 = power * _small_expm1(rest) + (power - 1)
    return jnp.copysign(jnp.where(jnp.abs(x) > 10, 1, expm1 / (2 + expm1)), x)


def _tanh_slope(_: Array, x: Array) -> Array:
    # 1 - tanh(x)**2 cancels to nothing in the tails.
    decay = quick_exp(jnp.where(x.real < 0, 2 * x, -2 * x))
    return 4 * decay / ((1 + decay) * (1 + decay))


@with_partials(_tanh_slope)
def tanh(x: Array) -> Array:
    return _unless_small(x, _tanh_float32, jnp.tanh)


def _quick_exp_float32(x: Array) -> Array:
    n, rest = _reduced(x)
    return jnp.where(x < -EXP_LIMIT, 0, polynomial(_EXP, rest) * _times_power_of_2(1.0, n))


@with_partials(lambda result, _: result)
def quick_exp(x: Array) -> Array:
    """A rougher ``exp(x)``, for ``x`` that is NaN or at most ``EXP_LIMIT``."""
    return float32_on_cpu(x, _quick_exp_float32, jnp.exp)


@with_partials(lambda _, x: 1 / (1 + x))
def log1p_unit(x: Array) -> Array:
    """``log(1 + x)`` for ``x`` that is NaN or in ``[0, 1]``."""
    return float32_on_cpu(x, lambda x: jnp.where(x == 0, 0, x * polynomial(_LOG1P, x)), jnp.log1p)
