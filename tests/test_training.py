"""Whole training steps: the scaler, Optax, Flax NNX, Equinox and the language model."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxops as jo
import jaxops.nn.functional as F
from jaxops import amp, optimizer
from jaxops.errors import JaxopsError

pytestmark = pytest.mark.usefixtures("quick_compiles")
X = np.random.default_rng(0).normal(size=(32, 4)).astype("f")
LABELS = (X[:, 0] * X[:, 1] > 0).astype(np.int32)


def bits(tree):
    return [np.asarray(x).tobytes() for x in jax.tree.leaves(tree)]


def test_a_scaler_in_a_scan_skips_overflows_and_adjusts_its_scale():
    def step(carry, grad):
        params, state, scaler = carry
        carry = scaler.step(optimizer.adam, params, {"w": scaler.scale(grad)}, state)
        return carry, carry

    params = {"w": jnp.array(1.0)}
    first = params, optimizer.init(optimizer.adam, params), amp.GradScaler(incr_every_n_steps=2)
    _, (*kept, scalers) = jax.lax.scan(step, first, jnp.array([1, jnp.nan, 1e38, 1, 1]))
    assert (scalers.loss_scaling / 65536).tolist() == [1, 0.5, 0.25, 0.25, 0.5]
    assert all(bits(x[0]) == bits(x[2]) != bits(x[3]) for x in jax.tree.leaves(kept))
    assert_allclose(kept[0]["w"][-1], 0.997, 1e-6)


def test_float16_gradients_neither_underflow_nor_overflow_unnoticed_on_unscaling():
    zero = jnp.zeros((), "float16")
    tiny, *_ = amp.GradScaler().step(optimizer.sgd, zero, zero + 2**-12, {}, learning_rate=2.0**20)
    assert tiny == -(2**-8)
    scaler = amp.GradScaler(init_loss_scaling=0.5)
    assert scaler.step(optimizer.sgd, zero, zero + 60_000, {}, learning_rate=1.0)[0] == 0
    skipped, _, after = scaler.step(optimizer.sgd, zero, zero + 1, {}, skip_update=True)
    assert skipped == 0 and after.num_good_steps == 1


def test_decorate_leaves_out_a_module_that_is_given_itself():
    model = [{"w": jnp.ones(1)}, {"w": jnp.ones(1)}]
    for excluded, first in [(None, "float16"), (model[0], "float32"), ([model[0]], "float32")]:
        cast = amp.decorate(model, level="O2", excluded_layers=excluded)
        assert [layer["w"].dtype.name for layer in cast] == [first, "float16"]


def test_one_devices_overflow_reaches_all():
    def step(grad):
        return amp.GradScaler().step(optimizer.sgd, 1.0, grad, {}, axis_name="devices")

    params, _, scaler = jax.vmap(step, axis_name="devices")(jnp.array([1e6, jnp.inf]))
    assert params.tolist() == [1, 1] and scaler.loss_scaling.tolist() == [32768, 32768]


def test_a_scaler_that_is_off_or_static():
    off, static = amp.GradScaler(False), amp.GradScaler(use_dynamic_loss_scaling=False)
    assert off.scale(3.0) == 3 and not off.unscale(jnp.inf)[1]
    assert static.update(jo.to_tensor(True)).loss_scaling == 65536


@pytest.mark.parametrize(
    "options", [{"init_loss_scaling": 0}, {"incr_ratio": 0.5}, {"incr_every_n_steps": 0}], ids=str
)
def test_a_scaler_refuses(options):
    with pytest.raises(JaxopsError, match=f"^GradScaler: {next(iter(options))} must"):
        amp.GradScaler(**options)


@amp.auto_cast(dtype="float16")
def loss_of(model, x):
    return F.cross_entropy(model(x), LABELS)


def mlp(x, hidden, output):
    return F.linear(F.relu(F.linear(x, hidden)), output)


def weights():
    rng = np.random.default_rng(1)
    return [jnp.asarray(rng.normal(0, 0.5, shape), "f") for shape in [(4, 16), (16, 2)]]


def test_flax_nnx_with_optax():
    nnx, optax = pytest.importorskip("flax.nnx"), pytest.importorskip("optax")

    class Model(nnx.Module):
        def __init__(self):
            self.hidden, self.output = map(nnx.Param, weights())

        def __call__(self, x):
            return mlp(x, self.hidden, self.output[...])

    model = Model()
    trainer = nnx.Optimizer(model, amp.with_loss_scaling(optax.adam(0.05)), wrt=nnx.Param)

    @nnx.jit
    def step(model, trainer, x):
        grads = nnx.grad(lambda model: trainer.opt_state.scaler.scale(loss_of(model, x)))(model)
        trainer.update(model, grads)
        return loss_of(model, x)

    losses = [step(model, trainer, X) for _ in range(60)]
    assert losses[-1] < 0.1 * losses[0]
    before, scale = bits((model, trainer.opt_state.inner_state)), bits(trainer.opt_state.scaler)
    step(model, trainer, X * 1e6)
    assert bits((model, trainer.opt_state.inner_state)) == before
    assert bits(trainer.opt_state.scaler) != scale
    params = nnx.state(model, nnx.Param)
    nnx.update(model, optimizer.sgd(params, params, None, 1.0).params)
    assert not model.hidden[...].any()


@pytest.mark.parametrize("with_optax", [True, False])
def test_equinox(with_optax):
    eqx, optax = pytest.importorskip("equinox"), pytest.importorskip("optax")

    class Model(eqx.Module):
        layers: list
        norm: eqx.nn.LayerNorm
        forward: object

        def __call__(self, x):
            return self.forward(F.layer_norm(x, 4, self.norm.weight), *self.layers)

    model = Model(weights(), eqx.nn.LayerNorm(4, use_bias=False), mlp)
    model = amp.decorate(model, level="O1" if with_optax else "O2")
    params, rest = eqx.partition(model, eqx.is_array)
    adam, options = amp.with_loss_scaling(optax.adam(0.05)), dict(multi_precision=True)
    ours = amp.GradScaler(), optimizer.init(optimizer.adam, params, **options)

    @jax.jit
    def step(params, state):
        scaler, inner = state
        grads = jax.grad(lambda p: scaler.scale(loss_of(eqx.combine(p, rest), X)))(params)
        if with_optax:
            updates, state = adam.update(grads, state, params)
            params = optax.apply_updates(params, updates)
        else:
            params, inner, scaler = scaler.step(
                optimizer.adam, params, grads, inner, learning_rate=0.05, **options
            )
            state = scaler, inner
        return params, state, loss_of(eqx.combine(params, rest), X)

    state = adam.init(params) if with_optax else ours
    for _ in range(200):
        params, state, loss = step(params, state)
    assert loss < 0.1 and params.norm.weight.dtype == "float32"
    assert params.layers[0].dtype == ("float32" if with_optax else "float16")


@pytest.fixture(scope="module")
def language_model():
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples/language_model.py"))
    return lambda dtype, **sizes: example["train"](example["load_text"](), dtype, **sizes)


def test_the_language_model_starts_to_learn(language_model):
    assert language_model("float16", steps=40, width=32, layers=1, context=8) < 4  # from 5.5


@pytest.mark.long
def test_the_language_model_learns_as_well_in_half_precision(language_model):
    full, *halves = (language_model(dtype) for dtype in ("float32", "bfloat16", "float16"))
    assert full < 2
    assert_allclose(halves, full, rtol=0.02)
