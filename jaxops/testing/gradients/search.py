"""Comparing slopes at one point: screen all outputs at once, then try each suspect on its own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxops.testing.gradients.differences import slope_at_step
from jaxops.testing.gradients.findings import Finding, not_linear
from jaxops.testing.gradients.problem import Leaf, Vector
from jaxops.testing.gradients.subject import RESOLVED, SINGLE, Direction, Subject, typical

_MAX_ACQUITTALS = 3
_MAX_KINKS = 32
_REPEATS = 3


def _length(vector: Vector) -> float:
    """The Euclidean norm, without overflow or underflow in the squares."""
    largest = np.abs(vector).max(initial=0)
    return float(largest * np.linalg.norm(vector / largest)) if largest else 0.0


@dataclass
class Outcome:
    """What a search that found no fault learned about each output."""

    is_rough: Vector
    """On a kink or a jump."""
    resolution: Vector
    """The error bar as a share of the slope."""


class Probe:
    """The numeric slopes along one direction through one input array."""

    def __init__(self, subject: Subject, x: Vector, leaf: Leaf, direction: Direction) -> None:
        self.subject, self.x, self.leaf, self.direction = subject, x, leaf, direction
        self.slope, self.bar, self.is_kink, self.step = subject.read(x, direction)
        self.typical, self.backdrop = np.zeros((2, len(self.slope)))
        for output in subject.problem.outputs:
            sizes = np.abs(self.slope[output.span])
            self.typical[output.span] = typical(sizes)
            # A rule such as 1 - sigmoid(x) is only as exact as the array's large slopes.
            large = typical(sizes[sizes >= self.typical[output.span]])
            if subject.precise.noise <= SINGLE:
                self.backdrop[output.span] = 8 * subject.precise.noise * large
        self.bar = self.bar + self.backdrop
        self.size = np.abs(self.slope) + self.typical

    def suspects(self, trusted: Vector) -> Iterator[int]:
        """The output that disagrees most, again and again, until the rest agree."""
        while True:
            weights = 1 / (self.bar + self.subject.tolerance * self.size)
            usual = typical(weights[trusted]) or 1.0
            limit = 2.0**60 if self.subject.precise.noise <= SINGLE else 8.0
            weights = np.where(self.slope == 0, np.minimum(weights, 64 * usual), weights)
            weights = np.where(trusted, np.minimum(weights / usual, limit), 0)
            find = self._worst_in_reverse if self.subject.mode == "rev" else self._worst_forward
            if (output := find(weights)) is None:
                return
            trusted[output] = False
            yield output

    def _worst_forward(self, weights: Vector) -> int | None:
        gaps = np.abs(self.subject.precise.derive(self.x, self.direction.vector) - self.slope)
        excess = np.where((gaps > self.bar) & (weights > 0), gaps * weights, 0)
        return int(excess.argmax()) if excess.any() else None

    def _worst_in_reverse(self, weights: Vector) -> int | None:
        """Bisect the outputs with random cotangents, weighted so that each counts equally."""
        subject, span = self.subject, self.leaf.span
        cotangent, vector = weights * subject.signs(len(weights)), self.direction.vector[span]
        bars = np.where(weights > 0, self.bar, 0) * cotangent

        def gap(start: int, stop: int) -> tuple[float, float, float]:
            """Analytic minus numeric, the error bar of that, and the size of its terms."""
            part, seed = slice(start, stop), np.zeros_like(cotangent)
            seed[part] = cotangent[part]
            terms = np.where(vector != 0, subject.precise.derive(self.x, seed)[span] * vector, 0)
            size = _length(terms)
            bar = _length(bars[part]) + 4 * subject.precise.noise * size
            return float(terms.sum() - seed[part] @ self.slope[part]), bar, size

        start, stop = 0, len(weights)
        whole, bar, size = gap(start, stop)
        if not abs(whole) > bar:
            return None
        while stop - start > 1:
            middle = (start + stop) // 2
            left, right = gap(start, middle), gap(middle, stop)
            slack = 64 * bar + subject.own.noise**0.25 * (size + left[2] + right[2])
            if abs(whole - left[0] - right[0]) > slack:
                raise not_linear(self.leaf, "the gradient of a sum of cotangents is not the sum")
            goes_left = abs(left[0]) >= abs(right[0])
            start, stop = (start, middle) if goes_left else (middle, stop)
            whole, bar, size = left if goes_left else right
        return start


class Trial:
    """Whether one output's slope is really wrong, and in which input."""

    def __init__(self, probe: Probe, output: int) -> None:
        self.probe, self.output, self.subject, self.x = probe, output, probe.subject, probe.x
        self.analytic = self.subject.slopes(probe.x, output)
        self.gap = self.analytic(probe.direction.vector) - probe.slope[output]

    def is_on_kink(self) -> bool:
        """Ties can look smooth along every line, as a median's do. Their gradient still jumps."""
        subject, vector = self.subject, self.probe.direction.vector
        here = self.analytic(vector)
        for _ in range(4):
            pattern = subject.signs(len(vector))
            for side in (pattern, -pattern, vector / subject.sizes(self.x)):
                nearby = subject.slopes(subject.nudged(self.x, side), self.output)(vector)
                if abs(nearby - here) > 0.25 * abs(self.gap):
                    return True
        return False

    def _worst_input(self) -> int:
        probe, gap = self.probe, self.gap
        start, stop = probe.leaf.span.start, probe.leaf.span.stop
        part = slice(self.output, self.output + 1)
        while stop - start > 1:
            middle, vector = (start + stop) // 2, np.zeros_like(self.x)
            vector[start:middle] = probe.direction.vector[start:middle]
            numeric = slope_at_step(
                lambda x: self.subject.precise.value(x)[part],
                self.x,
                vector,
                probe.step[self.output],
            )
            left = self.analytic(vector) - float(numeric[0])
            start, stop, gap = (
                (start, middle, left)
                if abs(left) >= abs(gap - left)
                else (middle, stop, gap - left)
            )
        return start

    def _rounding(self, vector: Vector) -> float:
        """How far rounding in the user's dtypes moves the analytic slope."""
        subject = self.subject
        gaps = [
            subject.slopes(x, self.output, subject.own, gain)(vector)
            - subject.slopes(x, self.output)(vector)
            for x, gain in subject.jittered(self.x, 8)
        ]
        return float(np.nanmax(np.abs([0, *gaps]))) * (8 if subject.own.noise <= SINGLE else 2)

    def verdict(self) -> Finding | None:
        """Judge the one Jacobian entry that is most to blame."""
        probe, subject, output = self.probe, self.subject, self.output
        if not abs(self.gap) > probe.bar[output]:
            return None
        position = self._worst_input()
        if not (reach := abs(probe.direction.vector[position])):
            return None
        unit = np.zeros_like(self.x)
        unit[position] = 1
        analytic, rounding = self.analytic(unit), self._rounding(unit)
        # Where a rule's terms cancel, its rounded constants err by a share of a typical entry.
        whole = max(abs(probe.slope[output]), abs(probe.slope[output] + self.gap))
        share = min(max(abs(analytic) * reach / (whole or math.inf), probe.leaf.size**-0.5), 1)
        share = 1 if abs(self.gap) < subject.tolerance * probe.typical[output] > whole else share
        backdrop = (
            probe.backdrop[output] + subject.tolerance * share * probe.typical[output]
        ) / reach
        allowed = subject.tolerance * abs(analytic) + backdrop + rounding
        found = measure_entry(subject, self.x, output, position, analytic, allowed)
        if found.is_wrong or found.bar <= allowed:
            return found if found.is_wrong else None
        return self._verdict_on_all_inputs(found)

    def _verdict_on_all_inputs(self, entry: Finding) -> Finding | None:
        """In a long sum, many small errors can be clear together when none is clear alone."""
        probe, subject, output = self.probe, self.subject, self.output
        vector, analytic = probe.direction.vector, probe.slope[output] + self.gap
        allowed = 2 * (subject.tolerance * probe.size[output] + self._rounding(vector))
        for gain in (1.25, 0.75, 1.5):
            reading = subject.read(self.x, Direction(gain * vector, probe.direction.steps), output)
            numeric, bar = reading.slope[0] / gain, reading.bar[0] / gain + probe.backdrop[output]
            if not (analytic - numeric) * np.sign(self.gap) > 2 * bar + allowed:
                return None
        entry.note = (
            f"this entry is the likeliest; the proof is along a random direction through "
            f"{probe.leaf.name}, where the slope is {analytic:.12g}, not {numeric:.12g} ± {bar:.1e}"
        )
        return entry


def measure_entry(
    subject: Subject, x: Vector, output: int, position: int, analytic: float, allowed: float
) -> Finding:
    """One Jacobian entry. It is wrong only if ladders with different steps all say so."""
    for _ in range(_REPEATS):
        direction = subject.absolute(x, slice(position, position + 1))
        reading, reach = subject.read(x, direction, output), direction.vector[position]
        numeric, bar = reading.slope[0] / reach, reading.bar[0] / abs(reach)
        if not (is_wrong := bool(abs(analytic - numeric) > bar + allowed)):
            break
    step = float(reading.step[0] * abs(reach))
    return Finding(
        x, position, output, analytic, numeric, bar, step, is_wrong, bool(reading.is_kink[0])
    )


def search(subject: Subject, x: Vector, leaf: Leaf, expects_ties: bool) -> Finding | Outcome:
    """Look for a wrong slope in one input array, among the outputs that are smooth at ``x``."""
    is_rough, resolution = np.zeros(len(subject.y), bool), None
    for direction in (subject.absolute(x, leaf.span), subject.relative(x, leaf.span)):
        if not direction.vector.any():
            continue
        probe = Probe(subject, x, leaf, direction)
        sharpness = np.where(probe.size > 0, probe.bar / probe.size, np.inf)
        is_noise = (
            probe.bar < 2.0**16 * subject.precise.noise * np.abs(subject.y) + 2 * probe.backdrop
        )
        is_jump = (sharpness > RESOLVED) & ~is_noise & (probe.bar > 0)
        is_rough |= subject.live_outputs & (probe.is_kink | is_jump)
        resolution = sharpness if resolution is None else np.minimum(resolution, sharpness)
        acquittals = kinks = 0
        for output in probe.suspects(
            subject.live_outputs & ~probe.is_kink & np.isfinite(probe.bar)
        ):
            trial = Trial(probe, output)
            if expects_ties and abs(trial.gap) > probe.bar[output] and trial.is_on_kink():
                is_rough[output], kinks = True, kinks + 1
            elif (finding := trial.verdict()) is not None:
                return finding
            else:
                acquittals += 1
            if acquittals == _MAX_ACQUITTALS or kinks == _MAX_KINKS:
                break
    return Outcome(is_rough, np.zeros(len(subject.y)) if resolution is None else resolution)
