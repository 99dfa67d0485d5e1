"""Recurrent networks as functions of their weights."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops.core import ArrayTree, Key, Scalar, nn_op
from jaxops.core.checks import (
    as_list,
    as_scalar,
    require,
    require_choice,
    require_float,
    require_integer,
    require_rank,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.core.meshes import varying_like
from jaxops.core.promotion import inexact_dtype, widen
from jaxops.errors import ArgumentTypeError
from jaxops.ops.dropout import check_rate, drop, drops_anything
from jaxops.ops.products import wide_matmul

State: TypeAlias = tuple[Array, ...]
"""The hidden state, then for an LSTM the cell state."""
Weights: TypeAlias = dict[str, Array]
"""One direction of one layer, by kind: ``weight_ih``, ``bias_hh`` and so on."""

_KIND = r"(?P<kind>weight_(?:ih|hh|ho)|bias_(?:ih|hh))"
_FLAT_NAME = re.compile(_KIND + r"_l(?P<layer>\d+)(?P<reverse>_reverse)?")
_NESTED_NAME = re.compile(r"(?P<layer>\d+)\.cell(?:_fw|(?P<reverse>_bw))?\." + _KIND)


class _Cell(NamedTuple):
    update: Callable[[Array, Array, State], State]  # of the input's and the state's projections
    gates: int
    states: int = 1


def _lstm_update(from_input: Array, from_state: Array, state: State) -> State:
    admit, keep, candidate, expose = jnp.split(from_input + from_state, 4, 1)
    cell = lax.logistic(keep) * state[1] + lax.logistic(admit) * jnp.tanh(candidate)
    return lax.logistic(expose) * jnp.tanh(cell), cell


def _gru_update(from_input: Array, from_state: Array, state: State) -> State:
    x, h = jnp.split(from_input, 3, 1), jnp.split(from_state, 3, 1)
    reset, keep = lax.logistic(x[0] + h[0]), lax.logistic(x[1] + h[1])
    candidate = jnp.tanh(x[2] + reset * h[2])
    return (candidate + keep * (state[0] - candidate),)


def _by_layer(weights: Any) -> list[list[Weights]]:
    """The weights of each direction of each layer."""
    if not isinstance(weights, Mapping) or not all(isinstance(name, str) for name in weights):
        raise ArgumentTypeError(
            f"weights must be a dict of names, received {type(weights).__name__}"
        )
    # Paddle's state_dict has every array under both names, and misplaces the flat ones of an LSTM
    # with a projection.
    nested = [match for name in weights if (match := _NESTED_NAME.fullmatch(name))]
    flat = [match for name in weights if (match := _FLAT_NAME.fullmatch(name))]
    unknown = sorted(weights.keys() - {match.string for match in nested + flat})
    require(weights and not unknown, "weights", "have names like 'weight_ih_l0'", unknown)
    cells: dict[tuple[int, bool], Weights] = {}
    for match in nested or flat:
        place = int(match["layer"]), bool(match["reverse"])
        cells.setdefault(place, {})[match["kind"]] = weights[match.string]
    directions = (False, True) if any(reverse for _, reverse in cells) else (False,)
    return [[cells.get((i, r), {}) for r in directions] for i in range(max(cells)[0] + 1)]


def _state_sizes(cell: _Cell, layers: list[list[Weights]], features: int) -> tuple[int, ...]:
    """Check the weights' shapes, and return the size of each part of the state."""
    first = layers[0][0].get("weight_hh")
    if first is None or first.ndim != 2:
        received = None if first is None else list(first.shape)
        raise ArgumentTypeError(f"weights must have a matrix 'weight_hh_l0', received {received}")
    hidden = len(first) // cell.gates
    projects = cell.states == 2 and "weight_ho" in layers[0][0]
    rows, output = cell.gates * hidden, first.shape[1] if projects else hidden
    for i, layer in enumerate(layers):
        needed = {"weight_ih": [rows, features], "weight_hh": [rows, output]}
        needed |= {"weight_ho": [hidden, output]} if projects else {}
        shapes = needed | {"bias_ih": [rows], "bias_hh": [rows]}
        for weights, suffix in zip(layer, (f"_l{i}", f"_l{i}_reverse"), strict=False):
            for kind in needed | weights:
                argument = f"weights['{kind}{suffix}']"
                require(kind in weights, argument, "be given", "nothing")
                require(kind in shapes, argument, "be absent: this network has none", "an array")
                why = f"{cell.gates} gates of size {hidden}"
                require_shape(weights[kind], argument, shapes[kind], why)
        features = output * len(layer)
    return (output, hidden)[: cell.states]


def _affine(x: Array, weight: Array, bias: Array | None) -> Array:
    product = wide_matmul(x, weight, x.dtype)
    return product if bias is None else product + bias


def _sweep(
    cell: _Cell, weights: Weights, x: Array, start: State, running: Array | None, reverse: bool
) -> tuple[State, Array]:
    """Run one direction of one layer over ``[time, batch, features]``."""
    recurrent = weights["weight_hh"].T

    def step(state: State, now: tuple[Array, Array | None]) -> tuple[State, Array]:
        from_input, running = now
        new = cell.update(from_input, _affine(state[0], recurrent, weights.get("bias_hh")), state)
        if "weight_ho" in weights:
            new = (_affine(new[0], weights["weight_ho"], None), *new[1:])
        if running is None:
            return new, new[0]
        kept = tuple(jnp.where(running, a, b) for a, b in zip(new, state, strict=True))
        return kept, jnp.where(running, new[0], 0)

    projected = _affine(x, weights["weight_ih"].T, weights.get("bias_ih"))
    start = varying_like(start, projected, running, weights)
    return lax.scan(step, start, (projected, running), reverse=reverse)


def _run(
    cell: _Cell, inputs: Array, weights: Any, initial: list[Array] | None, lengths: Array | None,
    time_major: bool, dropout: Scalar, key: Array | None,
) -> tuple[Array, State]:  # fmt: skip
    require_float(inputs=inputs)
    require_rank(inputs, "inputs", 3)
    dtype = inexact_dtype(inputs, *jax.tree.leaves((weights, initial)))
    x, weights, initial = jax.tree.map(lambda x: widen(x, dtype), (inputs, weights, initial))
    x = x if time_major else x.swapaxes(0, 1)
    (steps, batch, features), layers = x.shape, _by_layer(weights)
    shapes = [
        (len(layers) * len(layers[0]), batch, n) for n in _state_sizes(cell, layers, features)
    ]
    initial = initial or [jnp.zeros(shape, x.dtype) for shape in shapes]
    require(
        len(initial) == len(shapes), "initial_states", f"hold {len(shapes)} arrays", len(initial)
    )
    for state, shape in zip(initial, shapes, strict=True):
        require_shape(state, "initial_states", shape, "layers * directions, batch, size")
    running, valid = None, None
    if lengths is not None:
        require_integer(sequence_length=lengths)
        require_shape(lengths, "sequence_length", [batch], "one for each sample")
        lengths, valid = in_range(lengths[:, None], "sequence_length", 0, steps + 1)
        running = (jnp.arange(steps)[:, None, None] < lengths) | ~valid
        x = poison(jnp.where(running, x, 0), valid)  # the padding may hold anything, even NaN
    finals: list[State] = []
    for i, layer in enumerate(layers):
        if i and key is not None:
            x = drop(x, as_scalar(dropout, "dropout", x.dtype), jax.random.fold_in(key, i), x.shape)
        outputs = []
        for direction, own in enumerate(layer):
            start = tuple(state[len(finals)] for state in initial)
            final, output = _sweep(cell, own, x, start, running, reverse=direction == 1)
            finals.append(final)
            outputs.append(output)
        x = jnp.concatenate(outputs, 2)
    states = tuple(jnp.stack(part).astype(dtype) for part in zip(*finals, strict=True))
    return (x if time_major else x.swapaxes(0, 1)).astype(dtype), states


def _check(a: Arguments) -> None:
    check_rate(a.dropout, "dropout")
    if len(shape := getattr(a.inputs, "shape", ())) == 3:
        steps = shape[0 if a.time_major else 1]
        require_in_range(a.sequence_length, "sequence_length", 0, steps + 1)


def _draws(a: Arguments) -> bool:
    return drops_anything(a.dropout, a.training)


@nn_op(check=_check, draws=_draws)
def lstm(
    inputs: Array,
    weights: ArrayTree,
    initial_states: ArrayTree | None = None,
    sequence_length: Array | None = None,
    time_major: bool = False,
    dropout: Scalar = 0.0,
    training: bool = True,
    *,
    key: Key | None = None,
) -> tuple[Array, State]:
    """What ``paddle.nn.LSTM`` computes: the outputs, and the final states ``(h, c)``.

    ``inputs`` is ``[batch, time, features]``, or with ``time_major`` ``[time, batch, features]``.
    States are ``[layers * directions, batch, size]``, and start as zeros by default. Beyond its
    ``sequence_length`` a sample's outputs are 0 and its state rests. ``dropout`` acts between
    layers.

    ``weights`` is a dict, whose names give the layers and directions. Layer 0 has ``weight_ih_l0``
    ``[4 * hidden, features]``, ``weight_hh_l0`` ``[4 * hidden, size of h]``, and optionally
    ``bias_ih_l0`` and ``bias_hh_l0`` ``[4 * hidden]`` and a projection ``weight_ho_l0``
    ``[hidden, size of h]``. A backward direction's names end in ``_reverse``. The arrays of a
    Paddle layer's ``state_dict()`` serve as they are: its names like ``0.cell.weight_ih`` are read
    in place of the others.

    With the gates in the order ``i, f, g, o``, a step is
    ``c = sigmoid(f) * c + sigmoid(i) * tanh(g)`` and ``h = sigmoid(o) * tanh(c)``.

    >>> weights = {"weight_ih_l0": jnp.ones((12, 2)), "weight_hh_l0": jnp.ones((12, 3))}
    >>> outputs, (h, c) = F.lstm(jnp.ones((4, 5, 2)), weights)
    >>> outputs.shape, h.shape
    ((4, 5, 3), (1, 4, 3))
    """
    initial = None if initial_states is None else as_list(initial_states, "initial_states")
    return _run(
        _Cell(_lstm_update, gates=4, states=2), inputs, weights, initial, sequence_length,
        time_major, dropout, key if training else None,
    )  # fmt: skip


@nn_op(check=_check, draws=_draws)
def gru(
    inputs: Array,
    weights: ArrayTree,
    initial_states: Array | None = None,
    sequence_length: Array | None = None,
    time_major: bool = False,
    dropout: Scalar = 0.0,
    training: bool = True,
    *,
    key: Key | None = None,
) -> tuple[Array, Array]:
    """What ``paddle.nn.GRU`` computes: the outputs and the final state. Arguments as for ``lstm``.

    The projections of the input and of the state each have the parts ``r, z, c``. A step is
    ``c = tanh(c_input + sigmoid(r) * c_state)`` and ``h = c + sigmoid(z) * (h - c)``.

    >>> weights = {"weight_ih_l0": jnp.zeros((3, 1)), "weight_hh_l0": jnp.zeros((3, 1))}
    >>> F.gru(jnp.ones((1, 2, 1)), weights, jnp.ones((1, 1, 1)))[0].tolist()
    [[[0.5], [0.25]]]
    """
    initial = None if initial_states is None else [initial_states]
    outputs, (final,) = _run(
        _Cell(_gru_update, gates=3), inputs, weights, initial, sequence_length,
        time_major, dropout, key if training else None,
    )  # fmt: skip
    return outputs, final


@nn_op(check=_check, draws=_draws)
def simple_rnn(
    inputs: Array,
    weights: ArrayTree,
    initial_states: Array | None = None,
    sequence_length: Array | None = None,
    time_major: bool = False,
    dropout: Scalar = 0.0,
    training: bool = True,
    activation: str = "tanh",
    *,
    key: Key | None = None,
) -> tuple[Array, Array]:
    """What ``paddle.nn.SimpleRNN`` computes: the outputs and the final state.

    A step is ``h = activation(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)``, with
    ``"tanh"`` or ``"relu"``. The other arguments are as for ``lstm``.

    >>> weights = {"weight_ih_l0": jnp.ones((1, 1)), "weight_hh_l0": jnp.full((1, 1), 2.0)}
    >>> F.simple_rnn(jnp.ones((1, 3, 1)), weights, activation="relu")[0].tolist()
    [[[1.0], [3.0], [7.0]]]
    """
    require_choice(activation, "activation", "tanh", "relu")
    squash = jnp.tanh if activation == "tanh" else jax.nn.relu
    initial = None if initial_states is None else [initial_states]
    outputs, (final,) = _run(
        _Cell(lambda x, h, _: (squash(x + h),), gates=1), inputs, weights, initial, sequence_length,
        time_major, dropout, key if training else None,
    )  # fmt: skip
    return outputs, final
