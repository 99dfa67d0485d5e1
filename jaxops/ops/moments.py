"""The two halves of every norm: finding a mean and a variance, and rescaling by them.

Both are written so that XLA's CPU backend stores nothing as large as the input, in either pass.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxops.core.checks import is_fixed
from jaxops.core.meshes import AxisName, unless_split
from jaxops.ops.fusion import apart

# Handing a sum to other threads takes longer than adding this many numbers in rows this long.
_MOST_SERIAL, _LEAST_ROW = 2**17, 128


def _sum(x: Array, axes: tuple[int, ...]) -> Array:
    return x.sum(axes, keepdims=True)


def _quick_sum(x: Array, axes: tuple[int, ...]) -> Array:
    """``_sum``, on one CPU thread if that is sooner done. It has no transpose."""
    first = max({-1, *range(x.ndim)} - set(axes)) + 1
    if not is_fixed(x.size) or x.size > _MOST_SERIAL or math.prod(x.shape[first:]) < _LEAST_ROW:
        return _sum(x, axes)

    def serial(x: Array) -> Array:
        # A second operand keeps the sum in a plain loop. If it is no float, that is vectorised.
        rows = lax.collapse(x, first)
        sums, zeros = lax.reduce(
            (rows, jnp.zeros_like(rows, np.int8)),
            (x.dtype.type(0), np.int8(0)),
            lambda a, b: (a[0] + b[0], a[1] | b[1]),
            [first],
        )
        return _sum(jnp.expand_dims(jnp.where(zeros == 0, sums, 0), range(first, x.ndim)), axes)

    plain = functools.partial(_sum, axes=axes)
    alone = functools.partial(lax.platform_dependent, cpu=serial, default=plain)
    sums: Array = unless_split(x, alone=alone, split=plain)
    return sums


class Pool(NamedTuple):
    """The elements that share a mean and a variance."""

    axes: tuple[int, ...]
    axis_name: AxisName = None
    group: tuple[int, int] | None = None
    """An axis, and how many neighbours along it are pooled too."""

    def mean(self, x: Array, total: Callable[..., Array] = _sum) -> Array:
        count = math.prod(x.shape[axis] for axis in self.axes)
        mean = total(x, self.axes) / max(count, 1)
        if self.group is not None:
            axis, size = self.group
            grouped = mean.reshape(*mean.shape[:axis], -1, size, *mean.shape[axis + 1 :])
            mean = jnp.repeat(grouped.mean(axis + 1), size, axis)
        return mean if self.axis_name is None else lax.pmean(mean, self.axis_name)


def _recomputed(linear: Callable[..., Any], *operands: Any) -> Any:
    """Reverse mode keeps the operands, and none of the large values made from them."""
    return jax.checkpoint(linear, prevent_cse=False)(*operands)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def moments(x: Array, pool: Pool) -> tuple[Array, Array]:
    """The mean and the biased variance, in shapes that broadcast against ``x``."""
    mean = pool.mean(x, _quick_sum)
    return mean, pool.mean(jnp.square(x - apart(mean, 1)), _quick_sum)


@moments.defjvp
def _moments_jvp(
    pool: Pool, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    (x,), (dx,) = primals, tangents
    mean, variance = moments(x, pool)

    def linear(x: Array, mean: Array, dx: Array) -> tuple[Array, Array]:
        return pool.mean(dx), 2 * pool.mean((x - mean) * dx)

    return (mean, variance), _recomputed(linear, x, apart(mean, 2), dx)


def _shifted(x: Array, mean: Array | None, tag: int) -> Array:
    return x if mean is None else x - apart(mean, tag)


def _times(x: Array, factor: Array | None, tag: int) -> Array:
    return x if factor is None else x * apart(factor, tag)


@jax.custom_jvp
def rescaled(
    x: Array, mean: Array | None, scale: Array, weight: Array | None, bias: Array | None
) -> Array:
    """``(x - mean) * scale * weight + bias``, without the operands that are ``None``.

    Where ``scale * weight`` is small, pass it as ``scale``: the gradient then takes two sums.
    """
    y = _times(_shifted(x, mean, 3), scale, 3)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _rescaled_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Array, Array]:
    def linear(primals: Sequence[Any], tangents: Sequence[Any]) -> Array:
        (x, mean, scale, weight), (dx, d_mean, d_scale, d_weight, d_bias) = primals, tangents
        terms = []
        if dx is not None:
            terms.append(_times(_times(dx, scale, 4), weight, 4))
        if d_scale is not None:
            terms.append(_times(_shifted(x, mean, 5), weight, 5) * d_scale)
        if d_weight is not None:
            terms.append(_times(_shifted(x, mean, 6), scale, 6) * d_weight)
        if d_mean is not None:
            terms.append(_times(-scale * d_mean, weight, 7))
        if d_bias is not None:
            terms.append(d_bias)
        # Smallest first, so that two terms of one shape transpose into one sum.
        return functools.reduce(jnp.add, reversed(terms))

    y = rescaled(*primals)
    moving = [None if isinstance(t, SymbolicZero) else t for t in tangents]
    return y, jnp.broadcast_to(_recomputed(linear, primals[:4], moving), y.shape)


rescaled.defjvp(_rescaled_jvp, symbolic_zeros=True)
