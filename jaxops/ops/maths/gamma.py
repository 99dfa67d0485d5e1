"""The logarithm of the gamma function, and its derivatives."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops.core import op
from jaxops.core.checks import as_int, require_real
from jaxops.core.promotion import floatwise
from jaxops.ops.exponentials import polynomial
from jaxops.ops.partials import with_partials

BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
ASYMPTOTIC_FROM = 10
"""From here on, a series in those Bernoulli numbers is exact in float64."""


def _power_sum(x: Array, n: int) -> Array:
    """``n! * sum((x + k) ** -(n + 1) for k >= 0)`` for ``x > 0``, by Euler and Maclaurin."""
    root = math.exp(math.lgamma(n + 1) / (n + 1))  # n! alone may overflow
    head = sum((root / (x + k)) ** (n + 1) for k in range(ASYMPTOTIC_FROM))
    step = 1 / (x + ASYMPTOTIC_FROM)
    weights = [number * math.comb(n + j - 1, j) for j, number in BERNOULLI.items()]
    series = 1 + step * (n / 2 + step * polynomial(weights, step * step))
    return head + (root / (x + ASYMPTOTIC_FROM)) ** n * (root / n) * series


def _higher_polygamma(x: Array, n: int) -> Array:
    # Left of 0, the terms are those to the right of 0 and a mirrored, finite run.
    is_left = x < 0
    right = _power_sum(jnp.where(is_left, x - jnp.floor(x), x), n)
    left = _power_sum(jnp.ceil(x) - x, n) - _power_sum(1 - x, n)
    sign = (-1) ** (n + 1)
    is_pole = (x <= 0) & (x == jnp.floor(x))
    return jnp.where(is_pole, sign * jnp.inf, sign * right + jnp.where(is_left, left, 0))


def _polygamma(x: Array, n: int) -> Array:
    """XLA's own has no reflection, and is wrong for negative ``x``."""

    @with_partials(lambda _, x: _polygamma(x, n + 1))
    def value(x: Array) -> Array:
        if n:
            return _higher_polygamma(x, n)
        return jnp.where(x == 0, -1 / x, jnp.where(x == jnp.inf, x, lax.digamma(x)))

    return value(x)


@with_partials(lambda _, x: _polygamma(x, 0))
def log_gamma(x: Array) -> Array:
    return jnp.where((x == 1) | (x == 2), 0, lax.lgamma(x))


@op(inplace=True, aliases=["gammaln"])
def lgamma(x: Array) -> Array:
    """``log(|gamma(x)|)``.

    >>> jaxops.lgamma(jnp.array([0.0, 1.0, 4.0])).tolist()
    [inf, 0.0, 1.7917...]
    """
    require_real(x=x)
    return floatwise(log_gamma, x)


@op(inplace=True)
def digamma(x: Array) -> Array:
    """The derivative of ``lgamma``.

    >>> jaxops.digamma(jnp.array([0.0, 1.0])).tolist()
    [-inf, -0.5772...]
    """
    return polygamma(x, 0)


@op(inplace=True)
def polygamma(x: Array, n: int) -> Array:
    """The ``n``-th derivative of ``digamma``.

    >>> jaxops.polygamma(jnp.array([1.0]), 1).tolist()
    [1.6449...]
    """
    require_real(x=x)
    return floatwise(lambda x: _polygamma(x, as_int(n, "n", 0)), x)


@op(inplace=True)
def multigammaln(x: Array, p: int) -> Array:
    """``p * (p - 1) / 4 * log(pi) + sum(lgamma(x - j / 2) for j in range(p))``.

    >>> jaxops.multigammaln(jnp.array([1.0]), 2).tolist()
    [1.1447...]
    """
    require_real(x=x)
    order = as_int(p, "p", 1)

    def summed(x: Array) -> Array:
        def add_term(total: Array, half: Array) -> tuple[Array, None]:
            return total + log_gamma(x - half), None

        start = jnp.full_like(x, order * (order - 1) / 4 * math.log(math.pi))
        halves = jnp.arange(order, dtype=x.dtype) / 2
        return lax.scan(jax.checkpoint(add_term, prevent_cse=False), start, halves)[0]

    return floatwise(summed, x)
