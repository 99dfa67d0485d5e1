"""Hinge losses on scores."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops.core import Scalar, nn_op
from jaxops.core.checks import as_scalar, require, require_integer, require_rank, require_shape
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.core.meshes import varying_like
from jaxops.core.promotion import inexact_dtype
from jaxops.ops.loss.common import (
    at_least,
    elementwise_operands,
    real_operands,
    reduce_loss,
)
from jaxops.ops.loss.labels import Targets, check_ids, class_axis
from jaxops.ops.powers import power


@nn_op
def margin_ranking_loss(
    input: Array, other: Array, label: Array, margin: Scalar = 0.0, reduction: str = "mean"
) -> Array:
    """``relu(margin - label * (input - other))``. A label of 1 ranks ``input`` first, -1 last.

    >>> F.margin_ranking_loss(jnp.ones(2), jnp.full(2, 3.0), jnp.array([1, -1]), 0.5).tolist()
    1.25
    """
    dtype, (x, y, sign) = elementwise_operands(input=input, other=other, label=label)
    losses = jax.nn.relu((y - x) * sign + as_scalar(margin, "margin", x.dtype))
    return reduce_loss(losses, reduction).astype(dtype)


def by_sign(label: Array, if_similar: Array, if_different: Array) -> Array:
    """One loss where the label is 1, another where it is -1, and none for any other label."""
    return jnp.where(label == 1, if_similar, jnp.where(label == -1, if_different, 0))


@nn_op
def hinge_embedding_loss(
    input: Array, label: Array, margin: Scalar = 1.0, reduction: str = "mean"
) -> Array:
    """``input`` where the label is 1, and ``relu(margin - input)`` where it is -1.

    >>> F.hinge_embedding_loss(jnp.full(2, 0.25), jnp.array([1, -1]), reduction="none").tolist()
    [0.25, 0.75]
    """
    _, (x, sign) = elementwise_operands(input=input, label=label)
    losses = by_sign(sign, x, jax.nn.relu(as_scalar(margin, "margin", x.dtype) - x))
    return reduce_loss(losses, reduction).astype(inexact_dtype(input))


@nn_op(check=lambda a: check_ids(a.label, a.input))
def multi_margin_loss(
    input: Array,
    label: Array,
    p: float = 1,
    margin: Scalar = 1.0,
    weight: Array | None = None,
    reduction: str = "mean",
) -> Array:
    """``weight[label] * max(0, margin - input[label] + input[i]) ** p`` summed over the others.

    ``input`` is ``[batch, classes]``. Each sample's sum is divided by the number of classes.

    >>> F.multi_margin_loss(jnp.array([[1.0, 3.0]]), jnp.array([0])).tolist()
    1.5
    """
    require_rank(input, "input", 1, 2)
    require(isinstance(p, int | float) and p > 0, "p", "be positive", p)
    dtype, (x, weight) = real_operands(input=input, weight=weight)
    targets = Targets(label, x, class_axis(x, "input", -1))
    excess = as_scalar(margin, "margin", x.dtype) - targets.pick(x) + x
    hinges = power(at_least(jnp.where(targets.one_hot(), 0, excess), 0), p)
    losses = hinges.mean(-1, keepdims=True) * targets.weights(weight, x.dtype)
    return reduce_loss(poison(losses, targets.valid).squeeze(-1), reduction).astype(dtype)


def _pairwise_hinges(x: Array, ids: Array, counts: Array) -> tuple[Array, Array]:
    """Each row's total hinge and its gradient, in one pass over the classes for each target."""
    rows, classes = jnp.arange(len(x))[:, None], jnp.arange(x.shape[1])
    listed = jnp.arange(ids.shape[1]) < counts[:, None]
    is_target = jnp.zeros(x.shape, bool).at[rows, ids].max(listed)

    def add_target(slot: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        target = ids[:, slot, None]
        excess = 1 - x[rows, target] + x
        applies = (slot < counts)[:, None] & ~is_target
        slope = jnp.where(applies, (jnp.sign(excess) + 1) / 2, 0)
        slope = jnp.where(classes == target, -slope.sum(1, keepdims=True), slope)
        return sums[0] + jnp.where(applies, jnp.maximum(excess, 0), 0).sum(1), sums[1] + slope

    start = jnp.zeros(len(x), x.dtype), jnp.zeros_like(x)
    return lax.fori_loop(0, counts.max(), add_target, varying_like(start, x, ids, counts))


@jax.custom_jvp
def _total_hinge(x: Array, ids: Array, counts: Array) -> Array:
    return _pairwise_hinges(x, ids, counts)[0]


@_total_hinge.defjvp
def _total_hinge_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    # A loop of unknown length has no reverse mode. The slopes are piecewise constant.
    x, ids, counts = primals
    _, slopes = _pairwise_hinges(lax.stop_gradient(x), ids, counts)
    return _total_hinge(x, ids, counts), (slopes * tangents[0]).sum(1)


def _check_label_lists(a: Arguments) -> None:
    if shape := getattr(a.input, "shape", ()):
        require_in_range(a.label, "label", -1, shape[-1])


@nn_op(check=_check_label_lists)
def multi_label_margin_loss(input: Array, label: Array, reduction: str = "mean") -> Array:
    """``max(0, 1 - input[j] + input[i])`` summed over targets ``j`` and other classes ``i``.

    ``input`` is ``[batch, classes]``. Each row of ``label`` lists targets up to its first -1.
    Each sample's sum is divided by the number of classes.

    >>> F.multi_label_margin_loss(jnp.array([[1.0, 3.0]]), jnp.array([[0, -1]])).tolist()
    1.5
    """
    require_rank(input, "input", 2)
    require_rank(label, "label", 2)
    require_shape(label, "label", [len(input), label.shape[1]], "one row for each sample")
    require_integer(label=label)
    dtype, (x,) = real_operands(input=input)
    classes = x.shape[class_axis(x, "input", 1)]
    if not label.size:
        return reduce_loss(jnp.zeros(len(x), x.dtype), reduction).astype(dtype)
    ids, valid = in_range(label, "label", -1, classes)
    counts = jnp.where(label == -1, jnp.arange(label.shape[1]), label.shape[1]).min(1)
    losses = poison(_total_hinge(x, ids, counts) / classes, valid.all(1))
    return reduce_loss(losses, reduction).astype(dtype)
