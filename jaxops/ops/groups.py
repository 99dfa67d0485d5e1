"""Items that are stored one group after another: which group owns each, and its place there."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array


def ragged_ranges(starts: Any, stops: Any) -> tuple[np.ndarray, np.ndarray]:
    """All the ``range(starts[i], stops[i])`` end to end: the ``i`` of each value, and the value."""
    lengths = np.maximum(stops - starts, 0)
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) + (starts + lengths - lengths.cumsum())[owners]


def group_and_rank(counts: Array, positions: Array) -> tuple[Array, Array]:
    """The group that holds each position, or ``len(counts)``, and its rank within it."""
    ends = jnp.cumsum(counts, dtype=np.int32)
    method = "compare_all" if len(counts) <= 64 else "scan"  # the first compiles faster
    group = jnp.searchsorted(ends, positions, side="right", method=method).astype(np.int32)
    return group, positions - jnp.pad(ends, (1, 0))[group]
