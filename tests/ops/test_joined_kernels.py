"""XLA joins products, sums and their neighbours into one CPU kernel. That changes no result."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops as jo
import jaxops.nn.functional as F
from tests.samples import draw, f32

MANY = 4100  # rows, enough for one kernel
ALONG_ROWS = {
    "layer_norm": lambda x, w: F.layer_norm(x, len(w), w, w),
    "bare layer_norm": lambda x, w: F.layer_norm(x, len(w)),
    "rms_norm": lambda x, w: jnp.column_stack(F.rms_norm(x, [len(w)], w)),
    "log_softmax": lambda x, w: F.log_softmax(x),
    "var": lambda x, w: jo.var(x, 1),
}


@pytest.mark.parametrize("name", ALONG_ROWS)
def test_many_rows_give_what_a_few_do(name):
    fn, x, w = ALONG_ROWS[name], draw(MANY, 12, dtype=f32), draw(12, dtype=f32)
    x[1], x[2], x[3, 4], x[4, 0], x[5, 7] = 0, x[2] + 100, np.nan, np.inf, -np.inf

    def results(x):
        slope = jax.grad(lambda x: (fn(x, w) ** 2).sum())
        return fn(x, w), slope(x), jax.jvp(slope, [x], [x])[1]

    for many, few in zip(jax.jit(results)(x), jax.jit(results)(x[:8]), strict=True):
        np.testing.assert_allclose(many[:8], few, rtol=2e-4, atol=2e-4)


def _operand(pick, shape):
    """What makes an array of this shape, often by broadcasting, and its argument."""
    kind = pick(["whole", "whole", "number", "row", "column", "transposed", "outer"])
    if kind == "transposed":
        return jnp.matrix_transpose, (*shape[:-2], shape[-1], shape[-2])
    if kind == "outer":
        return lambda x: jnp.maximum(x[..., :1], x[..., :1, :]), shape
    own = {"whole": shape, "number": (), "row": shape[-1:], "column": (*shape[:-1], 1)}[kind]
    return lambda x: jnp.broadcast_to(x, shape), own


def _attention(q, k, v):
    return F.scaled_dot_product_attention(q[:, :, None], k.mT[:, :, None], v[:, :, None])[:, :, 0]


_PRODUCTS = [
    lambda a, b, c: jo.matmul(a, b),
    lambda a, b, c: F.linear(a, b[0], b[0, 0]),
    lambda a, b, c: jo.matmul(a, c[0], transpose_y=True),
    lambda a, b, c: jo.matmul(b, a, True, True),
    lambda a, b, c: jo.matmul(jo.matmul(a, b), c),
    lambda a, b, c: jax.vmap(jo.matmul, (0, None))(a.reshape(-1, a.shape[-1]), b[0]),
    _attention,
    _attention,
]
_ENDINGS = [
    lambda y: y,
    lambda y: jnp.abs(y).sum(-1),
    lambda y: (y * y).sum(-2),
    lambda y: y.max(-1),
    lambda y: jnp.tanh(y).sum(0),
    lambda y: y - y.mean(-1, keepdims=True),
    F.log_softmax,
    lambda y: F.layer_norm(y, y.shape[-1], epsilon=1.0),
    lambda y: jo.var(y, -1, unbiased=False),
]


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.long) for n in range(8, 400))]
)
def test_a_random_chain_matches_double_precision(seed):
    pick = random.Random(seed).choice
    batch, rows = pick([(1, 4100), (3, 1500), (40, 130), (600, 9), (2, 33), (4200, 1), (1, 64)])
    depth, columns = pick([1, 3, 8, 33, 64]), pick([1, 2, 17, 40, 130])
    shapes = (batch, rows, depth), (batch, depth, columns), (batch, columns, depth)
    makers, own = zip(*(_operand(pick, shape) for shape in shapes), strict=True)
    product, ending = pick(_PRODUCTS), pick(_ENDINGS)

    def chain(*xs):
        return ending(product(*(make(x) for make, x in zip(makers, xs, strict=True))))

    def gradients(*xs):
        return jax.grad(lambda xs: jnp.square(chain(*xs) + 1).mean())(xs)

    fn, rng = pick([chain, chain, gradients]), np.random.default_rng(seed)
    xs = [rng.uniform(-0.5, 0.5, shape).astype(f32) for shape in own]
    found = jax.jit(fn)(*xs)
    with jax.enable_x64(True):
        exact = fn(*(x.astype(float) for x in xs))  # op by op
    for ours, wanted in zip(jax.tree.leaves(found), jax.tree.leaves(exact), strict=True):
        np.testing.assert_allclose(ours, wanted, atol=1e-3 * np.abs(wanted).max() + 1e-5)
