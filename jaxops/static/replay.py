"""A Program pruned to some fetches, with the values that it holds itself."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax

from jaxops.core.convert import host_array
from jaxops.core.polling import Poller
from jaxops.static.block import Block
from jaxops.static.graph import Graph
from jaxops.static.op_types import as_slot


class Replay:
    """Computes the fetches, then the persistable Variables that the Program writes."""

    def __init__(self, block: Block, fetches: Sequence[str], writes_state: bool) -> None:
        written = {name for op in block.ops for name in op.output_arg_names if writes_state}
        self.state = [block.vars[name] for name in sorted(written) if block.vars[name].persistable]
        self.state_names = [variable.name for variable in self.state]
        self.scope_names = [variable.scope_name for variable in self.state]
        self.graph = Graph(block.ops, [*fetches, *self.state_names])
        self.inputs = [block.vars[n] for n in self.graph.inputs if n not in block.constants]
        self.places = {name: i for i, name in enumerate(self.graph.inputs)}
        self.state_places = [self.places.get(name) for name in self.state_names]
        self.fetch_count = len(fetches)
        self.poller = Poller()
        self._constants = {n: block.constants[n] for n in self.graph.inputs if n in block.constants}
        self._on_device: dict[bool, Mapping[str, jax.Array]] = {}

    def constants(self) -> dict[str, Any]:
        """Passed as arguments, large constants are not copied into the compiled code."""
        if not self._constants:
            return {}
        if (is_wide := jax.enable_x64.value) not in self._on_device:
            with jax.core.eval_context():
                self._on_device[is_wide] = {
                    name: jax.device_put(host_array(value, name))
                    for name, value in self._constants.items()
                }
        return dict(self._on_device[is_wide])


def replay_of(block: Block, fetch_list: Any, writes_state: bool = True) -> Replay:
    """The Replay for these fetches, kept until the Program changes."""
    given = fetch_list if type(fetch_list) is list else as_slot(fetch_list)
    fetches = tuple([block.own(variable).name for variable in given])
    replay = block.compiled.get((fetches, writes_state))
    if replay is None:
        replay = block.compiled[fetches, writes_state] = Replay(block, fetches, writes_state)
    return replay
