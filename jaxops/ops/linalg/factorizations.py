"""Cholesky, LU and QR factorisations."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core.checks import require, require_choice, require_integer, require_shape
from jaxops.core.definition import Arguments, Faults
from jaxops.core.indices import in_range, require_in_range
from jaxops.core.promotion import inexact_dtype, widen
from jaxops.ops.linalg.matrices import (
    adjoint,
    as_matrices,
    batch_shape,
    diagonal,
    hermitian_from,
    identity_like,
    is_finite,
    linalg_op,
    per_matrix,
    product,
    rounded,
)


def _verify_definite(a: Arguments, factor: Array) -> Faults:
    message = "x must be positive definite, received a matrix that is not"
    return {message: jnp.isnan(diagonal(factor)).any(-1) & is_finite(a.x)}


@linalg_op(aliases=["cholesky"], verify=_verify_definite)
def cholesky(x: Array, upper: bool = False) -> Array:
    """The lower triangular ``l`` with ``x = l @ l.H``, or ``l.H`` if ``upper``.

    Only that triangle of ``x`` is read. The gradient is Hermitian.

    >>> jaxops.linalg.cholesky(jnp.array([[4.0, 2.0], [2.0, 10.0]])).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    matrices = hermitian_from(as_matrices(x, square=True), bool(upper))
    factor = lax.linalg.cholesky(matrices, symmetrize_input=False)
    return rounded(adjoint(factor) if upper else factor, x)


def _eliminate_in_order(x: Array) -> Array:
    """Gaussian elimination without row exchanges, which LAPACK lacks."""
    rows, columns = jnp.arange(x.shape[-2])[:, None], jnp.arange(x.shape[-1])

    def eliminate(k: Array, x: Array) -> Array:
        row, column = (lax.dynamic_index_in_dim(x, k, axis) for axis in (x.ndim - 2, x.ndim - 1))
        multiples = jnp.where(column == 0, 0, column / lax.dynamic_index_in_dim(row, k, x.ndim - 1))
        updated = jnp.where(columns == k, multiples, x - multiples * row)
        return jnp.where((rows > k) & (columns >= k), updated, x)

    return lax.fori_loop(0, min(x.shape[-2:]), eliminate, x) if x.size else x


def _triangles(packed: Array) -> tuple[Array, Array]:
    rank = min(packed.shape[-2:])
    left = packed[..., :rank]
    return jnp.tril(left, -1) + identity_like(left), jnp.triu(packed[..., :rank, :])


@jax.custom_jvp
def _as_factors_of(x: Array, packed: Array) -> Array:
    """``packed``, differentiated as the LU factors of ``x``. JAX's rule pads both to squares."""
    return packed


@_as_factors_of.defjvp
def _as_factors_of_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    packed, dx = _as_factors_of(*primals), tangents[0]
    rank = min(packed.shape[-2:])
    corner = packed[..., :rank, :rank]
    lower, upper = _triangles(corner)

    def over_lower(b: Array) -> Array:
        return lax.linalg.triangular_solve(lower, b, left_side=True, lower=True, unit_diagonal=True)

    def over_upper(b: Array) -> Array:
        return lax.linalg.triangular_solve(upper, b)

    change = over_upper(over_lower(dx[..., :rank, :rank]))
    d_lower, d_upper = product(lower, jnp.tril(change, -1)), product(jnp.triu(change), upper)
    if packed.shape[-2] > rank:
        below = over_upper(dx[..., rank:, :] - product(packed[..., rank:, :], d_upper))
        return packed, jnp.concatenate([d_lower + d_upper, below], -2)
    beside = over_lower(dx[..., rank:] - product(d_lower, packed[..., rank:]))
    return packed, jnp.concatenate([d_lower + d_upper, beside], -1)


def _verify_lu(a: Arguments, results: tuple[Array, ...]) -> Faults:
    if a.pivot or a.get_infos:
        return {}
    message = "x must need no row exchanges if pivot is False, received a matrix that does"
    return {message: is_finite(a.x) & ~is_finite(results[0])}


@linalg_op(method=True, verify=_verify_lu)
def lu(x: Array, pivot: bool = True, get_infos: bool = False) -> tuple[Array, ...]:
    """The factors of ``x = p @ l @ u`` packed in one matrix, and the row exchanges counted from 1.

    ``get_infos`` adds the position, from 1, of the first zero on the diagonal of ``u``, or 0.

    >>> [part.tolist() for part in jaxops.linalg.lu(jnp.array([[1.0, 3.0], [2.0, 4.0]]))]
    [[[2.0, 4.0], [0.5, 1.0]], [2, 2]]
    """
    matrices, rank = as_matrices(x), min(x.shape[-2:], default=0)
    steps = jnp.arange(rank, dtype=dtypes.int32)
    if pivot:
        packed, pivots, order = lax.linalg.lu(lax.stop_gradient(matrices))
        matrices = jnp.take_along_axis(matrices, order[..., None], -2)
    else:
        packed = _eliminate_in_order(lax.stop_gradient(matrices))
        pivots = jnp.broadcast_to(steps, (*x.shape[:-2], rank))
    results = rounded(_as_factors_of(matrices, packed), x), pivots + 1
    first_zero = jnp.where(diagonal(packed) == 0, steps, rank).min(-1, initial=rank)
    return (*results, (first_zero + 1) % (rank + 1)) if get_infos else results


def check_pivots(pivots: Any, argument: str, packed: Any) -> None:
    if len(getattr(packed, "shape", ())) >= 2:
        require_in_range(pivots, argument, 1, packed.shape[-2] + 1)


def row_order(pivots: Array, argument: str, packed: Array) -> tuple[Array, Array]:
    """The order in which the exchanges leave the rows, and whether all of them were in range."""
    require_integer(**{argument: pivots})
    rows, rank = packed.shape[-2], min(packed.shape[-2:])
    rule = f"hold {rank} row exchanges for each matrix"
    require(pivots.shape[-1:] == (rank,), argument, rule, f"shape {list(pivots.shape)}")
    from_one, valid = in_range(pivots, argument, 1, rows + 1)
    from_zero = jnp.maximum(from_one - 1, 0).astype(dtypes.int32)
    return lax.linalg.lu_pivots_to_permutation(from_zero, rows), valid.all(-1)


@linalg_op(method=True, check=lambda a: check_pivots(a.y if a.unpack_pivots else None, "y", a.x))
def lu_unpack(
    x: Array, y: Array, unpack_ludata: bool = True, unpack_pivots: bool = True
) -> tuple[Array, Array, Array]:
    """``(p, l, u)`` from the two results of ``lu``. Parts that are not asked for are empty.

    >>> factors = jaxops.linalg.lu(jnp.array([[1.0, 3.0], [2.0, 4.0]]))
    >>> [part.tolist() for part in jaxops.linalg.lu_unpack(*factors)]
    [[[0.0, 1.0], [1.0, 0.0]], [[1.0, 0.0], [0.5, 1.0]], [[2.0, 4.0], [0.0, 1.0]]]
    """
    packed = as_matrices(x)
    permutation = lower = upper = jnp.zeros(0, dtypes.float32)
    if unpack_ludata:
        lower, upper = rounded(_triangles(packed), x)
    if unpack_pivots:
        order, valid = row_order(y, "y", packed)
        require_shape(y, "y", (*x.shape[:-2], y.shape[-1]), "the batch sizes of x")
        ones = jnp.arange(x.shape[-2])[:, None] == order[..., None, :]
        permutation = jnp.where(per_matrix(valid), ones, jnp.nan).astype(inexact_dtype(x))
    return permutation, lower, upper


@linalg_op(method=True)
def qr(x: Array, mode: str = "reduced") -> Array | tuple[Array, Array]:
    """``(q, r)`` with ``x = q @ r``, orthonormal columns in ``q``, and ``r`` upper triangular.

    ``mode="complete"`` makes ``q`` square, and ``mode="r"`` gives the reduced ``r`` alone.

    >>> [part.shape for part in jaxops.linalg.qr(jnp.ones((4, 2)))]
    [(4, 2), (2, 2)]
    """
    require_choice(mode, "mode", "reduced", "complete", "r")
    q, r = lax.linalg.qr(as_matrices(x), full_matrices=mode == "complete")
    return rounded(r if mode == "r" else (q, r), x)


def _reflections(x: Array, tau: Array) -> Array:
    """Their product is ``1 - v @ t @ v.H`` for a triangular ``t``, so no loop is needed."""
    (rows, columns), received = x.shape[-2:], f"shape {list(tau.shape)}"
    require(rows >= columns, "x", "have no more columns than rows", f"shape {list(x.shape)}")
    fits = tau.ndim and tau.shape[:-1] == x.shape[:-2] and tau.shape[-1] <= columns
    require(fits, "tau", f"hold at most {columns} factors for each matrix of x", received)
    v, scale = _triangles(x[..., : tau.shape[-1]])[0], tau[..., None]
    weights = lax.linalg.triangular_solve(
        scale * product(adjoint(v), v),
        scale * adjoint(v[..., :columns, :]),
        left_side=True,
        unit_diagonal=True,
    )
    return identity_like(x) - product(v, weights)


@linalg_op(method=True)
def householder_product(x: Array, tau: Array) -> Array:
    """The first columns of the product of the reflections ``1 - tau[i] * v @ v.H``.

    Each ``v`` is 1 at ``i``, 0 before it, and column ``i`` of ``x`` after it.

    >>> jaxops.linalg.householder_product(jnp.array([[7.0], [1.0]]), jnp.array([1.0])).tolist()
    [[0.0], [-1.0]]
    """
    dtype = inexact_dtype(x, tau)
    return rounded(_reflections(as_matrices(x, "x", dtype), widen(tau, dtype)), x, tau)


@linalg_op(method=True)
def ormqr(x: Array, tau: Array, y: Array, left: bool = True, transpose: bool = False) -> Array:
    """``q @ y``, or ``y @ q`` if not ``left``, for ``q = householder_product(x, tau)`` or ``q.H``.

    >>> jaxops.linalg.ormqr(jnp.ones((2, 2)), jnp.array([1.0, 0.0]), jnp.eye(2)).tolist()
    [[0.0, -1.0], [-1.0, 0.0]]
    """
    dtype = inexact_dtype(x, tau, y)
    q = _reflections(as_matrices(x, "x", dtype), widen(tau, dtype))
    other = as_matrices(y, "y", dtype)
    q = adjoint(q) if transpose else q
    first, second = (q, other) if left else (other, q)
    rule = f"have {q.shape[-1]} rows" if left else f"have {q.shape[-2]} columns"
    require(first.shape[-1] == second.shape[-2], "y", rule, f"shape {list(y.shape)}")
    batch_shape(x=x, y=y)
    return rounded(product(first, second), x, tau, y)
