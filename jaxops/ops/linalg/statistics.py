"""Covariance, correlation, and randomised low-rank decompositions."""

import jax.numpy as jnp
from jax import Array, lax

from jaxops.core import Key
from jaxops.core.checks import (
    as_int,
    require,
    require_broadcasts_to,
    require_rank,
    require_real,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.promotion import inexact_dtype, widen
from jaxops.core.staging import concrete
from jaxops.ops.bits import unit_normal
from jaxops.ops.linalg.matrices import adjoint, as_matrices, linalg_op, product, rounded
from jaxops.ops.linalg.p_norm import divided, p_norm
from jaxops.ops.linalg.spectra import Triple, singular_system
from jaxops.ops.value_checks import (
    refuse_negative,
    refuse_values,
)


def _variables(x: Array, rowvar: bool) -> Array:
    """A row for each variable. As in Paddle, a single row is always one variable."""
    require_rank(x, "x", 1, 2)
    rows = jnp.atleast_2d(widen(x, inexact_dtype(x)))
    return rows if rowvar or len(rows) == 1 else rows.T


def _centred(rows: Array, weights: Array) -> Array:
    return rows - divided((rows * weights).sum(1, keepdims=True), weights.sum())


def _check_weights(a: Arguments) -> None:
    for name, given in (("fweights", a.fweights), ("aweights", a.aweights)):
        refuse_negative(given, name)
        if (weights := concrete(given)) is not None and weights.size:
            require(weights.any(), name, "not all be zero", "only zeros")
    refuse_values(a.fweights, "fweights", "hold whole numbers", lambda counts: counts % 1 != 0)


@linalg_op(method=True, check=_check_weights)
def cov(
    x: Array,
    rowvar: bool = True,
    ddof: bool = True,
    fweights: Array | None = None,
    aweights: Array | None = None,
) -> Array:
    """The covariance of the rows, or of the columns if not ``rowvar``; unbiased if ``ddof``.

    ``fweights`` counts how often each observation occurred, and ``aweights`` is its importance.

    >>> jaxops.linalg.cov(jnp.array([[0.0, 1.0, 2.0], [4.0, 2.0, 0.0]])).tolist()
    [[1.0, -2.0], [-2.0, 4.0]]
    """
    rows = _variables(x, rowvar)
    require_real(fweights=fweights, aweights=aweights)
    for name, given in (("fweights", fweights), ("aweights", aweights)):
        require_shape(given, name, rows.shape[1:], "one for each observation")
    ones = jnp.ones(rows.shape[1], rows.real.dtype)
    counts, importance = (ones if w is None else w.astype(ones.dtype) for w in (fweights, aweights))
    weights = counts * importance
    total, centred = weights.sum(), _centred(rows, weights)
    lost = 1 if aweights is None else (weights * importance).sum() / total
    divisor = jnp.maximum(total - lost, 0) if ddof else total
    return rounded(divided(product(centred, adjoint(centred * weights)), divisor).squeeze(), x)


@linalg_op(method=True)
def corrcoef(x: Array, rowvar: bool = True) -> Array:
    """Pearson's correlation of the rows, or of the columns if not ``rowvar``.

    >>> jaxops.linalg.corrcoef(jnp.array([[0.0, 0.0, 2.0, 2.0], [5.0, 5.0, 1.0, 1.0]])).tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    rows = _variables(x, rowvar)
    centred = _centred(rows, jnp.ones(rows.shape[1], rows.real.dtype))
    units = divided(centred, p_norm(centred, 2, (1,), keepdims=True))
    cosines = product(units, adjoint(units)).squeeze()
    if jnp.iscomplexobj(cosines):
        return lax.complex(cosines.real.clip(-1, 1), cosines.imag.clip(-1, 1))
    return rounded(cosines.clip(-1, 1), x)


def _leading_triple(x: Array, q: int | None, niter: int, key: Array) -> Triple:
    """Subspace iteration from a random start, then the exact SVD within that subspace."""
    if x.shape[-2] < x.shape[-1]:
        v, s, u = _leading_triple(adjoint(x), q, niter, key)
        return u, s, v
    side = x.shape[-1]
    rank = min(6, side) if q is None else as_int(q, "q", 0)
    require(rank <= side, "q", f"not exceed the shorter side of x ({side})", rank)

    def orthonormal(columns: Array) -> Array:
        return lax.linalg.qr(columns, full_matrices=False)[0]

    def refined(_: Array, basis: Array) -> Array:
        return orthonormal(product(adjoint(x), orthonormal(product(x, basis))))

    steps = as_int(niter, "niter", 0)
    if rank == side:
        u, s, vh = singular_system(x, False)
        return u, s, adjoint(vh)
    start = unit_normal(key, (x.shape[-2], rank), x.real.dtype).astype(x.dtype)
    basis = lax.fori_loop(0, steps, refined, orthonormal(product(adjoint(x), start)))
    u, s, vh = singular_system(product(x, basis), False)
    return u, s, product(basis, adjoint(vh))


@linalg_op(method=True)
def svd_lowrank(
    x: Array,
    q: int | None = None,
    niter: int = 2,
    M: Array | None = None,  # noqa: N803
    *,
    key: Key,
) -> Triple:
    """``(u, s, v)`` of rank ``q``, by default 6, with ``x - M`` close to ``u @ diag(s) @ v.H``.

    The method is randomised; each of its ``niter`` iterations sharpens the result.

    >>> [part.shape for part in jaxops.linalg.svd_lowrank(jnp.eye(5, 4), q=2)]
    [(5, 2), (2,), (4, 2)]
    """
    a = as_matrices(x, "x", inexact_dtype(x, M))
    if M is not None:
        require_broadcasts_to(M, "M", x.shape)
        a -= M.astype(a.dtype)
    return rounded(_leading_triple(a, q, niter, key), x, M)


@linalg_op(method=True)
def pca_lowrank(
    x: Array, q: int | None = None, center: bool = True, niter: int = 2, *, key: Key
) -> Triple:
    """``svd_lowrank`` of ``x`` less its mean row, if ``center``. ``v`` holds the principal axes.

    >>> [part.shape for part in jaxops.linalg.pca_lowrank(jnp.eye(5, 4), q=2)]
    [(5, 2), (2,), (4, 2)]
    """
    a = as_matrices(x)
    return rounded(
        _leading_triple(a - a.mean(-2, keepdims=True) if center else a, q, niter, key), x
    )
