import jax
import numpy as np
import pytest

import jaxops as jo
import jaxops.nn.functional as F
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32

ids, table32 = np.array([[0, 3], [3, 1]]), draw(4, 3, dtype=f32)


def renormed(x, table, limit):
    norms = np.linalg.norm(table, axis=1, keepdims=True)
    is_long = np.isin(np.arange(len(table)), x)[:, None] & (norms > limit)
    return np.where(is_long, table * limit / (norms + 1e-7), table)


ROWS = [
    Row(jo.ops.embedding, ids, draw(4, 3), ref=lambda x, w: w[x]),
    Row(
        jo.ops.embedding, ids, draw(4, 3), -1, ref=lambda x, w, _: w[x] * (x != 3)[..., None]
    ).quick(),
    Row(jo.ops.embedding_renorm, ids, 3 * draw(4, 3), 1.0, ref=renormed).using(no_grad=[1]),
    Row(jo.ops.embedding_renorm, ids, draw(4, 3), 99.0, ref=renormed).quick(),
    Row(F.one_hot, ids, 5, ref=lambda x, n: np.eye(n)[x]),
    Refusal(F.embedding, ids + 1, table32, says=r"x must be in \[0, 4\), received 4"),
    Refusal(F.embedding, -ids, table32, says="received -3"),
    Refusal(F.embedding, table32, table32, says="x must have an integer dtype"),
    Refusal(F.one_hot, ids, 3, says=r"x must be in \[0, 3\)"),
]
test_row = run(ROWS)


def test_a_traced_bad_id_poisons_the_value_and_the_gradient():
    step = jax.jit(jax.value_and_grad(lambda w, x: F.embedding(x, w).sum()))
    value, gradient = step(table32, np.array([1, 4]))
    assert np.isnan(value) and np.isnan(gradient).any()


def test_checked_names_a_traced_bad_id():
    with pytest.raises(IndexError, match=r"in \[0, 4\), received 9"):
        jo.checked(jax.jit(F.embedding))(np.array([1, 9]), table32)


def test_gradient_can_be_scaled_by_frequency():
    gradient = jax.grad(lambda w: F.embedding(ids, w, scale_grad_by_freq=True).sum())(table32)
    np.testing.assert_array_equal(gradient[:, 0], [1, 1, 0, 1])


def test_max_norm_is_written_back_to_a_tensor():
    table = jo.to_tensor([[3.0, 4.0], [6.0, 8.0]])
    F.embedding(np.array([0]), table, max_norm=1.0)
    np.testing.assert_allclose(table.numpy(), [[0.6, 0.8], [6, 8]], rtol=1e-6)
