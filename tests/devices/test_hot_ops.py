"""With a sharded batch, each hot op gives one device's value and gradient, and moves no samples.

After changing an op's form, run its cases in every way: ``pytest tests/devices --long -k conv2d``.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from tests.devices.hot_ops import CASES
from tests.devices.spread import (
    DEVICES,
    assert_batch_stays_put,
    assert_same,
    make_mesh,
    put,
    with_gradients,
)

WAYS = ("auto", "explicit", "shard_map", "in_shardings")
# The default suite runs these, which the whole steps do not reach. The rest are long.
ALWAYS = {
    "conv2d_grouped-NHWC": "explicit",
    "interpolate_bilinear-NCHW": "explicit",
    "attention_biased": "in_shardings",
    "sort_network": "auto",
    "topk_long": "explicit",
    "cumsum_rows": "in_shardings",
    "large_sums": "shard_map",
    "prelu": "shard_map",
}


def draw(case):
    rng = np.random.default_rng(0)
    return [
        rng.integers(x.below, size=x.shape, dtype=np.int32)
        if x.below
        else rng.standard_normal(x.shape, np.float32)
        for x in case.inputs
    ]


@functools.lru_cache(1)
def on_one_device(name):
    return jax.jit(with_gradients(CASES[name].fn))(*draw(CASES[name]))


def per_shard(case, mesh, specs):
    """The op on each shard, with results stacked: under shard_map, and on one device."""

    def stacked(*xs):
        return jax.tree.map(lambda y: y[None], case.fn(*xs))

    def in_turn(*xs):
        shards = [
            x.reshape(DEVICES, -1, *x.shape[1:]) if spec else jnp.stack([x] * DEVICES)
            for x, spec in zip(xs, specs, strict=True)
        ]
        return jax.lax.map(lambda xs: case.fn(*xs), shards)

    return jax.shard_map(stacked, mesh=mesh, in_specs=specs, out_specs=P("data")), in_turn


def check(name, way):
    case, mesh = CASES[name], make_mesh(way)
    xs, specs = draw(case), tuple(P("data") if x.is_batch else P() for x in case.inputs)
    if way == "shard_map":
        fn, reference = per_shard(case, mesh, specs)
        want = jax.jit(with_gradients(reference))(*xs)
    else:
        fn, want = case.fn, on_one_device(name)
    if way == "in_shardings":  # while the op is traced, nothing tells it of the mesh
        step = jax.jit(with_gradients(fn), in_shardings=[NamedSharding(mesh, s) for s in specs])
    else:
        step = jax.jit(with_gradients(fn))
        xs = [put(x, mesh, *spec) for x, spec in zip(xs, specs, strict=True)]
    compiled = step.lower(*xs).compile()
    got = compiled(*xs)
    assert_same(got, want, case.tolerance)
    sizes = [x.size for x, spec in zip(xs, specs, strict=True) if not spec]
    sizes += [y.size for y in jax.tree.leaves(got[1]) if y.is_fully_replicated]
    assert_batch_stays_put(compiled, max(sizes, default=1))


@pytest.mark.parametrize(
    ("name", "way"),
    [
        pytest.param(name, way, marks=[] if ALWAYS.get(name) == way else [pytest.mark.long])
        for name, way in itertools.product(CASES, WAYS)
    ],
)
def test_sharded_batch(on_four_devices, name, way):
    on_four_devices(check, name, way)
