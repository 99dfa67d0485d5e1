"""On CPU, XLA joins a sum to the product before it, and then may read stray memory or crash."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops as jo
import jaxops.nn.functional as F
from tests.samples import draw, f32

CALLS = {
    "matmul": (jo.matmul, (256, 32), (32, 40)),
    "small operands": (jo.matmul, (128, 4), (4, 40)),
    "mapped": (jax.vmap(jo.matmul, (0, None)), (600, 8), (8, 8)),
    "stacked": (jo.bmm, (64, 96, 32), (64, 32, 48)),
    "einsum": (lambda x, w: jo.einsum("bik,kj->bij", x, w), (8, 32, 32), (32, 40)),
    "cdist": (jo.cdist, (256, 32), (40, 32)),
    "1x1": (F.conv2d, (8, 32, 16, 32), (40, 32, 1, 1)),
    "1x1, channels last": (
        lambda x, w: F.conv2d(x, w, data_format="NHWC"),
        *((2, 16, 16, 32), (40, 32, 1, 1)),
    ),
    "3x3": (F.conv2d, (1, 32, 16, 16), (40, 32, 3, 3)),
    "one axis": (F.conv1d, (8, 32, 400), (40, 32, 3)),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_constant_factor_before_a_sum(name):
    fn, x_shape, w_shape = CALLS[name]

    def results(x, fill):
        y, pullback = jax.vjp(fn, x, jnp.full(w_shape, fill))
        return y, *pullback(jnp.full_like(y, fill))

    operands = draw(*x_shape, dtype=f32), f32(0.5)
    for i, y in enumerate(jax.jit(results)(*operands)):
        # One at a time, since a constant with several readers is stored.
        got = jax.jit(lambda *operands, i=i: jnp.abs(results(*operands)[i]).sum())(*operands)
        np.testing.assert_allclose(got, np.abs(y).sum(dtype=float), rtol=1e-4)


def test_the_last_of_many_mapped_products():
    x = np.outer(np.arange(2**15 + 1), [1, 0, 0]).astype(f32)
    squares = jax.vmap(lambda row: jo.sum(jo.matmul(jnp.eye(3), row) ** 2))
    assert jax.jit(squares)(x)[-1] == 2**30


def test_a_sum_of_products_with_seven_axes():
    x = draw(3, 1, 2, 2, 8, 8, 8, dtype=f32)
    got = jax.jit(lambda x, y: jo.sum(x * y, 3))(x, x + 1)
    np.testing.assert_allclose(got, (x * (x + 1)).sum(3), atol=1e-5)
