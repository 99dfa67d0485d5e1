"""Reductions, running totals, ordering and histograms beside Paddle."""

import numpy as np
import pytest

from tests.parity.oracle import agree
from tests.samples import draw, f32, flags, integers, lattice, positive


def case(least_rank=0):
    """Distinct values of a random shape, and one of its axes."""
    shape = integers(2, 6, integers(least_rank, 4).item()).tolist()
    rank = max(len(shape), 1)
    return draw(*shape), integers(-rank, rank).item()


def with_nans(*shape):
    x = draw(*shape)
    x.flat[::5] = np.nan
    return x


@pytest.mark.parametrize("name", ["amax", "amin", "count_nonzero", "logsumexp"])
def test_over_axes_with_ties_and_zeros(name):
    agree(name, lattice(3, 2, 4), axis=[0, -1], keepdim=flags().item())


@pytest.mark.parametrize("name", ["nansum", "nanmean", "nanmedian"])
def test_skipping_nan(name):
    agree(name, with_nans(3, 2, 4), axis=[0, 2], keepdim=flags().item(), grad=name != "nanmedian")


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "logcumsumexp", "cummax", "cummin"])
def test_running(name):
    agree(name, *case())
    agree(name, lattice(2, 5), grad=False)


@pytest.mark.parametrize("name", ["trapezoid", "cumulative_trapezoid"])
def test_trapezoids(name):
    y, axis = case(1)
    agree(name, y, draw(*y.shape), axis=axis)


def test_ordering():
    x, axis = case(1)
    agree("sort", x, axis, flags().item())
    agree("argsort", lattice(*x.shape), axis, descending=True, stable=True)
    agree("topk", x.astype(f32), 2, axis, flags().item())
    agree("kthvalue", x, 2, axis, flags().item())
    agree("median", x, axis, flags().item(), "min")
    agree("mode", lattice(3, 12))


@pytest.mark.parametrize("interpolation", ["linear", "lower", "higher", "nearest", "midpoint"])
def test_quantiles(interpolation):
    name = "quantile" if interpolation in ("lower", "midpoint") else "nanquantile"
    agree(name, with_nans(5, 4), [0.0, 0.5, 0.7], 1, True, interpolation, grad=False)


def test_search():
    rows = lattice(2, 7)
    agree("searchsorted", rows, lattice(2, 9), True, side="right", sorter=rows.argsort())
    agree("bucketize", draw(2, 3, dtype=f32), np.arange(-2, 3))


@pytest.mark.parametrize("axis", [None, -1])
def test_distinct(axis):
    x = integers(0, 2, 2, 9)
    agree("unique", x, True, True, True, axis, "int32")
    agree("unique_consecutive", x, True, True, axis)


def test_counting():
    x = lattice(30, 2)
    agree("bincount", integers(0, 5, 9), integers(0, 5, 9), 7)
    agree("histogram", integers(-9, 9, 50), 6)
    agree("histogram", x, 4, -1, 1, positive(30, 2), True, grad=False)
    agree("histogram_bin_edges", x, 4, 2, 2, grad=False)
    agree("histogramdd", x, [4, 2], grad=False)
    agree("histogramdd", x, (np.array([-2.0, 0, 1]), np.array([-1.0, 2])), None, True, grad=False)
