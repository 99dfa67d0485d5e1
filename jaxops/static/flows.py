"""Running branches and loops: compiled if their shapes allow, else step by step."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import get_opaque_trace_state

from jaxops.core.checks import require
from jaxops.core.indices import poison
from jaxops.core.staging import concrete, is_staging
from jaxops.errors import UnknownValueError
from jaxops.static import graph
from jaxops.static.evaluation import Run, as_arrays, is_known
from jaxops.static.operation import Body, flow, prune

Step = Callable[[Any, Any], tuple[Any, Any]]
"""From the number of the trip and the loop's values: whether to go on, and the new values."""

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


def branch(pred: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    flag = _as_flag(pred)
    if (known := concrete(flag)) is not None:
        return if_true() if known else if_false()
    first: list[Any] = []

    def matched(fn: Callable[[], Any]) -> Any:
        results = as_arrays(fn())
        if not first:
            first.append(jax.tree.map(jax.typeof, results))
        return _like(results, first[0], "both branches must give the same shapes and dtypes")

    return lax.cond(flag, lambda: matched(if_true), lambda: matched(if_false))


def _unrolled(step: Step, pred: Any, values: Any, max_trips: int | None) -> tuple[Any, Any]:
    for trip in itertools.count():
        if (known := concrete(pred := _as_flag(pred))) is None:
            # The trips so far may have settled the shapes, as they do a placeholder's.
            return _compiled(step, pred, values, max_trips, trip)
        if not known or trip == max_trips:
            break
        pred, values = step(trip, values)
    return pred, values


def _compiled(
    step: Step, pred: Any, values: Any, max_trips: int | None, done: int = 0
) -> tuple[Any, Any]:
    def advance(state: Any) -> Any:
        _, trip, old = state
        pred, new = step(trip, old)
        kept = _like(new, old, "a loop must keep the shapes and dtypes of its values")
        return jnp.asarray(_as_flag(pred)), trip + 1, kept

    def advance_or_wait(state: Any, _: None) -> tuple[Any, None]:
        return lax.cond(state[0], advance, lambda same: same, state), None

    state = jnp.asarray(_as_flag(pred)), jnp.uint32(done), as_arrays(values)
    if max_trips is None:
        state = lax.while_loop(lambda state: state[0], advance, state)
    else:
        state, _ = lax.scan(advance_or_wait, state, length=max_trips - done)
    return state[0], state[2]


def loop(step: Step, pred: Any, values: Any, max_trips: int | None) -> tuple[Any, Any]:
    """The values after the last trip, and whether ``max_trips`` cut the loop short."""
    if not is_staging() and concrete(pred) is not None:
        unfinished, values = _unrolled(step, pred, values, max_trips)
    else:
        try:
            unfinished, values = _compiled(step, pred, values, max_trips)
        except UnknownValueError:
            if concrete(pred) is None:
                raise
            unfinished, values = _unrolled(step, pred, values, max_trips)
    if max_trips is not None and concrete(unfinished) is None:
        values = jax.tree.map(lambda x: poison(x, ~unfinished), values)
    return values, unfinished


def unfinished_message(max_trips: int | None) -> str:
    return f"the loop's condition still holds after max_trips={max_trips}"


def _call(run: Run, body: Body, captured: Any, arguments: Any, key: Any, outside: Any) -> Any:
    """Checks cannot leave a compiled branch or loop. There a bad index gives NaN, as under jit."""
    results, checks = graph.call(body, captured, arguments, key)
    if get_opaque_trace_state() == outside:
        run.checks += checks
    return results


@flow("cond")
def COND(  # noqa: N802
    run: Run, pred: Any, if_true: Body, if_false: Body, captured: Mapping[str, Any]
) -> Any:
    here = get_opaque_trace_state()
    return branch(
        pred,
        lambda: _call(run, if_true, captured, (), run.program_key, here),
        lambda: _call(run, if_false, captured, (), run.program_key, here),
    )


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

    def step(trip: Any, values: Any) -> tuple[Any, Any]:
        own_key = None if key is None else jax.random.fold_in(key, trip)
        pred, *results = _call(run, body, captured, values, own_key, here)
        return pred, results

    trips = _count_trips(body, captured, pred, values) if max_trips is None else None
    if trips == 0:
        return values
    results, unfinished = loop(step, pred, list(values), max_trips if trips is None else trips)
    if max_trips is not None:
        run.expect_no({unfinished_message(max_trips): unfinished})
    return results
