import numpy as np
import pytest

from tests.parity.oracle import agree
from tests.samples import integers

f32 = np.float32


@pytest.fixture
def rng():
    return np.random.default_rng(integers(0, 2**31, 1))


def pick(rng, *options):
    return options[rng.integers(len(options))]


def sizes(rng, count, low=2, high=9):
    return rng.integers(low, high, count).tolist()


def boxes(rng, *shape, extent=10):
    return np.sort(rng.uniform(0, extent, (*shape, 2, 2)), axis=-2).reshape(*shape, 4)


@pytest.mark.parametrize(
    ("mode", "letters"),
    [
        ("nearest", "HW"),
        ("linear", "W"),
        ("bilinear", "HW"),
        ("bicubic", "HW"),
        ("trilinear", "DHW"),
    ],
)
def test_interpolate(rng, mode, letters):
    rank = len(letters)
    by_scale = {"scale_factor": rng.uniform(0.7, 3, rank).tolist()}
    for target in ({"size": sizes(rng, rank, 2, 14)}, by_scale):
        agree(
            "nn.functional.interpolate",
            rng.normal(size=sizes(rng, rank + 2, 3, 7)),
            mode=mode,
            align_corners=mode != "nearest" and pick(rng, False, False, True),
            align_mode=pick(rng, 0, 0, 1),
            antialias=mode.startswith("bi") and pick(rng, False, True),
            data_format=pick(rng, f"NC{letters}", f"N{letters}C"),
            tolerance=2e-6,  # Paddle's gradient rounds its positions in yet another way
            **target,
        )


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
def test_grid_sample(rng, padding_mode):
    rank = pick(rng, 2, 3)
    x, grid = rng.normal(size=(2, 3, *sizes(rng, rank))), rng.normal(size=(2, *[3] * rank, rank))
    options = pick(rng, "bilinear", "bilinear", "nearest"), padding_mode, pick(rng, False, True)
    agree("nn.functional.grid_sample", x, 1.5 * grid, *options)


def test_affine_grid(rng):
    rank = pick(rng, 2, 3)
    theta, shape = rng.normal(size=(2, rank, rank + 1)), [2, 1, *sizes(rng, rank)]
    agree("nn.functional.affine_grid", theta, shape, pick(rng, False, True))


@pytest.mark.parametrize(
    "op", ["pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "temporal_shift"]
)
def test_shuffles(rng, op):
    options = {"shift_ratio": pick(rng, 0.1, 0.35, 0.45)} if op == "temporal_shift" else {}
    x, layout = rng.normal(size=(4, 20, 2, 8)), pick(rng, "NCHW", "NHWC")
    agree(f"nn.functional.{op}", x, 2, data_format=layout, **options)


@pytest.mark.parametrize("spread", [0, 2])
def test_deform_conv2d(rng, spread):
    """Offsets of 0 put every tap on a kink."""
    groups, fields, stride = sizes(rng, 3, 1, 3)
    x, weight = rng.normal(size=(2, 4, 5, 5)), rng.normal(size=(6, 4 // groups, 3, 3))
    mask = rng.normal(size=(2, 9 * fields, *[4 // stride + 1] * 2))
    offset = spread * rng.normal(size=(2, 18 * fields, *mask.shape[2:]))
    options = None, stride, 1, 1, fields, groups, pick(rng, None, mask)
    agree("vision.ops.deform_conv2d", x, offset, weight, *options)


@pytest.mark.parametrize("op", ["roi_align", "roi_pool", "psroi_pool"])
def test_region_pooling(rng, op):
    bins, dtype = tuple(sizes(rng, 2, 1, 8)), pick(rng, f32, np.float64)
    x = rng.normal(size=(3, 2 * bins[0] * bins[1], 12, 15)).astype(dtype)
    # Paddle's gradient of roi_align is wrong for a box under one pixel wide.
    regions = boxes(rng, 30, extent=20) - [3, 3, 1, 1]
    regions, counts = np.r_[regions, regions.round()].astype(dtype), np.int32([25, 0, 35])
    options = (pick(rng, -1, 2), pick(rng, False, True)) if op == "roi_align" else ()
    agree(f"vision.ops.{op}", x, regions, counts, bins, pick(rng, 1.0, 0.5), *options)


def test_nms(rng):
    crowd, scores, labels = f32(boxes(rng, 50)), f32(rng.normal(size=50)), rng.integers(0, 4, 50)
    for options in ([], [scores], [scores, labels, [0, 1, 3], pick(rng, None, 7)]):
        agree("vision.ops.nms", crowd, rng.uniform(0.1, 0.6), *options)


def test_matrix_nms(rng):
    agree(
        "vision.ops.matrix_nms",
        f32(boxes(rng, 2, 30)),
        f32(rng.uniform(size=(2, 3, 30))),
        *(0.3, pick(rng, 0.0, 0.4), pick(rng, -1, 10), pick(rng, -1, 15)),
        use_gaussian=pick(rng, False, True),
        background_label=pick(rng, -1, 1),
        normalized=pick(rng, False, True),
        return_index=True,
        grad=False,
    )


def test_generate_proposals(rng):
    scores, deltas = f32(rng.normal(size=(3, 3, 4, 5))), f32(rng.normal(size=(3, 12, 4, 5)))
    anchors, variances = f32(boxes(rng, 4, 5, 3, extent=30)), f32(rng.uniform(size=(4, 5, 3, 4)))
    agree(
        "vision.ops.generate_proposals",
        *(scores, deltas, f32([[20, 30], [0.5, 0.5], [25, 15]]), anchors, variances),
        *(pick(rng, -1, 40), pick(rng, 10, 100), pick(rng, 0.3, 0.8), pick(rng, 0.1, 3.0)),
        eta=pick(rng, 1.0, 0.9),
        pixel_offset=pick(rng, False, True),
        return_rois_num=True,
        grad=False,
    )


def test_distribute_fpn_proposals(rng):
    regions, options = f32(boxes(rng, 40, extent=900)), (pick(rng, False, True), np.int32([15, 25]))
    agree("vision.ops.distribute_fpn_proposals", regions, 2, 5, 4, 224, *options, grad=False)


def test_box_coder(rng):
    priors, normalized = f32(boxes(rng, 5)), pick(rng, False, True)
    variances = pick(rng, f32(rng.uniform(0.1, 1, (5, 4))), [0.1, 0.2, 0.3, 0.4])
    for code, targets in (("encode", boxes(rng, 3)), ("decode", rng.normal(size=(5, 5, 4)))):
        options = f"{code}_center_size", normalized, pick(rng, 0, 1)
        agree("vision.ops.box_coder", priors, variances, f32(targets), *options, grad=False)


def test_prior_box(rng):
    agree(
        "vision.ops.prior_box",
        *(np.zeros((1, 2, *sizes(rng, 2)), f32), np.zeros((1, 3, 30, 40), f32)),
        *([4.0, 9.0], pick(rng, None, [8.0, 20.0]), [2.0, 1.0, 0.5, 3.0]),
        flip=pick(rng, False, True),
        clip=pick(rng, False, True),
        steps=pick(rng, [0.0, 3.0], [4.0, 6.0]),
        offset=rng.uniform(),
        min_max_aspect_ratios_order=pick(rng, False, True),
        grad=False,
    )


def test_yolo_box(rng):
    iou_aware = pick(rng, False, True)
    x, extents = f32(rng.normal(size=(2, 16 + 2 * iou_aware, 3, 4))), np.int32([[60, 90], [75, 40]])
    options = 3, 0.4, 16, pick(rng, False, True), None, pick(rng, 1.0, 1.2), iou_aware, 0.3
    agree("vision.ops.yolo_box", x, extents, [10, 13, 30, 20], *options, grad=False)


def test_yolo_loss(rng):
    # One box to a cell: where two share a prediction, Paddle's gradient counts only the last.
    centres = (np.array([*np.ndindex(3, 3)]) + rng.uniform(size=(2, 9, 2))) / 3
    truths = np.dstack(
        [centres, rng.uniform(0.05, 0.95, (2, 9, 2)) * rng.integers(0, 2, (2, 9, 1))]
    )
    agree(
        "vision.ops.yolo_loss",
        *(rng.normal(size=(2, 16, 3, 3)), truths, np.int32(rng.integers(0, 3, (2, 9)))),
        *([5, 7, 12, 9, 20, 18], [2, 1], 3, 0.3, 8, pick(rng, None, rng.uniform(size=(2, 9)))),
        use_label_smooth=pick(rng, False, True),
        scale_x_y=pick(rng, 1.0, 1.25),
    )
