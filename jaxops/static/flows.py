"""Running branches and loops: compiled if their shapes allow, else step by step."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import get_opaque_trace_state

from jaxops.core.checks import require
from jaxops.core.indices import poison
from jaxops.core.staging import concrete, is_staging
from jaxops.errors import JaxopsError, UnknownValueError
from jaxops.static import faults, graph
from jaxops.static.evaluation import Run, as_arrays, is_known
from jaxops.static.faults import Check
from jaxops.static.operation import Body, flow, prune

Side = Callable[[], tuple[Any, list[Check]]]
"""One side of a branch. It gives its results, and the checks to make on them."""
Step = Callable[[Any, Any], tuple[Any, Any, list[Check]]]
"""From the number of the trip and the loop's values: whether to go on, new values, and checks."""

_MOST_COUNTED = 4096


def _as_flag(pred: Any) -> Any:
    require(np.size(pred) == 1, "the condition", "have one element", f"shape {np.shape(pred)}")
    return np.reshape(pred, ()) != 0 if is_known(pred) else pred.reshape(()) != 0


def _like(results: Any, model: Any, what: str) -> Any:
    """The results with the model's dtypes, if they have its shapes and that loses nothing."""
    results = as_arrays(results)
    structure: Any = jax.tree.structure(model)
    if structure == jax.tree.structure(results) and all(
        x.shape == own.shape and jnp.result_type(x, own.dtype) == own.dtype
        for x, own in zip(jax.tree.leaves(results), jax.tree.leaves(model), strict=True)
    ):
        return jax.tree.map(lambda x, own: x.astype(own.dtype), results, model)
    one, other = (jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", t) for t in (model, results))
    raise UnknownValueError(f"under jit or vmap, {what}, received {one} and {other}")


def _blank(checks: Any) -> Any:
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), checks)


def branch(pred: Any, if_true: Side, if_false: Side) -> tuple[Any, list[Check]]:
    flag = _as_flag(pred)
    if (known := concrete(flag)) is not None:
        return if_true() if known else if_false()

    def traced(side: Side) -> Any:
        def run() -> Any:
            results, checks = side()
            return as_arrays(results), faults.reached(checks)

        return jax.jit(run, inline=True)  # which keeps the trace that finds the shapes

    sides = traced(if_true), traced(if_false)
    (model, first), (_, second) = (side.eval_shape() for side in sides)

    def take(which: int) -> Any:
        results, checks = sides[which]()
        results = _like(results, model, "both branches must give the same shapes and dtypes")
        return results, _blank(first) + checks if which else checks + _blank(second)

    return lax.cond(flag, lambda: take(0), lambda: take(1))


class Ending(NamedTuple):
    """What a loop leaves."""

    values: Any
    is_unfinished: Any
    """Whether ``max_trips`` cut it short."""
    checks: list[Check]


def _unrolled(step: Step, pred: Any, values: Any, max_trips: int | None) -> Ending:
    pending: list[Check] = []
    must_wait = is_staging()
    for trip in itertools.count():
        if (known := concrete(pred := _as_flag(pred))) is None:
            # The trips so far may have settled the shapes, as they do a placeholder's.
            rest = _compiled(step, pred, values, max_trips, trip)
            return rest._replace(checks=pending + rest.checks)
        if not known or trip == max_trips:
            break
        pred, values, checks = step(trip, values)
        if must_wait:
            pending += checks
        else:
            for check in checks:
                check.run()
    return Ending(values, pred, pending)


def _compiled(step: Step, pred: Any, values: Any, max_trips: int | None, done: int = 0) -> Ending:
    @functools.partial(jax.jit, inline=True)  # which keeps the trace that finds the checks
    def run_trip(trip: Any, old: Any) -> Any:
        with faults.in_compiled_loop():
            pred, new, checks = step(trip, old)
        kept = _like(new, old, "a loop must keep the shapes and dtypes of its values")
        going_on, fails = jnp.asarray(_as_flag(pred)), faults.any_fails(checks)
        return going_on if fails is None else going_on & ~fails, kept, faults.reached(checks)

    def advance(state: Any) -> Any:
        _, trip, old, _ = state
        going_on, new, checks = run_trip(trip, old)
        return going_on, trip + 1, new, jax.tree.leaves(checks)

    def advance_or_wait(state: Any, _: None) -> tuple[Any, None]:
        return lax.cond(state[0], advance, lambda same: same, state), None

    # A weakly typed value would have the body traced again.
    trip, values = jnp.uint32(done), jax.tree.map(lambda x: x.astype(x.dtype), as_arrays(values))
    carried, structure = jax.tree.flatten(_blank(run_trip.eval_shape(trip, values)[2]))
    state = jnp.asarray(_as_flag(pred)), trip, values, carried
    if max_trips is None:
        state = lax.while_loop(lambda state: state[0], advance, state)
    else:
        state, _ = lax.scan(advance_or_wait, state, length=max_trips - done)
    is_unfinished, _, values, carried = state
    checks = jax.tree.unflatten(structure, carried)
    for stopped in (faults.any_fails(checks), None if max_trips is None else is_unfinished):
        if stopped is not None:
            values = jax.tree.map(functools.partial(poison, valid=~stopped), values)
    return Ending(values, is_unfinished, checks)


def loop(step: Step, pred: Any, values: Any, max_trips: int | None) -> Ending:
    if not is_staging() and concrete(pred) is not None:
        return _unrolled(step, pred, values, max_trips)
    try:
        return _compiled(step, pred, values, max_trips)
    except UnknownValueError:
        if concrete(pred) is None:
            raise
        return _unrolled(step, pred, values, max_trips)


def unfinished_message(max_trips: int | None) -> str:
    return f"the loop's condition still holds after max_trips={max_trips}"


def _call(body: Body, captured: Any, arguments: Any, key: Any, outside: Any) -> Any:
    """Run a body. If it is refused while it is compiled, the run must show whether it is needed."""
    try:
        return graph.call(body, captured, arguments, key)
    except JaxopsError as error:
        if isinstance(error, UnknownValueError) or get_opaque_trace_state() == outside:
            raise
        unknown = UnknownValueError(*error.args)
        unknown.op, unknown.origin = error.op, error.origin
        raise unknown from error


@flow("cond")
def COND(  # noqa: N802
    run: Run, pred: Any, if_true: Body, if_false: Body, captured: Mapping[str, Any]
) -> Any:
    here = get_opaque_trace_state()
    results, checks = branch(
        pred,
        lambda: _call(if_true, captured, (), run.program_key, here),
        lambda: _call(if_false, captured, (), run.program_key, here),
    )
    run.checks += checks
    return results


def _count_trips(body: Body, captured: Mapping[str, Any], pred: Any, values: Any) -> int | None:
    """How often the loop runs, if that follows from constants and shapes."""
    deciding: list[int] = []
    while True:
        results = [body.results[0], *(body.results[1 + i] for i in deciding)]
        ops, needed = prune(body.ops, results)
        found = [i for i, name in enumerate(body.parameters) if name in needed or i in deciding]
        if found == deciding:
            break
        deciding = found
    counter = graph.Graph(ops, results)
    names, state = [body.parameters[i] for i in deciding], [pred, *(values[i] for i in deciding)]
    for trips in range(_MOST_COUNTED):
        if counter.draws or not is_known(state):
            break
        if not _as_flag(state[0]):
            return trips
        state, _ = counter.trace({**captured, **dict(zip(names, state[1:], strict=True))}, None)
    return None


@flow("while_loop")
def WHILE(  # noqa: N802
    run: Run,
    pred: Any,
    values: Sequence[Any],
    body: Body,
    captured: Mapping[str, Any],
    max_trips: int | None,
) -> Any:
    """The body takes the values, and gives the next condition and then the next values."""
    here, key = get_opaque_trace_state(), run.key()

    def step(trip: Any, values: Any) -> tuple[Any, Any, list[Check]]:
        own_key = None if key is None else jax.random.fold_in(key, trip)
        (pred, *results), checks = _call(body, captured, values, own_key, here)
        return pred, results, checks

    trips = _count_trips(body, captured, pred, values) if max_trips is None else None
    if trips == 0:
        return values
    ending = loop(step, pred, list(values), max_trips if trips is None else trips)
    run.checks += ending.checks
    if max_trips is not None:
        run.expect_no({unfinished_message(max_trips): ending.is_unfinished})
    return ending.values
