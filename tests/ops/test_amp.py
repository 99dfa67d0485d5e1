import numpy as np
import pytest

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import bf16, draw, f16, f32, f64, integers

unscale = jo.amp.check_finite_and_unscale

ROWS = [
    Row(
        unscale,
        [draw(2, 3), draw(4)],
        np.array([8.0]),
        ref=lambda xs, s: ([x / s for x in xs], False),
    ),
    Refusal(unscale, [integers(0, 3, 2)], 2.0, says=r"xs\[0\] must have a floating-point dtype"),
    Refusal(unscale, [1.0], np.ones(2, f32), says="scale must be one number"),
]
test_row = run(ROWS)


@pytest.mark.parametrize("dtype", [f16, bf16, f32, f64])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_one_bad_value_in_a_large_pytree_sets_the_flag(x64, dtype, bad):
    grads = {"w": np.ones(100_000, dtype), "b": (np.ones(3, f32), None)}
    grads["w"][77_777] = bad
    outs, found = unscale(grads, np.float32(4))
    assert found and outs["w"].dtype == dtype and outs["b"][0].dtype == f32
    assert outs["w"][0] == outs["b"][0][0] == 0.25


def test_a_scale_beyond_float16_still_divides():
    (out,), found = unscale([np.array([32768], f16)], np.array([65536], f32))
    assert out[0] == 0.5 and not found


def test_overflow_in_the_division_sets_the_flag():
    assert unscale([np.array([60_000], f16)], 0.5)[1]
