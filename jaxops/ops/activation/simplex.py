"""Softmax and its relatives, which turn scores into probabilities."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Key, Scalar, nn_op, publish
from jaxops.core.checks import as_axes, as_int, as_scalar, is_fixed, require, require_dtype
from jaxops.core.definition import Arguments
from jaxops.core.fusion import apart
from jaxops.core.promotion import inexact_dtype, widen
from jaxops.core.staging import concrete
from jaxops.dtypes import DType, DTypeLike
from jaxops.ops.bits import unit_uniform
from jaxops.ops.exponentials import quick_exp
from jaxops.ops.rowwise import LEAST_ROWS, is_one_kernel
from jaxops.ops.sums import total_exp


def _logits(x: Array, axis: int, dtype: DTypeLike | None) -> tuple[Array, tuple[int, ...], DType]:
    result = dtypes.requested(dtype, inexact_dtype(x))
    require_dtype(
        dtypes.is_float(result), "x" if dtype is None else "dtype", "a real floating-point", result
    )
    return widen(x.astype(result), result), as_axes(as_int(axis, "axis"), x.ndim), result


def _peak(x: Array, axes: tuple[int, ...]) -> Array:
    return lax.expand_dims(lax.reduce_max(x, axes), axes)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def normalised_exp(x: Array, axes: tuple[int, ...]) -> Array:
    """Softmax of a float32 or float64 array."""
    # With no select for infinite peaks, XLA's CPU backend makes one kernel of all this.
    weights = jnp.exp(x - _peak(x, axes))
    return weights / weights.sum(axes, keepdims=True)


@normalised_exp.defjvp
def _normalised_exp_jvp(
    axes: tuple[int, ...], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    y, (dx,) = normalised_exp(*primals, axes), tangents
    rows = math.prod(size for axis, size in enumerate(y.shape) if axis not in axes)
    if is_fixed(rows) and rows < LEAST_ROWS:  # plain loops then give a quicker gradient
        return y, y * (dx - (y * dx).sum(axes, keepdims=True))
    return y, centred(y, dx, axes)


def centred(weights: Array, dx: Array, axes: tuple[int, ...], scale: Array | int = 1) -> Array:
    """``weights * (dx - its weighted mean)``, for weights that sum to ``1 / scale``.

    In this order the transpose stores nothing of the size of ``dx``.
    """
    terms = weights * dx
    return terms - weights * (terms.sum(axes, keepdims=True) * scale)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def log_normalised(x: Array, axes: tuple[int, ...]) -> Array:
    """Log-softmax of a float32 or float64 array."""
    peak = _peak(x, axes)
    if is_one_kernel(x, axes):
        return (x - peak) - jnp.log(jnp.exp(x - peak).sum(axes, keepdims=True))
    return (x - apart(peak, 1)) - jnp.log(total_exp(x - peak, axes))


@log_normalised.defjvp
def _log_normalised_jvp(
    axes: tuple[int, ...], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    y, (dx,) = log_normalised(*primals, axes), tangents
    return y, dx - (quick_exp(y) * dx).sum(axes, keepdims=True)


@nn_op(inplace=True)
def softmax(x: Array, axis: int = -1, dtype: DTypeLike | None = None) -> Array:
    """``exp(x) / sum(exp(x))`` along ``axis``, after casting to ``dtype`` if that is given.

    >>> F.softmax(jnp.array([1000.0, 1000.0, -jnp.inf])).tolist()
    [0.5, 0.5, 0.0]
    """
    logits, axes, result = _logits(x, axis, dtype)
    return normalised_exp(logits, axes).astype(result)


@nn_op
def log_softmax(x: Array, axis: int = -1, dtype: DTypeLike | None = None) -> Array:
    """``x - logsumexp(x)`` along ``axis``, exact however far apart the values are.

    >>> F.log_softmax(jnp.array([0.0, -200.0])).tolist()
    [0.0, -200.0]
    """
    logits, axes, result = _logits(x, axis, dtype)
    return log_normalised(logits, axes).astype(result)


@publish("softmax", method=True)
def softmax_by_dim(
    input: Any, dim: int | None = None, dtype: DTypeLike | None = None, *, out: Any = None
) -> Any:
    """``F.softmax`` with PyTorch's default ``dim``: 0 for 0, 1 or 3 dimensions, otherwise 1.

    >>> jaxops.softmax(jnp.zeros((1, 2, 1))).tolist()
    [[[1.0], [1.0]]]
    """
    if dim is None:
        dim = int(len(np.shape(input)) not in (0, 1, 3))
    return softmax(input, dim, dtype) if out is None else softmax(input, dim, dtype, out=out)


def _check_temperature(a: Arguments) -> None:
    value = concrete(a.temperature)
    require(value is None or np.all(value > 0), "temperature", "be positive", value)


@nn_op(check=_check_temperature)
def gumbel_softmax(
    x: Array, temperature: Scalar = 1.0, hard: bool = False, axis: int = -1, *, key: Key
) -> Array:
    """``softmax((x + g) / temperature)`` for Gumbel noise ``g``: a relaxed categorical draw.

    With ``hard`` the result is one-hot at the largest entry, and keeps the relaxed gradient.

    >>> F.gumbel_softmax(jnp.array([0.0, 100.0]), hard=True, key=jax.random.key(0)).tolist()
    [0.0, 1.0]
    """
    logits, axes, result = _logits(x, axis, None)
    half_step = float(jnp.finfo(logits.dtype).eps) / 2  # keeps the draws away from 0
    scores = logits - jnp.log(-jnp.log(unit_uniform(key, x.shape, logits.dtype) + half_step))
    y = normalised_exp(scores / as_scalar(temperature, "temperature", logits.dtype), axes)
    if hard and x.size > 1:
        chosen = jnp.argmax(scores, axes[0], keepdims=True)
        is_chosen = lax.broadcasted_iota(chosen.dtype, x.shape, axes[0]) == chosen
        y = is_chosen + (y - lax.stop_gradient(y))
    return y.astype(result)
