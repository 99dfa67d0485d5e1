"""What the losses share: their operands' dtype, the reduction, and terms that stay finite."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxops.core.checks import require_broadcastable, require_choice, require_real
from jaxops.core.fusion import afresh
from jaxops.core.promotion import inexact_dtype, widen
from jaxops.dtypes import DType
from jaxops.ops.activation import log_sigmoid
from jaxops.ops.exponentials import quick_exp
from jaxops.ops.numerics import finite_peak
from jaxops.ops.sums import total, total_exp


def real_operands(**operands: Array | None) -> tuple[DType, list[Any]]:
    """The dtype of the loss, and the operands in the dtype to compute it in."""
    require_real(**operands)
    dtype = inexact_dtype(*operands.values())
    return dtype, [None if x is None else widen(x, dtype) for x in operands.values()]


def elementwise_operands(**operands: Array | None) -> tuple[DType, list[Any]]:
    """Like ``real_operands``, for operands that must broadcast together."""
    require_broadcastable(**{name: x for name, x in operands.items() if x is not None})
    return real_operands(**operands)


def reduce_loss(losses: Array, reduction: str, weights: Array | None = None) -> Array:
    """Apply ``reduction``. A mean divides by the total of ``weights``, and is 0 if that is."""
    require_choice(reduction, "reduction", "mean", "sum", "none")
    if reduction == "none":
        return losses
    summed = total(losses, range(losses.ndim), keepdims=False)
    if reduction == "sum":
        return summed
    if weights is None:
        return summed / jnp.asarray(losses.size, summed.dtype)
    weight = weights.sum()
    return summed / jnp.where(weight == 0, 1, weight)


def finite_if_unweighted(weight: Array, value: Array) -> Array:
    return jnp.where((weight == 0) & jnp.isinf(value), 0, value)


def weighted(weight: Array, value: Array) -> Array:
    """``weight * value``, in which an infinite value of no weight counts as 0."""
    return weight * finite_if_unweighted(weight, value)


def at_least(x: Array, floor: Array | float) -> Array:
    """``max(x, floor)`` with the gradient of ``clip``: 1 on the bound."""
    return jnp.where(x < floor, floor, x)


def logistic_losses(logit: Array) -> tuple[Array, Array]:
    """The loss if the label is 1, and the loss if it is 0."""
    return 0 - log_sigmoid(logit), 0 - log_sigmoid(-logit)  # negation would give -0.0


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_total(axis: int, scores: Array, peak: Array, counted: Array) -> Array:
    return jnp.where(counted, jnp.log(total_exp(scores - peak, [axis])), 0)


@_log_total.defjvp
def _log_total_jvp(
    axis: int, primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]
) -> tuple[Array, Array]:
    (scores, peak, counted), result = primals, _log_total(axis, *primals)
    chances = quick_exp(jnp.where(counted, (scores - afresh(peak)) - result, -jnp.inf))
    return result, jnp.where(counted, (chances * tangents[0]).sum(axis, keepdims=True), 0)


def log_normaliser(scores: Array, axis: int, counted: Array) -> Callable[[Array], Array]:
    """Turns some of the scores into their log-softmax, without storing that of them all.

    Samples that are not ``counted`` may hold anything, even NaN, and give 0.
    """
    peak = finite_peak(scores, (axis,))
    log_total = _log_total(axis, scores, peak, counted)
    return lambda some: jnp.where(counted, (some - peak) - log_total, 0)
