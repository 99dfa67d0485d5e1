"""Removing repeated values or slices."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import op
from jaxops.core.checks import as_axis, as_int, require_real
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

    return lax.scan(refine, lax.iota(np.int32, len(keys)), keys.T, reverse=True)[0]


@functools.partial(jax.jit, static_argnames=("size", "sorts", "dtype"))
def _groups(items: Array, size: int, sorts: bool, dtype: DType) -> tuple[Array, ...]:
    """Each group's first item, each item's group, the groups' sizes, and how many there are."""
    rows = items.reshape(len(items), math.prod(items.shape[1:]))
    keys, empty = to_keys(rows), jnp.zeros(size, dtype)
    places = lax.iota(np.int32, len(rows))
    order = _lexicographic_order(keys) if sorts and rows.size else places
    keys, has_nan = keys[order], jnp.isnan(rows).any(1)[order]
    starts = (keys != jnp.roll(keys, 1, 0)).any(1) | has_nan | (places == 0)
    group = running(jnp.add, 0, starts.astype(dtype), 0) - 1
    firsts = empty.at[jnp.where(starts, group, size)].set(order.astype(dtype), mode="drop")
    inverse = jnp.zeros_like(group).at[order].set(group, unique_indices=True)
    return firsts, inverse, empty.at[group].add(1, mode="drop"), starts.sum(dtype=dtype)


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
    along = 0 if axis is None else as_axis(axis, x.ndim)
    source = (x.ravel() if axis is None else jnp.atleast_1d(x)).astype(result_dtype(x))
    items, integer = jnp.moveaxis(lax.stop_gradient(source), along, 0), index_dtype(dtype)
    slots = len(items) if size is None else as_int(size, "size", 0)
    firsts, inverse, counts, total = _groups(items, slots, sorts, integer)
    if size is None and not x.size:
        firsts = inverse = counts = jnp.zeros(0, integer)
        values = x if sorts else source
    elif size is None:
        found = known(total, "x")
        firsts, counts = (jnp.asarray(known(a, "x")[:found]) for a in (firsts, counts))
        values = jnp.take(source, firsts, along, mode="clip")
    else:  # an index past the end reads the padding
        chosen = jnp.where(counts > 0, firsts, len(items))
        padded = jnp.pad(source, [(0, int(i == along)) for i in range(source.ndim)])
        values = jnp.take(padded, chosen, along, mode="clip")
    extras = [
        a for a, is_wanted in zip((firsts, inverse, counts), wanted, strict=True) if is_wanted
    ]
    if size is not None:
        extras.append(total.astype(dtypes.available(dtypes.int64)))
    return (values, *extras) if extras else values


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
