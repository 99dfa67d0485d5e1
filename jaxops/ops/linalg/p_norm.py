"""The one p-norm behind every norm and distance."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops.core.checks import require
from jaxops.errors import ArgumentTypeError
from jaxops.ops.bounds import extreme
from jaxops.ops.numerics import true_divide
from jaxops.ops.powers import power


def as_order(p: object) -> float:
    """The order of a norm, which may be infinite."""
    if not isinstance(p, int | float):
        raise ArgumentTypeError(f"p must be a number, received {p!r}")
    require(not math.isnan(p), "p", "be a number", p)
    return float(p)


def p_norm(x: Array, p: float, axes: tuple[int, ...], keepdims: bool = False) -> Array:
    """``sum(|x| ** p) ** (1 / p)`` of a 32- or 64-bit inexact array, or 0 if it is empty.

    It keeps NaN, overflows or underflows only if the result does, and has a zero gradient at zero.
    As in Paddle, every element that ties for an infinite order gets the whole gradient.
    """
    norm = _norm(x, as_order(p), axes)
    return norm if keepdims else norm.squeeze(axes)


def divided(x: Array, by: Array) -> Array:
    """Division by a real number, part by part, since complex division can overflow."""
    if jnp.iscomplexobj(x):
        return lax.complex(true_divide(x.real, by), true_divide(x.imag, by))
    return true_divide(x, by)


def _rescaled(x: Array, p: float, axes: tuple[int, ...]) -> Array:
    """The norm with its dominant element factored out."""
    sizes = jnp.abs(x)
    peak = (jnp.max if p > 0 else jnp.min)(sizes, axes, keepdims=True)
    scale = jnp.where(jnp.isfinite(peak) & (peak > 0), peak, 1)
    return scale * power(power(true_divide(sizes, scale), p).sum(axes, keepdims=True), 1 / p)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _norm(x: Array, p: float, axes: tuple[int, ...]) -> Array:
    sizes = jnp.abs(x)
    if p == 1 or not x.size:
        return sizes.sum(axes, keepdims=True)
    if p == 0:
        return (x != 0).sum(axes, keepdims=True).astype(sizes.dtype)
    if math.isinf(p):
        return extreme(sizes, axes, True, largest=p > 0)
    if p != 2:
        return _rescaled(x, p, axes)
    # One pass is enough unless a square left the dtype's range.
    total, limits = (x * x.conj()).real.sum(axes, keepdims=True), jnp.finfo(sizes.dtype)
    is_exact = (total >= limits.tiny / limits.eps**2) & (total <= limits.max)
    return lax.cond(is_exact.all(), lambda: jnp.sqrt(total), lambda: _rescaled(x, p, axes))


@_norm.defjvp
def _norm_jvp(
    p: float, axes: tuple[int, ...], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    norm = _norm(x, p, axes)
    if p == 0:
        return norm, jnp.zeros_like(norm)
    divisor = jnp.where(norm == 0, 1, norm)
    if p == 2:
        slope = divided(x, divisor)
    else:
        sizes = jnp.where(x == 0, 1, jnp.abs(x))
        slope = divided(x, sizes) if jnp.iscomplexobj(x) else jnp.sign(x)
        if math.isinf(p):
            slope *= jnp.where(jnp.isnan(norm), norm, sizes == norm)
        elif p != 1:
            is_flat = (x == 0) | (norm == 0)
            ratio = jnp.where(is_flat, 1, true_divide(sizes, divisor))
            slope *= jnp.where(is_flat, 0, power(ratio, p - 1))
    return norm, (slope.conj() * dx).real.sum(axes, keepdims=True)
