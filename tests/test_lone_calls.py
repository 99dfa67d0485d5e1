"""A direct call on a large array has loops of its own. It must match the op under ``jit``."""

import jax
import numpy as np
import pytest

import jaxops as jo
import jaxops.nn.functional as F
from tests.samples import draw, f32

CALLS = {
    "elementwise": lambda x, w: F.gelu(x),
    "no constant": lambda x, w: jo.multiply(x, x),
    "two operands and a number": lambda x, w: jo.lerp(x, -x, 0.25),
    "another dtype": lambda x, w: jo.greater_than(x, -x),
    "random": lambda x, w: F.dropout(x, 0.5, key=jax.random.key(0)),
    "several results": lambda x, w: jo.ops.batch_norm(x, w, w, w, w, training=True),
    "a tree": lambda x, w: jo.add_n([x, x, x]),
    "along the last axis": lambda x, w: jo.cumsum(x, -1),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_direct_call_matches(call):
    x, w = jo.assign(draw(8, 24, 14, 13, dtype=f32)), jo.assign(draw(24, dtype=f32))
    direct, staged = (jax.tree.leaves(run(x, w)) for run in (call, jax.jit(call)))
    for got, want in zip(direct, staged, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)


def test_every_bit_is_kept():
    x = np.resize(np.array([-0.0, np.nan, -np.nan, 1e-45, np.inf], f32), (2**12, 10))
    assert np.asarray(jo.neg(x)).tobytes() == np.negative(x).tobytes()
    assert np.asarray(jo.assign(x)).tobytes() == x.tobytes()
