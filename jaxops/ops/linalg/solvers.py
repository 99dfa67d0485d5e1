"""Linear systems and inverses. A singular matrix raises, or gives NaN when it is traced."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxops.core.checks import require, require_choice
from jaxops.core.definition import Arguments, Faults
from jaxops.core.indices import poison
from jaxops.core.meshes import varying_like
from jaxops.core.promotion import inexact_dtype, widen
from jaxops.ops.linalg.factorizations import check_pivots, row_order
from jaxops.ops.linalg.matrices import (
    adjoint,
    as_matrices,
    batch_shape,
    diagonal,
    identity_like,
    linalg_op,
    per_matrix,
    product,
    rounded,
)


def _has_no_zero_pivot(factor: Array) -> Array:
    return (diagonal(factor) != 0).all(-1)


def is_invertible(x: Array) -> Array:
    return _has_no_zero_pivot(lax.linalg.lu(lax.stop_gradient(x))[0])


def _substitute(
    a: Array, b: Array, *, lower: bool, transpose: bool = False, unit: bool = False
) -> Array:
    return lax.linalg.triangular_solve(
        a, b, left_side=True, lower=lower, transpose_a=transpose, unit_diagonal=unit
    )


def _lu_substitute(lu: Array, order: Array, b: Array, transpose: bool) -> Array:
    """Solve one system whose matrix, with its rows in ``order``, has the factors ``lu``."""
    if transpose:
        b = _substitute(lu, b, lower=False, transpose=True)
        b = _substitute(lu, b, lower=True, transpose=True, unit=True)
        return b[jnp.argsort(order)]
    return _substitute(lu, _substitute(lu, b[order], lower=True, unit=True), lower=False)


def _over_batches(solve_one: Callable[..., Array], *operands: Array) -> Array:
    """Broadcast by ``vmap``, which factorises a shared matrix once and does not copy it."""
    inputs = ",".join(["(n,n)", "(n,k)", "(n)"][: len(operands)])
    return jnp.vectorize(solve_one, signature=f"{inputs}->(n,k)")(*operands)


def solve_matrices(a: Array, b: Array) -> Array:
    """``inv(a) @ b``, or NaN where ``a`` is singular. Derivatives reuse the factors."""

    def solve_one(a: Array, b: Array) -> Array:
        lu, _, order = lax.linalg.lu(lax.stop_gradient(a))

        def substitute(_: object, b: Array, transpose: bool = False) -> Array:
            return poison(_lu_substitute(lu, order, b, transpose), _has_no_zero_pivot(lu))

        transposed = functools.partial(substitute, transpose=True)
        return lax.custom_linear_solve(lambda x: product(a, x), b, substitute, transposed)

    return _over_batches(solve_one, *varying_like((a, b)))


def invert(x: Array) -> Array:
    return solve_matrices(x, identity_like(x))


def triangular_solution(
    a: Array, b: Array, *, lower: bool, transpose: bool = False, unit: bool = False
) -> Array:
    """``inv(a) @ b`` for one triangle of ``a``, or NaN where that is singular."""
    solve_one = functools.partial(_substitute, lower=lower, transpose=transpose, unit=unit)
    solution = _over_batches(solve_one, a, b)
    return solution if unit else poison(solution, per_matrix(_has_no_zero_pivot(a)))


def _as_system(**operands: Array) -> tuple[Array, Array]:
    """Square matrices and their right-hand sides, in one dtype."""
    (a_name, a), (b_name, b) = operands.items()
    dtype = inexact_dtype(a, b)
    a, b = as_matrices(a, a_name, dtype, square=True), as_matrices(b, b_name, dtype)
    rule = f"have {a.shape[-1]} rows, as {a_name} has"
    require(b.shape[-2] == a.shape[-1], b_name, rule, f"shape {list(b.shape)}")
    batch_shape(**operands)
    return a, b


def _singular(x: Array, result: Array) -> Faults:
    """Overflow and NaN in the input also give NaN, so only then is ``x`` factorised again."""
    none = jnp.zeros(x.shape[:-2], bool)
    flags = lax.cond(
        jnp.isnan(result).any(), lambda: ~is_invertible(x), lambda: varying_like(none, x)
    )
    return {"x must be invertible, received a singular matrix": flags}


def verify_inverse(a: Arguments, result: Array) -> Faults:
    return _singular(as_matrices(a.x), result[..., :1, :1])


def _zero_on_diagonal(argument: str, factor: Array) -> Faults:
    message = f"{argument} must have no zero on its diagonal, received a singular matrix"
    return {message: ~_has_no_zero_pivot(factor)}


@linalg_op(aliases=["inverse"], verify=verify_inverse)
def inv(x: Array) -> Array:
    """The inverse of each square matrix.

    >>> jaxops.linalg.inv(jnp.array([[2.0, 1.0], [1.0, 1.0]])).tolist()
    [[1.0, -1.0], [-1.0, 2.0]]
    """
    return rounded(invert(as_matrices(x, square=True)), x)


def _coefficients(x: Array, y: Array, left: bool) -> Array:
    matrices = as_matrices(x, "x", inexact_dtype(x, y), square=True)
    return matrices if left else matrices.mT


def _verify_solution(a: Arguments, solution: Array) -> Faults:
    return _singular(_coefficients(a.x, a.y, a.left), solution)


@linalg_op(method=True, verify=_verify_solution)
def solve(x: Array, y: Array, left: bool = True) -> Array:
    """The ``z`` with ``x @ z = y``, or with ``z @ x = y`` if not ``left``.

    ``y`` holds vectors if it is 1-D, or if ``left`` and its shape is ``x.shape[:-1]``.

    >>> jaxops.linalg.solve(jnp.array([[2.0, 1.0], [1.0, 1.0]]), jnp.array([4.0, 3.0])).tolist()
    [1.0, 2.0]
    """
    a, b = _coefficients(x, y, left), widen(y, inexact_dtype(x, y))
    b = b if left or b.ndim < 2 else b.mT
    holds_vectors = b.ndim == 1 or (left and b.shape == a.shape[:-1])
    solution = solve_matrices(*_as_system(x=a, y=b[..., None] if holds_vectors else b))
    if holds_vectors:
        return rounded(solution[..., 0], x, y)
    return rounded(solution if left else solution.mT, x, y)


@linalg_op(verify=lambda a, _: {} if a.unitriangular else _zero_on_diagonal("x", a.x))
def triangular_solve(
    x: Array, y: Array, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Array:
    """The ``z`` with ``x @ z = y``, or ``x.T @ z = y``, for the upper or lower triangle of ``x``.

    With ``unitriangular`` the diagonal is taken to hold ones.

    >>> x, y = jnp.array([[1.0, 1.0], [0.0, 2.0]]), jnp.array([[3.0], [4.0]])
    >>> jaxops.linalg.triangular_solve(x, y).tolist()
    [[1.0], [2.0]]
    """
    a, b = _as_system(x=x, y=y)
    solution = triangular_solution(
        a, b, lower=not upper, transpose=bool(transpose), unit=bool(unitriangular)
    )
    return rounded(solution, x, y)


@linalg_op(method=True, verify=lambda a, _: _zero_on_diagonal("y", a.y))
def cholesky_solve(x: Array, y: Array, upper: bool = False) -> Array:
    """The ``z`` with ``a @ z = x``, where ``y`` is the lower or upper Cholesky factor of ``a``.

    >>> jaxops.linalg.cholesky_solve(jnp.array([[8.0]]), jnp.array([[2.0]])).tolist()
    [[2.0]]
    """
    factor, b = _as_system(y=y, x=x)
    factor = adjoint(factor) if upper else factor
    b = triangular_solution(factor, b, lower=True)
    return rounded(triangular_solution(factor.conj(), b, lower=True, transpose=True), x, y)


@linalg_op(method=True, verify=verify_inverse)
def cholesky_inverse(x: Array, upper: bool = False) -> Array:
    """The inverse of ``x @ x.H``, or of ``x.H @ x`` if ``upper``, without forming that product.

    >>> jaxops.linalg.cholesky_inverse(jnp.array([[2.0, 0.0], [0.0, 1.0]])).tolist()
    [[0.25, 0.0], [0.0, 1.0]]
    """
    inverse = invert(as_matrices(x, square=True))
    inverse = adjoint(inverse) if upper else inverse
    return rounded(product(adjoint(inverse), inverse), x)


@linalg_op(
    check=lambda a: check_pivots(a.pivots, "pivots", a.lu),
    verify=lambda a, _: _zero_on_diagonal("lu", a.lu),
)
def lu_solve(b: Array, lu: Array, pivots: Array, trans: str = "N") -> Array:
    """The ``z`` with ``a @ z = b``, given ``lu, pivots = lu(a)``.

    ``trans="T"`` solves with the transpose of ``a``, and ``"C"`` with its conjugate transpose.

    >>> factors = jaxops.linalg.lu(jnp.array([[0.0, 1.0], [2.0, 0.0]]))
    >>> jaxops.linalg.lu_solve(jnp.array([[3.0], [4.0]]), *factors).tolist()
    [[2.0], [3.0]]
    """
    require_choice(trans, "trans", "N", "T", "C")
    factors, sides = _as_system(lu=lu, b=b)
    order, valid = row_order(pivots, "pivots", factors)
    batch_shape(b=sides, lu=factors, pivots=order[..., None])

    def solve_one(factors: Array, sides: Array, order: Array) -> Array:
        return _lu_substitute(factors, order, sides, trans != "N")

    solution = _over_batches(solve_one, factors.conj() if trans == "C" else factors, sides, order)
    return rounded(poison(solution, per_matrix(valid & _has_no_zero_pivot(factors))), b, lu)
