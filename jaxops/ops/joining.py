"""NumPy's ways to join and split, beside ``concat``, ``stack`` and ``split``."""

import itertools
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxops.core import op
from jaxops.core.checks import (
    as_axis,
    as_int,
    as_ints,
    as_list,
    require,
    require_at_least,
    require_rank,
)
from jaxops.ops.manipulation import concat, has_many_slices, unbind


def _parts(x: Sequence[Array]) -> list[Array]:
    """An array stands for its rows."""
    return as_list(list(x) if isinstance(x, Array) and x.ndim else x, "x")


@op
def hstack(x: Sequence[Array]) -> Array:
    """Vectors joined end to end, or larger arrays along their second axis.

    >>> jaxops.hstack([jnp.array([1, 2]), jnp.array(3)]).tolist()
    [1, 2, 3]
    """
    parts = [jnp.atleast_1d(part) for part in _parts(x)]
    return concat(parts, int(parts[0].ndim > 1))


@op(aliases=["row_stack"])
def vstack(x: Sequence[Array]) -> Array:
    """The arrays joined along their first axis. A vector counts as a row.

    >>> jaxops.vstack([jnp.array([1, 2]), jnp.array([3, 4])]).tolist()
    [[1, 2], [3, 4]]
    """
    return concat([jnp.atleast_2d(part) for part in _parts(x)], 0)


@op
def dstack(x: Sequence[Array]) -> Array:
    """The arrays joined along their third axis, after ``atleast_3d``.

    >>> jaxops.dstack([jnp.array([1, 2]), jnp.array([3, 4])]).tolist()
    [[[1, 3], [2, 4]]]
    """
    return concat([jnp.atleast_3d(part) for part in _parts(x)], 2)


@op
def column_stack(x: Sequence[Array]) -> Array:
    """The arrays joined along their second axis. A vector counts as a column.

    >>> jaxops.column_stack([jnp.array([1, 2]), jnp.array([3, 4])]).tolist()
    [[1, 3], [2, 4]]
    """
    return concat([part.reshape(part.size, 1) if part.ndim < 2 else part for part in _parts(x)], 1)


@op
def block_diag(inputs: Sequence[Array]) -> Array:
    """A matrix with the inputs along its diagonal and zeros elsewhere. A vector counts as a row.

    >>> jaxops.block_diag([jnp.array([1, 2]), jnp.array(3)]).tolist()
    [[1, 2, 0], [0, 0, 3]]
    """
    for i, block in enumerate(as_list(inputs, "inputs")):
        require_rank(block, f"inputs[{i}]", 0, 1, 2)
    blocks = [jnp.atleast_2d(block) for block in inputs]
    *starts, width = itertools.accumulate((block.shape[1] for block in blocks), initial=0)
    bands = [
        jnp.pad(block, [(0, 0), (start, width - start - block.shape[1])])
        for block, start in zip(blocks, starts, strict=True)
    ]
    return concat(bands)


@op(dynamic=has_many_slices)
def unstack(x: Array, axis: int = 0, num: int | None = None) -> list[Array]:
    """Copies of the slices of ``x`` along ``axis``. ``num``, if given, must be their number.

    >>> [row.tolist() for row in jaxops.unstack(jnp.array([[1, 2], [3, 4]]))]
    [[1, 2], [3, 4]]
    """
    require_at_least(1, x=x)
    length = x.shape[as_axis(axis, x.ndim)]
    require(num in (None, length), "num", f"be the size of axis {axis} ({length})", num)
    return unbind(x, axis)


def _cut(x: Array, where: int | Sequence[int], axis: int) -> list[Array]:
    """This also runs on a NumPy array. As in Paddle, only cuts at indices give views."""
    if not isinstance(where, tuple):
        count = as_int(where, "num_or_indices", 1)
        return [piece.copy() for piece in x.__array_namespace__().array_split(x, count, axis)]
    edges = itertools.pairwise([None, *as_ints(where, "num_or_indices"), None])
    return [x[(*[slice(None)] * axis, slice(start, stop))] for start, stop in edges]


@op(view=True)
def tensor_split(x: Array, num_or_indices: int | Sequence[int], axis: int = 0) -> list[Array]:
    """``x`` cut into nearly equal pieces, the longer ones first, or cut at the given indices.

    >>> [piece.tolist() for piece in jaxops.tensor_split(jnp.arange(5), 2)]
    [[0, 1, 2], [3, 4]]
    """
    require_at_least(1, x=x)
    return _cut(x, num_or_indices, as_axis(axis, x.ndim))


@op(view=True)
def hsplit(x: Array, num_or_indices: int | Sequence[int]) -> list[Array]:
    """``tensor_split`` along the second axis, or along the only one.

    >>> [piece.tolist() for piece in jaxops.hsplit(jnp.array([[1, 2, 3]]), [1])]
    [[[1]], [[2, 3]]]
    """
    require_at_least(1, x=x)
    return _cut(x, num_or_indices, int(x.ndim > 1))


@op(view=True)
def vsplit(x: Array, num_or_indices: int | Sequence[int]) -> list[Array]:
    """``tensor_split`` along the first of at least two axes.

    >>> [piece.shape for piece in jaxops.vsplit(jnp.ones((3, 4)), 2)]
    [(2, 4), (1, 4)]
    """
    require_at_least(2, x=x)
    return _cut(x, num_or_indices, 0)


@op(view=True)
def dsplit(x: Array, num_or_indices: int | Sequence[int]) -> list[Array]:
    """``tensor_split`` along the third axis.

    >>> [piece.shape for piece in jaxops.dsplit(jnp.ones((1, 2, 4)), [3])]
    [(1, 2, 3), (1, 2, 1)]
    """
    require_at_least(3, x=x)
    return _cut(x, num_or_indices, 2)
