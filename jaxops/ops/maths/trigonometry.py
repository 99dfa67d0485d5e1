"""Trigonometric and hyperbolic functions. ``sin``, ``cos`` and ``tanh`` are in ``unary``."""

import math

import jax.numpy as jnp
from jax import Array

from jaxops import dtypes
from jaxops.core import Scalar, op
from jaxops.core.checks import as_scalar, require_real
from jaxops.core.promotion import compute, floatwise, result_dtype
from jaxops.ops.maths.circular import arc, cardinal_sine, radius, tangent
from jaxops.ops.partials import with_partials
from jaxops.ops.unary import inverse_sqrt, tanh


@op(inplace=True)
def tan(x: Array) -> Array:
    """The tangent of ``x`` radians.

    >>> jaxops.tan(jnp.array([0.0, jnp.pi / 4])).round(4).tolist()
    [0.0, 1.0]
    """
    return floatwise(tangent, x)


def _one_minus_square(x: Array) -> Array:
    return (1 - x) * (1 + x)  # no cancellation near 1


@with_partials(lambda _, x: inverse_sqrt(_one_minus_square(x)))
def _asin(x: Array) -> Array:
    return jnp.arcsin(x) if x.dtype.kind == "c" else arc(x, jnp.sqrt(_one_minus_square(x)))


@op(inplace=True)
def asin(x: Array) -> Array:
    """The angle in ``[-pi / 2, pi / 2]`` whose sine is ``x``.

    >>> jaxops.asin(jnp.array([0.0, 1.0, 2.0])).tolist()
    [0.0, 1.5707..., nan]
    """
    return floatwise(_asin, x)


@with_partials(lambda _, x: -inverse_sqrt(_one_minus_square(x)))
def _acos(x: Array) -> Array:
    return jnp.arccos(x) if x.dtype.kind == "c" else arc(jnp.sqrt(_one_minus_square(x)), x)


@op(inplace=True)
def acos(x: Array) -> Array:
    """The angle in ``[0, pi]`` whose cosine is ``x``.

    >>> jaxops.acos(jnp.array([1.0, -1.0])).tolist()
    [0.0, 3.1415...]
    """
    return floatwise(_acos, x)


@with_partials(lambda _, x: 1 / (1 + x * x))
def _atan(x: Array) -> Array:
    return jnp.arctan(x) if x.dtype.kind == "c" else arc(x, jnp.ones((), x.dtype))


@op(inplace=True)
def atan(x: Array) -> Array:
    """The angle in ``[-pi / 2, pi / 2]`` whose tangent is ``x``.

    >>> jaxops.atan(jnp.array([0.0, 1.0])).tolist()
    [0.0, 0.7853...]
    """
    return floatwise(_atan, x)


@op
def atan2(x: Array, y: Array) -> Array:
    """The angle in ``[-pi, pi]`` of the point with height ``x`` and abscissa ``y``.

    The gradient at the origin is 0. As in Paddle, integers give the widest float.

    >>> jaxops.atan2(jnp.array([1.0, 0.0]), jnp.array([0.0, -1.0])).tolist()
    [1.5707..., 3.1415...]
    """
    require_real(x=x, y=y)
    dtype = result_dtype(x, y)
    return compute(arc, dtype if dtypes.is_float(dtype) else dtypes.available(dtypes.float64), x, y)


@op(inplace=True)
def hypot(x: Array, y: Array) -> Array:
    """``sqrt(x**2 + y**2)``, without overflow on the way. The gradient at the origin is 0.

    >>> jaxops.hypot(jnp.array([3.0]), 4.0).tolist()
    [5.0]
    """
    require_real(x=x, y=y)
    return floatwise(radius, x, y)


@op(inplace=True)
def sinc(x: Array) -> Array:
    """``sin(pi * x) / (pi * x)``, and 1 at 0.

    >>> jaxops.sinc(jnp.array([0.0, 0.5, 2.0])).tolist()
    [1.0, 0.6366..., 0.0]
    """
    require_real(x=x)
    return floatwise(cardinal_sine, x)


@op
def deg2rad(x: Array) -> Array:
    """Degrees as radians.

    >>> jaxops.deg2rad(jnp.array([180])).tolist()
    [3.1415...]
    """
    return floatwise(lambda x: x * (math.pi / 180), x)


@op
def rad2deg(x: Array) -> Array:
    """Radians as degrees.

    >>> jaxops.rad2deg(jnp.array([jnp.pi])).tolist()
    [180.0]
    """
    return floatwise(lambda x: x * (180 / math.pi), x)


@op(inplace=True)
def sinh(x: Array) -> Array:
    """The hyperbolic sine, ``(e**x - e**-x) / 2``.

    >>> jaxops.sinh(jnp.array([0.0, 1.0])).tolist()
    [0.0, 1.1752...]
    """
    return floatwise(jnp.sinh, x)


@op(inplace=True)
def cosh(x: Array) -> Array:
    """The hyperbolic cosine, ``(e**x + e**-x) / 2``.

    >>> jaxops.cosh(jnp.array([0.0, 1.0])).tolist()
    [1.0, 1.5430...]
    """
    return floatwise(jnp.cosh, x)


def _asinh_slope(_: Array, x: Array) -> Array:
    return inverse_sqrt(1 + x * x) if x.dtype.kind == "c" else 1 / radius(x, jnp.ones_like(x))


@with_partials(_asinh_slope)
def _asinh(x: Array) -> Array:
    return jnp.arcsinh(x)


@op(inplace=True)
def asinh(x: Array) -> Array:
    """The inverse of ``sinh``.

    >>> jaxops.asinh(jnp.array([0.0, 1.0])).tolist()
    [0.0, 0.8813...]
    """
    return floatwise(_asinh, x)


# 1 / sqrt(x**2 - 1) has the wrong sign in the left half of the complex plane.
@with_partials(lambda _, x: inverse_sqrt(x - 1) * inverse_sqrt(x + 1))
def _acosh(x: Array) -> Array:
    return jnp.arccosh(x)


@op(inplace=True)
def acosh(x: Array) -> Array:
    """The inverse of ``cosh`` that is not negative.

    >>> jaxops.acosh(jnp.array([1.0, 2.0])).tolist()
    [0.0, 1.3169...]
    """
    return floatwise(_acosh, x)


@op(inplace=True)
def atanh(x: Array) -> Array:
    """The inverse of ``tanh``.

    >>> jaxops.atanh(jnp.array([0.0, 1.0])).tolist()
    [0.0, inf]
    """
    return floatwise(jnp.arctanh, x)


@op
def stanh(x: Array, scale_a: Scalar = 0.67, scale_b: Scalar = 1.7159) -> Array:
    """``scale_b * tanh(scale_a * x)``.

    >>> jaxops.stanh(jnp.array([0.0, 100.0]), 1.0, 2.0).tolist()
    [0.0, 2.0]
    """

    def scaled(x: Array) -> Array:
        inner = as_scalar(scale_a, "scale_a", x.dtype)
        return as_scalar(scale_b, "scale_b", x.dtype) * tanh(inner * x)

    return floatwise(scaled, x)
