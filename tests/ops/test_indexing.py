import jax
import numpy as np

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32

x32, picks = draw(3, 4, dtype=f32), np.array([2, -1, 2])


def assigned(x, _, arrays, value):
    x = x.copy()
    x[:, arrays[0]] = value
    return x


ROWS = [
    Row(jo.gather, draw(3, 4), picks, 1, ref=np.take),
    Row(jo.take_along_axis, draw(3, 4), picks[:, None], 1, ref=np.take_along_axis),
    Row(
        jo.ops.getitem,
        draw(3, 4),
        (slice(None, None, -1), "array"),
        [picks],
        ref=lambda x, _, a: x[::-1, a[0]],
    ),
    Row(jo.ops.setitem, draw(3, 4), (..., "array"), [picks[:2]], draw(2), ref=assigned),
    Refusal(jo.gather, x32, picks + 1, says=r"index must be in \[-3, 3\), received 3"),
    Refusal(jo.take_along_axis, x32, picks, 0, says="as many dimensions as arr"),
]
test_row = run(ROWS)


def test_a_traced_bad_index_gives_nan_and_not_a_neighbour():
    rows = jax.jit(jo.gather)(x32, np.array([0, 3]))
    assert np.isfinite(rows[0]).all() and np.isnan(rows[1]).all()
