"""Checks of shapes, dtypes and attributes. They run while an op is traced."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops import dtypes
from jaxops.dtypes import DType
from jaxops.errors import ArgumentTypeError, JaxopsError, OutOfRangeError


def require(holds: Any, argument: str, rule: str, received: Any) -> None:
    """Raise "``argument`` must ``rule``, received ``received``" unless the rule holds."""
    if not holds:
        raise JaxopsError(f"{argument} must {rule}, received {received}")


def require_choice(value: Any, argument: str, *choices: Any) -> None:
    require(value in choices, argument, f"be one of {', '.join(map(repr, choices))}", repr(value))


def require_at_least(ndim: int, **operands: Array) -> None:
    for name, x in operands.items():
        rule = f"have at least {ndim} dimension{'s' * (ndim > 1)}"
        require(x.ndim >= ndim, name, rule, f"shape {list(x.shape)}")


def require_shape(x: Array | None, argument: str, shape: Sequence[int], why: str) -> None:
    """Check the shape of an array that may be absent."""
    if x is not None and x.shape != tuple(shape):
        require(False, argument, f"have shape {list(shape)} ({why})", list(x.shape))


def require_rank(x: Array, argument: str, *ranks: int) -> None:
    rule = f"have {' or '.join(map(str, ranks))} dimensions"
    require(x.ndim in ranks, argument, rule, f"shape {list(x.shape)}")


def require_broadcastable(**operands: Any) -> tuple[int, ...]:
    """The shape that the operands broadcast to."""
    shapes = {name: jnp.shape(x) for name, x in operands.items()}
    try:
        return jnp.broadcast_shapes(*shapes.values())
    except ValueError:
        received = " and ".join(f"{name} of shape {list(s)}" for name, s in shapes.items())
        raise JaxopsError(f"cannot broadcast {received}") from None


def require_broadcasts_to(x: Array, argument: str, shape: Sequence[int]) -> None:
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    fits = x.ndim <= len(shape) and all(own in (1, full) for own, full in pairs)
    require(fits, argument, f"broadcast to shape {list(shape)}", f"shape {list(x.shape)}")


def require_dtype(holds: bool, argument: str, kind: str, dtype: DType) -> None:
    if not holds:
        raise ArgumentTypeError(f"{argument} must have {kind} dtype, received {dtype}")


def require_float(**operands: Array | None) -> None:
    for name, x in operands.items():
        if x is not None:
            require_dtype(dtypes.is_float(x.dtype), name, "a floating-point", x.dtype)


def require_real(**operands: Any) -> None:
    for name, x in operands.items():
        if x is not None:
            require_dtype(not jnp.iscomplexobj(x), name, "a real", jnp.result_type(x))


def require_integer(**operands: Array) -> None:
    for name, x in operands.items():
        require_dtype(dtypes.is_integer(x.dtype), name, "an integer", x.dtype)


def as_scalar(value: Any, argument: str, dtype: DType) -> Array:
    """A number or one-element array as a 0-d array of ``dtype``."""
    require(np.prod(jnp.shape(value)) == 1, argument, "be one number", f"shape {jnp.shape(value)}")
    return jnp.asarray(value, dtype).reshape(())


def as_list(xs: Any, argument: str) -> list[Array]:
    """A non-empty list or tuple of arrays, as a list."""
    if not isinstance(xs, list | tuple) or not all(isinstance(x, Array) for x in xs):
        raise ArgumentTypeError(f"{argument} must be a list of arrays, received {xs!r:.80}")
    require(xs, argument, "hold at least one array", "an empty list")
    return list(xs)


def is_int(value: Any) -> bool:
    """Whether ``value`` is a Python integer, or a symbolic size from ``jax.export``."""
    return type(value) is int or jax.export.is_symbolic_dim(value)


def is_fixed(*sizes: int) -> bool:
    """Whether no size is symbolic. Only then can a form be chosen by size."""
    return not any(map(jax.export.is_symbolic_dim, sizes))


def as_int(value: Any, argument: str, least: int | None = None) -> int:
    if isinstance(value, tuple) and len(value) == 1:  # a Tensor of shape [1]
        (value,) = value
    if not is_int(value):
        raise ArgumentTypeError(f"{argument} must be an integer, received {value!r}")
    require(least is None or value >= least, argument, f"be at least {least}", value)
    return value


def as_ints(values: Any, argument: str, least: int | None = None) -> tuple[int, ...]:
    """One integer or a sequence of them, as a tuple."""
    items = values if isinstance(values, tuple | list) else (values,)
    try:
        return tuple(as_int(item, argument, least) for item in items)
    except JaxopsError as error:
        bound = "" if least is None else f" of at least {least}"
        raise type(error)(f"{argument} must hold integers{bound}, received {values!r}") from None


def as_axis(axis: Any, ndim: int, argument: str = "axis") -> int:
    """An axis counted from 0. As in Paddle, a 0-d array accepts 0 and -1."""
    number, rank = as_int(axis, argument), max(ndim, 1)
    if not -rank <= number < rank:
        raise OutOfRangeError(
            f"{argument} must be in [{-rank}, {rank}) for {ndim} dimensions, received {number}"
        )
    return number % rank


def as_axes(axes: Any, ndim: int, argument: str = "axis") -> tuple[int, ...]:
    """Distinct axes counted from 0. ``None`` and the empty list mean all of them."""
    if axes is None or axes == ():
        return tuple(range(ndim))
    found = tuple(as_axis(axis, ndim, argument) for axis in as_ints(axes, argument))
    require(len(set(found)) == len(found), argument, "name each axis once", axes)
    return found if ndim else ()
