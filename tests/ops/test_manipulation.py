import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import bf16, draw, f32

x32 = draw(2, 3, dtype=f32)

ROWS = [
    Row(jo.reshape, draw(2, 3, 4), [0, -1], ref=lambda x, _: x.reshape(2, 12)),
    Row(jo.flatten, draw(2, 3, 4), 1, ref=lambda x, _: x.reshape(2, 12)),
    Row(jo.squeeze, draw(1, 3, 1), [0, 1], ref=lambda x, _: x[0]),
    Row(jo.unsqueeze, draw(3), [0, -1], ref=lambda x, _: x[None, :, None]),
    Row(jo.transpose, draw(2, 3, 4), [2, 0, 1], ref=np.transpose),
    Row(jo.expand, draw(3, 1), [2, -1, 4], ref=lambda x, _: np.broadcast_to(x, (2, 3, 4))),
    Row(jo.tile, draw(2, 3), [2, 1, 2], ref=np.tile),
    Row(jo.concat, [draw(2, 3), draw(2, 1)], -1, ref=np.concatenate),
    Row(jo.stack, [draw(2, 3), draw(2, 3)], 1, ref=np.stack),
    Row(jo.split, draw(6, 2), [1, -1, 2], ref=lambda x, _: np.split(x, [1, 4])),
    Row(jo.chunk, draw(2, 6), 3, 1, ref=np.split),
    Row(jo.unbind, draw(2, 3), 1, ref=lambda x, _: list(x.T)),
    Row(jo.cast, draw(5), "float32", ref=lambda x, dtype: x.astype(dtype)),
    Row(jo.cast, 3 * draw(5), "int32", ref=lambda x, dtype: x.astype(dtype)).quick(),
    Row(jo.clone, draw(3), ref=np.copy),
    Row(jo.tril, draw(2, 3, 4), 1, ref=np.tril),
    Row(jo.triu, draw(3, 4), -1, ref=np.triu),
    Row(jo.reshape, draw(2, 0, 4), [0, -1, 2], ref=lambda x, _: x.reshape(0, 4, 2)).quick(),
    Row(jo.cast, np.array([-1.5, 300]), "uint8", ref=lambda *_: np.uint8([255, 44])).quick(),
    Refusal(jo.cast, f32([3e9]), "int64", says="does not fit int32"),
    Refusal(jo.expand, x32, [3, 3], says=r"x must broadcast to shape \[3, 3\]"),
    Refusal(jo.tril, x32[0], says="x must have at least 2 dimensions"),
    Refusal(jo.reshape, x32, [4, -1], says="shape must hold the 6 elements"),
    Refusal(jo.transpose, x32, [0, 0], says="perm must name each of 2 axes once"),
    Refusal(jo.concat, [x32, x32.T], says=r"x\[1\] must have shape"),
    Refusal(jo.split, x32, 2, 1, says="divide up axis 1"),
    Refusal(jo.cast, x32, "float64", says="jax_enable_x64"),
    Refusal(jo.cast, x32, "text", says="dtype must be a numeric dtype"),
]
test_row = run(ROWS)


COPYING = {
    "expand": lambda x: jo.expand(x, [1000]),
    "tile": lambda x: jo.tile(x, [1000]),
    "full": lambda x: jo.full([1000], x, bf16),
    "repeat_interleave": lambda x: jo.repeat_interleave(x, 1000),
    "as_strided": lambda x: jo.as_strided(x, [1000], [0]),
    "pad": lambda x: jo.nn.functional.pad(x, [0, 999], "replicate"),
}


@pytest.mark.parametrize("copies", COPYING.values(), ids=COPYING)
def test_the_gradients_of_copies_add_up_past_256_in_bfloat16(copies):
    assert jax.grad(lambda x: copies(x).astype(f32).sum())(jnp.ones(1, bf16)).item() == 1000


def test_many_slices_are_right_and_still_views():
    values = draw(2, 500, dtype=f32)
    x = jo.to_tensor(values)
    assert [column.tolist() for column in x.unstack(-1)] == values.T.tolist()
    x.unbind(1)[499].zero_()
    assert x[:, 499].tolist() == [0, 0]
    assert jax.jit(jax.grad(lambda x: jo.unbind(x)[3]))(values[0, :20]).argmax() == 3
