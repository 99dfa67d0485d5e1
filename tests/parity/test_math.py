import numpy as np
import pytest

from tests.parity.oracle import agree
from tests.samples import draw, f32, flags, integers, lattice, positive


def shape(rank):
    return integers(1, 5, rank).tolist()


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("tan", -1.5, 1.5),
        ("asin", -1, 1),
        ("acosh", 1, 9),
        ("log10", 0, 9),
        ("sinc", -9, 9),
        ("digamma", -3, 9),
        ("i1e", -20, 20),
        ("frac", -9, 9),
    ],
)
def test_functions_of_one_array(name, low, high):
    agree(name, draw(*shape(2), low=low, high=high))


@pytest.mark.parametrize("name", ["fmax", "fmin", "heaviside", "copysign", "logaddexp"])
def test_ties_and_zeros(name):
    agree(name, lattice(5, 8, dtype=f32), lattice(5, 8, dtype=f32))


@pytest.mark.parametrize("name", ["atan2", "hypot", "ldexp", "gcd", "lcm", "copysign", "isin"])
def test_result_dtype_for_integers(name):
    agree(name, integers(-9, 9, 4, 3), integers(1, 9, 3))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
@pytest.mark.parametrize("is_arithmetic", [True, False])
def test_shifts(dtype, is_arithmetic):
    x, y = integers(-128, 128, 9, 1).astype(dtype), np.arange(-2, 70).astype(dtype)
    agree("bitwise_left_shift", x, y, is_arithmetic)
    agree("bitwise_right_shift", x, y, is_arithmetic)


def test_options():
    agree("logit", draw(9), eps=0.25)
    agree("polygamma", positive(*shape(2)), 3)
    agree("gammaincc", 9 * positive(9), 9 * positive(9), grad=False)
    agree("lerp", draw(3, 1), draw(4), 1.25)
    agree("diff", draw(3, 4), n=2, axis=0, append=draw(2, 4))
    agree("renorm", draw(*shape(3)), 3.0, -2, 1.0)
    agree("isclose", lattice(20), lattice(20), rtol=0.5, atol=0.25)
    agree("where", flags(*shape(3)))
