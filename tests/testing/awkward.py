"""Right gradients that are hard to confirm."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

from tests.samples import bf16, draw, f16, f32, lattice, positive
from tests.testing.planted import host, rule, sloped


def normalised(x):
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def normalised_backward(g, x):
    y, n = normalised(x), x.shape[-1]
    inner = n * g - g.sum(-1, keepdims=True) - y * (g * y).sum(-1, keepdims=True)
    return (inner * (1 / n) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5),)


def gelu(x):
    return 0.5 * x * (1 + lax.erf(x * 0.7071067811865476))


def gelu_slope(x):
    return 0.5 * (1 + lax.erf(x / 2**0.5)) + x * 0.3989422804014327 * jnp.exp(-x * x / 2)


def network(x, w1, w2):
    return jax.nn.log_softmax(jax.nn.relu(normalised(x @ w1)) @ w2)[:, 0].mean()


def pooled(x):
    return lax.reduce_window(x, -np.inf, lax.max, (3, 3), (2, 2), "SAME")


def halved_until_small(x):
    while jnp.abs(x).max() > 0.7:
        x = jnp.sin(x) / 2
    return x


def branching_with_pinned_weights(x):
    y = lax.conv(x, jnp.full((2, 1, 3), 0.4, f32), (1,), "SAME")
    return jnp.tanh(y) if y.sum() < 1e3 else y


def refuses_negatives(x):
    if (np.asarray(lax.stop_gradient(x)) < 0).any():
        raise ValueError("negative")
    return x**2.5


def with_dtype(name, fn, *args, dtypes=(bf16, f16, f32, np.float64)):
    return {f"{name}_{np.dtype(d)}": (fn, *(a.astype(d) for a in args)) for d in dtypes}


spd = draw(6, 6) @ draw(6, 6).T
spd = spd @ spd.T + np.eye(6)
WIDE = (f32, np.float64)

AWKWARD = {
    **with_dtype("gelu_rule", sloped(gelu, gelu_slope), 2 * draw(2000)),
    **with_dtype("norm_rule", rule(normalised, normalised_backward), draw(6, 37)),
    **with_dtype(
        "zero_sum", lambda x: rule(normalised, normalised_backward)(x).sum(-1), draw(6, 37)
    ),
    **with_dtype("network", network, draw(32, 16), draw(16, 48), draw(48, 5) / 4),
    **with_dtype("saturated", lambda x: (jnp.tanh(x), lax.logistic(x)), 12 * draw(300)),
    **with_dtype("all_saturated", lax.logistic, draw(50, low=9, high=14)),
    **with_dtype(
        "naive_rule", sloped(jax.nn.log_sigmoid, lambda x: 1 - lax.logistic(x)), 12 * draw(300)
    ),
    **with_dtype("pool_of_products", lambda a, b: pooled(a @ b), draw(12, 6), draw(6, 12)),
    **with_dtype("pool_ties", pooled, lattice(9, 9)),
    **with_dtype("cumulative", lambda x: (jnp.cumsum(x), jnp.cumprod(1 + x / 50)), draw(400)),
    **with_dtype("far_from_zero", normalised, draw(4, 30) + 1000, dtypes=WIDE),
    **with_dtype("unused_bias", lambda x, b: normalised(x + b), draw(5, 9), draw(5, 1)),
    **with_dtype("frequent_id", lambda t: t[np.zeros(3000, int)], draw(3, 2), dtypes=WIDE),
    **with_dtype("solve", jnp.linalg.solve, spd, draw(6, 2), dtypes=WIDE),
    **with_dtype(
        "factors", lambda a: (jnp.linalg.cholesky(a), jnp.linalg.eigvalsh(a)), spd, dtypes=WIDE
    ),
    **with_dtype("singular_values", jnp.linalg.svdvals, draw(5, 4), dtypes=WIDE),
    **with_dtype(
        "special",
        lambda x: (special.gammaln(x), special.digamma(x), special.i0e(x)),
        4 * positive(40),
        dtypes=WIDE,
    ),
    **with_dtype("quantiles", special.ndtri, 10 ** draw(40, low=-12, high=-0.1), dtypes=WIDE),
    **with_dtype(
        "cancelling",
        lambda x: (jnp.log(1 + x), 1 - jnp.cos(x)),
        10 ** draw(80, low=-12, high=0),
        dtypes=WIDE,
    ),
    **with_dtype("steep", jnp.exp, 25 * draw(100).clip(-3, 3), dtypes=WIDE),
    **with_dtype("poles", lambda x: (jnp.tan(9 * x), 1 / x), draw(500), dtypes=WIDE),
    "hidden_offset": (lambda x: (1e9 + jnp.sin(x)) - 1e9, draw(60)),
    "summed_cancellation": (lambda x: jnp.log(1 + x).sum(), 1e-6 * positive(500)),
    "summed_logs": (lambda x: jnp.log(x).sum(), 10 ** draw(200, low=-10, high=6)),
    "huge_angles": (jnp.sin, 1e7 * draw(50)),
    "power_of_two_period": (lambda x: jnp.sin(2 * np.pi * 4096 * x), draw(50)),
    "stairs": (lambda x: (jnp.floor(10 * x), jnp.sign(x), x % 1), draw(100)),
    "on_the_stairs": (lambda x: (jnp.floor(x), jnp.sign(x), x % 1, x * (x > 1)), lattice(100)),
    "sum_with_jumps": (lambda x: (x * jnp.floor(x)).sum(), lattice(50)),
    "root_of_zero": (jnp.sqrt, np.append(positive(30), 0)),
    "edge_of_domain": (lambda x: x**2.5, np.append(positive(30), 0)),
    "ends_of_arccos": (jnp.arccos, np.linspace(-1, 1, 21)),
    "log_of_zero": (jnp.log, np.append(positive(30), 0)),
    "masked_log_softmax": (jax.nn.log_softmax, np.where(np.tri(7), draw(7, 7), -np.inf)),
    "large_mask": (jax.nn.softmax, np.where(np.tri(7), draw(7, 7), -1e30).astype(f32)),
    "missing_values": (jnp.nansum, np.where(np.arange(30) % 7, draw(30), np.nan)),
    "all_on_kinks": (lambda x: (jax.nn.relu(x), jnp.abs(x).sum()), np.zeros(300)),
    "all_tied": (lambda x: (jnp.sort(x), jnp.median(x), lax.top_k(x, 5)[0]), np.ones(101)),
    "descending_ties": (lambda x: jnp.sort(x, descending=True), lattice(300)),
    "shuffled_ties": (lambda x: jnp.sort(x[np.argsort(np.sin(np.arange(200)))]), lattice(200)),
    "running_maximum": (lax.cummax, lattice(40)),
    "range_of_ties": (lambda x: x.max(-1) - x.min(-1), lattice(30, 4)),
    "median_of_ties": (lambda x: jnp.median(x, -1), lattice(60, 5)),
    "network_on_kinks": (
        lambda x, a, b: jax.nn.relu(x @ a) @ b,
        lattice(12, 3),
        lattice(3, 40),
        lattice(40, 3),
    ),
    "total_variation": (lambda x: jnp.abs(jnp.diff(x)).sum(), lattice(200)),
    "cone": (
        rule(jnp.linalg.norm, lambda g, x: (g * jnp.nan_to_num(x / jnp.linalg.norm(x)),)),
        np.zeros(6),
    ),
    "modulus_at_zero": (jnp.abs, np.array([0, 1j, 2 - 1j])),
    "curvature_jump": (lambda x: (jax.nn.relu(x) ** 2, jax.nn.elu(x)), lattice(60)),
    "near_ties": (jnp.sort, 1 + 1e-10 * draw(50)),
    "near_kinks_in_a_sum": (
        lambda x: jnp.abs(x).sum(),
        np.sign(draw(300)) * 10 ** draw(300, low=-14, high=0),
    ),
    "guarded_zero_row": (
        lambda x: x / (jnp.abs(x).sum(-1, keepdims=True) + jnp.finfo(x.dtype).eps),
        np.vstack([draw(3, 4), np.zeros(4)]).astype(f32),
    ),
    "python_loop": (halved_until_small, 3 * draw(20, dtype=f32)),
    "python_and_pinned": (branching_with_pinned_weights, draw(1, 1, 30, dtype=f32)),
    "raises_outside_its_domain": (refuses_negatives, np.append(positive(10), 0)),
    "callback_with_stairs": (sloped(lambda x: host(np.floor, x), jnp.zeros_like), 3 * draw(50)),
    "callback_with_kinks": (sloped(lambda x: host(np.abs, x), jnp.sign), lattice(50)),
    "mixed_dtypes": (
        lambda a, b, c: a * b + c.sum(),
        draw(9, dtype=f16),
        draw(9, dtype=f32),
        draw(4, dtype=bf16),
    ),
    "eight_bits": (lambda x: x * x, draw(30, low=1, high=3).astype(jnp.float8_e4m3fn)),
    "python_numbers": (lambda x, scale, n: (scale * x) ** n, draw(5, dtype=f32), 0.3, 3),
    "constant": (lambda x: jnp.ones(3) * 1e12, draw(4)),
    "exponent_bits": (
        lambda x: (jnp.frexp(x)[0], jnp.copysign(x, -x), jnp.ldexp(x, 3)),
        draw(30, dtype=f32),
    ),
    "checkpointed_cond": (
        jax.checkpoint(lambda x: lax.cond(x[0] > 0, jnp.sin, jnp.cos, x)),
        draw(9, dtype=f32),
    ),
}
