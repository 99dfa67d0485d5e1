"""Ops that move values between channels, pixels and frames."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops.core import nn_op
from jaxops.core.checks import as_int, require
from jaxops.ops.windows import is_channels_last


def _sizes(x: Array, channels_last: bool) -> tuple[int, ...]:
    """The batch size, the channels, the height and the width."""
    return (x.shape[0], x.shape[3], *x.shape[1:3]) if channels_last else x.shape


@nn_op
def pixel_shuffle(x: Array, upscale_factor: int, data_format: str = "NCHW") -> Array:
    """Spread each ``r * r`` channels over a block of pixels: ``[N, C*r*r, H, W]`` becomes
    ``[N, C, H*r, W*r]``.

    >>> F.pixel_shuffle(jnp.arange(4).reshape(1, 4, 1, 1), 2).tolist()
    [[[[0, 1], [2, 3]]]]
    """
    last, r = is_channels_last(x, 2, data_format), as_int(upscale_factor, "upscale_factor", 1)
    n, channels, h, w = _sizes(x, last)
    c, rest = divmod(channels, r * r)
    require(not rest, "upscale_factor", f"have a square that divides {channels} channels", r)
    if last:
        return x.reshape(n, h, w, c, r, r).transpose(0, 1, 4, 2, 5, 3).reshape(n, h * r, w * r, c)
    return x.reshape(n, c, r, r, h, w).transpose(0, 1, 4, 2, 5, 3).reshape(n, c, h * r, w * r)


@nn_op
def pixel_unshuffle(x: Array, downscale_factor: int, data_format: str = "NCHW") -> Array:
    """The inverse of ``pixel_shuffle``: gather each block of pixels into channels.

    >>> F.pixel_unshuffle(jnp.array([[[[0, 1], [2, 3]]]]), 2).tolist()
    [[[[0]], [[1]], [[2]], [[3]]]]
    """
    last, r = is_channels_last(x, 2, data_format), as_int(downscale_factor, "downscale_factor", 1)
    n, c, height, width = _sizes(x, last)
    rule = f"divide the height {height} and the width {width}"
    require(height % r == width % r == 0, "downscale_factor", rule, r)
    h, w = height // r, width // r
    if last:
        return x.reshape(n, h, r, w, r, c).transpose(0, 1, 3, 5, 2, 4).reshape(n, h, w, c * r * r)
    return x.reshape(n, c, h, r, w, r).transpose(0, 1, 3, 5, 2, 4).reshape(n, c * r * r, h, w)


@nn_op
def channel_shuffle(x: Array, groups: int, data_format: str = "NCHW") -> Array:
    """Split the channels into ``groups`` and interleave them.

    >>> F.channel_shuffle(jnp.arange(6).reshape(1, 6, 1, 1), 2).ravel().tolist()
    [0, 3, 1, 4, 2, 5]
    """
    axis, groups = 3 if is_channels_last(x, 2, data_format) else 1, as_int(groups, "groups", 1)
    members, rest = divmod(x.shape[axis], groups)
    require(not rest, "groups", f"divide the {x.shape[axis]} channels", groups)
    grouped = x.reshape(*x.shape[:axis], groups, members, *x.shape[axis + 1 :])
    return grouped.swapaxes(axis, axis + 1).reshape(x.shape)


@nn_op
def temporal_shift(
    x: Array,
    seg_num: int,
    shift_ratio: float = 0.25,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Array:
    """Mix neighbouring frames in a batch that holds clips of ``seg_num`` frames.

    The first ``shift_ratio`` of the channels come from the frame before, and the next
    ``shift_ratio`` from the frame after. Zeros lie beyond the ends of a clip.

    >>> F.temporal_shift(jnp.arange(1, 9).reshape(2, 4, 1, 1), 2).reshape(2, 4).tolist()
    [[0, 6, 3, 4], [1, 0, 7, 8]]
    """
    axis, frames = 4 if is_channels_last(x, 2, data_format) else 2, as_int(seg_num, "seg_num", 1)
    require(x.shape[0] % frames == 0, "seg_num", f"divide the {x.shape[0]} frames of x", frames)
    require(0 <= shift_ratio <= 0.5, "shift_ratio", "be in [0, 0.5]", shift_ratio)
    clips = x.reshape(x.shape[0] // frames, frames, *x.shape[1:])
    share = np.float32(shift_ratio) * clips.shape[axis]  # in float64, 100 * 0.29 is under 29
    channel = lax.broadcasted_iota(np.int32, clips.shape, axis)
    padded = jnp.pad(clips, [(0, 0), (1, 1), (0, 0), (0, 0), (0, 0)])
    moved = jnp.where(channel < int(share), padded[:, :-2], padded[:, 2:])
    return jnp.where(channel < int(2 * share), moved, clips).reshape(x.shape)
