"""Losses that sum over every alignment of a label sequence to frames: CTC and RNN-T."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops.core import Scalar, nn_op
from jaxops.core.checks import (
    as_int,
    as_scalar,
    require,
    require_float,
    require_integer,
    require_rank,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.core.meshes import varying_like
from jaxops.core.promotion import widen
from jaxops.core.staging import concrete
from jaxops.ops.loss.common import log_normaliser, reduce_loss
from jaxops.ops.numerics import scale_gradient
from jaxops.ops.value_checks import (
    refuse_values,
)


def _gap(a: Array, b: Array) -> Array:
    return jnp.where((a == -jnp.inf) & (b == -jnp.inf), 0, a - b)


@jax.custom_jvp
def _log_add(a: Array, b: Array) -> Array:
    """``logaddexp``, whose derivatives stay finite when both events are impossible."""
    return jnp.maximum(a, b) + jnp.log1p(jnp.exp(-jnp.abs(_gap(a, b))))


@_log_add.defjvp
def _log_add_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    share, (da, db) = lax.logistic(_gap(*primals)), tangents
    return _log_add(*primals), share * da + (1 - share) * db


def _advanced(log_p: Array) -> Array:
    """Move every state one label on. Nothing moves into the first."""
    return jnp.pad(log_p, ((0, 0), (1, 0)), constant_values=-jnp.inf)


def _at_start(batch: int, states: int, like: Array) -> Array:
    return jnp.full((batch, states), -jnp.inf, like.dtype).at[:, 0].set(0)


def _losses(final: Array, label_lengths: Array) -> Array:
    """The loss of ending after the last label. Where no alignment does, it has no gradient."""
    log_p = jnp.take_along_axis(final, label_lengths[:, None], 1)[:, 0]
    return jnp.where(log_p == -jnp.inf, jnp.inf, -log_p)


def _check_batch(a: Arguments, labels: Any, argument: str, frames: int, classes: int) -> Any:
    """Check the concrete lengths and labels, and return the labels that are not padding."""
    ids, lengths = concrete(labels), concrete(a.label_lengths)
    require_in_range(a.input_lengths, "input_lengths", 0, frames + 1)
    if ids is None or lengths is None or ids.ndim != 2 or lengths.shape != ids.shape[:1]:
        return None
    require_in_range(lengths, "label_lengths", 0, ids.shape[1] + 1)
    used = ids[np.arange(ids.shape[1]) < lengths[:, None]]
    require_in_range(used, argument, 0, classes)
    return used


def _safe_batch(
    labels: Array, argument: str, input_lengths: Array, label_lengths: Array, blank: int,
    *, batch: int, frames: int, classes: int,
) -> tuple[Array, Array, Array, Array]:  # fmt: skip
    """Labels and lengths that are safe to gather with, and the samples in which all were valid."""
    require_integer(**{argument: labels}, input_lengths=input_lengths, label_lengths=label_lengths)
    require_rank(labels, argument, 2)
    require_shape(labels, argument, [batch, labels.shape[1]], "one row for each sample")
    require_shape(input_lengths, "input_lengths", [batch], "one for each sample")
    require_shape(label_lengths, "label_lengths", [batch], "one for each sample")
    require(0 <= as_int(blank, "blank") < classes, "blank", f"be in [0, {classes})", blank)
    input_lengths, fits_input = in_range(input_lengths, "input_lengths", 0, frames + 1)
    label_lengths, fits_labels = in_range(label_lengths, "label_lengths", 0, labels.shape[1] + 1)
    is_used = jnp.arange(labels.shape[1]) < label_lengths[:, None]
    ids, is_class = in_range(jnp.where(is_used, labels, 0), argument, 0, classes)
    return ids, input_lengths, label_lengths, fits_input & fits_labels & is_class.all(1)


def _ctc_forward(stay: Array, emit: Array, ids: Array, running: Array) -> Array:
    """The log-probability of each number of labels having been written when a sample ends.

    ``stay`` is ``[frames, batch, 1]`` for the blank, and ``emit`` is ``[frames, batch, labels]``.
    """
    repeats = ids == jnp.roll(ids, 1, axis=1)

    def step(state: tuple[Array, Array], frame: tuple[Array, ...]) -> tuple[Any, None]:
        (on_blank, on_label), (stay, emit, running) = state, frame
        written = _log_add(on_blank, _advanced(on_label))
        # A repeated label can only be entered from the blank between the two.
        entering = jnp.where(repeats, on_blank[:, :-1], written[:, :-1])
        return (
            jnp.where(running, written + stay, on_blank),
            jnp.where(running, _log_add(on_label, entering) + emit, on_label),
        ), None

    batch, labels = ids.shape
    start = _at_start(batch, labels + 1, emit), jnp.full(ids.shape, -jnp.inf, emit.dtype)
    (on_blank, on_label), _ = lax.scan(
        step, varying_like(start, emit, running), (stay, emit, running)
    )
    return _log_add(on_blank, _advanced(on_label))


def _check_ctc(a: Arguments) -> None:
    if len(shape := np.shape(a.log_probs)) == 3:
        used = _check_batch(a, a.labels, "labels", shape[0], shape[2])
        refuse_values(
            used, "labels", "not hold the blank", lambda ids: ids == as_int(a.blank, "blank")
        )


@nn_op(check=_check_ctc)
def ctc_loss(
    log_probs: Array,
    labels: Array,
    input_lengths: Array,
    label_lengths: Array,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Array:
    """Connectionist temporal classification: ``-log P(labels)`` summed over alignments.

    ``log_probs`` is ``[frames, batch, classes]`` and goes through a softmax, so logits serve too.
    ``labels`` is ``[batch, longest]``. The mean first divides each loss by its number of labels.
    ``norm_by_times`` divides a sample's gradient, but not its loss, by its number of frames. Labels
    that cannot fit their frames cost infinity, or 0 with ``zero_infinity``, and have no gradient.

    >>> one, two = jnp.array([1]), jnp.array([2])
    >>> jnp.exp(-F.ctc_loss(jnp.zeros((2, 1, 2)), one[None], two, one)).round(4).tolist()
    0.75
    """
    require_float(log_probs=log_probs)
    require_rank(log_probs, "log_probs", 3)
    frames, batch, classes = log_probs.shape
    ids, input_lengths, label_lengths, valid = _safe_batch(
        labels, "labels", input_lengths, label_lengths, blank,
        batch=batch, frames=frames, classes=classes,
    )  # fmt: skip
    valid &= ((ids != blank) | (jnp.arange(ids.shape[1]) >= label_lengths[:, None])).all(1)
    running = (jnp.arange(frames)[:, None] < input_lengths)[..., None]
    wanted = jnp.pad(ids, ((0, 0), (1, 0)), constant_values=blank)[None]
    picked = jnp.take_along_axis(log_probs, wanted, 2, mode="promise_in_bounds")
    picked, scores = (widen(x, x.dtype) for x in (picked, log_probs))
    log_p = poison(log_normaliser(scores, 2, running)(picked), valid[:, None])
    losses = _losses(_ctc_forward(log_p[..., :1], log_p[..., 1:], ids, running), label_lengths)
    if zero_infinity:
        losses = jnp.where(losses == jnp.inf, 0, losses)
    if norm_by_times:
        losses = scale_gradient(losses, 1 / jnp.maximum(input_lengths, 1).astype(losses.dtype))
    if reduction == "mean":
        losses = losses / jnp.maximum(label_lengths, 1).astype(losses.dtype)
    return reduce_loss(poison(losses, valid), reduction).astype(log_probs.dtype)


def _by_diagonal(lattice: Array, diagonals: int) -> Array:
    """``[batch, t, u]`` as ``[t + u, batch, u]``. Positions off the lattice are impossible."""
    batch, frames, width = lattice.shape
    # Rows that are one longer than they are read each start one further to the right.
    padding = ((0, 0), (0, 0), (0, diagonals + 1 - frames))
    rows = jnp.pad(lattice.mT, padding, constant_values=-jnp.inf)
    skewed = rows.reshape(batch, width * (diagonals + 1))[:, : width * diagonals]
    return skewed.reshape(batch, width, diagonals).transpose(2, 0, 1)


def _rnnt_forward(stay: Array, emit: Array, steps: Array) -> Array:
    """The log-probability of each number of labels after each sample's number of ``steps``.

    The nodes of a diagonal depend only on the one before, so the scan takes a diagonal at a time.
    """
    batch, frames, width = stay.shape
    diagonals = frames + width - 1

    def step(log_p: Array, diagonal: tuple[Array, ...]) -> tuple[Array, None]:
        stay, emit, running = diagonal
        moved = _log_add(log_p + stay, _advanced(log_p[:, :-1] + emit))
        return jnp.where(running, moved, log_p), None

    running = (jnp.arange(diagonals)[:, None] < steps)[..., None]
    moves = _by_diagonal(stay, diagonals), _by_diagonal(emit, diagonals), running
    return lax.scan(step, varying_like(_at_start(batch, width, stay), moves), moves)[0]


def _check_rnnt(a: Arguments) -> None:
    if len(shape := np.shape(a.input)) == 4:
        require_in_range(a.label_lengths, "label_lengths", 0, shape[2])
        _check_batch(a, a.label, "label", shape[1], shape[3])


@nn_op(check=_check_rnnt)
def rnnt_loss(
    input: Array,
    label: Array,
    input_lengths: Array,
    label_lengths: Array,
    blank: int = 0,
    fastemit_lambda: Scalar = 0.001,
    reduction: str = "mean",
) -> Array:
    """The RNN transducer's loss: ``-log P(label)`` summed over alignments.

    ``input`` holds log-probabilities ``[batch, frames, longest + 1, classes]``, which are not
    normalised here: apply ``log_softmax`` first. ``label`` is ``[batch, longest]``. FastEmit scales
    the gradient of each label's emission by ``1 + fastemit_lambda`` and leaves the loss as it is.

    >>> one = jnp.array([1])
    >>> F.rnnt_loss(jnp.full((1, 1, 2, 2), -1.5), one[None], one, one).tolist()
    3.0
    """
    require_float(input=input)
    require_rank(input, "input", 4)
    require_rank(label, "label", 2)
    batch, frames, width, classes = input.shape
    fits = 0 < width <= label.shape[1] + 1
    require(fits, "input", f"have 1 to {label.shape[1] + 1} label positions", width)
    ids, input_lengths, label_lengths, valid = _safe_batch(
        label[:, : width - 1], "label", input_lengths, label_lengths, blank,
        batch=batch, frames=frames, classes=classes,
    )  # fmt: skip
    emit = jnp.take_along_axis(input[:, :, :-1], ids[:, None, :, None], 3, mode="promise_in_bounds")
    stay, emit = (widen(x, input.dtype) for x in (input[..., blank], emit[..., 0]))
    emit = scale_gradient(emit, 1 + as_scalar(fastemit_lambda, "fastemit_lambda", emit.dtype))
    in_time = jnp.arange(frames)[:, None] < input_lengths[:, None, None]
    remaining = label_lengths[:, None, None] - jnp.arange(width)
    final = _rnnt_forward(
        jnp.where(in_time & (remaining >= 0), stay, -jnp.inf),
        jnp.where(in_time & (remaining[..., :-1] > 0), emit, -jnp.inf),
        input_lengths + label_lengths,
    )
    return reduce_loss(poison(_losses(final, label_lengths), valid), reduction).astype(input.dtype)
