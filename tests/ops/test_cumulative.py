import jax
import numpy as np
import pytest
from scipy import integrate, special

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import bf16, draw, f16, f32, f64, integers, lattice

x32 = draw(3, 4, dtype=f32)


def running_extreme(ufunc):
    def reference(x, axis):
        values = ufunc.accumulate(x, axis)
        places = np.indices(x.shape)[axis]
        return values, np.maximum.accumulate(np.where(values == x, places, 0), axis)

    return reference


ROWS = [
    Row(jo.cumsum, draw(3, 4), 1, ref=np.cumsum),
    Row(jo.cumprod, lattice(4, 8), 0, ref=np.cumprod),
    Row(jo.logcumsumexp, 5 * draw(4, 8), 0, ref=np.logaddexp.accumulate).using(dtypes=[f64, f16]),
    Row(jo.cummax, draw(4, 8), 0, ref=running_extreme(np.maximum)).using(dtypes=[f64, f16]),
    Row(jo.cummin, draw(4, 8), 0, ref=running_extreme(np.minimum)).using(dtypes=[f64, f16]),
    Row(jo.trapezoid, draw(4, 3), draw(4), axis=0, ref=lambda y, x: np.trapezoid(y, x, axis=0)),
    Row(
        jo.cumulative_trapezoid,
        draw(2, 4),
        dx=draw(),
        ref=lambda y, dx: integrate.cumulative_trapezoid(y, dx=dx),
    ),
    Refusal(jo.cumsum, np.full(3, 2**30, np.int32), says="overflows int32"),
    Refusal(jo.cumprod, x32, 2, says=r"dim must be in \[-2, 2\)"),
    Refusal(jo.cummax, x32, dtype="int8", says="dtype must have the int32 or int64"),
    Refusal(jo.logcumsumexp, x32, dtype="int32", says="dtype must be a floating-point"),
    Refusal(jo.trapezoid, x32, x32, 1.0, says="dx must be left out"),
    Refusal(jo.trapezoid, x32, x32[0, :2], says="x must have 4 points"),
]
test_row = run(ROWS)


@pytest.mark.parametrize("shape", [(11, 50), (2, 4001), (2, 50_001)])
def test_blocks_and_chunks_join_up(shape):
    x = integers(-900, 900, *shape)
    np.testing.assert_array_equal(jo.cumsum(x, 1), x.cumsum(1))
    np.testing.assert_array_equal(jo.cummax(x, 1), running_extreme(np.maximum)(x, 1))


def test_large_scans_keep_nan_in_its_place():
    x = integers(-9, 9, 110, 301).astype(f32)
    x[0, 13], x[1, 299], x[2, 70], x[2, 200], x[3, :20] = np.nan, np.nan, np.inf, -np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(jo.cumsum(x, 1), x.cumsum(1))
    values, indices = jo.cummin(x, 1)
    np.testing.assert_array_equal(values, np.minimum.accumulate(x, 1))
    np.testing.assert_array_equal(indices[:5], jo.cummin(x[:5], 1)[1])


@pytest.mark.parametrize("shape", [(3, 141, 80), (3, 4000, 3)])
def test_large_scans_along_a_middle_axis(shape):
    x = integers(-900, 900, *shape)
    np.testing.assert_array_equal(jo.cumsum(x, 1), x.cumsum(1))


def test_large_sums_transform():
    xs = integers(-9, 9, 110, 2, 301).astype(f32)
    halved_square = jax.grad(lambda x: (jo.cumsum(x, 1) ** 2).sum() / 2)
    slopes, curvatures = jax.jit(jax.vmap(lambda x: jax.jvp(halved_square, [x], [x]), 1, 1))(xs)
    np.testing.assert_array_equal(slopes, xs.cumsum(2)[..., ::-1].cumsum(2)[..., ::-1])
    np.testing.assert_array_equal(curvatures, slopes)


def test_long_sums_stay_accurate():
    assert jo.cumsum(np.ones(4096, bf16))[-1] == 4096
    totals = jo.logcumsumexp(np.zeros(100_000, f32))
    np.testing.assert_allclose(totals, np.log(np.arange(1, 100_001)), 1e-6)


def test_a_zero_factor_survives_later_overflow():
    assert not jo.cumprod(np.r_[0, np.full(9000, 10)].astype(f32), 0).any()


def test_values_that_are_not_finite():
    x = np.array([-np.inf, -np.inf, 1, np.inf, np.inf, np.nan, 2], f32)
    np.testing.assert_array_equal(jo.logcumsumexp(x), [*x[:6], np.nan])
    np.testing.assert_array_equal(jo.cummax(x), [[*x[:6], np.nan], [0, 1, 2, 3, 4, 5, 5]])
    assert jax.grad(lambda x: jo.logcumsumexp(x)[-1])(x[:3]).tolist() == [0, 0, 1]


def test_empty_axes():
    empty = np.zeros((2, 0), f32)
    assert jo.cumprod(empty, 1).shape == jo.cummin(empty, 1)[1].shape == (2, 0)
    assert jo.trapezoid(empty).tolist() == [0, 0]


def test_the_gradient_crosses_chunks():
    x = draw(4500, dtype=f32)
    gradient = jax.grad(lambda x: jo.logcumsumexp(x)[-1])(x)
    np.testing.assert_allclose(gradient, special.softmax(x), 1e-4)
