import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32

x32, counts = f32([1, 2, 3]), np.int32([2, 0, 1])


def choices(x, r, with_replacement=False):
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return np.array(list(choose(x, r)))


ROWS = [
    Row(jo.expand_as, draw(2, 1), draw(2, 3), ref=lambda x, y: np.broadcast_to(x, y.shape)),
    Row(jo.broadcast_tensors, [draw(2, 1), draw(3)], ref=lambda xs: np.broadcast_arrays(*xs)),
    Row(jo.meshgrid, draw(2), draw(3), indexing="xy", ref=np.meshgrid),
    Row(jo.cartesian_prod, [draw(2), draw(3)], ref=lambda xs: np.array([*itertools.product(*xs)])),
    Row(jo.combinations, draw(5), 3, ref=choices),
    Row(jo.combinations, draw(2), 3, True, ref=choices).quick(),
    Row(jo.combinations, draw(0), ref=lambda x: np.zeros((0, 2))).quick(),
    Row(jo.ops.repeat_evenly, draw(2, 3), 2, 0, ref=np.repeat),
    Row(jo.ops.repeat_unevenly, draw(2, 3), counts, 1, output_size=3, ref=lambda *a: np.repeat(*a)),
    Refusal(jo.expand_as, x32, x32[:2], says=r"x must broadcast to shape \[2\]"),
    Refusal(jo.broadcast_tensors, [x32, x32[:2]], says=r"input\[1\] of shape \[2\]"),
    Refusal(jo.meshgrid, x32, x32[None], says=r"args\[1\] must have 0 or 1 dimensions"),
    Refusal(jo.combinations, x32, -1, says="r must be at least 0"),
    Refusal(jo.repeat_interleave, x32, -counts, says="repeats must not be negative"),
    Refusal(jo.repeat_interleave, x32, counts[:2], says="one for each of the 3 slices"),
    Refusal(jo.repeat_interleave, x32, counts, output_size=4, says="sum of the repeats"),
    Refusal(jo.repeat_interleave, x32, 2, output_size=4, says="sum of the repeats"),
    Refusal(jo.repeat_interleave, x32, x32, says="repeats must have an integer dtype"),
]
test_row = run(ROWS)


def test_traced_repeats_need_their_sum_and_give_nan_for_a_wrong_one():
    with pytest.raises(jo.errors.TracingError, match="pass output_size="):
        jax.jit(jo.repeat_interleave)(x32, counts)
    repeat = jax.jit(lambda counts: jo.repeat_interleave(x32, counts, output_size=3))
    assert repeat(counts).tolist() == [1, 1, 3]
    assert jnp.isnan(repeat(counts + 1)).all() and jnp.isnan(repeat(np.int32([4, -1, 0]))).all()


def test_constant_repeats_work_under_jit():
    assert jax.jit(lambda x: jo.repeat_interleave(x, counts))(x32).tolist() == [1, 1, 3]


def test_combinations_need_memory_only_for_their_result():
    assert jo.combinations(jnp.arange(40), 39).shape == (40, 39)
