"""Two ways to run a problem: as the user would, and as precisely as it allows."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxops import dtypes
from jaxops.dtypes import DType
from jaxops.testing.gradients.problem import Leaves, Problem, Vector, pack
from jaxops.testing.gradients.widening import Survey, epsilon, run_wide

Mode: TypeAlias = Literal["rev", "fwd"]
DOUBLE = epsilon(dtypes.float64)


@contextlib.contextmanager
def _x64(enabled: bool, everywhere: bool) -> Iterator[None]:
    """XLA may run a callback on a thread of its own, which sees only the global setting."""
    before = jax.enable_x64.get_global()
    if everywhere:
        jax.config.update("jax_enable_x64", enabled)
    try:
        with jax.enable_x64(enabled):
            yield
    finally:
        if everywhere:
            jax.config.update("jax_enable_x64", before)


def differentiate(problem: Problem, mode: Mode, xs: Sequence[Any], seeds: Sequence[Any]) -> Any:
    """The outputs, and the product of the Jacobian with the seeds."""
    if mode == "fwd":
        return jax.jvp(problem, [list(xs)], [list(seeds)])
    ys, pullback = jax.vjp(problem, xs)
    return ys, pullback([jnp.asarray(s, y.dtype) for s, y in zip(seeds, ys, strict=True)])[0]


@dataclass
class Engine:
    """A problem's values and derivatives, from float64 vectors to float64 vectors."""

    value: Callable[[Vector], Vector]
    derive: Callable[[Vector, Vector], Vector]
    """The product of the Jacobian with a cotangent in reverse mode, or a tangent in forward."""
    noise: float
    """The epsilon of the arithmetic."""


class Engines:
    """``own`` runs in the user's dtypes. ``precise`` is the same function, in float64 if it can."""

    def __init__(self, problem: Problem, mode: Mode) -> None:
        self._problem, self._mode = problem, mode
        traces = None
        # Python control flow and NumPy cannot be traced. A real fault raises again, eagerly.
        with contextlib.suppress(Exception):
            traces = self._trace(None)
        self.is_eager = traces is None
        forward, both = [Survey().visit(t) for t in traces] if traces else [Survey()] * 2
        self.is_opaque = self.is_eager or both.is_opaque
        self.iterates = both.iterates
        self.own = self.precise = self._direct(None)
        if self.is_eager:
            self.own.value(problem.point)
        visible = [epsilon(leaf.dtype) for leaf in [*problem.inputs, *problem.outputs]]
        self.own.noise = max(forward.coarsest, *visible)
        if traces and both.pinned <= DOUBLE:
            self._adopt(lambda: self._widened(*traces))
        if self.precise.noise > DOUBLE:
            self._adopt(self._retraced)
        if traces and self.precise is self.own:
            self._adopt(lambda: self._widened(*traces))
        if max(self.own.noise, both.coarsest) == DOUBLE:
            self.own = self.precise

    @property
    def seeds(self) -> Leaves:
        return self._problem.outputs if self._mode == "rev" else self._problem.inputs

    def _trace(self, dtype: DType | None) -> tuple[Any, Any]:
        def specs(leaves: Leaves) -> list[jax.ShapeDtypeStruct]:
            return [jax.ShapeDtypeStruct(leaf.shape, dtype or leaf.dtype) for leaf in leaves]

        problem = self._problem
        with jax.enable_x64(problem.x64 or dtype is not None):
            forward = jax.make_jaxpr(lambda xs: problem(xs))(specs(problem.inputs))
            derive = functools.partial(differentiate, problem, self._mode)
            return forward, jax.make_jaxpr(derive)(specs(problem.inputs), specs(self.seeds))

    def _direct(self, dtype: DType | None) -> Engine:
        """The function itself, on arguments of their own dtypes or of ``dtype``."""
        problem, x64 = self._problem, self._problem.x64 or dtype is not None
        derive: Any = functools.partial(differentiate, problem, self._mode)
        derive = derive if self.is_eager else jax.jit(derive)

        def run(x: Vector, seed: Vector | None) -> Vector:
            with _x64(x64, self.is_opaque):
                xs = problem.inputs.unpack(x, dtype)
                if seed is not None:
                    return pack(derive(xs, self.seeds.unpack(seed, dtype))[1])
                if self.is_eager:
                    return pack(problem(xs))
                return pack(derive(xs, self.seeds.unpack(np.ones(self.seeds.size), dtype))[0])

        return Engine(lambda x: run(x, None), run, DOUBLE)

    def _widened(self, forward: Any, derivative: Any) -> Engine:
        inputs, outputs, wide = self._problem.inputs, self._problem.outputs, dtypes.float64
        survey = Survey().visit(forward)
        # A small function takes longer to optimise than to run a few hundred times.
        options = {"xla_backend_optimization_level": 0} if survey.work < 100_000 else None

        @functools.partial(jax.jit, compiler_options=options)
        def value(x: Any) -> Any:
            return pack(run_wide(forward, inputs.unpack(x, wide)), jnp)

        @functools.partial(jax.jit, compiler_options=options)
        def derive(x: Any, seed: Any) -> Any:
            args = [*inputs.unpack(x, wide), *self.seeds.unpack(seed, wide)]
            return pack(run_wide(derivative, args)[len(outputs) :], jnp)

        def run(fn: Any, *args: Vector) -> Vector:
            with _x64(True, self.is_opaque):
                return np.asarray(fn(*args))

        noise = max(DOUBLE, survey.pinned)
        return Engine(functools.partial(run, value), functools.partial(run, derive), noise)

    def _retraced(self) -> Engine | None:
        """Only float64 arguments can widen a callback, a kernel or untraceable code."""
        wide = dtypes.float64
        engine = self._direct(wide) if self.is_eager else self._widened(*self._trace(wide))
        # It may now differ by more than rounding, as when it draws other random numbers.
        own, other = (e.value(self._problem.point) for e in (self.own, engine))
        finite = np.isfinite(own) & np.isfinite(other)
        scale = np.abs(own[finite]).sum() + self.own.noise**0.5 * len(own)
        is_same = np.abs(own - other)[finite].sum() <= self.own.noise ** (1 / 3) * scale
        return engine if is_same else None

    def _adopt(self, build: Callable[[], Engine | None]) -> None:
        with contextlib.suppress(Exception):  # the function insists on its dtypes
            if (engine := build()) is not None and engine.noise <= self.precise.noise:
                engine.value(self._problem.point)
                engine.derive(self._problem.point, np.ones(self.seeds.size))
                self.precise = engine
