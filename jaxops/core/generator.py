"""Where random ops get their key: ``key=``, else a nonzero ``seed=``, else the generator."""

import itertools
import random
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops.core.staging import is_staging
from jaxops.errors import ArgumentTypeError, TracingError


class _Generator(threading.local):
    """One stream per thread, so that threads cannot disturb each other's draws.

    A thread that never calls ``seed`` derives its stream from the main thread's seed.
    """

    main_seed: int | None = None
    derived = itertools.count()

    def __init__(self) -> None:
        unseeded = self.main_seed is None
        self.bits = random.Random(None if unseeded else f"{self.main_seed}/{next(self.derived)}")


_generator = _Generator()


def _as_seed(value: Any, argument: str) -> int:
    if not isinstance(value, int | np.integer) or not -(2**63) <= int(value) < 2**64:
        raise ArgumentTypeError(f"{argument} must be a 64-bit integer, received {value!r}")
    return int(value) % 2**64


def seed(seed: int) -> None:
    """Restart the global generator, which serves random ops that get no ``key`` or ``seed``."""
    value = _as_seed(seed, "seed: seed")
    _generator.bits.seed(value)
    if threading.current_thread() is threading.main_thread():
        _Generator.main_seed, _Generator.derived = value, itertools.count()


def get_state() -> np.ndarray:
    """Where this thread's stream stands: the 625 words of a Mersenne Twister."""
    return np.array(_generator.bits.getstate()[1], np.uint32)


def set_state(words: np.ndarray) -> None:
    _generator.bits.setstate((3, tuple(words.tolist()), None))


def key_from_seed(seed: int) -> np.ndarray:
    """Threefry key data that keeps all 64 bits, which ``jax.random.key`` does only with x64."""
    return np.array(divmod(_as_seed(seed, "seed"), 2**32), np.uint32)


def next_key() -> np.ndarray:
    """Threefry key data from the global generator."""
    if is_staging():
        raise TracingError(
            "the global generator cannot be used under jit, scan or checkpoint, where every call "
            "would repeat one draw: pass key=jax.random.key(...) from outside"
        )
    return key_from_seed(_generator.bits.getrandbits(64))


def as_key(key: jax.Array, argument: str) -> jax.Array:
    """A typed key, from one or from raw key data."""
    if key.dtype == np.uint32 and key.shape == (2,):
        return jax.random.wrap_key_data(key, impl="threefry2x32")
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key) or key.shape:
        raise ArgumentTypeError(
            f"{argument} must be one key from jax.random.key, received {key.dtype}{list(key.shape)}"
        )
    return key
