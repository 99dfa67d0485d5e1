"""Checking derivatives against finite differences."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxops.core.checks import require, require_choice
from jaxops.errors import blaming
from jaxops.testing import coverage
from jaxops.testing.gradients.consistency import Consistency
from jaxops.testing.gradients.diagnosis import diagnose
from jaxops.testing.gradients.differences import attempt
from jaxops.testing.gradients.engines import Mode, differentiate
from jaxops.testing.gradients.findings import (
    Finding,
    GradientError,
    GradientReport,
    InconclusiveError,
)
from jaxops.testing.gradients.kinks import KinkCheck
from jaxops.testing.gradients.problem import Leaf, Problem, Vector
from jaxops.testing.gradients.search import Outcome, search
from jaxops.testing.gradients.subject import RESOLVED, Subject, typical


def _search_all(subject: Subject, x: Vector) -> list[tuple[Leaf, Outcome]]:
    outcomes = []
    for leaf in subject.problem.inputs:
        if subject.live_inputs[leaf.span].any():
            result = search(subject, x, leaf, expects_ties=x is subject.problem.point)
            if isinstance(result, Finding):
                raise diagnose(subject, result)
            outcomes.append((leaf, result))
    return outcomes


def _off_the_kinks(subject: Subject) -> Vector:
    """A point nearby that has no ties, and is still inside the domain."""
    x, size = subject.problem.point, len(subject.y)
    reach = subject.precise.noise**0.23 * subject.sizes(x) * subject.live_inputs
    move = reach * subject.rng.uniform(0.25, 1, len(x))
    signs = np.sign(subject.signs(len(x)))
    inward = np.where(x == 0, 1, -np.sign(x))
    for pattern in (signs, inward, np.where(x == 0, -1, -inward), signs * (x != 0)):
        nearby = x + move * pattern
        if np.isfinite(attempt(subject.precise.value, nearby, size))[subject.live_outputs].all():
            return nearby
    return x


def _count_unresolved(subject: Subject, x: Vector, leaf: Leaf, outcome: Outcome) -> int:
    """How many outputs have a slope that the differences cannot see. Too many are an error."""
    unresolved, count = subject.live_outputs & ~(outcome.resolution <= RESOLVED), 0
    inputs = np.zeros(len(x), bool)
    inputs[leaf.span] = subject.live_inputs[leaf.span]
    seed = subject.seed()

    def through(outputs: Vector, x: Vector, engine: Any, gain: float = 1) -> Vector:
        sources, targets = (outputs, inputs) if subject.mode == "rev" else (inputs, outputs)
        return np.nan_to_num(engine.derive(x, gain * seed * sources)[targets] / gain)

    if not (outcome.is_blurred.any() or through(unresolved, x, subject.precise).any()):
        return 0
    for output in subject.problem.outputs:
        block = np.zeros_like(unresolved)
        block[output.span] = subject.live_outputs[output.span]
        unseen = through(block & unresolved, x, subject.precise)
        jitter = max(
            np.abs(through(block & unresolved, nearby, subject.own, gain) - unseen).sum()
            for nearby, gain in subject.jittered(x, 8 if unseen.any() else 1)
        )
        # A gradient that is zero but for rounding needs only a narrow bar to confirm it.
        is_zero = np.abs(unseen).sum() <= 4 * jitter
        missed = int((block & (outcome.is_blurred if is_zero else unresolved)).sum())
        seen = through(block & ~unresolved, x, subject.precise)
        matters = is_zero or np.abs(unseen).sum() > 0.1 * np.abs(seen).sum()
        if matters and 2 * missed > block.sum():
            raise InconclusiveError(
                f"inconclusive: differences cannot resolve the slope of {output.name} in "
                f"{leaf.name} for {missed} of {block.sum()} elements. fn may be too rough, "
                "or too large beside its changes, or compute in a narrow dtype that cannot be "
                "widened: try other inputs or a wider dtype"
            )
        count += missed
    return count


def _check(subject: Subject) -> GradientReport:
    x, consistency = subject.problem.point, Consistency(subject)
    drift = np.abs(subject.precise.value(x) - subject.y)[subject.live_outputs].sum()
    if drift > subject.precise.noise**0.5 * np.abs(subject.y[subject.live_outputs]).sum():
        raise InconclusiveError("inconclusive: fn differs from call to call: fix its random key")
    consistency.require_finite()
    lost = np.isnan(subject.y), ~subject.live_inputs & ~np.isnan(x)
    is_mostly_lost = any(2 * flags.sum() > len(flags) for flags in lost)
    if is_mostly_lost or (len(subject.y) and not subject.live_outputs.any()):
        raise InconclusiveError(
            "inconclusive: too few outputs or gradients are finite: "
            "choose inputs inside the domain of fn"
        )
    consistency.require_linear()
    outcomes = _search_all(subject, x)
    consistency.require_same_in_own_dtype()
    consistency.require_no_stalled_sum()
    rough = np.flatnonzero(np.any([outcome.is_rough for _, outcome in outcomes], axis=0))
    unjudged = int((~subject.live_outputs).sum() + (~subject.live_inputs).sum())
    if len(rough):
        x = _off_the_kinks(subject)
        outcomes = _search_all(subject, x)
        finding, judged = KinkCheck(subject).run(rough)
        if finding is not None:
            raise diagnose(subject, finding)
        unjudged += len(rough) - judged
    unjudged += sum(_count_unresolved(subject, x, *pair) for pair in outcomes)
    resolutions = [typical(o.resolution[o.resolution <= RESOLVED]) for _, o in outcomes]
    return GradientReport(
        max(resolutions, default=0.0), 2 * subject.tolerance, len(x), len(rough), unjudged
    )


def _argument_names(fn: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[i] if i < len(names) else f"args[{i}]" for i in range(count)]


def _first_derivative(problem: Problem, mode: Mode, subject: Subject) -> Problem:
    """The derivative as a function of the inputs and of its seed, to be checked in turn."""
    seeds = subject.engines.seeds
    names = [leaf.name for leaf in problem.inputs]

    def derivative(*arrays: Any) -> Any:
        xs, seed = list(arrays[: len(names)]), list(arrays[len(names) :])
        return differentiate(problem, mode, xs, seed)[1]

    args = [*problem.inputs.unpack(problem.point), *seeds.unpack(subject.seed())]
    labels = [*names, *(f"seed of {leaf.name}" for leaf in seeds)]
    with jax.enable_x64(problem.x64):
        return Problem(derivative, args, range(len(args)), labels)


def check_grad(
    fn: Callable[..., Any],
    *args: Any,
    argnums: int | Sequence[int] | None = None,
    modes: Sequence[Mode] = ("rev",),
    order: int = 1,
    seed: int = 0,
    rtol: float = 0.0,
    max_step: float | None = None,
) -> GradientReport:
    """Check JAX's derivatives of ``fn`` at ``args`` against finite differences.

    Arguments and results may be any pytrees. Every float or complex leaf is checked.

    Args:
        argnums: the arguments to differentiate, by default all.
        modes: ``"rev"`` (``jax.grad``), ``"fwd"`` (``jax.jvp``), or both.
        order: 2 also checks the derivative of the derivative, in each mode.
        seed: picks the random probes. The verdict should not depend on it.
        rtol: a relative error to accept, for a rule that is meant to be approximate.
        max_step: the largest step, relative to each input, for a function with a narrow domain.

    Raises:
        GradientError: a derivative is wrong.
        InconclusiveError: the differences are too coarse to tell. Both are ``AssertionError``s.
    """
    with blaming("check_grad", outermost=False):
        require(modes and not isinstance(modes, str), "modes", "be a list of modes", repr(modes))
        for mode in modes:
            require_choice(mode, "modes", "rev", "fwd")
        require_choice(order, "order", 1, 2)
        require(0 <= rtol < 1, "rtol", "be in [0, 1)", rtol)
        require(max_step is None or max_step > 0, "max_step", "be positive", max_step)
        wanted = range(len(args)) if argnums is None else np.atleast_1d(argnums).tolist()
        require(set(wanted) <= set(range(len(args))), "argnums", f"be below {len(args)}", argnums)
        problem = Problem(fn, args, wanted, _argument_names(fn, len(args)))
        reports = []
        for mode in modes:
            target = problem
            for level in range(1, order + 1):
                try:
                    with np.errstate(all="ignore"), jax.debug_nans(False), jax.debug_infs(False):
                        subject = Subject(target, mode, seed, rtol, max_step)
                        reports.append(_check(subject))
                except GradientError as error:
                    options = f"modes=[{mode!r}], order={level}, seed={seed}"
                    error.details.append(f"reproduce: check_grad(fn, *args, {options})")
                    raise
                if level < order:
                    target = _first_derivative(target, mode, subject)
            coverage.record(fn, args, mode, *[f"{mode}2"] * (order - 1))
    return GradientReport(*map(max, zip(*map(dataclasses.astuple, reports), strict=True)))
