"""Sorting and selecting keys along the last axis: XLA's own forms, and faster ones for CPU.

On CPU, XLA sorts one array of integers well, but floats, or keys with positions, slowly.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core.checks import is_fixed
from jaxops.core.meshes import unless_split, varying_like
from jaxops.ops.primitives import Target, batch_in_front, define

_LANES = 32  # rows that a network sorts at once
_NETWORK_LEAST_SIZE = 2**15  # below this, a network does not repay its compilation
_NETWORK_MOST_LEVELS = 13  # above this, a block leaves the cache
_BISECTION_MOST_RANKS = 4


def pick(x: Array, positions: Array) -> Array:
    """Gather along the last axis, at positions that are known to be in range."""
    return jnp.take_along_axis(
        x, positions, -1, mode="promise_in_bounds", wrap_negative_indices=False
    )


def positions_like(x: Array) -> Array:
    return lax.broadcasted_iota(np.int32, x.shape, x.ndim - 1)


def _levels(length: int) -> int:
    """How many bits a position takes."""
    return max(length - 1, 1).bit_length()


def _merge(level: Array, block: Array, stages: int) -> Array:
    """One level of a bitonic network, on the columns of ``block``.

    Stages wider than the level leave its runs sorted, so levels can share one compiled body.
    """
    for stage in reversed(range(stages)):
        pairs = block.reshape(-1, 2, _LANES << stage)
        first, second = pairs[:, :1], pairs[:, 1:]
        falls = (lax.iota(np.int32, len(pairs)) >> jnp.maximum(level - stage - 1, 0)) & 1
        takes_larger = falls[:, None, None] != lax.iota(np.int32, 2)[:, None]
        block = jnp.where(takes_larger, jnp.maximum(first, second), jnp.minimum(first, second))
    return block.reshape(-1, _LANES)


def _sort_columns(block: Array) -> Array:
    levels = _levels(len(block))
    for done, last in ((0, levels // 2), (levels // 2, levels)):
        merge = functools.partial(_merge, stages=last)
        block = lax.fori_loop(np.int32(done + 1), np.int32(last + 1), merge, block)
    return block


def network_pays(keys: Array) -> bool:
    if not is_fixed(keys.size):
        return False
    length, levels = keys.shape[-1], _levels(keys.shape[-1])
    is_large = keys.size >= max(_NETWORK_LEAST_SIZE, _LANES * length)
    # Measured: the network's cost per padded byte and level, against a comparison sort's.
    is_cheaper = (levels * keys.dtype.itemsize) << levels < 128 * length
    return is_large and is_cheaper and levels <= _NETWORK_MOST_LEVELS


def _native_sort(keys: Array) -> Array:
    return lax.sort(keys, is_stable=False)


def _network_sort(keys: Array) -> Array:
    """With the rows as vector lanes, a network sorts many of them at once without a branch."""
    rows = keys.reshape(-1, keys.shape[-1])
    count, length = rows.shape
    padding = ((0, (1 << _levels(length)) - length, 0), (0, 0, 0))

    def sort_block(i: Array, rows: Array) -> Array:
        # The last block overlaps the one before, whose rows it leaves sorted.
        block = lax.dynamic_slice_in_dim(rows, i * _LANES, _LANES)
        block = _sort_columns(lax.pad(block.T, ~np.zeros((), keys.dtype), padding))
        return lax.dynamic_update_slice_in_dim(rows, block[:length].T, i * _LANES, 0)

    blocks = np.int32(-(-count // _LANES))
    return lax.fori_loop(np.int32(0), blocks, sort_block, rows).reshape(keys.shape)


def _cpu_sort(keys: Array) -> Array:
    if not network_pays(keys):
        return _native_sort(keys)
    return unless_split(keys, alone=_network_sort, split=_native_sort)


def sorted_keys(keys: Array) -> Array:
    return lax.platform_dependent(keys, cpu=_cpu_sort, default=_native_sort)


def _native_order(keys: Array) -> Array:
    return lax.sort((keys, positions_like(keys)), num_keys=1, is_stable=True)[1]


def _packed_order(keys: Array) -> Array:
    """Sort words that hold a key above its position. Keys of 64 bits take a pass for each half."""

    def order_by(digits: Array) -> Array:
        shift = _levels(keys.shape[-1])
        word = np.uint32 if 8 * digits.dtype.itemsize + shift <= 32 else np.uint64
        words = (digits.astype(word) << shift) | positions_like(keys).astype(word)
        return (_cpu_sort(words) & word((1 << shift) - 1)).astype(np.int32)

    def refine(half: Array, order: Array) -> Array:
        digits = pick(keys, order) >> (32 * half).astype(keys.dtype)
        return pick(order, order_by(digits.astype(np.uint32)))

    if keys.dtype.itemsize <= 4:
        return order_by(keys)
    return lax.fori_loop(0, 2, refine, varying_like(positions_like(keys), keys))


def positions_primitive(
    name: str, native: Callable[..., Array], on_cpu: Callable[..., Array]
) -> Callable[..., Array]:
    """A function from keys to int32 positions: ``k`` for each row if that is given, or else all.

    ``on_cpu`` may use 64-bit words while x64 is off.
    """

    def result_type(keys: Any, k: int | None = None) -> Any:
        shape = keys.shape if k is None else (*keys.shape[:-1], k)
        return keys.update(shape=shape, dtype=dtypes.int32, weak_type=False)

    def tuned(_: Target, keys: Array, **options: Any) -> Array:
        return on_cpu(keys, **options)

    primitive = define(name, native, tuned, result_type=result_type, needs_x64=True)
    batch_in_front(primitive)
    return primitive.bind


_order = positions_primitive("jaxops_stable_order", _native_order, _packed_order)


def stable_order(keys: Array) -> Array:
    """The int32 positions that sort the keys, with ties in their first order."""
    return _order(keys) if keys.size else positions_like(keys)


def _bisect(keys: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Find each key bit by bit, by counting. Float32 sums are the best vectorised."""
    keys, bits = keys[..., None, :], 8 * keys.dtype.itemsize

    def settle(step: Array, found: Array) -> Array:
        trial = found | (jnp.ones((), keys.dtype) << (bits - 1 - step).astype(keys.dtype))
        return jnp.where((keys < trial[..., None]).sum(-1, np.float32) <= lower, trial, found)

    low = lax.fori_loop(
        0, bits, settle, varying_like(jnp.zeros(lower.shape, keys.dtype), keys, lower)
    )
    is_passed = keys <= low[..., None]
    following = jnp.where(is_passed, ~np.zeros((), keys.dtype), keys).min(-1)
    return low, jnp.where(is_passed.sum(-1, np.float32) > upper, low, following)


def keys_at_ranks(keys: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """The keys that would be sorted to these positions. ``upper`` is ``lower`` or one more."""

    def by_sorting(keys: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        ordered = sorted_keys(keys)
        return pick(ordered, lower), pick(ordered, upper)

    is_long = is_fixed(keys.size) and 2**10 <= keys.shape[-1] < 2**24
    if not is_long or lower.shape[-1] > _BISECTION_MOST_RANKS or network_pays(keys):
        return by_sorting(keys, lower, upper)
    return lax.platform_dependent(keys, lower, upper, cpu=_bisect, default=by_sorting)
