import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops as jo
from tests.ops.table import Refusal, Row, run, scratch_bytes
from tests.samples import bf16, draw, f32

x32, picks = draw(3, 4, dtype=f32), np.array([2, -1, 2])
points, columns = np.array([[2, -1], [0, 3], [2, 3]]), np.array([[3, 3], [0, 1], [2, 0]])
none = np.zeros(0, int)


def take(x, index, mode="raise"):
    return np.take(x, index, mode=mode)


ROWS = [
    Row(jo.gather, draw(3, 4), picks, 1, ref=np.take),
    Row(jo.gather, draw(3, 4), np.array(1), 0, ref=np.take).quick(),
    Row(jo.gather, draw(0, 4), none, 0, ref=np.take).quick(),
    Row(jo.index_select, draw(2, 3, 2), picks, -2, ref=np.take).quick(),
    Row(jo.gather_nd, draw(3, 4, 2), points, ref=lambda x, i: x[*i.T]),
    Row(jo.gather_nd, draw(3), points[:2, :0], ref=lambda x, _: np.stack([x, x])).quick(),
    Row(jo.take, draw(3, 4), points, ref=take).quick(),
    Row(jo.take, draw(2, 2), 3 * points, "wrap", ref=take).quick(),
    Row(jo.take, draw(2, 2), 3 * points, "clip", ref=take).quick(),
    Row(jo.take_along_axis, draw(1, 4), picks[:, None], 1, ref=np.take_along_axis),
    Row(
        jo.take_along_axis,
        draw(4, 4),
        columns,
        1,
        False,
        ref=lambda x, i, *_: np.take_along_axis(x[:3], i, 1),
    ).quick(),
    Row(jo.index_sample, draw(3, 4), columns, ref=lambda x, i: np.take_along_axis(x, i, 1)).quick(),
    Row(
        jo.multiplex,
        [draw(3, 2), draw(3, 2)],
        np.array([[1], [0], [1]]),
        ref=lambda xs, i: np.choose(i, xs),
    ),
    Refusal(jo.gather, x32, picks + 1, says=r"index must be in \[-3, 3\), received 3"),
    Refusal(jo.gather, x32, points % 3, says="at most one dimension"),
    Refusal(jo.gather, x32, x32[0], says="index must have an integer dtype"),
    Refusal(jo.gather, x32, 1, columns + 1, says=r"must be in \[-4, 4\)"),
    Refusal(jo.index_select, x32, picks, 2, says=r"axis must be in \[-2, 2\)"),
    Refusal(jo.gather_nd, x32, points + 1, says=r"index\[..., 0\] must be in \[-3, 3\)"),
    Refusal(jo.gather_nd, x32, picks, says="at most 2 coordinates"),
    Refusal(jo.take, x32, np.array([-13]), says=r"in \[-12, 12\), received -13"),
    Refusal(jo.take, x32, picks, "reflect", says="mode must be one of"),
    Refusal(jo.take_along_axis, x32, picks, 0, says="as many dimensions as arr"),
    Refusal(jo.take_along_axis, x32, columns[:2], 1, says="must broadcast with arr"),
    Refusal(jo.take_along_axis, x32[:2], columns, 1, False, says="no larger than"),
    Refusal(jo.index_sample, x32, points, says=r"in \[0, 4\), received -1"),
    Refusal(jo.multiplex, [x32, x32], picks, says=r"index must be in \[0, 2\)"),
]
test_row = run(ROWS)


def test_a_traced_bad_index_gives_nan_and_not_a_neighbour():
    rows = jax.jit(jo.gather)(x32, np.array([0, 3]))
    assert np.isfinite(rows[0]).all() and np.isnan(rows[1]).all()
    # Flattened, [0, 4] would be the valid [1, 0].
    step = jax.jit(jax.value_and_grad(lambda x, i: jo.gather_nd(x, i)))
    value, gradient = step(x32, np.array([0, 4]))
    assert np.isnan(value) and np.isnan(gradient).any()


@pytest.mark.parametrize("gather", [jo.gather, jo.take, lambda x, i: jo.take_along_axis(x, i, 0)])
def test_half_precision_gradients_accumulate_past_256(gather):
    gradient = jax.grad(lambda x: gather(x, np.zeros(1024, int)).sum())(jnp.ones(1, bf16))
    assert gradient.tolist() == [1024]


def test_an_axis_as_second_argument_means_pytorchs_order():
    x, want = jo.to_tensor(x32), np.take_along_axis(x32, columns, 1)
    np.testing.assert_array_equal(x.gather(1, columns).numpy(), want)
    np.testing.assert_array_equal(jo.gather(input=x32, dim=1, index=columns), want)
    np.testing.assert_array_equal(x.index_select(1, picks).numpy(), x32[:, picks])


def test_a_table_that_broadcasts_is_not_copied_for_each_row():
    table, indices = draw(1, 2000, dtype=f32), np.zeros((2000, 2), np.int32)
    gradient = jax.jit(jax.grad(lambda x, i: jo.take_along_axis(x, i, 1).sum()))
    assert scratch_bytes(gradient, table, indices) < 2000**2 / 10
