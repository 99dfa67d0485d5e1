import jax
import numpy as np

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
    Refusal(F.conv2d, x32, w32[:, :3], says=r"weight must have shape \[2, 4, 3, 3\]"),
    Refusal(F.conv2d, x32, w32, groups=3, says="groups must divide"),
    Refusal(F.conv2d, x32, w32, dilation=3, says="x must be large enough"),
    Refusal(F.conv2d, x32, w32, stride=0, says="stride must hold integers of at least 1"),
    Refusal(F.conv2d, x32, w32, padding="FULL", says="padding must be one of"),
]
test_row = run(ROWS)


def test_an_empty_batch():
    assert F.conv2d(x32[:0], w32).shape == (0, 2, 3, 3)


def test_per_example_gradients():
    def loss(w, image):
        return (F.conv2d(image[None], w, groups=4) ** 2).sum()

    images, w = draw(3, 4, 5, 5, dtype=f32), draw(4, 1, 3, 3, dtype=f32)
    mapped = jax.vmap(jax.grad(loss), (None, 0))(w, images)
    np.testing.assert_allclose(
        mapped, [jax.grad(loss)(w, image) for image in images], rtol=1e-4, atol=1e-4
    )
