"""YOLOv3's head: decoding its boxes, and its loss.

For each anchor the head has the channels ``(x, y, width, height, objectness, *classes)``.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops.core import op
from jaxops.core.checks import (
    as_int,
    as_ints,
    require,
    require_integer,
    require_rank,
    require_real,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.core.promotion import inexact_dtype, widen
from jaxops.core.staging import concrete
from jaxops.ops.vision.boxes import overlap, require_boxes

_LEAST_SIDE = 1e-6  # a smaller ground-truth box is padding
_VAST_LOGIT = 50


def _anchor_sizes(anchors: Any, x: Array, downsample_ratio: int) -> Any:
    """Each anchor's width and height, as fractions of the network's input."""
    require_rank(x, "x", 4)
    require_real(x=x)
    fits = isinstance(anchors, tuple) and anchors and len(anchors) % 2 == 0
    fits = fits and all(type(side) in (int, float) and side > 0 for side in anchors)
    require(fits, "anchors", "be a flat list of positive widths and heights", anchors)
    extent = np.maximum(x.shape[:1:-1], 1) * as_int(downsample_ratio, "downsample_ratio", 1)
    return np.reshape(anchors, (-1, 2)) / extent


def _by_anchor(x: Array, n_anchors: int, class_num: int, extra: int = 0) -> Array:
    """The head as ``[N, anchors, 5 + classes, H, W]``, without its first ``extra`` channels."""
    depth = 5 + as_int(class_num, "class_num", 1)
    rule = f"have {extra + n_anchors * depth} channels for {n_anchors} anchor(s)"
    require(x.shape[1] == extra + n_anchors * depth, "x", rule, f"shape {list(x.shape)}")
    return x[:, extra:].reshape(x.shape[0], n_anchors, depth, *x.shape[2:])


def _corners(centre: Sequence[Array], size: Sequence[Array]) -> list[Array]:
    return [c + side * s for side in (-0.5, 0.5) for c, s in zip(centre, size, strict=True)]


def _predicted(head: Array, anchors: Any, scale_x_y: float) -> list[Array]:
    """The four corners, each ``[N, anchors, H, W]``, as fractions of the image."""
    centre, size = [], []
    for axis, length in enumerate(head.shape[:2:-1]):
        cell = jnp.arange(length, dtype=head.dtype).reshape(length, *[1] * axis)
        within = jax.nn.sigmoid(head[:, :, axis]) * scale_x_y - (scale_x_y - 1) / 2
        centre.append((cell + within) / length)
        size.append(jnp.exp(head[:, :, 2 + axis]) * anchors[:, axis, None, None].astype(head.dtype))
    return _corners(centre, size)


@op(namespace="vision.ops")
def yolo_box(
    x: Array,
    img_size: Array,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Array, Array]:
    """Decode a YOLOv3 head ``[N, A * (5 + class_num), H, W]`` into boxes and class scores.

    A centre is ``cell + sigmoid(t) * scale_x_y - (scale_x_y - 1) / 2`` and a size is
    ``anchor * exp(t)``, scaled to ``img_size[N, (height, width)]``. A score is the confidence
    times the class's sigmoid. Boxes whose confidence is under ``conf_thresh`` are all zeros. With
    ``iou_aware``, ``A`` more channels come first, and the confidence is the geometric mean that
    gives them the weight ``iou_aware_factor``. Results are ``[N, A * H * W, 4 or class_num]``.

    >>> x, img_size = jnp.zeros((1, 6, 1, 1)), jnp.array([[64, 64]])
    >>> [y.tolist() for y in jaxops.vision.ops.yolo_box(x, img_size, [16, 8], 1, 0.1, 32)]
    [[[[16.0, 24.0, 48.0, 40.0]]], [[[0.25]]]]
    """
    sizes, dtype = _anchor_sizes(anchors, x, downsample_ratio), inexact_dtype(x)
    require_shape(img_size, "img_size", [x.shape[0], 2], "a height and width for each image")
    require(0 <= iou_aware_factor <= 1, "iou_aware_factor", "be in [0, 1]", iou_aware_factor)
    x = widen(x, dtype)
    head = _by_anchor(x, len(sizes), class_num, len(sizes) if iou_aware else 0)
    confidence = jax.nn.sigmoid(head[:, :, 4])
    if iou_aware:  # in logarithms, since a power of 0 has no finite gradient
        terms = (head[:, :, 4], 1 - iou_aware_factor), (x[:, : len(sizes)], iou_aware_factor)
        confidence = jnp.exp(sum(share * jax.nn.log_sigmoid(t) for t, share in terms if share))
    is_dropped = (confidence < conf_thresh)[..., None]
    extent = jnp.tile(widen(img_size, dtype)[:, ::-1], 2)[:, None, None, None]
    shapes = jnp.where(is_dropped[:, :, None, ..., 0], 0, head[:, :, :4])
    if clip_bbox:  # a size that overflowed would be clipped all the same, but with a NaN gradient
        shapes = jnp.minimum(shapes, _VAST_LOGIT)
    boxes = jnp.stack(_predicted(shapes, sizes, scale_x_y), axis=-1) * extent
    if clip_bbox:
        first, last = jnp.maximum(boxes[..., :2], 0), jnp.minimum(boxes, extent - 1)[..., 2:]
        boxes = jnp.concatenate([first, last], axis=-1)
    scores = confidence[..., None] * jnp.moveaxis(jax.nn.sigmoid(head[:, :, 5:]), 2, -1)
    boxes, scores = (lax.collapse(jnp.where(is_dropped, 0, y), 1, 4) for y in (boxes, scores))
    return boxes.astype(dtype), scores.astype(dtype)


def _cross_entropy(logit: Array, target: Any) -> Array:
    return target * jax.nn.softplus(-logit) + (1 - target) * jax.nn.softplus(logit)


def _check_truth(call: Arguments) -> None:
    boxes, labels = concrete(call.gt_box), concrete(call.gt_label)
    if boxes is None or boxes.ndim != 3 or boxes.shape[2] != 4 or boxes.dtype.kind == "c":
        return
    is_real = ~(boxes[..., 2:] < _LEAST_SIDE).any(-1)
    centres = boxes[is_real][:, :2]
    outside = centres[(centres < 0) | (centres > 1)]
    require(not outside.size, "gt_box", "hold centres in [0, 1]", outside[:1].tolist())
    if labels is not None and labels.shape == is_real.shape:
        require_in_range(labels[is_real], "gt_label", 0, as_int(call.class_num, "class_num", 1))


def _objectness_loss(
    logits: Array, is_ignored: Array, cell: Array, is_matched: Array, weights: Array
) -> Array:
    """For one image, over its flat predictions. The last box matched to one sets its weight."""
    truths = jnp.where(is_matched, jnp.arange(len(cell), dtype=np.int32), -1)
    owner = jnp.full_like(logits, -1, np.int32).at[cell].max(truths)
    weight = jnp.where(owner >= 0, weights[owner], -is_ignored.astype(logits.dtype))
    background = jnp.where(weight > -0.5, jax.nn.softplus(logits), 0)
    return jnp.where(weight > 1e-5, weight * jax.nn.softplus(-logits), background).sum()


@op(namespace="vision.ops", check=_check_truth)
def yolo_loss(
    x: Array,
    gt_box: Array,
    gt_label: Array,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    gt_score: Array | None = None,
    use_label_smooth: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> Array:
    """YOLOv3's loss for each image, given a head that predicts the anchors in ``anchor_mask``.

    ``gt_box[N, B, (x, y, width, height)]`` holds centres and sizes as fractions of the image;
    empty boxes are padding. A box trains its cell's prediction for the anchor closest in shape:
    cross-entropy for the centre and L1 for the log size, both times ``2 - area``, and
    cross-entropy for objectness and the classes, all times ``gt_score``. Other predictions learn
    objectness 0, unless they overlap a box by more than ``ignore_thresh``.

    >>> x, empty, labels = jnp.zeros((1, 6, 1, 1)), jnp.zeros((1, 1, 4)), jnp.zeros((1, 1), int)
    >>> round(jaxops.vision.ops.yolo_loss(x, empty, labels, [16, 8], [0], 1, 0.7, 32).item(), 4)
    0.6931
    """
    sizes, dtype = _anchor_sizes(anchors, x, downsample_ratio), inexact_dtype(x, gt_box)
    used = as_ints(anchor_mask, "anchor_mask", 0)
    rule = f"hold indices of the {len(sizes)} anchors"
    require(used and max(used) < len(sizes), "anchor_mask", rule, anchor_mask)
    head = _by_anchor(widen(x, dtype), len(used), class_num)
    require_boxes(gt_box, "gt_box", 3)
    require_real(gt_box=gt_box, gt_score=gt_score)
    require_shape(gt_box, "gt_box", [x.shape[0], *gt_box.shape[1:]], "boxes for each image")
    require_integer(gt_label=gt_label)
    require_shape(gt_label, "gt_label", gt_box.shape[:2], "one for each box")
    require_shape(gt_score, "gt_score", gt_box.shape[:2], "one for each box")
    logits = lax.collapse(head[:, :, 4], 1)
    if not x.size or not gt_box.size:
        return jax.nn.softplus(logits).sum(1).astype(dtype)

    truth = widen(gt_box, dtype)
    weights = jnp.ones_like(truth[..., 0]) if gt_score is None else widen(gt_score, dtype)
    is_real = ~(truth[..., 2:] < _LEAST_SIDE).any(-1)
    truth = jnp.where(is_real[..., None], truth, 0.5)
    centre, size = truth[..., :2], truth[..., 2:]
    labels, is_label = in_range(jnp.where(is_real, gt_label, 0), "gt_label", 0, class_num)
    is_sound = is_label & ((centre >= 0) & (centre <= 1) & jnp.isfinite(size)).all(-1)

    true_corners = [
        c[..., None] for c in _corners(*(jnp.unstack(v, axis=-1) for v in (centre, size)))
    ]
    predicted = [
        c.reshape(x.shape[0], 1, -1) for c in _predicted(head, sizes[list(used)], scale_x_y)
    ]
    is_near = is_real[..., None] & (overlap(true_corners, predicted) > ignore_thresh)
    is_ignored = is_near.any(1) | (ignore_thresh < 0)

    shapes = widen(sizes, dtype)
    anchor = overlap((0, 0, size[..., :1], size[..., 1:]), (0, 0, *shapes.T)).argmax(-1)
    slots = [used.index(i) if i in used else -1 for i in range(len(sizes))]
    slot = jnp.array(slots, np.int32)[anchor]
    is_matched, slot = is_real & (slot >= 0), jnp.maximum(slot, 0)
    height, width = x.shape[2:]
    cells = jnp.array([width, height], truth.dtype)
    corner = jnp.clip(jnp.floor(lax.stop_gradient(centre) * cells), 0, cells - 1)
    column, row = jnp.unstack(corner.astype(np.int32), axis=-1)
    own = head[jnp.arange(x.shape[0])[:, None], slot, :, row, column]

    error = own[..., 2:4] - jnp.log(size / shapes[anchor])
    placing = _cross_entropy(own[..., :2], centre * cells - corner)
    placing = (placing + jnp.where(error > 0, error, -error)).sum(-1) * (2 - size.prod(-1))
    smoothing = min(1 / class_num, 1 / 40) if use_label_smooth else 0
    targets = smoothing + (1 - 2 * smoothing) * jax.nn.one_hot(labels, class_num, dtype=own.dtype)
    naming = _cross_entropy(own[..., 5:], targets).sum(-1)
    matched = jnp.where(is_matched, (placing + naming) * weights, 0).sum(1)
    cell = (slot * height + row) * width + column
    objectness = jax.vmap(_objectness_loss)(logits, is_ignored, cell, is_matched, weights)
    return poison(matched + objectness, is_sound.all(1)).astype(dtype)
