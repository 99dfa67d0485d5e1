import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32

x32 = draw(2, 3, dtype=f32)


def windows(x, axis, size, step):
    every = sliding_window_view(x, size, axis)
    return every.take(range(0, every.shape[axis % x.ndim], step), axis % x.ndim)


ROWS = [
    Row(jo.permute, draw(2, 3, 4), 2, 0, 1, ref=lambda x, *dims: x.transpose(dims)),
    Row(jo.t, draw(2, 3), ref=np.transpose),
    Row(jo.matrix_transpose, draw(2, 3, 2), ref=np.matrix_transpose),
    Row(jo.moveaxis, draw(2, 3, 4), [0, -1], [1, 0], ref=np.moveaxis),
    Row(jo.ravel, draw(2, 3), ref=np.ravel),
    Row(jo.unflatten, draw(2, 6), -1, [-1, 2], ref=lambda x, *_: x.reshape(2, 3, 2)),
    Row(jo.unflatten, draw(2, 4), 1, [0, 1], ref=lambda x, *_: x[..., None]).quick(),
    Row(jo.unfold, draw(6, 2), 0, 3, 2, ref=windows),
    Row(jo.unfold, draw(2, 5), -1, 2, 2, ref=windows).quick(),
    Row(jo.flip, draw(2, 3, 2), [0, -2], ref=np.flip),
    Row(jo.roll, draw(3, 4), [1, -6], [0, 1], ref=np.roll),
    Row(jo.roll, draw(2, 3), 2, ref=np.roll).quick(),
    Row(jo.rot90, draw(2, 3, 2), -1, [2, 1], ref=np.rot90),
    Refusal(jo.permute, x32, 0, says="dims must name each of 2 axes once"),
    Refusal(jo.transpose, x32, 0, 2, says=r"dim1 must be in \[-2, 2\)"),
    Refusal(jo.transpose, x32, dim0=0, says="dim0 and dim1 must be given together"),
    Refusal(jo.t, x32[None], says="input must have at most 2 dimensions"),
    Refusal(jo.matrix_transpose, x32[0], says="x must have at least 2 dimensions"),
    Refusal(jo.moveaxis, x32, [0, 1], 0, says="destination must name 2 axes"),
    Refusal(jo.unflatten, x32, 1, [2, -1], says="shape must hold the 3 elements of axis 1"),
    Refusal(jo.unfold, x32, 1, 4, 1, says="size must be at most that of axis 1"),
    Refusal(jo.flip, x32, [1, -1], says="axis must name each axis once"),
    Refusal(jo.roll, x32, 1, [0, 1], says="shifts must be one number for each axis"),
    Refusal(jo.rot90, x32, 1, [0], says="axes must name two axes"),
    Refusal(jo.atleast_1d, "text", says="inputs must be an array or a number"),
]
test_row = run(ROWS)


def test_transpose_also_swaps_two_axes():
    x = jo.to_tensor(np.zeros((2, 3, 4), f32))
    swapped = [
        x.transpose(0, -1),
        x.swapaxes(axis0=2, axis1=0),
        jo.swapdims(input=x, dim0=0, dim1=2),
    ]
    assert [y.shape for y in swapped] == [[4, 3, 2]] * 3
    assert x.transpose_([1, 0, 2]) is x and x.shape == [3, 2, 4]


@pytest.mark.parametrize("name", ["atleast_1d", "atleast_2d", "atleast_3d"])
def test_atleast_adds_the_axes_that_numpy_adds(name):
    inputs = [2.5, [1.5, 2], x32, np.zeros((1, 0, 2, 3), f32)]
    want = [(x.shape, x.tolist()) for x in getattr(np, name)(*inputs)]
    for got in (getattr(jo, name)(*inputs), getattr(jo, name)(inputs)):
        assert [(x.shape, x.tolist()) for x in got] == want


def test_overlapping_windows_add_their_gradients():
    gradient = jax.grad(lambda x: jo.unfold(x, 0, 3, 1).sum())(jnp.ones(100_000))
    assert gradient[:4].tolist() == [1, 2, 3, 3] and gradient.sum() == 3 * 99_998
