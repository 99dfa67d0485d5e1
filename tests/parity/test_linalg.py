"""Shapes and options of the linear algebra ops, beside Paddle."""

import numpy as np
import pytest

from tests.ops.linalg.matrices import c128, definite, regular
from tests.parity.oracle import agree
from tests.samples import draw, integers, lattice, positive

INF = float("inf")


def size(low=1, high=5):
    return int(integers(low, high))


@pytest.mark.parametrize("p", [0, 1, 2, 2.5, -1, INF, -INF])
def test_vector_norms(p):
    axis = [None, 0, -1, [0, 1, 2]][size(0, 4)]
    agree("linalg.vector_norm", draw(size(), 3, size()), p, axis, bool(size(0, 2)), grad=p != 0)


@pytest.mark.parametrize("axis", [1, [0, 1]])
def test_ties_for_the_largest_magnitude(axis):
    agree("linalg.vector_norm", np.sign(draw(2, 3)), INF, axis)


@pytest.mark.parametrize("p", ["fro", 1, -2, INF])
def test_matrix_norms(p):
    agree("norm", draw(size(), size(), size()), p, [2, 0], bool(size(0, 2)))


def test_distances():
    agree("cdist", draw(2, 1, size(), 3), draw(3, size(), 3), 1.5)
    agree("nn.functional.cosine_similarity", draw(3, 4) * [[0], [1e-9], [1]], draw(3, 1))
    agree("nn.functional.normalize", lattice(3, 2) * [[0], [1], [1]], 1, -1)


@pytest.mark.parametrize("axes", [0, [1], [[0, 1], [2]], [[1], [1, 0]]])
def test_tensordot(axes):
    agree("tensordot", draw(2, 3, 2), draw(1, 3, 2), axes)


def test_products():
    agree("einsum", "i...j,J...", draw(2, 4, 3), draw(3, 1))
    agree("einsum", "ii->i", draw(3, 3))
    agree("baddbmm", draw(2, 1, 4), draw(2, 3, 2), draw(2, 2, 4), 0.5, -2.0)
    agree("baddbmm", draw(2, 4), draw(2, 3, 2), draw(2, 2, 4), grad=False)
    agree("inner", draw(1, 1), draw(3))
    for name in ("dot", "vecdot", "kron", "outer", "cross"):
        agree(name, integers(-9, 9, 2, 3), integers(-9, 9, 2, 3))
    agree("trace", integers(-9, 9, 3, 3), 1)


def test_factorisations():
    skewed = definite(2, 3, 3) + draw(3, 3) / 9
    agree("cholesky", skewed, True)
    agree("eigvalsh", skewed[0], "U")
    agree("linalg.lu", np.array([[1.0, 2], [2, 4]]), get_infos=True, grad=False)
    agree("linalg.householder_product", draw(2, 4, 3), draw(2, 2), grad=False)
    agree("linalg.ormqr", draw(3, 2), draw(2), draw(3, 4), transpose=True, grad=False)


def test_solvers():
    agree("linalg.solve", regular(3, 3, 3), draw(3, 3))
    agree("linalg.triangular_solve", definite(3, 3), draw(3, 1), True, True, True)
    agree("linalg.lu_solve", draw(2, 3, 1), definite(3, 3), np.int32([3, 2, 3]))
    agree("linalg.cholesky_inverse", regular(3, 3), True)
    agree("linalg.slogdet", regular(2, 3, 3, dtype=c128))
    agree("linalg.matrix_rank", draw(2, 3, 4), atol=positive(2), rtol=0.4, grad=False)
    agree("linalg.cov", draw(4, 2), False, True, integers(1, 4, 4), positive(4))


@pytest.mark.parametrize("driver", ["gels", "gelsy", "gelss"])
def test_lstsq(driver):
    agree("linalg.lstsq", draw(2, 4, 2), draw(2, 4, 3), driver=driver, grad=False)
