"""Writing results back: ``op_`` variants, ``out=``, and state such as running statistics."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from jaxops import dtypes
from jaxops.core.definition import Op
from jaxops.core.handles import Box, Handle, Symbol, unboxed
from jaxops.errors import ArgumentTypeError, JaxopsError, blaming


def require_handle(target: Any, argument: str) -> None:
    if not isinstance(target, Handle):
        raise ArgumentTypeError(
            f"{argument} must be a Tensor to be changed in place, received "
            f"{type(target).__name__}: use the returned value, or wrap the array with to_tensor"
        )


def _fitted(result: Any, target: Box, argument: str) -> jax.Array:
    """The result in the target's dtype, if the target can hold it."""
    if isinstance(result, Symbol):
        raise ArgumentTypeError(f"{argument} is a Tensor and cannot hold a Variable")
    array: jax.Array = unboxed(result)
    if target.shape != array.shape:
        raise JaxopsError(
            f"{argument} has shape {target.shape} and cannot hold a result of shape "
            f"{list(array.shape)}"
        )
    if array.dtype == target.dtype:
        return array
    if dtypes.kind_rank(array.dtype) > dtypes.kind_rank(target.dtype):
        raise ArgumentTypeError(
            f"{argument} has dtype {target.dtype} and cannot hold a result of dtype {array.dtype}"
        )
    return array.astype(target.dtype)


def overwrite(target: Any, result: Any, op: Op) -> Any:
    """Finish an in-place call."""
    require_handle(target, op.operands[0])
    if isinstance(target, Symbol):
        return target.overwritten_by(result)
    if op.view:
        target.become(result)
    else:
        target.store(_fitted(result, target, op.operands[0]))
    return target


def write_out(out: Any, result: Any) -> Any:
    """Serve ``out=``."""
    if isinstance(result, tuple | list):
        if not isinstance(out, tuple | list) or len(out) != len(result):
            raise ArgumentTypeError(f"out must hold {len(result)} Tensors, one for each result")
        for target, value in zip(out, result, strict=True):  # refuse before anything is stored
            require_handle(target, "out")
            if isinstance(target, Box):
                target.require_storable(_fitted(value, target, "out"))
        return tuple(map(write_out, out, result))
    require_handle(out, "out")
    out.store(_fitted(result, out, "out") if isinstance(out, Box) else result)
    return out


def variant(call: Callable[..., Any], op: Op) -> Callable[..., Any]:
    """The ``op_`` form of an op."""

    @functools.wraps(call)
    def in_place(*args: Any, **kwargs: Any) -> Any:
        with blaming(in_place.__name__):
            target = args[0] if args else kwargs.get(op.operands[0], kwargs.get("input"))
            return overwrite(target, call(*args, **kwargs), op)

    in_place.__name__ = in_place.__qualname__ = f"{op.name.rstrip('_')}_"
    if in_place.__name__ != op.name:
        in_place.__doc__ = f"``{op.name}`` in place: changes and returns its first argument."
    return in_place


def read_state(state: Any) -> Any:
    """The current value of a piece of state, as an operand."""
    return state[...] if isinstance(state, jax.Ref) else state


def write_states(alternative: str, **updates: tuple[Any, Any]) -> None:
    """Store each ``(state, value)``, without its gradient. If one is refused, none is stored.

    State is a Tensor, Variable or ``jax.Ref``, or ``None`` to be skipped.
    """
    writes = []
    for argument, (state, value) in updates.items():
        if state is None:
            continue
        if not isinstance(state, Symbol if isinstance(value, Symbol) else Box | jax.Ref):
            kinds = "a Variable" if isinstance(value, Symbol) else "a Tensor or jax.Ref"
            raise ArgumentTypeError(
                f"{argument} must be {kinds} to be updated, or None, received "
                f"{type(state).__name__}: {alternative}"
            )
        value = unboxed(value)
        if isinstance(value, jax.core.Tracer):
            value = lax.stop_gradient(value)
        if isinstance(state, Box):
            state.require_storable(value)
        writes.append((state, value))
    for state, value in writes:
        if isinstance(state, Handle):
            state.store(value)
        else:
            state[...] = value
