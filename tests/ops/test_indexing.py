import jax
import numpy as np
import pytest

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32

picks, ALL = np.array([2, -1, 2]), slice(None)


def assigned(x, _, arrays, value):
    x = x.copy()
    x[:, arrays[0]] = value
    return x


ROWS = [
    Row(
        jo.ops.getitem,
        draw(3, 4),
        (slice(None, None, -1), "array"),
        [picks],
        ref=lambda x, _, a: x[::-1, a[0]],
    ),
    Row(jo.ops.setitem, draw(3, 4), (..., "array"), [picks], draw(3), ref=assigned),
    Refusal(jo.ops.getitem, picks, ("array",), [picks + 1], says=r"axis 0 must be in \[-3, 3\)"),
    Refusal(jo.ops.setitem, picks, (ALL,), [], picks[:2], says="value must broadcast"),
]
test_row = run(ROWS)


@pytest.mark.parametrize(
    "index",
    [
        np.s_[1, 1:3],
        np.s_[::-2, None, ..., 1::3],
        np.s_[:, 3:1],
        np.s_[1:, picks, picks[:, None]],
        np.s_[picks, ::-1, picks],
        np.s_[:, picks, None, picks],
    ],
    ids=range(6),
)
def test_subscripts_follow_numpy(index):
    x = draw(3, 4, 5, dtype=f32)
    tensor, value = jo.to_tensor(x), draw(*x[index].shape, dtype=f32)
    np.testing.assert_array_equal(tensor[index].numpy(), x[index], strict=True)
    tensor[index] = x[index] = value
    np.testing.assert_array_equal(tensor.numpy(), x)


@pytest.mark.parametrize("index", [np.array(3), np.array([0, 3])], ids=["number", "vector"])
def test_a_traced_bad_subscript_gives_nan(index):
    x = draw(3, dtype=f32)
    assert np.isnan(jax.jit(lambda i: jo.ops.getitem(x, ("array",), [i]))(index)).any()
    assert np.isnan(jax.jit(lambda i: jo.ops.setitem(x, ("array",), [i], 1.0))(index)).any()
