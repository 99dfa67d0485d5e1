import numpy as np

from tests.parity.oracle import agree
from tests.samples import draw, flags, integers, lattice

RANK = 3


def problem():
    """An array, one of its axes, and that axis's size."""
    x, axis = draw(*integers(2, 6, RANK)), int(integers(0, RANK))
    return x, axis, x.shape[axis]


def resized(x, axis, size):
    return (*x.shape[:axis], size, *x.shape[axis + 1 :])


def test_gathers():
    x, axis, size = problem()
    agree("gather", x, integers(-size, size, 4), axis)
    agree("index_select", x, integers(0, size, 4, dtype=np.int64), axis - RANK)
    agree("gather_nd", x, integers(-2, 2, 2, 3, axis + 1))
    agree("take", x, integers(-99, 99, 2, 3), "wrap")
    agree("take_along_axis", x, integers(0, size, *resized(x[:1], axis, 3)), axis)
    agree("index_sample", x.reshape(len(x), -1), integers(0, x[0].size, len(x), 3))
    agree("multiplex", [x[..., None], -x[..., None]], integers(0, 2, len(x), 1))


def test_scatters():
    x, axis, size = problem()
    agree("scatter", x, integers(0, len(x), 6), draw(6, *x.shape[1:]), False)
    # Paddle also gives a gradient to the updates that are overwritten.
    agree("scatter", x, integers(0, len(x), 6), draw(6, *x.shape[1:]), grad=False)
    agree("scatter_nd_add", x, integers(0, 2, 5, axis + 1), draw(5, *x.shape[axis + 1 :]))
    agree("index_add", x, integers(0, size, 4), axis, draw(*resized(x, axis, 4)), 2.5)
    agree("index_fill", x, integers(0, size, 2), axis, 1.5)
    agree("index_put", x, (integers(0, len(x), 5),), draw(*x.shape[1:]), True)


def test_reductions():
    x, axis, size = problem()
    shape = resized(x, axis, size + 1)
    index, src = integers(0, size, *shape, dtype=np.int64), draw(*shape)
    for reduce in ("assign", "add", "mul", "mean", "amax"):
        agree("put_along_axis", x, index, src, axis, reduce, True, False)
    whole = integers(-9, 9, *x.shape), axis, index, integers(-9, 9, *shape)
    agree("scatter_reduce", *whole, "mean", include_self=False)


def test_slices():
    x, axis, size = problem()
    for start, end, stride in [(1, 99, 2), (-1, -99, -2), (99, 0, -1), (-size, -1, 1)]:
        agree("strided_slice", x, [axis], [start], [end], [stride], grad=stride > 0)
    agree("slice", x, [axis - RANK], [-2], [99])
    agree("crop", x, [-1] * RANK, [1] * RANK, grad=False)
    agree("slice_scatter", x, draw(*resized(x, axis, 1)), [axis], [0], [size], [2])
    agree("select_scatter", x, x.sum(axis, keepdims=True).squeeze(axis), axis, -1)


def test_masks():
    x, _, _ = problem()
    mask = flags(*x.shape[-1:]) | (np.arange(x.shape[-1]) == 0)
    agree("nonzero", lattice(*x.shape), True)
    agree("masked_select", x, mask)
    agree("masked_scatter", x, mask, draw(x.size))


def test_ids():
    ids = integers(0, 7, *integers(1, 4, RANK), 1, dtype=np.int64)
    agree("nn.functional.one_hot", ids)
    agree("nn.functional.sequence_mask", ids + 0.5, RANK + 2, "float32", grad=False)
    agree("nn.functional.gather_tree", integers(0, 99, 4, RANK, 3), integers(0, 3, 4, RANK, 3))
    agree("shard_index", ids, 7, 4, RANK)
