"""A list of ops, pruned back from its results and compiled.

It is traced to one jaxpr if it can be. An op that needs a value on the host, as ``nonzero`` does,
says so while it is traced. The graph is then cut there, and that op runs between compiled stages.
"""

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from jaxops.core import autocast
from jaxops.core.staging import is_outermost, is_staging, outermost_jit, recording
from jaxops.errors import JaxopsError, UnknownValueError
from jaxops.ops.conv.native import by_filter, by_tap
from jaxops.static import differentiation
from jaxops.static.evaluation import Run, as_arrays, draws, evaluate
from jaxops.static.faults import Check
from jaxops.static.operation import Body, Operation, prune, results_of


class _Stage(NamedTuple):
    inputs: list[str]
    outputs: list[str]
    run: Callable[..., tuple[list[Any], list[Check]]]
    run_outermost: Callable[..., tuple[list[Any], list[Check]]]


class ByTap(NamedTuple):
    """An input that stands for a convolution's weight, as ``[*taps, channels, filters]``."""

    array: jax.Array

    @classmethod
    def of(cls, weight: jax.Array) -> "ByTap":
        return cls(by_tap(weight))

    def weight(self) -> jax.Array:
        return by_filter(self.array)


def _restored(x: Any) -> Any:
    return x.weight() if isinstance(x, ByTap) else x


class _CutError(Exception):
    """Tracing stopped at the step that this holds."""


def _interpret(steps: Sequence[Operation], values: dict[str, Any], key: Any) -> list[Check]:
    """Run the steps one by one, and add their results to ``values``."""
    checks: list[Check] = []
    ambient = autocast.current()
    with recording(None):
        for step in steps:
            try:
                arguments = step.arguments_with(values.__getitem__)
                with autocast.applying(step.policy or ambient):
                    results, _ = results_of(evaluate(arguments, Run(step, key, checks)))
                if len(results) != len(step.outputs):
                    raise JaxopsError(f"gave {len(results)} results, not {len(step.outputs)}")
            except Exception as error:
                step.blame(error)
                vars(error)["step"] = step
                raise
            for names, result in zip(step.outputs, results, strict=True):
                values.update(dict.fromkeys(names, result))
    return checks


def _stage(steps: Sequence[Operation], wanted: Sequence[str], compiles: bool) -> _Stage:
    written = {name for step in steps for name in step.output_arg_names}
    outputs = [name for name in wanted if name in written]
    inputs = sorted(prune(steps, outputs)[1])

    def program(arrays: Sequence[Any], key: Any) -> tuple[list[Any], list[Check]]:
        values = dict(zip(inputs, map(_restored, arrays), strict=True))
        try:
            checks = _interpret(steps, values, key)
        except UnknownValueError as error:
            if compiles:
                raise _CutError(vars(error)["step"]) from None
            raise
        return as_arrays([values[name] for name in outputs]), checks

    runs = (jax.jit(program), outermost_jit(program)) if compiles else (program, program)
    return _Stage(inputs, outputs, *runs)


class Graph:
    """Computes ``results`` from the values of ``inputs``, the names that no op writes first."""

    def __init__(self, ops: Sequence[Operation], results: Sequence[str]) -> None:
        self.steps, needed = prune(ops, results)
        self.inputs, self.results = sorted(needed), results
        self.draws = any(map(draws, self.steps))
        if any(step.op is differentiation.GRADIENTS for step in self.steps):
            self.steps, self.results = differentiation.expand(self.steps, results, call)
        self._cuts: frozenset[Operation] = frozenset()
        self._plan()

    def _plan(self) -> None:
        stages, wanted = [], list(dict.fromkeys(self.results))
        runs = itertools.groupby(self.steps, self._cuts.__contains__)
        for is_cut, steps in reversed([(is_cut, list(steps)) for is_cut, steps in runs]):
            stages.append(stage := _stage(steps, wanted, not is_cut))
            wanted = sorted(set(wanted).difference(stage.outputs).union(stage.inputs))
        self._stages = stages[::-1]
        self.is_cut = bool(self._cuts)
        """Whether an op ran on the host, so that the results' shapes may depend on values."""
        is_whole = [(s.inputs, s.outputs) for s in stages] == [(self.inputs, list(self.results))]
        self._whole = stages[0] if is_whole else None

    def trace(self, inputs: Mapping[str, Any], key: Any) -> tuple[list[Any], list[Check]]:
        """The results, and the checks to make on them, as part of the caller's trace."""
        values = dict(inputs)
        checks = _interpret(self.steps, values, key)
        return [values[name] for name in self.results], checks

    def run(self, inputs: list[Any], key: Any, outermost: bool) -> tuple[list[Any], list[Check]]:
        """The same, compiled once for each set of shapes. ``outermost`` is ``is_outermost()``.

        The inputs are in the order of ``self.inputs``.
        """
        while True:
            try:
                if whole := self._whole:
                    return (whole.run_outermost if outermost else whole.run)(inputs, key)
                return self._in_stages(dict(zip(self.inputs, inputs, strict=True)), key, outermost)
            except _CutError as cut:
                self._cuts |= {cut.args[0]}
                self._plan()

    def _in_stages(
        self, values: dict[str, Any], key: Any, outermost: bool
    ) -> tuple[list[Any], list[Check]]:
        checks: list[Check] = []
        for stage in self._stages:
            for check in checks:  # a later stage may read a bad value on the host
                check.run()
            run = stage.run_outermost if outermost else stage.run
            results, checks = run([values[name] for name in stage.inputs], key)
            values.update(zip(stage.outputs, results, strict=True))
        return [values[name] for name in self.results], checks


_graphs: weakref.WeakKeyDictionary[Body, Graph] = weakref.WeakKeyDictionary()


def graph_of(body: Body) -> Graph:
    if body not in _graphs:
        _graphs[body] = Graph(body.ops, body.results)
    return _graphs[body]


def call(
    body: Body, captured: Mapping[str, Any], arguments: Sequence[Any], key: Any
) -> tuple[list[Any], list[Check]]:
    """Run a body. Under a trace it is not compiled apart, so that known values stay known."""
    graph = graph_of(body)
    inputs = {**captured, **dict(zip(body.parameters, arguments, strict=True))}
    if is_staging():
        return graph.trace(inputs, key)
    return graph.run([inputs[name] for name in graph.inputs], key, is_outermost())
