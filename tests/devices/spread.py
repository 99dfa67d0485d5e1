"""Running a function on several devices, in each of JAX's ways, and judging the outcome."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

DEVICES = 4


def start(count=DEVICES):
    """Must run before JAX's backend starts, so in a process of its own."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", count)
    jax.config.update("jax_disable_most_optimizations", True)


def make_mesh(kind="auto"):
    axis_type = AxisType.Explicit if kind == "explicit" else AxisType.Auto
    return jax.make_mesh((jax.device_count(),), ("data",), (axis_type,))


def put(tree, mesh, *spec):
    return jax.device_put(tree, NamedSharding(mesh, P(*spec)))


def with_gradients(fn):
    """The results, and the gradients of a sum that weighs their elements unequally."""

    def loss(floats, xs):
        results = fn(*(floats.get(i, x) for i, x in enumerate(xs)))
        ys = [y for y in jax.tree.leaves(results) if y.dtype.kind == "f"]
        weights = (0.5 + jnp.cos(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape) for y in ys)
        return sum((y * w).sum() for y, w in zip(ys, weights, strict=True)) + 0.0, results

    def run(*xs):
        floats = {i: x for i, x in enumerate(xs) if x.dtype.kind == "f"}
        return jax.grad(loss, has_aux=True)(floats, xs)

    return run


def assert_batch_stays_put(compiled, largest_shared):
    """Devices may only sum arrays that they share. A larger sum would be a gather in disguise."""
    for line in compiled.as_text().splitlines():
        found = re.search(r" = (.*?) ((?:all|collective)-[\w-]+)\(", line)
        if found:
            assert found[2] == "all-reduce", line
            for shape in re.findall(r"\[([\d,]+)\]", found[1]):
                assert math.prod(map(int, shape.split(","))) <= largest_shared, line


def assert_same(got, want, tolerance=1e-5):
    """Equal but for the order of sums, whose rounding grows with the largest value."""
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        x, y = np.asarray(x), np.asarray(y)
        assert np.isfinite(y).all()
        atol = tolerance * np.abs(y).max() if y.dtype.kind == "f" else 0
        np.testing.assert_allclose(x, y, rtol=0, atol=atol, strict=True)
