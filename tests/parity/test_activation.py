import numpy as np
import pytest

from tests.parity.oracle import agree
from tests.samples import draw, f32, lattice

# Halves from -7 to 7 land on every kink.
KINKS = np.arange(-14, 15) / 2
CALLS = [
    ("relu",), ("relu6",), ("hardtanh", -1.5, 2.0), ("hardtanh", 1, -1), ("hardsigmoid", 0.25, 0.5),
    ("hardswish",), ("thresholded_relu", 0.5, -2.0), ("hardshrink",), ("hardshrink", 0),
    ("softshrink", 1.5), ("softshrink", 0), ("leaky_relu", -2.0), ("rrelu", 0.25, 0.5, False),
    ("elu", 0.5), ("celu", -2.0), ("selu",), ("sigmoid",), ("swish",), ("softplus", 2, 3),
    ("softplus", -0.5, 1), ("logsigmoid",), ("mish",), ("softsign",), ("tanhshrink",), ("gelu",),
    ("gelu", True), ("softmax",), ("log_softmax",),
]  # fmt: skip


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_values_and_kinks(call):
    agree(f"nn.functional.{call[0]}", KINKS, *call[1:])


@pytest.mark.parametrize("name", ["softplus", "log_sigmoid", "softsign", "hardswish", "silu"])
def test_complex(name):
    agree(f"nn.functional.{name}", 3 * draw(9, dtype=np.complex128))


@pytest.mark.parametrize(("slopes", "layout"), [((), "NCHW"), ((3,), "NCL"), ((4,), "NHWC")])
def test_prelu(slopes, layout):
    agree("nn.functional.prelu", lattice(2, 3, 4), draw(*slopes), layout)


@pytest.mark.parametrize("axis", [1, -1])
def test_along_an_axis(axis):
    agree("nn.functional.maxout", lattice(2, 6, 2, 3), 3, axis)
    agree("nn.functional.glu", draw(2, 4, 6, dtype=f32), dim=axis)


def test_swiglu_splits_its_input():
    agree("nn.functional.swiglu", draw(3, 4))


@pytest.mark.parametrize("rank", range(5))
def test_the_default_axis_of_top_level_softmax(rank):
    agree("softmax", draw(*[2] * rank), grad=False)
