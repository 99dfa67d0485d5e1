import jax
import numpy as np

import jaxops.nn.functional as F
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32

key, ones = jax.random.key(3), np.ones((200, 300), f32)


def kept(shape, p):
    return np.array(jax.random.uniform(key, shape, f32) >= p)


def by_channel(*mask_shape):
    return lambda x, p, *_: x * kept(mask_shape, p) / (1 - p)


def saturated(*mask_shape):
    def reference(x, p):
        floor = -1.7580993408473766
        scale = ((1 - p) * (1 + p * floor**2)) ** -0.5
        return scale * np.where(kept(mask_shape, p), x, floor) - scale * floor * p

    return reference


ROWS = [
    Row(F.dropout, draw(4, 5), 0.25, key=key, ref=lambda x, p: x * kept(x.shape, p) / (1 - p)),
    Row(
        F.dropout, draw(4, 5), 0.5, 1, key=key, ref=lambda x, p, _: 2 * x * kept((1, 5), p)
    ).quick(),
    Row(
        F.dropout,
        draw(4),
        0.25,
        training=False,
        mode="downscale_in_infer",
        ref=lambda x, p: 0.75 * x,
    ).quick(),
    Row(F.dropout, draw(4), 1.0, key=key, ref=lambda x, p: 0 * x).quick(),
    Row(F.dropout1d, draw(3, 4, 2), 0.5, key=key, ref=by_channel(3, 4, 1)).quick(),
    Row(F.dropout2d, draw(3, 4, 2, 2), 0.25, key=key, ref=by_channel(3, 4, 1, 1)),
    Row(
        F.dropout3d, draw(3, 2, 1, 2, 4), 0.5, True, "NDHWC", key=key, ref=by_channel(3, 1, 1, 1, 4)
    ).quick(),
    Row(F.alpha_dropout, draw(4, 5), 0.25, key=key, ref=saturated(4, 5)),
    Row(F.feature_alpha_dropout, draw(3, 4, 2), 0.5, key=key, ref=saturated(3, 4, 1)).quick(),
    Refusal(F.dropout1d, ones[0], says="input must have 2 or 3 dimensions"),
    Refusal(F.dropout2d, ones, says="x must have 4 dimensions"),
    Refusal(F.alpha_dropout, ones, 2, says=r"p must be in \[0, 1\]"),
    Refusal(F.feature_alpha_dropout, ones[0], says="x must have at least 2 dimensions"),
    Refusal(F.dropout, ones, -0.1, says=r"p must be in \[0, 1\]"),
    Refusal(F.dropout, ones, mode="scale", says="mode must be one of"),
]
test_row = run(ROWS)


def test_drops_at_the_given_rate():
    assert abs((F.dropout(ones, 0.3, key=key) == 0).mean() - 0.3) < 0.01


def test_needs_no_key_under_jit_when_it_drops_nothing():
    np.testing.assert_array_equal(jax.jit(lambda x: F.dropout(x, training=False))(ones), ones)
    np.testing.assert_array_equal(jax.jit(lambda x: F.dropout(x, 0.0))(ones), ones)
