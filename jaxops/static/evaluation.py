"""Running one op of a Program, on values that may be traced.

A small value that follows from constants and shapes alone is computed at once and kept as a NumPy
array, so that later ops can take it as a size or an axis.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from jaxops.core import dispatch
from jaxops.core.binding import Binding
from jaxops.core.convert import host_array
from jaxops.core.definition import Arguments, Faults, Kernel, Op, raise_faults
from jaxops.core.generator import as_key
from jaxops.dtypes import is_integer
from jaxops.errors import JaxopsError, UnknownValueError
from jaxops.static import symbolic
from jaxops.static.operation import Flow, Operation

MOST_KNOWN = 64
"""The most elements of a value that is computed while the Program is traced."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Check:
    """Carries indices, labels and flags out of a compiled run, to be checked on the host."""

    values: Any
    inspect: Any = field(metadata={"static": True})
    operation: Operation = field(metadata={"static": True})

    def run(self) -> None:
        try:
            self.inspect(self.values)
        except JaxopsError as error:
            self.operation.blame(error)
            raise


@dataclass
class Run:
    """What one op's evaluation has besides its arguments."""

    operation: Operation
    program_key: Any
    checks: list[Check]

    def key(self) -> Array | None:
        if self.program_key is None:
            return None
        return jax.random.fold_in(as_key(self.program_key, "key"), self.operation.number)

    def expect_no(self, faults: Faults) -> None:
        self.checks.append(Check(faults, raise_faults, self.operation))

    def check_operands(self, kernel: Kernel, operands: Sequence[Any]) -> None:
        """Check the values that are known now, and the traced ones after the run."""
        kernel.check(operands)
        leaves, structure = jax.tree.flatten(operands)
        traced = {i: x for i, x in enumerate(leaves) if isinstance(x, Tracer)}
        carried = {i: x for i, x in traced.items() if is_integer(x.dtype) or x.size == 1}
        rest = [
            jax.ShapeDtypeStruct(x.shape, x.dtype) if isinstance(x, Array) else x for x in leaves
        ]

        def inspect(values: Mapping[int, Array]) -> None:
            kernel.check(
                jax.tree.unflatten(structure, [values.get(i, x) for i, x in enumerate(rest)])
            )

        if carried:
            self.checks.append(Check(carried, inspect, self.operation))


@functools.lru_cache(4096)
def binding_for(op: Op, names: tuple[str, ...]) -> Binding:
    binding = Binding(op, 0, names)
    if binding.controls:
        raise JaxopsError(f"an op in a Program cannot take {list(binding.controls)}")
    return binding


def bind(op: Op, arguments: Mapping[str, Any]) -> tuple[Kernel, list[Any]]:
    """The kernel for the attributes among ``arguments``, and its operands."""
    binding, values = binding_for(op, tuple(arguments)), list(arguments.values())
    try:
        kernel = binding.only_kernel or binding.kernel(values)
    except UnknownValueError:
        kernel = binding.symbolic_kernel(values)
    operands = [values[slot] for slot in binding.operand_slots]
    return kernel, operands + [None] * (len(kernel.names) - len(operands))


def is_known(value: Any) -> bool:
    """Whether every leaf is small and on the host."""
    leaves = jax.tree.leaves(value)
    return not any(isinstance(x, Array | symbolic.Sizes) or np.size(x) > MOST_KNOWN for x in leaves)


def as_arrays(tree: Any) -> Any:
    """Known values as JAX arrays. A 64-bit integer that would wrap around is refused."""

    def convert(x: Any) -> Array:
        if isinstance(x, symbolic.Sizes):
            return x.traced()
        return x if isinstance(x, Array) else jnp.asarray(host_array(x, "a value"))

    return jax.tree.map(convert, tree)


def _evaluate_now(kernel: Kernel, operands: list[Any]) -> Any:
    """The result on the host, or ``None`` if it is too large to be worth that."""
    with jax.enable_x64(True), jax.core.eval_context():
        if kernel.op.measures:
            result = kernel.op.fn(**vars(kernel.arguments(operands)))
            return jax.tree.map(np.asarray, result)
        operands = dispatch.prepare(kernel.op, kernel.names, operands)[0]
        if kernel.op.dynamic is None:
            abstract = jax.tree.leaves(jax.eval_shape(kernel.run, *operands))
            if any(type(x.size) is not int or x.size > MOST_KNOWN for x in abstract):
                return None
        return jax.tree.map(np.asarray, dispatch.run(kernel, operands))


def evaluate(arguments: Mapping[str, Any], run: Run) -> Any:
    """The result of ``run.operation`` for these values of its arguments."""
    op = run.operation.op
    if isinstance(op, Flow):
        return op.fn(run, **symbolic.lowered(None, arguments))
    result = symbolic.compute(op, arguments, functools.partial(evaluate, run=run))
    if result is not None:
        return result
    arguments = symbolic.lowered(op, arguments)
    kernel, operands = bind(op, arguments)
    draws = kernel.needs_key(operands)
    is_early = op.measures or (not draws and is_known(operands))
    if is_early and (result := _evaluate_now(kernel, operands)) is not None:
        return result
    operands = dispatch.prepare(op, kernel.names, operands)[0]
    if op.check is not None:
        run.check_operands(kernel, operands)
    if draws:
        operands = kernel.with_key(operands, run.key())
    result = kernel.run(*operands)
    if op.verify is not None:
        run.expect_no(op.verify(kernel.arguments(operands), result))
    return result


def draws(operation: Operation) -> bool:
    """Whether the op, or one inside it, needs a random key."""
    op = operation.op
    if isinstance(op, Flow):
        return any(draws(inner) for body in operation.bodies for inner in body.ops)
    if op.key is None or operation.arguments.get(op.key) is not None:
        return False
    return op.draws is None or op.draws(Arguments(**{**op.defaults, **operation.arguments}))
