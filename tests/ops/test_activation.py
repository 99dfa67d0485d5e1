import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxops.nn.functional as F
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32, f64, lattice


def gelu(x):
    return x * special.ndtr(x)


def tanh_gelu(x, _):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


ROWS = [
    Row(F.relu, lattice(3, 4), ref=lambda x: x.clip(0)),
    Row(F.relu6, 4 * lattice(3, 6), ref=lambda x: x.clip(0, 6)),
    Row(F.sigmoid, 3 * draw(3, 4), ref=special.expit),
    Row(F.silu, 3 * draw(3, 4), ref=lambda x: x * special.expit(x)),
    Row(F.hardsigmoid, 3 * draw(3, 4), ref=lambda x: (0.1666667 * x + 0.5).clip(0, 1)),
    Row(F.hardswish, 3 * lattice(3, 6), ref=lambda x: x * (x + 3).clip(0, 6) / 6),
    Row(F.gelu, 2 * draw(3, 4), ref=gelu),
    Row(F.gelu, 2 * draw(3, 4), True, ref=tanh_gelu),
    Row(F.softmax, draw(3, 4), 0, ref=special.softmax),
    Row(F.log_softmax, 50 * draw(3, 4), -1, ref=special.log_softmax),
    Refusal(F.softmax, draw(3, dtype=f32), 1, says=r"axis must be in \[-1, 1\)"),
    Refusal(F.gelu, 1.0, "fast", says="approximate must be one of"),
]
test_row = run(ROWS)


def test_float32_gelu_keeps_its_negative_tail():
    x = np.linspace(-12, 8, 4001, dtype=f32)
    np.testing.assert_allclose(F.gelu(x), gelu(x.astype(f64)), rtol=2e-5)


@pytest.mark.parametrize("op", [F.gelu, F.silu, F.hardswish, F.relu])
def test_gates_at_infinity(op):
    x = jnp.array([-np.inf, np.inf, np.nan])
    np.testing.assert_array_equal(op(x), [0, np.inf, np.nan])


def test_gradient_of_relu_at_zero_is_zero():
    assert jax.grad(F.relu)(0.0) == 0
