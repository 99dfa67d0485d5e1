"""The CPU forms of pooling, resizing and norms that the tables' small inputs do not reach."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops.nn.functional as F
from jaxops.ops.pool.forms import window_maxima
from jaxops.ops.windows import Window
from tests.ops.sliding import windows
from tests.samples import f32


def with_gradient(fn, x, dy):
    return jax.jit(lambda x, dy: (fn(x), jax.vjp(fn, x)[1](dy)[0]))(x, dy)


@pytest.mark.parametrize(
    ("width", "stride", "is_last"), [(17, 2, False), (5, 1, False), (5, 2, False), (6, 2, True)]
)
def test_the_first_nan_or_maximum_wins_and_padding_never(width, stride, is_last):
    rng = np.random.default_rng(0)
    x = rng.choice(
        f32([-np.inf, 0, 1, np.inf, np.nan]), (2, 3, 5, width), p=[0.5, 0.2, 0.2, 0.05, 0.05]
    )
    x[0, 0] = -np.inf
    places = windows(np.arange(x.size, dtype=float).reshape(x.shape), 3, stride, 1, fill=-1)
    seen = windows(x, 3, stride, 1, fill=-np.inf)
    wins = (places >= 0) & ((seen == seen.max(-1, keepdims=True)) | np.isnan(seen))
    winners = np.take_along_axis(places, wins.argmax(-1)[..., None], -1).astype(int).ravel()
    dy = rng.integers(1, 9, seen.shape[:-1]).astype(f32)

    window = Window((3, 3), (stride,) * 2, (1, 1), ((1, 1),) * 2, is_last)
    laid_out = partial(np.moveaxis, source=1, destination=window.channel_axis)
    y, dx = with_gradient(lambda x: window_maxima(x, window), laid_out(x), laid_out(dy))
    np.testing.assert_array_equal(y, laid_out(seen.max(-1)))
    want = np.bincount(winners, dy.ravel(), x.size).reshape(x.shape)
    np.testing.assert_array_equal(dx, laid_out(want))


def test_unpooling_takes_indices_in_or_out_of_their_tiles():
    x, dy = f32([[[[1, 2]]]]), np.arange(8, dtype=f32).reshape(1, 1, 2, 4)
    run = jax.jit(lambda i: with_gradient(lambda x: F.max_unpool2d(x, i, 2), x, dy))
    for places in ([5, 2], [2, 5], [4, 1]):
        y, dx = run(np.int32([[[places]]]))
        assert y.ravel().tolist() == np.bincount(places, [1, 2], 8).tolist()
        assert dx.ravel().tolist() == places


def test_many_rows_are_normalised_like_a_few():
    rng = np.random.default_rng(0)
    x, dy = rng.normal(3, 1, (2, 4096, 8)).astype(f32)
    x[1, 0], x[2, 0], x[3] = np.nan, np.inf, 5
    norm = partial(F.layer_norm, normalized_shape=8, weight=dy[0])
    y, dx = with_gradient(norm, x, dy)
    for got, want in zip((y, dx), with_gradient(norm, x[:50], dy[:50]), strict=True):
        np.testing.assert_allclose(got[:50], want, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("shape", [(9, 4, 23, 24), (700, 24, 1, 1)])
def test_a_large_batch_far_from_zero(shape):
    x = np.random.default_rng(0).normal(100, 1, shape).astype(f32)
    exact = x.astype(float)
    want = (exact - exact.mean((0, 2, 3), keepdims=True)) / exact.std((0, 2, 3), keepdims=True)
    got = F.batch_norm(x, None, None, training=True, epsilon=0.0)
    np.testing.assert_allclose(got, want, atol=5e-5)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, w: F.batch_norm(x, None, None, w, w, True),
        lambda x, w: F.group_norm(x, 4, weight=w, bias=w, data_format="NHWC"),
        lambda x, w: F.layer_norm(x, 32, w, w),
        lambda x, w: F.interpolate(x, scale_factor=2, mode="bilinear", data_format="NHWC"),
    ],
)
def test_no_copy_of_the_input_is_stored(fn):
    x, w = jax.ShapeDtypeStruct((8, 32, 32, 32), f32), jnp.ones(32)
    backward = jax.jit(lambda x, w, dy: jax.vjp(fn, x, w)[1](dy))
    compiled = backward.lower(x, w, jax.eval_shape(fn, x, w)).compile()
    if jax.default_backend() == "cpu":
        assert compiled.memory_analysis().temp_size_in_bytes < x.size * x.dtype.itemsize / 2
