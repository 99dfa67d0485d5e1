"""Functions of a square matrix: determinants, powers and the exponential."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core.checks import as_int
from jaxops.core.indices import poison
from jaxops.core.promotion import floatwise, result_dtype
from jaxops.ops.linalg.matrices import (
    MATRIX_AXES,
    adjoint,
    as_matrices,
    diagonal,
    identity_like,
    linalg_op,
    per_matrix,
    product,
    rounded,
)
from jaxops.ops.linalg.solvers import invert, verify_inverse
from jaxops.ops.linalg.spectra import singular_system


@jax.custom_jvp
def _determinant(x: Array) -> Array:
    packed, pivots, _ = lax.linalg.lu(x)
    is_exchange = pivots != jnp.arange(x.shape[-1])
    factors = jnp.where(is_exchange, -diagonal(packed), diagonal(packed))
    plain = factors.prod(-1)
    # A partial product may leave the dtype's range even though the whole does not.
    by_logs = jnp.sign(factors).prod(-1) * jnp.exp(jnp.log(jnp.abs(factors)).sum(-1))
    return jnp.where(jnp.isfinite(plain) & (plain != 0), plain, by_logs)


def _adjugate_by_svd(x: Array) -> Array:
    u, s, vh = singular_system(x, False)
    others = jnp.where(jnp.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    phase = per_matrix(_determinant(product(u, vh)))
    return phase * product(adjoint(vh) * others[..., None, :], adjoint(u))


@_determinant.defjvp
def _determinant_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The gradient is the adjugate, which exists even where the inverse does not."""
    (x,), (dx,) = primals, tangents
    value = _determinant(x)
    is_zero = per_matrix(value == 0)
    regular = per_matrix(value) * invert(jnp.where(is_zero, identity_like(x), x))
    adjugate = lax.cond(
        is_zero.any(), lambda: jnp.where(is_zero, _adjugate_by_svd(x), regular), lambda: regular
    )
    return value, (adjugate.mT * dx).sum(MATRIX_AXES)


@linalg_op
def det(x: Array) -> Array:
    """The determinant of each square matrix.

    >>> jaxops.linalg.det(jnp.array([[1.0, 3.0], [2.0, 4.0]])).tolist()
    -2.0
    """
    return rounded(_determinant(as_matrices(x, square=True)), x)


@linalg_op(method=True)
def slogdet(x: Array) -> Array:
    """The determinant's sign and the logarithm of its magnitude, stacked along a new first axis.

    >>> jaxops.linalg.slogdet(jnp.array([[0.0, 1.0], [1.0, 0.0]])).tolist()
    [-1.0, 0.0]
    """
    return rounded(jnp.stack(jnp.linalg.slogdet(as_matrices(x, square=True))), x)


@linalg_op(method=True, verify=lambda a, y: verify_inverse(a, y) if as_int(a.n, "n") < 0 else {})
def matrix_power(x: Array, n: int) -> Array:
    """The product of ``n`` copies of each square matrix, or of ``-n`` copies of its inverse.

    >>> jaxops.linalg.matrix_power(jnp.array([[1, 1], [1, 0]]), 10).tolist()
    [[89, 55], [55, 34]]
    """
    exponent = as_int(n, "n")
    base = as_matrices(x, "x", result_dtype(x) if exponent >= 0 else None, square=True)
    if exponent == 0:
        return rounded(jnp.broadcast_to(identity_like(base), x.shape), x)
    result = base = base if exponent > 0 else invert(base)
    for bit in f"{abs(exponent):b}"[1:]:
        result = product(result, result, base) if bit == "1" else product(result, result)
    return rounded(result, x)


def _exponential(x: Array) -> Array:
    """Halve ``x`` until its Taylor series is short, then square the sum as often."""
    real = x.real.dtype
    terms, most = (12, 30) if real == dtypes.float32 else (20, 60)
    square = product(x, x)
    powers = [identity_like(x), x, square, product(square, x), product(square, square)]
    # Roots of the norms of powers bound the series more tightly than the norm itself does.
    norms = (jnp.abs(lax.stop_gradient(powers[k])).sum(-2).max(-1, initial=0) for k in (3, 4))
    needed = jnp.ceil(jnp.maximum(jnp.log2(next(norms)) / 3, jnp.log2(next(norms)) / 4))
    valid = per_matrix(needed <= most)
    halvings = jnp.where(valid, jnp.maximum(per_matrix(needed), 0), 0).astype(dtypes.int32)
    *low, fourth = (p * jnp.ldexp(real.type(1), -k * halvings) for k, p in enumerate(powers))

    def four_terms(first: int) -> Array:
        return sum((p / float(math.factorial(first + k)) for k, p in enumerate(low)), 0 * low[0])

    series = four_terms(terms - 4)
    for first in range(terms - 8, -1, -4):
        series = four_terms(first) + product(series, fourth)

    @jax.checkpoint
    def square_once(y: Array, step: Array) -> tuple[Array, None]:
        is_due = step < halvings
        return lax.cond(is_due.any(), lambda: jnp.where(is_due, product(y, y), y), lambda: y), None

    return poison(lax.scan(square_once, series, jnp.arange(most))[0], valid)


@linalg_op
def matrix_exp(x: Array) -> Array:
    """``1 + x + x @ x / 2! + ...`` for each square matrix, or ``exp`` of a 0-d array.

    The result is NaN for eigenvalues beyond about ``2**30``, or ``2**60`` in float64.

    >>> jaxops.linalg.matrix_exp(jnp.array([[0.0, 3.0], [0.0, 0.0]])).tolist()
    [[1.0, 3.0], [0.0, 1.0]]
    """
    if x.shape[-2:] in ((), (1, 1)):
        return floatwise(jnp.exp, x)
    return rounded(_exponential(as_matrices(x, square=True)), x)
