"""Resizing, sampling and the ops of detectors."""

from collections.abc import Sequence
from typing import Any

from jaxops.core.checks import require
from jaxops.importers import adapters
from jaxops.importers.graph import Node
from jaxops.importers.rules.creation import size_of
from jaxops.importers.rules.table import Call, Input, call, direct, known, rule

direct("affine_grid grid_sample")
direct("yolo_box", outputs=(0, 1))
direct("yolo_loss", inputs="x gt_box gt_label gt_score")
direct("nms", threshold="iou_threshold")
direct(
    "deformable_conv", "deform_conv2d", "x offset weight mask",
    strides="stride", paddings="padding", dilations="dilation", im2col_step=None,
)  # fmt: skip


@rule("nearest_interp linear_interp bilinear_interp bicubic_interp trilinear_interp")
@rule("interp_antialias")
def interpolate(
    x: Input, size: Input, sizes: Input, factors: Input, *, node: Node, interp_method: str,
    data_format: str = "NCHW", out_d: int = 0, out_h: int = 0, out_w: int = 0,
    scale: Sequence[float] = (), align_corners: bool = True, align_mode: int = 1,
) -> Call:  # fmt: skip
    rank = x.ndim - 2
    require(1 <= rank <= 3, "x", "have 3 to 5 dimensions", x.ndim)
    letters, is_last = ("L", "HW", "DHW")[rank - 1], data_format.endswith("C")
    size, factors = known(sizes or size), known(factors)
    if size is None and factors is None:
        if scale and all(factor > 0 for factor in scale):
            factors = scale[:rank]
        else:
            size = [out_d, out_h, out_w][-rank:]
    factors = factors if size is None else None
    axes = range(1, rank + 1) if is_last else range(2, rank + 2)
    if interp_method == "nearest" and align_corners:
        return call(adapters.nearest_aligned, x, list(axes), size, factors)
    antialias = node.type == "interp_antialias"
    if interp_method == "bilinear" and isinstance(size, list) and not antialias:
        # To a length of 1, Paddle reads the start of the axis and our op its centre.
        for axis, length in zip(axes, size, strict=True):
            x = call("slice", x, [axis], [0], [1]) if type(length) is int and length == 1 else x
    layout = f"N{letters}C" if is_last else f"NC{letters}"
    options = interp_method, align_corners, align_mode, layout
    return call("interpolate", x, size, factors, *options, antialias=antialias)


@rule("roi_align roi_pool psroi_pool")
def pool_regions(
    x: Input, boxes: Input, counts: Input, *, node: Node, pooled_height: int, pooled_width: int,
    spatial_scale: float, output_channels: int = 0, **sampling: Any,
) -> Call:  # fmt: skip
    size = [pooled_height, pooled_width]
    counts = size_of(boxes, 0) if counts is None else counts  # they then belong to one image
    return call(node.type, x, boxes, counts, size, spatial_scale, **sampling)


@rule("box_coder")
def box_coder(
    priors: Input, variances: Input, targets: Input, *,
    code_type: str, box_normalized: bool = True, axis: int = 0, variance: Sequence[float] = (),
) -> Call:  # fmt: skip
    given = (variance or None) if variances is None else variances
    return call("box_coder", priors, given, targets, code_type, box_normalized, axis)


@rule("prior_box")
def prior_box(
    x: Input, image: Input, *, variances: Sequence[float], max_sizes: Sequence[float] = (),
    step_w: float = 0, step_h: float = 0, **options: Any,
) -> Call:  # fmt: skip
    options |= {"variance": variances, "max_sizes": max_sizes or None, "steps": [step_w, step_h]}
    return call("prior_box", x, image, **options).giving(0, 1)


@rule("matrix_nms")
def matrix_nms(boxes: Input, scores: Input, **options: Any) -> Call:
    return call("matrix_nms", boxes, scores, **options, return_index=True).giving(0, 2, 1)


@rule("multiclass_nms3")
def multiclass_nms(
    boxes: Input, scores: Input, counts: Input, *, nms_eta: float = 1, **options: Any
) -> Call:
    require(nms_eta == 1, "nms_eta", "be 1", nms_eta)
    return call(adapters.multiclass_nms, boxes, scores, counts, **options).giving(0, 1, 2)


@rule("generate_proposals")
def generate_proposals(
    scores: Input, deltas: Input, sizes: Input, anchors: Input, variances: Input, **options: Any
) -> Call:
    arrays = scores, deltas, sizes, anchors, variances
    return call("generate_proposals", *arrays, **options, return_rois_num=True).giving(0, 1, 2)


@rule("distribute_fpn_proposals")
def distribute_fpn_proposals(boxes: Input, counts: Input, **options: Any) -> Call:
    levels = call("distribute_fpn_proposals", boxes, **options, rois_num=counts)
    return levels.giving(0, 2) if counts is None else levels.giving(0, 2, 1)
