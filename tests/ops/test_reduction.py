import numpy as np
import pytest
from scipy import special

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import bf16, draw, f16, f32, flags, lattice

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
    Row(jo.cumsum, draw(3, 4), 1, ref=np.cumsum),
    Row(jo.cumsum, draw(3, 70), 0, ref=np.cumsum).quick(),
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


def test_argmax_finds_the_first_nan():
    assert jo.argmax(np.where(np.arange(9000) % 4000 == 3000, np.nan, 1).astype(f32)) == 3000


def test_half_precision_sums_accumulate_in_float32():
    assert jo.sum(np.ones(4096, bf16)) == 4096
    assert jo.mean(np.full(10_000, 60_000, f16)) == 60_000


def test_variance_survives_a_large_mean():
    np.testing.assert_allclose(jo.var(np.array([1, 2, 3], f32) + 1e6), 1, rtol=1e-6)
