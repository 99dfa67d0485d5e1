"""Elementwise functions of one array."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import op
from jaxops.core.checks import as_int, require_dtype, require_real
from jaxops.core.promotion import elementwise, floatwise, result_dtype
from jaxops.ops import exponentials
from jaxops.ops.maths.circular import cosine, sine
from jaxops.ops.numerics import true_divide


def _to_whole(fn: Callable[[Array], Array], x: Array) -> Array:
    require_real(x=x)
    return elementwise(fn, x) if dtypes.is_float(x.dtype) else x


@op(inplace=True)
def ceil(x: Array) -> Array:
    """The least whole number that is not below ``x``.

    >>> jaxops.ceil(jnp.array([-1.5, 1.2])).tolist()
    [-1.0, 2.0]
    """
    return _to_whole(jnp.ceil, x)


@op(inplace=True)
def floor(x: Array) -> Array:
    """The greatest whole number that is not above ``x``.

    >>> jaxops.floor(jnp.array([-1.5, 1.2])).tolist()
    [-2.0, 1.0]
    """
    return _to_whole(jnp.floor, x)


@op(inplace=True)
def trunc(input: Array) -> Array:
    """The whole part of ``input``, rounded towards 0.

    >>> jaxops.trunc(jnp.array([-1.5, 1.2])).tolist()
    [-1.0, 1.0]
    """
    require_real(input=input)
    return _to_whole(jnp.trunc, input)


@op(inplace=True)
def frac(x: Array) -> Array:
    """``x - trunc(x)``, which has the sign of ``x``.

    >>> jaxops.frac(jnp.array([-1.5, 1.25])).tolist()
    [-0.5, 0.25]
    """
    require_real(x=x)
    return elementwise(lambda x: x - trunc(x), x) if dtypes.is_float(x.dtype) else jnp.zeros_like(x)


def _round_integers(x: Array, unit: int) -> Array:
    if unit > jnp.iinfo(x.dtype).max:
        return jnp.zeros_like(x)
    count, rest = jnp.divmod(x, jnp.asarray(unit, x.dtype))
    goes_up = (rest > unit // 2) | ((rest == unit // 2) & (count % 2 == 1))
    return (count + goes_up) * jnp.asarray(unit, x.dtype)


def _round_floats(x: Array, decimals: int) -> Array:
    if x.dtype.kind == "c":
        return lax.complex(_round_floats(x.real, decimals), _round_floats(x.imag, decimals))
    if decimals == 0:
        return jnp.round(x)
    x = lax.stop_gradient(x)
    unit = jnp.asarray(10.0, x.dtype) ** max(decimals, -decimals)
    if decimals < 0:
        count = jnp.round(true_divide(x, unit))
        return jnp.where(jnp.isfinite(x), jnp.where(count == 0, count, count * unit), x)
    return jnp.where(jnp.isfinite(x * unit), true_divide(jnp.round(x * unit), unit), x)


@op(inplace=True)
def round(x: Array, decimals: int = 0) -> Array:
    """Round to ``decimals`` places. Halves go to the even neighbour.

    >>> jaxops.round(jnp.array([0.5, 1.5, 2.5])).tolist()
    [0.0, 2.0, 2.0]
    """
    places = as_int(decimals, "decimals")
    if dtypes.is_inexact(x.dtype):
        return elementwise(lambda x: _round_floats(x, places), x)
    return _round_integers(x, 10**-places) if places < 0 and dtypes.is_integer(x.dtype) else x


@op(inplace=True)
def exp(x: Array) -> Array:
    """``e ** x``.

    >>> jaxops.exp(jnp.array([0.0, 1.0])).tolist()
    [1.0, 2.7182...]
    """
    return floatwise(exponentials.exp, x)


@op(inplace=True)
def log(x: Array) -> Array:
    """The natural logarithm.

    >>> jaxops.log(jnp.array([0.0, 1.0])).tolist()
    [-inf, 0.0]
    """
    return floatwise(jnp.log, x)


@op(inplace=True)
def sqrt(x: Array) -> Array:
    """The square root.

    >>> jaxops.sqrt(jnp.array([4.0, 9.0])).tolist()
    [2.0, 3.0]
    """
    return floatwise(jnp.sqrt, x)


@jax.custom_jvp
def inverse_sqrt(x: Array) -> Array:
    """``1 / sqrt(x)`` of an inexact array."""
    # XLA's CPU rsqrt is slow, and the select stops XLA from rewriting the quotient into it.
    return lax.platform_dependent(
        x, cpu=lambda x: 1 / jnp.where(x != x, x, jnp.sqrt(x)), default=lax.rsqrt
    )


inverse_sqrt.defjvps(lambda dx, y, x: dx * (-0.5 * y * y * y))


@op(inplace=True)
def rsqrt(x: Array) -> Array:
    """``1 / sqrt(x)``.

    >>> jaxops.rsqrt(jnp.array([0.0, 4.0])).tolist()
    [inf, 0.5]
    """
    return floatwise(inverse_sqrt, x)


@op(inplace=True)
def reciprocal(x: Array) -> Array:
    """``1 / x``.

    >>> jaxops.reciprocal(jnp.array([2, 4])).tolist()
    [0.5, 0.25]
    """
    return floatwise(lambda x: true_divide(jnp.ones((), x.dtype), x), x)


@op(inplace=True)
def square(x: Array) -> Array:
    """``x * x``.

    >>> jaxops.square(jnp.array([-2, 3])).tolist()
    [4, 9]
    """
    return elementwise(lambda x: x * x, x)


@jax.custom_jvp
def _direction(x: Array) -> Array:
    """``x / |x|`` for complex ``x``. JAX's ``sign`` gives it no derivative."""
    return jnp.sign(x)


@_direction.defjvp
def _direction_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    unit, length = _direction(x), _magnitude(jnp.where(x == 0, 1, x))
    return unit, 1j * unit * ((dx * jnp.conj(unit)).imag / length)


def _sign(x: Array) -> Array:
    if x.dtype == dtypes.bool_:
        return x
    return _direction(x) if x.dtype.kind == "c" else jnp.sign(x)


@jax.custom_jvp
def _magnitude(x: Array) -> Array:
    return jnp.abs(x)


_magnitude.defjvps(lambda dx, _, x: (dx * jnp.conj(_sign(x))).real)


@op(inplace=True)
def abs(x: Array) -> Array:
    """The absolute value. Its gradient at 0 is 0.

    >>> jaxops.abs(jnp.array([-2, 3 + 4j])).tolist()
    [2.0, 5.0]
    """
    x = x.astype(result_dtype(x))
    return _magnitude(x) if dtypes.is_inexact(x.dtype) else jnp.abs(x)


@op(inplace=True, aliases=["negative"])
def neg(x: Array) -> Array:
    """``-x``.

    >>> jaxops.neg(jnp.array([-2, 3])).tolist()
    [2, -3]
    """
    require_dtype(x.dtype != dtypes.bool_, "x", "a numeric", x.dtype)
    return elementwise(jnp.negative, x)


@op
def positive(x: Array) -> Array:
    """``+x``.

    >>> jaxops.positive(jnp.array([-2, 3])).tolist()
    [-2, 3]
    """
    require_dtype(x.dtype != dtypes.bool_, "x", "a numeric", x.dtype)
    return x.astype(result_dtype(x))


@op(aliases=["sgn"])
def sign(x: Array) -> Array:
    """-1, 0 or 1 by the sign of ``x``, and ``x / |x|`` if it is complex.

    >>> jaxops.sign(jnp.array([-2.0, 0.0, 3.0])).tolist()
    [-1.0, 0.0, 1.0]
    """
    return elementwise(_sign, x)


@op(inplace=True)
def sin(x: Array) -> Array:
    """The sine of ``x`` radians.

    >>> jaxops.sin(jnp.array([0.0, jnp.pi / 2])).tolist()
    [0.0, 1.0]
    """
    return floatwise(sine, x)


@op(inplace=True)
def cos(x: Array) -> Array:
    """The cosine of ``x`` radians.

    >>> jaxops.cos(jnp.array([0.0, jnp.pi])).tolist()
    [1.0, -1.0]
    """
    return floatwise(cosine, x)


@op(inplace=True, aliases=["nn.functional.tanh"])
def tanh(x: Array) -> Array:
    """The hyperbolic tangent.

    >>> jaxops.tanh(jnp.array([0.0, 20.0])).tolist()
    [0.0, 1.0]
    """
    return floatwise(exponentials.tanh, x)


@op(inplace=True)
def erf(x: Array) -> Array:
    """The error function.

    >>> jaxops.erf(jnp.array([0.0, 1.0])).tolist()
    [0.0, 0.8427...]
    """
    require_real(x=x)
    return floatwise(lax.erf, x)
