"""Unsigned integers that order as the values do. XLA compares them several times faster."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.dtypes import DType


def _sign_bit(dtype: DType) -> np.ndarray:
    return np.array(1 << (8 * dtype.itemsize - 1), f"uint{8 * dtype.itemsize}")


def to_keys(x: Array, descending: bool = False, *, signed_zeros: bool = False) -> Array:
    """Keys of the same width as ``x``. Every NaN gets one key, above that of infinity.

    -0 and 0 tie unless ``signed_zeros`` is set, which lets ``from_keys`` restore them.
    """
    sign = _sign_bit(x.dtype)
    if dtypes.is_float(x.dtype):
        bits = lax.bitcast_convert_type(lax.stop_gradient(x), sign.dtype)
        magnitude = bits & ~sign
        keys = jnp.where(bits >= sign, ~bits, bits | sign)
        keys = keys if signed_zeros else jnp.where(magnitude == 0, sign, keys)
        infinity, nan = np.array([np.inf, np.nan], x.dtype).view(sign.dtype)
        keys = jnp.where(magnitude > infinity, nan | sign, keys)
    elif x.dtype.kind == "i":
        keys = lax.bitcast_convert_type(x, sign.dtype) ^ sign
    else:
        keys = x.astype(sign.dtype)
    return ~keys if descending else keys


def from_keys(keys: Array, dtype: DType, descending: bool = False) -> Array:
    """The inverse of ``to_keys``."""
    sign = _sign_bit(dtype)
    keys = ~keys if descending else keys
    if dtypes.is_float(dtype):
        return lax.bitcast_convert_type(jnp.where(keys >= sign, keys ^ sign, ~keys), dtype)
    return lax.bitcast_convert_type(keys ^ sign, dtype) if dtype.kind == "i" else keys.astype(dtype)
