import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage
from scipy.special import expit

from jaxops.errors import TracingError
from jaxops.vision import ops
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32, integers, positive

# These ops compile slowly, and half precision already runs their float32 code.
HALF_AND_DOUBLE = ["bfloat16", "float64"]


def some_boxes(*shape, extent=6):
    first = draw(*shape, 2, low=0, high=extent / 2)
    return np.concatenate([first, first + draw(*shape, 2, low=extent / 6, high=extent / 2)], -1)


def each_bin(pool):
    def pooled(x, boxes, counts, bins, *options):
        images = np.repeat(x, counts, axis=0)
        y = [
            [[pool(image, box, np.array([i, j]), np.array(bins), *options) for j in range(bins[1])]
             for i in range(bins[0])]
            for image, box in zip(images, boxes[:, [1, 0, 3, 2]].reshape(-1, 2, 2), strict=True)
        ]  # fmt: skip
        return np.moveaxis(y, 3, 1)

    return pooled


@each_bin
def aligned_bin(image, box, cell, bins, scale=1, ratio=-1, aligned=True):
    first, last = box * scale - aligned / 2
    size = (last - first if aligned else np.maximum(last - first, 1)) / bins
    counts = np.full(2, ratio) if ratio > 0 else np.ceil(size).astype(int)
    points = first + size * (cell + (np.indices(counts).reshape(2, -1).T + 0.5) / counts)
    points = points[((points >= -1) & (points <= image.shape[1:])).all(1)].T
    sums = [ndimage.map_coordinates(p, points, order=1, mode="nearest").sum() for p in image]
    return np.divide(sums, counts.prod())


def touched(image, first, size, cell):
    top, left = np.maximum(np.floor(first + cell * size), 0).astype(int)
    bottom, right = np.maximum(np.ceil(first + (cell + 1) * size), 0).astype(int)
    pixels = image[:, top:bottom, left:right].reshape(len(image), -1)
    return pixels if pixels.size else np.zeros((len(image), 1))


@each_bin
def largest_in_bin(image, box, cell, bins, scale=1):
    first, last = np.round(box * scale)
    return touched(image, first, (last - first + 1) / bins, cell).max(1)


@each_bin
def own_channel_mean(image, box, cell, bins, scale=1):
    first, last = (np.round(box) + np.array([[0], [1]])) * scale
    own = image.reshape(-1, *bins, *image.shape[1:])[:, cell[0], cell[1]]
    return touched(own, first, (last - first) / bins, cell).mean(1)


def iou(a, b):
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def padded(rows, size, fill):
    rows = np.asarray(rows)[:size]
    return np.concatenate([rows, np.full((size - len(rows), *rows.shape[1:]), fill)])


def greedy(boxes, limit, scores=None, groups=None, listed=None, top_k=None, size=None):
    kept = []
    for i in range(len(boxes)) if scores is None else np.argsort(-scores):
        rivals = [j for j in kept if groups is None or groups[i] == groups[j]]
        is_listed = listed is None or groups[i] in listed
        if is_listed and all(iou(boxes[i], boxes[j]) <= limit for j in rivals):
            kept.append(i)
    kept = np.array(kept[:top_k])
    return kept if size is None else (padded(kept, size, -1), len(kept))


def decayed(boxes, scores, least, least_after, per_class, per_image, gaussian=False, size=None):
    rows, counts = [], []
    for image, own in zip(boxes, scores, strict=True):
        found = []
        for label in range(1, len(own)):
            best = [i for i in np.argsort(-own[label]) if own[label, i] > least][:per_class]
            ious = np.triu([[iou(image[i], image[j]) for j in best] for i in best], 1)
            f = np.exp(-2 * ious**2) if gaussian else 1 - ious
            decays = (f / f.min(0)[:, None]).min(0)
            found += [
                [label, own[label, i] * d, *image[i]] for i, d in zip(best, decays, strict=True)
            ]
        found = sorted((r for r in found if r[1] > least_after), key=lambda r: -r[1])[:per_image]
        rows, counts = rows + found, [*counts, len(found)]
    return np.array(rows) if size is None else padded(rows, size, -1), np.array(counts)


def decoded(priors, variances, offsets, _=None, normalized=True, axis=0):
    priors, variances = (
        np.expand_dims(np.broadcast_to(v, priors.shape), axis) for v in (priors, variances)
    )
    offsets, size = offsets * variances, priors[..., 2:] - priors[..., :2] + (not normalized)
    centre, new = priors[..., :2] + size * (0.5 + offsets[..., :2]), size * np.exp(offsets[..., 2:])
    return np.concatenate([centre - new / 2, centre + new / 2 - (not normalized)], -1)


def encoded(priors, variances, targets):
    targets, size = targets[:, None], priors[:, 2:] - priors[:, :2]
    moves = (targets[..., :2] + targets[..., 2:] - priors[:, :2] - priors[:, 2:]) / 2 / size
    return np.dstack([moves, np.log((targets[..., 2:] - targets[..., :2]) / size)]) / variances


def proposed(scores, deltas, extents, anchors, variances, before, after, limit, size=None):
    found = []
    for own, moves, extent in zip(scores, deltas, extents, strict=True):
        own, moves = own.transpose(1, 2, 0).ravel(), moves.transpose(1, 2, 0).reshape(1, -1, 4)
        boxes = decoded(anchors.reshape(-1, 4), variances.reshape(-1, 4), moves)[0]
        boxes = np.clip(boxes, 0, np.tile(extent[::-1], 2))
        best = [i for i in np.argsort(-own)[:before] if min(boxes[i, 2:] - boxes[i, :2]) >= 1]
        found.append(np.c_[boxes, own][best][greedy(boxes[best], limit, top_k=after)])
    rows = np.concatenate(found) if size is None else padded(np.concatenate(found), size, 0)
    return rows[:, :4], rows[:, 4:], np.array([len(own) for own in found])


def distributed(boxes, lowest, highest, refer_level, refer_scale, rois_num, size=None):
    sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1))
    level = np.clip(np.floor(refer_level + np.log2(sides / refer_scale)), lowest, highest)
    members = [np.flatnonzero(level == k) for k in range(lowest, highest + 1)]
    image = np.repeat(np.arange(len(rois_num)), rois_num)
    counts = [np.bincount(image[own], minlength=len(rois_num)) for own in members]
    order = np.concatenate([own if size is None else padded(own, size, -1) for own in members])
    restore = np.array([np.flatnonzero(order == i) for i in range(len(boxes))])
    levels = [boxes[own] if size is None else padded(boxes[own], size, 0) for own in members]
    return levels, restore, counts


def priors_of_a_2_by_3_map(*_):
    sizes = np.array([[2, 2], [4, 1], [1, 4], [4, 4]]) / 2
    centres = [[[[4 * j + 2, 5 * i + 2.5]] for j in range(3)] for i in range(2)]
    boxes = np.concatenate([centres - sizes, centres + sizes], -1) / [12, 10, 12, 10]
    return boxes, np.broadcast_to([0.1, 0.1, 0.2, 0.2], boxes.shape)


def yolo_corners(t, cell, cells, anchor, ratio, scale=1):
    centre = (cell + scale * expit(t[:2]) - (scale - 1) / 2) / cells
    size = np.exp(t[2:4]) * anchor / cells / ratio
    return np.r_[centre - size / 2, centre + size / 2]


def yolo_boxes(x, extents, anchors, classes, least, ratio, scale_x_y=1, iou_aware=False):
    anchors, cells = np.reshape(anchors, (-1, 2)), np.array(x.shape[:1:-1])
    head = x[:, len(anchors) * iou_aware :].reshape(len(x), len(anchors), -1, *x.shape[2:])
    rows = []
    for n, a, i, j in np.ndindex(*head.shape[:2], *x.shape[2:]):
        t, extent = head[n, a, :, i, j], extents[n, ::-1]
        confidence = math.sqrt(expit(t[4]) * expit(x[n, a, i, j] if iou_aware else t[4]))
        box = yolo_corners(t, [j, i], cells, anchors[a], ratio, scale_x_y) * np.tile(extent, 2)
        box = np.r_[np.maximum(box[:2], 0), np.minimum(box[2:], extent - 1)]
        rows.append(np.r_[box, confidence * expit(t[5:])] * (confidence >= least))
    return np.split(np.reshape(rows, (len(x), -1, 4 + classes)), [4], axis=2)


def yolo_losses(x, truths, labels, anchors, used, classes, limit, ratio, scores):
    def entropy(logit, target):
        return np.sum(np.logaddexp(0, logit) - logit * target)

    anchors, cells = np.reshape(anchors, (-1, 2)), np.array(x.shape[:1:-1])
    losses = np.zeros(len(x))
    for n, head in enumerate(x.reshape(len(x), len(used), -1, *x.shape[2:])):
        weights, corners = {}, []
        for truth, label, score in zip(truths[n], labels[n], scores[n], strict=True):
            centre, size = truth[:2], truth[2:]
            corners.append(np.r_[centre - size / 2, centre + size / 2])
            best = np.argmax(
                [iou(np.r_[0, 0, size * cells * ratio], np.r_[0, 0, a]) for a in anchors]
            )
            if size.all() and best in used:
                j, i = (centre * cells).astype(int)
                t, weights[used.index(best), i, j] = head[used.index(best), :, i, j], score
                growth = abs(t[2:4] - np.log(size * cells * ratio / anchors[best])).sum()
                placing = (entropy(t[:2], centre * cells % 1) + growth) * (2 - size.prod())
                naming = entropy(t[5:], np.where(np.arange(classes) == label, 39 / 40, 1 / 40))
                losses[n] += score * (placing + naming)
        for a, i, j in np.ndindex(len(used), *x.shape[2:]):
            box = yolo_corners(head[a, :, i, j], [j, i], cells, anchors[used[a]], ratio)
            if (a, i, j) in weights:
                losses[n] += weights[a, i, j] * entropy(head[a, 4, i, j], 1)
            elif max(iou(box, truth) for truth in corners) <= limit:
                losses[n] += entropy(head[a, 4, i, j], 0)
    return losses


def pooling(op, *args, ref):
    return Row(op, *args, ref=ref).using(no_grad=[1], dtypes=HALF_AND_DOUBLE)


def eager(op, *args, **kwargs):
    return Row(op, *args, **kwargs).using(skip=["jit"], dtypes=["float64"])


maps, counts, crowd, ranks = draw(2, 2, 4, 5), np.int32([1, 2]), some_boxes(12), draw(12)
regions = np.array([[0.3, 0.8, 4.2, 2.9], [-3.1, 1.2, 2.3, 7.4], [1.1, 2.2, 1.7, 2.8]])
detections = some_boxes(2, 6), positive(2, 3, 6), 0.3, 0.25, 4, 5
rpn = draw(2, 2, 2, 3), draw(2, 8, 2, 3) / 4, np.array([[9.0, 11], [12, 8]])
rpn += some_boxes(2, 3, 2, extent=12), positive(2, 3, 2, 4), 9, 4, 0.4
pyramid, halves = (crowd**2, 2, 4, 3, 8), np.int32([5, 7])
truths = draw(2, 3, 4, low=0.1, high=0.9) * np.array([[1], [1], [0]])
truths[0, :2] = [[0.4, 0.2, 0.55, 0.7], [0.5, 0.3, 0.6, 0.8]]  # these share a prediction
yolo = truths, integers(0, 2, 2, 3), [4, 5, 9, 7, 14, 12], [2, 1], 2, 0.3, 8, positive(2, 3)
maps32, regions32, head32 = maps.astype(f32), regions.astype(f32), draw(2, 14, 2, 2, dtype=f32)
truths32, labels = truths.astype(f32), yolo[1]
ROWS = [
    pooling(ops.roi_align, maps, regions, counts, (2, 3), ref=aligned_bin),
    pooling(ops.roi_align, maps, regions, counts, (1, 2), 0.5, 3, False, ref=aligned_bin).quick(),
    pooling(ops.roi_align, maps, (regions - 2) * 40, counts, (2, 1), ref=aligned_bin).quick(),
    pooling(ops.roi_pool, maps, regions, counts, (2, 4), ref=largest_in_bin),
    pooling(ops.psroi_pool, draw(2, 4, 3, 4), regions, counts, (2, 1), 0.75, ref=own_channel_mean),
    eager(ops.nms, crowd, 0.2, ref=greedy),
    eager(ops.nms, crowd, 0.1, ranks, top_k=2, ref=greedy),
    Row(ops.nms, crowd, 0.2, ranks, integers(0, 3, 12), [0, 2], size=9, ref=greedy),
    eager(ops.matrix_nms, *detections, True, ref=decayed),
    Row(ops.matrix_nms, *detections, size=12, ref=decayed).using(dtypes=HALF_AND_DOUBLE),
    eager(ops.generate_proposals, *rpn, return_rois_num=True, ref=proposed),
    Row(ops.generate_proposals, *rpn, size=10, ref=proposed).using(dtypes=HALF_AND_DOUBLE),
    eager(ops.distribute_fpn_proposals, *pyramid, rois_num=halves, ref=distributed),
    Row(ops.distribute_fpn_proposals, *pyramid, rois_num=halves, size=12, ref=distributed),
    Row(ops.box_coder, crowd[:3], positive(3, 4), crowd[3:5], ref=encoded),
    Row(
        ops.box_coder, crowd[:3], positive(4), draw(2, 3, 4), "decode_center_size", ref=decoded
    ).quick(),
    Row(
        ops.box_coder,
        crowd[:2],
        positive(2, 4),
        draw(2, 3, 4),
        "decode_center_size",
        False,
        1,
        ref=decoded,
    ).quick(),
    Row(
        ops.prior_box,
        draw(1, 1, 2, 3),
        draw(1, 1, 10, 12),
        2,
        [8],
        [4],
        flip=True,
        ref=priors_of_a_2_by_3_map,
    ),
    Row(
        ops.yolo_box,
        draw(1, 14, 2, 3),
        np.int32([[20, 30]]),
        [4, 5, 9, 7],
        2,
        0.4,
        8,
        ref=yolo_boxes,
    ),
    Row(
        ops.yolo_box,
        draw(2, 7, 2, 1),
        np.int32([[9, 7], [5, 8]]),
        [4, 5],
        1,
        0.3,
        4,
        scale_x_y=1.2,
        iou_aware=True,
        ref=yolo_boxes,
    ).quick(),
    Row(ops.yolo_loss, draw(2, 14, 2, 3), *yolo, ref=yolo_losses).using(dtypes=HALF_AND_DOUBLE),
    Refusal(ops.roi_align, maps32, regions32, counts + 1, 2, says="add up to the 3 boxes"),
    Refusal(ops.roi_align, maps32, regions32, counts - 1, 2, says="add up to the 3 boxes"),
    Refusal(ops.roi_align, maps32, regions32, np.int32([3]), 2, says="one count for each image"),
    Refusal(ops.roi_pool, maps32, regions32[:, :3], counts, 2, says="boxes must .* size 4"),
    Refusal(ops.roi_pool, maps32, regions32, counts, 0, says="output_size must"),
    Refusal(ops.psroi_pool, maps32, regions32, counts, 2, says="multiple of 4 channels"),
    Refusal(ops.nms, regions32, 0.5, regions32[0], says=r"scores must have shape \[3\]"),
    Refusal(ops.matrix_nms, regions32[None], maps32[0], 0, 0, 1, 1, says=r"\[1, classes, 3\]"),
    Refusal(ops.generate_proposals, *[maps32] * 5, says="bbox_deltas must have shape"),
    Refusal(ops.distribute_fpn_proposals, regions32, 3, 2, 2, 8, says="max_level must be at least"),
    Refusal(ops.box_coder, regions32, [1.0, 2.0], regions32, says="prior_box_var must have shape"),
    Refusal(
        ops.box_coder, regions32, None, regions32[:, None], "decode_center_size", says="axis 1"
    ),
    Refusal(ops.prior_box, maps32, maps32, [4], [2], says="max_sizes must pair up with and exceed"),
    Refusal(ops.yolo_box, head32, labels[:, :2], [4, 5], 2, 0.5, 8, says="must have 7 channels"),
    Refusal(ops.yolo_loss, head32, truths32, labels + 2, *yolo[2:-1], says=r"gt_label must be in"),
    Refusal(ops.yolo_loss, head32, truths32 + 1, labels, *yolo[2:-1], says="centres in"),
]
test_row = run(ROWS)


def test_aligned_bins_of_a_ramp_are_its_values_at_their_centres():
    ramp = f32(np.add.outer(10 * np.arange(8), np.arange(8)))[None, None]
    y = ops.roi_align(ramp, f32([[1, 2, 7, 5]]), np.int32([1]), (1, 2))
    np.testing.assert_allclose(y.ravel(), [32, 35], rtol=1e-6)


@pytest.mark.parametrize("pool", [ops.roi_align, ops.roi_pool])
def test_padding_boxes_give_zeros_and_unsound_ones_nan(pool):
    boxes = f32([[0, 0, 2, 2], [0, np.nan, 1, 1], [0, 0, 0, 0], [0, 0, 1, 1]])
    y = jax.jit(lambda counts: pool(jnp.ones((1, 1, 4, 4)), boxes, counts, 1))(np.int32([2]))
    np.testing.assert_array_equal(y.ravel(), [1, np.nan, 0, np.nan])


def test_empty_and_vast_boxes_align_to_zero():
    boxes = f32([[2, 2, 2, 2], [3, 3, 1, 1], [-1e9, -1e9, 1e9, 1e9]])
    np.testing.assert_allclose(ops.roi_align(maps32, boxes, counts, (2, 3)), 0, atol=1e-9)


def test_roi_pool_keeps_nan_and_gives_a_tie_to_the_first():
    def pool(x):
        return ops.roi_pool(x, f32([[0, 0, 1, 1]]), np.int32([1]), 1).sum()

    assert jax.grad(pool)(f32([[[[0, 1], [1, 1]]]])).ravel().tolist() == [0, 1, 0, 0]
    assert np.isnan(pool(f32([[[[0, np.nan], [1, 1]]]])))


def test_roi_align_memory_is_that_of_its_inputs_and_outputs():
    def gradient(x, boxes):
        return jax.grad(lambda x: (ops.roi_align(x, boxes, jnp.array([2000]), 7) ** 2).sum())(x)

    x, boxes = (jax.ShapeDtypeStruct(shape, f32) for shape in [(1, 16, 200, 300), (2000, 4)])
    used = jax.jit(gradient).lower(x, boxes).compile().memory_analysis().temp_size_in_bytes
    assert used < 4 * 4 * (x.size + 2000 * 16 * 49)


def test_nms_of_many_boxes_and_of_none():
    copies = np.tile(f32([[0, 0, 1, 1], [2, 2, 3, 3]]), (50_000, 1))
    assert ops.nms(copies).tolist() == [0, 1]
    assert ops.nms(copies[:0]).shape == (0,)
    assert [y.tolist() for y in ops.nms(copies[:0], size=2)] == [[-1, -1], 0]
    assert [y.tolist() for y in ops.nms(copies[:4], size=1)] == [[0], 2]


def test_no_boxes():
    none, zeros = regions32[:0], np.int32([0, 0])
    assert ops.roi_align(maps32, none, zeros, 3).shape == (0, 2, 3, 3)
    assert ops.matrix_nms(none[None], jnp.zeros((1, 2, 0)), 0, 0, 5, 5)[0].shape == (0, 6)
    levels, restore, _ = ops.distribute_fpn_proposals(none, 2, 3, 2, 8, rois_num=zeros)
    assert [y.shape for y in (*levels, restore)] == [(0, 4), (0, 4), (0, 1)]


def test_a_traced_call_without_size_names_the_fix():
    with pytest.raises(TracingError, match="pass size="):
        jax.jit(ops.nms)(regions32)


def test_a_traced_bad_label_poisons_its_image():
    bad = labels + np.int32([[0], [2]])
    losses = jax.jit(lambda labels: ops.yolo_loss(head32, truths32, labels, *yolo[2:-1]))(bad)
    assert np.isnan(losses).tolist() == [False, True]


def test_a_clipped_box_of_overflowing_size_has_no_gradient():
    def corners(x):
        return ops.yolo_box(x, np.int32([[9, 9]]), [1, 1], 1, 0.1, 8)[0].sum()

    assert not jax.grad(corners)(np.full((1, 6, 1, 1), 200, f32)).any()
