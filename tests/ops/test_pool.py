from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops.nn.functional as F
from tests.ops.sliding import channels_last, windows
from tests.ops.table import Refusal, Row, run
from tests.samples import bf16, draw, f32, integers, lattice, positive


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


def adaptive(reduce, x, sizes):
    for axis, count in enumerate(sizes, 2):
        n = x.shape[axis]
        spans = [range(i * n // count, -(-(i + 1) * n // count)) for i in range(count)]
        x = np.stack([reduce(x.take(span, axis), axis) for span in spans], axis)
    return x


adaptive_means, adaptive_maxima = partial(adaptive, np.mean), partial(adaptive, np.max)


def norms(x, p, size, stride=None, padding=0):
    return (windows(x, size, stride or size, padding) ** p).sum(-1) ** (1 / p)


def maxima_from(starts):
    """Disjoint windows that start at the same places along each axis."""

    def reference(x, *_):
        for axis in range(2, x.ndim):
            x = np.maximum.reduceat(x, starts, axis)
        return x

    return reference


def unpool(x, indices, size):
    plane = [n * size for n in x.shape[2:]]
    y = np.zeros((*x.shape[:2], np.prod(plane)))
    for place in np.ndindex(x.shape):
        y[*place[:2], indices[place]] = x[place]
    return y.reshape(*x.shape[:2], *plane)


x32, zeros = draw(1, 1, 4, 4, dtype=f32), np.zeros((1, 1, 4, 4), np.int32)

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
    Row(F.avg_pool1d, draw(1, 2, 4), 3, 2, [0, 1], False, ref=means).quick(),
    Row(
        F.avg_pool2d,
        draw(1, 1, 2, 2),
        2,
        2,
        1,
        divisor_override=1,
        ref=lambda x, *window: windows(x, *window).sum(-1),
    ).quick(),
    Row(F.adaptive_avg_pool1d, draw(2, 2, 5), [3], ref=adaptive_means).quick(),
    Row(F.adaptive_avg_pool3d, draw(1, 2, 3, 4, 2), [2, 2, 3], ref=adaptive_means).quick(),
    Row(F.adaptive_max_pool1d, draw(2, 2, 5), [3], ref=adaptive_maxima).quick(),
    Row(F.adaptive_max_pool2d, draw(1, 2, 5, 4), [3, 2], ref=adaptive_maxima),
    Row(F.adaptive_max_pool3d, draw(1, 2, 3, 4, 2), [2, 1, 3], ref=adaptive_maxima).quick(),
    Row(F.fractional_max_pool2d, draw(1, 1, 7, 7), 3, None, 0.3, ref=maxima_from([0, 2, 5])),
    Row(
        F.fractional_max_pool3d, draw(1, 1, 3, 3, 3), 2, None, 0.9, ref=maxima_from([0, 1])
    ).quick(),
    Row(F.lp_pool1d, positive(1, 2, 6), -1.5, 2, ref=norms).quick(),
    Row(F.lp_pool1d, draw(1, 2, 6), -np.inf, 2, ref=lambda x, _, k: -maxima(-abs(x), k)).quick(),
    Row(F.lp_pool2d, draw(1, 2, 5, 4), 2, 3, 2, 1, ref=norms),
    Row(F.max_unpool1d, draw(1, 2, 5), integers(0, 3, 1, 2, 5), 2, ref=unpool).quick(),
    Row(F.max_unpool2d, draw(2, 2, 2, 3), integers(0, 24, 2, 2, 2, 3), 2, ref=unpool),
    Row(F.max_unpool3d, draw(1, 2, 1, 2, 2), integers(0, 32, 1, 2, 1, 2, 2), 2, ref=unpool).quick(),
    Refusal(F.max_pool2d, x32, 2, padding=2, says="padding must leave part of x in each window"),
    Refusal(F.avg_pool2d, x32, 2, 1, [0, 2, 0, 0], says="padding must leave part of x"),
    Refusal(F.lp_pool2d, x32, 0, 2, says="norm_type must be a number other than 0"),
    Refusal(F.adaptive_max_pool2d, x32, 0, says="output_size must hold integers of at least 1"),
    Refusal(F.adaptive_avg_pool2d, x32[..., :0], 1, says="x must not be empty"),
    Refusal(F.fractional_max_pool2d, x32, 4, 2, says=r"output_size must be at most \[3, 3\]"),
    Refusal(F.fractional_max_pool2d, x32, 2, random_u=1, says=r"random_u must be in \(0, 1\)"),
    Refusal(F.max_unpool2d, x32, 64 + zeros, 2, says=r"indices must be in \[0, 64\)"),
    Refusal(F.max_unpool2d, x32, zeros, 2, output_size=[8, 10], says="less than one stride from"),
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
    np.testing.assert_array_equal(F.adaptive_max_pool2d(x, [5, 1]), adaptive_maxima(x, [5, 1]))


def test_ceil_mode_adds_no_window_that_starts_outside():
    x = jnp.array([[[1.0, 2.0, 4.0, 8.0]]])
    assert F.max_pool1d(x, 1, 2, ceil_mode=True).tolist() == [[[1, 4]]]


def test_lp_pool_takes_pytorchs_ceil_mode():
    assert F.lp_pool1d(jnp.ones((1, 1, 5)), 2, 2, 2, True).shape == (1, 1, 3)


def test_padding_never_wins_and_has_no_position():
    y, mask = F.max_pool1d(jnp.array([[[-np.inf, -2.0, -3.0]]]), 2, 2, [1, 0], True)
    assert (y.tolist(), mask.tolist()) == ([[[-np.inf, -2]]], [[[0, 1]]])
    assert F.max_pool1d(jnp.ones((1, 1, 3)), 2, 2, "SAME", True)[1].tolist() == [[[0, 2]]]


def test_half_precision_sums_do_not_stall():
    assert F.avg_pool2d(np.ones((1, 1, 24, 24), bf16), 24).item() == 1


def test_a_window_of_zeros_has_no_gradient():
    assert not jax.grad(lambda x: F.lp_pool1d(x, 2, 2).sum())(jnp.zeros((1, 1, 2))).any()


def test_a_traced_index_out_of_range_gives_nan():
    def total(x, indices):
        return F.max_unpool1d(x, indices, 2).sum()

    y, gradient = jax.jit(jax.value_and_grad(total))(jnp.ones((1, 1, 2)), jnp.array([[[4, 0]]]))
    assert np.isnan(y) and np.isnan(gradient[0, 0, 0])


def test_random_fractional_windows_tile_the_axis():
    def last_of_each(key):
        return F.fractional_max_pool2d(jnp.arange(25.0).reshape(1, 1, 1, 25), [1, 18], key=key)

    ends = np.array(jax.vmap(last_of_each)(jax.random.split(jax.random.key(0), 50)))[:, 0, 0, 0]
    assert set(np.diff(ends, prepend=-1).ravel()) == {1, 2} and set(ends[:, -1]) == {24}
    assert len(np.unique(ends, axis=0)) > 1


def test_an_empty_batch():
    pooled = F.adaptive_max_pool2d(x32[:0], 2, True)
    assert F.lp_pool2d(F.max_unpool2d(*pooled, 2), 2, 2).shape == (0, 1, 2, 2)
