"""``exp`` and ``log1p`` on the ranges that activations and losses need, from multiply-adds.

On CPU these float32 forms are twice as fast as XLA's, and within 3 units in the last place. Each
ends in a select: a sum that reads it would take over a last product, and store both its factors.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.ops.partials import with_partials

Unary: TypeAlias = Callable[[Array], Array]

# Minimax fits of the relative error: exp(r) for |r| <= log(2) / 2, and log1p(u) / u on [0, 1].
_EXP = (1.0, 0.999999707, 0.499991495, 0.166676361, 0.041897931, 0.00829032604)
_LOG1P = (
    *(1.0, -0.499996479, 0.333213219, -0.248571574, 0.191536297),
    *(-0.137537475, 0.0792038769, -0.0300653811, 0.00536472019),
)
_LOG_2_HEAD = 355 / 512  # short enough that its multiples are exact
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


def _exp_float32(x: Array) -> Array:
    n = lax.round(x * math.log2(math.e), lax.RoundingMethod.TO_NEAREST_EVEN)
    rest = x - n * _LOG_2_HEAD - n * (math.log(2) - _LOG_2_HEAD)
    # The sum leaves the exponent field of 2**n in its lowest bits.
    bits = lax.bitcast_convert_type(n + (2.0**23 + 127), dtypes.int32) << 23
    power = lax.bitcast_convert_type(bits, dtypes.float32)
    return jnp.where(x < -EXP_LIMIT, 0, polynomial(_EXP, rest) * power)


@with_partials(lambda result, _: result)
def quick_exp(x: Array) -> Array:
    """``exp(x)`` for ``x`` that is NaN or at most ``EXP_LIMIT``."""
    return float32_on_cpu(x, _exp_float32, jnp.exp)


@with_partials(lambda _, x: 1 / (1 + x))
def log1p_unit(x: Array) -> Array:
    """``log(1 + x)`` for ``x`` that is NaN or in ``[0, 1]``."""
    return float32_on_cpu(x, lambda x: jnp.where(x == 0, 0, x * polynomial(_LOG1P, x)), jnp.log1p)
