import numpy as np

import jaxops as jo
from jaxops.ops.diagonals import fill_diagonal_
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32

x32 = draw(2, 3, dtype=f32)


def padded_diagonal(x, offset, padding):
    return np.where(np.diag(np.ones_like(x), offset), np.diag(x, offset), padding)


def embedded(x, offset, *axes):
    return np.moveaxis(np.array([np.diag(row, offset) for row in x]), (1, 2), axes)


def filled(x, value, wrap=False):
    x = x.copy()
    np.fill_diagonal(x, value, wrap)
    return x


def below_the_diagonal(x, value, offset):
    return np.where(np.eye(*x.shape, offset), value, x)


def with_diagonal(x, y, *_):
    x = x.copy()
    x[[1, 2], :, [0, 1]] = y.T
    return x


ROWS = [
    Row(jo.diagonal, draw(3, 2, 4), -1, 2, 0, ref=np.diagonal),
    Row(jo.diag, draw(3), -1, draw(), ref=padded_diagonal),
    Row(jo.diag, draw(2, 3), 1, ref=np.diag).quick(),
    Row(jo.diagflat, draw(2, 2), 1, ref=np.diagflat),
    Row(jo.diag_embed, draw(2, 3), 1, 2, 0, ref=embedded),
    Row(fill_diagonal_, draw(5, 2), draw(), wrap=True, ref=filled),
    Row(fill_diagonal_, draw(2, 2, 2), 7, ref=filled).quick(),
    Row(fill_diagonal_, draw(4, 2), 7, -1, ref=below_the_diagonal).quick(),
    Row(jo.fill_diagonal_tensor, draw(3, 2, 3), draw(2, 2), 1, 2, 0, ref=with_diagonal),
    Row(jo.tril_indices, 4, 3, -1, ref=lambda n, m, k: np.array(np.tril_indices(n, k, m))),
    Row(jo.triu_indices, 3, 4, 1, ref=lambda n, m, k: np.array(np.triu_indices(n, k, m))),
    Refusal(jo.diagonal, x32, 0, 1, -1, says="axis1 and axis2 must be different axes"),
    Refusal(jo.diag, x32[None], says="x must have 0 or 1 or 2 dimensions"),
    Refusal(jo.diag_embed, x32, 0, 3, says=r"dim1 must be in \[-3, 3\)"),
    Refusal(fill_diagonal_, x32[None], 0, says="be a matrix or have equal sizes"),
    Refusal(jo.fill_diagonal_tensor, x32, x32[0], says=r"y must broadcast to shape \[2\]"),
    Refusal(jo.tril_indices, -1, 2, says="row must be at least 0"),
    Refusal(jo.triu_indices, 2, dtype="float32", says="must have an integer dtype"),
]
test_row = run(ROWS)


def test_only_the_diagonal_sees_a_nan():
    assert np.isnan(jo.diag(f32([np.nan, 1]))).tolist() == [[True, False], [False, False]]


def test_a_corner_of_a_huge_matrix_needs_little_memory():
    assert jo.triu_indices(10**6, offset=10**6 - 1).tolist() == [[0], [10**6 - 1]]
