"""The bilinear sampler, of any rank. Images are a table with one row of channels for each pixel."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops.ops.linear_maps import linear_map

NO_ROW = np.iinfo(np.int32).max
"""The row of a pixel outside its image. It reads as a fill value, and writes to it are dropped."""


class Tap(NamedTuple):
    """For each point, one pixel that it reads and how much that counts."""

    row: Array
    weight: Array


def as_rows(x: Array) -> Array:
    """``[images, channels, *spatial]`` as ``[pixels, channels]``."""
    return lax.collapse(jnp.moveaxis(x, 1, -1), 0, -1)


def row_of(image: Array, pixel: Sequence[Array], lengths: Sequence[int]) -> Array:
    """The row of an image's pixel, given one index for each spatial axis."""
    row, is_inside = image, jnp.array(True)
    for index, length in zip(pixel, lengths, strict=True):
        row, is_inside = row * length + index, is_inside & (index >= 0) & (index < length)
    return jnp.where(is_inside, row, NO_ROW)


def _near_image(position: Array, length: int) -> Array:
    """Positions far outside all read alike. Drawing them in keeps their indices in int32."""
    return jnp.where(position < -2, -2, jnp.where(position > length + 1, length + 1, position))


def _index(whole: Array, length: int, repeat_edge: bool) -> Array:
    index = whole.astype(np.int32)
    return jnp.clip(index, 0, length - 1) if repeat_edge else index


def linear_taps(
    image: Array, positions: Sequence[Array], lengths: Sequence[int], *, repeat_edge: bool
) -> list[Tap]:
    """The corners around each point. Outside lie zeros, or copies of the edge."""

    def neighbours(position: Array, length: int) -> list[tuple[Array, Array]]:
        position = _near_image(position, length)
        below = jnp.floor(position)
        return [
            (_index(below, length, repeat_edge), 1 - (position - below)),
            (_index(below + 1, length, repeat_edge), position - below),
        ]

    corners = itertools.product(*map(neighbours, positions, lengths))
    return [
        Tap(row_of(image, pixel, lengths), functools.reduce(jnp.multiply, weights))
        for pixel, weights in (zip(*corner, strict=True) for corner in corners)
    ]


def nearest_taps(
    image: Array, positions: Sequence[Array], lengths: Sequence[int], *, repeat_edge: bool
) -> list[Tap]:
    """The pixel nearest to each point. Halves go to the even index."""
    wholes = [jnp.round(_near_image(p, n)) for p, n in zip(positions, lengths, strict=True)]
    pixel = [_index(whole, n, repeat_edge) for whole, n in zip(wholes, lengths, strict=True)]
    one_or_nan = 1 + 0 * functools.reduce(jnp.add, wholes)
    return [Tap(row_of(image, pixel, lengths), one_or_nan)]


def pixels(rows: Array, row: Array, fill: Any = 0) -> Array:
    return rows.at[row].get(mode="fill", fill_value=fill, wrap_negative_indices=False)


def read(rows: Array, taps: Sequence[Tap]) -> Array:
    """The weighted sum of the taps, as ``[*points, channels]``."""
    return functools.reduce(jnp.add, (pixels(rows, row) * w[..., None] for row, w in taps))


def write(rows: Array, taps: Sequence[Tap], values: Array) -> Array:
    """``rows`` plus the transpose of ``read``."""
    for row, weight in taps:
        shares = values * weight[..., None]
        rows = rows.at[row].add(shares, mode="drop", wrap_negative_indices=False)
    return rows


def sample(rows: Array, taps: Sequence[Tap]) -> Array:
    """``read``, with a gradient that adds into one table. JAX's would fill one for each tap."""
    shape, (arrays, structure) = rows.shape, jax.tree.flatten(taps)

    def forward(rows: Array, *arrays: Array) -> Array:
        return read(rows, jax.tree.unflatten(structure, arrays))

    def backward(values: Array, *arrays: Array) -> Array:
        zeros = jnp.zeros_like(values, shape=shape)
        return write(zeros, jax.tree.unflatten(structure, arrays), values)

    return linear_map(forward, backward, rows, *arrays)
