"""Removing repeated values or slices."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import op
from jaxops.core.checks import as_axis, as_int, require_real
from jaxops.core.meshes import varying_like
from jaxops.core.promotion import result_dtype
from jaxops.core.staging import known
from jaxops.dtypes import DType, DTypeLike
from jaxops.ops.cumulative import running
from jaxops.ops.nonzero import lacks_size
from jaxops.ops.order.forms import stable_order
from jaxops.ops.order.keys import to_keys
from jaxops.ops.reduction import index_dtype


def _lexicographic_order(keys: Array) -> Array:
    def refine(order: Array, column: Array) -> tuple[Array, None]:
        return order[stable_order(column[order])], None

    start = varying_like(lax.iota(np.int32, len(keys)), keys)
    return lax.scan(refine, start, keys.T, reverse=True)[0]


def _padded_groups(rows: Array, size: int, sorts: bool, dtype: DType) -> tuple[Array, ...]:
    """Each group's first row, each row's group, the groups' sizes, and how many there are."""
    keys, empty = to_keys(rows), jnp.zeros(size, dtype)
    places = lax.iota(np.int32, len(rows))
    order = _lexicographic_order(keys) if sorts and rows.size else places
    keys, has_nan = keys[order], jnp.isnan(rows).any(1)[order]
    starts = (keys != jnp.roll(keys, 1, 0)).any(1) | has_nan | (places == 0)
    group = running(jnp.add, 0, starts.astype(dtype), 0) - 1
    firsts = empty.at[jnp.where(starts, group, size)].set(order.astype(dtype), mode="drop")
    inverse = jnp.zeros_like(group).at[order].set(group, unique_indices=True)
    return firsts, inverse, empty.at[group].add(1, mode="drop"), starts.sum()


def _known_groups(rows: np.ndarray, sorts: bool, dtype: DType, in_full: bool) -> list[np.ndarray]:
    """The same without padding, on the host, where a new shape costs no compilation.

    Unless ``in_full``, only the first rows.
    """
    if not rows.size:
        return [np.zeros(0, dtype)] * 3
    rows = rows.astype(dtypes.accumulator(rows.dtype), copy=False)
    order: Any = np.lexsort(rows.T[::-1]) if sorts else slice(None)
    rows = rows[order]
    starts = np.append(True, (rows[1:] != rows[:-1]).any(1))
    edges = np.flatnonzero(starts).astype(dtype)
    firsts = order[edges].astype(dtype) if sorts else edges
    if not in_full:
        return [firsts]
    inverse = np.empty(len(rows), dtype)
    inverse[order] = np.cumsum(starts, dtype=dtype) - 1
    return [firsts, inverse, np.diff(edges, append=len(rows)).astype(dtype)]


def _as_rows(x: Any, along: int) -> Any:
    """One row for each slice of a JAX or NumPy array."""
    others = x.shape[:along] + x.shape[along + 1 :]
    moved = x.transpose(along, *range(along), *range(along + 1, x.ndim))
    return moved.reshape(x.shape[along], math.prod(others))


def _distinct(
    x: Array,
    wanted: tuple[bool, bool, bool],
    axis: int | None,
    dtype: DTypeLike,
    size: int | None,
    *,
    sorts: bool,
) -> Any:
    """The distinct items, then the ``wanted`` among first indices, inverse and counts."""
    require_real(x=x)
    along, integer = 0 if axis is None else as_axis(axis, x.ndim), index_dtype(dtype)
    source = (x.ravel() if axis is None else jnp.atleast_1d(x)).astype(result_dtype(x))
    if size is not None:
        rows = _as_rows(source, along)
        *found, total = _padded_groups(rows, as_int(size, "size", 0), sorts, integer)
        padded = jnp.pad(source, [(0, int(i == along)) for i in range(source.ndim)])
        values = jnp.take(padded, jnp.where(found[2] > 0, found[0], len(rows)), along, mode="clip")
        return (values, *itertools.compress(found, wanted), total)
    host = known(source, "x")
    if sorts and axis is None and x.size and not any(wanted) and dtypes.is_integer(x.dtype):
        return jax.device_put(np.unique(host))  # no positions are needed, even for a gradient
    groups = _known_groups(_as_rows(host, along), sorts, integer, any(wanted[1:]))
    values = jnp.take(source, groups[0], along, mode="clip") if x.size else x if sorts else source
    extras = map(jax.device_put, itertools.compress(groups, wanted))
    return (values, *extras) if any(wanted) else values


@op(dynamic=lacks_size)
def unique(
    x: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    sorted: bool = True,
    *,
    size: int | None = None,
) -> Any:
    """The distinct values, or slices along ``axis``, always in order. No NaN equals another.

    On request there follow, in ``dtype``: the first index of each, the place among them of each
    input, and how often each occurs. Under ``jit`` pass ``size``: the results are cut or padded
    with 0 to that many, and the true count comes last.

    >>> [y.tolist() for y in jaxops.unique(jnp.array([5, 2, 5]), return_counts=True)]
    [[2, 5], [1, 2]]
    """
    wanted = (return_index, return_inverse, return_counts)
    return _distinct(x, wanted, axis, dtype, size, sorts=True)


@op(dynamic=lacks_size)
def unique_consecutive(
    x: Array,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    *,
    size: int | None = None,
) -> Any:
    """The first of each run of equal values, or of equal slices. The options are ``unique``'s.

    >>> jaxops.unique_consecutive(jnp.array([5, 5, 2, 5])).tolist()
    [5, 2, 5]
    """
    return _distinct(x, (False, return_inverse, return_counts), axis, dtype, size, sorts=False)
