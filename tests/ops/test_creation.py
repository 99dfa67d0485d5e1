import numpy as np

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32

ROWS = [
    Row(jo.zeros, [2, 3], ref=lambda shape: np.zeros(shape)),
    Row(jo.ones, 2, 3, dtype="int32", ref=lambda *shape: np.ones(shape, int)),
    Row(jo.full, [2, 3], draw(), ref=lambda shape, value: np.full(shape, value)),
    Row(jo.zeros_like, draw(2, 3), ref=lambda x: np.zeros_like(x)),
    Row(jo.ones_like, draw(2, 3), ref=lambda x: np.ones_like(x)),
    Row(jo.full_like, draw(2, 3), draw(), ref=lambda x, value: np.full_like(x, value)),
    Row(jo.arange, 2, 11, 3, ref=np.arange),
    Row(jo.arange, 1, 0, -0.25, ref=np.arange).quick(),
    Row(jo.eye, 2, 3, ref=lambda *shape: np.eye(*shape)),
    Refusal(jo.zeros, [2, -1], says="shape must hold integers of at least 0"),
    Refusal(jo.arange, 0, 3, 0, says="step must not be 0"),
    Refusal(jo.arange, 2**31, 2**31 + 2, says="does not fit int32"),
]
test_row = run(ROWS)


def test_default_dtypes_are_paddles(x64):
    made = [jo.zeros([1]), jo.full([1], 2), jo.arange(3), jo.arange(3.0)]
    assert [x.dtype for x in made] == [f32, f32, np.int64, f32]
