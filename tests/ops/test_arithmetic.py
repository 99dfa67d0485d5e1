import jax
import jax.numpy as jnp
import numpy as np

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import bf16, draw, f32, lattice, positive

x32, ints = draw(3, dtype=f32), np.array([7, -7, 0], np.int32)

ROWS = [
    Row(jo.add, draw(3, 4), draw(4), ref=np.add),
    Row(jo.add, draw(3), draw(3), alpha=2.5, ref=lambda x, y: x + 2.5 * y).quick(),
    Row(jo.subtract, draw(3, 1), draw(4), ref=np.subtract),
    Row(jo.multiply, draw(3, 4), draw(), ref=np.multiply),
    Row(jo.divide, draw(3, 4), positive(4), ref=np.divide),
    Row(jo.divide, ints, 2, rounding_mode="trunc", ref=lambda *_: np.array([3, -3, 0])).quick(),
    Row(jo.floor_divide, 4 * draw(3, 4), positive(4), ref=np.floor_divide),
    Row(jo.remainder, 4 * draw(3, 4), -positive(4), ref=np.remainder),
    Row(jo.pow, positive(3, 4), draw(4), ref=np.power),
    Row(jo.pow, lattice(12), 3, ref=np.power).quick(),
    Row(jo.pow, lattice(12), 2, ref=np.power).quick(),
    Row(jo.pow, ints, 5, ref=np.power).quick(),
    Row(jo.maximum, lattice(3, 4), lattice(4), ref=np.maximum),
    Row(jo.minimum, lattice(3, 4), lattice(4), ref=np.minimum),
    Row(jo.clip, lattice(3, 4), -1.0, 0.5, ref=np.clip),
    Row(jo.scale, draw(3, 4), 2.0, 0.5, ref=lambda x, a, b: a * x + b),
    Row(
        jo.scale, draw(4), 2.0, 0.5, False, "relu", ref=lambda x, a, b, *_: (a * (x + b)).clip(0)
    ).quick(),
    Row(jo.lerp, draw(3, 1), draw(4), draw(3, 4), ref=lambda x, y, w: (1 - w) * x + w * y),
    Row(jo.ops.incremented, draw(1), 2.5, ref=np.add),
    Row(jo.add_n, [draw(2, 3), draw(2, 3), draw(2, 3)], ref=sum),
    Refusal(jo.add, x32, draw(4, dtype=f32), says=r"x of shape \[3\] and y of shape \[4\]"),
    Refusal(jo.floor_divide, ints, ints, says="y must not hold 0"),
    Refusal(jo.increment, x32, says="x must have one element"),
    Refusal(jo.clip, x32, 1.0, 0.0, says="min must not exceed max"),
    Refusal(jo.add_n, [x32, x32[:1]], says=r"inputs\[1\] must have shape \[3\].*received \[1\]"),
    Refusal(jo.add_n, [], says="at least one array"),
]
test_row = run(ROWS)


def test_division_by_a_scalar_is_correctly_rounded():
    k = np.arange(1000, dtype=f32)
    np.testing.assert_array_equal(jax.jit(lambda x: jo.floor(jo.divide(x, 41.0)))(41 * k), k)


def test_power_has_finite_gradients_at_zero():
    dx, dy = jax.grad(lambda x, y: jo.pow(x, y).sum(), (0, 1))(jnp.zeros(3), jnp.arange(3.0))
    np.testing.assert_array_equal([dx, dy], [[0, 1, 0], [0, 0, 0]])


def test_gradient_of_clip_on_a_bound_is_one():
    assert jax.grad(lambda x: jo.clip(x, 0.0, 1.0))(1.0) == 1


def test_add_n_accumulates_half_precision_in_float32():
    terms = [np.array([256], bf16), *[np.array([1], bf16)] * 8]
    assert jo.add_n(terms)[0] == 264


def test_integer_division_gives_float32(x64):
    assert jo.divide(np.arange(3), np.arange(1, 4)).dtype == f32


def test_forward_mode_ignores_the_slope_in_a_constant_exponent():
    assert jax.jvp(lambda x: jo.pow(x, 4.0), [-2.0], [1.0]) == (16, -32)


def test_negative_integer_powers_truncate():
    assert jo.pow(np.array([2, 1, -1, -1]), np.array([-1, -2, -3, -4])).tolist() == [0, 1, -1, 1]


def test_a_tiny_negative_quotient_floors_to_minus_one():
    assert jo.floor_divide(np.array([-1e-30, 1e-30], f32), 1e30).tolist() == [-1, 0]


def test_a_wider_bound_does_not_widen_clip(x64):
    assert jo.clip(x32, np.array([0.0])).dtype == f32


def test_lerp_reaches_its_end_exactly():
    assert jo.lerp(1e8, 1.0, 1.0) == 1


def test_increment_changes_a_tensor_but_not_an_array():
    array = jnp.array([4])
    tensor = jo.to_tensor(array)
    assert tensor.increment() is tensor
    assert [x.item() for x in (tensor, jo.increment(array, 2), array)] == [5, 6, 4]


def test_increment_changes_a_variable():
    program = jo.static.Program()
    with jo.static.program_guard(program):
        count = jo.full([1], 4, "int32")
        jo.increment(count)
    assert jo.static.Executor().run(program, {}, [count])[0] == 5


def test_forward_mode_of_an_infinite_quotient_ignores_a_constant_divisor():
    assert jax.jvp(lambda x: jo.divide(x, 2.0), [jnp.inf], [1.0])[1] == 0.5


def test_scale_keeps_a_fractional_factor_for_integers():
    assert jo.scale(jnp.array([4, 5, -5]), 0.5, 0.5).tolist() == [2, 3, -2]
    assert jo.scale(jnp.array([2**24 + 1]), 3.0, 1.0).tolist() == [3 * 2**24 + 4]


def test_the_square_root_shortcut_agrees_with_the_general_power():
    assert jo.pow(jnp.array([-np.inf, 4.0]), 0.5).tolist() == [np.inf, 2]
