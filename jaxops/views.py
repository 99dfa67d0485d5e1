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
from jaxops.errors import JaxopsError
from jaxops.ops.indexing import write_at


class Layout(NamedTuple):
    """Positions in flat storage, counted in elements."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    detached: bool = False

    @classmethod
    def dense(cls, shape: tuple[int, ...]) -> "Layout":
        return cls(0, shape, tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))))

    def require_writable(self) -> None:
        if any(n > 1 and not s for n, s in zip(self.shape, self.strides, strict=True)):
            raise JaxopsError(
                "cannot write to an expanded view, whose elements share memory: clone it first"
            )

    def rearranged(self, rearrange: Callable[[np.ndarray], Any]) -> list["Layout | None"]:
        """The layout of each result of ``rearrange(view)``, or ``None`` where NumPy made a copy."""
        reach = sum(max(s, 0) * (n - 1) for n, s in zip(self.shape, self.strides, strict=True))
        memory = np.empty(self.offset + reach + 1, np.uint8)
        results = rearrange(np.ndarray(self.shape, np.uint8, memory, self.offset, self.strides))
        return [
            Layout(x.ctypes.data - memory.ctypes.data, x.shape, x.strides, self.detached)
            if np.may_share_memory(x, memory)
            else None
            for x in (results if isinstance(results, list) else [results])
        ]


@functools.lru_cache(maxsize=1024)
def after_op(layout: Layout, kernel: Kernel) -> list[Layout | None]:
    """The layout of each result of a view op."""
    return layout.rearranged(kernel.rearrange)


def _positions(offset: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    steps = jnp.indices(shape, sparse=True)
    return jnp.broadcast_to(sum(map(jnp.multiply, steps, strides), offset), shape)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _gather(
    storage: Array, offset: Array, shape: tuple[int, ...], strides: tuple[int, ...]
) -> Array:
    return storage.ravel()[_positions(offset, shape, strides)]


@functools.partial(jax.jit, static_argnums=(3, 4))
def _scatter(
    storage: Array, values: Array, offset: Array, shape: tuple[int, ...], strides: tuple[int, ...]
) -> Array:
    return write_at(storage, _positions(offset, shape, strides), values)


@dataclass(slots=True)
class Storage:
    """The elements that a Tensor and its views share."""

    array: Array
    trace: Any
    """The JAX trace in which the storage was made."""
    version: int = 0

    def _is_whole(self, layout: Layout) -> bool:
        is_dense = layout[:3] == Layout.dense(layout.shape)[:3]
        return is_dense and math.prod(layout.shape) == self.array.size

    def read(self, layout: Layout) -> Array:
        array = lax.stop_gradient(self.array) if layout.detached else self.array
        return (
            array.reshape(layout.shape) if self._is_whole(layout) else _gather(array, *layout[:3])
        )

    def write(self, layout: Layout, values: Array) -> None:
        self.array = values if self._is_whole(layout) else _scatter(self.array, values, *layout[:3])
        self.version += 1
