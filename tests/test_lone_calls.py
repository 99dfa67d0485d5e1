"""A direct call on a large array has loops of its own. It must match the op under ``jit``."""

import itertools
import math

import jax
import numpy as np
import pytest

import jaxops as jo
import jaxops.nn.functional as F
from jaxops.core import polling
from jaxops.core.definition import Op
from jaxops.core.dispatch import entry_point
from jaxops.core.polling import Poller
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


@pytest.mark.parametrize("batch", [8, 80], ids=["brief", "large"])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_direct_call_matches(call, batch):
    x, w = jo.assign(draw(batch, 24, 14, 13, dtype=f32)), jo.assign(draw(24, dtype=f32))
    direct, staged = (jax.tree.leaves(run(x, w)) for run in (call, jax.jit(call)))
    for got, want in zip(direct, staged, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)


def test_every_bit_is_kept():
    x = np.resize(np.array([-0.0, np.nan, -np.nan, 1e-45, np.inf], f32), (2**15, 10))
    assert np.asarray(jo.neg(x)).tobytes() == np.negative(x).tobytes()
    assert np.asarray(jo.assign(x)).tobytes() == x.tobytes()


def test_each_shape_compiles_once_whether_it_is_brief_or_not(caplog):
    def doubled(x: jax.Array):
        return 2 * x

    call = entry_point(Op(doubled))
    arrays = [jax.device_put(np.ones(size, f32)) for size in (8, 50_000, 1_000_000, 60_000)]
    with jax.log_compiles():
        for x in arrays * 2:
            assert np.all(np.asarray(call(x)) == 2)
    assert caplog.text.count("Finished XLA compilation") == len(arrays)


def test_a_brief_call_checks_its_values_every_time():
    table, ids = jax.device_put(draw(50, 64, dtype=f32)), jax.device_put(np.arange(100) // 2)
    for _ in range(2):
        with pytest.raises(IndexError, match="received 50"):
            F.embedding(ids + 1, table)
        np.testing.assert_array_equal(F.embedding(ids, table), table[ids])


class Pending:
    """A result that is ready once it has been asked about this many times."""

    def __init__(self, delay):
        self.delay, self.asked = delay, 0

    def is_ready(self):
        self.asked += 1
        return self.asked > self.delay


def test_polling_goes_on_only_while_it_pays(monkeypatch):
    monkeypatch.setattr(polling, "perf_counter", itertools.count(step=1e-6).__next__)

    def polled(poller, delay):
        results = [Pending(delay) for _ in range(100)]
        for result in results:
            poller.wait(result)
        return [i for i, result in enumerate(results, 1) if result.asked]

    assert polled(Poller(), 50) == list(range(1, 101))
    assert polled(Poller(), math.inf) == polled(Poller(), 0) == [1, 2, 4, 8, 16, 32, 64]


def test_a_brief_call_under_a_transform_is_not_awaited():
    x = jax.device_put(draw(100, 100, dtype=f32))
    for _ in range(2):
        np.testing.assert_array_equal(jax.vmap(F.relu)(x[None])[0], F.relu(x))
        np.testing.assert_array_equal(jax.grad(lambda x: F.relu(x).sum())(x), x > 0)
