import jax
import numpy as np
import pytest

import jaxops as jo
import jaxops.nn.functional as F
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32, integers

ids, table32 = np.array([[0, 3], [3, 1]]), draw(4, 3, dtype=f32)
labels = np.array([7, 2, 7, 4])


def renormed(x, table, limit):
    norms = np.linalg.norm(table, axis=1, keepdims=True)
    is_long = np.isin(np.arange(len(table)), x)[:, None] & (norms > limit)
    return np.where(is_long, table * limit / (norms + 1e-7), table)


def traced_back(ids, parents):
    paths = np.empty_like(ids)
    for batch, last in np.ndindex(ids.shape[1:]):
        beam = last
        for step in reversed(range(len(ids))):
            paths[step, batch, last], beam = ids[step, batch, beam], parents[step, batch, beam]
    return paths


def positives_only(label, *_, size=None):
    classes, remapped = np.unique(label, return_inverse=True)
    if size is None:
        return remapped, classes
    return remapped, np.pad(classes, (0, size))[:size], len(classes)


ROWS = [
    Row(jo.ops.embedding, ids, draw(4, 3), ref=lambda x, w: w[x]),
    Row(
        jo.ops.embedding, ids, draw(4, 3), -1, ref=lambda x, w, _: w[x] * (x != 3)[..., None]
    ).quick(),
    Row(jo.ops.embedding_renorm, ids, 3 * draw(4, 3), 1.0, ref=renormed).using(no_grad=[1]),
    Row(jo.ops.embedding_renorm, ids, draw(4, 3), 99.0, ref=renormed).quick(),
    Row(F.one_hot, ids, 5, ref=lambda x, n: np.eye(n)[x]),
    Row(F.one_hot, ids, ref=lambda x: np.eye(4)[x]).using(skip=["jit"]),
    Row(jo.ops.embedding, ids[:0], draw(0, 3), ref=lambda x, w: w[x]).quick(),
    Row(F.sequence_mask, ids, 2, "bool", ref=lambda x, n, _: np.arange(n) < x[..., None]),
    Row(F.sequence_mask, ids, ref=lambda x: 1 * (np.arange(3) < x[..., None])).using(skip=["jit"]),
    Row(F.gather_tree, integers(0, 99, 5, 2, 3), integers(0, 3, 5, 2, 3), ref=traced_back),
    Row(jo.shard_index, ids, 5, 2, 1, -7, ref=lambda x, *_: np.where(x < 3, -7, x - 3)),
    Row(F.class_center_sample, labels, 9, 2, ref=positives_only).using(skip=["jit"]),
    Row(
        F.class_center_sample, labels, 9, 2, size=4, key=jax.random.key(0), ref=positives_only
    ).quick(),
    Refusal(F.one_hot, -ids, says="received -3"),
    Refusal(F.sequence_mask, f32([np.inf]), says="finite lengths"),
    Refusal(F.gather_tree, ids[:, None], ids[:, None], says=r"parents must be in \[0, 2\)"),
    Refusal(jo.shard_index, ids, 3, 2, 0, says=r"input must be in \[0, 3\)"),
    Refusal(jo.shard_index, ids, 4, 2, 2, says="shard_id must be below nshards"),
    Refusal(F.class_center_sample, labels, 7, 2, says=r"label must be in \[0, 7\)"),
    Refusal(F.class_center_sample, labels, 8, 9, says="num_samples must be at most"),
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


def test_negative_classes_are_distinct_and_drawn_evenly():
    sample = jax.vmap(lambda key: F.class_center_sample(labels, 8, 5, key=key)[1])
    centers = np.asarray(sample(jax.random.split(jax.random.key(0), 2000)))
    assert (centers[:, :3] == [2, 4, 7]).all() and (centers[:, 3] != centers[:, 4]).all()
    shares = np.bincount(centers[:, 3:].ravel(), minlength=8) / 4000
    np.testing.assert_allclose(shares, [0.2, 0.2, 0, 0.2, 0, 0.2, 0.2, 0], atol=0.03)


def test_a_traced_bad_id_gives_a_whole_row_of_nan_in_one_hot():
    rows = jax.jit(lambda x: F.one_hot(x, 3))(np.array([1, 3]))
    np.testing.assert_array_equal(rows, [[0, 1, 0], [np.nan] * 3])
