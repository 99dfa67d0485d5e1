"""A Program as a pure function."""

import functools
from collections.abc import Mapping
from typing import Any

import jax

from jaxops import dtypes
from jaxops.core import generator
from jaxops.core.convert import host_array
from jaxops.core.handles import Box, unboxed
from jaxops.core.staging import is_outermost
from jaxops.errors import ArgumentTypeError, JaxopsError
from jaxops.static.block import Block
from jaxops.static.evaluation import as_arrays
from jaxops.static.feeding import require_declared_shape
from jaxops.static.filters import Filters, is_on_one_cpu
from jaxops.static.graph import Graph
from jaxops.static.replay import Replay
from jaxops.static.trunk import with_trunk
from jaxops.static.variable import Variable
from jaxops.tensor import Tensor


def _as_array(value: Any, variable: Variable, kind: str) -> Any:
    """Any precision of the declared kind will do, as it would for the ops themselves."""
    value = unboxed(value)
    spec = variable.declared or variable.require_spec()
    if isinstance(value, jax.Array) and value.shape == spec.shape and value.dtype == spec.dtype:
        return value
    label = f"{kind} {variable.name!r}"
    if not isinstance(value, jax.Array):
        value = host_array(value, label)
    if dtypes.kind_rank(value.dtype) != dtypes.kind_rank(spec.dtype):
        raise ArgumentTypeError(f"{label} must have dtype {spec.dtype}, received {value.dtype}")
    require_declared_shape(value, spec, label)
    return value


class Function:
    """``function(params, *inputs, key=None)`` gives the outputs, under any JAX transform.

    ``params`` holds the persistable Variables by name. Nothing is written back: to get one's new
    value, list it among the outputs. Like the ops, a Function follows JAX's 64-bit flag.
    """

    def __init__(self, block: Block, inputs: Any, outputs: Any) -> None:
        self._input_structure: Any
        self._output_structure: Any
        inputs = inputs if isinstance(inputs, list | tuple) else [inputs]
        self.inputs, self.outputs = jax.tree.map(block.own, (tuple(inputs), outputs))
        self._feeds, self._input_structure = jax.tree.flatten(self.inputs)
        fetches, self._output_structure = jax.tree.flatten(self.outputs)
        for variable in self._feeds:
            if variable.declared is None:
                raise JaxopsError(f"input {variable.name!r} must come from static.data")
        self._replay = Replay(block, [variable.name for variable in fetches], writes_state=False)
        self.draws, fed = self._replay.graph.draws, set(self._feeds)
        self._filters = Filters(self._replay.graph)
        self.persistables = [variable for variable in self._replay.inputs if variable not in fed]
        if missing := [v.name for v in self.persistables if not v.persistable]:
            raise JaxopsError(f"the outputs depend on {missing}, which are not among the inputs")

    @functools.cached_property
    def _cpu_graph(self) -> Graph:
        return with_trunk(self._replay.graph)

    def __call__(self, params: Mapping[str, Any], *inputs: Any, key: Any = None) -> Any:
        try:
            given = self._input_structure.flatten_up_to(inputs)
        except (ValueError, TypeError):
            expected = jax.tree.map(lambda variable: variable.name, list(self.inputs))
            raise ArgumentTypeError(
                f"the inputs must be {expected}, received {len(inputs)} argument(s)"
            ) from None
        values, graph = self._replay.constants(), self._replay.graph
        for variable, value in zip(self._feeds, given, strict=True):
            values[variable.name] = _as_array(value, variable, "input")
        for variable in self.persistables:
            if variable.name not in params:
                raise JaxopsError(f"params must hold {variable.name!r}")
            values[variable.name] = _as_array(params[variable.name], variable, "parameter")
        outermost = is_outermost()
        if outermost and all(is_on_one_cpu(values[v.name]) for v in self._feeds):
            graph = self._cpu_graph
            values.update(self._filters.stand_ins(values))
        if graph.draws and key is None:
            key = generator.next_key()
        ordered = [values[name] for name in graph.inputs]
        results, checks = graph.run(ordered, key if graph.draws else None, outermost)
        for check in checks:
            check.run()
        results = [x if isinstance(x, jax.Array) else as_arrays(x) for x in results]
        if any(isinstance(value, Box) for value in given):
            results = [Tensor(x) for x in results]
        return self._output_structure.unflatten(results)
