"""Drops what no result needs, down to single outputs of an ``if`` and single states of a loop.

Every variable that a block writes starts out as a result of it. Most are never read, and many begin
as a placeholder of another shape and dtype, which JAX's control flow could not carry.
"""

from typing import Any

from jaxops.importers.graph import Block, Value, flattened


def prune(block: Block) -> set[Value]:
    """Prune in place, and return the Values that are needed."""
    needs: dict[Value, list[Value]] = {}
    _note_needs(block, needs)
    live, pending = set(block.results), list(block.results)
    while pending:
        new = set(needs.get(pending.pop(), [])) - live
        live |= new
        pending += new
    _keep(block, live)
    return live


def _values(slots: list[Any]) -> list[Value]:
    return [item for item in flattened(slots) if isinstance(item, Value)]


def _note_needs(block: Block, needs: dict[Value, list[Value]]) -> None:
    for node in block.nodes:
        outputs, inputs = _values(node.outputs), _values(node.inputs)
        for inner in node.blocks:
            _note_needs(inner, needs)
        if node.type == "if":
            for i, output in enumerate(outputs):
                needs[output] = [inputs[0], *(inner.results[i] for inner in node.blocks)]
        elif node.type == "while":
            (body,) = node.blocks
            for i, (output, argument) in enumerate(zip(outputs, body.arguments, strict=True)):
                needs[output] = [argument]
                needs[argument] = [inputs[0], body.results[0], inputs[i + 1], body.results[i + 1]]
        elif outputs:
            needs |= dict.fromkeys(outputs, outputs[:1]) | {outputs[0]: inputs}


def _keep(block: Block, live: set[Value]) -> None:
    block.nodes = [node for node in block.nodes if not live.isdisjoint(_values(node.outputs))]
    for node in block.nodes:
        if node.type == "if":
            kept = [i for i, output in enumerate(_values(node.outputs)) if output in live]
            for inner in node.blocks:
                inner.results = [inner.results[i] for i in kept]
        elif node.type == "while":
            (body,) = node.blocks
            kept = [i for i, argument in enumerate(body.arguments) if argument in live]
            body.arguments = [body.arguments[i] for i in kept]
            body.results = [body.results[0], *(body.results[i + 1] for i in kept)]
            node.inputs = [node.inputs[0], *(node.inputs[i + 1] for i in kept)]
        else:
            continue
        node.outputs = [node.outputs[i] for i in kept]
        for inner in node.blocks:
            _keep(inner, live)
