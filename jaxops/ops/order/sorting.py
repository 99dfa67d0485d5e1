"""Sorting, and picking values by their place in the order. NaN counts as the largest value."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxops import dtypes
from jaxops.core import op
from jaxops.core.checks import as_axis, as_int, require, require_real
from jaxops.core.promotion import result_dtype
from jaxops.ops.cumulative import running
from jaxops.ops.order.forms import (
    keys_at_ranks,
    pick,
    positions_like,
    sorted_keys,
    stable_order,
)
from jaxops.ops.order.keys import from_keys, to_keys
from jaxops.ops.order.top import top_positions
from jaxops.ops.reduction import first_extreme


class TopK(NamedTuple):
    values: Array
    indices: Array


def _as_rows(x: Array, axis: int | None) -> tuple[Array, int]:
    """``x`` with the axis moved last, and that axis. A 0-d array is a row of one."""
    require_real(x=x)
    along = as_axis(-1 if axis is None else axis, x.ndim)
    return jnp.moveaxis(jnp.atleast_1d(x.astype(result_dtype(x))), along, -1), along


def _put_back(rows: Array, along: int, x: Array, keepdim: bool = True) -> Array:
    return jnp.moveaxis(rows, -1, along) if keepdim and x.ndim else rows.squeeze(-1)


def as_indices(positions: Array) -> Array:
    return positions.astype(dtypes.available(dtypes.int64))


def _picked(
    x: Array, rows: Array, positions: Array, along: int, keepdim: bool = True
) -> tuple[Array, Array]:
    values, indices = pick(rows, positions), as_indices(positions)
    return _put_back(values, along, x, keepdim), _put_back(indices, along, x, keepdim)


def first_match(keys: Array, wanted: Array) -> Array:
    """Where each row first holds its wanted key."""
    matches = (keys == wanted).astype(dtypes.float32)
    return first_extreme(matches, keys.ndim - 1, dtypes.int32, largest=True)[..., None]


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _sorted(rows: Array, descending: bool) -> Array:
    """Positions cost as much again as values, so only derivatives compute them."""
    keys = sorted_keys(to_keys(rows, descending, signed_zeros=True))
    return from_keys(keys, rows.dtype, descending)


@_sorted.defjvp
def _sorted_jvp(
    descending: bool, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    order = stable_order(to_keys(primals[0], descending))
    return pick(primals[0], order), pick(tangents[0], order)


@op(torch_names=False)
def sort(x: Array, axis: int = -1, descending: bool = False, stable: bool = False) -> Array:
    """The values in order along ``axis``, with NaN as the largest. The sort is always stable.

    >>> jaxops.sort(jnp.array([2.0, jnp.nan, -1.0])).tolist()
    [-1.0, 2.0, nan]
    """
    rows, along = _as_rows(x, axis)
    return _put_back(_sorted(rows, descending), along, x)


@op
def msort(input: Array) -> Array:
    """``sort`` along the first axis.

    >>> jaxops.msort(jnp.array([[3, 1], [2, 4]])).tolist()
    [[2, 1], [3, 4]]
    """
    require_real(input=input)
    return sort(input, 0)


@op(differentiable=False)
def argsort(x: Array, axis: int = -1, descending: bool = False, stable: bool = False) -> Array:
    """The indices that sort ``x`` along ``axis``. Ties always keep their order.

    >>> jaxops.argsort(jnp.array([5, 7, 5]), descending=True).tolist()
    [1, 0, 2]
    """
    rows, along = _as_rows(x, axis)
    return _put_back(as_indices(stable_order(to_keys(rows, descending))), along, x)


def _as_count(k: int, least: int, length: int) -> int:
    count = as_int(k, "k")
    require(least <= count <= length, "k", f"be in [{least}, {length}], the axis's length", k)
    return count


@op
def topk(
    x: Array, k: int, axis: int | None = None, largest: bool = True, sorted: bool = True
) -> TopK:
    """The ``k`` largest or smallest values along ``axis``, by default the last, with their indices.

    They always come in order, and the first of equal values wins.

    >>> values, indices = jaxops.topk(jnp.array([1, 9, 4, 7]), 2)
    >>> values.tolist(), indices.tolist()
    ([9, 7], [1, 3])
    """
    rows, along = _as_rows(x, axis)
    count = _as_count(k, 0 if x.ndim else 1, rows.shape[-1])
    return TopK(*_picked(x, rows, top_positions(to_keys(rows, not largest), count), along))


@op
def kthvalue(
    x: Array, k: int, axis: int | None = None, keepdim: bool = False
) -> tuple[Array, Array]:
    """The ``k``-th smallest value along ``axis``, counted from 1, and its first index.

    >>> [int(y) for y in jaxops.kthvalue(jnp.array([1, 9, 4, 7]), 2)]
    [4, 2]
    """
    rows, along = _as_rows(x, axis)
    rank = jnp.full((*rows.shape[:-1], 1), _as_count(k, 1, rows.shape[-1]) - 1, dtypes.int32)
    keys = to_keys(rows)
    wanted, _ = keys_at_ranks(keys, rank, rank)
    return _picked(x, rows, first_match(keys, wanted), along, keepdim)


@op
def mode(x: Array, axis: int = -1, keepdim: bool = False) -> tuple[Array, Array]:
    """The commonest value along ``axis``, and its last index. The smallest wins a tie.

    No NaN equals another.

    >>> [int(y) for y in jaxops.mode(jnp.array([7, 3, 7, 3, 1]))]
    [3, 3]
    """
    rows, along = _as_rows(x, axis)
    require(rows.shape[-1], "x", f"have elements along axis {along}", f"shape {list(x.shape)}")
    keys, last = to_keys(rows), rows.ndim - 1
    ordered, places = sorted_keys(keys), positions_like(keys)
    starts = (ordered != jnp.roll(ordered, 1, -1)) | jnp.isnan(from_keys(ordered, rows.dtype))
    run_starts = running(jnp.maximum, 0, jnp.where(starts, places, 0), last)
    longest = first_extreme(places - run_starts, last, dtypes.int32, largest=True)
    is_mode = keys == pick(ordered, longest[..., None])
    return _picked(x, rows, jnp.where(is_mode, places, 0).max(-1, keepdims=True), along, keepdim)
