import jax
import numpy as np

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import bf16, draw, f16, f32, f64, integers, lattice, positive

x32 = draw(5, 2, dtype=f32)
spoilt = np.array([[0, np.nan], [1, 2]], f32)


def line_density(x, bins, low, high, weight, density):
    return np.histogram(x, bins, (low, high), density, weight)[0]


def grid_density(x, bins, ranges, density, weights):
    return np.histogramdd(x, bins, np.reshape(ranges, (-1, 2)), density, weights)


ROWS = [
    Row(jo.bincount, integers(0, 5, 9), ref=np.bincount).using(skip=["jit"]),
    Row(
        jo.bincount,
        integers(0, 5, 9),
        draw(9),
        size=6,
        ref=lambda x, weights: (np.bincount(x, weights, 6), x.max() + 1),
    ),
    Row(jo.histogram, lattice(20) + 0.1, 3, -1, 2, positive(20), True, ref=line_density),
    Row(jo.histogram_bin_edges, draw(3, 4), 5, ref=np.histogram_bin_edges).using(dtypes=[f64, f16]),
    Row(
        jo.histogramdd,
        lattice(20, 2) + 0.1,
        [2, 3],
        [-1, 1, -2, 1],
        True,
        positive(20),
        ref=grid_density,
    ),
    Refusal(jo.bincount, np.array([1, -1]), says="x must be in"),
    Refusal(jo.bincount, x32[0], says="x must have an integer dtype"),
    Refusal(jo.bincount, np.array([1, 2]), x32, says="weights must have shape"),
    Refusal(jo.histogram, x32, 0, says="bins must be at least 1"),
    Refusal(jo.histogram, x32, 3, 2.0, 1.0, says="max must be at least min"),
    Refusal(jo.histogram, spoilt, says="input must be finite"),
    Refusal(jo.histogramdd, spoilt, says="x must be finite"),
    Refusal(jo.histogramdd, x32, [2], says="bins must have 2 entries"),
    Refusal(jo.histogramdd, x32, ([0, 1], [2, 1]), says="rising edges"),
    Refusal(jo.histogramdd, x32, 2, [0, 1], says="ranges must list"),
]
test_row = run(ROWS)


def test_values_on_an_edge_fall_in_the_bin_above():
    assert (jo.histogram(np.arange(41_000, dtype=f32) // 41, 1000, 0, 1000) == 41).all()


def test_bounds_are_not_truncated_for_integers():
    assert jo.histogram(np.arange(4, dtype=np.int32), 2, 0.5, 2.5).tolist() == [1, 1]


def test_values_outside_the_range_are_left_out():
    x = np.array([np.nan, -np.inf, -3e38, 1e38, 3e38, np.inf], f32)
    assert jo.histogram(x, 2, -3e38, 3e38).tolist() == [1, 2]


def test_half_precision_weights_keep_adding_up():
    assert jo.bincount(np.zeros(1024, np.int32), np.ones(1024, bf16)).tolist() == [1024]


def test_traced_bad_values_give_nan():
    totals, _ = jax.jit(lambda x: jo.bincount(x, x32[0], size=2))(np.array([1, -1], np.int32))
    assert np.isnan(totals).all()
    assert np.isnan(jax.jit(lambda x: jo.histogram(x, 2, density=True))(spoilt)).all()
