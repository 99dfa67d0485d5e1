import numpy as np
from numpy.testing import assert_allclose

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32, positive

ROWS = [
    Row(jo.arange, 2, 11, 3, ref=np.arange),
    Row(jo.arange, 1, 0, -0.25, ref=np.arange).quick(),
    Row(jo.arange, 3, 0, ref=np.arange).quick(),
    Row(jo.range, 1, 0, -0.25, ref=lambda *_: np.linspace(1, 0, 5)),
    Row(jo.range, 7, 0, -3, "int32", ref=lambda *_: np.array([7, 4, 1])).quick(),
    Row(jo.linspace, draw(), draw(), 6, ref=lambda a, b, n: np.linspace(a, b, n)),
    Row(jo.linspace, 2, 5, 1, ref=lambda *_: np.array([2.0])).quick(),
    Row(jo.linspace, -5, 5, 4, "int32", ref=lambda *_: np.array([-5, -1, 1, 5])).quick(),
    Row(
        jo.logspace, draw(), draw(), 4, positive(), ref=lambda a, b, n, c: c ** np.linspace(a, b, n)
    ),
    Refusal(jo.arange, 0, 3, 0, says="step must not be 0"),
    Refusal(jo.arange, 0, 3, 0.5, "int32", says="step must not be 0 in int32"),
    Refusal(jo.arange, 2**31, 2**31 + 2, says="does not fit int32"),
    Refusal(jo.range, np.inf, says="must be finite numbers"),
    Refusal(jo.linspace, 0, 1, -1, says="num must be at least 0"),
    Refusal(jo.linspace, 0, 300, 2, "uint8", says="stop holds 300"),
    Refusal(jo.logspace, 0, 1j, 2, says="stop must have a real dtype"),
    Refusal(jo.logspace, 0, 10, 2, dtype="int32", says="does not fit int32"),
]
test_row = run(ROWS)


def test_default_dtypes_are_paddles(x64):
    made = [jo.arange(3), jo.arange(3.0), jo.range(3), jo.linspace(0, 2, 3), jo.logspace(0, 2, 3)]
    assert [x.dtype for x in made] == [np.int64, f32, f32, f32, f32]


def test_a_long_range_does_not_drift():
    assert_allclose(jo.arange(0, 1e4, 0.1), np.arange(100_000) * 0.1, rtol=2e-7)


def test_linspace_has_exact_ends_and_does_not_overflow():
    assert jo.linspace(0.1, 0.7, 100_000)[np.array([0, -1])].tolist() == f32([0.1, 0.7]).tolist()
    assert jo.linspace(-3e38, 3e38, 3).tolist() == f32([-3e38, 0, 3e38]).tolist()


def test_integers_too_large_for_float32_stay_exact():
    assert jo.linspace(2**30 + 1, 2**30 + 7, 4, "int32").tolist() == [
        2**30 + n for n in (1, 3, 5, 7)
    ]
    assert jo.logspace(0, 9, 10, dtype="int32").tolist() == [10**n for n in range(10)]
