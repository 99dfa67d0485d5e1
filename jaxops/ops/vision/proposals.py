"""Region proposals: making them from anchors, and sharing them out over a feature pyramid."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import op
from jaxops.core.checks import (
    as_int,
    require,
    require_integer,
    require_rank,
    require_real,
    require_shape,
)
from jaxops.core.promotion import inexact_dtype, widen
from jaxops.core.staging import known
from jaxops.ops.nonzero import lacks_size
from jaxops.ops.vision.boxes import centre_and_size, decode, require_boxes
from jaxops.ops.vision.ragged import join, require_counts
from jaxops.ops.vision.sampler import pixels
from jaxops.ops.vision.suppression import suppress

_MAX_LOG_GROWTH = math.log(1000 / 16)


@functools.partial(jax.jit, static_argnums=range(5, 11))
def _proposals(
    scores: Array, deltas: Array, img_size: Array, anchors: Array, variances: Array,
    before: int, after: int, threshold: float, min_size: float, eta: float, inclusive: bool,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """For each image its padded boxes, their scores and their count."""
    dtype = inexact_dtype(scores, deltas)
    anchors, variances = (widen(x, dtype).reshape(-1, 4) for x in (anchors, variances))

    def propose(scores: Array, deltas: Array, img_size: Array) -> tuple[Array, Array, Array]:
        best, index = lax.top_k(jnp.moveaxis(scores, 0, -1).ravel(), before)
        cell, anchor = jnp.divmod(index, len(scores))
        moves = deltas.reshape(len(scores), 4, -1)[anchor, :, cell] * variances[index]
        moves = moves.at[:, 2:].min(_MAX_LOG_GROWTH)
        extent = img_size[1::-1]
        boxes = decode(anchors[index], moves, inclusive)
        boxes = jnp.maximum(jnp.minimum(boxes, jnp.tile(extent, 2) - int(inclusive)), 0)
        centres, sizes = centre_and_size(boxes, inclusive)
        is_candidate = ((sizes >= max(min_size, 1)) & (centres <= extent)).all(1)
        if threshold > 0:
            bar = jnp.full_like(best, threshold, shape=())
            kept, count = suppress(boxes, is_candidate, bar, after, eta=eta, inclusive=inclusive)
        else:
            (kept,) = jnp.nonzero(is_candidate, size=before, fill_value=before)
            count = is_candidate.sum(dtype=np.int32)
        boxes, best = (pixels(x, kept).astype(dtype) for x in (boxes, best[:, None]))
        return boxes, best, jnp.maximum(count, 1)

    return jax.vmap(propose)(*(widen(x, dtype) for x in (scores, deltas, img_size)))


@op(namespace="vision.ops", differentiable=False, dynamic=lacks_size)
def generate_proposals(
    scores: Array,
    bbox_deltas: Array,
    img_size: Array,
    anchors: Array,
    variances: Array,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
    *,
    size: int | None = None,
) -> tuple[Array, Array, Array | None]:
    """Faster R-CNN's proposals from ``scores[N, A, H, W]`` and ``bbox_deltas[N, 4 * A, H, W]``.

    The ``pre_nms_top_n`` best of ``anchors[H, W, A, 4]`` are decoded as in ``box_coder``, clipped
    to ``img_size[N, (height, width)]``, and dropped if a side is under ``max(min_size, 1)``. If
    ``nms_thresh`` is positive, ``nms`` then keeps up to ``post_nms_top_n``; each kept box
    multiplies a threshold above 0.5 by ``eta``. An image left with none gets one box of zeros.

    Returns the boxes, their scores ``[K, 1]``, and the count for each image if asked for. With
    ``size`` it works under ``jit``: there are that many rows, padded with 0, and the true counts.

    >>> anchors, zeros = jnp.array([[[[1.0, 1, 9, 5]]]]), jnp.zeros((1, 4, 1, 1))
    >>> inputs = jnp.ones((1, 1, 1, 1)), zeros, jnp.array([[8.0, 8]]), anchors, anchors * 0 + 1
    >>> jaxops.vision.ops.generate_proposals(*inputs)[0].tolist()
    [[1.0, 1.0, 8.0, 5.0]]
    """
    require_rank(scores, "scores", 4)
    require_real(scores=scores, bbox_deltas=bbox_deltas, anchors=anchors, variances=variances)
    images, per_cell, *cells = scores.shape
    require_shape(bbox_deltas, "bbox_deltas", [images, 4 * per_cell, *cells], "4 for each score")
    fits = img_size.ndim == 2 and len(img_size) == images and img_size.shape[1] >= 2
    require(fits, "img_size", f"have shape [{images}, 2]", list(img_size.shape))
    length = per_cell * math.prod(cells)
    for argument, x in (("anchors", anchors), ("variances", variances)):
        rule = f"have shape {[*cells, per_cell, 4]} or [{length}, 4]"
        require(x.size == 4 * length and x.shape[-1] == 4, argument, rule, list(x.shape))
    before, after = as_int(pre_nms_top_n, "pre_nms_top_n"), as_int(post_nms_top_n, "post_nms_top_n")
    before = min(before, length) if before > 0 else length
    after = min(after, before) if after > 0 else before
    if scores.size:
        operands = lax.stop_gradient((scores, bbox_deltas, img_size, anchors, variances))
        options = before, after, nms_thresh, min_size, eta, bool(pixel_offset)
        *blocks, counts = _proposals(*operands, *options)
    else:
        blocks = [jnp.zeros((images, 0, n), inexact_dtype(scores, bbox_deltas)) for n in (4, 1)]
        counts = jnp.zeros(images, np.int32)
    boxes, best = join(blocks, counts, size, 0, "scores and bbox_deltas")
    return boxes, best, counts if return_rois_num or size is not None else None


def _levels(xp: Any, boxes: Any, inclusive: bool, refer_level: int, refer_scale: float) -> Any:
    """Each box's level as a float, in NumPy or JAX. An inverted box counts as empty."""
    left, top, right, bottom = boxes.T.astype(dtypes.accumulator(inexact_dtype(boxes)))
    width, height = right - left, bottom - top
    area = xp.where((width >= 0) & (height >= 0), (width + inclusive) * (height + inclusive), 0)
    return xp.floor(xp.log2(xp.sqrt(area) / refer_scale + 1e-6) + refer_level)


def _grouped_on_host(boxes: Any, level: Any, n_levels: int, counts: Any) -> tuple[Any, Any, Any]:
    """Each level's boxes, where each box went, and each level's count for each image."""
    members = [np.flatnonzero(level == own) for own in range(n_levels)]
    restore = np.empty(len(boxes), np.int32)
    restore[np.concatenate(members)] = np.arange(len(boxes), dtype=np.int32)
    edges = np.append(0, counts.cumsum())
    per_image = [np.diff(own.searchsorted(edges)).astype(np.int32) for own in members]
    return [boxes.take(own, 0) for own in members], restore, per_image


def _grouped_on_device(
    boxes: Array, level: Array, n_levels: int, counts: Any, size: int
) -> tuple[Any, Any, Any]:
    """The same, with ``size`` rows for each level."""
    is_member = level == jnp.arange(n_levels)[:, None]
    earlier = jnp.pad(is_member.cumsum(1, dtype=np.int32), [(0, 0), (1, 0)])
    place, ends = earlier[level, jnp.arange(len(boxes))], counts.cumsum()
    restore = jnp.where(place < size, level * size + place, n_levels * size)
    stacked = jnp.zeros((n_levels * size, 4), boxes.dtype).at[restore].set(boxes, mode="drop")
    per_image = earlier[:, ends] - earlier[:, ends - counts]
    return list(stacked.reshape(n_levels, size, 4)), restore, list(per_image)


@op(
    namespace="vision.ops",
    differentiable=False,
    dynamic=lacks_size,
    check=lambda a: require_counts(a.rois_num, "rois_num", a.fpn_rois),
)
def distribute_fpn_proposals(
    fpn_rois: Array,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: float,
    pixel_offset: bool = False,
    rois_num: Array | None = None,
    *,
    size: int | None = None,
) -> tuple[list[Array], Array, list[Array] | None]:
    """Send each box to pyramid level ``floor(refer_level + log2(sqrt(area) / refer_scale))``.

    Returns the boxes of each level from ``min_level`` to ``max_level``; where each box lies in
    their concatenation, as ``[K, 1]``; and, given ``rois_num``, each level's count for each image.
    With ``size`` it works under ``jit``: each level has that many rows, padded with 0, the true
    counts are always returned, and a box that did not fit has an index out of range.

    >>> boxes = jnp.array([[0.0, 0, 8, 8], [0, 0, 2, 2]])
    >>> levels, restore, _ = jaxops.vision.ops.distribute_fpn_proposals(boxes, 1, 2, 2, 8)
    >>> levels[0].tolist(), restore.tolist()
    ([[0.0, 0.0, 2.0, 2.0]], [[1], [0]])
    """
    require_boxes(fpn_rois, "fpn_rois")
    require_real(fpn_rois=fpn_rois)
    lowest = as_int(min_level, "min_level")
    n_levels = as_int(max_level, "max_level", lowest) - lowest + 1
    require(refer_scale > 0, "refer_scale", "be positive", refer_scale)
    boxes: Any = lax.stop_gradient(fpn_rois)
    counts: Any = np.array([len(boxes)], np.int32)
    if rois_num is not None:
        require_integer(rois_num=rois_num)
        require_rank(rois_num, "rois_num", 1)
        counts = rois_num
    # Eager calls see a new count of boxes each time, so they stay on the host and compile nothing.
    xp: Any = np if size is None else jnp
    if size is None:
        boxes, counts = known(boxes, "fpn_rois"), known(counts, "rois_num")

    level = _levels(xp, boxes, bool(pixel_offset), as_int(refer_level, "refer_level"), refer_scale)
    level = xp.fmin(xp.fmax(level - lowest, 0), n_levels - 1).astype(np.int32)
    if size is not None:
        size = as_int(size, "size", 0)
        levels, restore, per_image = _grouped_on_device(boxes, level, n_levels, counts, size)
        return levels, restore[:, None], per_image
    levels, restore, per_image = _grouped_on_host(boxes, level, n_levels, counts)
    return jax.device_put((levels, restore[:, None], None if rois_num is None else per_image))
