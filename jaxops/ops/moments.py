"""The two halves of every norm: finding a mean and a variance, and rescaling by them.

Both are written so that XLA's CPU backend stores nothing as large as the input, in either pass.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxops.core.fusion import apart
from jaxops.core.meshes import AxisName
from jaxops.ops.sums import spread, total


class Pool(NamedTuple):
    """The elements that share a mean and a variance."""

    axes: tuple[int, ...]
    axis_name: AxisName = None
    group: tuple[int, int] | None = None
    """An axis, and how many neighbours along it are pooled too."""

    def mean(self, x: Array) -> Array:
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
    mean = pool.mean(x)
    return mean, pool.mean(jnp.square(x - apart(mean, 1)))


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
            terms.append(_times(_shifted(x, mean, 5), weight, 5) * spread(d_scale, x))
        if d_weight is not None:
            terms.append(_times(_shifted(x, mean, 6), scale, 6) * spread(d_weight, x))
        shift = None if d_mean is None else -scale * d_mean
        if shift is not None and d_bias is not None and weight is None:  # one sum serves both
            shift, d_bias = shift + d_bias, None
        if shift is not None:
            terms.append(_times(spread(shift, x), weight, 7))
        if d_bias is not None:
            terms.append(spread(d_bias, x))
        return functools.reduce(jnp.add, terms)

    y = rescaled(*primals)
    moving = [None if isinstance(t, SymbolicZero) else t for t in tangents]
    return y, _recomputed(linear, primals[:4], moving)


rescaled.defjvp(_rescaled_jvp, symbolic_zeros=True)
