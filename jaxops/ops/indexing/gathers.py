"""Reading elements that arrays of indices name."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import op
from jaxops.core.checks import (
    as_axis,
    as_list,
    require,
    require_choice,
    require_integer,
    require_rank,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.indices import require_in_range
from jaxops.core.promotion import result_dtype
from jaxops.ops.indexing.addressing import (
    Address,
    check_along,
    check_points,
    locate,
    locate_along,
    locate_points,
    read,
)
from jaxops.ops.indexing.torch_forms import with_torch_form


def _torch_gather(input: Any, dim: int, index: Any, out: Any = None) -> Any:
    return take_along_axis(input, index, dim, False, out=out)


@with_torch_form(_torch_gather)
@op(check=check_along("index", "x"))
def gather(x: Array, index: Array, axis: int | None = None) -> Array:
    """The slices of ``x`` along ``axis`` that a 0-d or 1-d ``index`` names.

    ``gather(input, dim, index)`` is PyTorch's op: ``take_along_axis`` without broadcasting.

    >>> jaxops.gather(jnp.array([[1, 2], [3, 4]]), jnp.array([1, 1, 0])).tolist()
    [[3, 4], [3, 4], [1, 2]]
    """
    return read(x, locate_along(x, index, axis))


def _torch_index_select(input: Any, dim: int, index: Any, **controls: Any) -> Any:
    return index_select(input, index=index, axis=dim, **controls)


@with_torch_form(_torch_index_select)
@op(check=check_along("index", "x"))
def index_select(x: Array, index: Array, axis: int = 0) -> Array:
    """The slices of ``x`` along ``axis`` that ``index`` names. Also takes ``(input, dim, index)``.

    >>> jaxops.index_select(jnp.array([[1, 2], [3, 4]]), jnp.array([1]), axis=1).tolist()
    [[2], [4]]
    """
    return read(x, locate_along(x, jnp.atleast_1d(index), axis))


@op(check=lambda a: check_points(getattr(a.x, "shape", ()), a.index))
def gather_nd(x: Array, index: Array) -> Array:
    """The elements or slices of ``x`` whose coordinates lie along the last axis of ``index``.

    >>> jaxops.gather_nd(jnp.array([[1, 2], [3, 4]]), jnp.array([[1, 0], [0, 1]])).tolist()
    [3, 2]
    """
    return read(x, locate_points(x.shape, index))


def _check_flat(a: Arguments) -> None:
    if a.mode == "raise":
        size = math.prod(getattr(a.x, "shape", ()))
        require_in_range(a.index, "index", -size, size)


@op(check=_check_flat)
def take(x: Array, index: Array, mode: str = "raise") -> Array:
    """The elements of the flattened ``x`` that ``index`` names, in the shape of ``index``.

    An index out of range is an error, or with ``mode`` is made to ``"wrap"`` around or ``"clip"``
    to the ends. Clipping takes a negative index to 0.

    >>> jaxops.take(jnp.array([[1, 2], [3, 4]]), jnp.array([-1, 5]), mode="wrap").tolist()
    [4, 2]
    """
    require_choice(mode, "mode", "raise", "wrap", "clip")
    require_integer(index=index)
    if mode != "raise" and x.size:
        index = index.astype(dtypes.available(dtypes.int64))
        index = index % x.size if mode == "wrap" else jnp.clip(index, 0, x.size - 1)
    return read(x.ravel(), locate((x.size,), 0, {"index": index}))


def elementwise_axis(arr: Array, indices: Array, axis: int, names: Sequence[str]) -> int:
    """``axis`` counted from 0, for ``indices`` that name one element of ``arr`` each."""
    rule = f"have as many dimensions as {names[0]} ({arr.ndim}), and some"
    require(indices.ndim == arr.ndim > 0, names[1], rule, indices.ndim)
    return as_axis(axis, arr.ndim, names[2])


def _elements(arr: Array, indices: Array, axis: int, argument: str, from_end: bool) -> Address:
    """Any other axis of ``arr`` that has size 1 serves every coordinate."""
    along = locate((arr.shape[axis],), 0, {argument: indices}, from_end=from_end)
    ids = [
        jnp.int32(0) if size == 1 else lax.broadcasted_iota(dtypes.int32, indices.shape, i)
        for i, size in enumerate(arr.shape)
    ]
    ids[axis] = along.ids[0]
    return Address((), arr.shape, (), ids, along.valid)


def locate_elements(
    arr: Array, indices: Array, axis: int, argument: str, *, from_end: bool = True
) -> Address:
    """The address at which each index replaces its own coordinate on ``axis``."""
    fits = all(n <= arr.shape[i] or i == axis for i, n in enumerate(indices.shape))
    rule = f"be no larger than the array, of shape {list(arr.shape)}, on the other axes"
    require(fits, argument, rule, list(indices.shape))
    return _elements(arr, indices, axis, argument, from_end)


@op(check=check_along("indices", "arr"), aliases=["take_along_dim"])
def take_along_axis(arr: Array, indices: Array, axis: int, broadcast: bool = True) -> Array:
    """For each position of ``indices``, the element of ``arr`` that it names along ``axis``.

    On the other axes the two ``broadcast``, or else ``indices`` may be the smaller.

    >>> jaxops.take_along_axis(jnp.array([[1, 2], [3, 4]]), jnp.array([[1], [0]]), 1).tolist()
    [[2], [3]]
    """
    along = elementwise_axis(arr, indices, axis, ["arr", "indices", "axis"])
    if not broadcast:
        return read(arr, locate_elements(arr, indices, along, "indices"))
    pairs = [(n, n if i == along else arr.shape[i]) for i, n in enumerate(indices.shape)]
    rule = f"broadcast with arr, of shape {list(arr.shape)}, on the other axes"
    require(all(n == m or 1 in (n, m) for n, m in pairs), "indices", rule, list(indices.shape))
    stretched = jnp.broadcast_to(indices, [m if n == 1 else n for n, m in pairs])
    return read(arr, _elements(arr, stretched, along, "indices", from_end=True))


def _check_columns(a: Arguments) -> None:
    if shape := getattr(a.x, "shape", None):
        require_in_range(a.index, "index", 0, shape[-1])


@op(check=_check_columns)
def index_sample(x: Array, index: Array) -> Array:
    """``x[i, index[i, j]]`` for two matrices with the same number of rows.

    >>> jaxops.index_sample(jnp.array([[1, 2], [3, 4]]), jnp.array([[1, 1], [0, 1]])).tolist()
    [[2, 2], [3, 4]]
    """
    require_rank(x, "x", 2)
    require_rank(index, "index", 2)
    require_shape(index, "index", (x.shape[0], index.shape[1]), "a row for each row of x")
    return read(x, locate_elements(x, index, 1, "index", from_end=False))


def _check_sources(a: Arguments) -> None:
    if isinstance(a.inputs, list | tuple) and a.inputs:
        require_in_range(a.index, "index", 0, len(a.inputs))


@op(check=_check_sources)
def multiplex(inputs: Sequence[Array], index: Array) -> Array:
    """Row ``i`` of ``inputs[index[i]]``, for each row of the column ``index``.

    >>> jaxops.multiplex([jnp.zeros((2, 1)), jnp.ones((2, 1))], jnp.array([[1], [0]])).tolist()
    [[1.0], [0.0]]
    """
    parts = as_list(inputs, "inputs")
    shape = parts[0].shape
    require(shape, "inputs", "hold arrays of at least one dimension", "a 0-d array")
    for i, part in enumerate(parts):
        require_shape(part, f"inputs[{i}]", shape, "that of inputs[0]")
    is_column = index.ndim and index.shape[1:] in ((), (1,)) and len(index) <= shape[0]
    require(is_column, "index", f"be a column of at most {shape[0]} rows", list(index.shape))
    stacked = jnp.stack(parts, dtype=result_dtype(*parts))
    indices = {"index": index.ravel(), "the row": jnp.arange(len(index))}
    return read(stacked, locate(stacked.shape, 0, indices, from_end=False))
