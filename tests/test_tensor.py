import copy
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxops as jo
from tests.samples import bf16, draw, f16, f32, f64, integers, positive

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]


def grid():
    values = np.arange(24, dtype=f32).reshape(2, 3, 4)
    return values.copy(), jo.to_tensor(values)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, f32),
        ([1, 2], np.int64),
        ([[True]], bool),
        (1j, np.complex64),
        (np.ones(2), f64),
        (np.ones(2, bf16), bf16),
    ],
)
def test_to_tensor_gives_paddles_dtypes(x64, data, dtype):
    tensor = jo.to_tensor(data)
    assert tensor.dtype == dtype and tensor.shape == list(np.shape(data))
    assert_array_equal(tensor.numpy(), data)


@pytest.mark.parametrize("dtype", ["float16", jo.float16, np.float16])
def test_dtypes_can_be_spelled_three_ways(dtype):
    assert jo.to_tensor([1], dtype=dtype).dtype == f16


def test_without_x64_nothing_is_narrowed_silently():
    with pytest.raises(OverflowError, match=r"to_tensor: .*1099511627776.*jax_enable_x64"):
        jo.to_tensor([2**40])
    with pytest.raises(TypeError, match="jax_enable_x64"):
        jo.to_tensor([1.0], dtype="float64")
    with pytest.warns(UserWarning, match="rounded to float32") as caught:
        assert jo.to_tensor(np.ones(2)).dtype == f32
    assert caught[0].filename == __file__


@pytest.mark.parametrize("data", [[[1, 2], [3]], "text", None, np.ma.array([1], mask=[True])])
def test_to_tensor_refuses_what_is_not_an_array(data):
    with pytest.raises(ValueError, match="to_tensor: data"):
        jo.to_tensor(data)


def test_numpy_data_is_copied_in_and_out():
    source = np.zeros(1_000_000, f32)
    tensor, result = jo.to_tensor(source), jo.exp(source)
    source += 1
    tensor.numpy()[:] = 5
    assert not tensor.numpy().any() and (result == 1).all()


def test_dlpack_export():
    assert_array_equal(np.from_dlpack(jo.to_tensor([1.0, 2.0])), [1, 2])


def test_the_result_is_of_the_kind_that_was_given():
    array, tensor = jnp.ones(2), jo.to_tensor([1.0, 2.0])
    for result in (jo.exp(array), jo.exp(np.ones(2, f32)), jo.exp(1.0), jo.zeros([2])):
        assert isinstance(result, jax.Array)
    for result in (
        tensor.exp(),
        jo.add(array, tensor),
        jo.add_n([array, tensor]),
        np.ones(2, f32) + tensor,
    ):
        assert isinstance(result, jo.Tensor)


@pytest.mark.parametrize("name", [*ARITHMETIC, "lt", "le", "gt", "ge", "eq", "ne"])
def test_operators_on_either_side(name):
    apply, x, y = getattr(operator, name), positive(3, 3, dtype=f32), positive(3, 3, dtype=f32)
    for left, right in (
        (jo.to_tensor(x), y),
        (x, jo.to_tensor(y)),
        (jnp.asarray(x), jo.to_tensor(y)),
    ):
        assert_allclose(apply(left, right).numpy(), apply(x, y), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["and_", "or_", "xor", "lshift", "rshift"])
def test_bitwise_operators(name):
    apply, x = getattr(operator, name), integers(0, 9, 5)
    assert_array_equal(apply(jo.to_tensor(x), 3).numpy(), apply(x, 3))
    assert_array_equal(apply(3, jo.to_tensor(x)).numpy(), apply(3, x))


def test_numbers_do_not_widen_a_tensor(x64):
    assert (2.5 * jo.to_tensor([1], "float16") + 1).dtype == f16
    assert (jo.to_tensor([1]) * 2.5).dtype == f32


def test_conversion_to_python():
    one = jo.to_tensor([3])
    assert (int(one), float(one), bool(one), [0, 1, 2, 3][one], f"{one:03d}") == (
        3,
        3.0,
        True,
        3,
        "003",
    )
    with pytest.raises(ValueError, match="one element"):
        bool(jo.to_tensor([1, 2]))


def test_repr_shows_shape_dtype_and_values():
    assert repr(jo.to_tensor([1.5, 2])) == "Tensor(shape=[2], dtype=float32,\n       [1.5, 2. ])"


@pytest.mark.parametrize("name", ["ceil", "floor", "exp", "reciprocal", "round", "sqrt", "rsqrt"])
@pytest.mark.parametrize("dtype", [f16, bf16, f32, f64])
def test_an_in_place_method_changes_and_returns_its_tensor(x64, name, dtype):
    source = jnp.asarray(positive(4, dtype=dtype))
    x, expected = jo.to_tensor(source), getattr(jo, name)(source)
    assert getattr(x, f"{name}_")() is x and x.dtype == dtype
    assert_array_equal(x.numpy(), expected)
    assert not source.is_deleted()


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda x: x.add_(np.ones((2, 2), np.int32)), "cannot hold a result of shape"),
        (lambda x: x.exp_(), "cannot hold a result of dtype float32"),
        (lambda x: x.__setitem__(5, 1), r"in \[-2, 2\), received 5"),
        (lambda x: x.as_strided([2], [0]).add_(1), "share memory"),
        (lambda x: jax.jit(x.add_)(1), "from outside a JAX transform"),
    ],
)
def test_a_refused_write_leaves_the_tensor_as_it_was(change, says):
    x = jo.to_tensor([1, 2])
    with pytest.raises(ValueError, match=says):
        change(x)
    assert x.tolist() == [1, 2]


def test_arrays_cannot_be_changed_in_place():
    with pytest.raises(TypeError, match=r"exp_: x must be a Tensor"):
        jo.exp_(jnp.ones(2))


def test_out_receives_the_result():
    out = jo.to_tensor([0.0])
    assert jo.add(1.0, jnp.ones(1), out=out) is out and out.item() == 2


INDICES = [
    1,
    (-1, 2, 0),
    np.s_[:, 1:, ::-2],
    np.s_[None, ..., 1],
    np.s_[0, 5:],
    [1, 0],
    np.s_[:, [0, 2], [1, 3]],
    np.s_[[0, 1], :, [3, -1]],
    np.array([True, False]),
    np.s_[:, np.arange(12).reshape(3, 4) % 5 == 0],
    True,
    False,
    [True, False],
    (),
]


@pytest.mark.parametrize("index", INDICES, ids=range(len(INDICES)))
def test_indexing_reads_and_writes_as_numpy_does(index):
    values, x = grid()
    assert_array_equal(x[index].numpy(), values[index], strict=True)
    x[index] = values[index] = draw(*values[index].shape, dtype=f32)
    assert_array_equal(x.numpy(), values)


def test_integers_in_an_index_apply_first_as_in_paddle():
    values, x = grid()
    assert_array_equal(x[0, :, [1, 2]].numpy(), values[0][:, [1, 2]])


def test_mask_assignment_under_jit_takes_a_value_for_each_element():
    @jax.jit
    def assigned(x, values):
        x[x[:, 0] > 0] = values
        return x

    x, values = jo.to_tensor([[1.0, 1.0], [-1.0, 1.0], [2.0, 1.0]]), f32([[5, 6], [7, 8]])
    assert assigned(x, values).tolist() == [[5, 6], [-1, 1], [7, 8]]
    assert assigned(-x, values).isnan().any()


def test_mask_assignment_works_under_jit():
    @jax.jit
    def clear_and_fill(x):
        x[x < 0] = 0
        x[x.sum(-1) > 3] = jnp.array([7.0, 8.0])
        x[..., x[0] == 0] = [[5.0], [6.0]]
        x[1, x[0] == 2] = 9
        return x

    assert clear_and_fill(jo.to_tensor([[-1.0, 2], [3, 4]])).tolist() == [[5, 2], [6, 9]]


WRITES = {
    "row": lambda x, add: add(x[0]),
    "chained": lambda x, add: x[0][1].__setitem__(2, -5),
    "reshaped": lambda x, add: add(x.reshape([4, 6])[1:3, ::2]),
    "transposed": lambda x, add: add(x.transpose([2, 0, 1])[1]),
    "reversed": lambda x, add: add(x[:, ::-1][:, 0]),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_through_a_view_reaches_the_base(write):
    values, x = grid()
    write(values, lambda view: np.add(view, 100, out=view))
    write(x, lambda view: view.add_(100))
    assert_array_equal(x.numpy(), values)


@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv"])
def test_augmented_assignment_to_an_item(name):
    values, x = grid()
    for array in (values, x):
        array[1, 1:] = getattr(operator, name)(array[1, 1:], 2)
    assert_array_equal(x.numpy(), values)


def test_views_see_writes_and_copies_do_not():
    _, x = grid()
    views = [x[1], x.flatten()[12:], x.unbind()[1], x.detach()[1]]
    copies = [x[[1]], x.clone()[1], jo.to_tensor(x)[1], copy.deepcopy(x)[1]]
    x[1, 0, 0] = -1
    assert [t.flatten()[0].item() for t in views + copies] == [-1] * 4 + [12] * 4


def test_gradients_flow_through_in_place_writes():
    def loss(x):
        y = x * x
        y[0].multiply_(x[1])
        y.reshape([-1])[5] = 0
        return y.sum()

    x = jo.to_tensor(draw(2, 3, dtype=f32))
    jo.testing.check_grad(loss, x)
    value, gradient = jo.value_and_grad(loss)(x)
    assert isinstance(gradient, jo.Tensor) and value == loss(x).array


def test_detach_and_stop_gradient_cut_the_gradient():
    assert jo.grad(lambda x: x * x.detach())(jo.to_tensor(3.0)).item() == 3
    assert jo.grad(lambda x: x * jo.to_tensor(x, stop_gradient=True))(3.0) == 3


def test_to_static_writes_changed_arguments_back():
    @jo.jit.to_static
    def step(state, x):
        state["total"].add_(x)
        return x * 2

    state = {"total": jo.to_tensor([1.0])}
    assert step(state, 2.0) == 4 and step(state, 3.0) == 6 and state["total"].item() == 6


def test_to_static_sees_changes_to_the_tensors_that_it_reads_from_outside():
    weight, traces = jo.to_tensor([1.0, 2.0]), []
    first = weight[0]

    @jo.jit.to_static
    def scaled(x):
        traces.append(1)
        return x * weight[1] + first + jo.to_tensor(100.0), weight

    for step in range(4):
        value, same = scaled(10.0)
        assert value.item() == 121 + 11 * step and same.tolist() == [1 + step, 2 + step]
        weight.add_(1)
    assert len(traces) == 2


def test_a_write_to_an_argument_under_plain_jit_stays_inside():
    x = jo.to_tensor([1.0])
    assert jax.jit(lambda x: x.add_(1))(x).item() == 2 and x.item() == 1


def test_shorthands():
    values, x = grid()
    assert [y.dtype for y in (x.half(), x.int(), x.to("bfloat16"), x.type_as(x > 0))] == [
        f16,
        np.int32,
        bf16,
        bool,
    ]
    assert x.to("cpu", f32, True) is x.to(x, blocking=False) is x
    assert x.cpu() is x.to(jo.CPUPlace(), f32) is x.contiguous() is x and x.element_size() == 4
    assert_array_equal(x.mT.repeat(1, 2, 1).numpy(), np.tile(values.mT, (1, 2, 1)))
    x.mT.contiguous().zero_()
    assert x.any() and jo.finfo("bfloat16").eps == 2**-7 and jo.iinfo(jo.int8).max == 127
