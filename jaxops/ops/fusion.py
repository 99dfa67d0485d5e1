"""Ways to steer what XLA's CPU backend fuses. None of them changes a value."""

import jax.numpy as jnp
from jax import Array


def apart(x: Array, tag: int) -> Array:
    """A small float array, as a copy that XLA computes once and merges with no other ``tag``'s.

    A sum computes its operand on the fly only if nothing else reads it, and XLA merges equal
    expressions. So two sums over ``x - mean`` store it, unless each has its own ``mean``.
    """
    return x / jnp.where(x != x, tag, 1).astype(x.dtype)
