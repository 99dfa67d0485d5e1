"""Circular functions as polynomials, which vectorise. XLA's CPU backend calls libm per element."""

import math
from collections.abc import Callable
from fractions import Fraction

import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core.checks import is_fixed
from jaxops.ops.exponentials import polynomial
from jaxops.ops.partials import Elementwise, with_partials

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
_LEAST_SIZE = 512  # below it the polynomials save less than they cost to compile


def _taylor(r: Array, offset: int) -> Array:
    """``cos(r)`` for offset 0 and ``sin(r) / r`` for offset 1, where ``|r| <= pi / 4``."""
    terms = range(6 if r.dtype == dtypes.float32 else 10)
    return polynomial([(-1) ** k / math.factorial(2 * k + offset) for k in terms], r * r)


def _sine_after(quarters: Array, r: Array) -> Array:
    """``sin(quarters * pi / 2 + r)`` for whole ``quarters``."""
    quadrant = quarters - 4 * jnp.floor(quarters / 4)
    value = jnp.where((quadrant == 1) | (quadrant == 3), _taylor(r, 0), r * _taylor(r, 1))
    return jnp.where(quadrant >= 2, -value, value)


def _split_quarter_turn(bits: int, count: int) -> list[float]:
    """Numbers that sum to ``pi / 2``. All but the last have at most ``bits`` significant bits."""
    rest, pieces = _PI / 2, []
    for _ in range(count - 1):
        mantissa, exponent = math.frexp(rest)
        pieces.append(math.ldexp(round(mantissa * 2**bits), exponent - bits))
        rest -= Fraction(pieces[-1])
    return [*pieces, float(rest)]


def _count_bits(x: Array) -> int:
    """A count of quarter turns may use this many bits. The pieces of ``pi / 2`` get the rest."""
    return 15 if x.dtype == dtypes.float32 else 30


def _reduced(x: Array) -> tuple[Array, Array]:
    """The nearest count of quarter turns, and the angle left over. Each product is exact."""
    quarters = jnp.round(x * (2 / math.pi))
    rest = x
    for piece in _split_quarter_turn(jnp.finfo(x.dtype).nmant + 1 - _count_bits(x), 5):
        rest = rest - quarters * piece
    return quarters, jnp.where(quarters == 0, x, rest)


def _on_cpu(form: Elementwise, native: Elementwise, *xs: Array) -> Array:
    sizes = [x.size for x in xs]
    if xs[0].dtype.kind == "c" or not is_fixed(*sizes) or max(sizes) < _LEAST_SIZE:
        return native(*xs)
    return lax.platform_dependent(*xs, cpu=form, default=native)


def _periodic(form: Callable[[Array, Array], Array], native: Elementwise, x: Array) -> Array:
    def unless_huge(x: Array) -> Array:
        # A NaN that the maximum drops comes out as NaN either way.
        is_reducible = jnp.max(jnp.abs(x)) <= 2.0 ** _count_bits(x)
        return lax.cond(is_reducible, lambda x: form(*_reduced(x)), native, x)

    return _on_cpu(unless_huge, native, x)


@with_partials(lambda _, x: cosine(x))
def sine(x: Array) -> Array:
    return _periodic(_sine_after, jnp.sin, x)


@with_partials(lambda _, x: -sine(x))
def cosine(x: Array) -> Array:
    return _periodic(lambda quarters, r: _sine_after(quarters + 1, r), jnp.cos, x)


@with_partials(lambda y, _: 1 + y * y)
def tangent(x: Array) -> Array:
    return _periodic(lambda k, r: _sine_after(k, r) / _sine_after(k + 1, r), jnp.tan, x)


def cardinal_sine(x: Array) -> Array:
    """``sin(pi x) / (pi x)``. Reducing before multiplying by pi makes the zeros exact."""
    is_small, is_infinite = jnp.abs(x) <= 0.25, jnp.isinf(x)
    far = jnp.where(is_small | is_infinite, 1, x)
    within_turn = far - 2 * jnp.round(far / 2)
    quarters = jnp.round(2 * within_turn)
    wave = _sine_after(quarters, math.pi * (within_turn - quarters / 2)) / math.pi / far
    peak = _taylor(math.pi * jnp.where(is_small, x, 0), 1)
    return jnp.where(is_small, peak, jnp.where(is_infinite, 0, wave))


def _arc_by_octant(y: Array, x: Array) -> Array:
    rise, run = jnp.abs(y), jnp.abs(x)
    low, high = jnp.minimum(rise, run), jnp.maximum(rise, run)
    ratio = jnp.where(high == 0, 0, jnp.where(low == high, 1, low / high))
    is_far = ratio > math.tan(math.pi / 8)
    t = jnp.where(is_far, (ratio - 1) / (ratio + 1), ratio)
    terms = range(9 if x.dtype == dtypes.float32 else 20)
    angle = t * polynomial([(-1) ** k / (2 * k + 1) for k in terms], t * t)
    angle = jnp.where(is_far, angle + math.pi / 4, angle)
    angle = jnp.where(rise > run, math.pi / 2 - angle, angle)
    return jnp.copysign(jnp.where(jnp.signbit(x), math.pi - angle, angle), y)


def _share(x: Array, length: Array) -> Array:
    """``x / length``, with 0 at the origin and the limit at infinity."""
    return jnp.where(jnp.isinf(x), jnp.sign(x), x / jnp.where(length == 0, 1, length))


@with_partials(lambda length, x, y: _share(x, length), lambda length, x, y: _share(y, length))
def radius(x: Array, y: Array) -> Array:
    """``sqrt(x**2 + y**2)`` of real arrays without overflow. Its gradient at the origin is 0."""
    return jnp.hypot(x, y)


def _turn_rate(x: Array, y: Array) -> Array:
    """``x / (x**2 + y**2)``, and 0 at the origin."""
    length = radius(x, y)
    return _share(x, length) * (1 / jnp.where(length == 0, 1, length))


@with_partials(lambda _, y, x: _turn_rate(x, y), lambda _, y, x: -_turn_rate(y, x))
def arc(y: Array, x: Array) -> Array:
    """``atan2(y, x)`` of real arrays. Its gradient at the origin is 0."""
    return _on_cpu(_arc_by_octant, jnp.arctan2, y, x)
