"""Losses on the distances and angles between embeddings."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxops.core import Scalar, nn_op, publish
from jaxops.core.checks import as_scalar, require, require_rank, require_shape
from jaxops.core.definition import Arguments, Op
from jaxops.core.dispatch import entry_point
from jaxops.errors import blaming
from jaxops.ops.linalg.distances import pairwise_distance
from jaxops.ops.loss.classification import soft_losses
from jaxops.ops.loss.common import (
    at_least,
    elementwise_operands,
    real_operands,
    reduce_loss,
)
from jaxops.ops.loss.margin import by_sign
from jaxops.ops.products import wide_matmul
from jaxops.ops.value_checks import (
    refuse_negative,
    refuse_values,
)

_SQUARED_NORM_FLOOR = 1e-11


def _direction(x: Array) -> Array:
    """``x / sqrt(sum(x**2) + floor)``, scaled first so that the squares cannot overflow."""
    unit = jnp.abs(lax.stop_gradient(x)).max(-1, keepdims=True, initial=1)
    x = x / unit
    return x / jnp.sqrt((x * x).sum(-1, keepdims=True) + _SQUARED_NORM_FLOOR / unit / unit)


@nn_op
def cosine_embedding_loss(
    input1: Array, input2: Array, label: Array, margin: Scalar = 0, reduction: str = "mean"
) -> Array:
    """``1 - cos`` where the label is 1, and ``max(0, cos - margin)`` where it is -1.

    ``cos`` is the cosine of the angle between a row of ``input1`` and that of ``input2``.

    >>> F.cosine_embedding_loss(jnp.eye(2), jnp.eye(2), jnp.array([1, -1]), 0.25, "none").tolist()
    [0.0, 0.75]
    """
    require_rank(input1, "input1", 1, 2)
    require_shape(input2, "input2", input1.shape, "that of input1")
    if label.shape != (1,) and input1.ndim == 2:
        require_shape(label, "label", input1.shape[:1], "one for each row")
    dtype, (x, y) = real_operands(input1=input1, input2=input2)
    cosine = (_direction(x) * _direction(y)).sum(-1)
    excess = cosine - as_scalar(margin, "margin", x.dtype)
    return reduce_loss(by_sign(label, 1 - cosine, at_least(excess, 0)), reduction).astype(dtype)


@nn_op
def npair_loss(anchor: Array, positive: Array, labels: Array, l2_reg: Scalar = 0.002) -> Array:
    """The cross-entropy of ``anchor @ positive.T``, with equal labels as the targets.

    ``l2_reg / 4`` times the mean squared norm of each of the two sets of embeddings is added.

    >>> F.npair_loss(jnp.ones((1, 2)), jnp.ones((1, 2)), jnp.array([7]), l2_reg=0.5).tolist()
    0.5
    """
    require_rank(anchor, "anchor", 2)
    require_shape(positive, "positive", anchor.shape, "that of anchor")
    require(
        labels.size == anchor.shape[0],
        "labels",
        f"hold {anchor.shape[0]} values",
        list(labels.shape),
    )
    dtype, (x, y) = real_operands(anchor=anchor, positive=positive)
    same = (labels.reshape(x.shape[0], 1) == labels.ravel()).astype(x.dtype)
    losses = soft_losses(wide_matmul(x, y.T, x.dtype), same / same.sum(1, keepdims=True), 1)
    penalty = (x * x + y * y).sum(1).mean() * as_scalar(l2_reg, "l2_reg", x.dtype) / 4
    return (losses.mean() + penalty).astype(dtype)


def _check_distances(a: Arguments) -> None:
    refuse_negative(a.margin, "margin")
    for distance in (a.near, a.far, a.swapped):
        refuse_values(distance, "distance_function", "not give negative values", lambda x: x < 0)


def _triplet_hinge(
    near: Array, far: Array, swapped: Array | None, margin: Scalar, reduction: str
) -> Array:
    dtype, (near, far, swapped) = elementwise_operands(near=near, far=far, swapped=swapped)
    far = far if swapped is None else jnp.minimum(far, swapped)
    losses = at_least(near - far + as_scalar(margin, "margin", near.dtype), 0)
    return reduce_loss(losses, reduction).astype(dtype)


_triplet_hinge_in_any_mode = entry_point(Op(_triplet_hinge, check=_check_distances))


def _distances(
    distance: Callable[[Any, Any], Any], anchor: Any, positive: Any, negative: Any, swap: bool
) -> tuple[Any, Any, Any]:
    swapped = distance(positive, negative) if swap else None
    return distance(anchor, positive), distance(anchor, negative), swapped


@nn_op(check=lambda a: refuse_negative(a.margin, "margin"))
def triplet_margin_loss(
    input: Array,
    positive: Array,
    negative: Array,
    margin: Scalar = 1.0,
    p: float = 2,
    epsilon: Scalar = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Array:
    """``max(0, d(input, positive) - d(input, negative) + margin)``.

    ``d(x, y)`` is the ``p``-norm of ``x - y + epsilon`` over the last axis. With ``swap``, the
    negative's distance is to the nearer of ``input`` and ``positive``.

    >>> x = jnp.zeros((1, 2))
    >>> F.triplet_margin_loss(x, x + 2, x + 1, p=1, epsilon=0.0).tolist()
    3.0
    """
    require_shape(positive, "positive", input.shape, "that of input")
    require_shape(negative, "negative", input.shape, "that of input")
    dtype, (x, y, z) = real_operands(input=input, positive=positive, negative=negative)
    distance = functools.partial(pairwise_distance, p=p, epsilon=epsilon)
    return _triplet_hinge(*_distances(distance, x, y, z, swap), margin, reduction).astype(dtype)


# Not an op: the caller's function may hold parameters, and works on what the caller passed.
@publish("nn.functional.triplet_margin_with_distance_loss")
def triplet_margin_with_distance_loss(
    input: Any,
    positive: Any,
    negative: Any,
    distance_function: Callable[[Any, Any], Any] | None = None,
    margin: Scalar = 1.0,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Any:
    """``triplet_margin_loss`` under any ``distance_function(x, y)``, by default the Euclidean.

    >>> x = jnp.zeros(2)
    >>> F.triplet_margin_with_distance_loss(x, x + 2, x + 1, lambda a, b: abs(a - b)).tolist()
    2.0
    """
    with blaming("triplet_margin_with_distance_loss"):
        if distance_function is None:
            return triplet_margin_loss(
                input, positive, negative, margin, swap=swap, reduction=reduction
            )
        require(callable(distance_function), "distance_function", "be callable", distance_function)
        distances = _distances(distance_function, input, positive, negative, swap)
        return _triplet_hinge_in_any_mode(*distances, margin, reduction)
