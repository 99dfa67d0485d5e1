"""Shape arithmetic under ``jax.export``, where a size is a symbol rather than a number."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops import dtypes
from jaxops.core.attributes import items_of, map_items
from jaxops.core.checks import is_int
from jaxops.core.definition import Op
from jaxops.dtypes import DType

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
}
_MOVES = frozenset({
    "assign", "cast", "clone", "concat", "flatten", "gather", "getitem", "reshape", "slice",
    "split", "squeeze", "stack", "strided_slice", "subscript", "unbind", "unsqueeze", "unstack",
})  # fmt: skip
_FIRST_TOKEN = -(2**30)


@dataclass(eq=False)
class Sizes:
    """A small integer array, some of whose items are symbolic."""

    items: np.ndarray
    dtype: DType

    def traced(self) -> jax.Array:
        items = [jnp.asarray(item, dtypes.available(self.dtype)) for item in self.items.flat]
        return jnp.stack(items).reshape(self.items.shape)


def _sizes(items: Any, dtype: DType) -> Any:
    items = np.array(items, object)
    is_symbolic = any(map(jax.export.is_symbolic_dim, items.flat))
    return Sizes(items, dtype) if is_symbolic else items.astype(dtype)


def lowered(op: Op | None, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments with Sizes as attributes take them, or as traced operands."""

    def lower(name: str, value: Any) -> Any:
        is_attribute = op is not None and name not in op.operands
        convert = (lambda x: x.items.tolist()) if is_attribute else Sizes.traced
        return map_items(lambda x: convert(x) if isinstance(x, Sizes) else x, value)

    return {name: lower(name, value) for name, value in arguments.items()}


def _moved(arguments: Mapping[str, Any], evaluate: Callable[[Any], Any]) -> Any:
    """Run an op that only moves items on tokens, and see where they land."""
    symbols: dict[int, Any] = {}

    def token(item: Any) -> int:
        symbols[number := _FIRST_TOKEN - len(symbols)] = item
        return number

    def tokens(x: Any) -> Any:
        return np.vectorize(token, [x.dtype])(x.items) if isinstance(x, Sizes) else x

    def restored(x: np.ndarray) -> Any:
        return _sizes(np.vectorize(lambda n: symbols.get(n, int(n)), [object])(x), x.dtype)

    result = evaluate(map_items(tokens, arguments))
    is_exact = all(x.dtype in (dtypes.int32, dtypes.int64) for x in jax.tree.leaves(result))
    return jax.tree.map(restored, result) if is_exact else None


def compute(op: Op, arguments: Mapping[str, Any], evaluate: Callable[[Any], Any]) -> Any:
    """The op's result if it is made of symbolic sizes, else ``None``."""
    operands = items_of([value for name, value in arguments.items() if name in op.operands])
    if op.name in ("shape", "numel") and op.measures:
        (x,) = operands
        x = x.items if isinstance(x, Sizes) else x
        return _sizes(np.shape(x) if op.name == "shape" else np.size(x), dtypes.int64)
    dtype = next((x.dtype for x in operands if isinstance(x, Sizes)), None)
    if dtype is None or any(isinstance(x, jax.Array) for x in operands):
        return None
    _, *others = (value for name, value in arguments.items() if name in op.operands)
    attributes = [value for name, value in arguments.items() if name not in op.operands]
    if items_of(attributes, Sizes):
        return None
    if op.name in _MOVES and not items_of(others, Sizes):
        return _moved(arguments, evaluate)
    values = {
        name: x.items if isinstance(x, Sizes) else np.asarray(x, object)
        for name, x in (op.defaults | dict(arguments)).items()
    }
    if op.name == "scale" and values["bias_after_scale"] and arguments.get("act") is None:
        factor, bias = values["scale"].item(), values["bias"].item()
        if factor % 1 == 0 and bias % 1 == 0:
            return _sizes(values[op.operands[0]] * int(factor) + int(bias), dtype)
    elif op.name in _ARITHMETIC and values.get("alpha", 1) == 1:
        x, y = values["x"], values["y"]
        return (
            _sizes(_ARITHMETIC[op.name](x, y), dtype)
            if all(map(is_int, (*x.flat, *y.flat)))
            else None
        )
    return None
