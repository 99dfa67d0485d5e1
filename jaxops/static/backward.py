"""Adding gradients to a Program."""

from collections.abc import Iterable, Sequence
from typing import Any

from jaxops.core.checks import require, require_dtype
from jaxops.dtypes import is_inexact
from jaxops.errors import ArgumentTypeError, JaxopsError, blaming
from jaxops.static.block import Block
from jaxops.static.differentiation import GRADIENTS, single_assignment, variable_of
from jaxops.static.op_types import as_slot
from jaxops.static.variable import Variable


def _block_of(targets: Sequence[Any], argument: str) -> Block:
    if not targets or not all(isinstance(target, Variable) for target in targets):
        raise ArgumentTypeError(f"{argument} must be of Variables, received {targets!r:.60}")
    block: Block = targets[0].block
    if block.ops.depth:
        raise JaxopsError("gradients cannot be taken inside a branch or a loop: take them outside")
    return block


def _reaching(block: Block, targets: Sequence[Variable], stopped: set[str]) -> set[str]:
    """The Variables whose present values a gradient of the targets flows back to."""
    ops, last_name = single_assignment(block.ops)
    reached = {last_name(target.name) for target in targets}

    def passes(name: str) -> bool:
        variable = block.vars[variable_of(name)]
        is_discrete = variable.spec is not None and not is_inexact(variable.dtype)
        return name in reached and variable.name not in stopped and not is_discrete

    for op in reversed(ops):
        if op.type != "detach" and any(map(passes, op.output_arg_names)):
            reached.update(op.input_arg_names)
    return {name for name in block.vars if last_name(name) in reached}


def _seeds(block: Block, targets: Sequence[Variable], given: Any) -> list[Variable | None]:
    seeds = [None] * len(targets) if given is None else as_slot(given)
    require(len(seeds) == len(targets), "target_gradients", "match targets", f"{len(seeds)} items")
    seeds = [None if seed is None else block.as_variable(seed) for seed in seeds]
    for target, seed in zip(targets, seeds, strict=True):
        own, other = target.known_shape, (target if seed is None else seed).known_shape
        sizes = zip(own, other, strict=False)
        fits = len(own) == len(other) and all(n == m or min(n, m) < 0 for n, m in sizes)
        require(fits, "target_gradients", f"have the shape of its target, {own}", other)
    return seeds


def gradients(
    targets: Variable | Sequence[Variable],
    inputs: Variable | Sequence[Variable],
    target_gradients: Any = None,
    no_grad_set: Iterable[Variable | str] | None = None,
) -> list[Variable | None]:
    """The gradient of the targets' sum in each input, or ``None`` if they do not depend on it.

    ``target_gradients`` weights each target's elements. No gradient flows through a Variable in
    ``no_grad_set``, or one whose ``stop_gradient`` is set. Gradients can be differentiated again.
    """
    with blaming("gradients"):
        block = _block_of(as_slot(targets), "targets")
        outputs, sources = ([block.own(v) for v in as_slot(group)] for group in (targets, inputs))
        for variable in (*outputs, *sources):
            kind = variable.dtype
            require_dtype(is_inexact(kind), repr(variable.name), "a floating-point", kind)
        excluded = {block.own(variable).name for variable in no_grad_set or ()}
        stopped = excluded | {name for name, v in block.vars.items() if v.stop_gradient}
        seeds = _seeds(block, outputs, target_gradients)
        reached = _reaching(block, outputs, stopped)
        found: dict[Variable, Variable] = {}
        for source in dict.fromkeys(sources):
            if source.name in reached and source.name not in excluded:
                name = f"{source.name}@GRAD"
                found[source] = block.create_var(
                    block.fresh_name(name) if name in block.vars else name
                )
                found[source].spec = source.require_spec().without_values()
        if found:
            arguments = dict(
                targets=outputs, inputs=list(found), target_gradients=seeds, stopped=sorted(stopped)
            )
            block.add(GRADIENTS, arguments, list(found.values()))
    return [found.get(source) for source in sources]


def append_backward(
    loss: Variable,
    parameter_list: Sequence[Variable | str] | None = None,
    no_grad_set: Iterable[Variable | str] | None = None,
) -> list[tuple[Variable, Variable]]:
    """Each trainable parameter that ``loss`` depends on, with its gradient."""
    with blaming("append_backward"):
        block = _block_of([loss], "loss")
        require(loss.size == 1, "loss", "have one element", f"shape {loss.known_shape}")
        if parameter_list is None:
            parameter_list = [variable for variable in block.vars.values() if variable.trainable]
        parameters = [p for p in map(block.own, parameter_list) if not p.stop_gradient]
        pairs = zip(parameters, gradients(loss, parameters, None, no_grad_set), strict=True)
    return [(parameter, gradient) for parameter, gradient in pairs if gradient is not None]
