import numpy as np
import pytest

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import bf16, draw, f16, f32, f64, integers

unscale, update = jo.amp.check_finite_and_unscale, jo.amp.update_loss_scaling

ROWS = [
    Row(
        unscale,
        [draw(2, 3), draw(4)],
        np.array([8.0]),
        ref=lambda xs, s: ([x / s for x in xs], False),
    ),
    Row(jo.amp.scale_loss, draw(3), 1024.0, ref=np.multiply).quick(),
    Row(
        jo.amp.revert_if, np.array(True), [draw(2)], [draw(2)], ref=lambda _, old, new: old
    ).quick(),
    Row(
        update,
        [draw(2)],
        *map(np.array, ([True], [3.0], [5], [0])),
        decr_ratio=0.25,
        ref=lambda *_: (np.zeros(2), np.ones(1), np.zeros(1, int), np.zeros(1, int)),
    ).quick(),
    Refusal(update, [], True, 1.0, 0, 0, decr_ratio=2.0, says=r"decr_ratio must be in \[0, 1\)"),
    Refusal(update, [], 1.0, 1.0, 0, 0, says="found_inf must have a boolean dtype"),
    Refusal(jo.amp.revert_if, True, [1.0], [np.ones(2, f32)], says="new must be shaped like old"),
    Refusal(unscale, [1.0], 2.0, axis_name="batch", says="axis_name must name an axis"),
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


@pytest.mark.parametrize(
    ("found", "before", "frozen", "after"),
    [
        (False, (8.0, 1, 1), False, (8, 2, 0)),
        (False, (8.0, 2, 0), False, (16, 0, 0)),
        (False, (2.0**127, 2, 0), False, (2.0**127, 0, 0)),
        (True, (8.0, 2, 0), False, (8, 0, 1)),
        (True, (8.0, 0, 1), False, (4, 0, 0)),
        (True, (1.5, 0, 1), False, (1, 0, 0)),
        (True, (8.0, 2, 1), True, (8, 2, 1)),
    ],
)
def test_the_rule_of_loss_scaling(found, before, frozen, after):
    x, *state = update(np.nan if found else 3.0, found, *before, 3, 2, stop_update=frozen)
    assert x == (0 if found else 3) and tuple(state) == after


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 3e38])
@pytest.mark.parametrize("place", [0, 12345, -1])
def test_one_bad_value_is_found_in_a_large_array(bad, place):
    x = np.full((150, 200), 1e37, np.float32)  # their sum overflows, and that is no fault
    assert not unscale([x], 0.5)[1]
    x.flat[place] = bad
    assert unscale([x], 0.5)[1]
