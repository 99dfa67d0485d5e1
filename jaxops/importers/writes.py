"""Makes in-place ops pure, and control flow explicit.

An in-place op changes its input for all later readers, also from inside a branch or a loop. Here
those read its output instead, which the branch or loop hands out as one more result.
"""

import dataclasses
from collections import ChainMap
from typing import Any, TypeAlias

from jaxops.errors import JaxopsError
from jaxops.importers.graph import Block, Graph, Node, Value, flattened, refuse_overwriting

_Latest: TypeAlias = ChainMap[Value, Value]

_WRITTEN_INPUT = {"assign_out_": 1, "where_": 1, "array_pop": 0}
_REPLACE_ALL = frozenset({"assign_out_", "assign_value_", "full_"})
# These only share memory, or update statistics that an exported model does not go on to read.
_LEAVE_THEIR_INPUT = frozenset(
    {"reshape_", "flatten_", "squeeze_", "unsqueeze_", "transpose_", "share_data_"}
    | {"batch_norm_", "sync_batch_norm_", "rnn_"}
)


def make_pure(graph: Graph) -> None:
    writes = _Writes()
    overwritten = writes.find(graph.block)
    for parameter in graph.parameters:
        if parameter.value in overwritten:
            refuse_overwriting(parameter.value.name)
    writes.rewrite(graph.block, ChainMap(), [], [])


def _written_position(node: Node) -> int | None:
    is_in_place = node.type.endswith("_") and node.type not in _LEAVE_THEIR_INPUT
    position = _WRITTEN_INPUT.get(node.type, 0 if is_in_place else len(node.inputs))
    ends = *node.inputs[position : position + 1], *node.outputs[:1]
    return position if [type(end) for end in ends] == [Value, Value] else None


def _require_sound(node: Node) -> None:
    count = len(node.outputs)
    inputs, blocks = {
        "if": (1, [(0, count)] * 2),
        "while": (1 + count, [(count, 1 + count)]),
    }[node.type]
    found = [(len(block.arguments), len(block.results)) for block in node.blocks]
    are_tensors = all(isinstance(value, Value) for value in (*node.inputs, *node.outputs))
    if not are_tensors or len(node.inputs) != inputs or found != blocks:
        raise JaxopsError(f"op {node.type} is damaged: its inputs, blocks and outputs disagree")


class _Writes:
    """An in-place op's input and first output are two names for one place, called its root."""

    def __init__(self) -> None:
        self.roots: dict[Value, Value] = {}
        self.written: dict[Block, dict[Value, None]] = {}

    def find(self, block: Block) -> dict[Value, None]:
        """The roots that the block overwrites, at any depth."""
        written = self.written[block] = {}
        for node in block.nodes:
            for inner in node.blocks:
                written |= self.find(inner)
            if (position := _written_position(node)) is not None:
                target, output = node.inputs[position], node.outputs[0]
                assert isinstance(output, Value)
                self.roots[output] = self.roots.get(target, target)
                written[self.roots[output]] = None
        return written

    def read(self, slot: Any, latest: _Latest) -> Any:
        if isinstance(slot, list):
            return [self.read(item, latest) for item in slot]
        return latest.get(self.roots.get(slot, slot), slot) if isinstance(slot, Value) else slot

    def define(self, slots: list[Any], latest: _Latest) -> None:
        for value in filter(None, flattened(slots)):
            latest[self.roots.get(value, value)] = value

    def twins(self, roots: list[Value]) -> list[Value]:
        """New names for these places."""
        names = [dataclasses.replace(root) for root in roots]
        self.roots.update(zip(names, roots, strict=True))
        return names

    def rewrite(self, block: Block, outer: _Latest, taken: list[Value], given: list[Value]) -> None:
        """Rewrite a block, which now also has arguments for ``taken`` and results for ``given``."""
        latest = outer.new_child()
        block.arguments = [*block.arguments, *self.twins(taken)]
        self.define(block.arguments, latest)
        for node in block.nodes:
            if node.type in ("if", "while"):
                self.carry(node, latest)
            elif node.type in _REPLACE_ALL:
                node.inputs = node.inputs[: _written_position(node)]
            node.inputs = self.read(node.inputs, latest)
            self.define(node.outputs, latest)
        block.results = self.read([*block.results, *given], latest)

    def carry(self, node: Node, latest: _Latest) -> None:
        _require_sound(node)
        inside = {root: None for block in node.blocks for root in self.written[block]}
        roots = [root for root in inside if root in latest]
        taken = roots if node.type == "while" else []
        for block in node.blocks:
            self.rewrite(block, latest, taken, roots)
        node.inputs, node.outputs = [*node.inputs, *taken], [*node.outputs, *self.twins(roots)]
