import jax
import numpy as np
import pytest

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32

x32, mask = draw(2, 3, dtype=f32), np.array([[True, False, True], [False, False, True]])
picks = np.array([1, -1, 0])


def selected(x, mask, size=None):
    x, mask = np.broadcast_arrays(x, mask)
    return x[mask] if size is None else (np.pad(x[mask], (0, size))[:size], mask.sum())


def scattered(x, mask, value):
    x, mask = (array.copy() for array in np.broadcast_arrays(x, mask))
    x[mask] = value.ravel()[: mask.sum()]
    return x


def put(x, indices, value, accumulate=False):
    x = x.copy()
    (np.add.at if accumulate else np.ndarray.__setitem__)(x, indices, value)
    return x


ROWS = [
    Row(jo.masked_select, draw(3), mask, ref=selected).using(skip=["jit"]).quick(),
    Row(jo.masked_select, draw(2, 3), mask[0], size=5, ref=selected),
    Row(jo.masked_select, draw(0, 3), mask[0], size=1, ref=selected).quick(),
    Row(jo.masked_scatter, draw(2, 3), mask[0], draw(3, 2), ref=scattered),
    Row(jo.masked_scatter, draw(2, 3), mask[0, 1:2], draw(0), ref=scattered).quick(),
    Row(jo.index_put, draw(2, 3), (picks,), draw(3, 1), ref=put),
    Row(jo.index_put, draw(2, 3), (picks[:, None], picks), draw(3), True, ref=put).quick(),
    Row(jo.index_put, draw(2, 3, 2), (mask,), draw(1, 2), True, ref=put).quick(),
    Row(jo.index_put, draw(2, 3), (picks[:2], mask[0]), draw(2), ref=put)
    .using(skip=["jit"])
    .quick(),
    Refusal(jo.masked_select, x32, picks, says="mask must have the bool dtype"),
    Refusal(jo.masked_select, x32, mask.T, says="cannot broadcast"),
    Refusal(jo.masked_scatter, x32, mask[0], x32[0], says="hold the 4 elements .* received 3"),
    Refusal(jo.index_put, x32, (picks + 1,), 0.0, says=r"axis 0 must be in \[-2, 2\)"),
    Refusal(jo.index_put, x32, (mask[0],), 0.0, says=r"indices\[0\] must have shape \[2\]"),
    Refusal(jo.index_put, x32, (mask,), x32[0, :2], says="value must broadcast"),
    Refusal(jo.index_put, x32, (picks,) * 3, 0.0, says="at most 2 axes"),
]
test_row = run(ROWS)


def test_too_few_values_for_a_traced_mask_give_nan():
    result = jax.jit(jo.masked_scatter)(x32, mask, x32[0, :2])
    assert np.argwhere(np.isnan(result)).tolist() == [[1, 2]]


def test_a_traced_mask_with_a_value_for_each_element_is_refused():
    with pytest.raises(jo.errors.TracingError, match="use masked_scatter"):
        jax.jit(jo.index_put)(x32, (mask,), x32[0])
