"""Where a view's elements lie in the storage that it shares with its base.

JAX arrays are immutable, so a view holds its own copy. A write goes to the shared storage, and the
other Tensors catch up when they are next read. NumPy works out the strides, on untouched memory.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops.core.definition import Kernel
from jaxops.dtypes import DType, uint8
from jaxops.errors import JaxopsError
from jaxops.ops.reinterpret import reinterpreted, strided_positions

_Sizes = tuple[int, ...]


class Layout(NamedTuple):
    """Positions in flat storage, counted in elements."""

    offset: int
    shape: _Sizes
    strides: _Sizes
    detached: bool = False
    source: "tuple[Layout, DType] | None" = None
    """For a view that strides cannot describe: the view whose bytes it counts in, and as what."""

    @classmethod
    def dense(cls, shape: _Sizes) -> "Layout":
        return cls(0, shape, tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))))

    def require_writable(self) -> None:
        if _overlaps(self.shape, self.strides):
            raise JaxopsError(
                "cannot write to a view whose elements share memory, such as overlapping windows: "
                "clone it first, or write to one window at a time"
            )
        if self.source is not None:
            self.source[0].require_writable()

    def rearranged(self, rearrange: Callable[[np.ndarray], Any]) -> list["Layout | None"]:
        """The layout of each result of ``rearrange(view)``, or ``None`` where NumPy made a copy."""
        reach = sum(max(s, 0) * (n - 1) for n, s in zip(self.shape, self.strides, strict=True))
        memory = np.empty(self.offset + reach + 1, np.uint8)
        results = rearrange(np.ndarray(self.shape, np.uint8, memory, self.offset, self.strides))
        return [
            Layout(x.ctypes.data - memory.ctypes.data, x.shape, x.strides, *self[3:])
            if np.may_share_memory(x, memory)
            else None
            for x in (results if isinstance(results, list) else [results])
        ]

    def reinterpreted(self, shape: _Sizes, dtype: DType) -> "Layout":
        """This view's bytes, in row-major order, as an array of another shape or dtype."""
        source = (self._replace(detached=False), dtype)  # a write must keep the rest's gradient
        return Layout.dense(shape)._replace(detached=self.detached, source=source)


@functools.lru_cache(maxsize=1024)
def after_op(layout: Layout, kernel: Kernel) -> list[Layout | None]:
    """The layout of each result of a view op."""
    return layout.rearranged(kernel.rearrange)


@functools.lru_cache(maxsize=1024)
def _overlaps(shape: _Sizes, strides: _Sizes) -> bool:
    axes = sorted((abs(stride), size) for size, stride in zip(shape, strides, strict=True))
    reach = 0
    for stride, size in axes:
        if size > 1 and stride <= reach:  # axes interleave, so only counting can tell
            positions = functools.reduce(np.add.outer, (s * np.arange(n) for s, n in axes))
            return len(np.unique(positions)) < positions.size
        reach += stride * (size - 1)
    return False


def _is_contiguous(shape: _Sizes, strides: _Sizes) -> bool:
    steps = zip(shape, strides, Layout.dense(shape).strides, strict=True)
    return all(size == 1 or stride == dense for size, stride, dense in steps)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _gather(memory: Array, offset: Array, shape: _Sizes, strides: _Sizes) -> Array:
    if _is_contiguous(shape, strides):
        return lax.dynamic_slice(memory.ravel(), [offset], [math.prod(shape)]).reshape(shape)
    return memory.ravel()[strided_positions(offset, shape, strides)]


@functools.partial(jax.jit, static_argnums=(3, 4))
def _scatter(memory: Array, values: Array, offset: Array, shape: _Sizes, strides: _Sizes) -> Array:
    flat, values = memory.ravel(), values.astype(memory.dtype)
    if _is_contiguous(shape, strides):
        return lax.dynamic_update_slice(flat, values.ravel(), [offset]).reshape(memory.shape)
    places = flat.at[strided_positions(offset, shape, strides)]
    return places.set(values, unique_indices=True).reshape(memory.shape)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _scatter_bytes(
    memory: Array, values: Array, offset: Array, shape: _Sizes, strides: _Sizes
) -> Array:
    """``_scatter`` for values of another dtype."""
    words = _scatter(reinterpreted(memory, values.dtype), values, offset, shape, strides)
    new = reinterpreted(words, memory.dtype).reshape(memory.shape)
    if memory.real.dtype == values.real.dtype:
        return new
    # No gradient passes a cast of bits, so elements that stay the same keep their own.
    is_same = reinterpreted(new, uint8) == reinterpreted(memory, uint8)
    return jnp.where(is_same.reshape(*memory.shape, -1).all(-1), memory, new)


@dataclass(slots=True)
class Storage:
    """The elements that a Tensor and its views share."""

    array: Array
    trace: Any
    """The JAX trace in which the storage was made."""
    version: int = 0

    def whole(self, dtype: DType) -> Layout:
        """As much of the storage as makes whole elements of ``dtype``, as a vector."""
        own = self.array.dtype
        count = self.array.size * own.itemsize // dtype.itemsize
        layout = Layout.dense((count * dtype.itemsize // own.itemsize,))
        return layout if dtype == own else layout.reinterpreted((count,), dtype)

    def _is_whole(self, layout: Layout) -> bool:
        is_dense = layout.source is None and layout[:3] == Layout.dense(layout.shape)[:3]
        return is_dense and math.prod(layout.shape) == self.array.size

    def read(self, layout: Layout) -> Array:
        memory = self.array
        if layout.source is not None:
            memory = reinterpreted(self.read(layout.source[0]), layout.source[1])
        memory = lax.stop_gradient(memory) if layout.detached else memory
        is_whole = self._is_whole(layout)
        return memory.reshape(layout.shape) if is_whole else _gather(memory, *layout[:3])

    def write(self, layout: Layout, values: Array) -> None:
        if layout.source is not None:
            source, _ = layout.source
            return self.write(source, _scatter_bytes(self.read(source), values, *layout[:3]))
        self.array = values if self._is_whole(layout) else _scatter(self.array, values, *layout[:3])
        self.version += 1
