"""Reading and writing elements by index."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxops.core import op
from jaxops.core.checks import as_axis, require, require_broadcasts_to, require_integer
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.core.promotion import widen
from jaxops.errors import OutOfRangeError

ARRAY = "array"
"""In an index, stands for the next of ``arrays``. A 0-d one acts as an integer does."""
# An integer n in an index stands for a slice of length n, which starts at the next of ``arrays``.


def _by_axis(index: Sequence[Any], ndim: int) -> Iterator[tuple[int, Any]]:
    """Each item of an index with the axis that it applies to."""
    spare = ndim - sum(item is not None and item is not ... for item in index)
    require(sum(item is ... for item in index) <= 1, "the index", "hold ... at most once", "more")
    if spare < 0:
        raise OutOfRangeError(f"the index must name at most {ndim} axes, received {ndim - spare}")
    axis = 0
    for item in index:
        yield axis, item
        axis += spare if item is ... else item is not None


def _check_index(a: Arguments) -> None:
    arrays = iter(a.arrays)
    for axis, item in _by_axis(a.index, a.x.ndim):
        if item == ARRAY:
            size = a.x.shape[axis]
            require_in_range(next(arrays), f"the index of axis {axis}", -size, size)
        elif type(item) is int:
            next(arrays)


def _select(x: Array, index: Sequence[Any], arrays: Sequence[Array]) -> tuple[Array, Array]:
    """The selected elements, and whether every index was in range."""
    remaining, rest, dropped, valid = iter(arrays), [], [], jnp.ones((), bool)
    for axis, item in _by_axis(index, x.ndim):
        if type(item) is int:
            x = lax.dynamic_slice_in_dim(x, next(remaining), item, axis)
            item = slice(None)
        elif item == ARRAY:
            item, name, size = next(remaining), f"the index of axis {axis}", x.shape[axis]
            require_integer(**{name: item})
            item, is_valid = in_range(item, name, -size, size)
            valid &= is_valid.all()
            # Unlike NumPy, Paddle applies integers first, so they never move the other axes.
            if not item.ndim:
                x = lax.dynamic_slice_in_dim(x, item, 1, axis)
                dropped.append(axis)
                continue
        rest.append(item)
    return x.squeeze(dropped)[tuple(rest)], valid


@op(namespace="ops", check=_check_index)
def getitem(x: Array, index: tuple[Any, ...], arrays: Sequence[Array]) -> Array:
    """``x[...]``, for an index of slices, ``None``, ``...`` and ``"array"`` for each array."""
    selected, valid = _select(widen(x, x.dtype), index, arrays)
    return poison(selected.astype(x.dtype), valid)


def write_at(x: Array, positions: Array, values: Array) -> Array:
    """``x`` with ``values`` at the given flat positions."""
    return x.ravel().at[positions].set(values.astype(x.dtype)).reshape(x.shape)


@op(namespace="ops", check=_check_index)
def setitem(x: Array, index: tuple[Any, ...], arrays: Sequence[Array], value: Array) -> Array:
    """``x`` after ``x[...] = value``, for an index as ``getitem`` takes it."""
    positions, valid = _select(jnp.arange(x.size).reshape(x.shape), index, arrays)
    spare = value.ndim - positions.ndim
    if spare > 0 and math.prod(value.shape[:spare]) == 1:
        value = value.reshape(value.shape[spare:])
    require_broadcasts_to(value, "value", positions.shape)
    return poison(write_at(x, positions, value), valid)


def _check_along(argument: str, source: str) -> Any:
    def check(a: Arguments) -> None:
        if shape := getattr(getattr(a, source), "shape", None):
            size = shape[as_axis(a.axis or 0, len(shape))]
            require_in_range(getattr(a, argument), argument, -size, size)

    return check


@op(check=_check_along("index", "x"))
def gather(x: Array, index: Array, axis: int | None = None) -> Array:
    """The slices of ``x`` along ``axis`` that a 0-d or 1-d ``index`` names."""
    require_integer(index=index)
    require(x.ndim, "x", "have at least one dimension", "a 0-d array")
    index = index[:, 0] if index.shape[1:] == (1,) else index
    require(index.ndim <= 1, "index", "have at most one dimension", f"shape {list(index.shape)}")
    along = as_axis(axis or 0, x.ndim)
    ids, valid = in_range(index, "index", -x.shape[along], x.shape[along])
    slices = jnp.take(widen(x, x.dtype), ids, along, mode="clip").astype(x.dtype)
    return poison(slices, valid.reshape(valid.shape + (1,) * (x.ndim - along - 1)))


@op(check=_check_along("indices", "arr"), aliases=["take_along_dim"])
def take_along_axis(arr: Array, indices: Array, axis: int, broadcast: bool = True) -> Array:
    """For each position of ``indices``, the element of ``arr`` that it names along ``axis``."""
    require_integer(indices=indices)
    require(
        indices.ndim == arr.ndim > 0,
        "indices",
        f"have as many dimensions as arr ({arr.ndim}), and some",
        indices.ndim,
    )
    along = as_axis(axis, arr.ndim)
    if not broadcast:
        limits = [arr.shape[i] if i == along else n for i, n in enumerate(indices.shape)]
        rule = f"be no larger than arr, of shape {list(arr.shape)}, on the other axes"
        require(all(map(int.__le__, limits, arr.shape)), "indices", rule, list(indices.shape))
        arr = lax.slice(arr, [0] * arr.ndim, limits)
    ids, valid = in_range(indices, "indices", -arr.shape[along], arr.shape[along])
    taken = jnp.take_along_axis(widen(arr, arr.dtype), ids, along, mode="promise_in_bounds")
    return poison(taken.astype(arr.dtype), valid)
