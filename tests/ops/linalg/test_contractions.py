import jax
import numpy as np

import jaxops as jo
import jaxops.nn.functional as F
from jaxops import linalg
from tests.ops.linalg.matrices import c128
from tests.ops.table import Refusal, Row, run, scratch_bytes
from tests.samples import draw, f16, f32, integers, positive

x32 = draw(2, 3, dtype=f32)


def weighted_cov(x, fweights, aweights):
    return np.cov(x, fweights=fweights, aweights=aweights)


ROWS = [
    Row(jo.einsum, "...ij,jk,k", draw(2, 2, 3), draw(3, 2), draw(2), ref=np.einsum),
    Row(
        jo.einsum, "iJ->jij", draw(2, 3), ref=lambda _, x: x.T[..., None] * np.eye(3)[:, None]
    ).quick(),
    Row(jo.tensordot, draw(2, 3, 2), draw(3, 2, 2), [[-1, 1], [1, 0]], ref=np.tensordot).quick(),
    Row(linalg.multi_dot, [draw(2), draw(2, 3), draw(3, 2)], ref=np.linalg.multi_dot).quick(),
    Row(
        F.bilinear,
        draw(2, 3),
        draw(2, 2),
        draw(4, 3, 2),
        draw(1, 4),
        ref=lambda x, y, w, b: np.einsum("bi,kij,bj->bk", x, w, y) + b,
    ).quick(),
    Row(
        linalg.cov,
        draw(2, 4, dtype=c128),
        fweights=integers(1, 4, 4),
        aweights=positive(4),
        ref=weighted_cov,
    ).quick(),
    Row(linalg.corrcoef, draw(5, 3), False, ref=lambda x, _: np.corrcoef(x.T)).quick(),
    Refusal(jo.einsum, "i1", x32, says="equation must look like"),
    Refusal(jo.einsum, "ij,jk", x32, says="a term for each of 1 operands"),
    Refusal(jo.einsum, "i", x32, says="label each axis"),
    Refusal(jo.einsum, "ij,jk", x32, x32, says="label 'j' must have one size, received 3 and 2"),
    Refusal(jo.einsum, "ij->k", x32, says="only input labels"),
    Refusal(jo.tensordot, x32, x32, 1, says="equal sizes along axes 1 and 0"),
    Refusal(linalg.multi_dot, [x32, x32], says="equal inner sizes"),
    Refusal(F.bilinear, x32, x32, np.ones((1, 3, 2), f32), says=r"x2 must have shape \[2, 2\]"),
    Refusal(linalg.cov, x32, fweights=f32([1, 1.5, 1]), says="whole numbers"),
    Refusal(linalg.cov, x32, aweights=f32([1, -1, 1]), says="not be negative"),
    Refusal(linalg.cov, x32, aweights=f32([1, 1]), says="one for each observation"),
]
test_row = run(ROWS)


def test_einsum_sums_half_precision_in_float32():
    ones = np.ones(4096, f16)
    assert jo.einsum("i,j->", ones, ones[:1]) == 4096


def test_a_large_mean_does_not_cancel_the_covariance():
    x = (draw(2, 50) + 1e4).astype(f32)
    np.testing.assert_allclose(linalg.cov(x), np.cov(x.astype(float)), atol=1e-4)
    np.testing.assert_allclose(
        linalg.corrcoef(x * f32(2**70)), np.corrcoef(x.astype(float)), atol=1e-4
    )


def test_bilinear_holds_a_few_outputs_products_at_a_time():
    x1, x2, weight = (draw(*shape, dtype=f32) for shape in ((256, 2), (256, 256), (200, 2, 256)))
    want = np.einsum("bi,kij,bj->bk", x1, weight, x2, optimize=True)
    np.testing.assert_allclose(F.bilinear(x1, x2, weight), want, atol=1e-3)
    gradient = jax.jit(jax.grad(lambda *a: F.bilinear(*a).sum(), (0, 1, 2)))
    assert scratch_bytes(gradient, x1, x2, weight) < 4 * x2.size * len(weight)
