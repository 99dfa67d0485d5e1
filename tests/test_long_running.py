"""Threads, exceptions and long runs leave nothing behind."""

import contextlib
import gc
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops as jo
import jaxops.nn.functional as F
from jaxops import static

EYE = np.eye(2, dtype=np.float32)


def ambient():
    return (
        static.default_main_program(),
        static.default_startup_program(),
        static.global_scope(),
        jo.in_dynamic_mode(),
        jo.matmul(EYE, EYE).dtype,
        jax.enable_x64.value,
    )


@contextlib.contextmanager
def every_guard():
    with (
        static.program_guard(static.Program(), static.Program()),
        static.scope_guard(static.Scope()),
        jo.amp.auto_cast(dtype="bfloat16"),
    ):
        yield


def fail():
    raise KeyError


@pytest.mark.parametrize(
    "inside",
    [
        fail,
        lambda: static.nn.cond(static.data("x", []) > 0, fail),
        lambda: static.create_parameter([1], "float32", default_initializer=lambda *_: fail()),
        lambda: jo.jit.to_static(lambda x: fail(), [static.InputSpec([1])])(EYE[0, :1]),
    ],
)
def test_an_exception_restores_every_guard(inside):
    before = ambient()
    with pytest.raises(KeyError), every_guard():
        inside()
    assert ambient() == before


def test_guards_do_not_reach_other_threads():
    with ThreadPoolExecutor(1) as pool:
        before = pool.submit(ambient).result()
        with every_guard():
            assert pool.submit(ambient).result() == before
    assert before[0] is not static.default_main_program()


def test_threads_build_and_train_at_once_with_the_results_that_they_get_alone():
    executor, barrier = static.Executor(), threading.Barrier(3)

    def train(seed, meet=lambda: None):
        jo.seed(seed)
        main, startup = static.Program(), static.Program()
        with static.program_guard(main, startup), jo.amp.auto_cast(seed == 1, dtype="bfloat16"):
            meet()
            weight = static.create_parameter([2, 2], "float32")
            loss = F.dropout(static.data("x", [2, 2]) @ weight).square().sum()
            meet()
            static.minimize(loss, "sgd", 0.1)
        executor.run(startup)
        return [executor.run(main, {"x": EYE}, [loss])[0].item() for _ in range(20)]

    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda seed: train(seed, lambda: barrier.wait(60)), range(3)))
    assert together == [train(seed) for seed in range(3)]


@pytest.mark.parametrize("count", [1000, pytest.param(100_000, marks=pytest.mark.long)])
def test_changing_scalars_neither_recompile_nor_grow_memory(count, caplog):
    program, executor, tensor = static.Program(), static.Executor(), jo.to_tensor(EYE)
    with static.program_guard(program):
        out = F.dropout(static.data("x", [2, 2]) * static.data("rate", []))

    def calls(first, last):
        for i in range(first, last):
            value = 1 / (i + 2)
            F.dropout(F.leaky_relu(jo.clip(tensor * value, -value), value), value)
            tensor[i % 2].add_(value)
            jo.optimizer.sgd([tensor], [tensor], None, value), jo.full([2], value)
            executor.run(program, {"x": EYE, "rate": value}, [out])

    calls(0, 10)
    gc.collect()
    tracemalloc.start()
    try:
        with jax.log_compiles():
            calls(10, count)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 50_000
    finally:
        tracemalloc.stop()
    assert not caplog.messages


@pytest.mark.parametrize("count", [5, pytest.param(1000, marks=pytest.mark.long)])
def test_discarded_programs_are_freed(count):
    def run_one(i):
        program, constant = static.Program(), jnp.full(100, i, jnp.float32)
        with static.program_guard(program):
            x = static.data("x", [None])
            y = static.nn.cond(x.sum() > 0, lambda: x.sum() * constant, lambda: constant)
            (slope,) = static.gradients(F.embedding(x.astype("int64"), y[:, None]), x)
        assert static.Executor().run(program, {"x": [1.0]}, [slope]) == [i]
        block = program.global_block()
        return [weakref.ref(x) for x in (block, constant, *block.ops, *block.ops[3].bodies)]

    references = [reference for i in range(count) for reference in run_one(i)]
    gc.collect()
    gc.collect()
    assert not [reference() for reference in references if reference() is not None]
