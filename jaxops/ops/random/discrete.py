"""Random integers, permutations, coin flips and choices."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Key, Scalar
from jaxops.core.checks import (
    as_int,
    as_ints,
    require,
    require_broadcasts_to,
    require_rank,
    require_real,
)
from jaxops.core.convert import require_fits
from jaxops.core.definition import Arguments
from jaxops.core.indices import poison
from jaxops.core.promotion import inexact_dtype, result_dtype, widen
from jaxops.core.staging import concrete
from jaxops.dtypes import DType, DTypeLike
from jaxops.ops.bits import integers_below, open_uniform, random_bits, unit_uniform
from jaxops.ops.cumulative import running
from jaxops.ops.numerics import true_divide
from jaxops.ops.order.forms import stable_order
from jaxops.ops.order.keys import to_keys
from jaxops.ops.order.search import insertion_points
from jaxops.ops.order.sorting import as_indices
from jaxops.ops.order.top import top_positions
from jaxops.ops.random import random_op
from jaxops.ops.value_checks import (
    require_probability,
    require_values,
)

_MOST_TO_SORT = 2**11
_CIPHER_ROUNDS = 12


def _carrier(dtype: DType, low: int, high: int) -> DType:
    """The integer dtype in which to draw a range for ``dtype``. It must not wrap around."""
    carrier = dtype if dtypes.is_integer(dtype) else dtypes.available(dtypes.int64)
    require_fits(np.array([low, high - 1], object), carrier, "the range")
    return carrier


def whole_numbers(key: Array, shape: Sequence[int], low: Any, high: Any, dtype: DType) -> Array:
    """Uniform integers from ``[low, high)``, or from ``[0, low)`` if there is no ``high``."""
    low, high = (0, as_int(low, "low", 1)) if high is None else (as_int(low, "low"), high)
    high = as_int(high, "high", low + 1)
    carrier = _carrier(dtype, low, high)
    offsets = integers_below(key, shape, high - low).astype(carrier)
    return (offsets + carrier.type(low)).astype(dtype)


@random_op
def randint(
    low: int = 0,
    high: int | None = None,
    shape: Sequence[int] = (1,),
    dtype: DTypeLike | None = None,
    *,
    key: Key,
) -> Array:
    """Uniform integers from ``[low, high)``, or from ``[0, low)`` if there is no ``high``.

    >>> jaxops.randint(3, 4, [2]).tolist()
    [3, 3]
    """
    target = dtypes.requested(dtype, dtypes.int64)
    return whole_numbers(key, as_ints(shape, "shape", 0), low, high, target)


@random_op
def randint_like(
    x: Array, low: int = 0, high: int | None = None, dtype: DTypeLike | None = None, *, key: Key
) -> Array:
    """``randint`` with the shape, and by default the dtype, of ``x``.

    >>> jaxops.randint_like(jnp.zeros(2), 3, 4).tolist()
    [3.0, 3.0]
    """
    return whole_numbers(key, x.shape, low, high, dtypes.requested(dtype, result_dtype(x)))


def _scramble(words: Array) -> Array:
    """The finaliser of MurmurHash3, in which each bit changes each other half of the time."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        words = (words ^ (words >> shift)) * np.uint32(factor)
    return words ^ (words >> 16)


def _enciphered(key: Array, n: int) -> Array:
    """A permutation in linear time: a Feistel cipher of a power of two, less what exceeds ``n``.

    Something is always left out, or every permutation would be even.
    """
    bits = n.bit_length()
    words = lax.iota(np.uint32, 1 << bits)
    for number, secret in enumerate(random_bits(key, (_CIPHER_ROUNDS,), np.dtype(np.uint32))):
        kept = (bits + number % 2) // 2
        part = words & ((1 << kept) - 1)
        mixed = ((words >> kept) ^ _scramble(part ^ secret)) & ((1 << (bits - kept)) - 1)
        words = (part << (bits - kept)) | mixed
    slots = running(jnp.add, 0, (words < n).astype(np.int32), 0) - 1
    return jnp.zeros(n, words.dtype).at[jnp.where(words < n, slots, n)].set(words, mode="drop")


@random_op(creates=True)
def randperm(n: int, dtype: DTypeLike = "int64", *, key: Key) -> Array:
    """The numbers from 0 to ``n - 1`` in a random order.

    >>> sorted(jaxops.randperm(3).tolist())
    [0, 1, 2]
    """
    count, target = as_int(n, "n", 0), dtypes.requested(dtype, dtypes.int64)
    require(count < 2**30, "n", "be less than 2**30", count)
    _carrier(target, 0, max(count, 1))
    if count > _MOST_TO_SORT:  # where random keys would begin to tie
        return _enciphered(key, count).astype(target)
    return stable_order(random_bits(key, (count,), np.dtype(np.uint32))).astype(target)


def require_amount(value: Any, argument: str) -> None:
    require_values(value, argument, "be finite and not negative", lambda x: (x >= 0) & (x < np.inf))


def coin_flips(key: Array, x: Array, p: Any, argument: str) -> Array:
    """Ones with probability ``p`` and else zeros, shaped and typed like ``x``."""
    require_real(**{argument: p})
    chances = widen(p, inexact_dtype(x.real, p))
    require_broadcasts_to(chances, argument, x.shape)
    flips = open_uniform(key, x.shape, chances.dtype) < chances
    return poison(flips.astype(result_dtype(x)), (chances >= 0) & (chances <= 1))


def _check_chances(a: Arguments) -> None:
    require_probability(*((a.x, "x") if a.p is None else (a.p, "p")))


@random_op(check=_check_chances)
def bernoulli(x: Array, p: Scalar | None = None, *, key: Key) -> Array:
    """For each element, 1 with probability ``x``, or ``p`` if that is given, and else 0.

    >>> jaxops.bernoulli(jnp.array([0.0, 1.0])).tolist()
    [0.0, 1.0]
    """
    return coin_flips(key, x, x, "x") if p is None else coin_flips(key, x, p, "p")


def _check_weights(a: Arguments) -> None:
    require_amount(a.x, "x")
    weights = concrete(a.x)
    if weights is not None and weights.ndim and weights.size:
        needed = 1 if a.replacement else as_int(a.num_samples, "num_samples", 1)
        fewest = np.min((weights != 0).sum(-1))
        require(fewest >= needed, "x", f"have {needed} or more positive weights a row", fewest)


def _with_replacement(key: Array, weights: Array, shape: Sequence[int]) -> Array:
    last = weights.ndim - 1
    bounds = running(jnp.add, 0, true_divide(weights, weights.max(-1, keepdims=True)), last)
    # Sums in another order may round differently. A weight of 0 must still get no width.
    bounds = running(jnp.maximum, 0, jnp.where(weights > 0, bounds, 0), last)
    spots = unit_uniform(key, shape, weights.dtype) * bounds[..., -1:]
    return insertion_points(bounds, spots, right=True)


@random_op(check=_check_weights)
def multinomial(x: Array, num_samples: int = 1, replacement: bool = False, *, key: Key) -> Array:
    """For each row of weights, ``num_samples`` indices drawn in proportion to them.

    >>> jaxops.multinomial(jnp.array([0.0, 5.0, 0.0]), 2, replacement=True).tolist()
    [1, 1]
    """
    require_real(x=x)
    require_rank(x, "x", 1, 2)
    count = as_int(num_samples, "num_samples", 1)
    needed = 1 if replacement else count
    require(x.shape[-1] >= needed, "x", f"have {needed} or more weights a row", list(x.shape))
    weights = lax.stop_gradient(widen(x, inexact_dtype(x)))
    if needed == 1:
        chosen = _with_replacement(key, weights, (*x.shape[:-1], count))
    else:  # the first to arrive, of waiting times with these rates
        waits = -jnp.log(open_uniform(key, x.shape, weights.dtype))
        chosen = top_positions(to_keys(jnp.log(weights) - jnp.log(waits)), count)
    usable = jnp.where((weights >= 0) & (weights < jnp.inf), jnp.sign(weights), jnp.nan)
    return poison(as_indices(chosen), usable.sum(-1, keepdims=True) >= needed)
