import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import bf16, draw, f32, f64, integers, lattice, positive

inf, nan = np.inf, np.nan
unit, z = draw(6, low=-0.9, high=0.9), draw(6, dtype=complex)
odd = np.array([-0.0, 1.5, -2, inf, -inf, nan])
x32 = draw(2, 3, dtype=f32)


def renorm(x, p, axis, max_norm):
    rows = np.moveaxis(x, axis, 0)
    norms = [np.linalg.norm(row.ravel(), p) for row in rows]
    scaled = [row * min(1, max_norm / norm) for row, norm in zip(rows, norms, strict=True)]
    return np.stack(scaled, axis)


ROWS = [
    Row(jo.tan, unit, ref=np.tan),
    Row(jo.asin, unit, ref=np.arcsin),
    Row(jo.acos, unit, ref=np.arccos),
    Row(jo.acos, z, ref=np.arccos).quick(),
    Row(jo.atan, draw(6), ref=np.arctan),
    Row(jo.atan2, draw(3, 1), draw(4), ref=np.arctan2),
    Row(jo.hypot, draw(3, 1), draw(4), ref=np.hypot),
    Row(jo.sinc, np.append(2 * draw(4), [0, 0.1]), ref=np.sinc),
    Row(jo.deg2rad, draw(6), ref=np.deg2rad),
    Row(jo.rad2deg, draw(6), ref=np.rad2deg).quick(),
    Row(jo.sinh, draw(6), ref=np.sinh),
    Row(jo.cosh, draw(6), ref=np.cosh),
    Row(jo.asinh, draw(6), ref=np.arcsinh),
    Row(jo.acosh, 1 + positive(6), ref=np.arccosh),
    Row(jo.acosh, np.array([-2 + 1j, -2 - 1j, 0.5 + 1j]), ref=np.arccosh).quick(),
    Row(jo.atanh, unit, ref=np.arctanh),
    Row(jo.stanh, draw(6), ref=lambda x: 1.7159 * np.tanh(0.67 * x)),
    Row(jo.expm1, draw(6), ref=np.expm1),
    Row(jo.log1p, unit, ref=np.log1p),
    Row(jo.log2, positive(6), ref=np.log2).quick(),
    Row(jo.log10, positive(6), ref=np.log10),
    Row(jo.logaddexp, lattice(3, 1), lattice(4), ref=np.logaddexp),
    Row(jo.logit, 0.5 + unit / 2, ref=special.logit),
    Row(jo.logit, unit, 0.2, ref=lambda x, eps: special.logit(x.clip(eps, 1 - eps))).quick(),
    Row(jo.ldexp, lattice(3, 1), draw(4), ref=lambda x, y: x * 2**y),
    Row(jo.frexp, 9 * draw(6), ref=lambda x: [part * 1.0 for part in np.frexp(x)]),
    Row(jo.real, z, ref=np.real),
    Row(jo.imag, z, ref=np.imag),
    Row(jo.conj, z, ref=np.conj),
    Row(jo.angle, z, ref=np.angle),
    Row(jo.angle, draw(6), ref=np.angle).quick(),
    Row(jo.isreal, np.array([1, 1j, nan]), ref=np.isreal),
    Row(jo.fmax, draw(3, 1), draw(4), ref=np.fmax),
    Row(jo.fmin, draw(3, 1), draw(4), ref=np.fmin).quick(),
    Row(jo.heaviside, np.array([[-1], [0], [2]]), draw(4), ref=np.heaviside),
    Row(jo.signbit, odd, ref=np.signbit),
    Row(jo.copysign, draw(3, 1), draw(4), ref=np.copysign),
    Row(jo.nextafter, draw(3, 1), draw(4), ref=np.nextafter),
    Row(jo.nan_to_num, odd, 1.0, 2.0, 3.0, ref=lambda x, *v: np.nan_to_num(x, True, *v)),
    Row(jo.gcd, integers(-40, 40, 5, 4), integers(-9, 9, 4), ref=np.gcd),
    Row(jo.lcm, integers(-40, 40, 5, 4), integers(-9, 9, 4), ref=np.lcm).quick(),
    Row(jo.bitwise_left_shift, integers(-9, 9, 5, 1), integers(0, 40, 9), ref=np.left_shift),
    Row(jo.bitwise_right_shift, integers(-99, 99, 5, 1), integers(0, 9, 9), ref=np.right_shift),
    Row(jo.erfinv, unit, ref=special.erfinv),
    Row(jo.i0, np.append(draw(5), 0), ref=special.i0).quick(),
    Row(jo.i1, np.append(draw(5), 0), ref=special.i1),
    Row(jo.i0e, 5 * draw(6), ref=special.i0e).quick(),
    Row(jo.i1e, 5 * draw(6), ref=special.i1e),
    Row(jo.lgamma, np.append(positive(4), [-0.4, 30]), ref=special.gammaln),
    Row(jo.digamma, np.append(positive(4), [-0.4, 30]), ref=special.digamma).quick(),
    Row(
        jo.polygamma,
        np.append(positive(4), [-0.4, 30]),
        2,
        ref=lambda x, n: special.polygamma(n, x),
    ),
    Row(jo.multigammaln, 1 + positive(6), 3, ref=special.multigammaln).quick(),
    Row(
        jo.gammainc, np.array([0.5, 1, 3, 20]), np.array([0.4, 2.5, 6, 18]), ref=special.gammainc
    ).using(dtypes=[f64]),
    Row(jo.gammaincc, positive(3, 1), 2 * positive(2), ref=special.gammaincc).quick(),
    Row(jo.diff, draw(4, 3), 2, 0, draw(1, 3), draw(), ref=np.diff),
    Row(jo.diff, np.array([True, True, False]), ref=np.diff).quick(),
    Row(jo.vander, lattice(6), 5, ref=np.vander),
    Row(jo.vander, integers(-3, 4, 4), None, True, ref=np.vander).quick(),
    Row(jo.renorm, draw(2, 3, 2) * [[0.1], [1], [3]], 1.5, 1, 1.2, ref=renorm),
    Row(jo.renorm, draw(3, 4), inf, -1, 0.8, ref=renorm).quick(),
    Refusal(jo.atan2, 1j, 1.0, says="x must have a real dtype"),
    Refusal(jo.gcd, x32, 2, says="x must have an integer dtype"),
    Refusal(jo.bitwise_left_shift, 1, 2.0, says="y must have an integer dtype"),
    Refusal(jo.polygamma, x32, -1, says="n must be at least 0"),
    Refusal(jo.multigammaln, x32, 0, says="p must be at least 1"),
    Refusal(jo.gammainc, 1.0, -2.0, says=r"y must not be negative, received -2"),
    Refusal(jo.diff, x32, prepend=x32[:1], says=r"prepend must have shape \[2, 3\]"),
    Refusal(jo.vander, x32, says="x must have 1 dimensions"),
    Refusal(jo.renorm, x32, 0, 0, 1.0, says="p must be a number other than 0"),
    Refusal(jo.renorm, x32, 2, 0, -1.0, says="max_norm must not be negative"),
]
test_row = run(ROWS)


def assert_within_ulps(got, want, ulps):
    got = np.asarray(got)
    np.testing.assert_allclose(got, want, ulps * np.finfo(got.dtype).eps, np.finfo(got.dtype).tiny)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize(("dtype", "reach"), [(f32, 2**15), (f64, 2**30)])
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_polynomial_waves_are_accurate_also_at_their_zeros(name, dtype, reach, x64):
    angles = draw(20_000, low=-reach, high=reach)
    zeros = np.trunc(angles * (2 / np.pi)) * (np.pi / 2)
    x = np.concatenate([angles, zeros, draw(60_000), [0, -0.0, 1e-30, nan]]).astype(dtype)
    for last in (1, 1e30):  # one huge angle sends the array to XLA's own function
        x[0] = last
        assert_within_ulps(getattr(jo, name)(x), getattr(np, name)(x.astype(f64)), 3)


@pytest.mark.parametrize("dtype", [f32, f64])
def test_polynomial_arcs_are_accurate_in_every_octant(dtype, x64):
    x = np.concatenate([draw(300), odd, [0, 1e-18, -1e18]]).astype(dtype)
    assert_within_ulps(jo.atan2(x[:, None], x), np.arctan2(x[:, None].astype(f64), x), 3)
    x = np.append(np.sin(draw(999)), [-1, -0.0, 1]).astype(dtype)
    assert_within_ulps(jo.asin(x), np.arcsin(x.astype(f64)), 4)
    assert_within_ulps(jo.acos(x), np.arccos(x.astype(f64)), 4)


@pytest.mark.parametrize("dtype", [f32, f64])
def test_powers_of_the_base_are_exact(dtype, x64):
    n = np.arange(-37, 39)
    np.testing.assert_array_equal(jo.log10(np.array([float(f"1e{k}") for k in n], dtype)), n)
    n = np.arange(-149, 128)  # with float32's subnormal numbers
    np.testing.assert_array_equal(jo.log2((2.0**n).astype(dtype)), n)
    np.testing.assert_array_equal(jo.frexp(-(2.0**n).astype(dtype)), [[-0.5] * len(n), n + 1])
    n = np.arange(-126, 128)
    np.testing.assert_array_equal(jo.ldexp(dtype(1.75), n), 1.75 * 2.0**n)


@pytest.mark.parametrize(("dtype", "rtol"), [(f32, 1e-4), (f64, 1e-9)])
def test_incomplete_gamma_is_accurate_from_tiny_to_huge_shapes(dtype, rtol, x64):
    a = np.array([0.05, 0.5, 1, 2.5, 9, 10, 30, 300, 1e4, 1e5, 1e9], dtype)[:, None]
    x = np.abs(a + np.sqrt(a) * np.arange(-3, 4.5, 0.25) + 0.01).astype(dtype)
    want = special.gammaincc(a.astype(f64), x)
    np.testing.assert_allclose(jo.gammaincc(a, x), want, rtol, rtol / 10)


def test_polygamma_far_to_the_left_and_of_high_order():
    # The reflection formula, and a result that fits float32 though 40! does not.
    want = np.pi**2 / np.sin(np.pi * 0.25) ** 2 - special.polygamma(1, 1001.25)
    np.testing.assert_allclose(jo.polygamma(-1000.25, 1), want, 1e-5)
    np.testing.assert_allclose(jo.polygamma(20.0, 40), special.polygamma(40, 20), 1e-5)


EDGES = [
    (jo.hypot, [[3e30, 3e-30, inf], [4e30, 4e-30, nan]], [5e30, 5e-30, inf]),
    (jo.logaddexp, [[-inf, inf, nan], [-inf, inf, 0]], [-inf, inf, nan]),
    (jo.ldexp, [[0, 2.0**-100, 1, inf], [200, 150, 1e9, -1e9]], [0, 2.0**50, inf, inf]),
    (jo.log10, [[0, -1, inf, nan]], [-inf, nan, inf, nan]),
    (jo.sinc, [[inf, nan, 1e6, 1e30]], [0, nan, 0, 0]),
    (jo.i0, [[90, -inf]], [special.i0(90.0), inf]),
    (jo.erfinv, [[-1, 2]], [-inf, nan]),
    (jo.digamma, [[0, -1, inf]], [-inf, nan, inf]),
    (jo.gammainc, [[0, 1, 1, inf, nan], [1, 0, inf, 1, 1]], [1, 0, 1, 0, nan]),
    (jo.fmax, [[nan, 1, nan], [2, nan, nan]], [2, 1, nan]),
    (jo.heaviside, [[nan], [1]], [nan]),
]
SLOPES = [
    (jo.expm1, [[-20]], [np.exp(-20)]),
    (jo.hypot, [[0, 3e30], [0, 4e30]], [0, 0.6]),
    (jo.atan2, [[0, 1e30], [0, 1e30]], [0, 5e-31]),
    (jo.logaddexp, [[-inf, -inf, inf], [-inf, 0, 0]], [0.5, 0, 1]),
    (jo.sinc, [[0, 1e-4]], [0, -(np.pi**2) / 3e4]),
    (jo.asinh, [[1e30]], [1e-30]),
    (jo.i0e, [[0]], [-1]),
    (jo.gammainc, [[1, 2, 0.5], [0, 0, inf]], [0, 0, 0]),
    (jo.fmax, [[1, nan, 1], [1, 0, nan]], [1, 0, 1]),
]


@pytest.mark.parametrize(("op", "operands", "want"), EDGES)
def test_value_at_the_edges(op, operands, want):
    np.testing.assert_allclose(op(*np.array(operands, f32)), want, 1e-5)


@pytest.mark.parametrize(("op", "operands", "want"), SLOPES)
def test_gradient_at_the_edges(op, operands, want):
    gradient = jax.grad(lambda *xs: op(*xs).sum())(*np.array(operands, f32))
    np.testing.assert_allclose(gradient, want, 1e-5)


def test_renorm_neither_overflows_nor_stumbles_on_zeros():
    x = np.array([[3e30, 4e30], [0, 0], [2, 0]], f32)
    np.testing.assert_allclose(jo.renorm(x, 2, 0, 1.0), [[0.6, 0.8], [0, 0], [1, 0]], 1e-6)
    assert np.isfinite(jax.grad(lambda x: jo.renorm(x, 0.5, 0, 1.0).sum())(x)).all()


def test_nextafter_steps_in_the_operands_own_precision():
    assert jo.nextafter(np.array(256, bf16), inf) == 258


def test_shifts_of_narrow_integers():
    x = jnp.array([-8, 8], "int8")
    assert jo.bitwise_right_shift(x, 256).tolist() == [-1, 0]
    assert jo.bitwise_right_shift(x, 1, is_arithmetic=False).tolist() == [124, 4]
    assert jo.bitwise_right_shift(x.astype("uint8"), 1).tolist() == [124, 4]


def test_gcd_of_the_least_integer():
    assert jo.gcd(np.int8(-128), np.array([6, -4], np.int8)).tolist() == [2, 4]


def test_differences_of_a_high_order():
    for x in (np.arange(14, dtype=np.int32) ** 2 % 7, np.arange(14) % 3 == 0):
        np.testing.assert_array_equal(jo.diff(x[:, None], 11, 0)[:, 0], np.diff(x, 11))
