"""Losses for yes-or-no targets."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops.core import Scalar, nn_op
from jaxops.core.checks import as_scalar, require, require_rank
from jaxops.core.definition import Arguments
from jaxops.core.fusion import afresh
from jaxops.core.indices import poison
from jaxops.core.promotion import inexact_dtype
from jaxops.ops.exponentials import log1p_unit, quick_exp
from jaxops.ops.loss.common import (
    elementwise_operands,
    finite_if_unweighted,
    logistic_losses,
    reduce_loss,
    weighted,
)
from jaxops.ops.partials import with_partials
from jaxops.ops.powers import power
from jaxops.ops.value_checks import (
    refuse_values,
)

_IGNORED_LABEL = -100
_LOG_FLOOR = -100.0
_VARIANCE_FLOOR = 1e-12


def _floored_logs(p: Array) -> tuple[Array, Array]:
    def floored(log: Array, at_floor: Array) -> Array:
        return jnp.where(at_floor, _LOG_FLOOR, jnp.maximum(log, _LOG_FLOOR))

    # The inner selects keep the derivatives finite at 0 and 1.
    return (
        floored(jnp.log(jnp.where(p == 0, 1, p)), p == 0),
        floored(jnp.log1p(-jnp.where(p == 1, 0, p)), p == 1),
    )


@jax.custom_jvp
def _probability_loss(p: Array, label: Array) -> Array:
    log_yes, log_no = _floored_logs(p)
    return (label - 1) * log_no - label * log_yes


_probability_loss.defjvps(
    # A saturated wrong answer has a capped loss, but must still be pushed back.
    lambda dp, _, p, label: dp * ((p - label) / jnp.maximum(p * (1 - p), _VARIANCE_FLOOR)),
    lambda dlabel, _, p, label: -dlabel * jnp.subtract(*_floored_logs(p)),
)


def _slope_in_logit(_: Array, logit: Array, yes: Array, no: Array) -> Array:
    logit = afresh(logit)
    decay = quick_exp(jnp.where(logit < 0, logit, -logit))
    return jnp.where(logit < 0, no * decay - yes, no - yes * decay) / (1 + decay)


@with_partials(
    _slope_in_logit,
    lambda _, logit, yes, no: finite_if_unweighted(yes, logistic_losses(logit)[0]),
    lambda _, logit, yes, no: finite_if_unweighted(no, logistic_losses(logit)[1]),
)
def _weighted_logistic_losses(logit: Array, yes: Array, no: Array) -> Array:
    """The two ``logistic_losses`` with these weights, from the one logarithm that they share."""
    shared = log1p_unit(quick_exp(-jnp.abs(logit)))
    return weighted(jnp.where(logit < 0, yes, no), jnp.abs(logit)) + (yes + no) * shared


def _logit_loss(logit: Array, label: Array, pos_weight: Array | None = None) -> Array:
    yes = label if pos_weight is None else label * pos_weight
    return jnp.where(label == _IGNORED_LABEL, 0, _weighted_logistic_losses(logit, yes, 1 - label))


def _scaled(losses: Array, weight: Array | None) -> Array:
    return losses if weight is None else weighted(weight, losses)


def _check_probabilities(a: Arguments) -> None:
    refuse_values(a.input, "input", "hold probabilities in [0, 1]", lambda p: (p < 0) | (p > 1))


@nn_op(check=_check_probabilities)
def binary_cross_entropy(
    input: Array, label: Array, weight: Array | None = None, reduction: str = "mean"
) -> Array:
    """``-weight * (label * log(input) + (1 - label) * log(1 - input))`` for probabilities.

    The logarithms stop at -100, and the gradient's denominator ``input * (1 - input)`` at 1e-12,
    so that both are finite at 0 and 1.

    >>> F.binary_cross_entropy(jnp.array([1.0, 0.0]), jnp.ones(2), reduction="sum").tolist()
    100.0
    """
    dtype, (p, y, w) = elementwise_operands(input=input, label=label, weight=weight)
    losses = poison(_probability_loss(*jnp.broadcast_arrays(p, y)), (p >= 0) & (p <= 1))
    return reduce_loss(_scaled(losses, w), reduction).astype(dtype)


@nn_op
def binary_cross_entropy_with_logits(
    logit: Array,
    label: Array,
    weight: Array | None = None,
    reduction: str = "mean",
    pos_weight: Array | None = None,
) -> Array:
    """``binary_cross_entropy`` of ``sigmoid(logit)``, exact for logits of any size.

    ``pos_weight`` scales the term of the positive class. A label of -100 costs nothing.

    >>> F.binary_cross_entropy_with_logits(jnp.array([-200.0, np.inf]), jnp.ones(2)).tolist()
    100.0
    """
    dtype, (x, y, w, positive) = elementwise_operands(
        logit=logit, label=label, weight=weight, pos_weight=pos_weight
    )
    return reduce_loss(_scaled(_logit_loss(x, y, positive), w), reduction).astype(dtype)


@nn_op
def log_loss(input: Array, label: Array, epsilon: Scalar = 1e-4) -> Array:
    """``-label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon)``, not reduced.

    >>> F.log_loss(jnp.array([[0.5]]), jnp.array([[1.0]]), epsilon=0.0).tolist()
    [[0.6931...]]
    """
    dtype, (p, y) = elementwise_operands(input=input, label=label)
    margin = as_scalar(epsilon, "epsilon", p.dtype)

    def term(weight: Array, chance: Array) -> Array:
        return weight * jnp.log(jnp.where((weight == 0) & (chance == 0), 1, chance))

    return (-term(y, p + margin) - term(1 - y, 1 - p + margin)).astype(dtype)


@nn_op
def sigmoid_focal_loss(
    logit: Array,
    label: Array,
    normalizer: Array | None = None,
    alpha: Scalar = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
) -> Array:
    """The logistic loss times ``(1 - p) ** gamma``, for the probability ``p`` given to the label.

    Positives weigh ``alpha`` and negatives ``1 - alpha``. The loss is divided by ``normalizer``.

    >>> F.sigmoid_focal_loss(jnp.array([-200.0, 200.0]), jnp.ones(2)).tolist()
    50.0
    """
    require(isinstance(gamma, int | float) and gamma >= 0, "gamma", "be at least 0", gamma)
    if normalizer is not None:
        require_rank(normalizer, "normalizer", 0, 1)
    dtype, (x, y, count) = elementwise_operands(logit=logit, label=label, normalizer=normalizer)
    share = as_scalar(alpha, "alpha", x.dtype)
    miss = y * lax.logistic(-x) + (1 - y) * lax.logistic(x)
    losses = (share * y + (1 - share) * (1 - y)) * power(miss, gamma) * _logit_loss(x, y)
    return reduce_loss(losses if count is None else losses / count, reduction).astype(dtype)


@nn_op
def soft_margin_loss(input: Array, label: Array, reduction: str = "mean") -> Array:
    """``log(1 + exp(-label * input))`` for labels of 1 and -1, in the dtype of ``input``.

    >>> F.soft_margin_loss(jnp.array([1000.0, 1000.0]), jnp.array([1, -1]), "none").tolist()
    [0.0, 1000.0]
    """
    _, (x, y) = elementwise_operands(input=input, label=label)
    return reduce_loss(logistic_losses(x * y)[0], reduction).astype(inexact_dtype(input))


@nn_op
def multi_label_soft_margin_loss(
    input: Array, label: Array, weight: Array | None = None, reduction: str = "mean"
) -> Array:
    """The logistic loss of each class, times ``weight``, averaged over the last axis.

    >>> x, label = jnp.array([[-200.0, -200.0]]), jnp.array([[1, 0]])
    >>> F.multi_label_soft_margin_loss(x, label, reduction="none").tolist()
    [100.0]
    """
    dtype, (x, y, w) = elementwise_operands(input=input, label=label, weight=weight)
    losses = jnp.atleast_1d(_scaled(_logit_loss(x, y), w))
    return reduce_loss(losses.mean(-1), reduction).astype(dtype)
