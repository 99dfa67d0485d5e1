"""Turns a Paddle graph into a Program, one rule at a time."""

import dataclasses
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxops import dtypes
from jaxops.core.checks import require
from jaxops.core.definition import Op
from jaxops.errors import JaxopsError
from jaxops.importers.graph import Block, Graph, Node, Value
from jaxops.importers.rules.table import RULES, Call, Input, Packed, call, known, number
from jaxops.importers.writes import Writes
from jaxops.static import control_flow
from jaxops.static.model import Model
from jaxops.static.program import Program
from jaxops.static.variable import Variable

_MISREADINGS = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)
"""What a rule raises when a damaged file gives it a string for a list, or nothing for a tensor."""
_STATISTICS = {"batch_norm": (1, 2), "sync_batch_norm": (1, 2), "spectral_norm": (1, 2)}
"""The inputs that gradient descent must leave alone, whatever the file says."""


def build(graph: Graph, source: str) -> Model:
    """The Model for ``graph``. Errors from its ops will name ``source``."""
    nodes = list(_all_nodes(graph.block))
    unknown = {node.type for node in nodes if _rule_name(node) is None} - {"if", "while"}
    if unknown:
        raise JaxopsError(f"it has ops that are not supported: {', '.join(sorted(unknown))}")
    statistics = {
        x
        for node in nodes
        for i, x in enumerate(node.inputs)
        if i in _STATISTICS.get(node.type.rstrip("_"), ()) and isinstance(x, Value)
    }
    builder, values = _Builder(graph.block, source), {}
    inputs = [builder.source(value, value.shape) for value in graph.block.arguments]
    overwritten = set(builder.writes.within(graph.block))
    for parameter in graph.parameters:
        value, array = parameter.value, parameter.array
        if value in overwritten:
            raise JaxopsError(
                f"it overwrites its parameter {value.name!r}, and a loaded model keeps no state "
                "between calls: make that an input and an output"
            )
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


def _flat(slots: Sequence[Any]) -> list[Any]:
    return [item for slot in slots for item in (slot if isinstance(slot, list) else [slot])]


def _as_attribute(x: Input, annotation: Any) -> Any:
    """Paddle passes some counts, such as ``eye``'s, as float32 constants."""
    if isinstance(x, np.ndarray) and annotation in (int, int | None) and x.size == 1:
        return int(x.item())
    return known(x)


class _Builder:
    def __init__(self, whole: Block, source: str) -> None:
        self.program, self.writes = Program(), Writes(whole)
        self.block, self.source_name, self.origin = self.program.global_block(), source, source
        self.held: ChainMap[Value, Input] = ChainMap()
        """What each root holds now. A branch or a loop has a layer of its own."""

    def source(self, value: Value, shape: Any, persistable: bool = False) -> Variable:
        require(not value.is_array, f"input {value.name!r}", "be a tensor", "a tensor array")
        self.held[value] = self.block.create_var(value.name, shape, value.dtype, persistable)
        return self.held[value]

    def declare(self, like: Any) -> Variable:
        return self.block.declare(None, like.shape, like.dtype)

    def read(self, slot: Any) -> Input:
        if isinstance(slot, list):
            return [self.read(item) for item in slot]
        if not isinstance(slot, Value):
            return slot
        if (root := self.writes.root(slot)) in self.held:
            return self.held[root]
        raise JaxopsError(f"{slot.name} is a side result of an op, which is not computed")

    def write(self, value: Value, x: Input) -> None:
        self.held[self.writes.root(value)] = x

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
        name = _rule_name(node) or ""
        first = next((value for value in _flat(node.outputs) if value is not None), None)
        self.origin = f"{self.source_name}, {node.type}" + (f" {first.name}" if first else "")
        # A recurrent op's last input is the state of its dropout, which Paddle does not save.
        slots = node.inputs[:4] if name == "rnn" else node.inputs
        try:
            made = RULES[name](dataclasses.replace(node, type=name), self.read(slots))
            for position, x in enumerate(made if isinstance(made, tuple) else [made]):
                self.store(x, node.outputs[position:], first)
        except JaxopsError as error:
            raise JaxopsError(f"in op {node.type}, {error}") from None
        except _MISREADINGS as error:
            raise JaxopsError(
                f"op {node.type} has damaged inputs or attributes: {error}"
            ) from error

    def store(self, x: Input, slots: Sequence[Any], first: Value | None) -> None:
        """Give the first of ``slots`` the value ``x``, or several the results of a call."""
        if not isinstance(x, Call):
            require(x is not None, "its input", "be given", "nothing")
            if slots and slots[0] is not None:
                self.write(slots[0], x)
            return
        values = _flat([None if i is None or i >= len(slots) else slots[i] for i in x.outputs])
        variables = [None if value is None else self.declare(value) for value in values]
        self.emit(x, variables, first)
        for value, variable in zip(values, variables, strict=True):
            if value is not None:
                self.write(value, variable)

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

    def outer_writes(self, node: Node) -> list[Value]:
        """What a branch or a loop overwrites outside itself, and so has to give back."""
        return [root for root in self.writes.within(*node.blocks) if root in self.held]

    def nested(
        self, block: Block, given: dict[Value, Variable], written: Sequence[Value]
    ) -> control_flow.Branch:
        self.held = self.held.new_child(given)
        with self.block.nested() as ops:
            self.run(block)
            results = self.variables([*block.results, *written])
        self.held = self.held.parents
        return ops, results

    def outputs(self, values: Sequence[Value]) -> list[Variable]:
        variables = [self.declare(value) for value in values]
        for value, variable in zip(values, variables, strict=True):
            self.write(value, variable)
        return variables

    def branch(self, node: Node) -> None:
        results = _require_flow(node, 1, [(0, len(node.outputs))] * 2)
        (pred,), written = self.variables(node.inputs), self.outer_writes(node)
        if_true, if_false = (self.nested(block, {}, written) for block in node.blocks)
        outputs, origin = self.outputs([*results, *written]), f"{self.source_name}, if"
        control_flow.add_cond(self.block, pred, if_true, if_false, outputs, origin)

    def loop(self, node: Node) -> None:
        count = len(node.outputs)
        results = _require_flow(node, 1 + count, [(count, 1 + count)])
        (body,), written = node.blocks, self.outer_writes(node)
        pred, *initial = self.variables([*node.inputs, *written])
        given = {value: self.declare(value) for value in (*body.arguments, *written)}
        parameters = list(given.values())
        inner = self.nested(body, given, written)
        outputs, origin = self.outputs([*results, *written]), f"{self.source_name}, while"
        control_flow.add_while(self.block, pred, initial, parameters, inner, outputs, None, origin)


def _require_flow(node: Node, inputs: int, blocks: list[tuple[int, int]]) -> list[Value]:
    """The outputs of a branch or loop with this many inputs, and arguments and results by block."""
    outputs = [value for value in node.outputs if isinstance(value, Value)]
    found = [(len(block.arguments), len(block.results)) for block in node.blocks]
    are_tensors = all(isinstance(value, Value) for value in (*node.inputs, *node.outputs))
    if not are_tensors or len(node.inputs) != inputs or found != blocks:
        raise JaxopsError(f"op {node.type} is damaged: its inputs, blocks and outputs disagree")
    return outputs
