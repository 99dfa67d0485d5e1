import numpy as np
import pytest

import jaxops as jo
from jaxops.ops import creation
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32

ROWS = [
    Row(jo.zeros, [2, 3], ref=lambda shape: np.zeros(shape)),
    Row(jo.ones, 2, 3, dtype="int32", ref=lambda *shape: np.ones(shape, int)),
    Row(jo.empty, [2, 0], ref=lambda shape: np.zeros(shape)),
    Row(jo.full, [2, 3], draw(), ref=lambda shape, value: np.full(shape, value)),
    Row(jo.zeros_like, draw(2, 3), ref=lambda x: np.zeros_like(x)),
    Row(jo.ones_like, draw(2, 3), ref=lambda x: np.ones_like(x)),
    Row(jo.empty_like, draw(2, 3), "int32", ref=lambda x, _: np.zeros(x.shape, int)),
    Row(jo.full_like, draw(2, 3), draw(), ref=lambda x, value: np.full_like(x, value)),
    Row(creation.fill_, draw(2, 3), draw(), ref=lambda x, value: np.full_like(x, value)),
    Row(creation.zero_, np.array([np.nan, 1]), ref=lambda x: np.zeros(2)),
    Row(jo.ops.assign, draw(3), ref=np.copy),
    Row(jo.eye, 2, 3, ref=lambda *shape: np.eye(*shape)),
    Refusal(jo.zeros, [2, -1], says="shape must hold integers of at least 0"),
    Refusal(jo.full, [1], 3e9, "int64", says="does not fit int32"),
    Refusal(jo.full, [1], 1j, "float32", says="fill_value must have a real dtype"),
    Refusal(jo.full_like, np.uint8([1]), -1, says="holds -1, which does not fit uint8"),
    Refusal(jo.fill_, jo.to_tensor([1]), np.nan, says="value holds nan"),
    Refusal(jo.zero_, f32([1]), says="x must be a Tensor"),
]
test_row = run(ROWS)


def test_a_large_integer_fills_floats_but_not_narrowed_integers():
    assert (
        jo.full([1], 2**40, "float32").item() == jo.full_like(jo.ones([1]), 2**40).item() == 2**40
    )
    assert jo.full([1], 2**31 + 1, "uint32").item() == 2**31 + 1
    for fill in (
        lambda: jo.full([1], 2**31, "int32"),
        lambda: jo.full([1], 2**40, "int64"),
        lambda: jo.full_like(jo.arange(2), 2**40),
    ):
        with pytest.raises(OverflowError, match="does not fit int32"):
            fill()


def test_default_dtypes_are_paddles(x64):
    made = [jo.zeros([1]), jo.full([1], 2), jo.full([1], True), jo.full([1], 1j)]
    assert [x.dtype for x in made] == [f32, f32, bool, np.complex128]


def test_a_filler_keeps_all_its_digits(x64):
    assert jo.full([], 2**53 + 1, "int64").item() == 2**53 + 1
    assert jo.full([], 0.1, "float64").item() == 0.1
