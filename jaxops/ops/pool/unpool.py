"""The partial inverse of max pooling."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops.core import nn_op
from jaxops.core.checks import as_ints, require, require_float, require_integer, require_shape
from jaxops.core.definition import Arguments
from jaxops.core.indices import require_in_range
from jaxops.core.staging import concrete
from jaxops.ops.indexing.addressing import write
from jaxops.ops.indexing.gathers import locate_elements
from jaxops.ops.windows import MAX_UNROLLED_TAPS, Sizes, is_channels_last, per_axis


def _plane(
    rank: int, x: Any, size: Sizes, stride: Sizes | None, padding: Sizes,
    data_format: str, output_size: Sequence[int] | None,
) -> list[int]:  # fmt: skip
    """The spatial sizes of the result."""
    spatial = slice(1, -1) if is_channels_last(x, rank, data_format) else slice(2, None)
    sizes, pads = per_axis(size, rank, "kernel_size"), per_axis(padding, rank, "padding", 0)
    strides = sizes if stride is None else per_axis(stride, rank, "stride")
    axes = zip(x.shape[spatial], sizes, strides, pads, strict=True)
    usual = [(n - 1) * s + k - 2 * pad for n, k, s, pad in axes]
    if output_size is None:
        require(min(usual) >= 0, "padding", "leave some output", padding)
        return usual
    given = as_ints(output_size, "output_size", 0)
    require(
        len(given) in (rank, rank + 2), "output_size", f"hold {rank} or {rank + 2} sizes", given
    )
    wanted = given if len(given) == rank else given[spatial]
    is_near = all(abs(a - b) < s for a, b, s in zip(wanted, usual, strides, strict=True))
    require(is_near, "output_size", f"be less than one stride from {usual}", list(given))
    return list(wanted)


def _check_indices(rank: int, a: Arguments) -> None:
    indices = concrete(a.indices)
    if indices is not None and indices.ndim == rank + 2:
        sizes = _plane(
            rank, indices, a.kernel_size, a.stride, a.padding, a.data_format, a.output_size
        )
        require_in_range(indices, "indices", 0, math.prod(sizes))


def _place_anywhere(x: Array, indices: Array, area: int) -> Array:
    """Scatter each plane of ``x`` into a flat one. The last of several at one index wins."""
    values, places = lax.collapse(x, 2), lax.collapse(indices, 2)
    zeros = jnp.zeros((*x.shape[:2], area), x.dtype)
    return write(zeros, locate_elements(zeros, places, 2, "indices", from_end=False), values)


def _place_in_tiles(x: Array, indices: Array, sizes: Sequence[int], plane: Sequence[int]) -> Array:
    """Indices from pooling lie each in its own tile, and then comparing beats scattering."""
    tiled = (*x.shape[:2], *(n for pair in zip(x.shape[2:], sizes, strict=True) for n in pair))
    pitches = np.cumprod([1, *plane[:0:-1]])[::-1].tolist()
    offsets = np.tensordot(pitches, np.indices(sizes), 1).astype(np.int32)
    corners = [jnp.arange(0, n * p, k * p) for n, k, p in zip(plane, sizes, pitches, strict=True)]
    tile_axes, tap_axes = range(2, len(tiled), 2), range(3, len(tiled), 2)

    def local(indices: Array) -> Array:
        return indices - functools.reduce(jnp.add, jnp.ix_(*corners))

    def compared(x: Array, indices: Array) -> Array:
        taps = np.expand_dims(offsets, (0, 1, *tile_axes))
        hits = jnp.expand_dims(local(indices), tap_axes) == taps
        return jnp.where(hits, jnp.expand_dims(x, tap_axes), 0)

    def scattered(x: Array, indices: Array) -> Array:
        return _place_anywhere(x, indices, math.prod(plane)).reshape(tiled)

    is_tap = (local(indices) == offset for offset in offsets.ravel().tolist())
    is_home = functools.reduce(jnp.logical_or, is_tap)
    n_strays = jnp.where(is_home, 0, np.float32(1)).sum()  # only sums of floats vectorise
    y: Array = lax.cond(n_strays == 0, compared, scattered, x, indices)
    return y


def _max_unpool(
    rank: int, x: Array, indices: Array, size: Sizes, stride: Sizes | None, padding: Sizes,
    data_format: str, output_size: Sequence[int] | None,
) -> Array:  # fmt: skip
    require_float(x=x)
    require_integer(indices=indices)
    plane = _plane(rank, x, size, stride, padding, data_format, output_size)
    require_shape(indices, "indices", x.shape, "that of x")
    axis = -1 if data_format.endswith("C") else 1
    shape = (x.shape[0], x.shape[axis], *plane)
    if not (x.size and math.prod(shape)):
        return jnp.moveaxis(jnp.zeros(shape, x.dtype), 1, axis)

    def anywhere(x: Array, indices: Array) -> Array:
        return _place_anywhere(x, indices, math.prod(plane)).reshape(shape)

    def in_tiles(x: Array, indices: Array) -> Array:
        return _place_in_tiles(x, indices, sizes, plane).reshape(shape)

    x, indices = (jnp.moveaxis(part, axis, 1) for part in (x, indices))
    sizes = per_axis(size, rank, "kernel_size")
    is_tiled = plane == [n * k for n, k in zip(x.shape[2:], sizes, strict=True)]
    on_cpu = in_tiles if is_tiled and math.prod(sizes) <= MAX_UNROLLED_TAPS else anywhere
    return jnp.moveaxis(lax.platform_dependent(x, indices, cpu=on_cpu, default=anywhere), 1, axis)


@nn_op(check=functools.partial(_check_indices, 1))
def max_unpool1d(
    x: Array,
    indices: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    data_format: str = "NCL",
    output_size: Sequence[int] | None = None,
) -> Array:
    """``max_unpool2d`` over one spatial axis.

    >>> F.max_unpool1d(jnp.array([[[3.0, 2.0]]]), jnp.array([[[1, 2]]]), 2).tolist()
    [[[0.0, 3.0, 2.0, 0.0]]]
    """
    return _max_unpool(1, x, indices, kernel_size, stride, padding, data_format, output_size)


@nn_op(check=functools.partial(_check_indices, 2))
def max_unpool2d(
    x: Array,
    indices: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    data_format: str = "NCHW",
    output_size: Sequence[int] | None = None,
) -> Array:
    """Zeros, with ``x`` put back at the flat ``indices`` that ``max_pool2d`` returned as its mask.

    An axis of size ``n`` grows to ``(n - 1) * stride + kernel_size - 2 * padding``, unless
    ``output_size`` says otherwise. Where indices repeat, the last value wins.

    >>> F.max_unpool2d(jnp.array([[[[4.0]]]]), jnp.array([[[[2]]]]), 2).tolist()
    [[[[0.0, 0.0], [4.0, 0.0]]]]
    """
    return _max_unpool(2, x, indices, kernel_size, stride, padding, data_format, output_size)


@nn_op(check=functools.partial(_check_indices, 3))
def max_unpool3d(
    x: Array,
    indices: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    data_format: str = "NCDHW",
    output_size: Sequence[int] | None = None,
) -> Array:
    """``max_unpool2d`` over three spatial axes.

    >>> F.max_unpool3d(*F.max_pool3d(jnp.ones((1, 2, 4, 4, 4)), 2, return_mask=True), 2).shape
    (1, 2, 4, 4, 4)
    """
    return _max_unpool(3, x, indices, kernel_size, stride, padding, data_format, output_size)
