"""Gamma, Poisson and binomial draws, by rejection. None of them has a gradient.

All elements try at once. JAX's own gamma loops over elements on CPU, and its Poisson loses the
variance of large rates to cancellation.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Key
from jaxops.core.checks import require_broadcastable, require_real
from jaxops.core.definition import Arguments
from jaxops.core.indices import poison
from jaxops.core.meshes import varying_like
from jaxops.core.promotion import inexact_dtype, widen
from jaxops.ops.bits import open_uniform, unit_normal
from jaxops.ops.random import random_op
from jaxops.ops.random.discrete import require_amount
from jaxops.ops.value_checks import (
    require_probability,
    require_values,
)

_LEAST_MEAN = 10  # the hats below need a mean this large; smaller ones invert the distribution
_MOST_COUNT = 45  # with a smaller mean, more than this has a chance below 1e-15


def _until_accepted(
    key: Array, attempt: Callable[[Array, Array], tuple[Array, Array]], draws: Array, wanted: Array
) -> Array:
    """``draws``, with the ``wanted`` elements replaced by their first accepted attempts."""

    def retry(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, draws, wanted = state
        key, first, second = jax.random.split(key, 3)
        proposals, accepted = attempt(first, second)
        # One array of outcomes, so that the attempt is not computed again for each use.
        outcomes = lax.optimization_barrier(jnp.where(accepted, proposals, -1))
        return key, jnp.where(wanted, outcomes, draws), wanted & (outcomes < 0)

    start = varying_like((key, draws, wanted))
    return lax.while_loop(lambda state: state[2].any(), retry, start)[1]


def _parameter(x: Array) -> tuple[Array, Array]:
    """``x`` to compute with, and where it is finite. Elsewhere, and if negative, it is 0."""
    values = lax.stop_gradient(widen(x, inexact_dtype(x)))
    valid = jnp.isfinite(values)
    return jnp.where(valid & (values > 0), values, 0), valid


def _check_finite(a: Arguments) -> None:
    require_values(a.x, "x", "be finite", np.isfinite)


@random_op(check=_check_finite)
def standard_gamma(x: Array, *, key: Key) -> Array:
    """Draws from gamma distributions of shape ``x`` and scale 1, by Marsaglia and Tsang's method.

    Draws are at least the smallest normal float, which a shape of 0 or less gives, as in Paddle.

    >>> bool(jaxops.standard_gamma(jnp.array(1000.0)) > 800)
    True
    """
    require_real(x=x)
    (alpha, valid), dtype = _parameter(x), inexact_dtype(x)
    d = jnp.where(alpha < 1, alpha + 1, alpha) - 1 / 3
    c = lax.rsqrt(d) / 3

    def attempt(first: Array, second: Array) -> tuple[Array, Array]:
        z = unit_normal(first, x.shape, d.dtype)
        step = c * z
        growth = step * (3 + step * (3 + step))  # (1 + step)**3 - 1
        limit = z * z / 2 + d * (3 * jnp.log1p(step) - growth)
        # For small steps the limit cancels to rounding noise; this is its series.
        limit = jnp.where(jnp.abs(step) < 0.01, -((z * step) ** 2) / 12, limit)
        return d * (1 + step) ** 3, jnp.log(open_uniform(second, x.shape, d.dtype)) < limit

    key, last = jax.random.split(key)
    draws = _until_accepted(key, attempt, jnp.zeros_like(d), alpha > 0)
    draws *= jnp.where(alpha < 1, open_uniform(last, x.shape, d.dtype) ** (1 / alpha), 1)
    positive = jnp.maximum(draws.astype(dtype), jnp.finfo(dtype).tiny)
    return poison(positive, valid)


def _log_poisson(k: Array, mean: Array, gap: Array) -> Array:
    """The log of a Poisson probability, in terms of ``gap = k - mean`` that do not cancel."""
    v = gap / (k + mean)
    near = gap * v + 2 * k * v**3 * (1 / 3 + v * v * (1 / 5 + v * v / 7))
    deviance = jnp.where(jnp.abs(v) < 0.05, near, k * jnp.log(k / mean) - gap)
    series = (1 / 12 - (1 / 360 - 1 / (1260 * k * k)) / (k * k)) / k  # Stirling's
    return jnp.where(k == 0, -mean, -deviance - jnp.log(2 * math.pi * k) / 2 - series)


def _by_inversion(key: Array, chance: Array, ratio: Callable[[int], Array]) -> Array:
    """Counts with this ``chance`` of 0, and ``ratio(k)`` between the chances of k and k - 1."""
    left, counts = open_uniform(key, chance.shape, chance.dtype), jnp.zeros_like(chance)
    negligible = float(jnp.finfo(chance.dtype).eps) / 8
    for k in range(1, _MOST_COUNT + 1):
        left, chance = left - chance, chance * ratio(k)
        counts += (left > 0) & (chance > negligible)  # rounding must not carry it down the tail
    return counts


def _under_hat(
    first: Array, second: Array, a: Array, b: Array, mean: Array, offset: float
) -> tuple[Array, Array]:
    """Hörmann's transformed rejection: a count, and a log height under its unscaled hat."""
    u = open_uniform(first, b.shape, b.dtype) - 0.5
    margin, whole = 0.5 - jnp.abs(u), jnp.floor(mean)
    k = whole + jnp.floor((2 * a / margin + b) * u + (mean - whole + offset))
    return k, jnp.log(open_uniform(second, b.shape, b.dtype) / (a / margin**2 + b))


@random_op(check=_check_finite)
def poisson(x: Array, *, key: Key) -> Array:
    """Draws from Poisson distributions of mean ``x``, in the dtype of ``x``.

    A negative mean counts as 0, as in Paddle.

    >>> jaxops.poisson(jnp.zeros(2)).tolist()
    [0.0, 0.0]
    """
    require_real(x=x)
    mean, valid = _parameter(x)
    b = 0.931 + 2.53 * jnp.sqrt(mean)
    scale = jnp.log(1.1239 + 1.1328 / (b - 3.4))

    def attempt(first: Array, second: Array) -> tuple[Array, Array]:
        k, height = _under_hat(first, second, 0.02483 * b - 0.059, b, mean, 0.43)
        return k, (k >= 0) & ~(height + scale > _log_poisson(k, mean, k - mean))

    key, last = jax.random.split(key)
    small = _by_inversion(last, jnp.exp(-mean), lambda k: mean / k)
    draws = _until_accepted(key, attempt, small, mean >= _LEAST_MEAN)
    return poison(draws.astype(inexact_dtype(x)), valid)


def _check_trials(a: Arguments) -> None:
    require_amount(a.count, "count")
    require_probability(a.prob, "prob")


@random_op(check=_check_trials)
def binomial(count: Array, prob: Array, *, key: Key) -> Array:
    """The int64 number of successes in ``count`` trials, each with probability ``prob``.

    >>> jaxops.binomial(jnp.array([4, 7]), jnp.array([0.0, 1.0])).tolist()
    [0, 7]
    """
    require_real(count=count, prob=prob)
    shape, integer = require_broadcastable(count=count, prob=prob), dtypes.available(dtypes.int64)
    chance, valid = _parameter(jnp.broadcast_to(prob, shape))
    valid &= (prob >= 0) & (prob <= 1) & (count >= 0) & jnp.isfinite(count)
    trials = jnp.where(valid, count, 0).astype(integer)
    n, p = trials.astype(chance.dtype), jnp.minimum(chance, 1 - chance)
    mean, spread = n * p, jnp.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * spread

    def log_chance(k: Array) -> Array:
        """Up to a constant. Failures are counted from their mean, which ``n - k`` would round."""
        return _log_poisson(k, mean, k - mean) + _log_poisson(n - k, n - mean, mean - k)

    scale = jnp.log((2.83 + 5.1 / b) * spread) + log_chance(jnp.floor(mean + p))

    def attempt(first: Array, second: Array) -> tuple[Array, Array]:
        k, height = _under_hat(first, second, 0.0248 * b - 0.0873 + 0.01 * p, b, mean, 0.5)
        return k, (k >= 0) & (k <= n) & ~(height + scale > log_chance(k))

    key, last = jax.random.split(key)
    odds = p / (1 - p)
    small = _by_inversion(last, jnp.exp(n * jnp.log1p(-p)), lambda k: (n - (k - 1)) / k * odds)
    rarer = _until_accepted(key, attempt, small, mean >= _LEAST_MEAN).astype(integer)
    return poison(jnp.where(chance > 0.5, trials - rarer, rarer), valid)
