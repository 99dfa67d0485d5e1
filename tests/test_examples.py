"""The example program and the manual's code run."""

import importlib
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxops

ROOT = Path(__file__).parent.parent
CODE = {
    page.name: code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (code := "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
}


@pytest.mark.parametrize("page", CODE)
def test_the_code_on_a_page_runs(page, tmp_path):
    # In a process of its own, since pages register ops.
    (tmp_path / "page.py").write_text(CODE[page])
    subprocess.run([sys.executable, "page.py"], cwd=tmp_path, check=True)


def test_the_mnist_network_learns_where_a_bar_lies():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 10, 300, np.int32)
    images = rng.random((300, 28, 28, 1), np.float32) / 2
    images[np.arange(300), 4 + 2 * labels] = 1
    train = runpy.run_path(str(ROOT / "examples/mnist.py"))["train"]
    assert train((images[:200], labels[:200]), (images[200:], labels[200:]), epochs=15) > 0.9


def test_the_static_mnist_network_trains_and_resumes_as_the_functional_one(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    mnist, static_mnist = map(importlib.import_module, ("mnist", "static_mnist"))
    rng = np.random.default_rng(0)
    batches = [(rng.random((8, 28, 28, 1), np.float32), rng.integers(0, 10, 8)) for _ in range(6)]
    jaxops.seed(0)
    params, statistics = mnist.initialise()
    velocity = jaxops.optimizer.init(jaxops.optimizer.momentum, params)
    state, want = (
        jax.tree.map(jax.numpy.copy, (params, velocity, statistics, jaxops.amp.GradScaler())),
        [],
    )
    for images, labels in batches:
        state, loss = mnist.train_step(state, images, labels, 0.02)
        want.append(float(loss))

    def losses(trainer, batches):
        return [trainer.step(images, labels, 0.02) for images, labels in batches]

    first = static_mnist.Trainer(params, statistics)
    early = losses(first, batches[:3])
    jaxops.static.save(first.main, tmp_path / "run")
    late = losses(first, batches[3:])
    np.testing.assert_allclose(early + late, want, rtol=1e-5)
    resumed = static_mnist.Trainer(*mnist.initialise())
    jaxops.static.load(resumed.main, tmp_path / "run")
    assert losses(resumed, batches[3:]) == late and len(set(want)) == 6
