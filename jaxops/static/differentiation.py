"""Gradient ops. Each becomes one ``jax.vjp`` of the ops between its inputs and its targets."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops.errors import JaxopsError
from jaxops.ops import arithmetic
from jaxops.static.evaluation import Run, as_arrays, is_known
from jaxops.static.operation import (
    Body,
    Flow,
    Operation,
    Use,
    captured_by,
    flow,
    internal_op,
    prune,
)

_VERSION = "\0"  # in no Variable's name


@flow("gradients")
def GRADIENTS(  # noqa: N802
    run: Run, targets: Any, inputs: Any, target_gradients: Any, stopped: Any
) -> NoReturn:
    raise AssertionError("a gradient op is expanded before it runs")


@internal_op()
def detach(x: Array) -> Array:
    """``x``, through which no gradient flows."""
    return lax.stop_gradient(x)


def single_assignment(ops: Sequence[Operation]) -> tuple[list[Operation], Callable[[str], str]]:
    """The ops with a name of its own for each write, and each Variable's last name."""
    latest: dict[str, str] = {}
    renamed = []

    def last_name(name: str) -> str:
        return latest.get(name, name)

    for i, op in enumerate(ops):
        arguments = op.arguments_with(lambda name: Use(last_name(name)))
        latest |= {name: f"{name}{_VERSION}{i}" for name in op.output_arg_names}
        outputs = [[latest[name] for name in names] for names in op.outputs]
        renamed.append(op.replace(arguments=arguments, outputs=outputs))
    return renamed, last_name


def variable_of(name: str) -> str:
    """The Variable that a name from ``single_assignment`` belongs to."""
    return name.partition(_VERSION)[0]


def downstream(ops: Sequence[Operation], names: Collection[str]) -> list[Operation]:
    """The ops, in single assignment, that depend on any of ``names``."""
    reached, found = set(names), []
    for op in ops:
        if not reached.isdisjoint(op.input_arg_names):
            reached.update(op.output_arg_names)
            found.append(op)
    return found


def _pull_back(
    call: Callable[..., Any],
    run: Run,
    body: Body,
    captured: Mapping[str, Any],
    inputs: Sequence[Any],
    is_inner: Sequence[bool],
    seeded: Sequence[bool],
) -> list[Any]:
    """The gradients, then the body's other results. It returns the targets, then their seeds."""
    known: dict[int, Any] = {}

    def forward(*arguments: Any) -> tuple[list[Array], Any]:
        results, checks = call(body, captured, arguments, run.program_key)
        targets, rest = results[: len(seeded)], dict(enumerate(results[len(seeded) :]))
        known.update({i: rest.pop(i) for i in list(rest) if is_known(rest[i])})
        return as_arrays(targets), (rest, checks)

    points = [
        jnp.zeros_like(x) if inner else x
        for x, inner in zip(as_arrays(inputs), is_inner, strict=True)
    ]
    targets, transpose, (traced, checks) = jax.vjp(forward, *points, has_aux=True)
    run.checks += checks
    rest = (value for _, value in sorted((known | traced).items(), key=lambda item: item[0]))
    seeds = [
        jnp.asarray(next(rest), y.dtype) if given else jnp.ones_like(y)
        for y, given in zip(targets, seeded, strict=True)
    ]
    try:
        return [*transpose(seeds), *rest]
    except ValueError as error:
        if "while_loop" in str(error):
            raise JaxopsError("a while_loop has a gradient only if it has max_trips") from None
        raise


def _expanded(
    op: Operation, before: Sequence[Operation], read_later: set[str], call: Callable[..., Any]
) -> tuple[Operation, list[Operation]]:
    """The op with its forward ops inside it. It also computes those of ``read_later`` that it can,
    and then the ops that it stands in for are returned too."""
    targets, inputs, seeds = (op.arguments[n] for n in ("targets", "inputs", "target_gradients"))
    stopped, sources = set(op.arguments["stopped"]), [use.name for use in inputs]
    wanted = [use.name for use in (*targets, *seeds) if use is not None]
    path, _ = prune(downstream(before, sources), wanted)
    written = {name for step in path for name in step.output_arg_names}
    # An input that depends on another keeps that link, and gets a zero to differentiate in.
    parameters = [f"{name}{_VERSION}zero" if name in written else name for name in sources]
    inner = []
    for step in path:
        inner.append(step)
        for name in step.output_arg_names:
            if variable_of(name) in stopped:
                inner.append(Operation("detach", vars(detach)["op"], {"x": Use(name)}, [[name]]))
            if name in sources:
                terms = {"x": Use(name), "y": Use(parameters[sources.index(name)])}
                inner.append(Operation("add", vars(arithmetic.add)["op"], terms, [[name]]))
    takes_over = bool(read_later) and written.isdisjoint(sources)
    shared = sorted(written & read_later) if takes_over else []
    body = Body(inner, parameters, [*wanted, *shared])
    arguments = {
        "body": body,
        "captured": captured_by(body),
        "inputs": inputs,
        "is_inner": [name in written for name in sources],
        "seeded": [seed is not None for seed in seeds],
    }
    whole = op.replace(
        op=Flow("static.pull_back", functools.partial(_pull_back, call)),
        arguments=arguments,
        outputs=[*op.outputs, *([name] for name in shared)],
    )
    return whole, path if takes_over else []


def expand(
    ops: Sequence[Operation], results: Sequence[str], call: Callable[..., Any]
) -> tuple[list[Operation], list[str]]:
    """Ops that can run, and their results' names. ``call`` runs a Body.

    A lone gradient op stands in for the forward ops, so that they run once. Several each repeat
    their own, and XLA merges the copies.
    """
    renamed, last_name = single_assignment(ops)
    results = [last_name(name) for name in results]
    is_lone = sum(op.op is GRADIENTS for op in renamed) == 1
    read = {*results, *(name for op in renamed for name in op.input_arg_names)}
    steps: list[Operation] = []
    for op in renamed:
        if op.op is not GRADIENTS:
            steps.append(op)
            continue
        whole, replaced = _expanded(op, steps, read if is_lone else set(), call)
        gone = set(replaced)
        waiting = downstream(steps, {name for step in gone for name in step.output_arg_names})
        moved = gone.union(waiting)
        steps = [step for step in steps if step not in moved]
        steps += [whole, *(step for step in waiting if step not in gone)]
    return steps, results
