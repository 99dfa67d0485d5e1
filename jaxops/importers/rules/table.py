"""The table of rules, and the words in which they are written.

A rule gets a node's inputs by position and its attributes by keyword. An input is a Variable, a
NumPy constant, a ``Packed`` vector, a Python number, a list of these, or ``None``. The rule returns
a ``Call``, or an input or a constant that is the node's first output, or a tuple with one of those
for each output. It raises a ``JaxopsError`` for an attribute that it cannot honour.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

import jaxops.ops  # noqa: F401  registers the ops that rules name
from jaxops.core.registry import Function, find
from jaxops.errors import JaxopsError
from jaxops.importers.graph import Node
from jaxops.static import op_types
from jaxops.static.operation import Flow

Input: TypeAlias = Any
Ints: TypeAlias = Sequence[int]
_F = TypeVar("_F", bound=Function)

HINTS = op_types.HINTS | {
    "place", "struct_name", "op_callstack", "op_role", "chunk_id", "op_dist_attr", "is_test",
    "stop_gradient", "persistable",
}  # fmt: skip
"""Attributes that do not change a result, unless a rule asks for them."""
MAX_FOLDED = 1024
"""The most elements of a constant that is made while loading, and not when the model runs."""


@dataclasses.dataclass(frozen=True)
class Call:
    """One of our ops and its arguments, among which may be further calls."""

    op: Function | Flow
    arguments: dict[str, Any]
    outputs: tuple[int | None, ...] = (0,)
    """For each result of the op, which output of the node it is."""
    like: Input = None
    """For a call that is an argument: something of its rank and dtype, if not the node's output."""

    def giving(self, *outputs: int | None) -> "Call":
        return dataclasses.replace(self, outputs=outputs)

    def shaped_like(self, like: Input) -> "Call":
        return dataclasses.replace(self, like=like)


@dataclasses.dataclass(frozen=True)
class Packed:
    """A vector of integers, kept apart so that those which are constants stay known."""

    items: list[Input]
    dtype: np.dtype[Any]
    ndim = 1

    @property
    def shape(self) -> tuple[int]:
        return (len(self.items),)


RULES: dict[str, Callable[[Node, list[Input]], Any]] = {}


@functools.cache
def _named(name: str) -> Function:
    op = find(name)
    assert op is not None, name
    return op


def call(op: str | Function | Flow, /, *args: Any, **kwargs: Any) -> Call:
    """A call of an op, or of the op whose path ends with this name."""
    function: Any = _named(op) if isinstance(op, str) else op
    return Call(function, dict(zip(function.op.parameters, args, strict=False)) | kwargs)


def rule(types: str) -> Callable[[_F], _F]:
    """Register a function as the rule for these op types, which spaces separate.

    Its keyword-only parameters are the attributes. One called ``node`` gets the node itself.
    """

    def register(function: _F) -> _F:
        parameters = inspect.signature(function).parameters.values()
        keywords = {p.name: p for p in parameters if p.kind == p.KEYWORD_ONLY}
        required = [name for name, p in keywords.items() if p.default is p.empty]
        takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
        count = sum(p.kind == p.POSITIONAL_OR_KEYWORD for p in parameters)

        def apply(node: Node, inputs: list[Input]) -> Any:
            given = {n: v for n, v in node.attributes.items() if n in keywords or n not in HINTS}
            given |= {"node": node} if "node" in keywords else {}
            if not takes_any:
                _require_known(given.keys() - keywords.keys())
            if absent := [name for name in required if name not in given]:
                raise JaxopsError(f"it lacks the attributes {absent}")
            return function(*_fitted(inputs, count), **given)

        RULES.update(dict.fromkeys(types.split(), apply))
        return function

    return register


def direct(
    types: str,
    op: str = "",
    inputs: str = "",
    outputs: tuple[int | None, ...] = (0,),
    **renamed: str | None,
) -> None:
    """Register op types that are one call of the op with the same name, or of ``op``.

    The node's inputs fill the parameters that ``inputs`` lists, by default the op's first ones.
    Attributes keep their names unless ``renamed``; one that is renamed to ``None`` is a hint.
    """

    def apply(name: str, node: Node, given: list[Input]) -> Call:
        function: Any = _named(name)
        parameters = function.op.parameters
        names = inputs.split() or list(parameters)
        pairs = zip(names, _fitted(given, len(names)), strict=True)
        attributes = {
            new: value
            for old, value in node.attributes.items()
            if (new := renamed.get(old, None if old in HINTS else old))
        }
        _require_known(attributes.keys() - parameters.keys())
        return Call(function, {n: x for n, x in pairs if x is not None} | attributes, outputs)

    for kind in types.split():
        RULES[kind] = functools.partial(apply, op or kind)


def _fitted(inputs: list[Input], count: int) -> list[Input]:
    if any(x is not None for x in inputs[count:]):
        raise JaxopsError(f"it has {len(inputs)} inputs, and takes at most {count}")
    return inputs[:count] + [None] * (count - len(inputs))


def _require_known(attributes: set[str]) -> None:
    if attributes:
        raise JaxopsError(f"the attributes {sorted(attributes)} are not supported")


def known(x: Input) -> Any:
    """``x`` with Python numbers and lists in place of its constants."""
    if isinstance(x, np.ndarray | np.generic):
        return x.tolist()
    if isinstance(x, Packed | list):
        return [number(item) for item in (x.items if isinstance(x, Packed) else x)]
    return x


def number(x: Input) -> Any:
    """A constant of one element as a Python number. Anything else stays a tensor or a list."""
    if isinstance(x, np.ndarray | np.generic):
        return x.item() if x.size == 1 else x
    x = known(x)
    return x[0] if isinstance(x, list) and len(x) == 1 else x


def is_number(x: Input) -> bool:
    return isinstance(x, int | float | complex)


def is_integer(x: Input) -> bool:
    return np.dtype(x.dtype).kind in "iu"


def result(node: Node) -> Any:
    """The node's first output, whose ``shape`` and ``dtype`` the file declares."""
    return node.outputs[0]
