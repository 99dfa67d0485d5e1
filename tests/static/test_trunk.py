import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxops as jo
import jaxops.nn.functional as F
from jaxops import static
from jaxops.static import trunk
from tests.samples import draw, f32

pytestmark = pytest.mark.usefixtures("quick_compiles")
STEM, POINTS = draw(4, 2, 3, 3, dtype=f32), draw(4, 4, 1, 1, dtype=f32)
GAINS, ROWS = 1 + draw(4, dtype=f32) ** 2, draw(4, 1, dtype=f32)


def stem(x):
    return F.conv2d(F.relu(F.conv2d(x, STEM, padding=1)), POINTS)


def many_layers(x):
    y = F.batch_norm(stem(x), GAINS, GAINS, GAINS, GAINS)
    gate = F.hardsigmoid(F.adaptive_avg_pool2d(y, 1))
    z = jo.concat([F.prelu(y * gate, GAINS), y + ROWS - GAINS.reshape(4, 1, 1)], 1)
    z = F.interpolate(F.max_pool2d(z, [2, 1]), scale_factor=[1, 2])
    return z, F.softmax(z, 1) + z, gate


def across_images(x):
    y = stem(x)
    pads = [[0, 0], [0, 0], [1, 0], [0, 2]]
    joined, pooled = jo.concat([y, y]), F.max_pool2d(y, 3, padding=pads)
    return F.batch_norm(y, None, None, training=True), joined, pooled


def shifted_by_image(x):
    return stem(x) + jnp.arange(17.0).reshape(17, 1, 1, 1)


@pytest.mark.parametrize(
    ("fn", "loops"), [(many_layers, True), (across_images, True), (shifted_by_image, False)]
)
def test_a_trunk_in_blocks_gives_what_the_ops_do(fn, loops, monkeypatch):
    x, mapped, lax_map = draw(17, 2, 4, 4, dtype=f32), [], jax.lax.map
    monkeypatch.setattr(trunk, "_MOST_LIVE_BYTES", 4000)
    monkeypatch.setattr(jax.lax, "map", lambda f, xs: mapped.append(xs.shape) or lax_map(f, xs))
    got = jo.jit.to_static(fn, [static.InputSpec([None, 2, 4, 4])])(x)
    assert bool(mapped) == loops
    jax.tree.map(lambda y, want: assert_allclose(y, want, 1e-4, 1e-4), got, jax.jit(fn)(x))


def test_an_error_in_a_trunk_is_in_the_layout_of_the_model():
    model = jo.jit.to_static(stem, [static.InputSpec([None, None, 4, 4])])
    assert model(np.ones((0, 2, 4, 4), f32)).shape == (0, 4, 4, 4)
    with pytest.raises(ValueError, match=r"conv2d: .*x has 3 channels"):
        model(np.ones((2, 3, 4, 4), f32))
