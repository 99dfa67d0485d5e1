"""Norms of vectors and matrices."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxops import dtypes
from jaxops.core import Axes, Scalar, nn_op
from jaxops.core.checks import as_axes, as_scalar, require, require_choice, require_dtype
from jaxops.core.promotion import inexact_dtype, widen
from jaxops.dtypes import DTypeLike
from jaxops.ops.bounds import extreme
from jaxops.ops.linalg.matrices import (
    MATRIX_AXES,
    as_matrices,
    identity_like,
    linalg_op,
    per_matrix,
    rounded,
)
from jaxops.ops.linalg.p_norm import as_order, divided, p_norm
from jaxops.ops.linalg.solvers import invert, is_invertible
from jaxops.ops.linalg.spectra import singular_values

_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _cast(x: Array, dtype: DTypeLike | None) -> Array:
    target = dtypes.requested(dtype, inexact_dtype(x))
    kind = "a complex" if jnp.iscomplexobj(x) else "a floating-point"
    holds = dtypes.kind_rank(target) >= dtypes.kind_rank(inexact_dtype(x))
    require_dtype(holds, "dtype", kind, target)
    return x.astype(target)


def _vector_norm(x: Array, p: float, axis: Axes, keepdim: bool) -> Array:
    axes, wide = as_axes(axis, x.ndim), widen(x, x.dtype)
    if math.isinf(as_order(p)) and isinstance(axis, tuple) and len(axis) > 1 and x.size:
        # Over a list of axes Paddle shares the gradient among ties.
        return rounded(extreme(p_norm(wide, 1, ()), axes, keepdim, largest=p > 0), x)
    return rounded(p_norm(wide, p, axes, keepdim), x)


def _of_matrices(x: Array, p: float | str) -> Array:
    """The norm over the last two axes."""
    if p == "fro" or not x.size:
        return p_norm(x, 2, MATRIX_AXES)
    if p == "nuc":
        return singular_values(x).sum(-1)
    order = as_order(p)
    if abs(order) == 2:
        return extreme(singular_values(x), (-1,), largest=order > 0)
    sums = p_norm(x, 1, (-2 if abs(order) == 1 else -1,))
    return extreme(sums, (-1,), largest=order > 0)


def _matrix_norm(x: Array, p: float | str, axis: Axes, keepdim: bool) -> Array:
    require_choice(p, "p", *_MATRIX_ORDERS)
    wide, axes = as_matrices(x), as_axes(axis, x.ndim)
    require(len(axes) == 2, "axis", "name two axes for a matrix norm", axis)
    result = rounded(_of_matrices(jnp.moveaxis(wide, axes, MATRIX_AXES), p), x)
    return jnp.expand_dims(result, axes) if keepdim else result


@linalg_op
def vector_norm(
    x: Array,
    p: float = 2.0,
    axis: Axes = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """``sum(|x| ** p) ** (1 / p)`` over ``axis``, or over everything, after a cast to ``dtype``.

    ``p=0`` counts nonzero values, and an infinite ``p`` gives the largest or smallest magnitude.

    >>> jaxops.linalg.vector_norm(jnp.array([[3.0, 4.0], [0.0, 0.0]]), axis=1).tolist()
    [5.0, 0.0]
    """
    return _vector_norm(_cast(x, dtype), p, axis, keepdim)


@linalg_op
def matrix_norm(
    x: Array, p: float | str = "fro", axis: Sequence[int] = MATRIX_AXES, keepdim: bool = False
) -> Array:
    """The norm of the matrices whose rows and columns run along ``axis``.

    ``"fro"`` is the Euclidean norm of the entries and ``"nuc"`` the sum of the singular values.
    1, 2 and ``inf`` give the largest column sum, singular value and row sum of magnitudes, and
    their negatives the smallest.

    >>> jaxops.linalg.matrix_norm(jnp.array([[1.0, -2.0], [3.0, 4.0]]), 1).tolist()
    6.0
    """
    return _matrix_norm(x, p, axis, keepdim)


@linalg_op(aliases=["norm"])
def norm(
    x: Array,
    p: float | str | None = None,
    axis: Axes = None,
    keepdim: bool = False,
    out: None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """``matrix_norm`` if ``axis`` is a pair or ``p`` is ``"nuc"``, otherwise ``vector_norm``.

    ``p`` defaults to 2, which for a pair of axes is the largest singular value.

    >>> jaxops.linalg.norm(jnp.array([[1.0, 2.0], [2.0, 4.0]])).tolist()
    5.0
    """
    x, order = _cast(x, dtype), 2 if p is None else p
    if order == "nuc" or (isinstance(axis, tuple) and len(axis) == 2):
        return _matrix_norm(x, order, axis, keepdim)
    if isinstance(order, str):
        require_choice(order, "p", "fro", "nuc")
        order = 2
    return _vector_norm(x, order, axis, keepdim)


@linalg_op(method=True)
def cond(x: Array, p: float | str | None = None) -> Array:
    """The condition number ``norm(x, p) * norm(inv(x), p)``, infinite for a singular matrix.

    For 2, the default, and -2 it is a ratio of singular values, and ``x`` need not be square.

    >>> jaxops.linalg.cond(jnp.array([[4.0, 0.0], [0.0, 0.5]]), 1).tolist()
    8.0
    """
    order = 2 if p is None else p
    require_choice(order, "p", *_MATRIX_ORDERS)
    a = as_matrices(x, square=order not in (2, -2))
    if not a.size:
        return rounded(_of_matrices(a, order), x)
    if order in (2, -2):
        values = singular_values(a)
        largest, smallest = (extreme(values, (-1,), largest=end) for end in (True, False))
        return rounded(largest / smallest if order == 2 else smallest / largest, x)
    regular = is_invertible(a)
    inverse = invert(jnp.where(per_matrix(regular), a, identity_like(a)))
    number = _of_matrices(a, order) * _of_matrices(inverse, order)
    return rounded(jnp.where(regular, number, jnp.inf), x)


@nn_op
def normalize(
    x: Array, p: float = 2, axis: int = 1, epsilon: Scalar = 1e-12, out: None = None
) -> Array:
    """``x / max(norm(x, p, axis), epsilon)``.

    >>> F.normalize(jnp.array([[1.0, -3.0], [0.0, 0.0]]), p=1).tolist()
    [[0.25, -0.75], [0.0, 0.0]]
    """
    wide = widen(x, inexact_dtype(x))
    length = p_norm(wide, p, as_axes(axis, x.ndim), keepdims=True)
    least = as_scalar(epsilon, "epsilon", length.dtype)
    return rounded(divided(wide, jnp.where(length < least, least, length)), x)
