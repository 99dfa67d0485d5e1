"""Train the network of mnist.py as a static Program, with a checkpoint after each epoch.

Run it again with the same folder to resume. It leaves the trained model there as digits.jaxops.
"""

import argparse
from pathlib import Path

import jax
import mnist
import numpy as np

import jaxops
import jaxops.nn.functional as F
from jaxops import amp, static


def as_variables(values, trainable):
    def create(value):
        attr = jaxops.ParamAttr(
            initializer=jaxops.nn.initializer.Assign(value), trainable=trainable
        )
        return static.create_parameter(value.shape, value.dtype, attr=attr)

    return jax.tree.map(create, values)


class Trainer:
    def __init__(self, first_params, first_statistics):
        self.main, startup, self.executor = static.Program(), static.Program(), static.Executor()
        with static.program_guard(self.main, startup):
            params = as_variables(first_params, trainable=True)
            statistics = as_variables(first_statistics, trainable=False)
            self.images = static.data("images", [None, 28, 28, 1])
            self.logits, updated = mnist.network(params, statistics, self.images, training=True)
            self.loss = F.cross_entropy(self.logits, static.data("labels", [None], "int64"))
            jax.tree.map(jaxops.assign, updated, statistics)
            static.minimize(self.loss, "momentum", static.data("rate", []), scaler=amp.GradScaler())
            self.steps = static.create_global_var([], 0, "int64", persistable=True)
            jaxops.assign(self.steps + 1, self.steps)
        self.test = self.main.clone(for_test=True)
        self.executor.run(startup)

    def step(self, images, labels, rate):
        feed = {"images": images, "labels": labels.astype(np.int64), "rate": rate}
        return float(self.executor.run(self.main, feed, [self.loss])[0])

    def accuracy(self, images, labels):
        (logits,) = self.executor.run(self.test, {"images": images}, [self.logits])
        return np.mean(logits.argmax(1) == labels)


def train(training_set, test_set, epochs, folder):
    jaxops.seed(0)
    trainer, (images, labels) = Trainer(*mnist.initialise()), training_set
    if (folder / "checkpoint.jaxops-state").exists():
        static.load(trainer.main, folder / "checkpoint")
    steps = trainer.main.state_dict()[trainer.steps.name].item()
    for epoch in range(steps * mnist.BATCH // len(labels), epochs):
        batches = np.random.default_rng(epoch).permutation(len(labels)).reshape(-1, mnist.BATCH)
        rate = 0.02 * (1 - epoch / epochs)
        losses = [trainer.step(images[batch], labels[batch], rate) for batch in batches]
        static.save(trainer.main, folder / "checkpoint")
        score = trainer.accuracy(*test_set)
        print(f"epoch {epoch + 1}/{epochs}  loss {np.mean(losses):.4f}  test accuracy {score:.1%}")
    static.save_inference_model(folder / "digits", [trainer.images], [trainer.logits])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()
    train(*mnist.load_digits(), options.epochs, options.folder)
