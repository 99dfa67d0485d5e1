import jax
import numpy as np
import pytest
from scipy import stats

import jaxops as jo
from jaxops.ops.order import forms
from tests.ops.table import Refusal, Row, run
from tests.samples import bf16, draw, f16, f32, f64, integers, lattice

x32 = draw(3, 4, dtype=f32)
steps = np.arange(4, dtype=f32)


def ranked(x, places):
    """The values at these places of each sorted row, and their indices."""
    order = np.argsort(x, kind="stable")[..., places]
    return np.sort(x)[..., places], order


def commonest(x):
    values = stats.mode(x, -1).mode
    return values, x.shape[-1] - 1 - np.argmax(x[..., ::-1] == values[..., None], -1)


def spaced(*shape):
    """Distinct even in half precision, where ties would move the gradient."""
    return (draw(np.prod(shape)).argsort().reshape(shape) - 3.3) / 4


def padded_unique(x, *_):
    values, firsts, inverse, counts = np.unique(x, True, True, True)
    values, firsts, counts = (np.pad(a, (0, 6 - len(a))) for a in (values, firsts, counts))
    return values, firsts, inverse, counts, np.count_nonzero(counts)


ROWS = [
    Row(jo.sort, spaced(3, 5), descending=True, ref=lambda x: -np.sort(-x)),
    Row(jo.msort, spaced(4, 2), ref=lambda x: np.sort(x, 0)).using(dtypes=[f64, f16]),
    Row(jo.argsort, lattice(5, 3), 0, ref=lambda x, axis: np.argsort(x, axis, stable=True)),
    Row(jo.topk, spaced(3, 5), 2, ref=lambda x, _: ranked(x, [-1, -2])).using(dtypes=[f64, f16]),
    Row(jo.kthvalue, spaced(3, 5), 2, ref=lambda x, _: ranked(x, 1)).using(dtypes=[f64, f16]),
    Row(jo.mode, spaced(3, 4), ref=commonest).using(dtypes=[f64, f16]),
    Row(jo.median, spaced(3, 4), 1, ref=np.median).using(dtypes=[f64, f16]),
    Row(jo.nanmedian, spaced(3, 4), 1, mode="min", ref=lambda x, _: ranked(x, 1)).using(
        dtypes=[f64, f16]
    ),
    Row(jo.quantile, spaced(4, 3), np.array([0.25, 0.875]), 0, ref=np.quantile).using(
        dtypes=[f64, f16]
    ),
    Row(jo.nanquantile, spaced(2, 3), 0.3, ref=np.nanquantile).using(dtypes=[f64, f16]),
    Row(jo.searchsorted, np.sort(lattice(7)), lattice(2, 5), ref=np.searchsorted),
    Row(jo.bucketize, lattice(9), steps, right=True, ref=np.digitize).using(dtypes=[f64, f16]),
    Row(jo.unique, spaced(2, 2), ref=np.unique).using(skip=["jit"], dtypes=[f64]),
    Row(jo.unique, integers(1, 5, 9), True, True, True, size=6, ref=padded_unique),
    Row(jo.unique_consecutive, spaced(3), size=4, ref=lambda x: (np.append(x, 0), 3)).using(
        dtypes=[f64, f16]
    ),
    Refusal(jo.sort, x32 * 1j, says="x must have a real dtype"),
    Refusal(jo.topk, x32, 5, says=r"k must be in \[0, 4\]"),
    Refusal(jo.kthvalue, x32, 0, says=r"k must be in \[1, 4\]"),
    Refusal(jo.mode, x32[:, :0], says="x must have elements"),
    Refusal(jo.median, x32, mode="max", says="mode must be one of"),
    Refusal(jo.nanmedian, x32, [], says="axis must name an axis"),
    Refusal(jo.quantile, x32, [0.5, 1.5], says=r"q must be in \[0, 1\]"),
    Refusal(jo.quantile, x32, [], says="q must be a number or a list"),
    Refusal(jo.quantile, x32, 0.5, interpolation="cubic", says="interpolation must be one of"),
    Refusal(jo.searchsorted, x32, x32[:2], says="values must match sorted_sequence"),
    Refusal(jo.searchsorted, steps, 1.0, sorter=np.arange(1, 5), says="sorter must be in"),
    Refusal(jo.bucketize, x32, x32, says="sorted_sequence must have 1 dimensions"),
    Refusal(jo.unique, x32, dtype="float32", says="dtype must have the int32 or int64"),
]
test_row = run(ROWS)


def awkward(shape, dtype):
    """Many ties, and the values at the edges of the dtype."""
    if np.dtype(dtype).kind == "i":
        edges = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, -1, 0], dtype)
        usual = integers(-50, 50, *shape, dtype=dtype)
    else:
        edges = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0], dtype)
        usual = (lattice(*shape) * (1 + 1e-12 * integers(0, 9, *shape))).astype(dtype)
    choice = integers(0, 20 * len(edges), *shape)
    return np.where(choice < len(edges), edges[choice % len(edges)], usual)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((330, 101), f32), ((1, 100_000), f64), ((2, 3000), np.int32), ((3, 70), bf16)],
)
def test_tuned_forms_match_a_stable_sort(shape, dtype):
    x = awkward(shape, dtype)
    exact, middle = x.astype(f64), shape[1] // 2
    order, ordered = np.argsort(exact, stable=True), np.sort(exact)
    with jax.enable_x64(dtype == f64):
        np.testing.assert_array_equal(jo.argsort(x), order)
        np.testing.assert_array_equal(np.array(jo.sort(x), f64), ordered)
        for k in (5, middle):
            np.testing.assert_array_equal(jo.topk(x, k, largest=False).indices, order[:, :k])
        np.testing.assert_array_equal(
            np.array(jo.kthvalue(x, middle)[0], f64), ordered[:, middle - 1]
        )


@pytest.mark.parametrize(("shape", "k"), [((33, 1003), 3), ((2, 20_001), 20)])
def test_topk_by_runs_matches_a_stable_sort(shape, k):
    x = np.round(draw(*shape, dtype=f32), 1)
    x[0, -1], x[1] = np.inf, awkward(shape, f32)[1]
    expected = jo.argsort(x, descending=True)[:, :k]
    np.testing.assert_array_equal(jo.topk(x, k).indices, expected)


def test_the_form_for_other_platforms_is_stable():
    keys = integers(0, 5, 3, 40, dtype=np.uint32)
    np.testing.assert_array_equal(forms._native_order(keys), np.argsort(keys, stable=True))


def test_nan_is_largest_and_zeros_keep_their_sign():
    x = np.array([0.0, -np.nan, -0.0, 1], f32)
    assert jo.topk(x, 4).indices.tolist() == jo.argsort(x, descending=True).tolist() == [1, 3, 0, 2]
    assert np.signbit(jo.sort(x)).sum() == 1


def test_long_quantiles_skip_or_keep_nan():
    x = draw(2, 5000, dtype=f32)
    x[0, ::5] = np.nan
    np.testing.assert_allclose(jo.median(x, 1), np.median(x, 1), 1e-6)
    np.testing.assert_allclose(jo.nanquantile(x, [0.5, 1], 1), np.nanquantile(x, [0.5, 1], 1), 1e-6)


def test_quantiles_of_extreme_values():
    x = np.array([-np.inf, -3e38, 3e38, np.inf, np.inf], f32)
    assert jo.quantile(x, [0.125, 0.375, 0.5, 0.9]).tolist() == [-np.inf, 0, x[2], np.inf]
    assert jo.median(np.full(2, 3e38, f32)) == x[2]
    assert np.isnan(jax.jit(jo.quantile)(steps, 1.5))


def test_the_gradient_of_a_median_goes_to_its_values():
    x = np.array([[1, 2, 3, 4], [2, 2, 2, 2], [np.nan, 5, 7, 6]], f32)
    gradient = jax.grad(lambda x: jo.nanmedian(x, 1).sum())(x)
    assert gradient.tolist() == [[0, 0.5, 0.5, 0], [0.25] * 4, [0, 0, 0, 1]]


def test_medians_by_dtype_and_by_spelling():
    assert jo.nanmedian(np.array([1, 2], np.int32)) == 1.5
    assert jo.median(steps.astype(f16)).dtype == f32
    assert [y.item() for y in jo.median(steps, dim=0)] == [1, 1]
    assert jo.median(steps, dim=0, mode="avg") == 1.5


def test_empty_and_0d_inputs():
    empty = np.zeros((2, 0), f32)
    assert (
        jo.sort(empty).shape == jo.argsort(empty, 0).shape == jo.topk(empty, 0)[0].shape == (2, 0)
    )
    assert np.isnan(jo.median(empty, 1)).tolist() == [True, True]
    assert jo.searchsorted(empty[0], steps).tolist() == [0] * 4
    assert [y.tolist() for y in jo.unique(empty, size=2)] == [[0, 0], 0]
    assert [y.tolist() for y in jo.mode(3.0)] == [3, 0]


def test_search_places_every_kind_of_value():
    values = np.array([-np.inf, 1.5, np.inf, np.nan], f32)
    assert jo.searchsorted(np.arange(3, dtype=np.int8), values).tolist() == [0, 2, 3, 3]
    assert jo.searchsorted(values, values, side="right").tolist() == [1, 2, 3, 4]
    assert jo.bucketize(300, np.array([1, 100], np.int8)) == 2


def test_no_nan_equals_another():
    values, counts = jo.unique(np.array([np.nan, 0, np.nan, -0.0], f32), return_counts=True)
    np.testing.assert_array_equal([values, counts], [[0, np.nan, np.nan], [2, 1, 1]])


def test_unique_slices_are_the_same_with_a_size():
    x = integers(0, 2, 3, 20)
    *padded, count = jo.unique(x, True, False, True, axis=1, size=9)
    for got, want in zip(padded, np.unique(x, True, False, True, axis=1), strict=True):
        np.testing.assert_array_equal(np.array(got)[..., :count], want)


def test_unique_under_jit_needs_a_size():
    with pytest.raises(RuntimeError, match="pass size="):
        jax.jit(jo.unique)(steps)
