"""Ways to steer what XLA's CPU backend fuses. None of them changes a value."""

import jax.numpy as jnp
from jax import Array, lax


def apart(x: Array, tag: int) -> Array:
    """A small float array, as a copy that XLA computes once and merges with no other ``tag``'s.

    A sum computes its operand on the fly only if nothing else reads it, and XLA merges equal
    expressions. So two sums over ``x - mean`` store it, unless each has its own ``mean``.
    """
    return x / jnp.where(x != x, tag, 1).astype(x.dtype)


def afresh(x: Array) -> Array:
    """``x``, from which XLA computes anew what it has computed from ``x`` before.

    On CPU a stored result costs more, in page faults, than a few dozen operations on each element.
    """
    result: Array = lax.platform_dependent(x, cpu=lax.optimization_barrier, default=lambda x: x)
    return result
