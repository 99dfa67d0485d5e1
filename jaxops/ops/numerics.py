"""Building blocks that are right where XLA's own are silently wrong."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops.ops.partials import with_partials


@with_partials(lambda _, x, y: 1 / y, lambda quotient, x, y: -true_divide(quotient, y))
def true_divide(x: Array, y: Array) -> Array:
    """``x / y`` correctly rounded, for inexact operands of one dtype.

    XLA multiplies by the reciprocal of a broadcast divisor, so ``41k / 41`` falls short of ``k``.
    A divisor that depends on each element of ``x`` rules that out, and still fuses.
    """
    return x / jnp.where(x != x, 1, y)


@with_partials(lambda _, x: jnp.exp(x))
def exp_minus_one(x: Array) -> Array:
    """JAX's own rule adds 1 to the result, which cancels to nothing in the negative tail."""
    return jnp.expm1(x)


def finite_peak(x: Array, axes: Sequence[int]) -> Array:
    """What to subtract before ``exp``: the maximum, or 0 where that is not finite."""
    peak = jnp.max(lax.stop_gradient(x), tuple(axes), keepdims=True, initial=-jnp.inf)
    return jnp.where(jnp.isfinite(peak), peak, 0)


@jax.custom_jvp
def scale_gradient(x: Array, factor: Array) -> Array:
    """``x`` itself, with its derivative multiplied by ``factor``."""
    return x


scale_gradient.defjvps(lambda dx, _, x, factor: dx * factor, None)
