"""``x[...]`` and ``x[...] = value``. The other modules here hold the ops that take indices."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import op
from jaxops.core.checks import require, require_integer
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.errors import OutOfRangeError
from jaxops.ops.indexing import slices
from jaxops.ops.indexing.addressing import Address, locate, read, write

ARRAY = "array"
"""In an index, stands for the next of ``arrays``. A 0-d one acts as an integer does."""
# An integer n in an index stands for a slice of length n, which starts at the next of ``arrays``.


def _by_axis(index: Sequence[Any], ndim: int) -> Iterator[tuple[int, Any]]:
    """Each item of an index with the axis that it applies to. Whole axes are spelled out."""
    spare = ndim - sum(item is not None and item is not ... for item in index)
    require(sum(item is ... for item in index) <= 1, "the index", "hold ... at most once", "more")
    if spare < 0:
        raise OutOfRangeError(f"the index must name at most {ndim} axes, received {ndim - spare}")
    axis = 0
    for given in index if ... in index else (*index, ...):
        for item in [slice(None)] * spare if given is ... else [given]:
            yield axis, item
            axis += item is not None


def _check_index(a: Arguments) -> None:
    require(isinstance(a.index, tuple), "index", "be a tuple", repr(a.index))
    wanted = sum(item == ARRAY or type(item) is int for item in a.index)
    given = len(jax.tree.leaves(a.arrays))
    require(given == wanted, "arrays", f"hold the {wanted} that index asks for", given)
    arrays, shape = iter(a.arrays), np.shape(a.x)
    for axis, item in _by_axis(a.index, len(shape)):
        if item == ARRAY:
            size = shape[axis]
            require_in_range(next(arrays), f"the index of axis {axis}", -size, size)
        elif type(item) is int:
            next(arrays)


class _Selection:
    """An index in three steps: a window at traced offsets, slices of it, and an address in those.

    Unlike NumPy, Paddle applies integers first, so they never move the other axes.
    """

    def __init__(self, x: Array, index: Sequence[Any], arrays: Sequence[Array]) -> None:
        remaining, sizes = iter(arrays), list(x.shape)
        starts: list[Array | int] = [0] * x.ndim
        self.slices, self.valid = [slice(None)] * x.ndim, jnp.ones((), bool)
        shape: list[int] = []
        indices: dict[str, Array] = {}
        self.axes: list[int] = []
        for axis, item in _by_axis(index, x.ndim):
            if item is None:
                shape.append(1)
            elif isinstance(item, slice):
                self.slices[axis] = item
                shape.append(slices.length_of(item, sizes[axis]))
            elif type(item) is int:
                starts[axis], sizes[axis] = next(remaining), item
                shape.append(item)
            elif (ids := next(remaining)).ndim:
                indices[f"the index of axis {axis}"] = ids
                self.axes.append(len(shape))
                shape.append(sizes[axis])
            else:
                name = f"the index of axis {axis}"
                require_integer(**{name: ids})
                starts[axis], is_valid = in_range(ids, name, -sizes[axis], sizes[axis])
                sizes[axis], self.valid = 1, self.valid & is_valid
        self.starts = [jnp.asarray(start, dtypes.available(dtypes.int64)) for start in starts]
        self.window = lax.dynamic_slice(x, self.starts, sizes, allow_negative_indices=False)
        self.sliced = self.window[tuple(self.slices)]
        # As in NumPy, the result's axes for arrays that are not adjacent come first.
        is_adjacent = self.axes and self.axes[-1] - self.axes[0] < len(self.axes)
        first = self.axes[0] if is_adjacent else 0
        self.gathered = range(first, first + len(self.axes))
        self.part = jnp.moveaxis(self.sliced.reshape(shape), self.axes, self.gathered)
        self.at: Address | None = locate(self.part.shape, first, indices) if indices else None


@op(namespace="ops", check=_check_index)
def getitem(x: Array, index: tuple[Any, ...], arrays: Sequence[Array]) -> Array:
    """``x[...]``, for an index of slices, ``None``, ``...`` and ``"array"`` for each array.

    >>> jaxops.ops.getitem(jnp.eye(2), (..., "array"), [jnp.array([1])]).tolist()
    [[0.0], [1.0]]
    """
    s = _Selection(x, index, arrays)
    return poison(s.part if s.at is None else read(s.part, s.at), s.valid)


@op(namespace="ops", check=_check_index)
def setitem(x: Array, index: tuple[Any, ...], arrays: Sequence[Array], value: Array) -> Array:
    """``x`` after ``x[...] = value``, for an index as ``getitem`` takes it. The last value wins.

    >>> jaxops.ops.setitem(jnp.zeros(3), ("array",), [jnp.array([0, 0])], jnp.array([1, 2]))
    Array([2., 0., 0.], dtype=float32)
    """
    s = _Selection(x, index, arrays)
    part = slices.fitted(value, "value", (s.part if s.at is None else s.at).shape, x)
    if s.at is not None:
        part = jnp.moveaxis(write(s.part, s.at, part), s.gathered, s.axes)
    window = slices.assign_slices(s.window, s.slices, part.reshape(s.sliced.shape))
    return lax.dynamic_update_slice(
        x, poison(window, s.valid), s.starts, allow_negative_indices=False
    )
