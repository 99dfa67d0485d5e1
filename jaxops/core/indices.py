"""Indices out of range: an error when they are concrete, NaN when they are traced."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import checkify

from jaxops import dtypes
from jaxops.core.checks import is_fixed
from jaxops.core.staging import concrete
from jaxops.errors import OutOfRangeError

# Part of jit's cache key, so that checked and unchecked code are compiled apart.
_checking = jax.make_user_context(False)


def require_in_range(
    indices: Any, argument: str, low: int, high: int, ignored: int | None = None
) -> None:
    """Raise if a concrete index lies outside ``[low, high)``. For use in an op's ``check``."""
    values = concrete(indices)
    if values is None or not values.size or values.dtype.kind not in "iu" or not is_fixed(high):
        return
    if values.min() >= low and values.max() < high:
        return
    bad = values[(values < low) | (values >= high)]
    bad = bad if ignored is None else bad[bad != ignored]
    if bad.size:
        raise OutOfRangeError(f"{argument} must be in [{low}, {high}), received {bad[0]}")


def in_range(indices: Array, argument: str, low: int, high: int) -> tuple[Array, Array]:
    """Indices that are safe to gather with, counted from 0, and which of them were valid."""
    if indices.dtype.itemsize < 4 or indices.dtype.kind == "u":
        indices = indices.astype(dtypes.available(dtypes.int64))
    valid = (indices >= low) & (indices < high)
    if _checking.value and indices.size:
        message = f"{argument} must be in [{low}, {high}), received {{}}"
        checkify.check(valid.all(), message, indices.ravel()[jnp.argmin(valid)])
    from_start = jnp.where(indices < 0, indices + high, indices) if low < 0 else indices
    return jnp.where(valid, from_start, 0), valid


def poison(values: Array, valid: Array) -> Array:
    """NaN where ``valid`` is false. A product, so that the gradient turns NaN too.

    Integers have no NaN; they get their dtype's most unlikely value.
    """
    if values.dtype.kind == "c":
        return jax.lax.complex(poison(values.real, valid), poison(values.imag, valid))
    if dtypes.is_float(values.dtype):
        # XLA drops the product where values came from a mask; the select is there for that.
        return jnp.where(valid, values * jnp.where(valid, 1, jnp.nan).astype(values.dtype), jnp.nan)
    if values.dtype == dtypes.bool_:
        return values & valid
    limits = jnp.iinfo(values.dtype)
    return jnp.where(valid, values, jnp.asarray(limits.min or limits.max, values.dtype))


def checked(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Make a jitted function raise for an index out of range, as eager calls do.

    Apply it outside ``jax.jit``. It waits for the result, so it is a tool for debugging.
    """

    @functools.wraps(fn)
    def run(*args: Any, **kwargs: Any) -> Any:
        with _checking(True):
            error, result = checkify.checkify(fn)(*args, **kwargs)
        if message := error.get():
            raise OutOfRangeError(message)
        return result

    return run
