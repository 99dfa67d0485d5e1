"""A user's function and arguments, recast as a map between flat real vectors."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.dtypes import DType
from jaxops.errors import JaxopsError

Vector: TypeAlias = np.ndarray


@dataclass(frozen=True)
class Leaf:
    """One array within a flat vector. A complex one has a last axis of (real, imaginary)."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    is_complex: bool
    span: slice

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def index(self, position: int) -> tuple[int, ...]:
        """Where a position of the flat vector lies in this array."""
        found = np.unravel_index(position - self.span.start, self.shape)
        return tuple(map(int, found[: len(found) - self.is_complex]))

    def label(self, position: int) -> str:
        index = self.index(position)
        part = (".real", ".imag")[(position - self.span.start) % 2] if self.is_complex else ""
        return f"{self.name}{list(index) if index else ''}{part}"


class Leaves(list[Leaf]):
    """The layout of a flat vector."""

    @classmethod
    def of(cls, named: Sequence[tuple[str, Any]]) -> "Leaves":
        leaves, start = cls(), 0
        for name, x in named:
            is_complex = x.dtype.kind == "c"
            shape = (*x.shape, 2) if is_complex else x.shape
            span = slice(start, start := start + math.prod(shape))
            leaves.append(Leaf(name, shape, np.dtype(jnp.finfo(x.dtype).dtype), is_complex, span))
        return leaves

    @property
    def size(self) -> int:
        return self[-1].span.stop if self else 0

    def at(self, position: int) -> Leaf:
        return next(leaf for leaf in self if position < leaf.span.stop)

    def unpack(self, vector: Any, dtype: DType | None = None) -> list[Any]:
        """The arrays in a vector, by default in their own dtypes."""
        return [vector[x.span].reshape(x.shape).astype(dtype or x.dtype) for x in self]

    def rounded(self, vector: Vector) -> Vector:
        """The nearest vector that the arrays' own dtypes can hold."""
        return pack(self.unpack(vector))


def pack(arrays: Sequence[Any], xp: Any = np) -> Any:
    """Real arrays as one float64 vector."""
    return xp.concatenate([xp.asarray(x, np.float64).ravel() for x in arrays])


def _as_real(x: Any, xp: Any) -> Any:
    return xp.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x


def _is_array(x: Any) -> bool:
    return isinstance(x, Array | np.ndarray | np.generic)


def is_inexact_array(x: Any) -> bool:
    return _is_array(x) and dtypes.is_inexact(x.dtype)


def needs_x64(tree: Any) -> bool:
    """Whether the arrays in a pytree would lose anything with 64-bit types off."""
    for x in filter(_is_array, jax.tree.leaves(tree)):
        if x.dtype in (dtypes.float64, dtypes.complex128):
            return True
        if x.dtype == dtypes.int64 and x.size and np.abs(np.asarray(x)).max() >= 2**31:
            return True
    return False


def _named_leaves(tree: Any, root: str) -> list[tuple[str, Any]]:
    return [(root + jax.tree_util.keystr(path), x) for path, x in jax.tree.leaves_with_path(tree)]


class Problem:
    """``fn`` as a function from the real arrays that are checked to those that it returns."""

    def __init__(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any],
        argnums: Sequence[int],
        names: Sequence[str],
    ) -> None:
        self.x64 = jax.enable_x64.value or needs_x64(args)
        self._fn, self._structure = fn, jax.tree.structure(tuple(args))
        groups = [_named_leaves(arg, name) for arg, name in zip(args, names, strict=True)]
        named = list(itertools.chain(*groups))
        self._values = [x for _, x in named]
        is_wanted = [i in argnums for i, group in enumerate(groups) for _ in group]
        floats = [jnp.finfo(x.dtype).dtype for x in self._values if is_inexact_array(x)]
        # A Python number takes the precision of the arrays beside it, as it would in JAX.
        precision = max(floats, key=lambda d: d.itemsize, default=dtypes.available(dtypes.float64))
        self._slots, checked = [], []
        for slot, (name, x) in enumerate(named):
            if type(x) in (float, complex):
                x = np.asarray(x, precision if type(x) is float else np.result_type(precision, 1j))
            if is_wanted[slot] and is_inexact_array(x):
                self._slots.append(slot)
                checked.append((name, np.asarray(x)))
        if not checked:
            raise JaxopsError("there is no floating-point argument to differentiate")
        self.inputs = Leaves.of(checked)
        self.point = pack([_as_real(x, np) for _, x in checked])
        self._outputs: Leaves | None = None

    @property
    def outputs(self) -> Leaves:
        """As the first call returned them, which is the one in the user's dtypes."""
        assert self._outputs is not None
        return self._outputs

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        # A view, since JAX remembers an array's dtype from before x64 was switched.
        values = [jnp.asarray(x.view()) if type(x) is np.ndarray else x for x in self._values]
        for slot, leaf, x in zip(self._slots, self.inputs, arrays, strict=True):
            values[slot] = lax.complex(x[..., 0], x[..., 1]) if leaf.is_complex else jnp.asarray(x)
        returned = _named_leaves(self._fn(*jax.tree.unflatten(self._structure, values)), "output")
        named = [(name, jnp.asarray(y) if type(y) is float else y) for name, y in returned]
        named = [(name, y) for name, y in named if is_inexact_array(y)]
        if not named:
            raise JaxopsError("fn returns no floating-point array to differentiate")
        if self._outputs is None:
            self._outputs = Leaves.of(named)
        return [_as_real(y, jnp) for _, y in named]
