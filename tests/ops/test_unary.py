import jax
import numpy as np
from scipy import special

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32, lattice, positive

ROWS = [
    Row(jo.ceil, 3 * draw(3, 4), ref=np.ceil),
    Row(jo.floor, 3 * draw(3, 4), ref=np.floor),
    Row(jo.round, np.append(3 * draw(8), [0.5, 1.5, 2.5, -0.5]), ref=np.round),
    Row(jo.round, 3 * draw(8), 2, ref=np.round).quick(),
    Row(jo.round, np.array([15, 25, -35, 14]), -1, ref=np.round).quick(),
    Row(jo.trunc, 3 * draw(3, 4), ref=np.trunc),
    Row(jo.frac, 3 * draw(3, 4), ref=lambda x: np.modf(x)[0]),
    Row(jo.exp, draw(3, 4), ref=np.exp),
    Row(jo.log, positive(3, 4), ref=np.log),
    Row(jo.sqrt, positive(3, 4), ref=np.sqrt),
    Row(jo.rsqrt, positive(3, 4), ref=lambda x: x**-0.5),
    Row(jo.reciprocal, positive(3, 4), ref=np.reciprocal),
    Row(jo.square, draw(3, 4), ref=np.square),
    Row(jo.abs, lattice(3, 4), ref=np.abs),
    Row(jo.abs, draw(5, dtype=complex), ref=np.abs).quick(),
    Row(jo.neg, draw(3, 4), ref=np.negative),
    Row(jo.positive, draw(3, 4), ref=np.positive),
    Row(jo.sgn, draw(5, dtype=complex), ref=lambda x: x / abs(x)).quick(),
    Row(jo.sign, lattice(3, 4), ref=np.sign),
    Row(jo.sin, draw(3, 4), ref=np.sin),
    Row(jo.cos, draw(3, 4), ref=np.cos),
    Row(jo.tanh, draw(3, 4), ref=np.tanh),
    Row(jo.erf, draw(3, 4), ref=special.erf),
    Refusal(jo.ceil, draw(2, dtype=np.complex64), says="x must have a real dtype"),
    Refusal(jo.positive, np.array([True]), says="x must have a numeric dtype"),
    Refusal(jo.exp, "one", says="x must be an array or a number"),
    Refusal(jo.round, draw(2, dtype=f32), 0.5, says="decimals must be an integer"),
]
test_row = run(ROWS)


def test_rsqrt_at_the_ends_of_its_domain():
    x = np.array([0.0, -0.0, np.inf, -np.inf, -1, np.nan, 2.0**126], f32)
    np.testing.assert_equal(
        np.array(jo.rsqrt(x)), [np.inf, -np.inf, 0, np.nan, np.nan, np.nan, 2.0**-63]
    )


def test_gradient_of_abs_at_zero_is_zero():
    assert jax.grad(jo.abs)(0.0) == 0


def test_gradient_of_tanh_keeps_its_tail():
    np.testing.assert_allclose(jax.grad(jo.tanh)(12.0), 1 / np.cosh(12.0) ** 2, rtol=1e-5)


def test_complex_abs_has_a_second_derivative():
    curvature = jax.grad(jax.grad(lambda t: jo.abs(t + 4j)))(3.0)
    np.testing.assert_allclose(curvature, 4**2 / 5**3, rtol=1e-6)
