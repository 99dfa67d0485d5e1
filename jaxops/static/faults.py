"""Checks of values, which leave the compiled code as extra results and are made on the host.

A compiled branch gives the checks of the side that it took. A compiled loop gives those of its last
trip, so it stops at the first one that it can tell will fail.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import Tracer
from jax.experimental import checkify

from jaxops.core.definition import Faults, Kernel, raise_faults
from jaxops.core.indices import checked
from jaxops.core.staging import concrete
from jaxops.dtypes import bool_, is_inexact, is_integer
from jaxops.errors import JaxopsError
from jaxops.static.operation import Operation

_DIVISIONS = ("divide", "floor_divide", "remainder")
_in_loop = ContextVar("in_loop", default=False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Check:
    """``inspect(values)`` raises if the op was given something bad."""

    values: Any
    inspect: Any = dataclasses.field(metadata={"static": True})
    operation: Operation = dataclasses.field(metadata={"static": True})
    fails: Any = None
    """In a compiled loop, a flag for the faults that compiled code can find."""
    was_reached: Any = None
    """Past a compiled branch or loop, a flag that is false if the op did not run."""

    def run(self) -> None:
        if self.was_reached is not None and not concrete(self.was_reached):
            return
        try:
            self.inspect(self.values)
            if self.fails is not None:
                raise_faults({"an index is out of range": self.fails})
        except JaxopsError as error:
            self.operation.blame(error)
            raise


@contextlib.contextmanager
def in_compiled_loop() -> Iterator[None]:
    token = _in_loop.set(True)
    try:
        yield
    finally:
        _in_loop.reset(token)


def _any(flags: Iterable[Any]) -> Any:
    """``None`` if there are no flags."""
    found = [jnp.any(flag) for flag in flags if flag is not None]
    return functools.reduce(jnp.logical_or, found) if found else None


def any_fails(checks: Iterable[Check]) -> Any:
    return _any(check.fails for check in checks)


def reached(checks: Iterable[Check]) -> list[Check]:
    """The checks as a branch or a trip gives them. Filled with zeros, they check nothing."""
    return [
        dataclasses.replace(check, was_reached=True) if check.was_reached is None else check
        for check in checks
    ]


def of_flags(operation: Operation, faults: Faults) -> Check:
    return Check(faults, raise_faults, operation, _any(faults.values()) if _in_loop.get() else None)


def _has_bad_integer(kernel: Kernel, operands: Sequence[Any], result: Any) -> Any:
    if kernel.op.path in _DIVISIONS:
        return jnp.any(kernel.arguments(operands).y == 0) if is_integer(result.dtype) else None

    def index_errors() -> Any:
        """``checked`` turns the op's own tests of its indices on. Their flags are taken here."""
        errors, _ = checkify.checkify(kernel.run)(*lax.stop_gradient(operands))
        return _any(x for x in jax.tree.leaves(errors) if jnp.result_type(x) == bool_)

    return checked(index_errors)()


def of_operands(
    operation: Operation, kernel: Kernel, operands: Sequence[Any], result: Any
) -> list[Check]:
    """The op's own check, for its integers and single numbers that are traced."""
    leaves, structure = jax.tree.flatten(operands)
    traced = {i: x for i, x in enumerate(leaves) if isinstance(x, Tracer)}
    integers = {i: x for i, x in traced.items() if is_integer(x.dtype)}
    numbers = {i: x for i, x in traced.items() if x.size == 1 and is_inexact(x.dtype)}
    rest = [jax.ShapeDtypeStruct(x.shape, x.dtype) if isinstance(x, Array) else x for x in leaves]

    def inspect(values: Mapping[int, Array]) -> None:
        kernel.check(jax.tree.unflatten(structure, [values.get(i, x) for i, x in enumerate(rest)]))

    fails = _has_bad_integer(kernel, operands, result) if integers and _in_loop.get() else None
    carried = lax.stop_gradient(numbers) | integers
    return [Check(carried, inspect, operation, fails)] if carried else []
