import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxops as jo
import jaxops.nn.functional as F
from jaxops import static
from jaxops.nn import initializer
from tests.samples import draw, f32
from tests.static.running import run, start

pytestmark = pytest.mark.usefixtures("quick_compiles")


def test_gradients_of_any_order_in_inputs_and_intermediates(program):
    x, unused = static.data("x", [None], "float64"), static.data("unused", [1])
    square = x * x
    y = square.sin() * x
    dx, dsquare, nothing = static.gradients(y, [x, square, unused])
    (ddx,) = static.gradients(dx, x)
    a = np.array([0.5, -1.5])
    got = run(program, {"x": a}, dx, dsquare, ddx)
    sin, cos = np.sin(a**2), np.cos(a**2)
    assert_allclose(got, [sin + 2 * a**2 * cos, a * cos, 6 * a * cos - 4 * a**3 * sin], rtol=1e-13)
    assert nothing is None and dx.name == "x@GRAD" and dx.shape == [-1]


def test_seeds_and_stops(program):
    x = static.data("x", [2])
    a, b, c, d = x * 2, x * 30, x * 400, x.detach() * 5000
    b.stop_gradient = True
    total = a + b + c + d
    (dx,) = static.gradients([total, x.exp()], x, [total, None], no_grad_set=[c])
    assert_allclose(run(program, {"x": [1.0, 0.0]}, dx)[0], [2 * 5432 + np.e, 1], rtol=1e-6)
    assert static.gradients(b + d + x.argmax(), x) == [None]


def test_gradients_see_the_values_from_before_a_write(program):
    w = static.create_global_var([], 3.0, "float32", persistable=True)
    y = w * w
    jo.assign(y + 1, y)
    (dw,) = static.gradients(y * y, w)
    jo.assign(w - dw, w)
    start()
    assert run(program, {}, dw, w) == [120, -117]


def test_the_forward_pass_runs_once_and_only_what_is_fetched_needs_feeding(program):
    x, label = static.data("x", [None, 3]), static.data("label", [None], "int64")
    logits = x.sinh() @ static.create_parameter([3, 2], "float32")
    accuracy = (logits.argmax(1) == label).mean()
    ((_, gradient),) = static.append_backward(F.cross_entropy(logits, label))
    start()
    jaxpr = str(program.to_jaxpr(fetch_list=[accuracy, gradient]))
    assert jaxpr.count("dot_general[") + jaxpr.count("jaxops_dot[") == 2
    assert run(program, {"x": draw(4, 3, dtype=f32)}, logits)[0].shape == (4, 2)
    with pytest.raises(IndexError, match=r"cross_entropy: label must be in \[0, 2\), received 5"):
        run(program, {"x": draw(1, 3, dtype=f32), "label": [5]}, gradient)


def test_gradients_use_the_draws_of_the_forward_pass(program):
    x = static.data("x", [200])
    y = F.dropout(x, 0.5)
    (first,), (second,) = static.gradients(y, x), static.gradients(y * 2, x)
    got = run(program, {"x": np.ones(200, f32)}, y, first, second / 2)
    assert 50 < np.count_nonzero(got[0]) < 150
    assert_array_equal(got[1:], [got[0]] * 2)


def test_gradients_pass_through_shapes_that_depend_on_data(program):
    x = static.data("x", [None])
    (dx,) = static.gradients(x.masked_select(x > 0).square().mean(), x)
    assert run(program, {"x": [1.0, -1.0, 3.0]}, dx)[0].tolist() == [1, 0, 3]
    assert run(program, {"x": [-1.0, -1.0, 3.0]}, dx)[0].tolist() == [0, 0, 6]


def test_a_clone_for_test_neither_drops_nor_updates(program):
    x, weight = static.data("x", [None, 2]), static.create_parameter([2], "float32")
    mean, var = (static.create_global_var([2], v, "float32", True) for v in (0, 1))
    out = F.dropout(F.batch_norm(x, mean, var, weight, training=True, epsilon=0), 0.5)
    ((_, gradient),) = static.append_backward(out.square().sum())
    jo.assign(weight - gradient, weight)
    test, data = program.clone(for_test=True), draw(8, 2, dtype=f32)
    start()
    run(program, {"x": data})
    state = program.state_dict()
    want = (data - state[mean.name]) / np.sqrt(state[var.name]) * state[weight.name]
    assert_allclose(run(test, {"x": data}, out)[0], want, rtol=1e-5)
    assert run(test, {}) == [] and state[mean.name].any()
    assert all(value is state[name] for name, value in program.state_dict().items())


def test_a_clone_grows_apart(program):
    x = static.data("x", [1])
    out, other = x + 1, program.clone()
    with static.program_guard(other):
        jo.assign(out * 10, out)
    assert run(program, {"x": [1.0]}, out) == [2] and run(other, {"x": [1.0]}, out) == [20]


def test_a_program_is_a_pure_function_under_every_transform(program):
    x, w = static.data("x", [None, 3]), static.create_parameter([3, 2], "float32", "w")
    out = (x @ w).tanh().reshape([jo.shape(x)[0] * 2])
    start()
    function, params, data = (
        program.to_function([x], out),
        program.state_dict(),
        draw(2, 4, 3, dtype=f32),
    )

    def plain(params, x):
        return jnp.tanh(x @ params["w"]).ravel()

    with static.program_guard(static.Program()):
        jo.disable_static()
        for transform in (jax.jit, jax.checkpoint, jax.jacfwd, jax.jacrev, jax.hessian):
            got, want = (jax.vmap(transform(f), (None, 0))(params, data) for f in (function, plain))
            jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), got, want)
    with pytest.raises(ValueError, match=r"to_function: the outputs depend on \['x'\]"):
        program.to_function([], out)


def test_parameters_of_two_programs_do_not_collide_in_one_scope(program):
    first = static.create_parameter([2], "float32", default_initializer=initializer.Constant(1))
    start()
    with static.program_guard(static.Program(), static.Program()):
        static.create_parameter([2], "float32", is_bias=True)
        start()
    assert run(program, {}, first)[0].tolist() == [1, 1] and program.all_parameters() == [first]


@pytest.mark.parametrize(
    ("made", "mean", "std"),
    [
        (None, 0, (2 / (300 + 500)) ** 0.5),
        (initializer.Normal(1, 2), 1, 2),
        (initializer.TruncatedNormal(1, 1, 0, 2), 1, 0.5396),
        (initializer.Uniform(0, 6), 3, 3**0.5),
        (initializer.XavierNormal(gain=2), 0, 2 * (2 / (300 + 500)) ** 0.5),
        (initializer.KaimingNormal(), 0, (2 / 300) ** 0.5),
        (initializer.KaimingUniform(negative_slope=1, nonlinearity="leaky_relu"), 0, 300**-0.5),
        (initializer.Assign(np.tile([1.0, 3.0], (50, 30, 5))), 2, 1),
    ],
)
def test_initializers(program, made, mean, std):
    jo.seed(0)
    weight = static.create_parameter([50, 30, 10], "float32", attr=jo.ParamAttr(initializer=made))
    start()
    (values,) = run(program, {}, weight)
    assert values.dtype == f32 and abs(values.mean() - mean) < 0.03 * std
    assert_allclose(values.std(), std, rtol=0.03)


def test_refusals(program):
    x, n = static.data("x", [2]), static.data("n", [2], "int64")
    for call, says in [
        (lambda: jo.nn.initializer.KaimingNormal(3, mode="fan_out")([2]), "fan_in must be None"),
        (lambda: static.append_backward(x), "loss must have one element"),
        (lambda: static.gradients(x, n), "'n' must have a floating-point dtype"),
        (lambda: static.gradients(x, x, np.ones(3, f32)), "must have the shape of its target"),
        (lambda: static.create_parameter([None], "float32"), "shape must be fully known"),
        (lambda: static.create_parameter([2], "float32", "x"), "name must be new"),
        (lambda: run(program, {}, static.create_parameter([2], "float32")), "startup Program"),
    ]:
        with pytest.raises(ValueError, match=says):
            call()
