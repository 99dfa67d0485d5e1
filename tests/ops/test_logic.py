import jax
import numpy as np
import pytest

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, flags, integers, lattice

odd = np.array([0, 1.5, np.inf, -np.inf, np.nan])
COMPARISONS = {
    jo.equal: np.equal, jo.not_equal: np.not_equal, jo.less_than: np.less,
    jo.less_equal: np.less_equal, jo.greater_than: np.greater, jo.greater_equal: np.greater_equal,
    jo.logical_and: np.logical_and, jo.logical_or: np.logical_or, jo.logical_xor: np.logical_xor,
}  # fmt: skip
BITWISE = {
    jo.bitwise_and: np.bitwise_and,
    jo.bitwise_or: np.bitwise_or,
    jo.bitwise_xor: np.bitwise_xor,
}

ROWS = [
    *(Row(op, lattice(5, 4), lattice(4), ref=ref) for op, ref in COMPARISONS.items()),
    *(Row(op, integers(-9, 9, 5, 4), integers(-9, 9, 4), ref=ref) for op, ref in BITWISE.items()),
    Row(jo.logical_not, lattice(9), ref=np.logical_not),
    Row(jo.bitwise_not, integers(-9, 9, 6), ref=np.invert),
    Row(jo.isfinite, odd, ref=np.isfinite),
    Row(jo.isnan, odd, ref=np.isnan),
    Row(jo.isinf, odd, ref=np.isinf),
    Row(jo.isposinf, odd, ref=np.isposinf),
    Row(jo.isneginf, odd, ref=np.isneginf),
    Row(jo.where, flags(3, 4), ref=np.nonzero).using(skip=["jit"]),
    Row(jo.where, np.array([0, 3, 5]), size=3, ref=lambda _: (np.array([1, 2, 0]), np.array(2))),
    Row(jo.where, flags(3, 4), draw(4), draw(3, 1), ref=np.where),
    Row(jo.masked_fill, draw(3, 4), flags(4), draw(), ref=lambda x, m, v: np.where(m, v, x)),
    Refusal(jo.bitwise_and, 1.0, 2, says="x must have an integer or boolean dtype"),
    Refusal(jo.where, flags(3), 1.0, says="x and y must be given together"),
    Refusal(jo.where_, flags(3), 1.0, 2.0, says="x must be a Tensor"),
    Refusal(jo.where, integers(0, 2, 3), 1.0, 2.0, says="condition must have the bool dtype"),
    Refusal(jo.masked_fill, np.uint8([1]), np.array([True]), 300, says="value .*uint8"),
]
test_row = run(ROWS)


def test_a_number_does_not_wrap_to_meet_a_narrow_integer():
    assert not jo.equal(np.array(44, np.uint8), 300)


def test_where_in_place_changes_its_second_argument():
    condition, x = jo.to_tensor([True, False]), jo.to_tensor([1.0, 2.0])
    assert condition.where_(x, 9.0) is x
    assert (condition.tolist(), x.tolist()) == ([True, False], [1, 9])
    with pytest.raises(ValueError, match="x must have the result's shape"):
        jo.where_(condition, x[:1], 9.0)


def test_the_fill_value_gets_the_gradient_of_every_place_it_fills():
    x, mask = np.zeros((3, 2), np.float32), np.array([True, False])
    assert jax.grad(lambda value: jo.masked_fill(x, mask, value).sum())(1.0) == 3
