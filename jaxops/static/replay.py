"""A Program's ops, pruned back from the fetches and replayed as one JAX function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax import Array

from jaxops.core.definition import Faults, Kernel, raise_faults
from jaxops.core.generator import as_key
from jaxops.dtypes import is_integer
from jaxops.errors import blaming
from jaxops.static.variable import Variable


@dataclass(eq=False)
class Operation:
    """One op in a Program. It reads and writes Variables by name, so it may overwrite an input."""

    type: str
    kernel: Kernel
    operands: list[Any]
    """Pytrees of Variables and constants."""
    outputs: list[list[str]]
    """For each result, the names that it is stored under."""

    @property
    def input_arg_names(self) -> list[str]:
        return [x.name for x in jax.tree.leaves(self.operands) if isinstance(x, Variable)]

    @property
    def output_arg_names(self) -> list[str]:
        return [name for names in self.outputs for name in names]

    @property
    def desc(self) -> "Operation":
        """Paddle keeps an op's description apart from the op. Here they are one object."""
        return self

    def infer_shape(self, block: Any) -> None:
        """Paddle's explicit inference step. The outputs got their shapes when the op was added."""

    def infer_var_type(self, block: Any) -> None:
        """Paddle's explicit inference step. The outputs got their dtypes when the op was added."""

    def __repr__(self) -> str:
        operands = jax.tree.map(_describe, self.operands)
        given = [*zip(self.kernel.names, operands, strict=True), *self.kernel.attributes.items()]
        arguments = ", ".join(f"{name}={value}" for name, value in given if value is not None)
        return f"{', '.join(self.output_arg_names)} = {self.type}({arguments})"


def _describe(operand: Any) -> str:
    if isinstance(operand, Variable):
        return operand.name
    return f"{operand.dtype}{list(operand.shape)}" if hasattr(operand, "shape") else repr(operand)


class Replay:
    """The ops that the fetches and the persistable Variables depend on."""

    def __init__(
        self, ops: Sequence[Operation], variables: Mapping[str, Variable], fetches: Sequence[str]
    ) -> None:
        written = {name for op in ops for name in op.output_arg_names}
        self.fetches = tuple(fetches)
        self.state = sorted(name for name in written if variables[name].persistable)
        needed, steps = {*fetches, *self.state}, []
        for number, op in reversed(list(enumerate(ops))):
            if not needed.isdisjoint(op.output_arg_names):
                needed.difference_update(op.output_arg_names)
                needed.update(op.input_arg_names)
                steps.append((number, op))
        self.steps = steps[::-1]
        self.inputs = sorted(needed)
        self.draws = any(op.kernel.needs_key(op.operands) for _, op in self.steps)
        # Passed as arguments, large constants are not copied into the compiled code.
        leaves = jax.tree.leaves([op.operands for _, op in self.steps])
        self.constants = {id(x): x for x in leaves if isinstance(x, Array)}
        self.compiled = jax.jit(self.__call__)

    def __call__(
        self, inputs: Sequence[Array], constants: Mapping[int, Array], key: Array | None
    ) -> tuple[list[Array], list[Array], "ValueChecks"]:
        """The fetches, the new state, and the checks of values to make afterwards."""
        values = dict(zip(self.inputs, inputs, strict=True))

        def look_up(x: Any) -> Any:
            return values[x.name] if isinstance(x, Variable) else constants.get(id(x), x)

        checks = ValueChecks([], [], [])
        for number, op in self.steps:
            operands = jax.tree.map(look_up, op.operands)
            if op.kernel.op.check is not None:
                checks.add(op, operands)
            if op.kernel.needs_key(operands):
                assert key is not None
                operands = op.kernel.with_key(
                    operands, jax.random.fold_in(as_key(key, "key"), number)
                )
            with blaming(op.type):
                results = op.kernel.run(*operands)
            if verify := op.kernel.op.verify:
                checks.faults.append({op.type: verify(op.kernel.arguments(operands), results)})
            for names, result in zip(op.outputs, jax.tree.leaves(results), strict=True):
                values.update(dict.fromkeys(names, result))
        return [values[n] for n in self.fetches], [values[n] for n in self.state], checks


@jax.tree_util.register_pytree_node_class
@dataclass
class ValueChecks:
    """Carries indices, labels and scalars out of the compiled run, to be checked on the host."""

    calls: list[tuple[Operation, Any, list[Any]]]
    values: list[Array]
    faults: list[dict[str, Faults]]
    """What each ``verify`` found, under its op's type."""

    def add(self, op: Operation, operands: list[Any]) -> None:
        leaves, structure = jax.tree.flatten(operands)
        kept: list[Any] = []
        for x in leaves:
            if isinstance(x, Array) and (is_integer(x.dtype) or x.size == 1):
                self.values.append(x)
                kept.append(None)
            else:
                kept.append(jax.ShapeDtypeStruct(x.shape, x.dtype) if isinstance(x, Array) else x)
        self.calls.append((op, structure, kept))

    def run(self) -> None:
        values = iter(self.values)
        for op, structure, kept in self.calls:
            operands = structure.unflatten([next(values) if x is None else x for x in kept])
            with blaming(op.type):
                op.kernel.check(operands)
        for found in self.faults:
            for op_type, faults in found.items():
                with blaming(op_type):
                    raise_faults(faults)

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.values, self.faults), self.calls

    @classmethod
    def tree_unflatten(cls, calls: Any, children: Any) -> "ValueChecks":
        return cls(calls, *children)
