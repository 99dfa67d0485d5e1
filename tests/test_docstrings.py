"""The example in each op's docstring runs and gives what it shows."""

import doctest

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from jaxops.core.registry import _SPELLINGS

SCOPE = {"jaxops": jaxops, "F": jaxops.nn.functional, "jax": jax, "jnp": jnp, "np": np}
# One for each docstring: aliases share theirs, and in-place variants have none of their own.
DOCUMENTED = {
    function.__doc__: path
    for path, function in _SPELLINGS.items()
    if function.__module__.startswith("jaxops.")
    and path.removesuffix("_") not in _SPELLINGS.keys() - {path}
}


@pytest.mark.parametrize("text", DOCUMENTED, ids=DOCUMENTED.values())
@pytest.mark.usefixtures("quick_compiles")
def test_example(text):
    example = doctest.DocTestParser().get_doctest(text, dict(SCOPE), DOCUMENTED[text], None, None)
    assert any(step.want for step in example.examples), "the docstring has no example"
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    assert not runner.run(example, out=report.append).failed, "".join(report)
