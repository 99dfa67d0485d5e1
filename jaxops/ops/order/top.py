"""Finding the largest keys along the last axis.

XLA's CPU kernel keeps a heap, on one thread. Large arrays do without it.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core.fusion import stored
from jaxops.core.meshes import unless_split
from jaxops.ops import octets
from jaxops.ops.bounds import paired_bounds
from jaxops.ops.order.forms import (
    network_pays,
    pick,
    positions_like,
    positions_primitive,
    stable_order,
)
from jaxops.ops.order.keys import from_keys

_MOST_ROUNDS = 128  # their cost grows with the square of k
_LONGEST_SHORT_ROW = 200


def _top_words(words: Array, k: int) -> Array:
    """XLA's CPU kernel takes only float32, but orders every bit pattern, even those of NaNs."""
    return lax.top_k(from_keys(words, dtypes.float32), k)[1]


def _top_by_sorting(keys: Array, k: int) -> Array:
    return stable_order(~keys)[..., :k]


def _top_by_digits(keys: Array, k: int) -> Array:
    """Narrow down 22 bits at a time. Keys above the k-th so far are in, and those below are out."""
    scores = jnp.ones(keys.shape, np.uint32)
    threshold = scores[..., :1]
    for shift in (44, 22, 0):
        digits = ((keys >> shift) & (2**22 - 1)).astype(np.uint32)
        settled = (scores > threshold).astype(np.uint32) << 23
        scores = jnp.where(scores == threshold, digits + 1, settled)
        top = _top_words(scores, k)
        threshold = pick(scores, top[..., -1:])
    return pick(top, stable_order(~pick(keys, top)))


def _in_rounds(keys: Array, places: Array, k: int) -> Array:
    """Each word holds a key above its place, and each round finds the largest below the last."""
    words = (keys.astype(np.uint64) << 32) | (~places.astype(np.uint32)).astype(np.uint64)

    def next_below(last: Array, _: None) -> tuple[Array, Array]:
        # The difference wraps around, which puts the words below the last on top.
        found = last + paired_bounds(words - last[..., None])[1]
        return found, found

    found = lax.scan(next_below, jnp.zeros_like(words[..., 0]), length=k)[1]
    return (~jnp.moveaxis(found, 0, -1).astype(np.uint32)).astype(np.int32)


def _top_by_rounds(keys: Array, k: int) -> Array:
    """The ``k`` largest keys lie in the ``k`` runs with the largest maxima."""
    run = octets.RUN if k <= 16 else octets.RUN // 2
    if keys.shape[-1] < max(2 * run * k, _LONGEST_SHORT_ROW):
        return _in_rounds(keys, positions_like(keys), k)
    chosen = _top_by_rounds(stored(octets.folded(jnp.maximum, keys, run)), k)
    return _in_rounds(*octets.shortlist(keys, chosen, run), k)


def _native_top(keys: Array, k: int) -> Array:
    return lax.top_k(keys, k)[1]


_rounds = positions_primitive("jaxops_top", _native_top, _top_by_rounds)


def _cpu_top(keys: Array, k: int) -> Array:
    if octets.is_large(keys) and k <= _MOST_ROUNDS and keys.dtype.itemsize <= 4:
        return _rounds(keys, k=k)
    if keys.shape[-1] < 16 * k and network_pays(keys):
        return _top_by_sorting(keys, k)
    if keys.dtype.itemsize <= 4:
        return _top_words(keys.astype(np.uint32), k)
    return _top_by_digits(keys, k)


def top_positions(keys: Array, k: int) -> Array:
    """The int32 positions of the ``k`` largest keys, from the largest. The first of ties wins."""
    if not k or not keys.size:
        return positions_like(keys)[..., :k]

    def by_kernel(keys: Array) -> Array:
        return lax.platform_dependent(
            keys, cpu=lambda keys: _cpu_top(keys, k), default=lambda keys: _native_top(keys, k)
        )

    # XLA gathers the whole batch for its top_k kernel.
    return unless_split(keys, alone=by_kernel, split=lambda keys: _top_by_sorting(keys, k))
