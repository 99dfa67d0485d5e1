"""Reading and writing the elements that boolean masks choose."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops import dtypes
from jaxops.core import op
from jaxops.core.checks import (
    as_list,
    require,
    require_broadcastable,
    require_dtype,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.indices import poison, require_in_range
from jaxops.core.promotion import widen
from jaxops.core.staging import concrete, known
from jaxops.ops.indexing.addressing import locate, read, write
from jaxops.ops.indexing.scatters import require_holds
from jaxops.ops.indexing.slices import fitted
from jaxops.ops.nonzero import first_true, lacks_size


def _common_shape(x: Array, mask: Array) -> tuple[int, ...]:
    require_dtype(mask.dtype == dtypes.bool_, "mask", "the bool", mask.dtype)
    return require_broadcastable(x=x, mask=mask)


@jax.jit(static_argnums=1)
def _pick(x: Array, shape: tuple[int, ...], positions: Array) -> Array:
    flat = jnp.broadcast_to(widen(x, x.dtype), shape).ravel()
    return read(flat, locate(flat.shape, 0, {"mask": positions})).astype(x.dtype)


@op(dynamic=lacks_size)
def masked_select(x: Array, mask: Array, *, size: int | None = None) -> Any:
    """A vector of the elements of ``x`` where ``mask`` is true. The two broadcast.

    Under ``jit`` pass ``size``: the vector is cut or padded with 0 to that length, and returned
    with the true count.

    >>> jaxops.masked_select(jnp.array([[1, 2], [3, 4]]), jnp.array([False, True])).tolist()
    [2, 4]
    """
    shape = _common_shape(x, mask)
    if size is not None:
        positions, count = first_true(jnp.broadcast_to(mask, shape), size)
        padding = jnp.zeros(positions.shape, x.dtype)
        picked = _pick(x, shape, positions) if math.prod(shape) else padding
        return jnp.where(jnp.arange(len(positions)) < count, picked, padding), count
    found = np.flatnonzero(np.broadcast_to(known(mask, "mask"), shape))
    if isinstance(x, jax.core.Tracer) or jax.default_backend() != "cpu":
        return _pick(x, shape, found)
    # A gather would be compiled anew for each count.
    return jax.device_put(np.broadcast_to(x, shape).ravel().take(found))


def _check_supply(a: Arguments) -> None:
    mask = concrete(a.mask)
    if mask is not None and mask.size and a.x is not None and a.value is not None:
        shape = require_broadcastable(x=np.broadcast_to(0, np.shape(a.x)), mask=mask)
        needed, given = np.count_nonzero(mask) * math.prod(shape) // mask.size, np.size(a.value)
        require(given >= needed, "value", f"hold the {needed} elements that mask asks for", given)


@op(check=_check_supply, inplace=True)
def masked_scatter(x: Array, mask: Array, value: Array) -> Array:
    """``x`` with the elements of ``value``, in row-major order, wherever ``mask`` is true.

    >>> jaxops.masked_scatter(jnp.zeros(3), jnp.array([True, False, True]), jnp.arange(7, 10))
    Array([7., 0., 8.], dtype=float32)
    """
    shape = _common_shape(x, mask)
    require_holds(x, value=value)
    mask = jnp.broadcast_to(mask, shape)
    kept = jnp.broadcast_to(widen(x, x.dtype), shape).astype(x.dtype)
    if not value.size:
        return poison(kept, ~mask)
    ranks = jnp.where(mask, jnp.cumsum(mask, dtype=dtypes.int32).reshape(shape) - 1, 0)
    at = locate((value.size,), 0, {"the number of a true element of mask": ranks}, from_end=False)
    return jnp.where(mask, read(value.ravel().astype(x.dtype), at), kept)


def _fills_one_mask(x: Any, indices: Sequence[Any], value: Any) -> bool:
    """Whether all that one mask chooses gets the same value, so that their count has no part."""
    if len(indices) != 1 or not dtypes.is_mask(indices[0]):
        return False
    spare = np.ndim(value) - (np.ndim(x) - np.ndim(indices[0]))
    return all(n == 1 for n in np.shape(value)[: max(spare, 0)])


def _needs_mask_values(a: Arguments) -> bool:
    if not isinstance(a.indices, list | tuple) or a.x is None or a.value is None:
        return False
    return any(map(dtypes.is_mask, a.indices)) and not _fills_one_mask(a.x, a.indices, a.value)


def _check_indices(a: Arguments) -> None:
    shape, axis = getattr(a.x, "shape", ()), 0
    for index in a.indices if isinstance(a.indices, list | tuple) else ():
        if axis < len(shape):
            require_in_range(index, f"the index of axis {axis}", -shape[axis], shape[axis])
        axis += np.ndim(index) if dtypes.is_mask(index) else 1


@jax.jit(static_argnums=3)
def _put(x: Array, indices: list[Array], value: Array, accumulate: bool) -> Array:
    require(len(indices) <= x.ndim, "indices", f"name at most {x.ndim} axes", len(indices))
    at = locate(x.shape, 0, {f"the index of axis {i}": ids for i, ids in enumerate(indices)})
    updates = fitted(value, "value", at.shape, widen(x, x.dtype))
    return write(x, at, updates, "add" if accumulate else "assign")


@op(check=_check_indices, dynamic=_needs_mask_values, inplace=True)
def index_put(x: Array, indices: Sequence[Array], value: Array, accumulate: bool = False) -> Array:
    """``x`` after ``x[*indices] = value``, for integer arrays and masks on its leading axes.

    Where an index repeats the last value wins, or with ``accumulate`` all are added to ``x``.
    Under ``jit`` a mask must stand alone, and give one value to all that it chooses.

    >>> jaxops.index_put(jnp.zeros((2, 2)), (jnp.array([0, 1]), jnp.array([1, 0])), 5).tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    """
    require_holds(x, value=value)
    integers: list[Any] = []
    for i, index in enumerate(as_list(indices, "indices")):
        if not dtypes.is_mask(index):
            integers.append(index)
            continue
        covered = x.shape[len(integers) :][: max(index.ndim, 1)]
        require_shape(index, f"indices[{i}]", covered, "that of the axes it covers")
        if _fills_one_mask(x, indices, value):
            rest = x.shape[index.ndim :]
            fill = jnp.broadcast_to(fitted(value, "value", rest, widen(x, x.dtype)), x.shape)
            chosen = index.reshape(index.shape + (1,) * len(rest))
            return jnp.where(chosen, (fill + x if accumulate else fill).astype(x.dtype), x)
        integers += np.nonzero(known(index, f"indices[{i}]", "use masked_scatter, or integers"))
    return _put(x, integers, value, bool(accumulate))
