"""The frequency of each term of a transform, and putting the terms in its order."""

import jax.numpy as jnp
from jax import Array

from jaxops import dtypes
from jaxops.core import Axes, Scalar, op
from jaxops.core.checks import as_axes, as_int, as_scalar, require_dtype
from jaxops.core.definition import Arguments
from jaxops.core.promotion import widen
from jaxops.dtypes import DTypeLike
from jaxops.ops.numerics import true_divide
from jaxops.ops.value_checks import (
    refuse_values,
)


def _check_spacing(a: Arguments) -> None:
    refuse_values(a.d, "d", "not be 0", lambda d: d == 0)


def _frequencies(cycles: Array, n: int, d: Scalar, dtype: DTypeLike | None) -> Array:
    wanted = dtypes.requested(dtype)
    require_dtype(dtypes.is_float(wanted), "dtype", "a floating-point", wanted)
    counts = widen(cycles, wanted)
    return true_divide(counts, n * as_scalar(d, "d", counts.dtype)).astype(wanted)


@op(namespace="fft", check=_check_spacing, creates=True)
def fftfreq(n: int, d: Scalar = 1.0, dtype: DTypeLike | None = None) -> Array:
    """The frequency of each term of the ``fft`` of ``n`` samples that are ``d`` apart.

    >>> jaxops.fft.fftfreq(4, 0.5).tolist()
    [0.0, 0.5, -1.0, -0.5]
    """
    count = as_int(n, "n", 1)
    terms = jnp.arange(count)
    return _frequencies(jnp.where(terms < (count + 1) // 2, terms, terms - count), count, d, dtype)


@op(namespace="fft", check=_check_spacing, creates=True)
def rfftfreq(n: int, d: Scalar = 1.0, dtype: DTypeLike | None = None) -> Array:
    """The frequency of each term of the ``rfft`` of ``n`` samples that are ``d`` apart.

    >>> jaxops.fft.rfftfreq(4, 0.5).tolist()
    [0.0, 0.5, 1.0]
    """
    count = as_int(n, "n", 1)
    return _frequencies(jnp.arange(count // 2 + 1), count, d, dtype)


def _rolled_by_half(x: Array, axes: Axes, direction: int) -> Array:
    chosen = as_axes(axes, x.ndim, "axes")
    return jnp.roll(x, [direction * (x.shape[i] // 2) for i in chosen], chosen) if chosen else x


@op(namespace="fft")
def fftshift(x: Array, axes: Axes = None) -> Array:
    """Roll ``axes``, by default all, so that the term of frequency 0 is in the middle.

    >>> jaxops.fft.fftshift(jnp.array([0, 1, 2, -2, -1])).tolist()
    [-2, -1, 0, 1, 2]
    """
    return _rolled_by_half(x, axes, 1)


@op(namespace="fft")
def ifftshift(x: Array, axes: Axes = None) -> Array:
    """The inverse of ``fftshift``, which differs from it on axes of odd length.

    >>> jaxops.fft.ifftshift(jnp.array([-2, -1, 0, 1, 2])).tolist()
    [0, 1, 2, -2, -1]
    """
    return _rolled_by_half(x, axes, -1)
