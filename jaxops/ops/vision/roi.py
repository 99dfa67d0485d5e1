"""Pooling regions of interest to a fixed size.

Boxes are ``(x1, y1, x2, y2)`` rows, the first ``boxes_num[0]`` of them in image 0 and so on.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops.core import op
from jaxops.core.checks import (
    as_int,
    require,
    require_integer,
    require_rank,
    require_real,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.indices import poison
from jaxops.core.promotion import inexact_dtype, widen
from jaxops.ops.groups import group_and_rank
from jaxops.ops.numerics import true_divide
from jaxops.ops.vision.boxes import require_boxes
from jaxops.ops.vision.ragged import require_counts
from jaxops.ops.vision.sampler import NO_ROW, Tap, as_rows, linear_taps, row_of
from jaxops.ops.vision.sweep import Sweep
from jaxops.ops.windows import Sizes, per_axis


def _check_counts(call: Arguments) -> None:
    require_counts(call.boxes_num, "boxes_num", call.boxes)


_roi_op: Any = functools.partial(op, namespace="vision.ops", check=_check_counts)


def _pooled(
    pool: Callable[..., Array], x: Array, boxes: Array, boxes_num: Array, shape: tuple[int, ...]
) -> Array:
    """``pool(x, image, first, last)`` on the corners, as (y, x), of the boxes that are sound.

    Rows of zeros beyond the counts are padding and give 0. Other unsound boxes give NaN.
    """
    require_real(x=x, boxes=boxes)
    require_boxes(boxes, "boxes")
    require_integer(boxes_num=boxes_num)
    require_shape(boxes_num, "boxes_num", [x.shape[0]], "one count for each image")
    dtype = inexact_dtype(x)
    if not x.size or not boxes.size:
        return jnp.zeros((len(boxes), *shape), dtype)
    image, _ = group_and_rank(boxes_num, jnp.arange(len(boxes), dtype=np.int32))
    boxes = lax.stop_gradient(widen(boxes, inexact_dtype(x, boxes)))
    is_counted, is_finite = image < x.shape[0], jnp.isfinite(boxes).all(1)
    is_sound = jnp.where(is_counted, is_finite, ~boxes.any(1)) & (boxes_num >= 0).all()
    boxes = jnp.where(is_finite[:, None], boxes, 0)
    y = pool(widen(x, dtype), jnp.minimum(image, x.shape[0] - 1), boxes[:, 1::-1], boxes[:, :1:-1])
    y = poison(y, is_sound[:, None, None, None])
    y = jnp.where((is_counted | ~is_sound)[:, None, None, None], y, 0)
    return jnp.moveaxis(y, -1, 1).astype(dtype)


def _parse(x: Array, output_size: Sizes, spatial_scale: float) -> tuple[int, ...]:
    require_rank(x, "x", 4)
    require(0 < spatial_scale < math.inf, "spatial_scale", "be positive", spatial_scale)
    return per_axis(output_size, 2, "output_size")


def _crossed(down: Array, across: Array) -> tuple[Array, Array]:
    """Values for the rows and for the columns of bins, shaped to broadcast to all bins."""
    return down[:, :, None], across[:, None, :]


def _unfused(product: Array) -> Array:
    """Keep a product from merging with an addition, whose one rounding could move a bin's edge."""
    return jnp.where(product != product, 0, product)


def _align_taps(
    lengths: tuple[int, ...], bins: tuple[int, ...], dtype: Any,
    down: Array, across: Array, image: Array, start: Array, bin_size: Array, samples: Array,
) -> list[Tap]:  # fmt: skip
    def position(axis: int, step: Array) -> Array:
        origin, size, count = (v[:, axis, None] for v in (start, bin_size, jnp.maximum(samples, 1)))
        bin_ = jnp.arange(bins[axis], dtype=size.dtype)
        # A bin that spans many pixels begins at its last sample before the image.
        before = jnp.floor(((-2 - origin) / size - bin_) * count)
        sample = step[:, None] + jnp.where(size > 1, jnp.clip(before, 0, count), 0)
        point = origin + _unfused(size * (bin_ + true_divide(sample + 0.5, count)))
        is_read = (sample < samples[:, axis, None]) & (point >= -1) & (point <= lengths[axis])
        return jnp.where(is_read, point, np.inf)

    ys, xs = _crossed(position(0, down), position(1, across))
    is_read, share = (ys < np.inf) & (xs < np.inf), 1 / jnp.maximum(samples, 1).prod(1)
    return [
        Tap(jnp.where(is_read, row, NO_ROW), (weight * share[:, None, None]).astype(dtype))
        for row, weight in linear_taps(image[:, None, None], (ys, xs), lengths, repeat_edge=True)
    ]


@_roi_op
def roi_align(
    x: Array,
    boxes: Array,
    boxes_num: Array,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
) -> Array:
    """Split each box into ``output_size`` bins, and average bilinear samples in each.

    ``boxes`` holds ``(x1, y1, x2, y2)`` rows, ``boxes_num[i]`` of them for image ``i``, and gets no
    gradient. They are multiplied by ``spatial_scale``; ``aligned`` then moves them back by half a
    pixel. A bin has ``sampling_ratio`` samples along each axis, or ``ceil(its size)`` by default.
    Rows of zeros after the counted boxes are padding, and give zeros.

    >>> x, boxes = jnp.arange(16.0).reshape(1, 1, 4, 4), jnp.array([[0.0, 0, 4, 2]])
    >>> jaxops.vision.ops.roi_align(x, boxes, jnp.array([1]), (1, 2)).tolist()
    [[[[2.5, 4.5]]]]
    """
    bins, ratio = _parse(x, output_size, spatial_scale), as_int(sampling_ratio, "sampling_ratio")
    lengths = x.shape[2:]

    def pool(x: Array, image: Array, first: Array, last: Array) -> Array:
        start, stop = (corner * spatial_scale - 0.5 * bool(aligned) for corner in (first, last))
        extent = stop - start if aligned else jnp.maximum(stop - start, 1)
        bin_size = true_divide(extent, jnp.array(bins, extent.dtype))
        if ratio > 0:
            counts = samples = jnp.full_like(bin_size, ratio)
        else:
            # These samples lie over half a pixel apart, which bounds how many meet the image.
            samples = jnp.ceil(bin_size)
            counts = jnp.clip(samples, 1, 2 * jnp.array(lengths, samples.dtype) + 8)
        sweep = Sweep(functools.partial(_align_taps, lengths, bins, x.dtype), bins)
        return sweep.sums(as_rows(x), counts.astype(np.int32), image, start, bin_size, samples)

    return _pooled(pool, x, boxes, boxes_num, (x.shape[1], *bins))


def _whole_pixels(
    x: Array, bins: tuple[int, ...], image: Array, edges: Callable[[int, Array], Array]
) -> tuple[Sweep, tuple[Array, ...], Array]:
    """A sweep that reads the pixels that each bin touches, its arrays, and the bins' areas.

    ``image`` is ``[boxes, *bins]``. ``edges(axis, k)`` is where bin ``k`` begins.
    """
    lengths, dtype, starts, sizes = x.shape[2:], x.dtype, [], []
    for axis, length in enumerate(lengths):
        edge = edges(axis, jnp.arange(bins[axis] + 1, dtype=np.float32))
        start, stop = (
            jnp.clip(whole, 0, length).astype(np.int32)
            for whole in (jnp.floor(edge[:, :-1]), jnp.ceil(edge[:, 1:]))
        )
        starts.append(start)
        sizes.append(stop - start)

    def taps(down: Array, across: Array, image: Array, *bounds: Array) -> list[Tap]:
        (top, left), (height, width) = _crossed(*bounds[:2]), _crossed(*bounds[2:])
        down, across = down[:, None, None], across[:, None, None]
        row = row_of(image, (top + down, left + across), lengths)
        return [
            Tap(jnp.where((down < height) & (across < width), row, NO_ROW), jnp.ones((), dtype))
        ]

    counts = jnp.stack([size.max(1, initial=1) for size in sizes], axis=1)
    return Sweep(taps, bins), (counts, image, *starts, *sizes), jnp.multiply(*_crossed(*sizes))


def _round(x: Array) -> Array:
    return lax.round(x, lax.RoundingMethod.AWAY_FROM_ZERO)


@_roi_op
def roi_pool(
    x: Array, boxes: Array, boxes_num: Array, output_size: Sizes, spatial_scale: float = 1.0
) -> Array:
    """Round each scaled box to pixels, split it into bins, and take the maximum of each.

    A box includes its last row and column. An empty bin gives 0. See ``roi_align`` for the boxes.

    >>> x, boxes = jnp.arange(16.0).reshape(1, 1, 4, 4), jnp.array([[0.0, 0, 3, 1]])
    >>> jaxops.vision.ops.roi_pool(x, boxes, jnp.array([1]), (1, 2)).tolist()
    [[[[5.0, 7.0]]]]
    """
    bins = _parse(x, output_size, spatial_scale)

    def pool(x: Array, image: Array, first: Array, last: Array) -> Array:
        start, stop = (_round(v * spatial_scale).astype(np.float32) for v in (first, last))
        bin_size = true_divide(jnp.maximum(stop - start + 1, 1), jnp.array(bins, np.float32))

        def edges(axis: int, k: Array) -> Array:
            # Only the side of a whole number matters, and a half survives the addition exactly.
            offset = k * bin_size[:, axis, None]
            return start[:, axis, None] + (jnp.floor(offset) + jnp.ceil(offset)) / 2

        sweep, arrays, areas = _whole_pixels(x, bins, image[:, None, None], edges)
        return jnp.where(areas[..., None] > 0, sweep.maxima(as_rows(x), *arrays), 0)

    return _pooled(pool, x, boxes, boxes_num, (x.shape[1], *bins))


@_roi_op
def psroi_pool(
    x: Array, boxes: Array, boxes_num: Array, output_size: Sizes, spatial_scale: float = 1.0
) -> Array:
    """Position-sensitive pooling: bin ``(i, j)`` of channel ``c`` averages its own channel of
    ``x``, number ``(c * height + i) * width + j``.

    Boxes are rounded before they are scaled. See ``roi_align`` for their layout.

    >>> x, boxes = jnp.arange(8.0).reshape(1, 2, 2, 2), jnp.array([[0.0, 0, 1, 1]])
    >>> jaxops.vision.ops.psroi_pool(x, boxes, jnp.array([1]), (1, 2)).tolist()
    [[[[1.0, 6.0]]]]
    """
    bins = _parse(x, output_size, spatial_scale)
    n_bins = math.prod(bins)
    channels, rest = divmod(x.shape[1], n_bins)
    require(not rest, "x", f"have a multiple of {n_bins} channels, one for each bin", x.shape[1])

    def pool(x: Array, image: Array, first: Array, last: Array) -> Array:
        start, stop = (_unfused(v * spatial_scale) for v in (_round(first), _round(last) + 1))
        bin_size = true_divide(jnp.maximum(stop - start, 0.1), jnp.array(bins, start.dtype))

        def edges(axis: int, k: Array) -> Array:
            return start[:, axis, None] + _unfused(k * bin_size[:, axis, None])

        # Each bin's channels become an image of their own.
        planes = x.reshape(x.shape[0], channels, n_bins, *x.shape[2:])
        plane = image[:, None, None] * n_bins + np.arange(n_bins, dtype=np.int32).reshape(bins)
        sweep, arrays, areas = _whole_pixels(x, bins, plane, edges)
        sums = sweep.sums(as_rows(planes), *arrays)
        return sums / jnp.maximum(areas, 1).astype(x.dtype)[..., None]

    return _pooled(pool, x, boxes, boxes_num, (channels, *bins))
