"""Gradients with a planted bug. ``BUGS[name](True)`` has it; ``BUGS[name](False)`` does not."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl

from tests.samples import bf16, draw, f16, f32, f64, lattice, positive

BUGS = {}


def planted(*args):
    def register(build):
        BUGS[build.__name__] = build, args
        return build

    return register


def rule(fn, backward):
    """``fn`` with ``backward(cotangent, *args)`` as its reverse-mode rule."""
    ruled = jax.custom_vjp(lambda *args: fn(*args))
    ruled.defvjp(lambda *args: (fn(*args), args), lambda args, g: backward(g, *args))
    return ruled


def sloped(fn, slope):
    ruled = jax.custom_jvp(fn)
    ruled.defjvps(lambda dx, _, x: dx * slope(x).astype(dx.dtype))
    return ruled


def host(fn, x, *more):
    def call(*arrays):
        return np.asarray(fn(*map(np.asarray, arrays)), x.dtype)

    return jax.pure_callback(call, jax.ShapeDtypeStruct(x.shape, x.dtype), x, *more)


@planted(draw(50))
def factor_1e8_in_float64(bug):
    return sloped(jnp.sinh, lambda x: jnp.cosh(x) * (1 + 1e-8 * bug))


@planted(draw(50, dtype=f32))
def factor_1e5_in_float32(bug):
    return sloped(jnp.sinh, lambda x: jnp.cosh(x) * (1 + 1e-5 * bug))


@planted(draw(20_000))
def factor_1e8_in_a_long_sum(bug):
    return rule(lambda x: jnp.cos(x).sum(), lambda g, x: (-g * jnp.sin(x) * (1 + 1e-8 * bug),))


@planted(draw(3000, dtype=f32))
def factor_1e5_in_a_long_sum(bug):
    return rule(lambda x: jnp.cos(x).sum(), lambda g, x: (-g * jnp.sin(x) * (1 + 1e-5 * bug),))


@planted(draw(16, 24, dtype=f32), draw(24, 8, dtype=f32))
def factor_1e5_in_a_product(bug):
    return rule(jnp.matmul, lambda g, a, b: (g @ b.T, a.T @ g * (1 + 1e-5 * bug)))


@planted(draw(8, 32, dtype=f32))
def factor_1e5_in_softmax(bug):
    def backward(g, x):
        y = jax.nn.softmax(x)
        return (y * (g - (g * y).sum(-1, keepdims=True)) * (1 + 1e-5 * bug),)

    return rule(jax.nn.softmax, backward)


@planted(draw(30_000, dtype=f32))
def one_element_of_a_sum(bug):
    def backward(g, x):
        return ((g * jnp.exp(x)).at[7777].multiply(1 + 0.003 * bug),)

    return rule(lambda x: jnp.exp(x).sum(), backward)


@planted(draw(10_000, dtype=bf16))
def one_element_in_bfloat16(bug):
    def slope(x):
        return (1.13 * jnp.exp(x / 3)).at[4321].multiply(1 - bug)

    return sloped(lambda x: 3.39 * jnp.exp(x / 3), slope)


@planted(draw(200, dtype=f16))
def two_percent_in_float16(bug):
    return sloped(jnp.arctan, lambda x: (1 + 0.02 * bug) / (1 + x * x))


@planted(draw(200, dtype=f32))
def tanh_gelu_slope_for_exact_gelu(bug):
    def slope(x):
        return jax.vmap(jax.grad(lambda x: jax.nn.gelu(x, approximate=bug)))(x)

    return sloped(lambda x: jax.nn.gelu(x, approximate=False), slope)


@planted(draw(60), draw(60))
def faint_term_beside_a_large_one(bug):
    return rule(
        lambda a, b: jnp.sin(a) + 1e-7 * b * b,
        lambda g, a, b: (g * jnp.cos(a), g * b * (1e-7 if bug else 2e-7)),
    )


@planted(10 ** draw(100, low=-9, high=0))
def wrong_only_on_the_small_slopes(bug):
    return sloped(jnp.log, lambda x: jnp.where(x > 0.05, 1 + 0.001 * bug, 1) / x)


@planted(np.append(draw(40), 1e-13))
def wrong_at_one_tiny_input(bug):
    def backward(g, x):
        return (g * jnp.where(bug & (abs(x) < 1e-12), 0, jnp.cos(x)),)

    return rule(lambda x: jnp.sin(x).sum(), backward)


@planted(np.append(draw(40), 0.0))
def special_case_at_zero(bug):
    def fn(x):
        ratio = jnp.expm1(x) / jnp.where(x == 0, 1, x)
        return jnp.where(x == 0, 1 + (0 if bug else x / 2), ratio)

    return fn


@planted(lattice(12, 9))
def every_tie_takes_the_gradient(bug):
    def backward(g, x):
        wins = x == x.max(-1, keepdims=True)
        return (g[:, None] * wins / (1 if bug else wins.sum(-1, keepdims=True)),)

    return rule(lambda x: x.max(-1), backward)


@planted(lattice(80, dtype=f32), lattice(80, dtype=f32))
def no_tie_takes_the_gradient(bug):
    return rule(jnp.maximum, lambda g, a, b: (g * (a > b), g * (b > a if bug else b >= a)))


@planted(lattice(150))
def kink_slope_inside_a_weighted_sum(bug):
    relu = sloped(jax.nn.relu, lambda x: jnp.where(x == 0, 1.3 if bug else 0.4, x > 0))
    return lambda x: relu(x) @ jnp.cos(jnp.arange(150.0))


@planted(lattice(150, dtype=f32))
def slope_beside_kinks_inside_a_sum(bug):
    magnitude = sloped(jnp.abs, lambda x: jnp.sign(x) * jnp.where(x < -1, 1 + 0.01 * bug, 1))
    return lambda x: magnitude(x).sum()


@planted(np.where(np.arange(5000) == 1234, 0, draw(5000)))
def one_wrong_kink(bug):
    return sloped(jnp.abs, lambda x: jnp.where(x == 0, 2.0 if bug else 1.0, jnp.sign(x)))


@planted(lattice(60))
def sort_with_the_inverse_permutation(bug):
    def backward(g, x):
        order = jnp.argsort(x)
        return (g[order if bug else jnp.argsort(order)],)

    return rule(jnp.sort, backward)


@planted(np.vstack([draw(3, 4), np.zeros(4)]))
def nan_at_a_zero_vector(bug):
    def fn(x):
        square = (x * x).sum(-1)
        return jnp.where(
            square > 0, jnp.sqrt(square if bug else jnp.where(square > 0, square, 1)), 0
        )

    return fn


@planted(np.append(draw(20), 0.0))
def infinite_where_the_slope_is_finite(bug):
    return sloped(jnp.sin, lambda x: jnp.cos(x) / jnp.where(bug & (x == 0), 0, 1))


@planted(np.where(np.tri(6), draw(6, 6), -np.inf))
def wrong_beside_infinite_inputs(bug):
    def backward(g, x):
        y = jax.nn.softmax(x)
        return (y * (g - (g if bug else g * y).sum(-1, keepdims=True)),)

    return rule(jax.nn.softmax, backward)


@planted(draw(80, dtype=f32))
def backward_rounds_to_half(bug):
    return rule(
        jnp.sin, lambda g, x: ((g * jnp.cos(x)).astype(f16 if bug else f32).astype(x.dtype),)
    )


@planted(draw(80))
def backward_rounds_to_single(bug):
    return rule(
        jnp.sin, lambda g, x: ((g * jnp.cos(x)).astype(f32 if bug else f64).astype(x.dtype),)
    )


@planted(draw(40, low=90, high=120, dtype=f32))
def overflow_to_nan(bug):
    return sloped(
        jax.nn.softplus, lambda x: jnp.exp(x) / (1 + jnp.exp(x)) if bug else lax.logistic(x)
    )


@planted(draw(40, low=300, high=900, dtype=f16))
def overflow_to_zero_in_float16(bug):
    return sloped(
        lambda x: jnp.hypot(x, 1), lambda x: x / (jnp.sqrt(x * x + 1) if bug else jnp.hypot(x, 1))
    )


@planted((draw(64) + 2000).astype(f32))
def one_pass_variance_in_backward(bug):
    def backward(g, x):
        variance = (x * x).mean() - x.mean() ** 2 if bug else x.var()
        return (g * (x - x.mean()) / (x.size * jnp.sqrt(variance)),)

    return rule(jnp.std, backward)


@planted(draw(50, dtype=f16))
def rule_branches_on_dtype(bug):
    return sloped(jnp.square, lambda x: x if bug and x.dtype == f16 else 2 * x)


@planted(draw(1, 2, 40, dtype=f32))
def pinned_weights(bug):
    weights = jnp.asarray(draw(3, 2, 5, dtype=f32))
    tanh = sloped(jnp.tanh, lambda x: (1 + 1e-4 * bug) / jnp.cosh(x) ** 2)
    return lambda x: tanh(jax.nn.relu(lax.conv(x, weights, (1,), "SAME")) / 2)


@planted(draw(12, 5, dtype=f32))
def pinned_scan_carry(bug):
    sin = sloped(jnp.sin, lambda x: jnp.cos(x) * (1 + 1e-4 * bug))
    return lambda xs: lax.scan(lambda h, x: (sin(h + x),) * 2, jnp.zeros(5, f32), xs)[1]


@planted(draw(100, dtype=f32))
def bfloat16_inside(bug):
    return sloped(
        lambda x: jnp.tanh(x.astype(bf16)).astype(f32), lambda x: (1 + 0.1 * bug) / jnp.cosh(x) ** 2
    )


@planted(draw(30, dtype=f32))
def python_control_flow(bug):
    cube = sloped(lambda x: x**3, lambda x: (3.001 if bug else 3) * x * x)
    return lambda x: cube(x) if x.sum() < 100 else x


@planted(draw(30))
def numpy_without_a_callback(bug):
    return rule(
        lambda x: jnp.asarray(np.tanh(x)),
        lambda g, x: (jnp.asarray(np.asarray(g) / np.cosh(x) ** (2 - bug)),),
    )


@planted(draw(60))
def float32_hidden_in_a_callback(bug):
    def fn(x):
        return x + host(lambda v: np.exp(v.astype(f32)), x)

    return sloped(fn, lambda x: 1 + jnp.exp(x) * (1 + 0.01 * bug))


@planted(draw(60))
def float32_hidden_in_a_summed_callback(bug):
    exp = sloped(
        lambda x: host(lambda v: np.exp(v.astype(f32)), x), lambda x: jnp.exp(x) * (1 + 0.02 * bug)
    )
    return lambda x: exp(x).sum()


@planted(draw(60, dtype=f32))
def float16_hidden_in_a_callback(bug):
    return sloped(
        lambda x: host(lambda v: np.sin(v.astype(f16)), x), lambda x: jnp.cos(x) * (1 - 2 * bug)
    )


@planted(draw(300_000, dtype=f32))
def large_callback(bug):
    return rule(lambda x: host(np.sin, x), lambda g, x: (g * host(np.cos, x) * (1 + 1e-5 * bug),))


@planted(draw(8, 16, dtype=f32))
def kernel_pinned_to_float32(bug):
    def launch(fn, x):
        def kernel(x_ref, y_ref):
            y_ref[...] = fn(x_ref[...])

        out = jax.ShapeDtypeStruct(x.shape, f32)
        return pl.pallas_call(kernel, out_shape=out, interpret=True)(x.astype(f32))

    return rule(
        lambda x: launch(jnp.sin, x),
        lambda g, x: (g * launch(lambda x: jnp.cos(x * (1 + 0.005 * bug)), x),),
    )


@planted(draw(20, low=-0.8, high=0.8, dtype=f32))
def fixed_point_with_a_loose_stop(bug):
    def solve(a):
        def step(y):
            return 0.7 * jnp.cos(y) + a

        return lax.while_loop(lambda y: abs(step(y) - y).max() > 2e-6, step, a)

    return rule(solve, lambda g, a: (g / (1 + (0.68 if bug else 0.7) * jnp.sin(solve(a))),))


@planted(draw(100, dtype=f32))
def mask_drawn_again(bug):
    def mask(seed, x):
        return jax.random.uniform(jax.random.key(seed), x.shape, x.dtype) > 0.3

    return sloped(lambda x: x * mask(0, x), lambda x: mask(int(bug), x))


@planted(4 * draw(100, dtype=f32))
def straight_through_rounding(bug):
    return sloped(lambda x: jnp.round(x * 64) / 64, lambda x: jnp.full_like(x, bug))


@planted(draw(40))
def negative_cotangents_dropped(bug):
    return rule(jnp.exp, lambda g, x: ((jnp.maximum(g, 0) if bug else g) * jnp.exp(x),))


@planted(draw(40))
def large_cotangents_clipped(bug):
    return rule(jnp.exp, lambda g, x: ((jnp.clip(g, -1e4, 1e4) if bug else g) * jnp.exp(x),))


@planted(draw(40))
def only_the_largest_cotangent_kept(bug):
    return rule(jnp.exp, lambda g, x: (g * (abs(g) >= bug * abs(g).max()) * jnp.exp(x),))


@planted(draw(20, dtype=np.complex64))
def conjugated_holomorphic_rule(bug):
    return rule(jnp.sin, lambda g, z: (g * jnp.cos(z.conj() if bug else z),))


@planted(draw(10, 6, dtype=f32))
def zero_gradient_given_a_slope(bug):
    return rule(lambda x: jax.nn.softmax(x).sum(-1), lambda g, x: (g[:, None] * 1e-3 * bug * x,))


@planted(draw(50))
def under_a_huge_offset(bug):
    return sloped(lambda x: 1e9 + jnp.sin(x), lambda x: jnp.cos(x) * (1 + 0.01 * bug))


@planted(draw(50, dtype=f32))
def under_an_offset_in_float32(bug):
    return sloped(lambda x: 1e7 + jnp.sin(x), lambda x: jnp.cos(x) * (1 + 0.001 * bug))


@planted(draw(50))
def high_frequency_ripple(bug):
    return sloped(
        lambda x: x + 1e-7 * jnp.sin(1e5 * x), lambda x: 1 + (1 - bug) * 0.01 * jnp.cos(1e5 * x)
    )


@planted(1e-30 * positive(50))
def minute_inputs(bug):
    return sloped(jnp.sqrt, lambda x: 0.5 / jnp.sqrt(x + 1e-34 * bug))


@planted(draw(5, 5) + 4 * np.eye(5))
def inverse_without_transposes(bug):
    def backward(g, a):
        inverse = jnp.linalg.inv(a if bug else a.T)
        return (-inverse @ g @ inverse,)

    return rule(jnp.linalg.inv, backward)


@planted(draw(64, 32, dtype=bf16), draw(32, 64, dtype=bf16) / 4)
def leak_in_a_bfloat16_network(bug):
    relu = sloped(jax.nn.relu, lambda x: jnp.where(x > 0, 1, 0.2 * bug))
    return lambda x, w: (relu(x @ w) @ w.T).mean(0)


@planted(draw(4, dtype=bf16))
def sum_kept_in_half_precision(bug):
    def backward(g, x):
        wide = g if bug else g.astype(f32)
        return (
            lax.scan(lambda total, row: (total + row, None), 0 * wide[0], wide)[0].astype(x.dtype),
        )

    return rule(lambda x: jnp.broadcast_to(x, (5000, 4)), backward)


@planted(draw(50, low=400, high=600))
def outputs_whose_squares_overflow(bug):
    return sloped(jnp.exp, lambda x: jnp.exp(x) * (1 + 0.001 * bug))


@planted(draw(50))
def faint_and_fast(bug):
    return sloped(
        lambda x: 1e-16 * jnp.sin(300 * x), lambda x: 3e-14 * jnp.cos(300 * x) * (1 + 0.01 * bug)
    )
