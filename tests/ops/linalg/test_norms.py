import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial import distance

import jaxops as jo
import jaxops.nn.functional as F
from jaxops import linalg
from tests.ops.linalg.matrices import SINGULAR, c128, regular
from tests.ops.table import Refusal, Row, run, scratch_bytes
from tests.samples import draw, f16, f32

x32 = draw(2, 3, dtype=f32)
length = np.linalg.norm


def cosine(x, y):
    return (x * y).sum(1) / length(x, axis=1) / length(y, axis=1)


ROWS = [
    Row(linalg.norm, draw(2, 3), ref=length),
    Row(linalg.norm, draw(3, 2, 2), "nuc", (2, 0), True, ref=length).quick(),
    Row(linalg.vector_norm, draw(2, 3, dtype=c128), 1.5, 1, ref=length).quick(),
    Row(linalg.vector_norm, draw(3), -1, ref=length).quick(),
    Row(linalg.matrix_norm, draw(2, 3, 2), -np.inf, ref=lambda x, p: length(x, p, (1, 2))).quick(),
    Row(linalg.cond, regular(2, 2), "fro", ref=np.linalg.cond).quick(),
    Row(F.normalize, draw(2, 3), ref=lambda x: x / length(x, axis=1, keepdims=True)).quick(),
    Row(jo.dist, draw(2, 1), draw(3), np.inf, ref=lambda x, y, _: abs(x - y).max()).quick(),
    Row(
        F.pairwise_distance,
        draw(2, 3),
        draw(3),
        1,
        0.5,
        ref=lambda x, y, *_: abs(x - y + 0.5).sum(1),
    ).quick(),
    Row(F.cosine_similarity, draw(2, 3), draw(1, 3), ref=cosine).quick(),
    Row(jo.cdist, draw(3, 2), draw(2, 2), ref=distance.cdist).using(dtypes=["float16", "float64"]),
    Row(jo.pdist, draw(4, 2), 3, ref=lambda x, p: distance.pdist(x, "minkowski", p=p)).quick(),
    Refusal(linalg.norm, x32, 3, (0, 1), says="p must be one of"),
    Refusal(linalg.norm, x32, "nuc", 0, says="two axes"),
    Refusal(linalg.vector_norm, x32, "fro", says="p must be a number"),
    Refusal(linalg.vector_norm, x32 * 1j, dtype="float32", says="complex dtype"),
    Refusal(linalg.cond, x32, 1, says="square"),
    Refusal(jo.cdist, x32, x32.T, says="rows of one length"),
    Refusal(jo.cdist, x32, x32, -1, says="p must not be negative"),
    Refusal(jo.cdist, x32, x32, compute_mode="fast", says="compute_mode"),
    Refusal(F.cosine_similarity, x32, x32.T, says="cannot broadcast"),
]
test_row = run(ROWS)


@pytest.mark.parametrize("p", [2, 3, 0.5, -1, np.inf])
def test_norms_at_the_edges(p):
    rows = np.ones((5, 5000), f32) * f32([[0], [1], [1e30], [1e-30], [1]])
    rows[-1, 7] = np.nan
    norms, pullback = jax.vjp(lambda x: linalg.norm(x, p, 1), rows)
    want = 5000 ** (1 / p) * np.array([0, 1, 1e30, 1e-30, np.nan])
    np.testing.assert_allclose(norms, want, 1e-4)
    (gradient,) = pullback(jnp.ones(5))
    assert not gradient[0].any() and jnp.isnan(gradient[-1]).all()
    np.testing.assert_allclose(gradient[2:4], gradient[np.array([1, 1])], 1e-4)


def test_directions_survive_overflow():
    huge = f32([[1.8e38, 2.4e38]])
    np.testing.assert_allclose(F.normalize(huge), [[0.6, 0.8]], 1e-6)
    np.testing.assert_allclose(F.cosine_similarity(huge, -huge), [-1], 1e-6)
    assert linalg.norm(f16([300, 400])) == 500
    assert F.normalize(np.zeros((1, 2), f16)).tolist() == [[0, 0]]


def test_a_singular_matrix_has_an_infinite_condition_number():
    assert linalg.cond(SINGULAR, 1) == np.inf


@pytest.mark.parametrize("twins", [1, 3], ids=["product", "differences"])
def test_close_points_far_from_the_origin_keep_their_distances(twins):
    x = np.repeat(1e3 + 10 * draw(150 // twins, 32), twins, 0).astype(f32)
    y = (x[:-1] + 1e-2 * draw(149, 32)).astype(f32)
    y[0] = x[0]
    distances, gradient = _distances_and_gradient(x, y)
    differences = x[:, None].astype(float) - y
    want = length(differences, axis=-1)
    np.testing.assert_allclose(distances, want, 1e-5)
    directions = differences / np.where(want == 0, 1, want)[..., None]
    np.testing.assert_allclose(gradient, directions.sum(1), atol=1e-3)


@jax.jit
def _distances_and_gradient(x, y):
    distances, pullback = jax.vjp(jo.cdist, x, y)
    return distances, pullback(jnp.ones_like(distances))[0]


def test_the_gradient_of_cdist_never_holds_all_differences():
    x = jax.ShapeDtypeStruct((500, 400), f32)
    gradient = jax.jit(jax.grad(lambda x, y: jo.cdist(x, y, 1).sum(), (0, 1)))
    assert scratch_bytes(gradient, x, x) < 20 * 500 * 500 * 4


def test_pdist_lists_many_pairs_in_order():
    x = draw(1500, 1, dtype=f32)
    np.testing.assert_allclose(jo.pdist(x, 1), distance.pdist(x), 1e-6)


def test_distances_between_batches_that_broadcast(x64):
    x, y = draw(2, 1, 3, 4, 5), draw(6, 3, 2, 5)
    want = np.linalg.norm(x[..., None, :] - y[..., None, :, :], axis=-1)
    np.testing.assert_allclose(jo.cdist(x, y), want)


def test_cosines_of_all_pairs_agree_with_those_of_copies(x64):
    def with_gradients(shape, *pair):
        def cosines(x, y):
            return F.cosine_similarity(*(np.ones(shape) * z for z in (x, y)), -1)

        result, pullback = jax.vjp(cosines, *pair)
        return result, pullback(result + 1)

    x, y = draw(3, 1, 5) * np.array([1, 0, 1e-10])[:, None, None], draw(4, 5)
    got, want = (jax.jit(with_gradients, static_argnums=0)(s, x, y) for s in ((), (3, 4, 5)))
    jax.tree.map(np.testing.assert_allclose, got, want)


@pytest.mark.parametrize("fn", [jo.cdist, lambda x, y: F.cosine_similarity(x, y, -1)])
def test_all_pairs_need_no_table_of_their_terms(fn):
    x, y = jax.ShapeDtypeStruct((500, 1, 64), f32), jax.ShapeDtypeStruct((500, 64), f32)
    assert scratch_bytes(jax.jit(fn), x, y) < 20 * 500 * 500 * 4
