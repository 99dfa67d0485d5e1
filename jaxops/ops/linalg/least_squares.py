"""Ranks, pseudo-inverses and least squares: the ops that drop small singular values."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Scalar
from jaxops.core.checks import (
    as_scalar,
    require,
    require_broadcastable,
    require_choice,
    require_real,
)
from jaxops.core.definition import Arguments, Faults
from jaxops.core.promotion import inexact_dtype
from jaxops.ops.linalg.matrices import (
    adjoint,
    as_matrices,
    batch_shape,
    hermitian_from,
    inverse_or_zero,
    linalg_op,
    product,
    rounded,
)
from jaxops.ops.linalg.solvers import triangular_solution
from jaxops.ops.linalg.spectra import (
    hermitian_system,
    singular_system,
    singular_values,
)


def _largest(s: Array) -> Array:
    return lax.stop_gradient(s).max(-1, initial=0)


def _inverse_values(s: Array, rcond: Array) -> Array:
    return inverse_or_zero(jnp.where(s <= rcond * _largest(s)[..., None], 0, s))


@jax.custom_jvp
def _pseudo_inverse(x: Array, u: Array, s: Array, vh: Array, rcond: Array) -> Array:
    """From the SVD of ``x``, but with a derivative that holds at repeated singular values."""
    return product(adjoint(vh) * _inverse_values(s, rcond)[..., None, :], adjoint(u))


def _truncated_tangent(dx: Array, u: Array, s: Array, vh: Array, rcond: Array) -> Array:
    """How ``x`` without its dropped singular values moves: they turn the vectors that are kept."""
    is_kept = _inverse_values(s, rcond) != 0
    across, down = s[..., None, :], s[..., :, None]
    is_mixed = is_kept[..., None, :] != is_kept[..., :, None]
    kept, dropped = jnp.maximum(across, down), jnp.where(is_mixed, jnp.minimum(across, down), 0)
    together, apart = (dropped * inverse_or_zero(kept + sign * dropped) / 2 for sign in (-1, 1))
    change = product(adjoint(u), dx, adjoint(vh))
    return dx + product(u, change * (together - apart) + adjoint(change) * (together + apart), vh)


def _tall_inverse_tangent(x: Array, dx: Array, inverse: Array) -> Array:
    """Golub and Pereyra's formula, in an order that never squares the longer side."""
    moved = product(inverse, dx)
    outside = product(inverse, adjoint(inverse), adjoint(dx))
    turned = adjoint(moved) - product(inverse, x, adjoint(moved))
    return outside + product(turned - moved - product(outside, x), inverse)


@_pseudo_inverse.defjvp
def _pseudo_inverse_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    x, inverse = primals[0], _pseudo_inverse(*primals)
    dx = _truncated_tangent(tangents[0], *primals[1:])
    if x.shape[-2] >= x.shape[-1]:
        return inverse, _tall_inverse_tangent(x, dx, inverse)
    return inverse, _tall_inverse_tangent(x.mT, dx.mT, inverse.mT).mT


@linalg_op(method=True)
def pinv(x: Array, rcond: Scalar = 1e-15, hermitian: bool = False) -> Array:
    """The pseudo-inverse. Singular values up to ``rcond`` times the largest count as zero.

    With ``hermitian`` only the lower triangle is read, and the gradient is Hermitian.

    >>> jaxops.linalg.pinv(jnp.array([[2.0, 0.0], [0.0, 0.0]])).tolist()
    [[0.5, 0.0], [0.0, 0.0]]
    """
    a = as_matrices(x, square=hermitian)
    if hermitian:
        a = hermitian_from(a, False)
        w, v = hermitian_system(a)
        u, s, vh = jnp.where(w[..., None, :] < 0, -v, v), jnp.abs(w), adjoint(v)
    else:
        u, s, vh = singular_system(a, False)
    return rounded(_pseudo_inverse(a, u, s, vh, as_scalar(rcond, "rcond", s.dtype)), x)


@linalg_op(differentiable=False)
def matrix_rank(
    x: Array,
    tol: Scalar | None = None,
    hermitian: bool = False,
    atol: Scalar | None = None,
    rtol: Scalar | None = None,
) -> Array:
    """How many singular values exceed ``tol``, or else ``max(atol, rtol * largest)``.

    ``rtol`` defaults to the longer side times the dtype's epsilon, or to 0 where ``atol > 0``.
    Tolerances broadcast against the batch. With ``hermitian`` only the lower triangle is read.

    >>> jaxops.linalg.matrix_rank(jnp.array([[1.0, 2.0], [2.0, 4.0]])).tolist()
    1
    """
    is_alone = tol is None or (atol is None and rtol is None)
    require(is_alone, "tol", "be left out if atol or rtol is given", "both")
    require_real(tol=tol, atol=atol, rtol=rtol)
    a = lax.stop_gradient(as_matrices(x, square=hermitian))
    s = jnp.abs(hermitian_system(hermitian_from(a, False))[0]) if hermitian else singular_values(a)
    given = {n: t for n, t in {"tol": tol, "atol": atol, "rtol": rtol}.items() if t is not None}
    require_broadcastable(**{"the batch of x": _largest(s)}, **given)
    if tol is None:
        least = jnp.asarray(0 if atol is None else atol, s.dtype)
        if rtol is None:
            rtol = jnp.where(least > 0, 0, max(x.shape[-2:]) * jnp.finfo(s.dtype).eps)
        tol = jnp.maximum(least, jnp.asarray(rtol, s.dtype) * _largest(s))
    return (s > jnp.asarray(tol, s.dtype)[..., None]).sum(-1, dtypes.available(dtypes.int64))


def _full_rank_solution(a: Array, b: Array) -> Array:
    if a.shape[-2] >= a.shape[-1]:
        q, r = lax.linalg.qr(a, full_matrices=False)
        return triangular_solution(r, product(adjoint(q), b), lower=False)
    q, r = lax.linalg.qr(adjoint(a), full_matrices=False)
    return product(q, triangular_solution(adjoint(r), b, lower=True))


def _verify_full_rank(a: Arguments, results: tuple[Array, ...]) -> Faults:
    if a.driver != "gels":
        return {}
    message = "x must have full rank if driver is 'gels', received a matrix that does not"
    return {
        message: jnp.isnan(results[0]).any() & jnp.isfinite(a.x).all() & jnp.isfinite(a.y).all()
    }


@linalg_op(method=True, verify=_verify_full_rank)
def lstsq(
    x: Array, y: Array, rcond: Scalar | None = None, driver: str | None = None
) -> tuple[Array, Array, Array, Array]:
    """The least ``z`` that minimises ``norm(x @ z - y)``, with residuals, rank and singular values.

    Singular values up to ``rcond`` times the largest count as zero. ``driver`` decides what is
    left empty: ``"gelsy"``, the default, has no residuals or singular values, ``"gelsd"`` and
    ``"gelss"`` have all, and ``"gels"``, which needs full rank, has no rank or singular values.
    The squared residuals are given only if ``x`` has more rows than columns.

    >>> jaxops.linalg.lstsq(jnp.array([[2.0], [0.0]]), jnp.array([[6.0], [1.0]]))[0].tolist()
    [[3.0]]
    """
    require_choice(driver, "driver", None, "gels", "gelsy", "gelsd", "gelss")
    dtype = inexact_dtype(x, y)
    a, b = as_matrices(x, "x", dtype), as_matrices(y, "y", dtype)
    rows, columns = a.shape[-2:]
    require(b.shape[-2] == rows, "y", f"have {rows} rows, as x has", f"shape {list(y.shape)}")
    batch_shape(x=x, y=y)
    residuals = values = jnp.zeros(0, a.real.dtype)
    if driver == "gels":
        solution, rank = _full_rank_solution(a, b), jnp.zeros(0, dtypes.available(dtypes.int64))
    else:
        u, s, vh = singular_system(a, False)
        default = max(rows, columns) * (1e-7 if s.dtype == dtypes.float32 else 1e-15)
        cutoff = as_scalar(default if rcond is None else rcond, "rcond", s.dtype)
        cutoff = jnp.where(cutoff < 0, jnp.finfo(s.dtype).eps, cutoff)  # as in LAPACK
        solution = product(_pseudo_inverse(a, u, s, vh, cutoff), b)
        rank = (_inverse_values(s, cutoff) != 0).sum(-1, dtypes.int32)
        values = s if driver in ("gelsd", "gelss") else values
    if rows > columns and driver not in (None, "gelsy"):
        error = product(a, solution) - b
        residuals = (error * error.conj()).real.sum(-2)
    return rounded((solution, residuals, rank, values), x, y)
