"""Running one op of a Program, on values that may be traced.

A small value that follows from constants and shapes alone is computed at once and kept as a NumPy
array, so that later ops can take it as a size or an axis.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops.core import dispatch
from jaxops.core.binding import Binding
from jaxops.core.convert import host_array
from jaxops.core.definition import Arguments, Faults, Kernel, Op
from jaxops.core.generator import as_key
from jaxops.errors import JaxopsError, UnknownValueError
from jaxops.static import faults, symbolic
from jaxops.static.operation import Flow, Operation

MOST_KNOWN = 64
"""The most elements of a value that is computed while the Program is traced."""


@dataclass
class Run:
    """What one op's evaluation has besides its arguments."""

    operation: Operation
    program_key: Any
    checks: list[faults.Check]

    def key(self) -> Array | None:
        if self.program_key is None:
            return None
        return jax.random.fold_in(as_key(self.program_key, "key"), self.operation.number)

    def expect_no(self, flags: Faults) -> None:
        self.checks.append(faults.of_flags(self.operation, flags))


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
    kernel.check(operands)
    if draws:
        operands = kernel.with_key(operands, run.key())
    result = kernel.run(*operands)
    if op.check is not None:
        run.checks += faults.of_operands(run.operation, kernel, operands, result)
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
