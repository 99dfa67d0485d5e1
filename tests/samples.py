"""Input arrays for tests. The same call gives new values each time, but the same in every run."""

import os
import sys
import zlib
from collections import Counter

import jax.numpy as jnp
import numpy as np

f16, bf16, f32, f64 = np.float16, jnp.bfloat16, np.float32, np.float64

_calls = Counter()


def _generator():
    """Seeded by the calling test or module, so that values do not depend on what else has run."""
    frame = sys._getframe()
    while frame.f_globals is globals():
        frame = frame.f_back
    at_import = frame.f_code.co_name == "<module>"
    owner = frame.f_globals["__name__"] if at_import else os.environ.get("PYTEST_CURRENT_TEST", "")
    _calls[owner] += 1
    offset = int(os.environ.get("JAXOPS_TEST_SEED", "0"))
    return np.random.default_rng([zlib.crc32(owner.encode()), _calls[owner], offset])


def draw(*shape, low=None, high=None, dtype=f64):
    """Normal values, or uniform ones between two bounds."""
    rng = _generator()
    values = rng.normal(size=shape) if low is None else rng.uniform(low, high, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.normal(size=shape)
    return np.asarray(values).astype(dtype)


def positive(*shape, dtype=f64):
    return draw(*shape, low=0.2, high=2, dtype=dtype)


def lattice(*shape, dtype=f64):
    """Halves from -2 to 2, so that zeros and ties are common."""
    return np.asarray(_generator().integers(-4, 5, shape) / 2).astype(dtype)


def integers(low, high, *shape, dtype=np.int32):
    return np.asarray(_generator().integers(low, high, shape), dtype)


def flags(*shape):
    return np.asarray(_generator().random(shape) < 0.5)
