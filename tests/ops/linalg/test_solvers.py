import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

from jaxops import linalg, static
from jaxops.errors import JaxopsError
from tests.ops.linalg.matrices import SINGULAR, adjoint, among_hermitian, c128, definite, regular
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32

x32, UNIT = draw(2, 3, dtype=f32), np.eye(2, dtype=f32)
FLAT = f32([[1, 1], [0, 0]])
solve = np.linalg.solve


def factor(dtype=float):
    return np.linalg.cholesky(definite(2, 2, dtype=dtype))


def least_squares(x, y, driver):
    solution, residuals, rank, values = np.linalg.lstsq(x, y)
    return (solution, residuals, *((np.zeros(0),) * 2 if driver == "gels" else (rank, values)))


def solve_conjugated(b, lu, pivots, _):
    return scipy.linalg.lu_solve((lu, pivots - 1), b, 2)


ROWS = [
    Row(linalg.solve, regular(2, 2), draw(2, 2, 1), ref=solve).using(dtypes=["float16", "float64"]),
    Row(linalg.inv, regular(2, 2, dtype=c128), ref=np.linalg.inv).quick(),
    Row(
        linalg.triangular_solve,
        regular(2, 2)[::-1],
        draw(2, 1),
        False,
        True,
        ref=lambda x, y, *_: solve(np.tril(x).T, y),
    ).quick(),
    Row(
        linalg.cholesky_solve,
        draw(2, 1),
        definite(2, 2, dtype=c128),
        True,
        ref=lambda x, y, _: scipy.linalg.cho_solve((y, False), x),
    ).quick(),
    Row(linalg.cholesky_inverse, factor(), ref=lambda x: np.linalg.inv(x @ adjoint(x))).quick(),
    Row(
        linalg.lu_solve,
        draw(3, 1),
        definite(3, 3, dtype=c128),
        np.int32([2, 3, 3]),
        "C",
        ref=solve_conjugated,
    ).quick(),
    Row(linalg.pinv, regular(2, 3, dtype=c128), ref=np.linalg.pinv).quick(),
    Row(linalg.pinv, draw(4, 3) / 9 + np.eye(4, 3) * [4, 3, 1], 0.5, ref=np.linalg.pinv).quick(),
    Row(
        among_hermitian(linalg.pinv, hermitian=True), np.diag([2.0, 2, -2]), ref=np.linalg.inv
    ).using(skip=["tensor", "vmap", "program", "fwd"], dtypes=["float64"]),
    Row(linalg.lstsq, regular(3, 2), draw(3, 1), driver="gelsd", ref=least_squares).quick(),
    Row(linalg.lstsq, regular(2, 3), draw(2, 1), driver="gels", ref=least_squares).quick(),
    Row(linalg.matrix_rank, np.stack([SINGULAR, UNIT]), ref=np.linalg.matrix_rank),
    Row(
        linalg.det,
        np.stack([regular(3, 3), np.triu(regular(3, 3), 1) + np.eye(3, k=1)]),
        ref=np.linalg.det,
    ).quick(),
    Row(
        linalg.slogdet, regular(2, 2, dtype=c128), ref=lambda x: np.stack(np.linalg.slogdet(x))
    ).quick(),
    Row(linalg.matrix_power, regular(2, 2), -5, ref=np.linalg.matrix_power).quick(),
    Row(linalg.matrix_exp, draw(2, 3, 3) * [[[0.1]], [[3]]], ref=scipy.linalg.expm).quick(),
    Refusal(linalg.inv, SINGULAR, says="invertible"),
    Refusal(linalg.solve, SINGULAR, 0 * UNIT, says="invertible"),
    Refusal(linalg.solve, UNIT, x32.T, says="y must have 2 rows"),
    Refusal(linalg.solve, np.stack([UNIT] * 2), np.stack([UNIT] * 3), says="batch sizes"),
    Refusal(linalg.triangular_solve, FLAT, UNIT, says="x must have no zero on its diagonal"),
    Refusal(linalg.cholesky_solve, UNIT, FLAT, says="y must have no zero on its diagonal"),
    Refusal(linalg.lu_solve, UNIT, UNIT, np.int32([1, 3]), says=r"pivots must be in \[1, 3\)"),
    Refusal(linalg.matrix_power, SINGULAR, -1, says="invertible"),
    Refusal(linalg.lstsq, FLAT, UNIT, driver="gels", says="full rank"),
    Refusal(linalg.matrix_rank, UNIT, 0.1, atol=0.1, says="tol must be left out"),
    Refusal(linalg.det, x32, says="square"),
]
test_row = run(ROWS)


def test_a_singular_matrix_raises_whenever_it_is_concrete_and_otherwise_gives_nan():
    total = jax.value_and_grad(lambda x: linalg.inv(x).sum())
    with pytest.raises(JaxopsError, match="invertible"):
        total(SINGULAR)
    assert all(jnp.isnan(y).all() for y in jax.jit(total)(SINGULAR))
    program = static.Program()
    with static.program_guard(program):
        inverse = linalg.inv(static.data("x", [None, 2, 2], "float32"))
    with pytest.raises(JaxopsError, match=r"inv: .*invertible.*index \[1\]"):
        static.Executor().run(program, {"x": np.stack([UNIT, SINGULAR])}, [inverse])


def test_solving_factorises_once_even_with_its_gradient():
    lowered = jax.jit(jax.grad(lambda x: linalg.solve(x, UNIT).sum())).lower(UNIT)
    assert lowered.as_text().count("getrf") == 1


def test_overflow_is_not_mistaken_for_a_singular_matrix():
    assert not jnp.isfinite(linalg.matrix_power(UNIT / 1e20, -5)).any()


def test_a_determinant_survives_partial_products_that_overflow():
    np.testing.assert_allclose(linalg.det(np.diag(f32([1e30, -1e30, 1e-30, 1e-30]))), -1, 1e-4)


def test_the_exponential_of_large_matrices():
    x = f32(
        [[[0, 7.5], [-7.5, 0]], [[1, 1e6], [0, -1]], [[-1e6, 0], [0, 0]], [[np.inf, 0], [0, 0]]]
    )
    got = linalg.matrix_exp(x)
    np.testing.assert_allclose(got[:3], scipy.linalg.expm(x[:3].astype(float)), 1e-5)
    assert jnp.isnan(got[3]).all()


@pytest.mark.parametrize("shape", [(0, 2, 2), (2, 0, 0)])
def test_empty_matrices(shape):
    """Only traced, together with their gradients: there is nothing to compute."""
    batch, side = shape[:1], shape[:2]
    expected = {
        (
            linalg.inv,
            linalg.pinv,
            linalg.cholesky,
            linalg.matrix_exp,
            linalg.qr,
            linalg.lu,
            linalg.svd,
        ): shape,
        (linalg.det, linalg.cond, linalg.matrix_norm): batch,
        (linalg.svdvals, linalg.eigh, linalg.eig): side,
    }
    for ops, want in expected.items():
        for op in ops:
            results, (gradient,) = jax.eval_shape(_with_gradient(op), np.zeros(shape, f32))
            assert (results.shape, gradient.shape) == (want, shape), op


def _with_gradient(op):
    def both(x):
        result, pullback = jax.vjp(lambda x: jax.tree.leaves(op(x))[0], x)
        return result, pullback(result)

    return both
