"""Reading, building and filling diagonals, and the positions of triangles."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops import dtypes
from jaxops.core import Scalar, op
from jaxops.core.checks import (
    as_axis,
    as_int,
    require,
    require_at_least,
    require_broadcasts_to,
    require_dtype,
    require_rank,
)
from jaxops.core.convert import require_fits
from jaxops.dtypes import DTypeLike
from jaxops.ops.creation import as_filler, filler_check
from jaxops.ops.groups import ragged_ranges
from jaxops.ops.manipulation import cast


def plane_axes(ndim: int, **axes: int) -> tuple[int, int]:
    first, second = (as_axis(axis, ndim, name) for name, axis in axes.items())
    require(first != second, " and ".join(axes), "be different axes", tuple(axes.values()))
    return first, second


@op(view=True, aliases=["linalg.diagonal"])
def diagonal(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The elements at ``i`` on ``axis1`` and ``i + offset`` on ``axis2``, along a new last axis.

    >>> jaxops.diagonal(jnp.array([[1, 2, 3], [4, 5, 6]]), 1).tolist()
    [2, 6]
    """
    require_at_least(2, x=x)
    return x.diagonal(as_int(offset, "offset"), *plane_axes(x.ndim, axis1=axis1, axis2=axis2))


def _embedded(vectors: Array, offset: int, filler: Any = 0) -> Array:
    """Square matrices with the last axis of ``vectors`` on one diagonal."""
    shift = as_int(offset, "offset")
    by_column = jnp.pad(vectors, [*[(0, 0)] * (vectors.ndim - 1), (max(shift, 0), max(-shift, 0))])
    on_diagonal = jnp.eye(by_column.shape[-1], k=shift, dtype=bool)
    others = as_filler(filler, "padding_value", vectors.dtype)
    wide = by_column[..., None, :].astype(others.dtype)
    return jnp.where(on_diagonal, wide, others).astype(vectors.dtype)


@op(check=filler_check("padding_value"))
def diag(x: Array, offset: int = 0, padding_value: Scalar = 0) -> Array:
    """A matrix's diagonal, or a square of ``padding_value`` with a vector on that diagonal.

    >>> jaxops.diag(jnp.array([1, 2]), padding_value=9).tolist()
    [[1, 9], [9, 2]]
    """
    require_rank(x, "x", 0, 1, 2)
    return diagonal(x, offset) if x.ndim == 2 else _embedded(x.ravel(), offset, padding_value)


@op
def diagflat(x: Array, offset: int = 0) -> Array:
    """A square matrix with all the elements of ``x`` on one diagonal and zeros elsewhere.

    >>> jaxops.diagflat(jnp.array([[1], [2]])).tolist()
    [[1, 0], [0, 2]]
    """
    return _embedded(x.ravel(), offset)


@op
def diag_embed(input: Array, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
    """Square matrices on the axes ``dim1`` and ``dim2``, with the last axis on one diagonal.

    >>> jaxops.diag_embed(jnp.array([[1], [2]]), 1).tolist()
    [[[0, 1], [0, 0]], [[0, 2], [0, 0]]]
    """
    require_at_least(1, input=input)
    plane = plane_axes(input.ndim + 1, dim1=dim1, dim2=dim2)
    return jnp.moveaxis(_embedded(input, offset), (-2, -1), plane)


@op(check=filler_check("value"))
def fill_diagonal_(x: Array, value: Scalar, offset: int = 0, wrap: bool = False) -> Array:
    """Set a diagonal of ``x`` to ``value``, in place. ``offset`` moves it along the last axis.

    With ``wrap``, the diagonal of a tall matrix starts again after a gap of one row. Beyond two
    dimensions, all sizes must be equal.

    >>> jaxops.to_tensor([[1, 2], [3, 4]]).fill_diagonal_(0).tolist()
    [[0, 2], [3, 0]]
    """
    require_at_least(2, x=x)
    is_cube = x.ndim == 2 or len(set(x.shape)) == 1
    require(is_cube, "x", "be a matrix or have equal sizes", f"shape {list(x.shape)}")
    filler, shift = as_filler(value, "value", x.dtype), as_int(offset, "offset")
    if not x.size:
        return x
    rows = jnp.arange(x.shape[0])
    columns = (rows % (x.shape[-1] + 1) if wrap else rows) + shift
    diagonal = x.at[*[rows] * (x.ndim - 1), columns]
    fillers = jnp.broadcast_to(filler, rows.shape).astype(x.dtype)
    return diagonal.set(fillers, mode="drop", unique_indices=True, wrap_negative_indices=False)


@op(inplace=True)
def fill_diagonal_tensor(
    x: Array, y: Array, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Array:
    """``x`` with ``y`` in the place of ``diagonal(x, offset, dim1, dim2)``.

    >>> jaxops.fill_diagonal_tensor(jnp.zeros((2, 2), int), jnp.array([1, 2])).tolist()
    [[1, 0], [0, 2]]
    """
    require_at_least(2, x=x)
    plane, shift = plane_axes(x.ndim, dim1=dim1, dim2=dim2), as_int(offset, "offset")
    shape = x.diagonal(shift, *plane).shape
    require_broadcasts_to(y, "y", shape)
    steps = jnp.arange(shape[-1])
    places = jnp.moveaxis(x, plane, (-2, -1)).at[..., steps + max(-shift, 0), steps + max(shift, 0)]
    return jnp.moveaxis(places.set(cast(y, x.dtype), unique_indices=True), (-2, -1), plane)


def _triangle(row: int, col: int | None, offset: int, dtype: DTypeLike, *, lower: bool) -> Array:
    rows, target = as_int(row, "row", 0), dtypes.requested(dtype)
    columns = rows if col is None else as_int(col, "col", 0)
    require_dtype(dtypes.is_integer(target), "the result", "an integer", target)
    edge = np.clip(np.arange(rows) + as_int(offset, "offset") + lower, 0, columns)
    positions = np.stack(ragged_ranges(0, edge) if lower else ragged_ranges(edge, columns))
    require_fits(positions, target, "the result")
    return jnp.asarray(positions.astype(target))


@op(differentiable=False)
def tril_indices(row: int, col: int | None, offset: int = 0, dtype: DTypeLike = "int64") -> Array:
    """The rows, then the columns, of a ``row`` by ``col`` matrix on and below a diagonal.

    >>> jaxops.tril_indices(2, 2).tolist()
    [[0, 1, 1], [0, 0, 1]]
    """
    return _triangle(row, col, offset, dtype, lower=True)


@op(differentiable=False)
def triu_indices(
    row: int, col: int | None = None, offset: int = 0, dtype: DTypeLike = "int64"
) -> Array:
    """The rows, then the columns, of a ``row`` by ``col`` matrix on and above a diagonal.

    >>> jaxops.triu_indices(2).tolist()
    [[0, 0, 1], [0, 1, 1]]
    """
    return _triangle(row, col, offset, dtype, lower=False)
