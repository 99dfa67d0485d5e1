import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from scipy import ndimage

import jaxops as jo
import jaxops.nn.functional as F
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32

deform_conv2d = jo.vision.ops.deform_conv2d


def keys_kernel(d, a):
    d = abs(d)
    return (d <= 1) * (1 - d * d * (a + 3 - (a + 2) * d)) + (1 < d < 2) * a * (d - 1) * (d - 2) ** 2


def resized_line(line, new, step, mode, align_corners, align_mode, antialias):
    n = len(line)
    for i in range(new):
        at = i * step if align_mode else (i + 0.5) * step - 0.5
        at = i * (n - 1) / (new - 1) if align_corners else at
        if antialias:
            gaps = (np.arange(n) - at) / max(step, 1)
            kernel = [
                keys_kernel(d, -0.5) if mode == "bicubic" else max(1 - abs(d), 0) for d in gaps
            ]
            yield np.average(line, weights=kernel)
        elif mode == "nearest":
            yield line[int(i * step)]
        elif mode == "area":
            yield line[i * n // new : -(-(i + 1) * n // new)].mean()
        elif mode == "bicubic":
            yield sum(
                keys_kernel(j - at, -0.75) * line[np.clip(j, 0, n - 1)] for j in range(-3, n + 3)
            )
        else:
            yield np.interp(at, np.arange(n), line)


def resized(
    x, size=None, scale_factor=None, mode="nearest", align_corners=False, align_mode=0,
    data_format="NC", recompute_scale_factor=False, antialias=False,
):  # fmt: skip
    for i in range(x.ndim - 2):
        axis = i + (1 if data_format.endswith("WC") else 2)
        new = size[i] if size else int(x.shape[axis] * scale_factor)
        step = x.shape[axis] / new if size or recompute_scale_factor else 1 / scale_factor
        options = new, step, mode, align_corners, align_mode, antialias
        x = np.apply_along_axis(lambda v, *o: np.array([*resized_line(v, *o)]), axis, x, *options)
    return x


def resize(x, **options):
    """Positions are rounded to float32, so the exact reference holds to about that."""
    return Row(F.interpolate, x, ref=resized, **options).using(rtol=1e-5)


def sampled(x, grid, mode="bilinear", padding_mode="zeros", align_corners=True):
    lengths = np.array(x.shape[2:])
    unit = (grid[..., ::-1] + 1) / 2
    points = np.moveaxis(unit * (lengths - 1) if align_corners else unit * lengths - 0.5, -1, 1)
    reflection = "mirror" if align_corners else "reflect"
    edge = {"zeros": "grid-constant", "border": "nearest", "reflection": reflection}[padding_mode]
    order = int(mode == "bilinear")
    return np.array(
        [
            [ndimage.map_coordinates(plane, own, order=order, mode=edge) for plane in image]
            for image, own in zip(x, points, strict=True)
        ]
    )


def affine(theta, out_shape, align_corners=True):
    ends = [1 if align_corners else 1 - 1 / n for n in out_shape[2:]]
    axes = np.meshgrid(*map(np.linspace, np.negative(ends), ends, out_shape[2:]), indexing="ij")
    return np.einsum("nij,j...->n...i", theta, np.stack([*axes[::-1], np.ones_like(axes[0])]))


def deformed(
    x, offset, weight, bias=0, stride=1, padding=0, dilation=1, deformable_groups=1, mask=None
):
    y = np.zeros((len(x), len(weight), *offset.shape[2:]))
    fields = (len(x), deformable_groups, *weight.shape[2:])
    offset = offset.reshape(*fields, 2, *y.shape[2:])
    mask = np.ones(fields) if mask is None else mask.reshape(*fields, *y.shape[2:])
    origins, groups = np.indices(y.shape[2:]) * stride - padding, x.shape[1] // weight.shape[1]
    for n, f, c, i, j in np.ndindex(len(x), *weight.shape):
        channel = f * groups // len(weight) * weight.shape[1] + c
        tap = n, channel * deformable_groups // x.shape[1], i, j
        points = origins + np.array([i, j])[:, None, None] * dilation + offset[tap]
        seen = ndimage.map_coordinates(x[n, channel], points, order=1, mode="grid-constant")
        y[n, f] += weight[f, c, i, j] * mask[tap] * seen
    return y + np.reshape(bias, (-1, 1, 1))


def in_either_layout(ref):
    def laid_out(x, number, data_format="NCHW"):
        if data_format == "NCHW":
            return ref(x, number)
        return np.moveaxis(ref(np.moveaxis(x, 3, 1), number), 1, 3)

    return laid_out


@in_either_layout
def shuffled(x, r):
    y = np.zeros((len(x), x.shape[1] // r**2, x.shape[2] * r, x.shape[3] * r))
    for i, j in np.ndindex(r, r):
        y[:, :, i::r, j::r] = x[:, i * r + j :: r * r]
    return y


@in_either_layout
def unshuffled(x, r):
    blocks = itertools.product(range(x.shape[1]), range(r), range(r))
    return np.stack([x[:, c, i::r, j::r] for c, i, j in blocks], axis=1)


@in_either_layout
def interleaved(x, groups):
    return x[:, np.argsort(np.arange(x.shape[1]) % (x.shape[1] // groups), kind="stable")]


@in_either_layout
def shifted(x, frames):
    y, quarter = x.copy(), x.shape[1] // 4
    for t in range(len(x)):
        y[t, :quarter] = x[t - 1, :quarter] if t % frames else 0
        y[t, quarter : 2 * quarter] = x[t + 1, quarter : 2 * quarter] if (t + 1) % frames else 0
    return y


image, grid, image32 = draw(2, 2, 3, 4), draw(2, 2, 3, 2), draw(2, 4, 3, 3, dtype=f32)
volume = draw(1, 2, 2, 3, 2)
ROWS = [
    resize(image, size=[5, 3], mode="bilinear"),
    resize(image, size=[7, 3]).quick(),
    resize(image, size=[1, 1], mode="bilinear").quick(),
    resize(image, scale_factor=1.7, mode="bicubic").quick(),
    resize(image, size=[2, 6], mode="bicubic", align_corners=True).quick(),
    resize(image, scale_factor=1.7, mode="bilinear", recompute_scale_factor=True).quick(),
    resize(draw(1, 1, 9, 4), size=[4, 5], mode="bilinear", antialias=True).quick(),
    resize(
        draw(1, 7, 5, 2), size=[2, 3], mode="bicubic", antialias=True, data_format="NHWC"
    ).quick(),
    resize(draw(1, 5, 2), size=[8], mode="linear", align_mode=1, data_format="NWC").quick(),
    resize(draw(1, 1, 2, 3, 2), scale_factor=1.5, mode="trilinear").quick(),
    resize(draw(1, 5, 71, 1), size=[3, 2], mode="area", data_format="NHWC").quick(),
    Row(F.grid_sample, image, grid, ref=sampled),
    Row(F.grid_sample, image, grid, padding_mode="border", ref=sampled).quick(),
    Row(F.grid_sample, image, 3 * grid, padding_mode="reflection", ref=sampled).quick(),
    Row(F.grid_sample, image, 3 * grid, "nearest", "reflection", False, ref=sampled).quick(),
    Row(F.grid_sample, volume, draw(1, 2, 1, 2, 3) / 2, align_corners=False, ref=sampled).quick(),
    Row(F.affine_grid, draw(2, 2, 3), [2, 1, 3, 4], ref=affine),
    Row(F.affine_grid, draw(1, 3, 4), [1, 1, 2, 1, 3], False, ref=affine).quick(),
    Row(
        deform_conv2d,
        draw(1, 2, 3, 3),
        draw(1, 4, 3, 2),
        draw(2, 2, 1, 2),
        draw(2),
        mask=draw(1, 2, 3, 2),
        ref=deformed,
    ),
    Row(
        deform_conv2d,
        draw(2, 6, 3, 4),
        draw(2, 12, 2, 3),
        draw(4, 3, 2, 1),
        stride=2,
        padding=1,
        dilation=2,
        deformable_groups=3,
        groups=2,
        ref=deformed,
    ).quick(),
    Row(F.pixel_shuffle, draw(1, 8, 2, 3), 2, ref=shuffled),
    Row(F.pixel_shuffle, draw(1, 2, 3, 8), 2, "NHWC", ref=shuffled).quick(),
    Row(F.pixel_unshuffle, draw(1, 2, 4, 6), 2, ref=unshuffled),
    Row(F.pixel_unshuffle, draw(1, 4, 6, 2), 2, "NHWC", ref=unshuffled).quick(),
    Row(F.channel_shuffle, draw(2, 6, 1, 2), 2, ref=interleaved),
    Row(F.channel_shuffle, draw(2, 1, 2, 6), 3, "NHWC", ref=interleaved).quick(),
    Row(F.temporal_shift, draw(6, 4, 1, 2), 3, ref=shifted),
    Row(F.temporal_shift, draw(4, 1, 2, 4), 2, data_format="NHWC", ref=shifted).quick(),
    Refusal(F.interpolate, image32, says="exactly one of size and scale_factor"),
    Refusal(F.interpolate, image32, [2], says="size must hold 2 lengths"),
    Refusal(F.interpolate, image32, [2, 0], says="size must hold integers of at least 1"),
    Refusal(F.interpolate, image32, scale_factor=0.1, says="scale_factor must .* at least one"),
    Refusal(F.interpolate, image32, 2, mode="linear", says="must have 3 dimensions"),
    Refusal(F.interpolate, image32, 2, align_corners=True, says="align_corners must be off"),
    Refusal(F.interpolate, image32, 2, antialias=True, says="to antialias"),
    Refusal(F.interpolate, image32, 2, data_format="NCW", says="data_format must be one of"),
    Refusal(F.grid_sample, image32, image32, says=r"grid must have shape \[2, size, size, 2\]"),
    Refusal(F.grid_sample, image32, image32, "bicubic", says="mode must be one of"),
    Refusal(F.affine_grid, image32[0], [1, 1, 2, 2, 2], says="theta must have shape"),
    Refusal(F.affine_grid, image32[0, :, :2], [2, 2], says="out_shape must hold 4 sizes"),
    Refusal(deform_conv2d, image32, image32, image32, says=r"offset must have shape \[2, 18, 1, 1"),
    Refusal(F.pixel_shuffle, image32, 3, says="square that divides 4 channels"),
    Refusal(F.pixel_unshuffle, image32, 2, says="divide the height 3"),
    Refusal(F.channel_shuffle, image32, 3, says="groups must divide the 4 channels"),
    Refusal(F.temporal_shift, image32, 3, says="seg_num must divide the 2 frames"),
    Refusal(F.temporal_shift, image32, 2, 0.6, says="shift_ratio must be in"),
]
test_row = run(ROWS)


@pytest.mark.parametrize(
    ("options", "want"),
    [
        ({"size": [1, 2]}, [1, 9]),
        ({"size": [1, 3], "mode": "bilinear", "align_corners": True}, [1, 6, 27]),
        ({"size": [1, 2], "mode": "bicubic"}, [(-3 + 19 + 57 - 27) / 32, (-9 + 171 + 432) / 32]),
    ],
)
def test_resize_conventions_that_differ_from_jax_image(options, want):
    y = F.upsample(jnp.array([[[[1.0, 3, 9, 27]]]]), **options)
    np.testing.assert_allclose(y.ravel(), want, rtol=1e-6)


def test_an_infinity_reaches_only_the_outputs_that_read_it():
    x = jnp.zeros((1, 1, 7)).at[0, 0, 0].set(np.inf)
    y, pullback = jax.vjp(lambda x: F.interpolate(x, 10, mode="linear"), x)
    assert y.ravel().tolist() == [np.inf] * 2 + [0] * 8
    assert pullback(y.at[..., 1].set(0))[0].ravel().tolist() == [np.inf] + [0] * 6


def test_resized_dtypes():
    white = F.interpolate(np.full((1, 1, 5, 5), 255, np.uint8), [13, 17], mode="bilinear")
    assert white.dtype == np.uint8 and (white == 255).all()
    labels = np.array([[[2**30 + 1, 3]]], np.int32)
    assert F.interpolate(labels, 3).tolist() == [[[2**30 + 1, 2**30 + 1, 3]]]
    assert F.interpolate(np.complex64([[[0, 2j]]]), 1, mode="linear").item() == 1j


def test_a_long_signal_keeps_its_positions():
    y = F.interpolate(np.arange(100_001, dtype=f32)[None, None] % 2, 300_001, None, "linear", True)
    np.testing.assert_allclose(y[0, 0, -4:], [1, 2 / 3, 1 / 3, 0], atol=1e-6)


def test_pytorch_argument_order():
    options = {"mode": "bilinear", "recompute_scale_factor": True, "antialias": True}
    want = F.interpolate(input=image32, scale_factor=0.7, **options)
    assert (F.interpolate(image32, None, 0.7, "bilinear", False, True, True) == want).all()


def test_points_far_outside_read_the_padding_and_nan_stays_nan():
    x = jnp.array([[[[np.inf, 2.0]]]])
    points = jnp.array([[[[-1e30, 0], [np.inf, 0], [np.nan, 0]]]])
    for mode in ("bilinear", "nearest"):
        np.testing.assert_array_equal(F.grid_sample(x, points, mode).ravel(), [0, 0, np.nan])


def test_the_border_is_flat_beyond_the_last_pixel():
    x, last = jnp.array([[[[1.0, 2.0]]]]), jnp.array([[[[1.0, 0.0]]]])
    assert not jax.grad(lambda at: F.grid_sample(x, at, padding_mode="border").sum())(last).any()


def test_an_aligned_grid_of_one_pixel_lies_at_the_centre():
    assert F.affine_grid(jnp.eye(2, 3)[None], [1, 1, 1, 1]).tolist() == [[[[0, 0]]]]


def test_empty_batches():
    x = image32[:0]
    assert F.interpolate(x, 5, mode="bicubic").shape == (0, 4, 5, 5)
    assert F.grid_sample(x, jnp.zeros((0, 1, 2, 2))).shape == (0, 4, 1, 2)
    assert deform_conv2d(x, jnp.zeros((0, 18, 1, 1)), image32).shape == (0, 2, 1, 1)
    assert F.pixel_shuffle(x, 2).shape == (0, 1, 6, 6)
    assert F.temporal_shift(x, 2).shape == x.shape


def test_gradients_under_shard_map():
    def loss(x, points, boxes):
        y = F.interpolate(F.grid_sample(x, points), [5, 7], mode="bicubic")
        return (jo.vision.ops.roi_align(y, boxes, np.int32([1, 1]), 2) ** 2).sum(keepdims=True)

    whole, split = PartitionSpec(), PartitionSpec("batch")
    mesh = Mesh(jax.devices()[:1], ["batch"])
    sharded = jax.shard_map(loss, mesh=mesh, in_specs=(whole, split, split), out_specs=split)
    inputs = image32, grid.astype(f32), f32([[0, 0, 3, 4], [1, 2, 5, 4]])
    got, want = (jax.jit(jax.grad(lambda *a, f=f: f(*a).sum()))(*inputs) for f in (sharded, loss))
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)
