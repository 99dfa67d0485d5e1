"""Comparisons, boolean and bitwise logic, and selection."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxops import dtypes
from jaxops.core import Scalar, op, publish
from jaxops.core.checks import (
    require,
    require_broadcastable,
    require_broadcasts_to,
    require_dtype,
    require_real,
)
from jaxops.core.handles import Box
from jaxops.core.inplace import require_handle, write_out
from jaxops.core.promotion import elementwise, result_dtype
from jaxops.errors import ArgumentTypeError, blaming
from jaxops.ops.creation import filler_check
from jaxops.ops.nonzero import nonzero

_logic_op: Any = functools.partial(op, differentiable=False)


def in_common_dtype(x: Array, y: Array) -> tuple[Array, Array]:
    """The operands in the dtype in which they are compared."""
    dtype = result_dtype(x, y)
    if dtypes.is_integer(dtype):  # 300 must not wrap around to meet a uint8
        dtype = jnp.promote_types(x.dtype, y.dtype)
    return x.astype(dtype), y.astype(dtype)


def _compare(fn: Callable[[Array, Array], Array], x: Array, y: Array) -> Array:
    require_broadcastable(x=x, y=y)
    return fn(*in_common_dtype(x, y))


@_logic_op(inplace=True, aliases=["eq"])
def equal(x: Array, y: Array) -> Array:
    """``x == y``.

    >>> jaxops.equal(jnp.array([1, 2, 3]), 2).tolist()
    [False, True, False]
    """
    return _compare(jnp.equal, x, y)


@_logic_op(inplace=True, aliases=["ne"])
def not_equal(x: Array, y: Array) -> Array:
    """``x != y``.

    >>> jaxops.not_equal(jnp.array([1, 2, 3]), 2).tolist()
    [True, False, True]
    """
    return _compare(jnp.not_equal, x, y)


@_logic_op(inplace=True, aliases=["less", "lt"])
def less_than(x: Array, y: Array) -> Array:
    """``x < y``.

    >>> jaxops.less_than(jnp.array([1, 2, 3]), 2).tolist()
    [True, False, False]
    """
    return _compare(jnp.less, x, y)


@_logic_op(inplace=True, aliases=["le"])
def less_equal(x: Array, y: Array) -> Array:
    """``x <= y``.

    >>> jaxops.less_equal(jnp.array([1, 2, 3]), 2).tolist()
    [True, True, False]
    """
    return _compare(jnp.less_equal, x, y)


@_logic_op(inplace=True, aliases=["greater", "gt"])
def greater_than(x: Array, y: Array) -> Array:
    """``x > y``.

    >>> jaxops.greater_than(jnp.array([1, 2, 3]), 2).tolist()
    [False, False, True]
    """
    return _compare(jnp.greater, x, y)


@_logic_op(inplace=True, aliases=["ge"])
def greater_equal(x: Array, y: Array) -> Array:
    """``x >= y``.

    >>> jaxops.greater_equal(jnp.array([1, 2, 3]), 2).tolist()
    [False, True, True]
    """
    return _compare(jnp.greater_equal, x, y)


@_logic_op(inplace=True)
def logical_and(x: Array, y: Array) -> Array:
    """Whether both ``x`` and ``y`` are nonzero.

    >>> jaxops.logical_and(jnp.array([0, 0, 1]), jnp.array([0, 2, 2])).tolist()
    [False, False, True]
    """
    return elementwise(jnp.logical_and, x != 0, y != 0)


@_logic_op(inplace=True)
def logical_or(x: Array, y: Array) -> Array:
    """Whether ``x`` or ``y`` is nonzero.

    >>> jaxops.logical_or(jnp.array([0, 0, 1]), jnp.array([0, 2, 2])).tolist()
    [False, True, True]
    """
    return elementwise(jnp.logical_or, x != 0, y != 0)


@_logic_op(inplace=True)
def logical_xor(x: Array, y: Array) -> Array:
    """Whether exactly one of ``x`` and ``y`` is nonzero.

    >>> jaxops.logical_xor(jnp.array([0, 0, 1]), jnp.array([0, 2, 2])).tolist()
    [False, True, False]
    """
    return elementwise(jnp.logical_xor, x != 0, y != 0)


@_logic_op(inplace=True)
def logical_not(x: Array) -> Array:
    """Whether ``x`` is zero.

    >>> jaxops.logical_not(jnp.array([0, 2])).tolist()
    [True, False]
    """
    return x == 0


def _bitwise(fn: Callable[..., Array], **operands: Array) -> Array:
    for name, x in operands.items():
        require_dtype(not dtypes.is_inexact(x.dtype), name, "an integer or boolean", x.dtype)
    return elementwise(fn, *operands.values())


@_logic_op(inplace=True)
def bitwise_and(x: Array, y: Array, out: None = None) -> Array:
    """``x & y``.

    >>> jaxops.bitwise_and(jnp.array([12, 5]), 6).tolist()
    [4, 4]
    """
    return _bitwise(jnp.bitwise_and, x=x, y=y)


@_logic_op(inplace=True)
def bitwise_or(x: Array, y: Array, out: None = None) -> Array:
    """``x | y``.

    >>> jaxops.bitwise_or(jnp.array([12, 5]), 6).tolist()
    [14, 7]
    """
    return _bitwise(jnp.bitwise_or, x=x, y=y)


@_logic_op(inplace=True)
def bitwise_xor(x: Array, y: Array, out: None = None) -> Array:
    """``x ^ y``.

    >>> jaxops.bitwise_xor(jnp.array([12, 5]), 6).tolist()
    [10, 3]
    """
    return _bitwise(jnp.bitwise_xor, x=x, y=y)


@_logic_op(inplace=True, aliases=["bitwise_invert"])
def bitwise_not(x: Array, out: None = None) -> Array:
    """``~x``.

    >>> jaxops.bitwise_not(jnp.array([0, 5])).tolist()
    [-1, -6]
    """
    return _bitwise(jnp.bitwise_not, x=x)


@_logic_op
def isfinite(x: Array) -> Array:
    """Whether ``x`` is neither NaN nor infinite.

    >>> jaxops.isfinite(jnp.array([1.0, jnp.inf, -jnp.inf, jnp.nan])).tolist()
    [True, False, False, False]
    """
    return jnp.isfinite(x)


@_logic_op
def isnan(x: Array) -> Array:
    """Whether ``x`` is NaN.

    >>> jaxops.isnan(jnp.array([1.0, jnp.inf, -jnp.inf, jnp.nan])).tolist()
    [False, False, False, True]
    """
    return jnp.isnan(x)


@_logic_op
def isinf(x: Array) -> Array:
    """Whether ``x`` is plus or minus infinity.

    >>> jaxops.isinf(jnp.array([1.0, jnp.inf, -jnp.inf, jnp.nan])).tolist()
    [False, True, True, False]
    """
    return jnp.isinf(x)


@_logic_op
def isposinf(x: Array) -> Array:
    """Whether ``x`` is plus infinity.

    >>> jaxops.isposinf(jnp.array([1.0, jnp.inf, -jnp.inf, jnp.nan])).tolist()
    [False, True, False, False]
    """
    require_real(x=x)
    return jnp.isposinf(x)


@_logic_op
def isneginf(x: Array) -> Array:
    """Whether ``x`` is minus infinity.

    >>> jaxops.isneginf(jnp.array([1.0, jnp.inf, -jnp.inf, jnp.nan])).tolist()
    [False, False, True, False]
    """
    require_real(x=x)
    return jnp.isneginf(x)


@op(dynamic=lambda a: a.x is None and a.y is None and a.size is None)
def where(
    condition: Array, x: Array | None = None, y: Array | None = None, *, size: int | None = None
) -> Any:
    """``x`` where ``condition`` holds, ``y`` elsewhere.

    Given only ``condition``, it is ``nonzero(condition, as_tuple=True, size=size)``.

    >>> jaxops.where(jnp.array([True, False]), 1.0, jnp.array([5.0, 6.0])).tolist()
    [1.0, 6.0]
    """
    if x is None and y is None:
        return nonzero(condition, True, size=size)
    if x is None or y is None:
        raise ArgumentTypeError("x and y must be given together, received only one of them")
    require(size is None, "size", "be None when x and y are given", size)
    require_dtype(condition.dtype == dtypes.bool_, "condition", "the bool", condition.dtype)
    require_broadcastable(condition=condition, x=x, y=y)
    dtype = result_dtype(x, y)
    return jnp.where(condition, x.astype(dtype), y.astype(dtype))


@publish("where_", method=True)
def where_(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    """``where`` in place: changes and returns ``x``."""
    with blaming("where_"):
        require_handle(x, "x")
        result = where(condition, x, y, name)
        require(result.shape == x.shape, "x", f"have the result's shape {result.shape}", x.shape)
        return write_out(x, result) if isinstance(x, Box) else result


@op(inplace=True, check=filler_check("value"))
def masked_fill(x: Array, mask: Array, value: Scalar) -> Array:
    """``x`` with ``value`` wherever ``mask`` is true.

    >>> jaxops.masked_fill(jnp.array([1, 2]), jnp.array([True, False]), 9).tolist()
    [9, 2]
    """
    shape = require_broadcastable(x=x, mask=mask)
    fill = jnp.asarray(value).astype(x.dtype)
    require_broadcasts_to(fill, "value", shape or fill.shape)
    return jnp.where(mask != 0, fill, x).reshape(shape)
