"""The example program and the manual's code run."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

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
