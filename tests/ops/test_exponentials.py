import jax
import numpy as np
import pytest

from jaxops.ops.exponentials import EXP_LIMIT, log1p_unit, quick_exp
from tests.samples import f32, f64


@pytest.mark.parametrize(
    ("fn", "reference", "low", "high"),
    [(quick_exp, np.exp, -87, EXP_LIMIT), (log1p_unit, np.log1p, 0, 1)],
)
def test_accuracy(fn, reference, low, high):
    x = np.append(np.linspace(low, high, 200_001), [0, 1e-30, np.nan]).astype(f32)
    np.testing.assert_allclose(jax.jit(fn)(x), reference(x.astype(f64)), 3 * np.finfo(f32).eps)


def test_exp_underflows_to_zero():
    x = np.array([-87.9, -88, -88.1, -200, -1e30, -np.inf], f32)
    assert not jax.jit(quick_exp)(x).any()
