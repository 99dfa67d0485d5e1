import jax
import numpy as np
import pytest

from jaxops.ops.exponentials import EXP_LIMIT, exp, log1p_unit, quick_exp, tanh
from tests.samples import f32, f64


@pytest.mark.parametrize(
    ("fn", "reference", "low", "high"),
    [
        (quick_exp, np.exp, -87, EXP_LIMIT),
        (log1p_unit, np.log1p, 0, 1),
        (exp, np.exp, -87.33, 88.72),
        (tanh, np.tanh, -12, 12),
        (tanh, np.tanh, -0.5, 0.5),
    ],
)
def test_accuracy(fn, reference, low, high):
    x = np.append(np.linspace(low, high, 300_001), [0, 1e-30, np.nan]).astype(f32)
    np.testing.assert_allclose(jax.jit(fn)(x), reference(x.astype(f64)), 3 * np.finfo(f32).eps)


def test_exp_underflows_to_zero():
    x = np.array([-87.9, -88, -88.1, -200, -1e30, -np.inf], f32)
    assert not jax.jit(quick_exp)(x).any()


def test_the_ends_of_the_range():
    def many(fn, x):  # few would take XLA's own form
        return np.asarray(jax.jit(fn)(np.tile(x, 50_000)))[: len(x)]

    limits = np.finfo(f32)
    edges = np.log([limits.tiny, limits.max]).astype(f32)
    x = np.concatenate([np.nextafter(edges, f32(0)), edges * f32(1.001), f32([-1e30, 1e30])])
    want = [limits.tiny, limits.max, 0, np.inf, 0, np.inf]
    np.testing.assert_allclose(many(exp, x), want, 2e-5)
    x = f32([-np.inf, -1e30, -0.0, 0.0, 1e30, np.inf])
    assert many(exp, x).tolist() == [0, 0, 1, 1, np.inf, np.inf]
    assert many(tanh, x).tobytes() == f32([-1, -1, -0.0, 0.0, 1, 1]).tobytes()
