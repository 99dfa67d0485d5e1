import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxops as jo
from tests.samples import f32


def grid():
    values = np.arange(24, dtype=f32).reshape(2, 3, 4)
    return values, jo.to_tensor(values)


# Each view of a Tensor, and the same view in NumPy.
VIEWS = {
    "t": (lambda x: x[1].t(), lambda x: x[1].T),
    "swapaxes": (lambda x: x.swapaxes(0, 2)[1],) * 2,
    "moveaxis": (lambda x: x.moveaxis(0, -1)[1], lambda x: x[:, 1].T),
    "diagonal": (lambda x: x.diagonal(1, 1, 2), lambda x: x.reshape(2, 12)[:, 1::5]),
    "unflatten": (lambda x: x.unflatten(2, [2, 2])[..., 1], lambda x: x[..., 1::2]),
    "one window": (lambda x: x.unfold(2, 2, 1)[:, :, 1], lambda x: x[..., 1:3]),
    "hsplit": (lambda x: x.hsplit([2])[1], lambda x: x[:, 2:]),
    "atleast_3d": (lambda x: jo.atleast_3d(x[0], x[1])[1], lambda x: x[1, ..., None]),
    "view": (lambda x: x[1].view(4, 3)[1:], lambda x: x[1].reshape(4, 3)[1:]),
    "view of a transpose": (lambda x: x[0].t().view([12])[3:6], lambda x: x[0, :, 1]),
    "bytes": (lambda x: x[1].view("uint8")[1, 3:6], lambda x: x[1].view("uint8")[1, 3:6]),
    "as_complex": (lambda x: x[..., 1:3].as_complex(), lambda x: x[..., 1:3].view("c8")[..., 0]),
    "as_real": (lambda x: x.view("complex64").as_real()[..., 1], lambda x: x[..., 1::2]),
    "as_strided": (lambda x: x[1].as_strided([3], [-2], 20), lambda x: x.ravel()[5:0:-2]),
    "strided bytes": (
        lambda x: x.view("int32").as_strided([2], [3]),
        lambda x: x.view("i4")[0, 0, ::3],
    ),
}


@pytest.mark.parametrize(("ours", "numpys"), VIEWS.values(), ids=VIEWS)
def test_a_view_and_its_base_see_each_others_writes(ours, numpys):
    values, x = grid()
    view, expected = ours(x), numpys(values)
    new = (np.arange(expected.size) + 70).astype(expected.dtype).reshape(expected.shape)
    expected[...] = new
    view.set_value(new)
    assert_array_equal(x.numpy(), values)
    values[...] = values[::-1]
    x.set_value(values)
    assert_array_equal(view.numpy(), expected, strict=True)


def test_what_paddle_copies_is_not_a_view():
    values, x = grid()
    for copy in (x.split(2)[0], x.vsplit(2)[0], x.unstack()[0], x.expand([2, 2, 3, 4]), x.flip(0)):
        copy.zero_()
    assert_array_equal(x.numpy(), values)


@pytest.mark.parametrize(
    ("write", "says"),
    [
        (lambda x: x.unfold(2, 2, 1).add_(1), "elements share memory"),
        (lambda x: x.as_strided([4, 3], [2, 3]).view("int32").zero_(), "elements share memory"),
        (lambda x: x[0].cast_("int32"), "must stay float32"),
        (lambda x: x[0].copy_(x), r"cannot become float32\[2, 3, 4\]"),
        (lambda x: jo.assign(1, x[0]), "output is a view of part"),
        (lambda x: x.set_value(x[0]), "value must have the shape of x"),
        (lambda x: jo.assign(x, x.array), "output must be a Tensor"),
    ],
)
def test_a_write_that_could_not_arrive_is_refused(write, says):
    values, x = grid()
    with pytest.raises(jo.errors.JaxopsError, match=says):
        write(x)
    assert_array_equal(x.numpy(), values)


def test_interleaved_strides_that_never_meet_are_writable():
    x = jo.to_tensor([1] * 8)
    x.as_strided([3, 2], [2, 3]).zero_()
    assert x.tolist() == [0, 1, 0, 0, 0, 0, 1, 0]


def test_a_write_through_another_dtype_keeps_the_other_gradients():
    def total(array):
        x = jo.to_tensor(array)
        x.view("int32")[0] = 0
        x[1:3].as_complex().multiply_(3)
        return x.sum().array

    assert jax.grad(total)(jnp.ones(4)).tolist() == [0, 3, 3, 1]


def test_cast_in_place_changes_the_dtype_and_leaves_old_views_whole():
    x = jo.to_tensor([1.5, 2.5])
    first = x[0]
    assert x.cast_("int32") is x and (x.dtype, x.tolist(), first.item()) == (np.int32, [1, 2], 1.5)


def test_in_place_variants_take_their_tensor_by_name():
    x = jo.to_tensor([[1, 2]])
    assert jo.t_(input=x) is x and x.shape == [2, 1]


def test_copies_and_fills_reach_the_base():
    x = jo.to_tensor(np.ones((5, 2), f32))
    jo.assign(f32([2, 3]), x[0])
    x[1].copy_(np.int32([4, 5]))
    x[2].fill_(6)
    x[3:].fill_diagonal_(7).t().fill_diagonal_tensor_(f32([8]), 1)
    assert x.tolist() == [[2, 3], [4, 5], [6, 6], [7, 1], [8, 7]]


def test_an_output_takes_the_shape_and_dtype_and_its_base_the_values(x64):
    base = jo.to_tensor([0.0])
    output = jo.assign(0.1, base.reshape([]))
    assert (output.tolist(), base.tolist()) == ([0.1], [f32(0.1)])


def test_gradients_flow_through_copy_but_not_set_value():
    def total(array):
        x = jo.to_tensor(array * 0)
        x[0].copy_(array[0])
        x[1].set_value(array[1])
        return x.sum().array

    assert jax.grad(total)(jnp.ones(2)).tolist() == [1, 0]


def test_assign_writes_variables_in_a_program():
    with jo.static.program_guard(program := jo.static.Program()):
        x, first, second = jo.static.data("x", [2], f32), jo.zeros([2]), jo.zeros([2])
        jo.assign(x * 2, first)
        jo.assign(f32([7, 8]), second)
    results = jo.static.Executor().run(program, {"x": f32([1, 2])}, [first, second])
    assert [y.tolist() for y in results] == [[2, 4], [7, 8]]
