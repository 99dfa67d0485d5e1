"""A gather that XLA's CPU backend runs in the array's own order."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def pick(x: Array, first: int, places: Sequence[Any]) -> Array:
    """``x[..., *places, ...]``, with indices for the axes from ``first`` on.

    XLA moves the indexed axes of a gather to the front, and pays for that with transposed copies.
    So the axes before them are indexed too. For CPU only, where indices are clamped.
    """
    indices = jnp.stack(jnp.broadcast_arrays(*places), -1)
    indices = jnp.broadcast_to(indices, (*x.shape[:first], *indices.shape))
    stop, rank = first + len(places), indices.ndim - 1
    leading, axes = tuple(range(first)), tuple(range(first, stop))
    kept = tuple(range(rank, rank + x.ndim - stop))
    numbers = lax.GatherDimensionNumbers(kept, axes, axes, leading, leading)
    return lax.gather(x, indices, numbers, (1,) * stop + x.shape[stop:], mode="promise_in_bounds")


def taken(x: Array, first: int, chosen: Sequence[Any]) -> Array:
    """The chosen places along each axis from ``first`` on: a slice, if they are evenly spaced."""
    steps: list[Any] = [np.unique(np.diff(i)) if isinstance(i, np.ndarray) else () for i in chosen]
    if all(len(step) == 1 and step[0] > 0 for step in steps):
        for axis, (places, step) in enumerate(zip(chosen, steps, strict=True), first):
            x = lax.slice_in_dim(x, int(places[0]), int(places[-1]) + 1, int(step[0]), axis)
        return x

    def native(x: Array, *places: Array) -> Array:
        at = x.at[(slice(None),) * first + places]
        return at.get(mode="promise_in_bounds", wrap_negative_indices=False)

    places = jnp.ix_(*(i.astype(np.int32) for i in chosen))
    result: Array = lax.platform_dependent(
        x, *places, cpu=lambda x, *places: pick(x, first, places), default=native
    )
    return result
