"""Whole training steps on four devices, and in two processes, match one device."""

import functools
import multiprocessing
import signal
import socket
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jaxops
import jaxops.nn.functional as F
from jaxops.errors import TracingError
from tests.devices import spread
from tests.devices.models import problem, step_of, train
from tests.devices.spread import assert_batch_stays_put, assert_same, make_mesh, put


@functools.cache
def on_one_device(name, drops):
    model, variables, batch = problem(name)
    return jax.device_get(train(jax.jit(step_of(model, drops)), variables, batch))


def check_step(name, way):
    model, variables, batch = problem(name)
    mesh, step, want = make_mesh(way), step_of(model), on_one_device(name, way != "shard_map")
    if way == "shard_map":  # where one key would give every shard the same mask
        step = step_of(model, drops=False, axis_name="data")
        step = jax.shard_map(step, mesh=mesh, in_specs=(P(), P("data")), out_specs=P())
    variables, batch = put(variables, mesh), put(batch, mesh, "data")
    with jax.set_mesh(mesh):
        compiled = jax.jit(step).lower(variables, batch).compile()
    got = train(compiled, variables, batch)
    assert_same(got, want)
    assert got[1][-1] < got[1][0]
    assert_batch_stays_put(compiled, max(w.size for w in jax.tree.leaves(variables)))


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("conv_net", "auto"),
        ("transformer", "explicit"),
        pytest.param("conv_net", "explicit", marks=pytest.mark.long),
        pytest.param("conv_net", "shard_map", marks=pytest.mark.long),
        pytest.param("transformer", "auto", marks=pytest.mark.long),
        pytest.param("transformer", "shard_map", marks=pytest.mark.long),
    ],
)
def test_four_devices_match_one(on_four_devices, name, way):
    on_four_devices(check_step, name, way)


def as_one_of_two_processes(address, rank):
    signal.alarm(180)  # ends this process if the other fails; jax.distributed catches SIGTERM
    spread.start(1)
    jax.distributed.initialize(
        address, 2, rank, initialization_timeout=120, coordinator_bind_address=address
    )
    mesh = make_mesh()
    model, variables, batch = problem("conv_net")

    def from_own_half(x):
        sharding = NamedSharding(mesh, P("data"))
        return jax.make_array_from_process_local_data(sharding, np.split(x, 2)[rank])

    images, labels = map(from_own_half, batch)
    assert not labels.is_fully_addressable
    trained = train(jax.jit(step_of(model)), put(variables, mesh), (images, labels))
    # Eager calls check values on the host, which cannot read these.
    eager = F.cross_entropy(jaxops.flatten(images, 1), labels), jaxops.sum(labels)
    with pytest.raises(TracingError, match="other processes"):
        jaxops.nonzero(labels)
    results = jax.device_get((trained, eager))
    jax.distributed.shutdown()
    return results


def test_two_processes_match_one(on_four_devices):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        results = list(pool.map(as_one_of_two_processes, [address] * 2, range(2)))
    images, labels = problem("conv_net")[2]
    eager = F.cross_entropy(jaxops.flatten(images, 1), labels), jaxops.sum(labels)
    for result in results:
        assert_same(result, (on_four_devices(on_one_device, "conv_net", True), eager))


def check_executor():
    static, rng = jaxops.static, np.random.default_rng(0)
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        x, labels = static.data("x", [None, 2, 6, 6]), static.data("labels", [None], "int64")
        running = [static.create_global_var([3], v, "float32", True) for v in (0, 1)]
        y = F.conv2d(x, static.create_parameter([3, 2, 3, 3], "float32"))
        y = F.dropout(F.batch_norm(y, *running, training=True).tanh(), 0.2)
        loss = F.cross_entropy(y.mean([2, 3]), labels)
        static.minimize(loss, "adam", 0.1)
    feeds = [
        {"x": rng.standard_normal((n, 2, 6, 6), np.float32), "labels": rng.integers(0, 3, n)}
        for n in (7, 8, 8)  # 7 does not divide
    ]

    def trained(executor):
        jaxops.seed(0)
        with static.scope_guard(static.Scope()):
            executor.run(startup)
            losses = [executor.run(main, feed, [loss])[0] for feed in feeds]
            state = main.state_dict()
            (last,) = executor.run(main, feeds[-1], [y], return_numpy=False)
        return (losses, state), last.array

    (got, split), (want, _) = trained(static.Executor(mesh=make_mesh())), trained(static.Executor())
    assert_same(got, want)
    assert [shard.data.shape[0] for shard in split.addressable_shards] == [2] * 4


def test_the_executor_runs_a_program_data_parallel(on_four_devices):
    on_four_devices(check_executor)
