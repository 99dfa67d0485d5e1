import jax
import jax.numpy as jnp
from numpy.testing import assert_allclose

import jaxops.nn.functional as F
from jaxops import static
from tests.samples import draw, f32


def test_transposed_weights_follow_the_parameters(program):
    shape = (64, 64, 3, 3)
    x, w = static.data("x", [1, 64, 3, 4]), static.create_parameter(shape, "float32", "w")
    function = program.to_function([x], [F.conv2d(x, w), w[1, 2]])
    image, first = jnp.asarray(draw(1, 64, 3, 4, dtype=f32)), jnp.asarray(draw(*shape, dtype=f32))
    for weight in (first, first, 2 * first):
        y, taps = function({"w": weight}, image)
        assert_allclose(y, jax.lax.conv(image, weight, (1, 1), "VALID"), atol=1e-3)
        assert_allclose(taps, weight[1, 2])
