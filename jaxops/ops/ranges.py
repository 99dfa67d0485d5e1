"""Evenly spaced values."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Scalar, op
from jaxops.core.checks import as_int, as_scalar, require, require_dtype, require_real
from jaxops.core.convert import require_fits
from jaxops.core.definition import Arguments
from jaxops.core.staging import concrete
from jaxops.dtypes import DType, DTypeLike
from jaxops.ops.creation import creation_op
from jaxops.ops.numerics import true_divide


def _bounds(start: Any, end: Any, step: Any) -> list[Any]:
    given = (0, start, step) if end is None else (start, end, step)
    bounds = [n[0] if isinstance(n, tuple) and len(n) == 1 else n for n in given]
    are_numbers = all(isinstance(n, int | float) and math.isfinite(n) for n in bounds)
    require(are_numbers, "start, end and step", "be finite numbers", given)
    return bounds


def _progression(bounds: list[Any], dtype: DType, *, includes_end: bool) -> Array:
    is_integral = dtypes.is_integer(dtype)
    first, last, step = map(int, bounds) if is_integral else bounds
    require(step != 0, "step", f"not be 0 in {dtype}", bounds[2])
    if all(isinstance(n, int) for n in (first, last, step)):
        count = (last - first) // step + 1 if includes_end else -((first - last) // step)
    else:
        # Counting in the result's precision keeps out a last value that would round to the end.
        rounded = np.float64 if dtype in (dtypes.float64, dtypes.complex128) else np.float32
        with np.errstate(all="ignore"):
            steps = (rounded(last) - rounded(first)) / rounded(step)
        require(np.isfinite(steps), "step", "leave a finite number of values", step)
        count = math.floor(steps + 1) if includes_end else math.ceil(steps)
    if count <= 0:
        return jnp.zeros(0, dtype)
    if is_integral:
        require_fits(np.array([first, first + (count - 1) * step], object), dtype, "the range")
    exact = dtypes.available(dtypes.int64 if is_integral else dtypes.float64)
    offset, stride = np.array([first, step]).astype(exact)
    return (lax.iota(exact, count) * stride + offset).astype(dtype)


@creation_op
def arange(
    start: float = 0, end: float | None = None, step: float = 1, dtype: DTypeLike | None = None
) -> Array:
    """``start, start + step, ...`` short of ``end``. With one bound, that is the end.

    Integers give int64 and floats float32. For an integer ``dtype`` the bounds are truncated first.

    >>> jaxops.arange(1, 7, 2).tolist()
    [1, 3, 5]
    """
    bounds = _bounds(start, end, step)
    default = dtypes.int64 if all(isinstance(n, int) for n in bounds) else dtypes.float32
    return _progression(bounds, dtypes.requested(dtype, default), includes_end=False)


@creation_op
def range(
    start: float = 0, end: float | None = None, step: float = 1, dtype: DTypeLike | None = None
) -> Array:
    """Like ``arange``, but up to and including ``end``, and float32 by default.

    >>> jaxops.range(1, 7, 2).tolist()
    [1.0, 3.0, 5.0, 7.0]
    """
    return _progression(_bounds(start, end, step), dtypes.requested(dtype), includes_end=True)


def _real_dtype(dtype: DTypeLike | None) -> DType:
    target = dtypes.requested(dtype)
    require_dtype(target.kind not in "bc", "the result", "an integer or floating-point", target)
    return target


def _as_numbers(dtype: DType, **values: Scalar) -> list[Array]:
    """Each value in the widest type of the kind of ``dtype``."""
    require_real(**values)
    wide = dtypes.available(dtypes.int64 if dtypes.is_integer(dtype) else dtypes.float64)
    return [as_scalar(value, name, wide) for name, value in values.items()]


def _spaced_floats(first: Array, last: Array, count: int) -> Array:
    """Each half is measured from its own end, so that both ends are exact."""
    gaps, i = max(count - 1, 1), lax.iota(dtypes.available(dtypes.int64), count)
    step = true_divide(last / 2 - first / 2, jnp.asarray(gaps / 2, first.dtype))  # cannot overflow
    is_early = 2 * i < gaps
    end, steps = jnp.where(is_early, first, last), jnp.where(is_early, i, i - gaps)
    return end + jnp.where(steps == 0, 0, step) * steps.astype(step.dtype)


def _spaced_integers(first: Array, last: Array, count: int) -> Array:
    """Whole steps are added as integers, which floats could not all hold."""
    gaps, i = max(count - 1, 1), lax.iota(first.dtype, count)
    whole, rest = last // gaps - first // gaps, last % gaps - first % gaps
    wide = dtypes.available(dtypes.float64)
    extra = true_divide(i.astype(wide) * rest.astype(wide), jnp.asarray(gaps, wide))
    floor = first + i * whole + jnp.floor(extra).astype(i.dtype)
    towards_zero = floor + ((floor < 0) & (extra > jnp.floor(extra)))
    return jnp.where(i == gaps, last, towards_zero)


def _check_ends(a: Arguments) -> None:
    """An integer result must hold both of its ends, and so all that lies between."""
    if a.dtype is None or not dtypes.is_integer(target := dtypes.requested(a.dtype)):
        return
    for name in ("start", "stop"):
        values = [concrete(getattr(a, own)) for own in ("base", name) if hasattr(a, own)]
        known = [n for n in values if n is not None and n.size == 1 and n.dtype.kind != "c"]
        if len(known) == len(values) == 1:
            require_fits(known[0], target, name)
        elif len(known) == 2:
            with np.errstate(all="ignore"):
                power = np.float_power(*map(np.trunc, known))
            require_fits(np.asarray(power), target, f"base ** {name}")


@op(creates=True, check=_check_ends)
def linspace(start: Scalar, stop: Scalar, num: int, dtype: DTypeLike | None = None) -> Array:
    """``num`` evenly spaced values from ``start`` to ``stop``, inclusive. Float32 by default.

    For an integer ``dtype`` the bounds, and then the values, are rounded towards zero.

    >>> jaxops.linspace(0, 1, 5).tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    target = _real_dtype(dtype)
    first, last = _as_numbers(target, start=start, stop=stop)
    spaced = _spaced_integers if dtypes.is_integer(target) else _spaced_floats
    return spaced(first, last, as_int(num, "num", 0)).astype(target)


@op(check=_check_ends)
def logspace(
    start: Scalar, stop: Scalar, num: int, base: Scalar = 10.0, dtype: DTypeLike | None = None
) -> Array:
    """``base ** linspace(start, stop, num)``. Float32 by default.

    For an integer ``dtype`` the arguments, and then the powers, are rounded towards zero.

    >>> jaxops.logspace(0, 3, 4, base=2).tolist()
    [1.0, 2.0, 4.0, 8.0]
    """
    target, wide = _real_dtype(dtype), dtypes.available(dtypes.float64)
    numbers = _as_numbers(target, start=start, stop=stop, base=base)
    first, last, radix = (number.astype(wide) for number in numbers)
    return jnp.power(radix, _spaced_floats(first, last, as_int(num, "num", 0))).astype(target)
