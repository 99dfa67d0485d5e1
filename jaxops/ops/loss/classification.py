"""Losses over classes that exclude each other."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops.core import Scalar, nn_op
from jaxops.core.checks import (
    as_scalar,
    require,
    require_at_least,
    require_broadcasts_to,
    require_choice,
    require_float,
    require_real,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.indices import poison
from jaxops.ops.activation import log_normalised, normalised_exp
from jaxops.ops.dropout import check_rate
from jaxops.ops.loss.common import log_normaliser, real_operands, reduce_loss, weighted
from jaxops.ops.loss.labels import Targets, check_ids, class_axis

# The product of two unit vectors may round to just beyond 1, most of all in bfloat16.
_LARGEST_ROUNDED_COSINE = 1 + 2**-6


def _smoothed(label: Array, epsilon: Array | float, prior: Array | float) -> Array:
    return (1 - epsilon) * label + epsilon * prior


@nn_op(check=lambda a: check_rate(a.epsilon, "epsilon"))
def label_smooth(label: Array, prior_dist: Array | None = None, epsilon: Scalar = 0.1) -> Array:
    """``(1 - epsilon) * label + epsilon * prior_dist``, by default uniform over the last axis.

    >>> F.label_smooth(jnp.array([0.0, 1.0]), epsilon=0.5).tolist()
    [0.25, 0.75]
    """
    classes = label.shape[class_axis(label, "label", -1)]
    dtype, (y, prior) = real_operands(label=label, prior_dist=prior_dist)
    if prior is None:
        prior = 1 / max(classes, 1)
    else:
        prior = prior.ravel() if prior.size == classes else prior
        require_broadcasts_to(prior, "prior_dist", label.shape)
    return _smoothed(y, as_scalar(epsilon, "epsilon", y.dtype), prior).astype(dtype)


def _log_of_probabilities(p: Array) -> Array:
    # The inner select keeps a class of probability 0 from making other gradients NaN.
    return jnp.where(p == 0, -jnp.inf, jnp.log(jnp.where(p == 0, 1, p)))


def soft_losses(scores: Array, target: Array, axis: int, use_softmax: bool = True) -> Array:
    """The cross-entropy with a distribution, keeping the class axis."""
    require_shape(target, "label", scores.shape, "that of the scores, for soft labels")
    log_p = log_normalised(scores, (axis,)) if use_softmax else _log_of_probabilities(scores)
    return -weighted(target.astype(scores.dtype), log_p).sum(axis, keepdims=True)


def hard_losses(
    scores: Array, targets: Targets, use_softmax: bool = True, smoothing: float = 0.0
) -> Array:
    """The cross-entropy with class ids, keeping the class axis."""

    def log_of_counted(p: Array) -> Array:  # an ignored sample may hold anything, even NaN
        return _log_of_probabilities(jnp.where(targets.counted, p, 1))

    log_p = log_normaliser(scores, targets.axis, targets.counted) if use_softmax else log_of_counted
    losses = 0 - log_p(targets.pick(scores))
    if smoothing:
        losses = _smoothed(losses, smoothing, -log_p(scores).mean(targets.axis, keepdims=True))
    return poison(losses, targets.valid)


def _has_soft_labels(input: Array, label: Array, soft_label: bool, smoothing: float) -> bool:
    # When it smooths, Paddle tells ids from distributions by their shape alone.
    return np.shape(label) == np.shape(input) if smoothing else soft_label


def _check_labels(a: Arguments) -> None:
    if not _has_soft_labels(a.input, a.label, a.soft_label, a.label_smoothing):
        check_ids(a.label, a.input, a.axis, a.ignore_index)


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

    >>> F.cross_entropy(jnp.array([[0.0, 200.0], [1.0, 2.0]]), jnp.array([0, -100])).tolist()
    200.0
    """
    require_float(input=input)
    require_real(label=label)
    require(0 <= label_smoothing <= 1, "label_smoothing", "be in [0, 1]", label_smoothing)
    along = class_axis(input, "input", axis)
    classes = input.shape[along]
    require_shape(weight, "weight", [classes], "one value for each class")
    dtype, (scores, weight) = real_operands(input=input, weight=weight)
    weights = None
    if _has_soft_labels(input, label, soft_label, label_smoothing):
        target = _smoothed(label.astype(scores.dtype), label_smoothing, 1 / max(classes, 1))
        losses = soft_losses(scores, target, along, use_softmax)
        if weight is not None:
            weights = jnp.expand_dims((jnp.moveaxis(target, along, -1) * weight).sum(-1), along)
            losses = weighted(weights, losses)
    else:
        targets = Targets(label, scores, along, ignore_index)
        if label_smoothing and weight is not None:
            weight = _smoothed(weight, label_smoothing, weight.mean())
        weights = targets.weights(weight, scores.dtype)
        losses = weighted(weights, hard_losses(scores, targets, use_softmax, label_smoothing))
        # As in Paddle, smoothed losses keep the class axis.
        losses = losses if label_smoothing else losses.reshape(label.shape)
    return reduce_loss(losses, reduction, weights if input.size else None).astype(dtype)


def _check_hard_labels(a: Arguments) -> None:
    if not a.soft_label:
        check_ids(a.label, a.logits, a.axis, a.ignore_index)


@nn_op(check=_check_hard_labels)
def softmax_with_cross_entropy(
    logits: Array,
    label: Array,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Array | tuple[Array, Array]:
    """Each sample's ``cross_entropy``, with a class axis of size 1, and if asked the softmax.

    The result is computed stably whatever ``numeric_stable_mode`` is.

    >>> F.softmax_with_cross_entropy(jnp.array([[0.0, 200.0]]), jnp.array([[0]])).tolist()
    [[200.0]]
    """
    require_float(logits=logits)
    require_real(label=label)
    along = class_axis(logits, "logits", axis)
    dtype, (scores,) = real_operands(logits=logits)
    if soft_label:
        losses = soft_losses(scores, label, along)
    else:
        losses = hard_losses(scores, Targets(label, scores, along, ignore_index))
    if return_softmax:
        return losses.astype(dtype), normalised_exp(scores, (along,)).astype(dtype)
    return losses.astype(dtype)


@nn_op(check=lambda a: check_ids(a.label, a.input, 1, a.ignore_index))
def nll_loss(
    input: Array,
    label: Array,
    weight: Array | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Array:
    """``-weight[label] * input[:, label]`` for log-probabilities ``[batch, classes, ...]``.

    The mean divides by the total weight of the labels that are not ignored.

    >>> F.nll_loss(jnp.array([[-1.0, -2.0], [-3.0, -4.0]]), jnp.array([1, 0])).tolist()
    2.5
    """
    require_at_least(2, input=input)
    dtype, (log_p, weight) = real_operands(input=input, weight=weight)
    targets = Targets(label, log_p, class_axis(input, "input", 1), ignore_index)
    weights = targets.weights(weight, log_p.dtype)
    losses = weighted(weights, jnp.where(targets.counted, -targets.pick(log_p), 0))
    return reduce_loss(poison(losses, targets.valid).squeeze(1), reduction, weights).astype(dtype)


@nn_op(check=lambda a: check_ids(a.label, a.input))
def dice_loss(input: Array, label: Array, epsilon: Scalar = 1e-5) -> Array:
    """The batch's mean of ``1 - 2 * sum(input * y) / (sum(input) + sum(y) + epsilon)``.

    ``input`` holds probabilities ``[batch, ..., classes]``, and ``y`` is the one-hot form of the
    class ids ``label``, of shape ``[batch, ..., 1]``.

    >>> F.dice_loss(jnp.array([[0.25, 0.75]]), jnp.array([[1]]), epsilon=0.0).tolist()
    0.25
    """
    require_at_least(2, input=input)
    dtype, (p,) = real_operands(input=input)
    targets, within = Targets(label, p, class_axis(p, "input", -1)), tuple(range(1, p.ndim))
    overlap = poison(targets.pick(p), targets.valid).sum(within)
    total = p.sum(within) + math.prod(p.shape[1:-1]) + as_scalar(epsilon, "epsilon", p.dtype)
    return (1 - 2 * overlap / total).mean().astype(dtype)


def _with_angular_margin(cosine: Array, factor: Array, offset: Array) -> Array:
    """``cos(factor * acos(cosine) + offset)``, whose gradient is taken as 0 at -1 and 1."""
    unchanged = (factor == 1) & (offset == 0)
    at_pole = (jnp.abs(cosine) >= 1) & (jnp.abs(cosine) <= _LARGEST_ROUNDED_COSINE)
    inside = jnp.arccos(jnp.where(at_pole | unchanged, 0, cosine))
    angle = jnp.where(at_pole, jnp.where(cosine > 0, 0, math.pi), inside)
    return jnp.where(unchanged, cosine, jnp.cos(factor * angle + offset))


@nn_op(check=lambda a: check_ids(a.label, a.logits))
def margin_cross_entropy(
    logits: Array,
    label: Array,
    margin1: Scalar = 1.0,
    margin2: Scalar = 0.5,
    margin3: Scalar = 0.0,
    scale: Scalar = 64.0,
    group: bool | None = None,
    return_softmax: bool = False,
    reduction: str | None = "mean",
) -> Array | tuple[Array, Array]:
    """The ArcFace family: the cross-entropy of ``scale * logits``, which are cosines.

    The cosine of each sample's own class, ``cos(t)``, first becomes
    ``cos(margin1 * t + margin2) - margin3``. Unreduced losses have a last axis of size 1.
    There are no process groups, so ``group`` is ``None`` or ``False``: shard the array instead.

    >>> F.margin_cross_entropy(jnp.array([[0.0, 0.5]]), jnp.array([0]), 1.0, 0.0, 0.25).tolist()
    48.0
    """
    require_choice(group, "group", None, False)
    require_float(logits=logits)
    dtype, (cosines,) = real_operands(logits=logits)
    targets = Targets(label, cosines, class_axis(logits, "logits", -1))
    numbers = {"margin1": margin1, "margin2": margin2, "margin3": margin3, "scale": scale}
    factor, offset, gap, gain = (as_scalar(x, name, cosines.dtype) for name, x in numbers.items())
    own = _with_angular_margin(targets.pick(cosines), factor, offset) - gap
    scores = gain * jnp.where(targets.one_hot(), own, cosines)
    loss = reduce_loss(hard_losses(scores, targets), "none" if reduction is None else reduction)
    if return_softmax:
        return loss.astype(dtype), normalised_exp(scores, (targets.axis,)).astype(dtype)
    return loss.astype(dtype)
