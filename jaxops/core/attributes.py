"""Attributes: the arguments that are compiled into an op rather than traced."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import jax
import numpy as np

from jaxops.core.handles import Symbol, is_box, unboxed
from jaxops.errors import ArgumentTypeError, UnknownValueError

_ATOMS = frozenset({type(None), bool, int, float, complex, str, type(...)})
_MAX_ARRAY_SIZE = 1024


def freeze(value: Any, argument: str, keep_symbols: bool = False) -> Any:
    """An immutable form of ``value`` whose ``repr`` identifies it.

    Compiled code is cached by that ``repr``, since ``1``, ``1.0`` and ``True`` are equal.
    """
    if type(value) in _ATOMS:
        return value
    if isinstance(value, list | tuple | range):
        if _ATOMS.issuperset(map(type, value)):
            return tuple(value)
        return tuple(freeze(item, argument, keep_symbols) for item in value)
    if isinstance(value, np.dtype | type | FunctionType):
        return value
    if isinstance(value, slice):
        return slice(*freeze((value.start, value.stop, value.step), argument, keep_symbols))
    value = unboxed(value)
    is_symbol = isinstance(value, Symbol) or jax.export.is_symbolic_dim(value)
    if is_symbol and keep_symbols:
        return value
    if is_symbol or isinstance(value, jax.core.Tracer):
        raise UnknownValueError(
            f"{argument} must be known when the op is compiled, received the traced value "
            f"{value!r:.80}: pass a Python value"
        )
    if isinstance(value, jax.Array | np.ndarray | np.generic) and value.size <= _MAX_ARRAY_SIZE:
        return freeze(value.tolist(), argument)
    raise ArgumentTypeError(
        f"{argument} must be a number, string, dtype or a short sequence of them, "
        f"received {type(value).__name__} {value!r:.60}"
    )


def map_items(fn: Callable[[Any], Any], value: Any) -> Any:
    """``jax.tree.map`` that also reaches the bounds of slices, and leaves Tensors whole."""

    def visit(item: Any) -> Any:
        if isinstance(item, slice):
            return slice(*map_items(fn, (item.start, item.stop, item.step)))
        return fn(item)

    return jax.tree.map(visit, value, is_leaf=is_box)


def items_of(value: Any, kind: Any = object) -> list[Any]:
    """The items of this kind that ``map_items`` visits."""
    found: list[Any] = []
    map_items(found.append, value)
    return [item for item in found if isinstance(item, kind)]
