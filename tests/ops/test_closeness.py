import numpy as np

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import f32, integers, lattice

odd = np.array([0, 1, 1.25, np.inf, -np.inf, np.nan])
x = lattice(3, 4)

ROWS = [
    Row(jo.isclose, odd[:, None], odd, 0.22, 0.0, ref=np.isclose),
    Row(jo.isclose, odd[:, None], odd, 0.0, 0.5, True, ref=np.isclose).quick(),
    Row(jo.allclose, x, x + 0.125, 0.0, 0.25, ref=np.allclose),
    Row(jo.allclose, x, x + np.eye(3, 4), ref=np.allclose).quick(),
    Row(jo.equal_all, x, x, ref=np.array_equal),
    Row(jo.equal_all, x, x[None], ref=np.array_equal).quick(),
    Row(jo.equal_all, odd, odd, ref=np.array_equal).quick(),
    Row(jo.isin, x, lattice(2, 2), ref=np.isin),
    Row(jo.isin, odd, np.append(np.full(40, np.nan), [np.inf, -0.0]), ref=np.isin).quick(),
    Row(
        jo.isin,
        integers(-9, 120, 9, 20),
        integers(0, 99, 75),
        assume_unique=True,
        invert=True,
        ref=lambda x, among: ~np.isin(x, among),
    ).quick(),
    Refusal(jo.isclose, np.ones(2, f32), np.ones(3, f32), says="cannot broadcast"),
    Refusal(jo.isin, 1j, 1, says="x must have a real dtype"),
]
test_row = run(ROWS)


def test_large_integers_are_not_rounded_together():
    x, y = np.array([2**30, -(2**31)], np.int32), np.array([2**30 + 1, 2**31 - 1], np.int32)
    assert jo.isclose(x, y, 0.0, 0.5).tolist() == [False, False]
    assert jo.isclose(x, y, 0.0, 1.0).tolist() == [True, False]
