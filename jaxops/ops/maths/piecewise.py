"""Functions that choose by sign, by NaN or by infinity."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Scalar, op
from jaxops.core.checks import as_scalar, require_broadcastable, require_real
from jaxops.core.promotion import (
    compute,
    elementwise,
    inexact_dtype,
    is_python_number,
    result_dtype,
)
from jaxops.ops import unary
from jaxops.ops.partials import with_partials


def _prefer_number(beats: Callable[[Array, Array], Array], x: Array, y: Array) -> Array:
    require_real(x=x, y=y)
    return elementwise(lambda x, y: jnp.where(beats(x, y) | (y != y), x, y), x, y)


@op
def fmax(x: Array, y: Array) -> Array:
    """The larger of ``x`` and ``y``. NaN loses, and a tie gives the gradient to ``x``.

    >>> jaxops.fmax(jnp.array([1.0, jnp.nan]), 0.0).tolist()
    [1.0, 0.0]
    """
    return _prefer_number(jnp.greater_equal, x, y)


@op
def fmin(x: Array, y: Array) -> Array:
    """The smaller of ``x`` and ``y``. NaN loses, and a tie gives the gradient to ``x``.

    >>> jaxops.fmin(jnp.array([1.0, jnp.nan]), 2.0).tolist()
    [1.0, 2.0]
    """
    return _prefer_number(jnp.less_equal, x, y)


@op
def heaviside(x: Array, y: Array) -> Array:
    """0 where ``x < 0``, ``y`` where ``x == 0``, and 1 where ``x > 0``.

    >>> jaxops.heaviside(jnp.array([-2.0, 0.0, 2.0]), 0.5).tolist()
    [0.0, 0.5, 1.0]
    """
    require_real(x=x, y=y)
    return elementwise(lambda x, y: jnp.where(x == 0, y, jnp.where(x != x, x, x > 0)), x, y)


@op(differentiable=False)
def signbit(x: Array) -> Array:
    """Whether the sign bit is set, as it is in -0.0.

    >>> jaxops.signbit(jnp.array([-0.0, 0.0, -1.0])).tolist()
    [True, False, True]
    """
    require_real(x=x)
    return jnp.signbit(x) if dtypes.is_float(x.dtype) else x < 0


@op(inplace=True)
def copysign(x: Array, y: Array) -> Array:
    """The magnitude of ``x`` with the sign of ``y``.

    >>> jaxops.copysign(jnp.array([1.0, -2.0]), jnp.array([-0.0, 3.0])).tolist()
    [-1.0, 2.0]
    """
    require_real(x=x, y=y)
    dtype = result_dtype(x) if is_python_number(y) else result_dtype(x, y)
    if dtype == dtypes.bool_:
        return jnp.broadcast_to(x, require_broadcastable(x=x, y=y))
    return compute(lambda size, _: jnp.where(signbit(y), -size, size), dtype, unary.abs(x), y)


@with_partials(lambda z, x, y: jnp.ones_like(z), lambda z, x, y: jnp.zeros_like(z))
def _nextafter(x: Array, y: Array) -> Array:
    return lax.nextafter(*jnp.broadcast_arrays(x, y))


@op
def nextafter(x: Array, y: Array) -> Array:
    """The float that follows ``x`` in the direction of ``y``. It has the gradient of ``x``.

    >>> (jaxops.nextafter(jnp.array([2.0**24]), jnp.inf) - 2.0**24).tolist()
    [2.0]
    """
    require_real(x=x, y=y)
    require_broadcastable(x=x, y=y)
    dtype = inexact_dtype(x, y)
    return _nextafter(x.astype(dtype), y.astype(dtype))


@op(inplace=True)
def nan_to_num(
    x: Array, nan: Scalar = 0.0, posinf: Scalar | None = None, neginf: Scalar | None = None
) -> Array:
    """``x`` with NaN and infinities replaced; the latter by default with the dtype's extremes.

    >>> jaxops.nan_to_num(jnp.array([jnp.nan, jnp.inf, 2.0]), posinf=9.0).tolist()
    [0.0, 9.0, 2.0]
    """
    x = x.astype(result_dtype(x))
    if x.dtype.kind == "c":
        return lax.complex(*(nan_to_num(part, nan, posinf, neginf) for part in (x.real, x.imag)))
    if not dtypes.is_float(x.dtype):
        return x
    largest = jnp.finfo(x.dtype).max
    high = as_scalar(largest if posinf is None else posinf, "posinf", x.dtype)
    low = as_scalar(-largest if neginf is None else neginf, "neginf", x.dtype)
    bounded = jnp.where(x == jnp.inf, high, jnp.where(x == -jnp.inf, low, x))
    return jnp.where(x != x, as_scalar(nan, "nan", x.dtype), bounded)
