import subprocess
import sys

SUITE = """
import numpy as np
import jaxops
from jaxops.testing import check_grad, check_op

def test_exp():
    check_op(jaxops.exp, np.ones(2), reference=np.exp, dtypes=["float64", "float16"])

def test_sin():
    check_grad(lambda x: jaxops.sin(x), np.ones(2, np.float32))
"""


def test_the_report_lists_checks_and_fails_on_gaps(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    options = ["-n", "1", "--op-coverage", "--require-op-coverage"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options], cwd=tmp_path, capture_output=True, text=True
    )
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "exp float16 float64 dtype fwd jit program rev rev2 tensor value vmap" in lines
    assert {"sin float32 rev", "sin: no value check", "cos: no gradient check"} <= set(lines)
    assert not {"exp: no value check", "sin: no gradient check", "isnan: no gradient check"} & set(
        lines
    )
    assert "2 passed" in done.stdout and done.returncode == 1
