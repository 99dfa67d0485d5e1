"""Fine-tune a classifier that Paddle exported, with Optax, and save the result.

    python examples/fine_tune.py ch_ppocr_mobile_v2_cls_infer/inference tuned --shape 3 48 96

``--data`` names an ``.npz`` file with ``inputs`` and integer ``labels``. Without it, each class is
made up, as noise around a pattern of its own. Batch norm keeps the statistics that it has.
"""

import argparse

import jax
import numpy as np
import optax

import jaxops
import jaxops.nn.functional as F


def made_up_data(model, shape, count=256):
    rng = np.random.default_rng(0)
    classes = min(model(np.zeros((1, *shape), np.float32)).shape[-1], 10)
    labels = rng.integers(0, classes, count, np.int32)
    inputs = rng.normal(size=(classes, *shape))[labels] + rng.normal(size=(count, *shape))
    return (inputs / 3).astype(np.float32), labels


def fine_tune(model, inputs, labels, steps, rate, batch=16):
    """Train ``model.params``, and return the loss at each step."""
    sample = np.asarray(model(inputs[:batch]))
    ends_in_softmax = sample.min() >= 0 and np.allclose(sample.sum(-1), 1, atol=1e-3)
    optimizer = optax.adam(rate)

    def loss(params, x, y):
        scores = model.apply(params, x)
        return F.cross_entropy(jaxops.log(scores + 1e-12) if ends_in_softmax else scores, y)

    @jax.jit
    def step(params, state, x, y):
        value, gradients = jax.value_and_grad(loss)(params, x, y)
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state, value

    params, state, losses = model.params, optimizer.init(model.params), []
    for number, rows in enumerate(np.random.default_rng(0).choice(len(labels), (steps, batch))):
        params, state, value = step(params, state, inputs[rows], labels[rows])
        losses.append(float(value))
        if number % 10 == 0 or number == steps - 1:
            print(f"step {number}: loss {losses[-1]:.4f}")
    model.params = params
    return losses


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="the prefix that paddle.jit.save was given")
    parser.add_argument("output", help="the prefix to save to")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--data", help="an .npz file with inputs and labels")
    source.add_argument("--shape", type=int, nargs="+", help="the shape of one made-up input")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--rate", type=float, default=1e-3)
    options = parser.parse_args(arguments)

    model = jaxops.jit.load(options.model)
    if options.data:
        with np.load(options.data) as data:
            inputs, labels = data["inputs"], data["labels"]
    else:
        inputs, labels = made_up_data(model, options.shape)
    losses = fine_tune(model, inputs, labels, options.steps, options.rate)
    jaxops.jit.save(model, options.output)
    return losses


if __name__ == "__main__":
    main()
