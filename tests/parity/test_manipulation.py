import numpy as np
import pytest

import jaxops
from tests.parity.oracle import agree, paddle
from tests.samples import draw, f32, integers

seeds = pytest.mark.parametrize("seed", range(2))


def chance(seed):
    """A function that gives a Python integer from ``low`` to ``high``, inclusive."""
    rng = np.random.default_rng(seed)
    return lambda low, high: int(rng.integers(low, high + 1))


@seeds
def test_rearranging(seed):
    pick = chance(seed)
    x, axis = draw(pick(2, 4), pick(2, 4), pick(2, 4)), pick(-3, 2)
    other = (axis + pick(1, 2)) % 3
    agree("moveaxis", x, axis, other)
    agree("swapaxes", x, axis, other)
    agree("roll", x, [pick(-9, 9), pick(-9, 9)], [axis, other])
    agree("rot90", x, pick(-5, 5), [axis, other])
    agree("unfold", x, axis, 2, pick(1, 3), grad=False)  # Paddle drops overlapping gradients
    agree("tensor_split", x, [pick(-3, 5), pick(-3, 5)], axis, grad=False)
    agree("repeat_interleave", x, integers(1, 4, x.shape[axis]), axis)
    agree("diagonal", x, pick(-1, 1), axis, other)
    agree("diag_embed", x, pick(-2, 2), axis % 3, other, grad=False)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("layout", ["NLC", "NCHW", "NDHWC"])
def test_spatial_padding(mode, layout):
    pick, ndim = chance([len(mode), len(layout)]), len(layout)
    amounts = [pick(-1, 2) for _ in range(2 * ndim - 4)]
    agree("nn.functional.pad", draw(*[3] * ndim), amounts, mode, 1.5, layout)


@pytest.mark.parametrize(("count", "from_left"), [(1, True), (4, True), (6, True), (6, False)])
def test_which_axes_a_list_of_margins_means(count, from_left):
    margins = [1, 0, 2, 3, 0, 4][:count]
    agree("nn.functional.pad", draw(1, 2, 3), margins, pad_from_left_axis=from_left, grad=False)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_ranges(dtype):
    pick = chance(len(dtype))
    for bounds in [(0, 2.1, 0.3), (1, 1.3, 0.1)] if dtype != "int64" else [(7.5, -4.2, -2.5)]:
        agree("arange", *bounds, dtype)
        agree("range", *bounds, dtype)
    agree("linspace", pick(-9, 9) / 2, pick(-90, 90) / 4, pick(2, 9), dtype)
    agree("logspace", pick(-2, 2), pick(3, 6), pick(2, 9), 2.5, dtype)


@pytest.mark.parametrize(
    "derive",
    [
        lambda x: x.moveaxis(0, 1),
        lambda x: x.diagonal(),
        lambda x: x.unfold(0, 1, 1)[1],
        lambda x: x.as_complex(),
        lambda x: x[1].as_strided([2], [2], 4),
        lambda x: x.vsplit([1])[1],
        lambda x: x.vsplit(2)[1],
        lambda x: x.chunk(2)[1],
        lambda x: x.unbind()[1],
        lambda x: x.unstack()[1],
        lambda x: x.expand([2, 2, 2]),
        lambda x: x.t().ravel(),
    ],
)
def test_the_same_results_are_views(derive):
    ours, theirs = (library.to_tensor(f32([[1, 2], [3, 4]])) for library in (jaxops, paddle))
    derive(ours).fill_(9)
    derive(theirs).fill_(9)
    assert ours.tolist() == theirs.tolist()
