"""Branches and loops. On Variables they are recorded; on arrays and Tensors they run at once."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxops.core.attributes import items_of
from jaxops.core.checks import as_int, require
from jaxops.core.definition import raise_faults
from jaxops.core.handles import is_box, unboxed
from jaxops.core.staging import recorder
from jaxops.errors import ArgumentTypeError, JaxopsError, blaming
from jaxops.static import flows
from jaxops.static.block import Block, Recording
from jaxops.static.operation import Body, Operation, captured_by
from jaxops.static.shapes import Spec
from jaxops.static.variable import Variable

Branch = tuple[Sequence[Operation], Sequence[Variable]]
"""The ops from ``block.nested()``, and the Variables that they give."""


def _names(variables: Sequence[Variable]) -> list[str]:
    return [variable.name for variable in variables]


def add_cond(
    block: Block,
    pred: Any,
    if_true: Branch,
    if_false: Branch,
    outputs: Sequence[Variable | None],
    origin: str | None = None,
) -> None:
    """Append a branch whose ops are recorded already."""
    one, other = (Body(list(ops), [], _names(results)) for ops, results in (if_true, if_false))
    arguments = dict(pred=pred, if_true=one, if_false=other, captured=captured_by(one, other))
    block.add(flows.COND, arguments, outputs, origin)


def add_while(
    block: Block,
    pred: Any,
    initial: Sequence[Any],
    parameters: Sequence[Variable],
    body: Branch,
    outputs: Sequence[Variable | None],
    max_trips: int | None = None,
    origin: str | None = None,
) -> None:
    """Append a loop. Its body reads ``parameters``, and gives the next condition and values."""
    inner = Body(list(body[0]), _names(parameters), _names(body[1]))
    arguments = dict(
        pred=pred,
        values=list(initial),
        body=inner,
        captured=captured_by(inner),
        max_trips=max_trips,
    )
    block.add(flows.WHILE, arguments, outputs, origin)


def _flatten(tree: Any) -> tuple[list[Any], Any]:
    return jax.tree.flatten(tree, is_leaf=is_box)


def _block_for(*values: Any) -> Any:
    return recorder.get() or next((v.block for v in items_of(values, Variable)), None)


def _require_condition(pred: Variable) -> None:
    require(pred.size in (1, -1), "the condition", "have one element", f"shape {pred.known_shape}")


def _joined(one: Spec, other: Spec, what: str) -> Spec:
    if (len(one.shape), one.dtype) != (len(other.shape), other.dtype):
        received = " and ".join(f"{spec.dtype}{list(spec.shape)}" for spec in (one, other))
        raise ArgumentTypeError(f"{what} must agree in dtype and rank, received {received}")
    return one.joined(other)


def _written_outside(ops: Recording, outer_count: int, block: Block) -> list[Variable]:
    """The Variables from before a branch or loop that it assigns to."""
    outer = set(list(block.vars)[:outer_count]) if ops.overwritten else ()
    return [variable for variable in ops.overwritten if variable.name in outer]


def _record_cond(block: Block, pred: Variable, functions: Sequence[Callable[[], Any]]) -> Any:
    _require_condition(pred)
    count, branches, structures = len(block.vars), [], []
    for fn in functions:
        with block.nested() as ops:
            leaves, structure = _flatten(fn())
            branches.append((ops, [block.as_variable(leaf) for leaf in leaves]))
        structures.append(structure)
    if structures[0] != structures[1]:
        raise JaxopsError(
            "both branches must return the same structure, received {} and {}".format(*structures)
        )
    assigned = [
        *dict.fromkeys(v for ops, _ in branches for v in _written_outside(ops, count, block))
    ]
    one, other = (
        [
            *(v.require_spec() for v in results),
            *(ops.overwritten.get(v) or v.require_spec() for v in assigned),
        ]
        for ops, results in branches
    )
    specs = [_joined(a, b, "the branches' results") for a, b in zip(one, other, strict=True)]
    outputs = [block.result("cond", spec) for spec in specs[: structure.num_leaves]]
    for variable, spec in zip(assigned, specs[len(outputs) :], strict=True):
        block.overwrite(variable, spec)
    if_true, if_false = ((ops, [*results, *assigned]) for ops, results in branches)
    add_cond(block, pred, if_true, if_false, [*outputs, *assigned])
    return jax.tree.unflatten(structure, outputs)


def cond(
    pred: Any,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    name: str | None = None,
) -> Any:
    """``true_fn()`` if ``pred`` holds, else ``false_fn()``. Only one of them runs.

    They return the same structure. An ``assign`` to an outer Variable happens only in its branch.
    """
    with blaming("cond", outermost=False):
        functions = [fn or (lambda: None) for fn in (true_fn, false_fn)]
        require(all(map(callable, functions)), "true_fn and false_fn", "be functions", functions)
        if (block := _block_for(pred)) is None or isinstance(pred, bool):
            if_true, if_false = functions
            return flows.branch(unboxed(pred), lambda: (if_true(), []), lambda: (if_false(), []))[0]
        return _record_cond(block, block.as_variable(pred), functions)


def case(
    pred_fn_pairs: Sequence[tuple[Any, Callable[[], Any]]],
    default: Callable[[], Any] | None = None,
    name: str | None = None,
) -> Any:
    """The first function whose condition holds, else ``default``, which by default is the last."""
    require(pred_fn_pairs, "case: pred_fn_pairs", "hold a pair", pred_fn_pairs)
    preds, functions = map(list, zip(*pred_fn_pairs, strict=True))
    return _first_that_holds(preds, functions if default is None else [*functions, default])


def _first_that_holds(preds: Sequence[Any], functions: Sequence[Callable[[], Any]]) -> Any:
    """The last function needs no condition. Halving keeps many cases from nesting deeply."""
    if len(functions) == 1:
        return functions[0]()
    half = len(functions) // 2
    return cond(
        functools.reduce(operator.or_, (pred != 0 for pred in preds[:half])),
        lambda: _first_that_holds(preds[:half], functions[:half]),
        lambda: _first_that_holds(preds[half:], functions[half:]),
    )


def switch_case(
    branch_index: Any,
    branch_fns: Any,
    default: Callable[[], Any] | None = None,
    name: str | None = None,
) -> Any:
    """The function with this index, else ``default``, which by default is the highest one's.

    ``branch_fns`` is a list of functions, or a dict or list of pairs of index and function.
    """
    functions = dict(enumerate(branch_fns) if all(map(callable, branch_fns)) else branch_fns)
    return case([(branch_index == i, functions[i]) for i in sorted(functions)], default)


def _record_while(
    block: Block, pred: Any, step: flows.Step, loop_vars: list[Any], max_trips: int | None
) -> Any:
    leaves, structure = _flatten(loop_vars)
    pred, *initial = map(block.as_variable, (pred, *leaves))
    _require_condition(pred)
    count, specs = len(block.vars), [v.require_spec().without_values() for v in initial]
    while True:  # again if a size turns out to change, so that the body does not count on it
        parameters = [block.result("loop_var", spec) for spec in specs]
        with block.nested() as ops:
            going_on, values, _ = step(None, jax.tree.unflatten(structure, parameters))
            leaves, returned = _flatten(values)
            require(returned == structure, "body", f"return {structure}, as it takes", returned)
            going_on, *results = map(block.as_variable, (going_on, *leaves))
        pairs = zip(specs, results, strict=True)
        wider = [_joined(spec, v.require_spec(), "a loop's values") for spec, v in pairs]
        if [spec.shape for spec in wider] == [spec.shape for spec in specs]:
            break
        specs = wider
    assigned = _written_outside(ops, count, block)
    for variable in assigned:
        after = ops.overwritten[variable] or variable.require_spec()
        block.overwrite(variable, _joined(variable.require_spec(), after, "a loop's values"))
    outputs = [block.result("while_loop", spec) for spec in specs]
    add_while(
        block, pred, [*initial, *assigned], [*parameters, *assigned],
        (ops, [going_on, *results, *assigned]), [*outputs, *assigned], max_trips,
    )  # fmt: skip
    return jax.tree.unflatten(structure, outputs)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
    *,
    max_trips: int | None = None,
) -> list[Any]:
    """Replace ``loop_vars`` by ``body(*loop_vars)`` for as long as ``cond(*loop_vars)`` holds.

    A compiled loop has a gradient if it has ``max_trips``, or if its count follows from constants
    and shapes in a Program. One that would exceed ``max_trips`` raises, or under ``jit`` gives NaN.
    ``is_test`` is a hint that no gradient will be needed.
    """

    def step(trip: Any, values: Any) -> tuple[Any, Any, list[Any]]:
        result = body(*values)
        result = list(result) if isinstance(result, list | tuple) else [result]
        require(len(result) == len(values), "body", f"return {len(values)} values", len(result))
        return unboxed(cond(*result)), result, []

    with blaming("while_loop", outermost=False):
        require(callable(cond) and callable(body), "cond and body", "be functions", (cond, body))
        is_list = isinstance(loop_vars, list | tuple) and len(loop_vars)
        require(is_list, "loop_vars", "be a list that is not empty", f"{loop_vars!r:.60}")
        max_trips = None if max_trips is None else as_int(max_trips, "max_trips", 0)
        pred = cond(*loop_vars)
        if (block := _block_for(pred, loop_vars)) is not None:
            return _record_while(block, pred, step, list(loop_vars), max_trips)
        values, unfinished, _ = flows.loop(step, unboxed(pred), list(loop_vars), max_trips)
        raise_faults({flows.unfinished_message(max_trips): unfinished})
        return values
