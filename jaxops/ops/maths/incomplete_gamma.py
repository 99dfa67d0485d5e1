"""The regularised incomplete gamma functions.

XLA's own run two loops over the whole array, cancel for a large shape, and have no second
derivative in the shape.
"""

import functools
import math

import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import op
from jaxops.core.checks import require_real
from jaxops.core.definition import Arguments
from jaxops.core.promotion import floatwise
from jaxops.ops.exponentials import polynomial
from jaxops.ops.maths.gamma import ASYMPTOTIC_FROM, BERNOULLI, log_gamma
from jaxops.ops.partials import reversible, slope, with_partials
from jaxops.ops.value_checks import (
    refuse_negative,
)

_NORMAL_FROM = 1e8  # the shape from which the cube root of a gamma variate counts as normal


def _log_kernel(a: Array, x: Array) -> Array:
    """``log(x**a * exp(-x) / gamma(a))``. Stirling's series lets the large terms cancel exactly."""
    large = jnp.maximum(a, ASYMPTOTIC_FROM / 2)
    excess = (x - large) / large
    is_near = excess > -0.5
    log_ratio = jnp.where(is_near, jnp.log1p(jnp.where(is_near, excess, 0)), jnp.log(x / large))
    weights = [number / (j * (j - 1)) for j, number in BERNOULLI.items()]
    correction = polynomial(weights, 1 / (large * large)) / large
    stirling = large * (log_ratio - excess) + jnp.log(large / (2 * math.pi)) / 2 - correction
    return jnp.where(a < ASYMPTOTIC_FROM, a * jnp.log(x) - x - log_gamma(a), stirling)


def _expansion(a: Array, x: Array, is_series: Array, largest_shape: Array) -> Array:
    """The power series or Legendre's continued fraction, both evaluated from the innermost term."""
    least, per_root = (28, 6) if a.dtype == dtypes.float32 else (100, 9)
    count = jnp.ceil(jnp.maximum(least, per_root * jnp.sqrt(largest_shape) + least / 4) / 4)

    def four_terms(block: Array, tail: Array) -> Array:
        for offset in range(4):
            n = 4 * (count - block.astype(a.dtype)) - offset
            top = jnp.where(is_series, x * tail, n * (a - n))
            bottom = jnp.where(is_series, a + n, tail)
            tail = jnp.where(is_series, 1, (x - a) + (2 * n - 1)) + top / bottom
        return tail

    innermost = jnp.where(is_series, 1, (x - a) + (8 * count + 1))
    return lax.fori_loop(0, count.astype(dtypes.int32), four_terms, innermost)


def _interior(a: Array, x: Array, upper: bool) -> Array:
    """The share of the gamma distribution above or below ``x``, for finite positive operands."""
    is_normal, is_series = a >= _NORMAL_FROM, x < a + 1
    shape = jnp.where(is_normal, 1, a)
    kernel = jnp.exp(_log_kernel(shape, x))
    largest = jnp.max(lax.stop_gradient(jnp.where(kernel > 0, shape, 0)), initial=0)
    expansion = _expansion(shape, jnp.where(is_normal, 1, x), is_series, largest)
    nearer_tail = kernel * jnp.where(is_series, expansion / shape, 1 / expansion)
    share = jnp.where(is_series == upper, 1 - nearer_tail, nearer_tail)
    score = 3 * jnp.sqrt(a) * (jnp.expm1(jnp.log1p((x - a) / a) / 3) + 1 / (9 * a))
    normal = lax.erfc((score if upper else -score) / math.sqrt(2)) / 2
    return jnp.where(is_normal, normal, share)


def _is_interior(a: Array, x: Array) -> Array:
    return (a > 0) & (x > 0) & (a < jnp.inf) & (x < jnp.inf)


def _share(a: Array, x: Array, upper: bool) -> Array:
    inside = _is_interior(a, x)
    share = _interior(jnp.where(inside, a, 1), jnp.where(inside, x, 1), upper)
    is_all_below = x > a
    limit = jnp.where((a >= 0) & (x >= 0) & (a != x), is_all_below != upper, jnp.nan)
    return jnp.where(inside, share, jnp.where((a == 0) & (x == 0), upper, limit))


def _density(a: Array, x: Array) -> Array:
    inside = _is_interior(a, x)
    shape, point = jnp.where(inside, a, 1), jnp.where(inside, x, 1)
    at_zero = jnp.where((a > 0) & (a < 1), jnp.inf, a == 1)
    limit = jnp.where((a >= 0) & (x >= 0), jnp.where(x == 0, at_zero, 0), jnp.nan)
    return jnp.where(inside, jnp.exp(_log_kernel(shape, point) - jnp.log(point)), limit)


def _regularised(x: Array, y: Array, upper: bool) -> Array:
    require_real(x=x, y=y)
    share = functools.partial(_share, upper=upper)
    differentiable = with_partials(
        lambda _, a, x: reversible(slope(share, 0))(a, x),
        lambda _, a, x: -_density(a, x) if upper else _density(a, x),
    )(share)
    return floatwise(lambda a, x: differentiable(*jnp.broadcast_arrays(a, x)), x, y)


def _check_domain(a: Arguments) -> None:
    refuse_negative(a.x, "x")
    refuse_negative(a.y, "y")


@op(inplace=True, check=_check_domain)
def gammainc(x: Array, y: Array) -> Array:
    """The integral of ``t**(x - 1) * exp(-t) / gamma(x)`` from 0 to ``y``.

    >>> jaxops.gammainc(1.0, jnp.array([0.0, 1.0, jnp.inf])).tolist()
    [0.0, 0.6321..., 1.0]
    """
    return _regularised(x, y, upper=False)


@op(inplace=True, check=_check_domain)
def gammaincc(x: Array, y: Array) -> Array:
    """The integral of ``t**(x - 1) * exp(-t) / gamma(x)`` from ``y`` to infinity.

    >>> jaxops.gammaincc(1.0, jnp.array([0.0, 1.0, jnp.inf])).tolist()
    [1.0, 0.3678..., 0.0]
    """
    return _regularised(x, y, upper=True)
