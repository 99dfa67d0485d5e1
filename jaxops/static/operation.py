"""The records that a Program is made of."""

import dataclasses
import functools
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxops.core import registry
from jaxops.core.attributes import items_of, map_items
from jaxops.core.autocast import Policy
from jaxops.core.definition import Op
from jaxops.core.dispatch import entry_point
from jaxops.errors import JaxopsError


@dataclass(frozen=True)
class Use:
    """In an op's arguments, stands for the value that a Variable holds at that point."""

    name: str

    def __repr__(self) -> str:
        return self.name


class Opaque:
    """Base of a pytree that is one Variable's value, as a list of arrays is in Paddle's models."""


@dataclass(frozen=True)
class Flow:
    """An op that runs other ops. ``fn`` takes the ``Run``, then the arguments by name."""

    path: str
    fn: Callable[..., Any]


_INTERNAL: dict[str, Op | Flow] = {}


def internal_op(namespace: str = "static", **options: Any) -> Callable[..., Callable[..., Any]]:
    """Like ``op``, for one that only Programs hold. Its path and parameters are saved in files."""

    def register(fn: Callable[..., Any]) -> Callable[..., Any]:
        definition = Op(fn, namespace, **options)
        _INTERNAL[definition.path] = definition
        return entry_point(definition)

    return register


def flow(name: str) -> Callable[[Callable[..., Any]], Flow]:
    def register(fn: Callable[..., Any]) -> Flow:
        _INTERNAL[f"static.{name}"] = made = Flow(f"static.{name}", fn)
        return made

    return register


def op_at(path: str) -> Op | Flow | None:
    """The registered or internal op with this path."""
    return vars(registry.OPS[path])["op"] if path in registry.OPS else _INTERNAL.get(path)


@dataclass(frozen=True, eq=False)
class Operation:
    """One op in a Program. It reads and writes Variables by name, so it may overwrite an input."""

    type: str
    op: Op | Flow
    arguments: Mapping[str, Any]
    """By parameter name: pytrees of Uses, small NumPy arrays, Python values and Bodies."""
    outputs: Sequence[Sequence[str]]
    """For each result, the names that it is stored under."""
    number: int = 0
    """Gives the op its own random numbers, however the Program is pruned."""
    origin: str | None = None
    policy: Policy | None = None
    """The ``auto_cast`` under which it was added. Without one, it follows its caller's."""

    @functools.cached_property
    def input_arg_names(self) -> list[str]:
        return [use.name for use in items_of(self.arguments, Use)]

    @property
    def output_arg_names(self) -> list[str]:
        return [name for names in self.outputs for name in names]

    @property
    def bodies(self) -> list["Body"]:
        return items_of(self.arguments, Body)

    def replace(self, **changes: Any) -> "Operation":
        return dataclasses.replace(self, **changes)

    def arguments_with(self, value_of: Callable[[str], Any]) -> dict[str, Any]:
        """The arguments, with each Use replaced."""

        def look_up(item: Any) -> Any:
            return value_of(item.name) if isinstance(item, Use) else item

        return {name: map_items(look_up, value) for name, value in self.arguments.items()}

    def blame(self, error: Exception) -> None:
        """Name this op in an error, unless an op inside it is named already."""
        if not isinstance(error, JaxopsError):
            error.add_note(f"in op {self.type}, added at {self.origin}")
        elif error.origin is None:
            error.op, error.origin = self.type, self.origin

    @property
    def desc(self) -> "Operation":
        """Paddle keeps an op's description apart from the op. Here they are one object."""
        return self

    def infer_shape(self, block: Any) -> None:
        """Paddle's explicit inference step. The outputs got their shapes when the op was added."""

    def infer_var_type(self, block: Any) -> None:
        """Paddle's explicit inference step. The outputs got their dtypes when the op was added."""

    def __repr__(self) -> str:
        def brief(item: Any) -> Any:
            if not isinstance(item, np.ndarray | jax.Array):
                return Use(item.name) if isinstance(item, np.dtype) else item
            is_short = isinstance(item, np.ndarray) and item.ndim < 2 and item.size <= 8
            return item.tolist() if is_short else Use(f"{item.dtype}{list(item.shape)}")

        given = ", ".join(
            f"{name}={map_items(brief, value)!r}"
            for name, value in self.arguments.items()
            if value is not None and name != "captured"
        )
        return f"{', '.join(self.output_arg_names) or '_'} = {self.type}({given})"


@dataclass(frozen=True, eq=False)
class Body:
    """The ops of a branch or a loop. Their op passes in the other Variables that they read."""

    ops: Sequence[Operation]
    parameters: Sequence[str]
    results: Sequence[str]

    def __repr__(self) -> str:
        lines = "\n".join([*map(repr, self.ops), f"return {', '.join(self.results)}"])
        return f"({', '.join(self.parameters)}) {{\n{textwrap.indent(lines, '    ')}\n}}"


def prune(ops: Sequence[Operation], wanted: Sequence[str]) -> tuple[list[Operation], set[str]]:
    """The ops that the final values of ``wanted`` depend on, and the names that those need."""
    needed, kept = set(wanted), []
    for op in reversed(ops):
        if not needed.isdisjoint(op.output_arg_names):
            needed.difference_update(op.output_arg_names)
            needed.update(op.input_arg_names)
            kept.append(op)
    return kept[::-1], needed


def results_of(result: Any) -> tuple[list[Any], Any]:
    """An op's results, one for each Variable, and their structure."""
    return jax.tree.flatten(result, is_leaf=lambda item: isinstance(item, Opaque))


def captured_by(*bodies: Body) -> dict[str, Use]:
    """The Variables that the bodies read from outside."""
    needs = (prune(body.ops, body.results)[1].difference(body.parameters) for body in bodies)
    return {name: Use(name) for name in sorted(set[str]().union(*needs))}
