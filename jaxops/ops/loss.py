"""Loss functions."""

import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import nn_op
from jaxops.core.checks import (
    as_axis,
    as_int,
    require,
    require_broadcastable,
    require_choice,
    require_float,
    require_integer,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.core.promotion import inexact_dtype, widen
from jaxops.ops.activation import log_normalised


def reduce_loss(losses: Array, reduction: str, weights: Array | None = None) -> Array:
    """Apply ``reduction``. A mean divides by the total of ``weights``, and is 0 if that is."""
    require_choice(reduction, "reduction", "mean", "sum", "none")
    if reduction != "mean":
        return losses.sum() if reduction == "sum" else losses
    if weights is None or not losses.size:
        return losses.mean()
    total = weights.sum()
    return losses.sum() / jnp.where(total == 0, 1, total)


@nn_op
def mse_loss(input: Array, label: Array, reduction: str = "mean") -> Array:
    """``(input - label) ** 2``, reduced by ``"mean"``, ``"sum"`` or ``"none"``."""
    require_broadcastable(input=input, label=label)
    dtype = inexact_dtype(input, label)
    error = widen(input, dtype) - widen(label, dtype)
    return reduce_loss(error * error, reduction).astype(dtype)


def _check_labels(a: Arguments) -> None:
    shape = getattr(a.input, "shape", ())
    if shape and (a.label_smoothing or not a.soft_label):
        classes = shape[as_axis(a.axis, len(shape))]
        require_in_range(a.label, "label", 0, classes, a.ignore_index)


def _expectation(log_p: Array, target: Array, axis: int) -> Array:
    """``-sum(target * log_p)``, in which a class of no weight may have ``log_p = -inf``."""
    impossible = (target == 0) & (log_p == -jnp.inf)
    return -(target * jnp.where(impossible, 0, log_p)).sum(axis, keepdims=True)


def _log_of_probabilities(p: Array) -> Array:
    # The inner select keeps a class of probability 0 from making other gradients NaN.
    return jnp.where(p == 0, -jnp.inf, jnp.log(jnp.where(p == 0, 1, p)))


def _hard_losses(
    log_p: Array, label: Array, weight: Array | None, ignore_index: int, axis: int, smoothing: float
) -> tuple[Array, Array]:
    """The loss and the weight of each sample, for class ids."""
    counted = label.astype(dtypes.available(dtypes.int64)) != as_int(ignore_index, "ignore_index")
    ids, valid = in_range(jnp.where(counted, label, 0), "label", 0, log_p.shape[axis])
    is_target = lax.broadcasted_iota(ids.dtype, log_p.shape, axis) == ids
    losses = -jnp.where(is_target, log_p, 0).sum(axis, keepdims=True)
    weights = jnp.ones_like(losses) if weight is None else weight[ids]
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * log_p.mean(axis, keepdims=True)
        if weight is not None:
            weights = (1 - smoothing) * weights + smoothing * weight.mean()
    weights = jnp.where(counted, weights, 0)
    return poison(jnp.where(counted, losses, 0) * weights, valid), weights


@nn_op(check=_check_labels)
def cross_entropy(
    input: Array,
    label: Array,
    weight: Array | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
) -> Array:
    """``-sum(target * log_softmax(input))`` over the class axis.

    ``label`` holds class ids, with or without a class axis of size 1, or with ``soft_label`` a
    distribution. Without ``use_softmax``, ``input`` holds probabilities. ``weight`` has one value
    for each class. The mean divides by the total weight of the labels that are not ignored.
    """
    require_float(input=input)
    require(input.ndim, "input", "have at least one dimension", "a 0-d array")
    require(0 <= label_smoothing <= 1, "label_smoothing", "be in [0, 1]", label_smoothing)
    along = as_axis(axis, input.ndim)
    classes = input.shape[along]
    require_shape(weight, "weight", [classes], "one value for each class")
    scores = widen(input, input.dtype)
    weight = None if weight is None else weight.astype(scores.dtype)
    log_p = log_normalised(scores, (along,)) if use_softmax else _log_of_probabilities(scores)
    weights: Array | None
    # When it smooths, Paddle tells ids from distributions by their shape alone.
    if label.shape == input.shape if label_smoothing else soft_label:
        require_shape(label, "label", input.shape, "that of input, for soft labels")
        target = label.astype(scores.dtype) * (1 - label_smoothing) + label_smoothing / max(
            classes, 1
        )
        losses, weights = _expectation(log_p, target, along), None
        if weight is not None:
            weights = jnp.expand_dims((jnp.moveaxis(target, along, -1) * weight).sum(-1), along)
            losses = losses * weights
    else:
        require_integer(label=label)
        kept = [1 if i == along else size for i, size in enumerate(input.shape)]
        if label.shape != tuple(kept):
            expected = kept[:along] + kept[along + 1 :]
            require_shape(label, "label", expected, "that of input without the class axis")
        losses, weights = _hard_losses(
            log_p, label.reshape(kept), weight, ignore_index, along, label_smoothing
        )
        # As in Paddle, smoothed losses keep the class axis.
        losses = losses if label_smoothing else losses.reshape(label.shape)
    return reduce_loss(losses, reduction, weights).astype(input.dtype)
