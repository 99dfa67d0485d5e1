"""Two small models, and a step of gradient descent for either."""

import jax
import numpy as np

import jaxops
import jaxops.nn.functional as F

BATCH, VOCABULARY, WIDTH = 8, 11, 8


def _weights(**shapes):
    rng = np.random.default_rng(1)
    return {name: 0.3 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def conv_net(w, state, images, rate, axis_name):
    x = F.conv2d(images, w["stem"], padding=1)
    x, *state = jaxops.ops.batch_norm(
        x, *state, w["gain"], w["shift"], training=True, axis_name=axis_name
    )[:3]
    x = F.max_pool2d(F.relu(x), 2)
    x = x + F.conv2d(F.conv2d(x, w["depthwise"], padding=1, groups=WIDTH), w["pointwise"])
    x = jaxops.flatten(F.adaptive_avg_pool2d(x, 1), 1)
    return F.linear(F.dropout(x, rate, key=jax.random.key(0)), w["head"]), tuple(state)


def transformer(w, state, ids, rate, axis_name):
    keys = jax.random.split(jax.random.key(0))
    x = F.embedding(ids, w["table"])
    qkv = jaxops.reshape(F.linear(F.layer_norm(x, WIDTH, w["gain"]), w["qkv"]), [0, 0, 6, -1])
    mixed = F.scaled_dot_product_attention(
        *jaxops.split(qkv, 3, 2), dropout_p=rate, is_causal=True, dropout_key=keys[0]
    )
    x = x + F.dropout(F.gelu(F.linear(jaxops.flatten(mixed, 2), w["out"])), rate, key=keys[1])
    return jaxops.matmul(x, w["table"], transpose_y=True), state


def problem(name):
    """The model, its weights and state, and a batch of inputs and labels."""
    rng = np.random.default_rng(2)
    if name == "transformer":
        weights = _weights(
            table=(VOCABULARY, WIDTH), gain=WIDTH, qkv=(WIDTH, 3 * WIDTH), out=(WIDTH, WIDTH)
        )
        ids = rng.integers(VOCABULARY, size=(BATCH, 151), dtype=np.int32)
        return transformer, (weights, ()), (ids[:, :-1], ids[:, 1:])
    weights = _weights(
        stem=(WIDTH, 3, 3, 3), gain=WIDTH, shift=WIDTH, depthwise=(WIDTH, 1, 3, 3),
        pointwise=(WIDTH, WIDTH, 1, 1), head=(WIDTH, VOCABULARY),
    )  # fmt: skip
    state = np.zeros(WIDTH, np.float32), np.ones(WIDTH, np.float32)
    images = rng.standard_normal((BATCH, 3, 12, 12), np.float32)
    return conv_net, (weights, state), (images, rng.integers(10, size=BATCH, dtype=np.int32))


def step_of(model, drops=True, axis_name=None):
    def loss_of(weights, state, inputs, labels):
        logits, state = model(weights, state, inputs, 0.1 * drops, axis_name)
        loss = F.cross_entropy(logits, labels)
        return loss if axis_name is None else jax.lax.pmean(loss, axis_name), state

    def step(variables, batch):
        (loss, state), grads = jax.value_and_grad(loss_of, has_aux=True)(*variables, *batch)
        return (jax.tree.map(lambda w, g: w - 0.1 * g, variables[0], grads), state), loss

    return step


def train(step, variables, batch):
    """The variables after three steps, and the losses."""
    losses = []
    for _ in range(3):
        variables, loss = step(variables, batch)
        losses.append(loss)
    return variables, losses
