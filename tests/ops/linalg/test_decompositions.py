import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import jaxops as jo
from jaxops import linalg
from tests.ops.linalg.matrices import adjoint, among_hermitian, c128, definite, regular
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32

x32, key = draw(2, 3, dtype=f32), jax.random.key(0)
SWAP = f32([[0, 1], [1, 0]])


def packed_lu(x):
    packed, pivots = scipy.linalg.lu_factor(x)
    return packed, pivots + 1


def unpacked_lu(x, _):
    return np.eye(3)[[1, 2, 0]], np.tril(x, -1) + np.eye(3, 2), np.triu(x[:2])


def reflections(x, tau):
    q = np.eye(len(x))
    for v, factor in zip((np.tril(x, -1) + np.eye(*x.shape)).T, tau, strict=False):
        q = q - factor * q @ np.outer(v, v.conj())
    return q[:, : x.shape[1]]


def subspaces(svd):
    """What does not depend on the phases of the vectors, or on the basis of their complement."""

    def full_svd(x):
        u, s, vh = svd(x, True)
        return s, u[:, :1] @ vh[:1], vh[2:].conj().T @ vh[2:]

    return full_svd


def leading_part(op, **options):
    def rank_one(x):
        u, s, v = op(x, 2, niter=12, key=key, **options)
        return s[0] * u[:, :1] @ v[:, :1].T

    return rank_one


def best_rank_one(x):
    u, s, vh = np.linalg.svd(x)
    return s[0] * u[:, :1] @ vh[:1]


dominated = draw(3, 4) / 2 + np.outer([3, -2, 0], [1, 2, -1, 1])

ROWS = [
    Row(linalg.svd, regular(3, 2), ref=lambda x: np.linalg.svd(x, False)),
    Row(subspaces(linalg.svd), draw(2, 4, dtype=c128), ref=subspaces(np.linalg.svd)).quick(),
    Row(linalg.svdvals, draw(2, 2, 3), ref=np.linalg.svdvals).quick(),
    Row(among_hermitian(linalg.eigh), definite(3, 3, dtype=c128), ref=np.linalg.eigh).quick(),
    Row(among_hermitian(linalg.eigvalsh), definite(2, 2, 2), ref=np.linalg.eigvalsh).quick(),
    Row(linalg.eig, draw(3, 3, dtype=c128), ref=np.linalg.eig).quick(),
    Row(linalg.eigvals, np.array([[1.0, 2], [-3, 0.5]]), ref=np.linalg.eigvals).quick(),
    Row(
        among_hermitian(linalg.cholesky, upper=True),
        definite(2, 2, dtype=c128),
        ref=lambda x: adjoint(np.linalg.cholesky(x)),
    ).quick(),
    Row(linalg.lu, regular(3, 2), ref=packed_lu).quick(),
    Row(
        linalg.lu,
        np.array([[1.0, 2, 3], [4, 5, 7]]),
        False,
        ref=lambda *_: (np.array([[1.0, 2, 3], [4, -3, -5]]), np.array([1, 2])),
    ).quick(),
    Row(linalg.lu_unpack, draw(3, 2), np.int32([3, 3]), ref=unpacked_lu).quick(),
    Row(linalg.qr, draw(3, 2), "complete", ref=np.linalg.qr).quick(),
    Row(
        linalg.householder_product, draw(4, 3, dtype=c128), draw(2, dtype=c128), ref=reflections
    ).quick(),
    Row(
        linalg.ormqr,
        draw(3, 2),
        draw(2),
        draw(4, 2),
        False,
        True,
        ref=lambda x, tau, y, *_: y @ reflections(x, tau).T,
    ).quick(),
    Row(
        leading_part(linalg.svd_lowrank, M=1.0), dominated, ref=lambda x: best_rank_one(x - 1)
    ).quick(),
    Row(
        leading_part(linalg.pca_lowrank),
        dominated.T[:, :2],
        ref=lambda x: best_rank_one(x - x.mean(0)),
    ).quick(),
    Refusal(linalg.svd, x32[0], says="at least 2 dimensions"),
    Refusal(linalg.eig, x32, says="square"),
    Refusal(linalg.eigh, SWAP, "X", says="UPLO"),
    Refusal(linalg.cholesky, np.stack([1 - SWAP, SWAP]), says=r"positive definite.*index \[1\]"),
    Refusal(linalg.lu, SWAP, False, says="no row exchanges"),
    Refusal(linalg.lu_unpack, SWAP, np.int32([0, 2]), says=r"y must be in \[1, 3\)"),
    Refusal(linalg.qr, x32, "raw", says="mode"),
    Refusal(linalg.householder_product, x32.T, x32[0], says="at most 2 factors"),
    Refusal(linalg.svd_lowrank, x32, 3, says="q must not exceed"),
]
test_row = run(ROWS)


def test_repeated_values_that_a_loss_does_not_depend_on_leave_its_gradient_alone():
    def top_vector(x):
        return (linalg.svd(x)[0][:, 0] @ jnp.array([1.0, 4, 6])) ** 2

    def polar_factor(x):
        u, _, vh = linalg.svd(x)
        return (u @ vh)[0, 1]

    def gradient(loss, diagonal):
        return jax.jit(jax.grad(loss))(np.diag(f32(diagonal)))

    np.testing.assert_allclose(gradient(top_vector, [4, 0, 0]), [[0, 0, 0], [2, 0, 0], [3, 0, 0]])
    np.testing.assert_allclose(gradient(polar_factor, [1, 1]), [[0, 0.5], [-0.5, 0]])
    cubes = gradient(lambda x: (linalg.eigh(x)[0] ** 3).sum(), [2, 2])
    np.testing.assert_allclose(cubes, 12 * np.eye(2))


@pytest.mark.parametrize("op", [linalg.svdvals, linalg.eigvalsh, linalg.cholesky])
def test_nan_spreads_only_within_its_own_matrix(op):
    results = op(f32([[[np.nan, 0], [0, 1]], [[1, 0], [0, 1]]]))
    assert jnp.isnan(results[0]).any() and jnp.isfinite(results[1]).all()


def test_traced_bad_pivots_give_nan():
    assert jnp.isnan(jax.jit(linalg.lu_unpack)(SWAP, np.int32([0, 2]))[0]).all()


def test_top_level_spellings_and_methods():
    assert (jo.cholesky, jo.eigvalsh, jo.inverse, jo.norm) == (
        linalg.cholesky,
        linalg.eigvalsh,
        linalg.inv,
        linalg.norm,
    )
    assert jo.to_tensor([[4.0]]).cholesky().inverse().qr("r").norm().item() == 0.5
