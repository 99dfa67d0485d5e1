import jax
import numpy as np
import pytest
from scipy import special

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import bf16, draw, f16, f32, f64, flags, lattice

x32 = draw(3, 4, dtype=f32)

ROWS = [
    Row(
        jo.sum,
        draw(3, 4, 2),
        axis=[0, -1],
        keepdim=True,
        ref=lambda x: x.sum((0, 2), keepdims=True),
    ),
    Row(jo.sum, flags(3, 4), ref=np.sum).quick(),
    Row(jo.sum, draw(0, 3), 0, ref=np.sum).quick(),
    Row(jo.prod, lattice(5, 3), 1, ref=np.prod),
    Row(jo.mean, draw(3, 4), 0, ref=np.mean),
    Row(jo.var, draw(3, 5), 1, ref=lambda x, axis: x.var(axis, ddof=1)),
    Row(jo.std, draw(3, 5), unbiased=False, ref=lambda x: x.std()),
    Row(jo.max, lattice(4, 6), 1, ref=np.max),
    Row(jo.min, lattice(4, 6), ref=np.min),
    Row(jo.logsumexp, 9 * draw(3, 4), -1, ref=special.logsumexp),
    Row(jo.all, flags(5, 2), 1, ref=np.all),
    Row(jo.any, flags(5, 2), 1, ref=np.any),
    Row(jo.argmax, lattice(4, 6), 1, ref=np.argmax),
    Row(jo.argmin, lattice(4, 6), ref=np.argmin),
    Row(jo.amax, lattice(4, 3), dim=0, ref=lambda x: x.max(0)).using(dtypes=[f64, f16]),
    Row(jo.amin, lattice(4, 3), [0, 1], True, ref=lambda x, *_: x.min(keepdims=True)).using(
        dtypes=[f64, f16]
    ),
    Row(jo.nansum, draw(3, 4), 1, ref=np.nansum).using(dtypes=[f64, f16]),
    Row(jo.nanmean, draw(3, 4), 1, ref=np.nanmean),
    Row(jo.count_nonzero, lattice(3, 4), 0, ref=np.count_nonzero),
    Row(jo.reduce_as, draw(2, 3, 4), flags(3, 1), ref=lambda x, _: x.sum((0, 2))[:, None]).using(
        dtypes=[f64, f16]
    ),
    Refusal(jo.reduce_as, x32, x32[:2], says="target must broadcast to shape"),
    Refusal(jo.reduce_as, np.full(3, 2**30, np.int32), 0, says="overflows int32"),
    Refusal(jo.nansum, np.full(3, 2**30, np.int32), says="overflows int32"),
    Refusal(jo.argmax, x32, dtype="float32", says="dtype must have the int32 or int64"),
    Refusal(jo.sum, x32, 2, says=r"axis must be in \[-2, 2\)"),
    Refusal(jo.sum, x32, [0, 0], says="name each axis once"),
    Refusal(jo.sum, np.full(3, 2**30, np.int32), says="overflows int32"),
    Refusal(jo.max, x32[:0], says="x must have elements"),
]
test_row = run(ROWS)


@pytest.mark.parametrize("op", [jo.max, jo.min])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_large_extremes_keep_nan(op, axis):
    x = draw(5000, 2, dtype=f32)
    x[1234, 0] = np.nan
    np.testing.assert_array_equal(op(x, axis), getattr(np, op.__name__)(x, axis))


@pytest.mark.parametrize(
    ("dtype", "axis"), [(f32, 2), (f32, (0, 2)), (bf16, (1, 2)), (np.int8, 2), (np.uint32, None)]
)
def test_extremes_of_long_rows(dtype, axis):
    x = (draw(20, 25, 67) * 60).astype(np.int32).astype(dtype)
    if dtype in (f32, bf16):
        x[0, 0, 3], x[1, 1, -1], x[2, 2, :2], x[3] = np.nan, -np.nan, (np.inf, -np.inf), -np.inf
    exact = x.astype(f64)
    np.testing.assert_array_equal(np.array(jo.max(x, axis), f64), exact.max(axis))
    np.testing.assert_array_equal(np.array(jo.min(x, axis), f64), exact.min(axis))


def test_ties_in_long_rows_share_the_gradient():
    x = np.round(draw(40, 1003, dtype=f32), 1)
    is_best = x == x.max(1, keepdims=True)
    gradient = jax.grad(lambda x: jo.max(x, 1).sum())(x)
    np.testing.assert_allclose(gradient, is_best / is_best.sum(1, keepdims=True), 1e-6)


def test_argmax_finds_the_first_nan():
    assert jo.argmax(np.where(np.arange(9000) % 4000 == 3000, np.nan, 1).astype(f32)) == 3000


@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_large_searches_take_the_first_of_ties(name):
    x = np.round(draw(40, 1003, dtype=f32), 1)
    x[0, -1], x[1, -2], x[2, -1], x[3, 500::9], x[4] = np.inf, -np.inf, np.nan, np.nan, -np.inf
    np.testing.assert_array_equal(getattr(jo, name)(x, 1), getattr(np, name)(x, 1))


def test_half_precision_sums_accumulate_in_float32():
    assert jo.sum(np.ones(4096, bf16)) == 4096
    assert jo.mean(np.full(10_000, 60_000, f16)) == 60_000


def test_variance_survives_a_large_mean():
    np.testing.assert_allclose(jo.var(np.array([1, 2, 3], f32) + 1e6), 1, rtol=1e-6)
    assert jo.var(np.full(7, 1e6 + 0.1, f32)) == 0


@pytest.mark.parametrize("size", [1e-30, 3e38])
def test_std_holds_where_the_variance_is_out_of_range(size):
    np.testing.assert_allclose(jo.std(np.array([size, 0, -size], f32)), size, rtol=1e-6)


def test_integer_results_neither_wrap_nor_truncate():
    assert jo.sum(np.full(2, 200, np.uint8)) == 400
    assert jo.mean(np.array([1, 2], np.int32)) == 1.5


def test_sum_takes_keepdim_in_third_place():
    assert jo.sum(np.ones((2, 3), np.int32), 0, True).tolist() == [[2, 2, 2]]


def test_skipped_nans_get_no_gradient():
    x = np.array([[1, np.nan, 3], [np.nan] * 3], f32)
    np.testing.assert_array_equal(jo.nanmean(x, 1), [2, np.nan])
    gradient = jax.grad(lambda x: jo.nansum(jo.nanmean(x, 1)))(x)
    assert gradient.tolist() == [[0.5, 0, 0.5], [0, 0, 0]]


def test_gradients_are_zero_at_no_spread_and_no_mass():
    assert not jax.grad(jo.std)(np.full(3, 2, f32)).any()
    x = np.array([[-np.inf, -np.inf], [0, 0]], f32)
    gradient = jax.grad(lambda x: jo.logsumexp(jo.logsumexp(x, 1)))(x)
    assert gradient.tolist() == [[0, 0], [0.5, 0.5]]


def test_the_mean_of_nothing_is_nan():
    np.testing.assert_array_equal(jo.mean(np.zeros((2, 0), f32), 1), [np.nan, np.nan])
