import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxops as jo
import jaxops.nn.functional as F
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32, f64, lattice


def gelu(x):
    return x * special.ndtr(x)


def tanh_gelu(x, _):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x))


def softplus(x, beta=1, threshold=20):
    return np.where((beta * x).real > threshold, x, np.log1p(np.exp(beta * x)) / beta)


def rrelu(x, lower, upper):
    return np.where(x < 0, x * (lower + (upper - lower) * uniform(x)), x)


def uniform(x):
    return np.array(jax.random.uniform(key, x.shape, f64))


def gumbel_softmax(x, temperature, _, axis):
    return special.softmax((x - np.log(-np.log(uniform(x)))) / temperature, axis)


key, x32 = jax.random.key(1), draw(2, 3, dtype=f32)

ROWS = [
    Row(F.relu, lattice(3, 4), ref=lambda x: x.clip(0)),
    Row(F.relu6, 4 * lattice(3, 6), ref=lambda x: x.clip(0, 6)),
    Row(F.sigmoid, 3 * draw(3, 4), ref=special.expit),
    Row(F.silu, 3 * draw(3, 4), ref=lambda x: x * special.expit(x)),
    Row(F.hardsigmoid, 3 * draw(3, 4), ref=lambda x: (0.1666667 * x + 0.5).clip(0, 1)),
    Row(F.hardswish, 3 * lattice(3, 6), ref=lambda x: x * (x + 3).clip(0, 6) / 6),
    Row(F.gelu, 2 * draw(3, 4), ref=gelu),
    Row(F.gelu, 2 * draw(3, 4), True, ref=tanh_gelu),
    Row(F.softmax, draw(3, 4), 0, ref=special.softmax),
    Row(F.log_softmax, 50 * draw(3, 4), -1, ref=special.log_softmax),
    Row(F.hardtanh, lattice(3, 4), -0.5, 1.5, ref=np.clip),
    Row(F.thresholded_relu, draw(3, 4), 0.25, -1.0, ref=lambda x, t, v: np.where(x > t, x, v)),
    Row(F.hardshrink, draw(3, 4), ref=lambda x: x * (abs(x) >= 0.5)),
    Row(F.softshrink, lattice(3, 4), ref=lambda x: x - x.clip(-0.5, 0.5)),
    Row(F.leaky_relu, lattice(3, 4), 0.25, ref=lambda x, a: np.maximum(x, a * x)),
    Row(F.prelu, draw(2, 3, 2), draw(3), ref=lambda x, w: np.where(x > 0, x, x * w[:, None])),
    Row(F.rrelu, draw(3, 4), 0.25, 0.5, key=key, ref=rrelu).using(dtypes=[f64]),
    Row(F.rrelu, draw(4), 0.25, 0.75, False, ref=lambda x, *_: np.maximum(x, x / 2)).quick(),
    Row(F.elu, draw(3, 4), 0.5, ref=elu),
    Row(F.celu, draw(3, 4), 0.5, ref=lambda x, a: a * elu(x / a, 1)),
    Row(F.selu, draw(3, 4), 1.5, 2.0, ref=lambda x, s, a: s * elu(x, a)),
    Row(F.maxout, draw(2, 6, 2), 3, ref=lambda x, _: x.reshape(2, 2, 3, 2).max(2)),
    Row(F.softplus, 2 * draw(3, 4), 2.0, 3.0, ref=softplus),
    Row(F.softplus, 3 * draw(4, dtype=complex), ref=softplus).quick(),
    Row(F.log_sigmoid, 9 * lattice(3, 4), ref=special.log_expit),
    Row(F.mish, 3 * draw(3, 4), ref=lambda x: x * np.tanh(softplus(x))),
    Row(F.softsign, draw(3, 4), ref=lambda x: x / (1 + abs(x))),
    Row(F.tanhshrink, draw(3, 4), ref=lambda x: x - np.tanh(x)),
    Row(F.glu, draw(4, 3), 0, ref=lambda x, _: x[:2] * special.expit(x[2:])),
    Row(F.swiglu, draw(2, 3), draw(2, 3), ref=lambda x, y: x * special.expit(x) * y),
    Row(F.gumbel_softmax, draw(3, 4), 0.5, False, 0, key=key, ref=gumbel_softmax).using(
        dtypes=[f64]
    ),
    Refusal(F.celu, x32, 0, says="alpha must not be 0"),
    Refusal(F.selu, x32, 1.0, says="scale must be greater than 1"),
    Refusal(F.softshrink, x32, -1, says="threshold must be at least 0"),
    Refusal(F.rrelu, x32, 0.5, 0.25, says=r"upper must be in \[0.5, 1\]"),
    Refusal(F.prelu, x32, x32[:, 0], says=r"weight must have shape \[3\]"),
    Refusal(F.maxout, x32, 2, says="groups must divide the 3 channels"),
    Refusal(F.glu, x32, says="x must have an even size along axis 1"),
    Refusal(F.elu, 1j, says="x must have a real dtype"),
    Refusal(F.gumbel_softmax, x32, 0.0, says="temperature must be positive"),
    Refusal(F.softmax, draw(3, dtype=f32), 1, says=r"axis must be in \[-1, 1\)"),
    Refusal(F.gelu, 1.0, "fast", says="approximate must be one of"),
]
test_row = run(ROWS)


def test_float32_gelu_keeps_its_negative_tail():
    x = np.linspace(-12, 8, 4001, dtype=f32)
    np.testing.assert_allclose(F.gelu(x), gelu(x.astype(f64)), rtol=2e-5)


@pytest.mark.parametrize("op", [F.gelu, F.silu, F.sigmoid, F.softplus])
def test_float32_forms_agree_with_float64(x64, op):
    def run(x):
        return jax.jvp(op, [x], [jnp.ones_like(x)])

    x = np.linspace(-4, 4, 20_001, dtype=f32)
    np.testing.assert_allclose(jax.jit(run)(x), jax.jit(run)(x.astype(f64)), 1e-6, 2e-7)


@pytest.mark.parametrize("op", [F.softmax, F.log_softmax])
def test_a_large_softmax_keeps_nan_to_its_row(op):
    x = np.zeros((4100, 4), f32)
    x[0, 1], x[1], x[2, 3] = np.nan, -np.inf, -np.inf
    y = np.asarray(op(x))
    assert np.isnan(y[:2]).all() and not np.isnan(y[2:]).any()


@pytest.mark.parametrize("op", [F.gelu, F.silu, F.hardswish, F.relu, F.mish, F.softplus])
def test_gates_at_infinity(op):
    x = jnp.array([-np.inf, np.inf, np.nan])
    y, pullback = jax.vjp(op, x)
    np.testing.assert_array_equal(y, [0, np.inf, np.nan])
    np.testing.assert_array_equal(pullback(jnp.ones(3))[0][:2], [0, 1])


def test_gradient_of_relu_at_zero_is_zero():
    assert jax.grad(F.relu)(0.0) == 0


@pytest.mark.parametrize(
    ("op", "x", "value", "slope"),
    [
        (F.elu, -40, -1, np.exp(-40)),
        (F.elu, 1000, 1000, 1),
        (F.softplus, -60, np.exp(-60), np.exp(-60)),
        (F.log_sigmoid, 60, -np.exp(-60), np.exp(-60)),
        (F.mish, -60, -60 * np.exp(-60), -59 * np.exp(-60)),
        (F.softsign, 1e9, 1, 1e-18),
        (F.tanhshrink, 1e-4, 1e-12 / 3, 1e-8),
    ],
)
def test_float32_tails(op, x, value, slope):
    np.testing.assert_allclose(jax.value_and_grad(op)(f32(x)), (value, slope), rtol=1e-5)


def test_hard_gumbel_softmax_draws_by_probability_and_keeps_the_relaxed_gradient():
    logits = jnp.tile(jnp.log(jnp.array([0.2, 0.8, 0.0])), (10_000, 1))

    def sample(hard):
        y, pullback = jax.vjp(lambda x: F.gumbel_softmax(x, hard=hard, key=key), logits)
        return np.array(y), pullback(jnp.ones_like(y).at[:, 0].set(3))[0]

    (y, hard), (_, relaxed) = sample(True), sample(False)
    assert set(y.ravel()) == {0, 1}
    np.testing.assert_allclose(y.mean(0), [0.2, 0.8, 0], atol=0.015)
    np.testing.assert_allclose(hard, relaxed, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("op", [F.rrelu, F.gumbel_softmax])
def test_half_precision_rounds_the_float32_draw(op):
    half = x32.astype(np.float16)
    y = op(half, key=key)
    assert y.dtype == half.dtype
    np.testing.assert_allclose(y, op(half.astype(f32), key=key), rtol=1e-3)


@pytest.mark.parametrize("name", ["elu", "hardtanh", "leaky_relu", "thresholded_relu"])
def test_in_place(name):
    x = jo.to_tensor(3 * x32)
    assert getattr(F, f"{name}_")(x) is x
    np.testing.assert_array_equal(x.numpy(), getattr(F, name)(3 * x32))


def test_softmax_of_a_scalar_and_as_a_method():
    assert F.softmax(3.0) == F.gumbel_softmax(3.0, hard=True) == 1
    cube = draw(2, 3, 4, dtype=f32)
    np.testing.assert_allclose(jo.to_tensor(cube).softmax().numpy(), special.softmax(cube, 0), 1e-5)
