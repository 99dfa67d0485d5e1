"""Non-maximum suppression. Each loop compares one box with all others, so memory is linear."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Scalar, op
from jaxops.core.checks import as_int, as_ints, as_scalar, require, require_real, require_shape
from jaxops.core.meshes import varying_like
from jaxops.core.promotion import inexact_dtype, widen
from jaxops.core.staging import known
from jaxops.ops.nonzero import lacks_size
from jaxops.ops.vision.boxes import overlap, require_boxes
from jaxops.ops.vision.ragged import join


def suppress(
    boxes: Array,
    is_candidate: Array,
    threshold: Array,
    limit: int,
    *,
    groups: Array | None = None,
    eta: float = 1.0,
    inclusive: bool = False,
) -> tuple[Array, Array]:
    """Keep, in order, up to ``limit`` boxes that overlap no kept one by more than the threshold.

    Returns their positions, padded with ``len(boxes)``, and their count. A box only suppresses
    its own group. Each kept box multiplies a threshold above 0.5 by ``eta``.
    """
    n, corners = len(boxes), list(boxes.T)
    position = jnp.arange(n, dtype=np.int32)

    def first(allowed: Array) -> Array:
        return jnp.where(allowed & is_candidate, position, n).min()

    def keep(state: Any) -> Any:
        kept, count, box, worst, threshold = state
        overlaps = overlap(boxes[box], corners, inclusive)
        if groups is not None:
            overlaps = jnp.where(groups == groups[box], overlaps, -np.inf)
        if eta < 1:
            threshold = jnp.where(threshold > 0.5, threshold * eta, threshold)
        worst = jnp.where(overlaps > worst, overlaps, worst)
        following = first((position > box) & ~(worst > threshold))
        return kept.at[count].set(box), count + 1, following, worst, threshold

    box = first(is_candidate)
    kept, worst = jnp.full_like(box, n, shape=limit), jnp.full_like(corners[0], -np.inf)
    start = (kept, jnp.zeros_like(box), box, worst, threshold)
    kept, count, *_ = lax.while_loop(
        lambda s: (s[2] < n) & (s[1] < limit), keep, varying_like(start)
    )
    return kept, count


@functools.partial(jax.jit, static_argnames=["categories", "limit"])
def _nms(
    boxes: Array, scores: Array | None, groups: Array | None, length: Any, threshold: Any,
    categories: tuple[int, ...] | None, limit: int,
) -> tuple[Array, Array]:  # fmt: skip
    """Suppression among the first ``length`` boxes: indices padded with -1, and their count."""
    boxes, order = widen(boxes, inexact_dtype(boxes)), jnp.arange(len(boxes), dtype=np.int32)
    threshold = as_scalar(threshold, "iou_threshold", boxes.dtype)
    if scores is not None:
        order = lax.top_k(scores, len(scores))[1]
    is_candidate = order < length
    if groups is not None:
        groups = groups[order]
        if categories is not None:
            is_candidate &= jnp.isin(groups, jnp.array(categories, int))
    kept, count = suppress(boxes[order], is_candidate, threshold, limit, groups=groups)
    return order.at[kept].get(mode="fill", fill_value=-1), count


@op(namespace="vision.ops", differentiable=False, dynamic=lacks_size)
def nms(
    boxes: Array,
    iou_threshold: Scalar = 0.3,
    scores: Array | None = None,
    category_idxs: Array | None = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
    *,
    size: int | None = None,
) -> Array | tuple[Array, Array]:
    """Indices of the boxes that no better, kept box overlaps by more than ``iou_threshold``.

    Boxes rank by ``scores``, else by position, and come out best first, at most ``top_k`` of them.
    With ``category_idxs`` a box only suppresses its own category, and those that ``categories``
    does not list are dropped. With ``size`` it works under ``jit``, and returns that many indices,
    padded with -1, and the true count.

    >>> boxes = jnp.array([[0.0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 6, 6]])
    >>> jaxops.vision.ops.nms(boxes, 0.5, jnp.array([0.2, 0.9, 0.5])).tolist()
    [1, 2]
    """
    require_boxes(boxes, "boxes")
    require_real(boxes=boxes, scores=scores, category_idxs=category_idxs)
    require_shape(scores, "scores", [len(boxes)], "one for each box")
    require_shape(category_idxs, "category_idxs", [len(boxes)], "one for each box")
    listed = None if categories is None else as_ints(categories, "categories")
    n, dtype = len(boxes), dtypes.available(dtypes.int64)
    most = n if top_k is None else as_int(top_k, "top_k", 0)
    operands = {"boxes": boxes, "scores": scores, "category_idxs": category_idxs}
    # Eager calls see a new count of boxes each time; padding lets them share compiled code.
    length = max(n, 1) if size is not None else 1 << max(n - 1, 63).bit_length()

    def padded(argument: str, x: Array | None) -> Any:
        if x is None:
            return None
        x, widths = lax.stop_gradient(x), [(0, length - n)] + [(0, 0)] * (x.ndim - 1)
        return np.pad(known(x, argument), widths) if size is None else jnp.pad(x, widths)

    limit = length if top_k is None else max(min(most, length), 1)
    threshold = lax.stop_gradient(iou_threshold)
    arrays = (padded(argument, x) for argument, x in operands.items())
    kept, count = _nms(*arrays, n, threshold, listed, limit)
    if size is None:
        return jax.device_put(known(kept, "iou_threshold")[: min(int(count), most)].astype(dtype))
    count = jnp.minimum(count, most)
    return join([kept[None].astype(dtype)], count[None], size, -1, "boxes")[0], count.astype(dtype)


def _decays(boxes: Array, count: Array, sigma: Array | None, inclusive: bool) -> Array:
    """The factor on the score of each of the first ``count`` boxes, which come best first."""
    corners, position = list(boxes.T), jnp.arange(len(boxes), dtype=np.int32)

    def press(box: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        worst, decays = state
        overlaps, own = overlap(boxes[box], corners, inclusive), worst[box]
        if sigma is None:
            decay = (1 - overlaps) / (1 - own)
        else:
            decay = jnp.exp((own * own - overlaps * overlaps) * sigma)
        is_later = position > box
        return (
            jnp.where(is_later & (overlaps > worst), overlaps, worst),
            jnp.where(is_later & (decay < decays), decay, decays),
        )

    start = jnp.zeros_like(corners[0]), jnp.ones_like(corners[0])
    decays: Array = lax.fori_loop(np.int32(0), count, press, start)[1]
    return decays


def _at_most(limit: Any, argument: str, length: int) -> int:
    """A limit on how many of ``length`` things to keep. A negative one means all."""
    limit = as_int(limit, argument)
    return length if limit < 0 else min(limit, length)


@functools.partial(jax.jit, static_argnums=(5, 6, 7, 8))
def _matrix_nms(
    bboxes: Array, scores: Array, score_threshold: Any, post_threshold: Any, sigma: Any,
    per_class: int, per_image: int, background: int, inclusive: bool,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """For each image its padded detections, their indices and their count."""
    dtype = inexact_dtype(bboxes, scores)
    bboxes, scores = widen(bboxes, dtype), widen(scores, dtype)
    score_threshold = as_scalar(score_threshold, "score_threshold", scores.dtype)
    post_threshold = as_scalar(post_threshold, "post_threshold", scores.dtype)
    sigma = None if sigma is None else as_scalar(sigma, "gaussian_sigma", scores.dtype)
    images, classes, length = scores.shape
    is_candidate = (scores > score_threshold) & (np.arange(classes) != background)[:, None]
    best, index = lax.top_k(jnp.where(is_candidate, scores, -np.inf), per_class)
    index += jnp.arange(images, dtype=np.int32)[:, None, None] * length
    boxes, is_candidate = bboxes.reshape(-1, 4), best > -np.inf
    count = is_candidate.sum(-1, dtype=np.int32).max()
    decays = jax.vmap(jax.vmap(lambda own: _decays(own, count, sigma, inclusive)))(boxes[index])
    is_kept = is_candidate & (best * decays > post_threshold)
    best, chosen = lax.top_k(
        jnp.where(is_kept, best * decays, -np.inf).reshape(images, -1), per_image
    )
    index = jnp.take_along_axis(index.reshape(images, -1), chosen, axis=1)
    rows = jnp.dstack([(chosen // per_class).astype(best.dtype), best, boxes[index]])
    return rows.astype(dtype), index[..., None], (best > -np.inf).sum(1, dtype=np.int32)


@op(namespace="vision.ops", differentiable=False, dynamic=lacks_size)
def matrix_nms(
    bboxes: Array,
    scores: Array,
    score_threshold: Scalar,
    post_threshold: Scalar,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: Scalar = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    return_rois_num: bool = True,
    *,
    size: int | None = None,
) -> tuple[Array, Array | None, Array | None]:
    """Soft suppression of ``bboxes[N, M, 4]`` with ``scores[N, classes, M]``, as in SOLOv2.

    Each class but ``background_label`` takes its ``nms_top_k`` best above ``score_threshold``.
    A score is multiplied by the least ``f(iou) / f(worst)`` over the better boxes, where ``worst``
    is that box's own largest overlap with a better one, and ``f(u)`` is ``1 - u`` or
    ``exp(-gaussian_sigma * u * u)``. Each image keeps its ``keep_top_k`` best above
    ``post_threshold``. A limit of -1 means all.

    Returns rows of ``(class, score, x1, y1, x2, y2)``, the count for each image, and each row's
    index among the ``N * M`` boxes; the last two are ``None`` unless asked for. With ``size`` it
    works under ``jit``: there are that many rows, padded with -1, and the true counts.

    >>> boxes, scores = jnp.array([[[0.0, 0, 4, 4], [0, 0, 4, 2]]]), jnp.array([[[1.0, 0.5]]])
    >>> out, *_ = jaxops.vision.ops.matrix_nms(boxes, scores, 0, 0, -1, -1, background_label=-1)
    >>> out[:, 1].tolist()
    [1.0, 0.25]
    """
    require_boxes(bboxes, "bboxes", 3)
    require_real(bboxes=bboxes, scores=scores)
    images, length = bboxes.shape[:2]
    fits = scores.ndim == 3 and scores.shape[::2] == (images, length)
    require(fits, "scores", f"have shape [{images}, classes, {length}]", list(scores.shape))
    per_class = _at_most(nms_top_k, "nms_top_k", length)
    per_image = _at_most(keep_top_k, "keep_top_k", per_class * scores.shape[1])
    background = as_int(background_label, "background_label")
    if images and per_image:
        sigma = gaussian_sigma if use_gaussian else None
        operands = lax.stop_gradient((bboxes, scores, score_threshold, post_threshold, sigma))
        *blocks, counts = _matrix_nms(*operands, per_class, per_image, background, not normalized)
    else:
        rows = jnp.zeros((images, 0, 6), inexact_dtype(bboxes, scores))
        blocks, counts = [rows, jnp.zeros((images, 0, 1), np.int32)], jnp.zeros(images, np.int32)
    rows, index = join(blocks, counts, size, -1, "bboxes and scores")
    has_counts = return_rois_num or size is not None
    return rows, counts if has_counts else None, index if return_index else None
