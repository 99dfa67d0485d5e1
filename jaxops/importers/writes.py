"""Which Values an op overwrites. Paddle's in-place ops change their input for all later readers."""

from jaxops.importers.graph import Block, Node, Value

_WRITTEN_INPUT = {"assign_out_": 1, "assign_array_": 0, "where_": 1, "array_pop": 0}
# These only share memory, or update statistics that an exported model does not go on to read.
_LEAVE_THEIR_INPUT = frozenset(
    {"reshape_", "flatten_", "squeeze_", "unsqueeze_", "transpose_", "share_data_"}
    | {"batch_norm_", "sync_batch_norm_", "rnn_"}
)


class Writes:
    """An in-place op's input and first output are two names for one place, called its root."""

    def __init__(self, block: Block) -> None:
        self._roots: dict[Value, Value] = {}
        self._by_block: dict[Block, dict[Value, None]] = {}
        self._visit(block)

    def root(self, value: Value) -> Value:
        return self._roots.get(value, value)

    def within(self, *blocks: Block) -> list[Value]:
        """The roots that these blocks overwrite, at any depth."""
        return list({root: None for block in blocks for root in self._by_block[block]})

    def _visit(self, block: Block) -> dict[Value, None]:
        written = self._by_block[block] = {}
        for node in block.nodes:
            for inner in node.blocks:
                written |= self._visit(inner)
            target, output = _target(node), node.outputs[0] if node.outputs else None
            if target is not None and isinstance(output, Value):
                self._roots[output] = self.root(target)
                written[self.root(target)] = None
        return written


def _target(node: Node) -> Value | None:
    is_in_place = node.type.endswith("_") and node.type not in _LEAVE_THEIR_INPUT
    position = _WRITTEN_INPUT.get(node.type, 0 if is_in_place else len(node.inputs))
    target = node.inputs[position] if position < len(node.inputs) else None
    return target if isinstance(target, Value) else None
