"""Images as columns of patches, and back. The two are each other's transpose."""

import functools
import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxops.core import nn_op
from jaxops.core.checks import as_ints, require, require_rank
from jaxops.core.promotion import widen
from jaxops.ops.windows import MAX_UNROLLED_TAPS, Sizes, Window, per_axis, require_fit

_Shape: TypeAlias = tuple[int, ...]


def _window(kernel_sizes: Sizes, strides: Sizes, paddings: Sizes, dilations: Sizes) -> Window:
    amounts = as_ints(paddings, "paddings", 0)
    require(len(amounts) in (1, 2, 4), "paddings", "be 1, 2 or 4 integers", paddings)
    top, left, bottom, right = amounts * (4 // len(amounts))
    return Window(
        per_axis(kernel_sizes, 2, "kernel_sizes"),
        per_axis(strides, 2, "strides"),
        per_axis(dilations, 2, "dilations"),
        ((top, bottom), (left, right)),
        channels_last=False,
    )


def _gather(x: Array, window: Window) -> Array:
    """``[batch, channels, taps, *positions]`` from images."""
    if window.n_taps <= 16:
        return jnp.stack(window.taps(x), 2)
    counts, patches = window.counts(x.shape), window.pad(x, window.padding)
    for axis in (1, 0):
        taps = jnp.arange(window.size[axis])[:, None] * window.dilation[axis]
        starts = jnp.arange(counts[axis]) * window.stride[axis]
        patches = jnp.take(patches, taps + starts, axis + 2, mode="clip")
    return patches.swapaxes(3, 4).reshape(*x.shape[:2], window.n_taps, *counts)


def _overlap(patches: Array, window: Window, shape: _Shape) -> Array:
    """The transpose of ``_gather``, with a scatter only for large windows that overlap."""
    if window.stride == window.size == window.extent:
        tiles = patches.reshape(*shape[:2], *window.size, *patches.shape[3:])
        covered = [n * k for n, k in zip(patches.shape[3:], window.size, strict=True)]
        axes = zip(shape[2:], covered, window.padding, strict=True)
        pads = [(-low, n + low - length) for n, length, (low, _) in axes]
        return window.pad(tiles.transpose(0, 1, 4, 2, 5, 3).reshape(*shape[:2], *covered), pads)
    if window.n_taps > MAX_UNROLLED_TAPS:
        images = jnp.zeros_like(patches, shape=shape)
        total: Array = jax.linear_transpose(lambda x: _gather(x, window), images)(patches)[0]
        return total

    def pick(tap: int, seen: Array) -> Array:
        return seen.reshape(*patches.shape[:3], *seen.shape[2:])[:, :, tap]

    return window.spread([jax.lax.collapse(patches, 1, 3)], pick, shape)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _patches(x: Array, window: Window) -> Array:
    return _gather(x, window)


@_patches.defjvp
def _patches_jvp(
    window: Window, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    y = _patches(x, window)
    # Reverse mode transposes this again, which gives back the fast backward pass.
    return y, jax.linear_transpose(lambda dy: _overlap(dy, window, x.shape), y)(dx)[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _images(patches: Array, window: Window, shape: _Shape) -> Array:
    return _overlap(patches, window, shape)


@_images.defjvp
def _images_jvp(
    window: Window, shape: _Shape, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    y = _images(*primals, window, shape)
    return y, jax.linear_transpose(lambda dy: _gather(dy, window), y)(*tangents)[0]


@nn_op
def unfold(
    x: Array, kernel_sizes: Sizes, strides: Sizes = 1, paddings: Sizes = 0, dilations: Sizes = 1
) -> Array:
    """Each patch of NCHW images as a column (im2col): ``[batch, channels * taps, positions]``.

    ``paddings`` is one amount, ``[height, width]`` or ``[top, left, bottom, right]``.

    >>> F.unfold(jnp.arange(6).reshape(1, 1, 2, 3), 2).tolist()
    [[[0, 1], [1, 2], [3, 4], [4, 5]]]
    """
    require_rank(x, "x", 4)
    window = _window(kernel_sizes, strides, paddings, dilations)
    require_fit(window, x)
    shape = (x.shape[0], x.shape[1] * window.n_taps, math.prod(window.counts(x.shape)))
    if not x.size:
        return jnp.zeros(shape, x.dtype)
    return _patches(widen(x, x.dtype), window).reshape(shape).astype(x.dtype)


@nn_op
def fold(
    x: Array,
    output_sizes: Sizes,
    kernel_sizes: Sizes,
    strides: Sizes = 1,
    paddings: Sizes = 0,
    dilations: Sizes = 1,
) -> Array:
    """The transpose of ``unfold`` (col2im): add the patches up into images of ``output_sizes``.

    >>> F.fold(jnp.ones((1, 2, 2)), [1, 3], [1, 2]).tolist()
    [[[[1.0, 2.0, 1.0]]]]
    """
    require_rank(x, "x", 3)
    window = _window(kernel_sizes, strides, paddings, dilations)
    channels, leftover = divmod(x.shape[1], window.n_taps)
    shape = (x.shape[0], channels, *per_axis(output_sizes, 2, "output_sizes"))
    counts = window.counts(shape)
    rule = f"be large enough, once padded, for a window of {list(window.extent)}"
    require(min(counts) > 0, "output_sizes", rule, output_sizes)
    rule = f"have shape [batch, channels * {window.n_taps}, {math.prod(counts)}]"
    require(not leftover and x.shape[2] == math.prod(counts), "x", rule, list(x.shape))
    patches = widen(x, x.dtype).reshape(x.shape[0], channels, window.n_taps, *counts)
    return _images(patches, window, shape).astype(x.dtype)
