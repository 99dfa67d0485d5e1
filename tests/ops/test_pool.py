import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops.nn.functional as F
from tests.ops.sliding import channels_last, windows
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32, lattice


def maxima(x, size, stride=None, padding=0):
    return windows(x, size, stride or size, padding, fill=-np.inf).max(-1)


def means(x, size, stride=None, padding=0, exclusive=True):
    return np.nanmean(
        windows(x, size, stride or size, padding, fill=np.nan if exclusive else 0), -1
    )


def maxima_and_positions(x, *window):
    places = np.broadcast_to(np.arange(x[0, 0].size).reshape(x.shape[2:]), x.shape)
    seen = windows(x, *window, fill=-np.inf)
    return seen.max(-1), np.take_along_axis(
        windows(places, *window), seen.argmax(-1)[..., None], -1
    )[..., 0]


def adaptive_means(x, sizes):
    for axis, count in enumerate(sizes, 2):
        n = x.shape[axis]
        spans = [range(i * n // count, -(-(i + 1) * n // count)) for i in range(count)]
        x = np.stack([x.take(span, axis).mean(axis) for span in spans], axis)
    return x


x32 = draw(1, 1, 4, 4, dtype=f32)

ROWS = [
    Row(F.max_pool1d, draw(2, 2, 7), 2, ref=maxima),
    Row(F.max_pool2d, lattice(2, 2, 6, 5), 3, 2, 1, ref=maxima),
    Row(F.max_pool2d, draw(2, 5, 6, 2), 2, data_format="NHWC", ref=channels_last(maxima)).quick(),
    Row(F.max_pool2d, draw(1, 2, 13, 14), 12, 1, ref=maxima).quick(),
    Row(
        F.max_pool2d, lattice(2, 2, 5, 5), 3, 2, 1, return_mask=True, ref=maxima_and_positions
    ).quick(),
    Row(
        F.max_pool2d,
        draw(1, 2, 5, 5),
        2,
        ceil_mode=True,
        ref=lambda x, k: maxima(x, k, k, [0, 1, 0, 1]),
    ).quick(),
    Row(F.max_pool3d, draw(1, 2, 4, 4, 3), 2, ref=maxima),
    Row(F.avg_pool1d, draw(2, 2, 7), 3, 2, 1, ref=means),
    Row(F.avg_pool2d, draw(2, 2, 6, 5), 3, 2, 1, ref=means),
    Row(F.avg_pool2d, draw(2, 2, 6, 5), 3, 2, 1, exclusive=False, ref=means).quick(),
    Row(F.avg_pool2d, draw(2, 11, 10, 2), 5, data_format="NHWC", ref=channels_last(means)).quick(),
    Row(
        F.avg_pool2d, draw(1, 2, 4, 4), 2, divisor_override=2, ref=lambda x, k: 2 * means(x, k)
    ).quick(),
    Row(F.avg_pool3d, draw(1, 2, 4, 4, 3), 2, ref=means),
    Row(F.adaptive_avg_pool2d, draw(2, 2, 7, 6), [3, 2], ref=adaptive_means),
    Row(F.adaptive_avg_pool2d, draw(2, 2, 7, 6), [1, 1], ref=adaptive_means).quick(),
    Refusal(F.max_pool2d, x32, 2, padding=2, says="padding must be less than kernel_size"),
    Refusal(F.max_pool2d, x32[0], 2, says="x must have 4 dimensions"),
    Refusal(F.avg_pool2d, x32, 9, 1, says="x must be large enough"),
]
test_row = run(ROWS)


@pytest.mark.parametrize("stride", [1, 2])
def test_the_first_of_a_tie_takes_the_gradient(stride):
    gradient = jax.grad(lambda x: F.max_pool2d(x, 2, stride)[0, 0, 0, 0])(jnp.ones((1, 1, 4, 4)))
    assert gradient[0, 0, 0, 0] == gradient.sum() == 1


def test_nan_wins_its_window():
    x = draw(2, 2, 64, 64, dtype=f32)
    x[1, 1, 33, 20] = np.nan
    np.testing.assert_array_equal(F.max_pool2d(x, 3, 2), maxima(x, 3, 2))
