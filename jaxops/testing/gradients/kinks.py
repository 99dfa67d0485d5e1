"""On a kink, each output's gradient must be a mixture of the gradients around the kink.

Those are sampled analytically, since a separate search checks them against differences.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from jaxops.testing.gradients.differences import attempt
from jaxops.testing.gradients.findings import Finding
from jaxops.testing.gradients.problem import Vector
from jaxops.testing.gradients.subject import Direction, Subject, typical
from jaxops.testing.gradients.trial import measure_entry

_MAX_SAMPLES = 256
_MAX_WATCHED = 256
_MAX_MEASURED = 3
_MAX_FORWARD_ENTRIES = 32


class KinkCheck:
    """Bounds a gradient on a few lines through the point, and in each of its entries."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.x = subject, subject.problem.point
        size = len(self.x)
        units = np.ones(size) * subject.live_inputs
        for leaf in subject.problem.inputs:
            units[leaf.span] *= 2.0 ** math.floor(math.log2(max(typical(self.x[leaf.span]), 1)))
        # All ones catches a tie in which every member takes the whole gradient.
        self.lines = np.stack([units, *(units * subject.signs(size) for _ in range(3))])
        # Ties are usually broken by position, and kinks by taking one side.
        ramp = np.linspace(1, 2, size)
        self.usual = [subject.nudged(self.x, p) for p in (-ramp, ramp, -ramp[::-1], ramp[::-1])]
        calls = 300 if subject.engines.is_eager else 6000
        self.budget = int(np.clip(3e7 / (size + len(subject.y)), 300, calls))

    def _features(self, x: Vector, output: int) -> Vector:
        """The slope along each line, then each entry of the gradient if that is affordable."""
        subject = self.subject
        if subject.mode == "rev":
            self.budget -= 1
            row = attempt(lambda x: subject.row(x, output), x, len(x))
            return np.concatenate([self.lines @ row, row])
        vectors = [*self.lines, *(np.eye(len(x)) if len(x) <= _MAX_FORWARD_ENTRIES else ())]
        self.budget -= len(vectors) // 4
        return attempt(lambda x: np.array([*map(subject.slopes(x, output), vectors)]), x, 1)

    def _neighbours(self) -> Iterator[Vector]:
        yield from self.usual
        while True:
            yield self.subject.nudged(self.x, self.subject.rng.normal(size=len(self.x)))

    def _outliers(self, output: int) -> Iterator[tuple[int, int, float, float]]:
        """Each feature beyond all samples, the input most to blame, its value and its leeway."""
        here = self._features(self.x, output)
        precision = max(self.subject.precise.noise**0.29, 2 * self.subject.tolerance)
        leeway = precision * (np.abs(here) + typical(here))
        low, high = np.full_like(here, np.inf), np.full_like(here, -np.inf)
        watched, history = None, []
        for x in itertools.islice(self._neighbours(), _MAX_SAMPLES):
            sample = np.broadcast_to(self._features(x, output), here.shape)
            low, high = np.fmin(low, sample), np.fmax(high, sample)
            excess = np.maximum(low - here, here - high) - leeway
            if not (excess > 0).any():
                return
            if watched is None and np.isfinite(excess).any() and x is not self.usual[0]:
                watched = np.argsort(-excess)[:_MAX_WATCHED]
            if watched is not None:
                history.append(sample[watched])
        if watched is None:
            return
        # An extreme that few samples reached may have a rarer one beyond it.
        widths, nearest = (high - low)[watched], np.where(here > high, high, low)[watched]
        hits = np.maximum((np.abs(history - nearest) <= 0.01 * widths + leeway[watched]).sum(0), 1)
        unseen = 8 / _MAX_SAMPLES * np.max((high - low)[len(self.lines) :], initial=0)
        beyond = excess[watched] - widths / hits - unseen
        worst = watched[
            np.argsort(-beyond / leeway[watched])[: min((beyond > 0).sum(), _MAX_MEASURED)]
        ]
        unrest = np.fmax(high, here) - np.fmin(low, here)
        blamed = int(unrest[len(self.lines) :].argmax()) if len(here) > len(self.lines) else 0
        for feature in sorted(worst.tolist(), key=lambda feature: feature < len(self.lines)):
            position = blamed if feature < len(self.lines) else feature - len(self.lines)
            yield feature, position, here[feature], leeway[feature]

    def _judge(self, output: int) -> Finding | None:
        subject, x = self.subject, self.x
        for feature, position, analytic, leeway in self._outliers(output):
            entry = subject.slopes(x, output)(1.0 * (np.arange(len(x)) == position))
            found = measure_entry(subject, x, output, position, entry, leeway)
            if found.is_wrong:
                return found
            if feature >= len(self.lines):
                continue
            line = Direction(self.lines[feature], subject.steps(1, min(typical(x), 1) or 1))
            slope, bar, _, _ = (part[0] for part in subject.read(x, line, output))
            if abs(analytic - slope) > bar + leeway:
                found.is_kink = True
                found.note = (
                    f"the entries do not fit together: with "
                    f"{'a random move' if feature else 'all inputs moving equally'}, the slope is "
                    f"{analytic:.6g}, outside [{slope - bar:.6g}, {slope + bar:.6g}]"
                )
                return found
        return None

    def run(self, outputs: Vector) -> tuple[Finding | None, int]:
        """A fault if there is one, and how many of the outputs there was time to look at."""
        for count, output in enumerate(self.subject.rng.permutation(outputs)):
            if self.budget <= 0:
                return None, count
            if (finding := self._judge(int(output))) is not None:
                return finding, count
        return None, len(outputs)
