"""The function under check: how to probe it, and how large an error its dtypes excuse."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from jaxops import dtypes
from jaxops.testing.gradients.differences import Ladder, Reading, steps_between
from jaxops.testing.gradients.engines import DOUBLE, Engine, Engines, Mode
from jaxops.testing.gradients.problem import Problem, Vector
from jaxops.testing.gradients.widening import epsilon

SINGLE, BRAIN_HALF = epsilon(dtypes.float32), epsilon(dtypes.bfloat16)
RESOLVED = 0.1
"""A bar wider than this share of the slope is too wide to judge by."""

Slopes = Callable[[Vector], float]
"""One output's analytic slope, as a function of the direction."""


def typical(values: Vector) -> float:
    """The median size of the finite, nonzero values."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]) if len(sizes) else 0.0


def _power_of_two_below(values: Vector) -> Vector:
    return np.where(values == 0, 0, np.ldexp(0.5, np.frexp(values)[1]))


@dataclass
class Direction:
    """A move of the inputs, and the steps to take along it."""

    vector: Vector
    steps: Vector


class Subject:
    """One function in one mode of differentiation."""

    def __init__(
        self, problem: Problem, mode: Mode, seed: int, rtol: float, max_step: float | None
    ) -> None:
        self.problem, self.mode, self.rng = problem, mode, np.random.default_rng(seed)
        self.engines = Engines(problem, mode)
        self.own, self.precise = self.engines.own, self.engines.precise
        self.y = self.precise.value(problem.point)
        self.live_outputs = np.isfinite(self.y) & np.isfinite(self.own.value(problem.point))
        self.live_inputs = ~np.isnan(problem.point)
        self._rtol, self._max_step = rtol, max_step or math.inf
        if self.engines.is_opaque and self.precise.noise == DOUBLE:
            self.precise.noise = self._hidden_noise()
            self.own.noise = max(self.own.noise, self.precise.noise)

    @property
    def tolerance(self) -> float:
        """The relative error that rounded constants, or a solver's stopping rule, can explain."""
        noise = self.own.noise
        least = noise if noise > SINGLE else max(8 * noise, 1e-9)
        return max(least, self._rtol, 0.5 * noise**0.5 if self.engines.iterates else 0)

    def signs(self, size: int) -> Vector:
        """Random numbers of size 1 to 2, with so few bits that small multiples add exactly."""
        draws = self.rng.integers(-256, 256, size)
        return (draws + np.where(draws < 0, -256, 256)) / 256

    def seed(self) -> Vector:
        """A random cotangent, or tangent, that the user's dtypes can hold."""
        live = self.live_outputs if self.mode == "rev" else self.live_inputs
        return self.engines.seeds.rounded(self.signs(len(live)) * live)

    def sizes(self, x: Vector) -> Vector:
        """Each input's magnitude. A zero takes that of the array around it."""
        sizes = np.where(np.isfinite(x), np.abs(x), 0)
        for leaf in self.problem.inputs:
            part = sizes[leaf.span]
            part[part == 0] = min(typical(part), 1) or 1
        return sizes

    def steps(self, top: float, bottom: float) -> Vector:
        noise = self.precise.noise
        # A loop may never end far from the point that the user chose.
        reach = noise**0.2 if self.engines.iterates else 0.25 if noise <= SINGLE else 0.5
        top = min(top * reach, self._max_step)
        least = bottom * (2.0**-42 if noise == DOUBLE else 16 * noise)
        return steps_between(top, max(min(least, top), top * 2.0**-100), noise)

    def absolute(self, x: Vector, span: slice) -> Direction:
        """Moves small inputs as far as inputs of size 1, so that their slopes weigh as much."""
        sizes, vector = self.sizes(x)[span], np.zeros_like(x)
        is_cautious = self.engines.iterates or self.engines.is_eager
        units = sizes if is_cautious else np.maximum(sizes, 1)
        vector[span] = _power_of_two_below(units) * self.signs(len(units)) * self.live_inputs[span]
        return Direction(vector, self.steps(1, typical(sizes / units)))

    def relative(self, x: Vector, span: slice) -> Direction:
        """Moves each input in proportion to its size, which suits ``log`` and never crosses 0."""
        sizes, vector = np.where(np.isfinite(x[span]), np.abs(x[span]), 0), np.zeros_like(x)
        vector[span] = _power_of_two_below(sizes) * self.signs(len(sizes)) * self.live_inputs[span]
        return Direction(vector, self.steps(1, 1))

    def read(self, x: Vector, direction: Direction, output: int | None = None) -> Reading:
        """The numeric slope of every output, or of one."""
        part = slice(None) if output is None else slice(output, output + 1)

        def value(x: Vector) -> Vector:
            return self.precise.value(x)[part]

        return Ladder(value, x, value(x), direction.vector, direction.steps).read(
            self.precise.noise
        )

    def _hidden_noise(self) -> float:
        """Spot narrow arithmetic behind a float64 face: tiny steps miss the slope."""
        x, sample = self.problem.point, slice(None, None, len(self.y) // 256 + 1)
        vector, y = self.relative(x, slice(None)).vector, self.y[sample]

        def ladder(steps: Vector) -> Ladder:
            return Ladder(lambda x: self.precise.value(x)[sample], x, y, vector, steps)

        for noise, finer, step in ((BRAIN_HALF, SINGLE, 2.0**-15), (SINGLE, DOUBLE, 2.0**-34)):
            tiny = ladder(np.array([step]))
            fine = (tiny.up[0] + tiny.down[0]) / (2 * step)
            coarse = ladder(steps_between(min(0.5, self._max_step), 16 * noise, noise)).read(noise)
            is_clear = coarse.bar < 0.3 * np.abs(coarse.slope)
            allowed = 0.02 * np.abs(coarse.slope) + 2 * coarse.bar + 4 * finer * np.abs(y) / step
            conflicts = is_clear & (np.abs(fine - coarse.slope) > allowed)
            if conflicts.sum() > max(is_clear.sum() / 2, np.count_nonzero(coarse.slope) / 8):
                return noise
        return DOUBLE

    def row(self, x: Vector, output: int, engine: Engine | None = None, gain: float = 1) -> Vector:
        """In reverse mode, the gradient of one output."""
        cotangent = np.zeros_like(self.y)
        cotangent[output] = gain
        return np.where(self.live_inputs, (engine or self.precise).derive(x, cotangent) / gain, 0)

    def slopes(
        self, x: Vector, output: int, engine: Engine | None = None, gain: float = 1
    ) -> Slopes:
        if self.mode == "rev":
            row = self.row(x, output, engine, gain)
            return lambda vector: float(row @ vector)
        derive = (engine or self.precise).derive
        return lambda vector: float(derive(x, gain * vector)[output] / gain)

    def jittered(self, x: Vector, count: int) -> Iterator[tuple[Vector, float]]:
        """Points a few roundings from ``x``, each with a factor for the seed that rounds anew."""
        for gain in 1 + self.rng.permutation(np.arange(1, 32, 2))[:count] / 32:
            factors = 1 + self.own.noise * self.signs(len(x))
            yield self.problem.inputs.rounded(x * factors), float(gain)

    def nudged(self, x: Vector, pattern: Vector) -> Vector:
        """A point just far enough from ``x`` to break its ties."""
        return x + self.precise.noise**0.58 * self.sizes(x) * pattern * self.live_inputs
