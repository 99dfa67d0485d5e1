import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops as jo
import jaxops.nn.functional as F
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


def test_the_first_of_many_cases_wins(program):
    x = static.data("x", [], "int64")
    out = static.nn.case([(x <= i, lambda i=i: i) for i in range(34)], lambda: -1)
    assert [run(program, {"x": i}, out)[0] for i in (-5, 16, 17, 33, 34)] == [0, 16, 17, 33, -1]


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


def test_a_bad_index_raises_only_in_the_branch_that_runs(program):
    x, index, side = static.data("x", [None]), static.data("i", [], "int64"), static.data("s", [])
    out = cond(side > 0, lambda: x[index], lambda: cond(side < 0, lambda: x[3], x.sum))
    (dx,) = static.gradients(out, x)
    long, short = {"x": [1.0, 2.0, 3.0, 4.0], "i": 9}, {"x": [1.0, 2.0], "i": 9}
    assert run(program, long | {"s": -1.0}, out) == [4]
    for fetch in (out, dx):
        with pytest.raises(IndexError, match=r"getitem: .* received 9 .*test_control_flow"):
            run(program, long | {"s": 1.0}, fetch)
    assert run(program, short | {"s": 0.0}, out) == [3]
    with pytest.raises(IndexError, match="received 3"):
        run(program, short | {"s": -1.0}, out)


@pytest.mark.parametrize("max_trips", [None, 5])
def test_a_bad_label_or_divisor_raises_only_on_the_trips_that_run(program, max_trips):
    logits, labels = static.data("logits", [1, 2]), static.data("labels", [3, 1], "int64")
    count, divisors = static.data("count", [], "int64"), static.data("divisors", [3], "int64")

    def trip(i, total):
        loss = cond(6 // divisors[i] > 0, lambda: F.cross_entropy(logits, labels[i]), lambda: 0.0)
        return i + 1, total + loss

    _, total = while_loop(lambda i, _: i < count, trip, [0, 0.0], max_trips=max_trips)
    fetches = [total, *(static.gradients(total, logits) if max_trips else [])]
    feed = {"logits": [[0.0, 0.0]], "labels": [[0], [-1], [1]]}
    for trips, given, terms in [(0, [0, 0, 0], 0), (1, [1, 1, 0], 1), (3, [1, -1, 1], 2)]:
        got = run(program, feed | {"count": trips, "divisors": given}, *fetches)
        assert got[0] == pytest.approx(terms * np.log(2))
    with pytest.raises(IndexError, match=r"cross_entropy: label .* received -1"):
        run(program, feed | {"count": 3, "divisors": [-1, 1, 1]}, *fetches)
    with pytest.raises(ZeroDivisionError, match="floor_divide"):
        run(program, feed | {"count": 3, "divisors": [-1, 0, 1]}, *fetches)


def test_a_loop_that_reads_past_the_end_stops(program):
    flags = static.data("flags", [2], "bool")
    (first,) = while_loop(lambda i: ~flags[i], lambda i: i + 1, [0])
    assert run(program, {"flags": [False, True]}, first) == [1]
    with pytest.raises(IndexError, match="received 2"):
        run(program, {"flags": [False, False]}, first)
    assert jax.jit(program.to_function([flags], first))({}, np.zeros(2, bool)) == -(2**31)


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
