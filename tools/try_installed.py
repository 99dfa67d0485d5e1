"""Do three real jobs with an installed jaxops that has only its runtime dependencies.

Run it from outside the checkout, with the Python of that installation.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import jaxops

ROOT = Path(__file__).resolve().parent.parent
PADDLE_MODEL = ROOT / "tests/importers/tiny"


def run_page(name, folder):
    code = re.findall(r"```python\n(.*?)```", (ROOT / name).read_text(), re.DOTALL)
    (folder / "page.py").write_text("\n".join(code))
    subprocess.run([sys.executable, "page.py"], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def fine_tune(folder):
    model, x = jaxops.jit.load(PADDLE_MODEL / "model"), np.load(PADDLE_MODEL / "expected.npz")["x1"]

    def loss(params):
        return jaxops.square(model.apply(params, x)[0]).mean()

    step = jax.jit(
        lambda params, state: jaxops.optimizer.adam(params, jax.grad(loss)(params), state, 0.01)
    )
    first, state = loss(model.params), jaxops.optimizer.init(jaxops.optimizer.adam, model.params)
    for _ in range(50):
        model.params, state = step(model.params, state)
    jaxops.jit.save(model, folder / "tuned")
    assert jaxops.square(jaxops.jit.load(folder / "tuned")(x)[0]).mean() < first / 2


if __name__ == "__main__":
    assert ROOT not in Path(jaxops.__file__).parents, "this is the checkout's jaxops"
    assert Path(jaxops.__file__).with_name("py.typed").exists()
    with tempfile.TemporaryDirectory() as name:
        for page in ("README.md", "docs/from-paddle.md", "docs/checking-gradients.md"):
            run_page(page, Path(name))
        fine_tune(Path(name))
    print(f"jaxops {jaxops.__version__} works on JAX {jax.__version__}")
