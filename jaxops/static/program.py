"""Programs: lists of op records that are traced to one jaxpr when they run."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax

from jaxops.core import generator
from jaxops.core.attributes import map_items
from jaxops.core.checks import require
from jaxops.core.definition import Op
from jaxops.errors import blaming
from jaxops.static import drawing
from jaxops.static.block import Block
from jaxops.static.differentiation import GRADIENTS
from jaxops.static.feeding import checked_feed, conforming
from jaxops.static.function import Function
from jaxops.static.operation import Body, Operation
from jaxops.static.replay import replay_of
from jaxops.static.scope import Scope, scope_or_global
from jaxops.static.variable import Variable


def _in_test_mode(op: Operation) -> Operation:
    def visit(item: Any) -> Any:
        if isinstance(item, Body):
            return Body([*map(_in_test_mode, item.ops)], item.parameters, item.results)
        return item

    if not isinstance(op.op, Op):
        return op.replace(arguments=map_items(visit, op.arguments))
    if "training" in op.op.parameters:
        return op.replace(arguments={**op.arguments, "training": False})
    return op


def _for_test(ops: Sequence[Operation], variables: Mapping[str, Variable]) -> list[Operation]:
    """The ops in test mode, without the writes of state that training makes."""
    kept, statistics, is_updating = [], set[str](), False
    for op in map(_in_test_mode, ops):
        if op.op is GRADIENTS:
            is_updating |= any(variables[use.name].persistable for use in op.arguments["inputs"])
        is_norm = op.op.path.endswith("batch_norm")
        statistics.update(op.output_arg_names[1:] if is_norm else ())
        reads_statistics = not statistics.isdisjoint(op.input_arg_names)
        if is_updating or is_norm or reads_statistics or "optimizer" in op.op.path.split("."):
            outputs = [[n for n in names if not variables[n].persistable] for names in op.outputs]
            op = op.replace(outputs=outputs)
        kept += [op] if op.output_arg_names else []
    return kept


class Program:
    """A computation that is built once, under ``program_guard`` or by name, and run many times."""

    __slots__ = ("__weakref__", "_block")  # so that setting Paddle's random_seed is not ignored

    def __init__(self, block: Block | None = None) -> None:
        self._block = Block() if block is None else block

    def global_block(self) -> Block:
        return self._block

    def list_vars(self) -> list[Variable]:
        return list(self._block.vars.values())

    def all_parameters(self) -> list[Variable]:
        """The Variables that training changes."""
        return [variable for variable in self._block.vars.values() if variable.trainable]

    def clone(self, for_test: bool = False) -> "Program":
        """A copy that can grow apart, and shares this one's state in the Scope.

        With ``for_test``, dropout is off, batch norm uses its running statistics, and neither they
        nor anything after the backward pass is written. Either Program's Variables can be fetched.
        """
        block = self._block
        return Program(block.copy(_for_test(block.ops, block.vars) if for_test else block.ops))

    def state_dict(self, *, scope: Scope | None = None) -> dict[str, jax.Array]:
        """The values that the persistable Variables have in the Scope, by name."""
        scope = scope_or_global(scope)
        values = {v.name: scope.value(v.scope_name) for v in self.list_vars() if v.persistable}
        return {name: value for name, value in values.items() if value is not None}

    def set_state_dict(self, state_dict: Mapping[str, Any], scope: Scope | None = None) -> None:
        """Put these values of persistable Variables in the Scope. If one is refused, none is."""
        with blaming("set_state_dict"), jax.enable_x64(True):
            scope, values = scope_or_global(scope), {}
            for name, value in state_dict.items():
                variable = self._block.var(name)
                require(variable.persistable, "state_dict", "name persistable Variables", name)
                spec = variable.declared or variable.require_spec()
                values[variable.scope_name] = conforming(value, spec, f"variable {name!r}")
        for name, value in values.items():
            scope.var(name).set(value)

    def to_function(self, inputs: Any, outputs: Any) -> Function:
        """A pure ``function(params, *inputs)``, where ``params`` is like ``state_dict()``."""
        with blaming("to_function"):
            return Function(self._block, inputs, outputs)

    def to_jaxpr(self, feed: Mapping[str, Any] | None = None, fetch_list: Any = None) -> Any:
        """The jaxpr that ``Executor.run`` would compile.

        Its arguments are the needed inputs in order of name, then a key if the Program draws.
        An input that is not in ``feed`` has 1 for each unknown size. By default, the last op's
        outputs are fetched.
        """
        block = self._block
        if fetch_list is None:
            fetch_list = block.ops[-1].output_arg_names if block.ops else []
        with blaming("to_jaxpr", outermost=False), jax.enable_x64(True):
            replay, fed = replay_of(block, fetch_list), checked_feed(block.vars, feed)

            def example(variable: Variable) -> Any:
                spec = variable.declared or variable.require_spec()
                return jax.ShapeDtypeStruct(tuple(map(abs, spec.shape)), spec.dtype)

            inputs = {v.name: fed[v.name] if v.name in fed else example(v) for v in replay.inputs}
            key = generator.key_from_seed(0) if replay.graph.draws else None
            return jax.make_jaxpr(
                lambda inputs, key: replay.graph.trace(replay.constants() | inputs, key)[0]
            )(inputs, key)

    def to_dot(self) -> str:
        """A picture of the Program in Graphviz's format."""
        return drawing.to_dot(self._block.ops, self._block.vars)

    def __str__(self) -> str:
        declared = [repr(variable) for variable in self._block.vars.values() if variable.declared]
        return "\n".join([*declared, *map(repr, self._block.ops)])
