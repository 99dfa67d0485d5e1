"""Optimizers and loss scaling follow Paddle's for 100 steps, some of which overflow."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxops as jo
from tests.parity.oracle import paddle

SHAPES = {"w": (4, 3), "b": (3,)}
OVERFLOWS = {3: np.inf, 4: np.nan, 5: -np.inf, 41: np.nan, 70: np.inf, 71: np.inf, 99: np.nan}
SCHEDULE = dict(incr_every_n_steps=7, decr_every_n_nan_or_inf=2, incr_ratio=3.0, decr_ratio=0.25)
CLASSES = dict(
    sgd="SGD", momentum="Momentum", adam="Adam", adamw="AdamW", adagrad="Adagrad",
    rmsprop="RMSProp", lamb="Lamb",
)  # fmt: skip
CASES = [
    *((kind, {}) for kind in CLASSES),
    ("sgd", dict(weight_decay=0.1, grad_clip=("ClipGradByValue", 0.5, -0.2))),
    ("momentum", dict(momentum=0.7, use_nesterov=True, weight_decay=0.1)),
    ("momentum", dict(weight_decay=0.1, grad_clip=("ClipGradByNorm", 2.0))),
    ("adam", dict(beta1=0.5, beta2=0.8, epsilon=0.1, weight_decay=0.1, amsgrad=True)),
    ("adamw", dict(weight_decay=0.3, amsgrad=True, grad_clip=("ClipGradByGlobalNorm", 3.5))),
    ("adamw", dict(weight_decay=0.3, apply_decay_param_fun=lambda name: name.endswith("w"))),
    ("adagrad", dict(epsilon=0.1, initial_accumulator_value=2.0, weight_decay=0.1)),
    ("rmsprop", dict(rho=0.8, epsilon=0.1, momentum=0.5, centered=True, weight_decay=0.1)),
    ("lamb", dict(beta1=0.5, epsilon=0.1, exclude_from_weight_decay_fn=lambda p: p.ndim == 1)),
    ("lamb", dict(lamb_weight_decay=0.0, always_adapt=True)),
]


def with_clip(options, module):
    name, *bounds = options.get("grad_clip", (None,))
    return options | ({"grad_clip": getattr(module, name)(*bounds)} if name else {})


@pytest.mark.parametrize(("kind", "options"), CASES, ids=[f"{k}-{'-'.join(o)}" for k, o in CASES])
def test_an_optimizer_under_a_scaler(kind, options):
    rng = np.random.default_rng(0)
    params = {name: rng.normal(size=shape).astype("f") for name, shape in SHAPES.items()}
    theirs = {name: paddle.create_parameter(x.shape, "float32") for name, x in params.items()}
    for name, parameter in theirs.items():
        parameter.set_value(params[name])
        parameter.name += name
    reference = getattr(paddle.optimizer, CLASSES[kind])(
        0.1, parameters=list(theirs.values()), **with_clip(options, paddle.nn)
    )
    # Paddle turns its scaler off on CPU, so the test runs the scaler's two ops itself.
    scale, good, bad = paddle.full([1], 64.0), *(paddle.zeros([1], "int32") for _ in "gb")
    optimizer, options = getattr(jo.optimizer, kind), with_clip(options, jo.optimizer)
    scaler = jo.amp.GradScaler(init_loss_scaling=64.0, **SCHEDULE)
    state = jo.optimizer.init(optimizer, params, **options)

    @jax.jit
    def step(params, grads, state, scaler, rate):
        return scaler.step(optimizer, params, grads, state, learning_rate=rate, **options)

    for number in range(100):
        rate = 0.05 * 0.98**number
        grads = {n: (rng.normal(size=s) * scale.item()).astype("f") for n, s in SHAPES.items()}
        grads["b"][1] = OVERFLOWS.get(number, grads["b"][1])
        params, state, scaler = step(params, grads, state, scaler, rate)
        unscaled, found = paddle._C_ops.check_finite_and_unscale_(
            [paddle.to_tensor(g) for g in grads.values()], scale
        )
        paddle._C_ops.update_loss_scaling_(unscaled, found, scale, good, bad, 7, 2, 3, 0.25, False)
        if not found:
            for parameter, grad in zip(theirs.values(), unscaled, strict=True):
                parameter.grad = grad
            reference.set_lr(rate)
            reference.step()
        assert [x.item() for x in jax.tree.leaves(scaler)] == [x.item() for x in (scale, good, bad)]
        for name, parameter in theirs.items():
            assert_allclose(params[name], parameter.numpy(), 2e-5, 2e-5, err_msg=f"step {number}")


@pytest.mark.parametrize(("first", "chance"), [(4.0, 0.7), (1e37, 0.03)], ids=["floor", "ceiling"])
def test_update_loss_scaling_at_its_limits(first, chance):
    rng = np.random.default_rng(1)
    ours = [np.array([first], "f"), np.zeros(1, "i"), np.zeros(1, "i")]
    theirs, scales = [paddle.to_tensor(x) for x in ours], []
    for number in range(100):
        found, frozen, x = rng.random(1) < chance, 30 <= number < 40, rng.random(3, "f")
        (got,), *ours = jo.amp.update_loss_scaling([x], found, *ours, 7, 2, 3.0, 0.25, frozen)
        x, found = paddle.to_tensor(x), paddle.to_tensor(found)
        paddle._C_ops.update_loss_scaling_([x], found, *theirs, 7, 2, 3.0, 0.25, frozen)
        for a, b in zip([got, *ours], [x, *theirs], strict=True):
            assert_array_equal(a, b.numpy(), strict=True)
        scales.append(ours[0].item())
    assert min(scales) == 1 or max(scales) * 3 > float(np.finfo("f").max)
