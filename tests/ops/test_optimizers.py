import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxops as jo
from jaxops import optimizer as opt
from tests.ops.table import Refusal, Row, run
from tests.samples import bf16, draw, f16, f32

pytestmark = pytest.mark.usefixtures("quick_compiles")
P, G, A, B = draw(4), draw(4), draw(4), np.abs(draw(4)) + 2
POWERS = {"beta1_pow": np.array(0.25), "beta2_pow": np.array(0.5)}
MOMENTS, BETAS = {"moment1": A, "moment2": B, **POWERS}, dict(beta1=0.5, beta2=0.75, epsilon=0.125)
norm = np.linalg.norm


def adam(g, s):
    first, second = (s["moment1"] + g) / 2, 0.75 * s["moment2"] + g * g / 4
    state = dict(moment1=first, moment2=second, beta1_pow=0.125, beta2_pow=0.375)
    if "moment2_max" in s:
        state["moment2_max"] = second = np.maximum(second, s["moment2_max"])
    return first / 0.75 / (np.sqrt(second / 0.5) + 0.125), state


def adam_reference(p, g, s, rate):
    direction, state = adam(g + p / 2, s)
    return p - rate * direction, state


def adamw_reference(p, g, s, rate):
    direction, state = adam(g, s)
    return p * (1 - rate * 0.01) - rate * direction, state


def lamb_reference(p, g, s, rate):
    direction, state = adam(g, s)
    direction = direction + 0.01 * p
    return p - rate * norm(p) * direction / norm(direction), state


def momentum_reference(p, g, s, rate):
    velocity = 0.9 * s["velocity"] + 2 * g
    return p - rate * (2 * g + 0.9 * velocity), {"velocity": velocity}


def adagrad_reference(p, g, s, rate):
    total = s["moment"] + g * g
    return p - rate * g / (np.sqrt(total) + 1e-6), {"moment": total}


def rmsprop_reference(p, g, s, rate):
    square, mean = 0.95 * s["mean_square"] + 0.05 * g * g, 0.95 * s["mean_grad"] + 0.05 * g
    step = s["momentum"] / 2 + rate * g / np.sqrt(square - mean**2 + 1e-6)
    return p - step, dict(mean_square=square, mean_grad=mean, momentum=step)


def step_row(op, state, ref, **options):
    return Row(op, P, G, state, 0.25, ref=ref, **options).quick()


ROWS = [
    Row(opt.sgd, [P], [G], {}, 0.25, 0.5, ref=lambda p, g, *_: p[0] * 0.875 - g[0] / 4).quick(),
    step_row(opt.momentum, {"velocity": A}, momentum_reference, use_nesterov=True, rescale_grad=2),
    step_row(
        opt.adam,
        MOMENTS | {"moment2_max": B * [0, 2, 0, 2]},
        adam_reference,
        weight_decay=0.5,
        amsgrad=True,
        **BETAS,
    ),
    step_row(opt.adamw, MOMENTS, adamw_reference, **BETAS),
    step_row(opt.lamb, MOMENTS, lamb_reference, **BETAS),
    step_row(opt.adagrad, {"moment": B}, adagrad_reference),
    step_row(
        opt.rmsprop,
        dict(mean_square=B, mean_grad=A / 4, momentum=A),
        rmsprop_reference,
        momentum=0.5,
        centered=True,
    ),
    Row(opt.clip_by_value, [P], 0.5, ref=lambda gs, top: [gs[0].clip(-top, top)]).quick(),
    Row(opt.clip_by_norm, [B, B / 99], 1.0, ref=lambda g, _: [g[0] / norm(g[0]), g[1]]).quick(),
    Row(opt.clip_by_global_norm, [B, P], 1.0, ref=lambda g, _: list(g / norm(g))).quick(),
    Refusal(opt.sgd, {"w": 1.0}, {"b": 1.0}, says="grads must have the structure of params"),
    Refusal(opt.sgd, [1.0], [np.ones(2, f32)], says=r"grads\[0\] must have shape \[\]"),
    Refusal(opt.sgd, [1], [1.0], says=r"params\[0\] must have a floating-point dtype"),
    Refusal(opt.sgd, 1.0, 1.0, None, np.ones(2, f32), says="learning_rate must be one number"),
    Refusal(opt.sgd, 1.0, 1.0, grad_clip=1.0, says="grad_clip must be a ClipGradByValue"),
    Refusal(opt.sgd, 1.0, 1.0, {}, multi_precision=True, says="give init the same options"),
    Refusal(opt.adam, 1.0, 1.0, beta2=1.0, says=r"beta2 must be in \[0, 1\)"),
    Refusal(opt.clip_by_value, 1.0, 1.0, 2.0, says="min must be at most max"),
    Refusal(opt.clip_by_global_norm, 1.0, -1.0, says="clip_norm must be at least 0"),
]
test_row = run(ROWS)


@pytest.mark.parametrize("dtype", [f16, bf16])
def test_master_weights_gather_steps_that_half_precision_would_lose(dtype):
    params = {"w": jnp.ones(2, dtype), "b": jnp.ones(2)}
    state = opt.init(opt.momentum, params, multi_precision=True)
    assert state["master_weight"]["b"] is None and state["velocity"]["w"].dtype == f32

    def step(carry, _):
        step = opt.momentum(carry[0], params, carry[1], 2.0**-13, 0, multi_precision=True)
        return tuple(step), None

    (updated, _), _ = jax.lax.scan(step, (params, state), length=1024)
    assert updated["w"].dtype == dtype and updated["w"].tolist() == [0.875, 0.875]


def test_a_leaf_without_a_gradient_is_left_alone_and_rates_may_differ_by_branch():
    params = {"body": [1.0, 1.0, 7], "head": jo.to_tensor(1.0), "absent": None}
    grads = {"body": [1.0, None, None], "head": 1.0, "absent": None}
    new, state = opt.adamw(params, grads, None, {"body": 0.5, "head": 0.25, "absent": 0.0})
    assert isinstance(new["head"], jo.Tensor) and state["moment1"]["body"][2] is None
    assert_allclose(jax.tree.leaves(new), [0.495, 1, 7, 0.7475], 1e-6)


def test_new_hyperparameters_compile_nothing(caplog):
    def step(number):
        clip = opt.ClipGradByGlobalNorm(number)
        return opt.adamw(1.0, 2.0, None, number, number, number, number, number, grad_clip=clip)

    first = step(0.5).params
    with jax.log_compiles():
        second = step(0.25).params
    assert not caplog.records and first != second


def test_a_step_can_be_differentiated_in_its_learning_rate():
    slope = jax.grad(lambda rate: opt.adam(1.0, -2.0, None, rate).params)(0.1)
    assert_allclose(slope, 1, 1e-5)


def test_centered_rmsprop_survives_a_steady_gradient():
    grads = jnp.linspace(10, 100, 64)
    state = dict(mean_grad=grads, mean_square=grads * grads * (1 - 2**-22), momentum=0 * grads)
    assert np.isfinite(opt.rmsprop(grads, grads, state, 1e-3, centered=True).params).all()


def test_norms_at_the_edges():
    clip = functools.partial(opt.clip_by_global_norm, clip_norm=5.0)
    assert_allclose(clip(f32([3e30, 4e30])), [3, 4], 1e-6)
    assert_array_equal(clip(f16([30_000, 40_000])), f16([3, 4]), strict=True)
    assert np.isnan(clip(f32([np.nan, 1]))).all()
    assert jax.grad(clip)(0.0) == 1
