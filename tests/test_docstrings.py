"""The example in each op's docstring runs and gives what it shows."""

import doctest

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from jaxops.core.registry import OPS

SCOPE = {"jaxops": jaxops, "F": jaxops.nn.functional, "jax": jax, "jnp": jnp, "np": np}


@pytest.mark.parametrize(
    "path", [p for p, op in OPS.items() if op.__module__.startswith("jaxops.")]
)
def test_example(path):
    example = doctest.DocTestParser().get_doctest(OPS[path].__doc__, dict(SCOPE), path, None, None)
    assert any(step.want for step in example.examples), "the docstring has no example"
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    assert not runner.run(example, out=report.append).failed, "".join(report)
