import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops as jo
from jaxops.ops.indexing.addressing import locate
from tests.ops.table import Refusal, Row, run, scratch_bytes
from tests.samples import bf16, draw, f32, integers

x32, picks = draw(3, 4, dtype=f32), np.array([2, -1, 0])
points, spots = np.array([[2, -1], [0, 1], [2, 1]]), np.array([[1, 1, -1], [0, 2, 0]])
REDUCTIONS = {
    "assign": lambda values: values[-1],
    "add": np.sum,
    "sum": np.sum,
    "mul": np.prod,
    "prod": np.prod,
    "mean": np.mean,
    "amax": np.max,
    "amin": np.min,
}


def put(arr, indices, values, axis, reduce="assign", include_self=True):
    arrivals, result = {}, arr.copy()
    for place in np.ndindex(indices.shape):
        target = (*place[:axis], indices[place] % arr.shape[axis], *place[axis + 1 :])
        arrivals.setdefault(target, [arr[target]] * include_self).append(values[place])
    for target, group in arrivals.items():
        result[target] = REDUCTIONS[reduce](group)
    return result


def scattered(x, index, updates, overwrite=True):
    indices = np.broadcast_to(index[:, None], (len(index), x.shape[1]))
    return put(x, indices, updates, 0, "assign" if overwrite else "add", False)


def added(x, index, updates):
    x = x.copy()
    np.add.at(x, index, updates)
    return x


def reduced(x, dim, index, src, reduce="add", include_self=True):
    return put(x, index, src, dim, reduce, include_self)


ROWS = [
    Row(jo.scatter, draw(3, 2), picks, draw(3, 2), ref=scattered),
    Row(jo.scatter, draw(9, 2), picks % 2, draw(4, 2), ref=scattered).quick(),
    Row(jo.scatter, draw(3, 2), picks, draw(3, 2), False, ref=scattered).quick(),
    Row(jo.scatter, draw(3, 2), picks[:0], draw(0, 2), ref=scattered).quick(),
    Row(jo.scatter_nd_add, draw(3, 2), points, draw(3), ref=lambda x, i, u: added(x, (*i.T,), u)),
    Row(
        jo.scatter_nd_add, draw(2), points[:, :0], draw(3, 2), ref=lambda x, _, u: x + u.sum(0)
    ).quick(),
    Row(
        jo.scatter_nd,
        points,
        draw(3, 2),
        [3, 2, 2],
        ref=lambda i, u, s: added(np.zeros(s), (*i.T,), u),
    ).quick(),
    Row(
        jo.index_add,
        draw(2, 3),
        picks,
        1,
        draw(2, 3),
        0.5,
        ref=lambda x, i, _, value, alpha: added(x, np.s_[:, i], alpha * value),
    ),
    Row(
        jo.index_fill,
        draw(2, 3),
        picks,
        -1,
        draw(),
        ref=lambda x, i, _, value: np.where([1, 0, 1], value, x),
    ).quick(),
    Row(jo.put_along_axis, draw(2, 3), spots, draw(2, 3), 1, ref=put),
    Row(
        jo.put_along_axis,
        draw(2, 3),
        spots[:1, :2],
        draw(2),
        1,
        "add",
        ref=lambda x, i, v, *rest: put(x, i[[0, 0]], np.stack([v, v]), *rest),
    ).quick(),
    Row(jo.scatter_add, draw(3, 3), 1, spots, draw(3, 4), ref=reduced).quick(),
    Row(jo.scatter_reduce, draw(2, 3), 1, spots, draw(2, 3), "amax", ref=reduced).quick(),
    Row(
        jo.scatter_reduce,
        np.array([2.0, 3, 0, 5, 7]),
        0,
        np.array([0, 0, 0, 1, 1, 1, 2, 3, 3]),
        np.array([0.0, 2, 3, 0, 0, 4, 5, 6, 7]),
        "prod",
        ref=reduced,
    ),
    Row(jo.scatter_reduce, draw(2, 3), 1, spots, draw(2, 3), "mean", ref=reduced).quick(),
    *(
        Row(
            jo.scatter_reduce,
            draw(3, 3),
            0,
            spots,
            draw(2, 3),
            how,
            include_self=False,
            ref=reduced,
        ).quick()
        for how in ("sum", "prod", "mean", "amin")
    ),
    Refusal(jo.scatter, x32, picks + 3, x32, says=r"index must be in \[-3, 3\), received 5"),
    Refusal(jo.scatter, x32, picks, x32[:2], says=r"updates must have shape \[3, 4\]"),
    Refusal(jo.scatter, picks, picks, x32[0], says="updates must have a dtype that int"),
    Refusal(jo.scatter, x32, 1, spots, 1.0, value=2.0, says="together with value"),
    Refusal(jo.scatter_nd_add, x32, 2 * points, x32[:, 0], says=r"must be in \[-3, 3\)"),
    Refusal(jo.scatter_nd, points, x32[0], [3, 2], says=r"updates must have shape \[3\]"),
    Refusal(jo.index_add, x32, picks, 1, x32, says=r"value must have shape \[3, 3\]"),
    Refusal(jo.index_add, picks, picks, 0, picks, 0.5, says="alpha must be an integer"),
    Refusal(jo.index_fill, np.uint8(picks), picks, 0, 300, says="does not fit uint8"),
    Refusal(jo.index_fill, x32, picks, 0, x32, says="value must be one number"),
    Refusal(jo.put_along_axis, x32, spots, 1.0, 1, says="indices must broadcast"),
    Refusal(jo.put_along_axis, x32, spots, 1.0, 1, "max", says="reduce must be one of"),
    Refusal(jo.scatter_add, x32, 1, spots, x32[:1], says="at least as large as index"),
    Refusal(jo.scatter_reduce, x32 * 1j, 1, spots, x32, "amax", says="a real dtype"),
]
test_row = run(ROWS)


def test_the_last_of_many_repeats_wins_in_value_and_gradient():
    index, updates = integers(0, 50, 100_000), draw(100_000, dtype=f32)
    last = [np.flatnonzero(index == i)[-1] for i in range(50)]
    result, pullback = jax.vjp(lambda u: jo.scatter(jnp.zeros(50), index, u), updates)
    np.testing.assert_array_equal(result, updates[last])
    rows = jo.scatter(jnp.zeros((50, 16)), index, np.repeat(updates[:, None], 16, 1))
    np.testing.assert_array_equal(rows[:, -1], updates[last])
    assert np.flatnonzero(pullback(jnp.ones(50))[0]).tolist() == sorted(last)


@pytest.mark.parametrize("reduce", ["assign", "add", "mul", "mean", "amax"])
def test_a_traced_bad_index_poisons_the_value_and_the_gradient(reduce):
    def total(x, values, index):
        return jo.put_along_axis(x, index, values, 0, reduce).sum()

    value, gradients = jax.jit(jax.value_and_grad(total, (0, 1)))(
        x32[0], x32[1, :2], np.array([4, 0])
    )
    assert np.isnan(value) and all(np.isnan(g).any() for g in gradients)


@pytest.mark.parametrize(("include_self", "want"), [(True, [0.25, 0.25]), (False, [0, 1 / 3])])
def test_tied_extremes_share_the_gradient(include_self, want):
    def peak(x, src):
        return jo.scatter_reduce(x, 0, np.zeros(3, int), src, "amax", include_self=include_self)[0]

    own, others = jax.grad(peak, (0, 1))(jnp.full(1, -jnp.inf), jnp.full(3, -jnp.inf))
    np.testing.assert_allclose([own[0], others[0]], want)


@pytest.mark.parametrize("reduce", ["amax", "amin"])
def test_extremes_keep_nan(reduce):
    src = np.where(np.arange(10_000) == 1234, np.nan, 1).astype(f32)
    assert np.isnan(jo.scatter_reduce(src[:1], 0, np.zeros(10_000, int), src, reduce))


def test_narrow_dtypes_accumulate_widely():
    index = np.zeros(1024, int)
    assert jo.index_add(jnp.zeros(1, bf16), index, 0, jnp.ones(1024, bf16)).tolist() == [1024]
    large = np.full(1024, 200, np.uint8)
    assert jo.scatter_reduce(large[:1], 0, index, large, "mean").tolist() == [200]
    assert jo.index_put(np.zeros(2, bool), (index,), True, True).tolist() == [True, False]


def test_arrays_that_int32_cannot_count_are_addressed_by_several_coordinates():
    sizes, ids = (
        (2**15, 2**15, 4, 2),
        [jnp.array([2**15 - 1])] * 2 + [jnp.array([3]), jnp.array([1])],
    )
    shape, rows = locate(sizes, 0, dict(zip("abcd", ids, strict=True))).in_table()
    assert shape == (2**30, 8) and np.ravel(rows).tolist() == [2**30 - 1, 7]
    x, index = jax.ShapeDtypeStruct(sizes, f32), jax.ShapeDtypeStruct(sizes, np.int32)
    assert jax.eval_shape(lambda x, i: jo.put_along_axis(x, i, x, 2), x, index).shape == sizes


def test_an_axis_as_second_argument_means_pytorchs_order():
    x, index = jo.to_tensor([[1.0, 2.0], [3.0, 4.0]]), np.array([[1]])
    assert x.scatter(1, index, value=5.0, reduce="multiply").tolist() == [[1, 10], [3, 4]]
    x.scatter_(0, index, 0.0).index_add_(1, index[0], source=np.ones((2, 1), f32), alpha=2)
    assert x.tolist() == [[1, 4], [0, 6]]


def test_filling_a_slice_many_times_needs_no_more_memory():
    fill = jax.jit(lambda x, index: jo.index_fill(x, index, 1, 1.0))
    assert scratch_bytes(fill, np.zeros((1000, 2), f32), np.zeros(1000, np.int32)) < 10**5
