from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import bf16, draw, f16, f32, f64, positive

key = jax.random.key(7)


def uniforms(shape):
    return np.array(jax.random.uniform(key, shape, f32), f64)


def normals(shape):
    return special.ndtri(uniforms(shape) + 2.0**-24)


ROWS = [
    Row(jo.rand, [3, 4], key=key, ref=uniforms),
    Row(jo.randn, [3, 4], key=key, ref=normals),
    Row(
        jo.uniform,
        [3, 4],
        min=np.array(-2.0),
        max=np.array(3.0),
        key=key,
        ref=lambda s: 5 * uniforms(s) - 2,
    ),
    Row(jo.gaussian, [3, 4], draw(), positive(), key=key, ref=lambda s, m, d: m + d * normals(s)),
    Row(
        jo.normal, draw(3, 1), positive(4), key=key, ref=lambda m, d: m + d * normals((3, 4))
    ).using(dtypes=[f32, f16, bf16]),
    Refusal(jo.randn, [2], "int32", says="dtype must have a floating-point dtype"),
    Refusal(jo.normal, 0.0, -1.0, [2], says="std must not be negative"),
    Refusal(jo.uniform, [2], min=1.0, max=0.0, says="min must not exceed max"),
    Refusal(jo.rand, [2], key=5, says="key must be one key"),
]
test_row = run(ROWS)


@pytest.mark.parametrize("dtype", [f16, bf16, f32, f64])
def test_distributions(x64, dtype):
    normal, uniform = (np.array(op([50_000], dtype, key=key), f64) for op in (jo.randn, jo.rand))
    assert stats.kstest(normal, "norm").statistic < 0.01 and np.abs(normal).max() > 3.8
    assert stats.kstest(uniform, "uniform").statistic < 0.01
    assert uniform.min() >= 0 and uniform.max() < 1


def test_the_global_generator_advances_and_restarts():
    jo.seed(5)
    first, second = jo.randn([4]), jo.randn([4])
    jo.seed(5)
    assert (jo.randn([4]) == first).all() and (first != second).all()


def test_a_nonzero_seed_repeats_and_keeps_all_64_bits():
    assert (jo.gaussian([4], seed=9) == jo.gaussian([4], seed=9)).all()
    assert (jo.gaussian([4], seed=1) != jo.gaussian([4], seed=2**32 + 1)).all()
    assert (jo.gaussian([4], seed=0) != jo.gaussian([4], seed=0)).all()


def test_the_global_generator_refuses_to_freeze_under_jit():
    with pytest.raises(RuntimeError, match="pass key="):
        jax.jit(lambda: jo.randn([2]))()


def test_threads_draw_apart():
    jo.seed(1)
    with ThreadPoolExecutor(1) as pool:
        assert (pool.submit(jo.rand, [4]).result() != jo.rand([4])).all()
