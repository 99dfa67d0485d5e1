"""Training steps in Programs: ``minimize``, and the optimizers' op types."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxops as jo
import jaxops.nn.functional as F
from jaxops import optimizer, static
from jaxops.errors import JaxopsError
from jaxops.testing import OpTest

pytestmark = pytest.mark.usefixtures("quick_compiles")
X, Y, W = (np.random.default_rng(0).normal(size=s).astype("f") for s in [(8, 3), (8, 2), (3, 2)])
FEED = {"x": X, "y": Y, "rate": np.float32(0.1)}


def loss_of(params, x, y):
    return F.mse_loss(F.linear(x, params["w"], params["b"]), y)


def build(kind, dtype="float32", cast=False, **options):
    main, startup, scope = static.Program(), static.Program(), static.Scope()
    with static.program_guard(main, startup), jo.amp.auto_cast(cast):
        params = {
            "w": static.create_parameter([3, 2], dtype, "w", default_initializer=lambda *_: W),
            "b": static.create_parameter([2], dtype, "b", is_bias=True),
        }
        loss = loss_of(params, static.data("x", [None, 3]), static.data("y", [None, 2]))
        added = static.minimize(loss, kind, static.data("rate", []), **options)
    static.Executor().run(startup, scope=scope)
    return main, scope, added


def train(main, scope, steps, **feed):
    for _ in range(steps):
        static.Executor().run(main, FEED | feed, scope=scope)
    return main.state_dict(scope=scope)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("adagrad", dict(initial_accumulator_value=0.5, grad_clip=optimizer.ClipGradByNorm(0.1))),
        ("adamw", dict(apply_decay_param_fun=lambda n: n == "b", lr_ratio=lambda p: p.ndim)),
        ("lamb", dict(exclude_from_weight_decay_fn=lambda p: p.ndim == 2)),
    ],
)
def test_minimize_takes_the_steps_of_the_pure_op(kind, options):
    got = train(*build(kind, **options)[:2], 3)
    params, op = {"w": W, "b": np.zeros(2, "f")}, getattr(optimizer, kind)
    state, gradient = optimizer.init(op, params, **options), jax.jit(jax.grad(loss_of))
    for _ in range(3):
        params, state = op(params, gradient(params, X, Y), state, 0.1, **options)
    for name in params:
        assert_allclose(got[name], params[name], 1e-5, 1e-6)


def test_a_rebuilt_program_resumes_and_an_overflow_changes_only_the_scale(tmp_path):
    options = dict(cast=True, scaler=jo.amp.GradScaler(init_loss_scaling=256))
    main, scope, added = build(optimizer.adam, **options)
    saved = jax.device_get(train(main, scope, 2))
    assert not np.array_equal(saved["w"], W) and "w.adam.moment1" in saved
    after = train(main, scope, 1, y=Y * 1e6)
    changed = {name for name in saved if not np.array_equal(saved[name], after[name])}
    assert changed == {added.scaler.loss_scaling.name, added.scaler.num_good_steps.name}
    assert after[added.scaler.loss_scaling.name] == 128
    other, other_scope, _ = build(optimizer.adam, **options)
    with static.scope_guard(scope):
        static.save(main, tmp_path / "model")
    with static.scope_guard(other_scope):
        static.load(other, tmp_path / "model")
    jax.tree.map(assert_array_equal, train(other, other_scope, 2), train(main, scope, 2))


def test_master_weights_gather_small_steps_and_follow_a_loaded_parameter():
    main, scope, added = build("sgd", "bfloat16", multi_precision=True)
    loaded = np.full((3, 2), 4, jo.bfloat16)
    scope.var("w").get_tensor().set(loaded, jo.CPUPlace())
    state = train(main, scope, 2, rate=np.float32(1e-5))
    master = state[added.state["master_weight"]["w"].name]
    assert_array_equal(state["w"], loaded, strict=True)
    assert master.dtype == "f" and (master != 4).all() and np.allclose(master, 4, atol=1e-2)


@pytest.mark.parametrize(
    ("kind", "options", "says"),
    [
        ("adamax", {}, "optimizer must be one of"),
        ("sgd", dict(beta1=0.5), "be those of sgd"),
        ("adam", dict(beta1=1.0), "beta1 must be in"),
        ("sgd", dict(grad_clip=1.0), "grad_clip must be"),
        ("sgd", dict(scaler=1024), "scaler must be"),
        ("sgd", dict(parameters=[]), "depend on a trainable parameter"),
    ],
)
def test_minimize_refuses(kind, options, says):
    with pytest.raises(JaxopsError, match=f"^minimize: .*{says}"):
        build(kind, **options)


P, G, A, B = np.random.default_rng(1).uniform(0.5, 1, (4, 2, 3)).astype("f")
RATE, POWERS = (
    np.array([0.1], "f"),
    dict(Beta1Pow=np.array([0.25], "f"), Beta2Pow=np.array([0.5], "f")),
)
FIRST, SECOND = 0.5 * A + 0.5 * G, 0.75 * B + 0.25 * G * G
DIRECTION = FIRST / 0.75 / (np.sqrt(SECOND / 0.5) + 0.01)
MOMENTS, BETAS = dict(Moment1=A, Moment2=B, **POWERS), dict(beta1=0.5, beta2=0.75, epsilon=0.01)
TRUST = np.linalg.norm(P) / np.linalg.norm(DIRECTION + 0.5 * P)
BY_NAME = {
    "sgd": ({"MasterParam": A}, {"multi_precision": True}, {"Param": A - 0.1 * G}),
    "momentum": (
        {"Velocity": A},
        dict(mu=0.5, regularization_method="l2_decay", regularization_coeff=0.2, rescale_grad=2),
        {"Velocity": (V := 0.5 * A + 2 * G + 0.2 * P), "Param": P - 0.1 * V},
    ),
    "adam": (
        MOMENTS | {"Moment2Max": P},
        BETAS,
        dict(Param=P - 0.1 * DIRECTION, Moment2=SECOND, Moment2Max=P, Beta1Pow=np.float32([0.125])),
    ),
    "adamw": (
        MOMENTS | {"Beta1Tensor": np.float32([0.5])},
        BETAS | dict(beta1=0.1, coeff=0.5, with_decay=True, lr_ratio=2.0, use_global_beta_pow=True),
        dict(Param=0.9 * P - 0.2 * DIRECTION, **POWERS),
    ),
    "lamb": (
        MOMENTS,
        BETAS | {"weight_decay": 0.5},
        {"Param": P - 0.1 * TRUST * (DIRECTION + 0.5 * P)},
    ),
    "adagrad": (
        {"Moment": A},
        {"epsilon": 0.5},
        {"Param": P - 0.1 * G / ((A + G * G) ** 0.5 + 0.5)},
    ),
    "rmsprop": (
        {"Moment": A, "MeanSquare": B},
        dict(decay=0.75, momentum=0.5),
        {"MeanSquare": SECOND, "Param": P - 0.5 * A - 0.1 * G / SECOND**0.5},
    ),
}


def check(op_type, inputs, attrs, outputs):
    case = type("Case", (OpTest,), {"op_type": op_type})()
    case.inputs, case.attrs, case.outputs = inputs, attrs, outputs
    case.check_output(check_dygraph=False)


@pytest.mark.parametrize("kind", BY_NAME)
def test_an_optimizer_by_name(kind):
    state, attrs, outputs = BY_NAME[kind]
    inputs = {"Param": P, "Grad": G, "LearningRate": RATE, **state}
    check(kind, inputs, attrs, {f"{slot}Out": value for slot, value in outputs.items()})


def test_clipping_and_loss_scaling_by_name():
    check("clip_by_norm", {"X": P}, {"max_norm": 0.5}, {"Out": 0.5 * P / np.linalg.norm(P)})
    one, scale = np.ones(1, np.int32), np.float32([8])
    inputs = dict(FoundInfinite=one > 0, PrevLossScaling=scale, InGoodSteps=one, InBadSteps=one)
    outputs = dict(LossScaling=scale / 4, OutGoodSteps=0 * one, OutBadSteps=0 * one)
    attrs = dict(incr_every_n_steps=9, decr_every_n_nan_or_inf=2, incr_ratio=2.0, decr_ratio=0.25)
    check(
        "update_loss_scaling",
        {"X": [("x", P)], **inputs},
        attrs,
        {"Out": [("o", 0 * P)], **outputs},
    )


def test_an_operator_updates_a_scope_in_place():
    scope, place = static.Scope(), jo.CPUPlace()
    for name, value in dict(p=P, g=G, v=A, rate=RATE).items():
        scope.var(name).get_tensor().set(value, place)
    slots = dict(Param="p", Grad="g", LearningRate="rate", ParamOut="p", VelocityOut="v")
    static.Operator("momentum", Velocity="v", mu=0.5, **slots).run(scope, place)
    assert_allclose(scope.find_var("p").get_tensor(), P - 0.1 * (0.5 * A + G), 1e-6)
    with pytest.raises(JaxopsError, match="momentum: input slot Velocity must be given"):
        static.Operator("momentum", mu=0.5, **slots).run(scope, place)
