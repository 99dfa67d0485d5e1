import jax
import numpy as np
import pytest

import jaxops.nn.functional as F
from tests.ops.sliding import channels_last, windows
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32, f64


def conv(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1):
    seen = windows(x, w.shape[2:], stride, padding, dilation)
    seen = seen.reshape(len(x), groups, -1, *seen.shape[2:])
    y = np.einsum("ngc...t,gfct->ngf...", seen, w.reshape(groups, len(w) // groups, w.shape[1], -1))
    y = y.reshape(len(x), len(w), *y.shape[3:])
    return y if bias is None else y + bias.reshape(-1, *[1] * (x.ndim - 2))


def transposed(x, w, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    """Each input element stamps the filters onto the output."""
    counts, size = np.array(x.shape[2:]), np.array(w.shape[2:])
    full = (counts - 1) * stride + (size - 1) * dilation + 1 + output_padding
    y = np.zeros((len(x), groups, w.shape[1], *full))
    x, w = x.reshape(len(x), groups, -1, *counts), w.reshape(groups, -1, *w.shape[1:])
    for tap in np.ndindex(*size):
        places = np.ix_(
            *(t * dilation + np.arange(n) * stride for t, n in zip(tap, counts, strict=True))
        )
        y[..., *places] += np.einsum("ngc...,gcf->ngf...", x, w[..., *tap])
    y = y.reshape(len(x), -1, *full)[..., *(slice(padding, n - padding) for n in full)]
    return y if bias is None else y + bias.reshape(-1, *[1] * len(full))


def unfold(x, size, stride, padding=0, dilation=1):
    seen = np.moveaxis(windows(x, size, stride, padding, dilation), -1, 2)
    return seen.reshape(len(x), x.shape[1] * seen.shape[2], -1)


def fold(columns, plane, *window):
    shape = (len(columns), columns.shape[1] // np.broadcast_to(window[0], 2).prod(), *plane)
    places = unfold(np.arange(1, np.prod(shape) + 1).reshape(shape), *window)
    return np.bincount(places.ravel(), columns.ravel(), np.prod(shape) + 1)[1:].reshape(shape)


def both_layouts(filters, channels, size, *options):
    groups = options[3]
    x, w = draw(2, channels * groups, 7, 6), draw(filters, channels, *size)
    yield Row(F.conv2d, x, w, None, *options, ref=conv).using(
        dtypes=[f64], skip=["tensor", "program"]
    )
    last = np.moveaxis(x, 1, -1)
    yield Row(
        F.conv2d, last, w, None, *options, data_format="NHWC", ref=channels_last(conv)
    ).quick()


x32, w32 = draw(1, 4, 5, 5, dtype=f32), draw(2, 4, 3, 3, dtype=f32)

ROWS = [
    Row(F.conv1d, draw(2, 3, 7), draw(4, 3, 3), draw(4), 2, 1, ref=conv),
    Row(F.conv2d, draw(2, 3, 5, 6), draw(4, 3, 3, 2), draw(4), 1, 1, ref=conv),
    Row(F.conv2d, draw(2, 3, 5, 6), draw(3, 1, 3, 3), draw(3), 2, 1, 1, 3, ref=conv),
    Row(F.conv3d, draw(1, 2, 4, 4, 3), draw(2, 2, 2, 3, 1), ref=conv),
    *both_layouts(4, 3, (3, 3), 2, [0, 1, 2, 1], [1, 2], 1),
    *both_layouts(4, 3, (1, 1), [2, 1], 1, 1, 1),
    *both_layouts(6, 1, (3, 2), [2, 3], [2, 1], [2, 1], 3),
    *both_layouts(4, 2, (2, 3), 1, 1, 1, 2),
    Row(
        F.conv2d,
        draw(1, 2, 6, 5),
        draw(2, 2, 3, 2),
        None,
        2,
        "SAME",
        ref=lambda x, w, *_: conv(x, w, None, 2, [0, 1, 0, 1]),
    ).quick(),
    Row(
        F.conv1d,
        draw(1, 1, 6),
        draw(1, 1, 3),
        padding="SAME",
        dilation=2,
        ref=lambda x, w: conv(x, w, None, 1, 2, 2),
    ).quick(),
    Row(F.conv1d_transpose, draw(2, 2, 3), draw(2, 1, 3), None, 2, 1, 1, 2, ref=transposed).quick(),
    Row(F.conv2d_transpose, draw(2, 3, 3, 2), draw(3, 2, 3, 2), draw(2), 2, 1, 1, ref=transposed),
    Row(
        F.conv2d_transpose,
        draw(1, 4, 3, 2),
        draw(4, 2, 2, 2),
        output_padding=2,
        dilation=3,
        groups=2,
        ref=transposed,
    ).quick(),
    Row(
        F.conv3d_transpose, draw(1, 2, 2, 2, 2), draw(2, 2, 2, 3, 1), None, 2, ref=transposed
    ).quick(),
    Row(F.unfold, draw(2, 2, 5, 4), [3, 2], [2, 1], 1, [1, 2], ref=unfold),
    Row(F.unfold, draw(1, 1, 13, 12), 12, 1, ref=unfold).quick(),
    Row(F.fold, draw(2, 12, 12), [5, 4], [3, 2], [2, 1], 1, [1, 2], ref=fold),
    Row(
        F.fold,
        draw(1, 4, 2),
        [2, 2],
        2,
        1,
        [0, 1, 0, 0],
        ref=lambda x, *_: fold(x, [2, 2], 2, 1, [0, 0, 1, 0]),
    ).quick(),
    Refusal(F.conv2d_transpose, x32, w32, says=r"weight must have shape \[4, 4, 3, 3\]"),
    Refusal(F.conv2d_transpose, x32[:, :2], w32, output_padding=1, says="output_padding must be"),
    Refusal(F.conv2d_transpose, x32[:, :2], w32, output_size=8, says=r"must be \[7, 7\], or more"),
    Refusal(F.conv2d_transpose, x32[:, :2], w32, padding=4, says="padding must leave some output"),
    Refusal(F.unfold, x32, 2, paddings=[1, 1, 1], says="paddings must be 1, 2 or 4 integers"),
    Refusal(F.fold, x32[0], 4, 2, says=r"x must have shape \[batch, channels \* 4, 9\]"),
    Refusal(F.conv2d, x32, w32[:, :3], says=r"weight must have shape \[2, 4, 3, 3\]"),
    Refusal(F.conv2d, x32, w32, groups=3, says="groups must divide"),
    Refusal(F.conv2d, x32, w32, dilation=3, says="x must be large enough"),
    Refusal(F.conv2d, x32, w32, stride=0, says="stride must hold integers of at least 1"),
    Refusal(F.conv2d, x32, w32, padding="FULL", says="padding must be one of"),
]
test_row = run(ROWS)


def test_an_empty_batch():
    assert F.conv2d(x32[:0], w32).shape == (0, 2, 3, 3)
    assert F.conv2d_transpose(x32[:0, :2], w32).shape == (0, 4, 7, 7)
    assert F.fold(F.unfold(x32[:0], 2), 5, 2).shape == (0, 4, 5, 5)


@pytest.mark.parametrize("dtype", [np.int32, np.complex64])
def test_fold_undoes_unfold_of_disjoint_patches(dtype):
    x, window = (9 * draw(1, 2, 4, 5)).astype(dtype), (3, 3, [1, 0, 1, 1])
    np.testing.assert_array_equal(F.fold(F.unfold(x, *window), [4, 5], *window), x, strict=True)


def test_per_example_gradients():
    def loss(w, image):
        return (F.conv2d(image[None], w, groups=4) ** 2).sum()

    images, w = draw(3, 4, 5, 5, dtype=f32), draw(4, 1, 3, 3, dtype=f32)
    mapped = jax.vmap(jax.grad(loss), (None, 0))(w, images)
    np.testing.assert_allclose(
        mapped, [jax.grad(loss)(w, image) for image in images], rtol=1e-4, atol=1e-4
    )
