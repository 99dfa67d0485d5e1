"""Appending a whole training step to a Program."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops.core import ArrayTree, autocast, registry
from jaxops.core.attributes import items_of
from jaxops.core.checks import require
from jaxops.core.staging import recording
from jaxops.errors import ArgumentTypeError, blaming
from jaxops.ops import optimizers
from jaxops.ops.optimizers.clipping import require_clip
from jaxops.ops.optimizers.trees import MASTER, leaf_name, per_leaf
from jaxops.static.backward import append_backward
from jaxops.static.guards import program_guard
from jaxops.static.operation import internal_op
from jaxops.static.parameters import create_global_var
from jaxops.static.program import Program
from jaxops.static.variable import Variable


class Minimized(NamedTuple):
    """The Variables that ``minimize`` added, to fetch."""

    params_grads: list[tuple[Variable, Variable]]
    """Each parameter with its gradient, unscaled and clipped."""
    state: dict[str, Any]
    """The optimizer's accumulators, each by its parameter's name."""
    scaler: Any
    """The ``GradScaler``, if there was one, with Variables for its scale and counts."""


@internal_op("optimizer.state", differentiable=False)
def current_masters(params: ArrayTree, masters: ArrayTree) -> ArrayTree:
    """A master that does not round to its parameter is stale: that was initialised or loaded."""

    def current(param: Array, master: Array | None) -> Array | None:
        if master is None:
            return None
        return jnp.where(master.astype(param.dtype) == param, master, param.astype(master.dtype))

    return jax.tree.map(current, params, masters)


def _as_optimizer(optimizer: Any) -> Callable[..., Any]:
    known = {n: f for n, f in registry.published("optimizer").items() if "state" in _takes(f)}
    found = known.get(optimizer) if isinstance(optimizer, str) else optimizer
    is_known = any(found is function for function in known.values())
    require(is_known, "optimizer", f"be one of {sorted(known)}, or that op", f"{optimizer!r:.60}")
    assert found is not None
    return found


def _takes(function: Any) -> Iterable[str]:
    return function.op.parameters if hasattr(function, "op") else ()


def _without_functions(optimizer: Any, params: dict[str, Variable], options: Any) -> dict[str, Any]:
    """A Program cannot save a function, so ask each one now about every parameter."""
    options = dict(options)

    def scale(option: str, factor: Callable[[Variable], Any]) -> None:
        values = per_leaf(options.get(option, optimizer.op.defaults[option]), option, params)
        options[option] = {name: values[name] * float(factor(p)) for name, p in params.items()}

    if "lr_ratio" in _takes(optimizer):
        if ratio := options.pop("lr_ratio", None):
            scale("learning_rate", ratio)
        if decays := options.pop("apply_decay_param_fun", None):
            scale("weight_decay", lambda p: bool(decays(p.name)))
    excluding = "exclude_from_weight_decay_fn"
    if excluding in _takes(optimizer) and (excludes := options.pop(excluding, None)):
        scale("lamb_weight_decay", lambda p: not excludes(p))
    return options


def _persistent(first: Any, shape: Sequence[int], stem: str, taken: Iterable[str]) -> Variable:
    """State filled with ``first``. Its name depends only on what the Program holds so far."""
    names = itertools.chain([stem], (f"{stem}_{i}" for i in itertools.count(1)))
    name = next(name for name in names if name not in taken)
    return create_global_var(shape, first.item(), first.dtype, persistable=True, name=name)


def _create_state(optimizer: Any, params: dict[str, Variable], options: Any) -> dict[str, Any]:
    known = {name: value for name, value in options.items() if not items_of(value, Variable)}
    start = options.get("initial_accumulator_value")
    require(not isinstance(start, Variable), "initial_accumulator_value", "be a number", start)
    with recording(None), jax.enable_x64(True):
        elements = {name: np.zeros((), p.dtype) for name, p in params.items()}
        first = optimizers.init(optimizer, elements, **known)
    anchor = next(iter(params.values()))

    def create(path: Any, value: Array) -> Variable:
        slot, *place = (key.key for key in path)
        owner = params[place[0]] if place else anchor
        stem = f"{owner.name}.{optimizer.__name__}.{slot}"
        return _persistent(value, owner.known_shape if place else (), stem, anchor.block.vars)

    return jax.tree.map_with_path(create, first)


def _create_scaler(scaler: Any, loss: Variable) -> Any:
    if not hasattr(scaler, "unscale"):
        raise ArgumentTypeError(f"scaler must be an amp.GradScaler, received {scaler!r:.60}")
    variables = loss.block.vars
    # Named after a parameter, since Programs that share a Scope have different ones.
    owner = next((name for name, v in variables.items() if v.trainable), "")
    return jax.tree.map_with_path(
        lambda path, x: _persistent(x, (), f"{owner}.scaler.{leaf_name(path)}", variables), scaler
    )


def minimize(
    loss: Variable,
    optimizer: Callable[..., Any] | str,
    learning_rate: Any = None,
    *,
    parameters: Sequence[Variable | str] | None = None,
    no_grad_set: Iterable[Variable | str] | None = None,
    grad_clip: Any = None,
    scaler: Any = None,
    startup_program: Program | None = None,
    **options: Any,
) -> Minimized:
    """Make each run of the loss's Program a training step: backward pass, clipping and update.

    ``optimizer`` is an op of ``jaxops.optimizer`` or its name, and ``options`` are that op's. The
    learning rate is a number or a Variable. With an ``amp.GradScaler`` the loss is scaled, and a
    step that overflows is skipped. The startup Program initialises the optimizer's state, which is
    persistable and named after the parameters, so a rebuilt Program can resume from a save.
    """
    with blaming("minimize"):
        if not isinstance(loss, Variable):
            raise ArgumentTypeError(f"loss must be a Variable, received {loss!r:.60}")
        optimizer = _as_optimizer(optimizer)
        options |= {} if learning_rate is None else {"learning_rate": learning_rate}
        unknown = sorted(options.keys() - {*_takes(optimizer)} - {"name"})
        require(not unknown, "options", f"be those of {optimizer.__name__}", unknown)
        require_clip(grad_clip)
        with program_guard(Program(loss.block), startup_program), autocast.applying(None):
            scaler = None if scaler is None else _create_scaler(scaler, loss)
            scaled = loss if scaler is None else scaler.scale(loss)
            pairs = append_backward(scaled, parameters, no_grad_set)
            require(pairs, "loss", "depend on a trainable parameter", repr(loss))
            return _append_update(optimizer, pairs, grad_clip, scaler, options)


def _append_update(
    optimizer: Callable[..., Any],
    pairs: Sequence[tuple[Variable, Variable]],
    grad_clip: Any,
    scaler: Any,
    options: dict[str, Any],
) -> Minimized:
    params, grads = {p.name: p for p, _ in pairs}, {p.name: grad for p, grad in pairs}
    options = _without_functions(optimizer, params, options)
    state = _create_state(optimizer, params, options)
    updates: list[tuple[Any, Any]] = []
    if scaler is not None and scaler.enable:
        grads, found_inf = scaler.unscale(grads, master_grad=True)
        options["skip_update"] = found_inf | options.get("skip_update", False)
        updates.append((scaler, scaler.update(found_inf)))
    grads = grads if grad_clip is None else grad_clip(grads)
    fresh = {MASTER: current_masters(params, state[MASTER])} if MASTER in state else {}
    updates.append(((params, state), tuple(optimizer(params, grads, state | fresh, **options))))
    for targets, values in updates:
        jax.tree.map(Variable.store, targets, values)
    return Minimized([(p, grads[name]) for name, p in params.items()], state, scaler)
