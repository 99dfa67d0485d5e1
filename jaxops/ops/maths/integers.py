"""Divisors, multiples and bit shifts."""

import jax.numpy as jnp
from jax import Array, lax

from jaxops.core import op
from jaxops.core.checks import require_integer
from jaxops.core.promotion import elementwise, is_python_number
from jaxops.ops.partials import Elementwise


def _on_magnitudes(fn: Elementwise, x: Array, y: Array) -> Array:
    """Unsigned, because the least integer has no negative, and ``jnp.gcd`` then never ends."""
    require_integer(x=x, y=y)
    return elementwise(
        lambda *xs: fn(*(jnp.abs(x).astype(f"uint{8 * x.dtype.itemsize}") for x in xs)), x, y
    )


@op(inplace=True, differentiable=False)
def gcd(x: Array, y: Array) -> Array:
    """The greatest common divisor, which is never negative. ``gcd(0, 0)`` is 0.

    >>> jaxops.gcd(jnp.array([12, -8, 0]), 20).tolist()
    [4, 4, 20]
    """
    return _on_magnitudes(jnp.gcd, x, y)


@op(inplace=True, differentiable=False)
def lcm(x: Array, y: Array) -> Array:
    """The least common multiple, which is never negative. It is 0 if either number is.

    >>> jaxops.lcm(jnp.array([12, -8, 0]), 20).tolist()
    [60, 40, 0]
    """
    return _on_magnitudes(jnp.lcm, x, y)


def _shift(shift: Elementwise, x: Array, y: Array) -> Array:
    require_integer(x=x, y=y)
    if is_python_number(y):  # 256 must not wrap around to a shift by 0
        y = jnp.clip(y, -1, 64)
    return elementwise(lambda x, y: shift(*jnp.broadcast_arrays(x, y)), x, y)


@op(inplace=True, differentiable=False)
def bitwise_left_shift(x: Array, y: Array, is_arithmetic: bool = True, out: None = None) -> Array:
    """``x << y``, the same whether arithmetic or logical. A negative ``y`` shifts all bits out.

    >>> jaxops.bitwise_left_shift(jnp.array([1, -1]), 3).tolist()
    [8, -8]
    """
    return _shift(lax.shift_left, x, y)


@op(inplace=True, differentiable=False)
def bitwise_right_shift(x: Array, y: Array, is_arithmetic: bool = True, out: None = None) -> Array:
    """``x >> y``, which fills with the sign if arithmetic and with zeros if not.

    A negative ``y`` shifts all bits out.

    >>> x = jnp.array([-8], "int8")
    >>> jaxops.bitwise_right_shift(x, 1).tolist(), jaxops.bitwise_right_shift(x, 1, False).tolist()
    ([-4], [124])
    """
    return _shift(jnp.right_shift if is_arithmetic else lax.shift_right_logical, x, y)
