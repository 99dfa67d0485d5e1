"""Exponentials and logarithms. ``exp`` and ``log`` are in ``unary``."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Scalar, op
from jaxops.core.checks import as_scalar, require_real
from jaxops.core.promotion import compute, floatwise, inexact_dtype, widen
from jaxops.ops.activation import sigmoid
from jaxops.ops.numerics import exp_minus_one
from jaxops.ops.partials import Elementwise, with_partials


@op(inplace=True)
def expm1(x: Array) -> Array:
    """``exp(x) - 1``, accurate near 0.

    >>> float(jaxops.expm1(2.0**-40)) == 2.0**-40
    True
    """
    return floatwise(exp_minus_one, x)


@op(inplace=True)
def log1p(x: Array) -> Array:
    """``log(1 + x)``, accurate near 0.

    >>> jaxops.log1p(jnp.array([0.0, -1.0])).tolist()
    [0.0, -inf]
    """
    return floatwise(jnp.log1p, x)


def _split(x: Array) -> tuple[Array, Array]:
    """``frexp``, also of subnormal numbers, which XLA's arithmetic takes for 0."""
    limits = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(x, f"int{limits.bits}")
    size = bits & ((1 << (limits.bits - 1)) - 1)
    is_subnormal = (size > 0) & (size < 1 << limits.nmant)
    units = jnp.where(bits < 0, -size, size).astype(x.dtype)
    mantissa, exponent = jnp.frexp(jnp.where(is_subnormal, units, x))
    return mantissa, jnp.where(is_subnormal, exponent + limits.minexp - limits.nmant, exponent)


def _logarithm(base: int, head: float, tail: float) -> Elementwise:
    """The logarithm to ``base``, exact at its powers, which ``log(x) / log(base)`` is not.

    ``head + tail`` is the logarithm of 2, and ``head`` is short enough to multiply exactly.
    """
    per_nat = 1 / math.log(base)

    @with_partials(lambda _, x: per_nat / x)
    def logarithm(x: Array) -> Array:
        if x.dtype.kind == "c":
            return jnp.log(x) * per_nat
        mantissa, exponent = _split(x)
        is_low = mantissa < math.sqrt(0.5)
        twos = (exponent - is_low).astype(x.dtype)
        rest = jnp.log(jnp.where(is_low, 2 * mantissa, mantissa)) * per_nat
        return twos * head + (twos * tail + rest)

    return logarithm


_log2 = _logarithm(2, 1, 0)
_log10 = _logarithm(10, 1233 / 4096, 4.605038981195214e-06)


@op(inplace=True)
def log2(x: Array) -> Array:
    """The logarithm to base 2, exact at powers of 2.

    >>> jaxops.log2(jnp.array([0.5, 8192.0])).tolist()
    [-1.0, 13.0]
    """
    return floatwise(_log2, x)


@op(inplace=True)
def log10(x: Array) -> Array:
    """The logarithm to base 10, exact at powers of 10.

    >>> jaxops.log10(jnp.array([1.0, 1000.0])).tolist()
    [0.0, 3.0]
    """
    return floatwise(_log10, x)


def _lead(x: Array, y: Array) -> Array:
    """``x - y``, with equal infinities level."""
    return jnp.where(jnp.isinf(x) & (x == y), 0, x - y)


@with_partials(lambda _, x, y: sigmoid(_lead(x, y)), lambda _, x, y: sigmoid(_lead(y, x)))
def _logaddexp(x: Array, y: Array) -> Array:
    return jnp.maximum(x, y) + jnp.log1p(jnp.exp(-jnp.abs(_lead(x, y))))


@op
def logaddexp(x: Array, y: Array) -> Array:
    """``log(exp(x) + exp(y))``, without overflow. Infinities give finite gradients.

    >>> jaxops.logaddexp(jnp.array([1000.0, -jnp.inf]), -jnp.inf).tolist()
    [1000.0, -inf]
    """
    require_real(x=x, y=y)
    return floatwise(_logaddexp, x, y)


@with_partials(lambda _, x: 1 / (x * (1 - x)))
def _log_odds(x: Array) -> Array:
    # Near 1/2 the odds are close to 1, and their logarithm would lose its leading digits.
    return jnp.where(x < 0.25, jnp.log(x / (1 - x)), jnp.log1p((2 * x - 1) / (1 - x)))


@op(inplace=True)
def logit(x: Array, eps: Scalar | None = None) -> Array:
    """``log(x / (1 - x))``, after ``x`` is limited to ``[eps, 1 - eps]`` if ``eps`` is not 0.

    >>> jaxops.logit(jnp.array([0.0, 0.5, 2.0])).tolist()
    [-inf, 0.0, nan]
    """
    require_real(x=x)

    def limited(x: Array) -> Array:
        if eps is not None:
            margin = as_scalar(eps, "eps", x.dtype)
            x = jnp.where((margin != 0) & (x > 1 - margin), 1 - margin, x)
            x = jnp.where((margin != 0) & (x < margin), margin, x)
        return _log_odds(x)

    return floatwise(limited, x)


@with_partials(lambda _, x, y: _ldexp(jnp.ones_like(x), y), lambda z, x, y: z * math.log(2))
def _ldexp(x: Array, y: Array) -> Array:
    limit = 4 * jnp.finfo(x.dtype).maxexp  # past it, every result is 0 or infinite
    y = jnp.clip(y, -limit, limit)
    whole = jnp.floor(y)
    mantissa, exponent = _split(x)
    return jnp.ldexp(mantissa * jnp.exp2(y - whole), exponent + whole.astype(exponent.dtype))


@op(inplace=True)
def ldexp(x: Array, y: Array) -> Array:
    """``x * 2**y``, also where ``2**y`` alone would overflow. The result is at least float32.

    >>> jaxops.ldexp(jnp.array([3.0, 3.0]), jnp.array([2, -1])).tolist()
    [12.0, 1.5]
    """
    require_real(x=x, y=y)
    return compute(_ldexp, dtypes.accumulator(inexact_dtype(x, y)), x, y)


@op
def frexp(x: Array) -> tuple[Array, Array]:
    """Floats ``m`` and ``e`` with ``x = m * 2**e``, ``e`` whole, and ``0.5 <= |m| < 1`` or 0.

    >>> [part.tolist() for part in jaxops.frexp(jnp.array([12.0, 0.0]))]
    [[0.75, 0.0], [4.0, 0.0]]
    """
    require_real(x=x)
    dtype = inexact_dtype(x)
    wide = widen(x, dtype)
    exponent = _split(lax.stop_gradient(wide))[1].astype(wide.dtype)
    return _ldexp(wide, -exponent).astype(dtype), exponent.astype(dtype)
