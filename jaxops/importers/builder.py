"""Turns a Paddle graph into a Program, one rule at a time."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxops import dtypes
from jaxops.core.checks import require
from jaxops.core.definition import Op
from jaxops.errors import JaxopsError
from jaxops.importers.graph import MISREADINGS, Block, Graph, Node, Value, flattened
from jaxops.importers.pruning import prune
from jaxops.importers.rules.table import RULES, Call, Input, Packed, call, known, number
from jaxops.importers.writes import make_pure
from jaxops.static import control_flow
from jaxops.static.model import Model
from jaxops.static.program import Program
from jaxops.static.variable import Variable

_WITHOUT_RULE = {"if", "while", "assert", "builtin.shadow_output"}
"""Control flow, and ops that have no result and so are pruned."""
_STATISTICS = {"batch_norm": (1, 2), "sync_batch_norm": (1, 2), "spectral_norm": (1, 2)}
"""The inputs that gradient descent must leave alone, whatever the file says."""


def build(graph: Graph, source: str) -> Model:
    """The Model for ``graph``. Errors from its ops will name ``source``."""
    nodes = list(_all_nodes(graph.block))
    unknown = {node.type for node in nodes if _rule_name(node) is None} - _WITHOUT_RULE
    if unknown:
        raise JaxopsError(f"it has ops that are not supported: {', '.join(sorted(unknown))}")
    if odd := [node.type for node in nodes if node.blocks and node.type not in ("if", "while")]:
        raise JaxopsError(f"op {odd[0]} is damaged: it has blocks")
    statistics = {
        x
        for node in nodes
        for i, x in enumerate(node.inputs)
        if i in _STATISTICS.get(node.type.rstrip("_"), ()) and isinstance(x, Value)
    }
    make_pure(graph)
    prune(graph.block)
    builder, values = _Builder(source), {}
    inputs = [builder.source(value, value.shape) for value in graph.block.arguments]
    for parameter in graph.parameters:
        value, array = parameter.value, parameter.array
        variable = builder.source(value, array.shape, persistable=True)
        can_learn = dtypes.is_inexact(array.dtype) and value not in statistics
        variable.trainable, values[variable.name] = parameter.trainable and can_learn, array
    builder.run(graph.block)
    for value in graph.block.results:
        require(not value.is_array, "an output", "be a tensor", "a tensor array")
    outputs = builder.variables(graph.block.results)
    return Model(builder.program, inputs, outputs[0] if len(outputs) == 1 else outputs, values)


def _all_nodes(block: Block) -> Iterator[Node]:
    for node in block.nodes:
        yield node
        for inner in node.blocks:
            yield from _all_nodes(inner)


def _rule_name(node: Node) -> str | None:
    """An in-place op has the rule of its pure twin."""
    return next((name for name in (node.type, node.type.removesuffix("_")) if name in RULES), None)


def _as_attribute(x: Input, annotation: Any) -> Any:
    """Paddle passes some counts, such as ``eye``'s, as float32 constants."""
    if isinstance(x, np.ndarray) and annotation in (int, int | None) and x.size == 1:
        return int(x.item())
    return known(x)


class _Builder:
    def __init__(self, source: str) -> None:
        self.program = Program()
        self.block, self.source_name, self.origin = self.program.global_block(), source, source
        self.held: dict[Value, Input] = {}

    def source(self, value: Value, shape: Any, persistable: bool = False) -> Variable:
        require(not value.is_array, f"input {value.name!r}", "be a tensor", "a tensor array")
        self.held[value] = self.block.create_var(value.name, shape, value.dtype, persistable)
        return self.held[value]

    def read(self, slot: Any) -> Input:
        if isinstance(slot, list):
            return [self.read(item) for item in slot]
        if not isinstance(slot, Value):
            return slot
        if slot in self.held:
            return self.held[slot]
        raise JaxopsError(f"{slot.name} is a side result of an op, which is not computed")

    def variables(self, values: Sequence[Value]) -> list[Variable]:
        """What these hold, as Variables even if they are constants."""
        held = [self.operand(self.read(value), value) for value in values]
        return [
            x if isinstance(x, Variable) else self.computed(call("assign", x), value)
            for x, value in zip(held, values, strict=True)
        ]

    def run(self, block: Block) -> None:
        for node in block.nodes:
            if node.type == "if":
                self.branch(node)
            elif node.type == "while":
                self.loop(node)
            else:
                self.translate(node)

    def translate(self, node: Node) -> None:
        name = _rule_name(node) or node.type
        first = next((value for value in flattened(node.outputs) if value is not None), None)
        self.origin = f"{self.source_name}, {node.type}" + (f" {first.name}" if first else "")
        # A recurrent op's last input is the state of its dropout, which Paddle does not save.
        slots = node.inputs[:4] if name == "rnn" else node.inputs
        try:
            made = RULES[name](dataclasses.replace(node, type=name), self.read(slots))
            for position, x in enumerate(made if isinstance(made, tuple) else [made]):
                self.store(x, node.outputs[position:], first)
        except JaxopsError as error:
            raise JaxopsError(f"in op {node.type}, {error}") from None
        except MISREADINGS as error:
            raise JaxopsError(
                f"op {node.type} has damaged inputs or attributes: {error}"
            ) from error

    def store(self, x: Input, slots: Sequence[Any], first: Value | None) -> None:
        """Give the first of ``slots`` the value ``x``, or several the results of a call."""
        if not isinstance(x, Call):
            require(x is not None, "its input", "be given", "nothing")
            if slots and slots[0] is not None:
                self.held[slots[0]] = x
            return
        values = flattened([None if i is None or i >= len(slots) else slots[i] for i in x.outputs])
        self.emit(x, self.define(values), first)

    def emit(self, made: Call, outputs: Sequence[Variable | None], like: Any) -> None:
        op, arguments = getattr(made.op, "op", None), {}
        for name, x in made.arguments.items():
            if isinstance(op, Op):
                require(name in op.parameters, f"the attribute {name!r}", "be left out", x)
                if name not in op.operands:
                    x = _as_attribute(x, op.parameters[name].annotation)
                elif "other" in op.traits[name] and "tree" not in op.traits[name]:  # a Scalar
                    x = number(x)
            arguments[name] = self.operand(x, like)
        self.block.add(made.op, arguments, outputs, self.origin)

    def operand(self, x: Input, like: Any) -> Any:
        """``x`` with Variables in place of its calls."""
        if isinstance(x, list | tuple):
            return [self.operand(item, like) for item in x]
        if isinstance(x, Packed):
            x = call("cast", call("stack", x.items).shaped_like(x), x.dtype.name).shaped_like(x)
        return self.computed(x, like) if isinstance(x, Call) else x

    def computed(self, made: Call, like: Any) -> Variable:
        like = like if made.like is None else made.like
        variable = self.block.declare(None, [None] * len(like.shape), like.dtype)
        self.emit(made, [variable], like)
        return variable

    def nested(self, block: Block) -> control_flow.Branch:
        with self.block.nested() as ops:
            self.run(block)
            return ops, self.variables(block.results)

    def define(self, values: Sequence[Any]) -> list[Any]:
        """A new Variable for each Value that is not ``None``."""
        for value in filter(None, values):
            self.held[value] = self.block.declare(None, value.shape, value.dtype)
        return [value and self.held[value] for value in values]

    def branch(self, node: Node) -> None:
        (pred,), (if_true, if_false) = self.variables(node.inputs), map(self.nested, node.blocks)
        outputs, origin = self.define(node.outputs), f"{self.source_name}, if"
        control_flow.add_cond(self.block, pred, if_true, if_false, outputs, origin)

    def loop(self, node: Node) -> None:
        pred, *initial = self.variables(node.inputs)
        parameters, body = self.define(node.blocks[0].arguments), self.nested(node.blocks[0])
        outputs, origin = self.define(node.outputs), f"{self.source_name}, while"
        control_flow.add_while(self.block, pred, initial, parameters, body, outputs, None, origin)
