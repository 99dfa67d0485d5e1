import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops as jo
from jaxops import static
from jaxops.static.nn import cond, while_loop
from tests.samples import f32
from tests.static.running import run, start

pytestmark = pytest.mark.usefixtures("quick_compiles")


def test_only_the_chosen_branch_counts_for_values_and_gradients(program):
    x = static.data("x", [])
    out = cond(x > 0, lambda: {"y": x.sqrt(), "n": 1}, lambda: {"y": x * 3, "n": 2})
    (dx,) = static.gradients(out["y"], x)
    assert run(program, {"x": 4.0}, out["y"], out["n"], dx) == [2, 1, 0.25]
    assert run(program, {"x": -4.0}, out["y"], out["n"], dx) == [-12, 2, 3]
    assert " cond[" in str(program.to_jaxpr(fetch_list=[dx]))


def test_switch_case(program):
    index = static.data("index", [1], "int32")
    listed = static.nn.switch_case(index, [lambda: 10, lambda: 11])
    keyed = static.nn.switch_case(index, {5: lambda: 25, 0: lambda: 20}, default=lambda: -1)
    got = [run(program, {"index": [i]}, listed, keyed) for i in (0, 1, 5)]
    assert got == [[10, 20], [11, -1], [11, 25]]


def test_branches_may_differ_in_shape(program):
    x = static.data("x", [3])
    out = cond(x.sum() > 0, lambda: x[:1], lambda: x)
    assert out.shape == [-1]
    assert [len(run(program, {"x": np.full(3, v, f32)}, out)[0]) for v in (1, -1)] == [1, 3]


def test_a_write_happens_only_in_its_branch_or_trips(program):
    total = static.create_global_var([], 0, "float32", persistable=True)
    x = static.data("x", [])

    def add(amount):
        jo.assign(total + amount, total)

    def trip(i):
        cond(i != 1, lambda: add(x))
        return i + 1

    cond(x < 0, lambda: add(100))
    while_loop(lambda i: i < 3, trip, [jo.zeros([], "int64")])
    start()
    assert [run(program, {"x": v}, total)[0] for v in (1.0, -2.0)] == [2, 98]


def doubled_past(x, limit, **options):
    return while_loop(lambda y: y < limit, lambda y: y * 2, [x], **options)[0]


def test_a_loop_on_data_needs_a_bound_for_its_gradient(program):
    x = static.data("x", [])
    free, bounded = doubled_past(x, 10), doubled_past(x, 10, max_trips=4)
    (dfree,), (dbounded,) = static.gradients(free, x), static.gradients(bounded, x)
    assert run(program, {"x": 3.0}, free, bounded, dbounded) == [12, 12, 4]
    assert run(program, {"x": 0.625}, dbounded) == [16]
    with pytest.raises(ValueError, match="only if it has max_trips"):
        run(program, {"x": 3.0}, dfree)
    with pytest.raises(ValueError, match=r"while_loop: .* still holds after max_trips=4"):
        run(program, {"x": 0.5}, dbounded)


def test_a_loop_over_a_shape_has_a_gradient_without_a_bound(program):
    x = static.data("x", [None])
    length, first = jo.shape(x)[0], jo.zeros([], "int64")
    _, product = while_loop(lambda i, p: i < length, lambda i, p: (i + 1, p * x[i]), [first, 1.0])
    _, grown = while_loop(
        lambda i, y: i < length, lambda i, y: (i + 1, jo.concat([y, x[: i + 1]])), [first, x[:0]]
    )
    (dx,) = static.gradients(product, x)
    assert grown.shape == [-1]
    got = run(program, {"x": [2.0, 3.0, 5.0]}, dx, grown)
    assert [y.tolist() for y in got] == [[15, 10, 6], [2, 2, 3, 2, 3, 5]]
    assert run(program, {"x": np.zeros(0, f32)}, product) == [1]


def test_a_loop_on_data_may_grow_its_values(program):
    x = static.data("x", [1])
    (out,) = while_loop(lambda y: y.sum() < 5, lambda y: jo.concat([y, y[-1:] + 1]), [x])
    assert run(program, {"x": [1.0]}, out)[0].tolist() == [1, 2, 3]


def test_each_trip_draws_afresh(program):
    _, a, b = while_loop(
        lambda i, a, b: i < 2, lambda i, a, b: (i + 1, b, jo.rand([])), [0, 0.0, 0.0]
    )
    assert len({float(x) for _ in range(2) for x in run(program, {}, a, b)}) == 4


def test_arrays_and_tensors_run_at_once_and_under_transforms():
    assert doubled_past(jo.to_tensor(3.0), 10).item() == 12
    assert cond(jo.to_tensor([True]), lambda: 1, lambda: 1 / 0) == 1
    bounded = jax.jit(jax.vmap(jax.value_and_grad(lambda x: doubled_past(x, 10, max_trips=3))))
    np.testing.assert_array_equal(
        bounded(jnp.array([3.0, 11, 1])), [[12, 11, np.nan], [4, 1, np.nan]]
    )
    chosen = jax.jit(lambda x: cond(x > 0, lambda: x + 1, lambda: -x))
    assert chosen(jo.to_tensor(-2.0)).item() == 2
    with pytest.raises(ValueError, match="still holds after max_trips=1"):
        doubled_past(jnp.array(1.0), 10, max_trips=1)


def test_refusals_leave_the_program_usable(program):
    x = static.data("x", [2])
    flag = x.sum() > 0

    def nest(depth):
        return cond(flag, lambda: nest(depth - 1), lambda: x) if depth else x

    for call, says in [
        (lambda: cond(x > 0, lambda: x, lambda: x), "condition must have one element"),
        (lambda: cond(flag, lambda: x, lambda: (x, x)), "the same structure"),
        (lambda: cond(flag, lambda: x, lambda: x.sum()), "agree in dtype and rank"),
        (lambda: while_loop(lambda y: flag, lambda y: y > 0, [x]), "agree in dtype and rank"),
        (lambda: while_loop(lambda y: flag, lambda y: (y, y), [x]), "return 1 values"),
        (lambda: cond(flag, lambda: static.gradients(x, x)), "inside a branch"),
        (lambda: nest(33), "nested only 32 deep"),
    ]:
        with pytest.raises(ValueError, match=says):
            call()
    assert run(program, {"x": [1.0, 2.0]}, nest(32))[0].tolist() == [1, 2]
