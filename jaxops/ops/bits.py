"""Random bits and the basic distributions made from them."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core.checks import is_fixed
from jaxops.dtypes import DType
from jaxops.ops.exponentials import float32_on_cpu, polynomial

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = np.uint32(0x1BD11BDA)
# A least-squares fit at Chebyshev nodes for |x| <= 1 - 2**-24, with a relative error of 7e-8.
_QUANTILE = (
    *(2.94129961, 1.81332576, -0.0676526048, -0.0833839223, 0.106532402, -0.0473679939),
    *(-0.0159842885, 0.0315715954, -0.00976678449, -0.0083013467, 0.0065874945),
    *(0.000125519148, -0.00138207269, 0.000350061579),
)


def _threefry_unrolled(key: Array, shape: Sequence[int], dtype: DType) -> Array:
    """The bits of ``jax.random.bits``, in one fusion. On CPU, JAX loops over the rounds."""
    k0, k1 = jax.random.key_data(key)
    keys = (k0, k1, k0 ^ k1 ^ _KEY_PARITY)
    b = lax.iota(np.uint32, math.prod(shape)).reshape(shape) + k1
    a = jnp.broadcast_to(k0, b.shape)
    for block in range(1, 6):
        for rotation in _ROTATIONS[(block - 1) % 2]:
            a = a + b
            b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        a, b = a + keys[block % 3], b + (keys[(block + 1) % 3] + block)
    return a ^ b if dtype.itemsize == 4 else (a.astype(dtype) << 32) | b.astype(dtype)


def random_bits(key: Array, shape: Sequence[int], dtype: DType) -> Array:
    """Uniform uint32 or uint64 values, the same on every platform."""

    def native(key: Array) -> Array:
        return jax.random.bits(key, shape, dtype)

    is_default = (
        str(jax.random.key_impl(key)) == "threefry2x32" and jax.threefry_partitionable.value
    )
    if not is_default or not is_fixed(*shape) or math.prod(shape) >= 2**32:
        return native(key)
    return lax.platform_dependent(
        key, cpu=lambda key: _threefry_unrolled(key, shape, dtype), default=native
    )


def unit_uniform(key: Array, shape: Sequence[int], dtype: DType) -> Array:
    """Multiples of the dtype's epsilon in ``[0, 1)``, for float32 or float64."""
    unsigned, info = np.dtype(f"uint{8 * dtype.itemsize}"), jnp.finfo(dtype)
    mantissa = random_bits(key, shape, unsigned) >> (info.bits - info.nmant)
    return lax.bitcast_convert_type(mantissa | np.ones((), dtype).view(unsigned), dtype) - 1


def open_uniform(key: Array, shape: Sequence[int], dtype: DType) -> Array:
    """Values in ``(0, 1)``, symmetric about a half, and in float32 for half precision."""
    wide = dtypes.accumulator(dtype)
    return unit_uniform(key, shape, wide) + float(jnp.finfo(wide).eps) / 2


def _high_word(x: Array, factor: Any) -> Array:
    """The upper word of ``x * factor``. ``lax.mulhi`` does not compile for several devices."""
    half = 4 * x.dtype.itemsize
    mask = x.dtype.type((1 << half) - 1)
    (x1, x0), (f1, f0) = ((v >> half, v & mask) for v in (x, factor))
    middle = x1 * f0 + (x0 * f0 >> half)
    return x1 * f1 + (middle >> half) + (x0 * f1 + (middle & mask) >> half)


def integers_below(key: Array, shape: Sequence[int], bound: int) -> Array:
    """Unsigned integers in ``[0, bound)``: a fraction of two words, times the bound."""
    word = np.dtype(np.uint32 if bound <= 2**32 else np.uint64)
    if not bound & (bound - 1):
        return random_bits(key, shape, word) & word.type(bound - 1)
    high, low = (random_bits(part, shape, word) for part in jax.random.split(key))
    factor = word.type(bound)
    carries = _high_word(low, factor) > ~(high * factor)
    return _high_word(high, factor) + carries.astype(word)


def _normal_quantile(x: Array) -> Array:
    """``sqrt(2) * erfinv(x)``. XLA's own spends most of its time in ``log1p``."""
    return x * polynomial(_QUANTILE, jnp.sqrt(4 - jnp.log((1 - x) * (1 + x))) - 3)


def unit_normal(key: Array, shape: Sequence[int], dtype: DType) -> Array:
    """Standard normal values, in float32 for half precision, whose tails would be cut short."""
    wide = dtypes.accumulator(dtype)
    centred = 2 * unit_uniform(key, shape, wide) - (1 - float(jnp.finfo(wide).eps))
    return float32_on_cpu(centred, _normal_quantile, lambda x: math.sqrt(2) * lax.erf_inv(x))


def keep_mask(key: Array, shape: Sequence[int], drop_rate: Array) -> Array:
    """False with probability ``drop_rate``."""
    return unit_uniform(key, shape, dtypes.float32) >= drop_rate.astype(dtypes.float32)
