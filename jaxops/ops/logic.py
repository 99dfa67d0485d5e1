"""Comparisons, boolean and bitwise logic, and selection."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxops import dtypes
from jaxops.core import Scalar, op
from jaxops.core.checks import require_broadcastable, require_broadcasts_to, require_dtype
from jaxops.core.promotion import elementwise, result_dtype

_logic_op: Any = functools.partial(op, differentiable=False)


def _compare(fn: Callable[[Array, Array], Array], x: Array, y: Array) -> Array:
    require_broadcastable(x=x, y=y)
    dtype = result_dtype(x, y)
    if dtypes.is_integer(dtype):  # 300 must not wrap around to meet a uint8
        dtype = jnp.promote_types(x.dtype, y.dtype)
    return fn(x.astype(dtype), y.astype(dtype))


@_logic_op(inplace=True, aliases=["eq"])
def equal(x: Array, y: Array) -> Array:
    """``x == y``."""
    return _compare(jnp.equal, x, y)


@_logic_op(inplace=True, aliases=["ne"])
def not_equal(x: Array, y: Array) -> Array:
    """``x != y``."""
    return _compare(jnp.not_equal, x, y)


@_logic_op(inplace=True, aliases=["less", "lt"])
def less_than(x: Array, y: Array) -> Array:
    """``x < y``."""
    return _compare(jnp.less, x, y)


@_logic_op(inplace=True, aliases=["le"])
def less_equal(x: Array, y: Array) -> Array:
    """``x <= y``."""
    return _compare(jnp.less_equal, x, y)


@_logic_op(inplace=True, aliases=["greater", "gt"])
def greater_than(x: Array, y: Array) -> Array:
    """``x > y``."""
    return _compare(jnp.greater, x, y)


@_logic_op(inplace=True, aliases=["ge"])
def greater_equal(x: Array, y: Array) -> Array:
    """``x >= y``."""
    return _compare(jnp.greater_equal, x, y)


@_logic_op(inplace=True)
def logical_and(x: Array, y: Array) -> Array:
    """Whether both ``x`` and ``y`` are nonzero."""
    return elementwise(jnp.logical_and, x != 0, y != 0)


@_logic_op(inplace=True)
def logical_or(x: Array, y: Array) -> Array:
    """Whether ``x`` or ``y`` is nonzero."""
    return elementwise(jnp.logical_or, x != 0, y != 0)


@_logic_op(inplace=True)
def logical_not(x: Array) -> Array:
    """Whether ``x`` is zero."""
    return x == 0


def _bitwise(fn: Callable[..., Array], **operands: Array) -> Array:
    for name, x in operands.items():
        require_dtype(not dtypes.is_inexact(x.dtype), name, "an integer or boolean", x.dtype)
    return elementwise(fn, *operands.values())


@_logic_op(inplace=True)
def bitwise_and(x: Array, y: Array, out: None = None) -> Array:
    """``x & y``."""
    return _bitwise(jnp.bitwise_and, x=x, y=y)


@_logic_op(inplace=True)
def bitwise_or(x: Array, y: Array, out: None = None) -> Array:
    """``x | y``."""
    return _bitwise(jnp.bitwise_or, x=x, y=y)


@_logic_op(inplace=True)
def bitwise_xor(x: Array, y: Array, out: None = None) -> Array:
    """``x ^ y``."""
    return _bitwise(jnp.bitwise_xor, x=x, y=y)


@_logic_op(inplace=True, aliases=["bitwise_invert"])
def bitwise_not(x: Array, out: None = None) -> Array:
    """``~x``."""
    return _bitwise(jnp.bitwise_not, x=x)


@_logic_op
def isfinite(x: Array) -> Array:
    """Whether ``x`` is neither NaN nor infinite."""
    return jnp.isfinite(x)


@_logic_op
def isnan(x: Array) -> Array:
    """Whether ``x`` is NaN."""
    return jnp.isnan(x)


@_logic_op
def isinf(x: Array) -> Array:
    """Whether ``x`` is plus or minus infinity."""
    return jnp.isinf(x)


@op
def where(condition: Array, x: Array, y: Array) -> Array:
    """``x`` where ``condition`` holds, ``y`` elsewhere."""
    require_dtype(condition.dtype == dtypes.bool_, "condition", "the bool", condition.dtype)
    require_broadcastable(condition=condition, x=x, y=y)
    dtype = result_dtype(x, y)
    return jnp.where(condition, x.astype(dtype), y.astype(dtype))


@op(inplace=True)
def masked_fill(x: Array, mask: Array, value: Scalar) -> Array:
    """``x`` with ``value`` wherever ``mask`` is true."""
    shape = require_broadcastable(x=x, mask=mask)
    fill = jnp.asarray(value).astype(x.dtype)
    require_broadcasts_to(fill, "value", shape or fill.shape)
    return jnp.where(mask != 0, fill, x).reshape(shape)
