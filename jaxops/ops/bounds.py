"""Minima and maxima that keep NaN, which XLA's CPU kernel drops from 4,096 elements."""

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core.checks import is_fixed
from jaxops.core.meshes import unless_split

Bounds: TypeAlias = tuple[Array, Array]

_LEAST_SIZE = 2**15
_LEAST_ROW, _AMPLE_ROW = 64, 1024


def _plain_bounds(x: Array, axes: tuple[int, ...]) -> Bounds:
    low, high = x.min(axes), x.max(axes)
    if not dtypes.is_float(x.dtype):
        return low, high
    # Squares never cancel, so their sum is NaN exactly when an element is. Sums vectorise well.
    values = lax.stop_gradient(x)
    has_nan = jnp.isnan(jnp.sum(values * values, axes))
    return jnp.where(has_nan, jnp.nan, low), jnp.where(has_nan, jnp.nan, high)


def paired_bounds(x: Array) -> Bounds:
    """Of integers, along the last axis. XLA's CPU backend vectorises only such a pair.

    Each result reads both, or XLA would drop one half.
    """
    limits = jnp.iinfo(x.dtype)
    start = np.array(limits.max, x.dtype), np.array(limits.min, x.dtype)
    low, high = lax.reduce(
        (x, x), start, lambda a, b: (lax.min(a[0], b[0]), lax.max(a[1], b[1])), [x.ndim - 1]
    )
    return jnp.minimum(low, high), jnp.maximum(low, high)


def _row_axes(x: Array, axes: Sequence[int]) -> int:
    """How many of the last axes to reduce as one row. Threads share the rows between them."""
    count = 0
    while x.ndim - 1 - count in axes and math.prod(x.shape[x.ndim - count :]) < _AMPLE_ROW:
        count += 1
    return count


def has_long_rows(x: Array, axes: Sequence[int]) -> bool:
    if not is_fixed(x.size) or x.size < _LEAST_SIZE or x.dtype == dtypes.bool_:
        return False
    return math.prod(x.shape[x.ndim - _row_axes(x, axes) :]) >= _LEAST_ROW


def _reordered(bits: Array) -> Array:
    """Its own inverse. The results order as the floats do, with a NaN at either end."""
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _bounds_in_one_pass(x: Array, axes: tuple[int, ...]) -> Bounds:
    is_float, outer = dtypes.is_float(x.dtype), x.ndim - _row_axes(x, axes)
    keys = x.reshape(*x.shape[:outer], -1)
    if is_float:
        keys = _reordered(lax.bitcast_convert_type(keys, f"int{8 * x.dtype.itemsize}"))
    (low, high), rest = paired_bounds(keys), [axis for axis in axes if axis < outer]
    low, high = low.min(rest), high.max(rest)
    if not is_float:
        return low, high
    low, high = (lax.bitcast_convert_type(_reordered(key), x.dtype) for key in (low, high))
    return jnp.minimum(low, high), jnp.maximum(low, high)


@_bounds_in_one_pass.defjvp
def _bounds_jvp(axes: tuple[int, ...], primals: Any, tangents: Any) -> tuple[Bounds, Bounds]:
    return jax.jvp(lambda x: _plain_bounds(x, axes), primals, tangents)


def _chosen_bounds(x: Array, axes: Sequence[int], wanted: slice) -> tuple[Array, ...]:
    """Only what is wanted leaves the branches, which keeps the other out of the derivative."""
    axes = tuple(axis % x.ndim for axis in axes)

    def plain(x: Array) -> tuple[Array, ...]:
        return tuple(_plain_bounds(x, axes)[wanted])

    def on_cpu(x: Array) -> tuple[Array, ...]:
        return unless_split(x, alone=lambda x: _bounds_in_one_pass(x, axes)[wanted], split=plain)

    if not has_long_rows(x, axes):
        return plain(x)
    return lax.platform_dependent(x, cpu=on_cpu, default=plain)


def bounds(x: Array, axes: Sequence[int]) -> tuple[Array, ...]:
    """The minimum and the maximum."""
    return _chosen_bounds(x, axes, slice(2))


def extreme(x: Array, axes: Sequence[int], keepdims: bool = False, *, largest: bool) -> Array:
    """The maximum or the minimum."""
    (result,) = _chosen_bounds(x, axes, slice(largest, largest + 1))
    return jnp.expand_dims(result, tuple(axes)) if keepdims else result
