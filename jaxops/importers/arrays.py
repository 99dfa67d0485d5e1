"""Tensor arrays: the lists of tensors that Paddle's loops fill.

A list's length is part of its structure, so a loop that grows one is unrolled. These ops only move
items, and are not compiled apart. A saved Program names them and their parameters.
"""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxops.core.checks import require
from jaxops.core.staging import known
from jaxops.errors import OutOfRangeError
from jaxops.ops.manipulation import concat, stack
from jaxops.static.evaluation import Run, as_arrays
from jaxops.static.operation import Opaque, flow


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TensorArray(Opaque):
    items: tuple[Any, ...]


def _items(array: Any) -> tuple[Any, ...]:
    require(isinstance(array, TensorArray), "array", "be a tensor array", type(array).__name__)
    return array.items


def _integer(index: Any) -> int:
    value = known(index, "the index of a tensor array", "run the model outside them")
    is_integer = value.size == 1 and value.dtype.kind in "iu"
    require(is_integer, "index", "be one integer", f"{value.dtype}{list(value.shape)}")
    return value.item()


def _position(index: Any, count: int) -> int:
    if not -count <= (position := _integer(index)) < count:
        raise OutOfRangeError(f"index must be in [{-count}, {count}), received {position}")
    return position % count


@flow("empty_list")
def empty_list(run: Run) -> TensorArray:
    return TensorArray(())


@flow("list_write")
def list_write(run: Run, array: Any, x: Any, index: Any) -> TensorArray:
    """Replace an item, or add one at the end."""
    items = _items(array)
    at = _position(index, len(items) + (_integer(index) >= 0))
    return TensorArray((*items[:at], x, *items[at + 1 :]))


@flow("list_read")
def list_read(run: Run, array: Any, index: Any) -> Any:
    return _items(array)[_position(index, len(array.items))]


@flow("list_length")
def list_length(run: Run, array: Any) -> Any:
    return np.array([len(_items(array))], np.int64)


@flow("list_pop")
def list_pop(run: Run, array: Any, index: Any) -> tuple[TensorArray, Any]:
    items = list(_items(array))
    item = items.pop(_position(index, len(items)))
    return TensorArray(tuple(items)), item


@flow("list_slice")
def list_slice(run: Run, array: Any, start: Any, end: Any) -> TensorArray:
    return TensorArray(_items(array)[_integer(start) : _integer(end)])


@flow("list_join")
def list_join(run: Run, array: Any, axis: int, stacks: bool) -> tuple[Any, Any]:
    """The items stacked or concatenated, and how much of the axis each takes."""
    items = list(as_arrays(_items(array)))
    joined = (stack if stacks else concat)(items, axis)
    return joined, np.array([1 if stacks else x.shape[axis] for x in items], np.int32)
