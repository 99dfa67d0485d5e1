"""Singular values and eigenvalues.

JAX's derivative rules divide by the gaps between values, so one repeated value makes every gradient
NaN. Here a rotation among equal values, which has no derivative, is left out, and the rest stands.
Second derivatives can depend on that rotation, so they need distinct values.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops.core.checks import require_choice
from jaxops.core.indices import poison
from jaxops.ops.linalg.matrices import (
    adjoint,
    as_matrices,
    diagonal,
    hermitian_from,
    inverse_or_zero,
    is_finite,
    linalg_op,
    per_matrix,
    product,
    rounded,
)
from jaxops.ops.linalg.solvers import solve_matrices

Pair = tuple[Array, Array]
Triple = tuple[Array, Array, Array]


def _without_infinities(x: Array) -> Pair:
    """``x`` with zeros for matrices on which LAPACK might not return, and which ones were kept."""
    valid = is_finite(x)
    return jnp.where(per_matrix(valid), x, 0), valid


def _inverse_gaps(values: Array) -> Array:
    """``1 / (values[j] - values[i])`` at ``[i, j]``, or 0 where they are equal."""
    return inverse_or_zero(values[..., None, :] - values[..., :, None])


def _outside_span(x: Array, basis: Array) -> Array:
    """The part of the columns of ``x`` that is orthogonal to those of ``basis``."""
    return x - product(basis, product(adjoint(basis), x))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def singular_system(x: Array, full: bool) -> Triple:
    """``u``, ``s`` and ``vh``."""
    x, valid = _without_infinities(x)
    u, s, vh = lax.linalg.svd(x, full_matrices=full)
    return poison(u, per_matrix(valid)), poison(s, valid[..., None]), poison(vh, per_matrix(valid))


def _basis_tangent(basis: Array, rotation: Array, drift: Array) -> Array:
    """How singular vectors turn within their span, drift out of it, and move their complement."""
    rank = rotation.shape[-1]
    vectors, complement = basis[..., :rank], basis[..., rank:]
    tangent = product(vectors, rotation)
    if basis.shape[-2] > rank:
        tangent += _outside_span(drift, vectors)
    if not complement.shape[-1]:
        return tangent
    return jnp.concatenate([tangent, -product(vectors, product(adjoint(tangent), complement))], -1)


@singular_system.defjvp
def _singular_system_jvp(
    full: bool, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Triple, Triple]:
    (x,), (dx,) = primals, tangents
    u, s, vh = singular_system(x, full)
    v, rank = adjoint(vh), s.shape[-1]
    dx_v, dxh_u = product(dx, v[..., :rank]), product(adjoint(dx), u[..., :rank])
    change = product(adjoint(u[..., :rank]), dx_v)
    together = (change + adjoint(change)) / 2 * _inverse_gaps(s)
    apart = (change - adjoint(change)) / 2 * inverse_or_zero(s[..., None, :] + s[..., :, None])
    inverse = inverse_or_zero(s)[..., None, :]
    du = _basis_tangent(u, together + apart, dx_v * inverse)
    dv = _basis_tangent(v, together - apart, dxh_u * inverse)
    return (u, s, vh), (du, diagonal(change).real, adjoint(dv))


@jax.custom_jvp
def singular_values(x: Array) -> Array:
    x, valid = _without_infinities(x)
    return poison(lax.linalg.svd(x, full_matrices=False, compute_uv=False), valid[..., None])


@singular_values.defjvp
def _singular_values_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Pair:
    (x,), (dx,) = primals, tangents
    u, s, vh = singular_system(x, False)
    return s, (u.conj() * product(dx, adjoint(vh))).real.sum(-2)


@jax.custom_jvp
def hermitian_system(x: Array) -> Pair:
    """The eigenvalues and eigenvectors of Hermitian matrices."""
    x, valid = _without_infinities(x)
    v, w = lax.linalg.eigh(x, symmetrize_input=False)
    return poison(w, valid[..., None]), poison(v, per_matrix(valid))


@hermitian_system.defjvp
def _hermitian_system_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    (x,), (dx,) = primals, tangents
    w, v = hermitian_system(x)
    dx_v = product(dx, v)
    dv = product(v, _inverse_gaps(w) * product(adjoint(v), dx_v))
    if jnp.iscomplexobj(v):  # LAPACK keeps the first component real
        dv = _holding_phase(dv, v, jnp.arange(v.shape[-1])[:, None] == 0)
    return (w, v), ((v.conj() * dx_v).real.sum(-2), dv)


def _holding_phase(dv: Array, v: Array, is_real: Array) -> Array:
    """The tangent under which the one component of each vector that is marked stays real."""
    anchor, change = (jnp.where(is_real, z, 0).sum(-2, keepdims=True) for z in (v.real, dv.imag))
    return dv - 1j * v * (change * inverse_or_zero(anchor))


@jax.custom_jvp
def _general_system(x: Array) -> Pair:
    w, v = lax.linalg.eig(x, compute_left_eigenvectors=False)
    return w, v


@_general_system.defjvp
def _general_system_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    (x,), (dx,) = primals, tangents
    w, v = _general_system(x)
    if not x.size:
        return (w, v), (jnp.zeros_like(w), jnp.zeros_like(v))
    change = solve_matrices(v, product(dx.astype(v.dtype), v))
    dv = product(v, _inverse_gaps(w) * change)
    # LAPACK keeps each vector at length 1, with its largest component real.
    dv -= v * (v.conj() * dv).real.sum(-2, keepdims=True)
    largest = jnp.argmax(jnp.where(v.imag == 0, jnp.abs(v), jnp.abs(v) / 2), -2, keepdims=True)
    dv = _holding_phase(dv, v, jnp.arange(v.shape[-1])[:, None] == largest)
    return (w, v), (diagonal(change), dv)


@jax.custom_jvp
def _general_values(x: Array) -> Array:
    return lax.linalg.eig(x, compute_left_eigenvectors=False, compute_right_eigenvectors=False)[0]


_general_values.defjvp(lambda x, dx: jax.jvp(lambda x: _general_system(x)[0], x, dx))


@linalg_op
def svd(x: Array, full_matrices: bool = False) -> Triple:
    """``(u, s, vh)`` such that ``x = u @ diag(s) @ vh``, with ``s`` in descending order.

    With ``full_matrices``, ``u`` and ``vh`` are completed to square matrices.

    >>> [part.shape for part in jaxops.linalg.svd(jnp.ones((4, 2)))]
    [(4, 2), (2,), (2, 2)]
    """
    return rounded(singular_system(as_matrices(x), bool(full_matrices)), x)


@linalg_op
def svdvals(x: Array) -> Array:
    """The singular values, in descending order.

    >>> jaxops.linalg.svdvals(jnp.array([[1.0, 0.0], [0.0, -2.0]])).tolist()
    [2.0, 1.0]
    """
    return rounded(singular_values(as_matrices(x)), x)


def _eigh(x: Array, triangle: str) -> Pair:
    require_choice(triangle, "UPLO", "L", "U")
    matrices = hermitian_from(as_matrices(x, square=True), triangle == "U")
    return rounded(hermitian_system(matrices), x)


@linalg_op
def eigh(x: Array, UPLO: str = "L") -> Pair:  # noqa: N803
    """The ascending eigenvalues of Hermitian matrices, and their eigenvectors as columns.

    Only the lower (``"L"``) or upper (``"U"``) triangle is read. The gradient is Hermitian.

    >>> values, vectors = jaxops.linalg.eigh(jnp.array([[3.0, 0.0], [0.0, 1.0]]))
    >>> values.tolist(), abs(vectors).tolist()
    ([1.0, 3.0], [[0.0, 1.0], [1.0, 0.0]])
    """
    return _eigh(x, UPLO)


@linalg_op(aliases=["eigvalsh"])
def eigvalsh(x: Array, UPLO: str = "L") -> Array:  # noqa: N803
    """The eigenvalues that ``eigh`` gives.

    >>> jaxops.linalg.eigvalsh(jnp.array([[3.0, 9.0], [0.0, 1.0]])).tolist()
    [1.0, 3.0]
    """
    return _eigh(x, UPLO)[0]


@linalg_op(method=True)
def eig(x: Array) -> Pair:
    """The complex eigenvalues of square matrices, and their unit eigenvectors as columns.

    >>> jaxops.linalg.eig(jnp.array([[2.0, 1.0], [0.0, 3.0]]))[0].tolist()
    [(2+0j), (3+0j)]
    """
    return _general_system(as_matrices(x, square=True))


@linalg_op(method=True)
def eigvals(x: Array) -> Array:
    """The complex eigenvalues of square matrices, in no particular order.

    >>> jaxops.linalg.eigvals(jnp.array([[0.0, 1.0], [-1.0, 0.0]])).imag.tolist()
    [1.0, -1.0]
    """
    return _general_values(as_matrices(x, square=True))
