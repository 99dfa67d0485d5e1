"""Each row of the op table, with its gradient, can be traced on any kind of mesh."""

import importlib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from jaxops.errors import JaxopsError
from tests.devices.spread import with_gradients
from tests.ops.table import Row

ROOT = Path(__file__).parents[2]
MODULES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in ROOT.glob("tests/ops/**/test_*.py")
)


def as_function(row):
    """The row's call as a function of its arrays, and their types."""
    leaves, tree = jax.tree.flatten((row.args, row.kwargs))
    arrays = {i: x for i, x in enumerate(leaves) if isinstance(x, np.ndarray)}

    def fn(*xs):
        given = dict(zip(arrays, xs, strict=True))
        args, kwargs = tree.unflatten(given.get(i, x) for i, x in enumerate(leaves))
        return row.op(*args, **kwargs)

    return fn, [jax.eval_shape(jnp.asarray, x) for x in arrays.values()]


def on_explicit_axes(fn, types):
    """With the first array's first even axis sharded."""
    mesh = jax.make_mesh((2,), ("data",), (jax.sharding.AxisType.Explicit,))
    even = [i for i, size in enumerate(types[0].shape) if size and size % 2 == 0]
    specs = [P(*[None] * even[0], "data") if even else P(), *[P()] * (len(types) - 1)]
    placed = (x.update(sharding=NamedSharding(mesh, s)) for x, s in zip(types, specs, strict=True))
    with jax.set_mesh(mesh):
        jax.jit(with_gradients(fn)).lower(*placed)


def under_shard_map(fn, types, varying):
    """With only one array that differs between the devices."""

    def on_shard(*xs):
        results = fn(*(x[0] if i == varying else x for i, x in enumerate(xs)))
        return jax.tree.map(lambda y: y[None], results)

    mesh = jax.make_mesh((2,), ("data",), (jax.sharding.AxisType.Auto,))
    specs = tuple(P("data") if i == varying else P() for i in range(len(types)))
    mapped = jax.shard_map(on_shard, mesh=mesh, in_specs=specs, out_specs=P("data"))
    stacked = (x.update(shape=(2, *x.shape)) if i == varying else x for i, x in enumerate(types))
    jax.jit(with_gradients(mapped)).trace(*stacked)


def faults_in(module):
    faults = []
    for row in getattr(importlib.import_module(module), "ROWS", []):
        if not isinstance(row, Row):
            continue
        fn, types = as_function(row)
        try:
            jax.eval_shape(fn, *types)
        except JaxopsError:  # the row needs concrete values, or 64-bit types
            continue
        try:
            for varying in {0, len(types) - 1} if types else ():
                under_shard_map(fn, types, varying)
            # A row that wraps its op in plain JAX would need shardings of its own.
            if types and not Path(row.op.__code__.co_filename).is_relative_to(ROOT / "tests"):
                on_explicit_axes(fn, types)
        except Exception as error:
            faults.append(f"{row.op.__name__}: {error.__cause__ or error!r:.300}")
    jax.clear_caches()
    return faults


@pytest.mark.long
@pytest.mark.parametrize("module", MODULES)
def test_rows_trace_on_any_mesh(on_four_devices, module):
    faults = on_four_devices(faults_in, module)
    assert not faults, "\n".join(faults)
