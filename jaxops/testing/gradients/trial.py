"""Trying a suspect output on its own, down to one entry of the Jacobian."""

import math

import numpy as np

from jaxops.testing.gradients.differences import slope_at_step
from jaxops.testing.gradients.findings import Finding
from jaxops.testing.gradients.probe import Probe
from jaxops.testing.gradients.problem import Vector
from jaxops.testing.gradients.subject import SINGLE, Direction, Subject

_REPEATS = 3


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
            if abs(left) >= abs(gap - left):
                stop, gap = middle, left
            else:
                start, gap = middle, gap - left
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

    def _usual(self, entry: float) -> float:
        """The size of a typical entry. Where a rule's terms cancel, its constants err by that."""
        probe = self.probe
        numeric, usual = probe.slope[self.output], probe.typical[self.output]
        whole = max(abs(numeric), abs(numeric + self.gap))
        if max(abs(self.gap), whole) < self.subject.tolerance * usual:
            return float(usual)
        # An output's slope may be one entry, or the sum of as many as there are inputs.
        return float(usual * np.clip(entry / (whole or math.inf), probe.leaf.size**-0.5, 1))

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
        analytic = self.analytic(unit)
        backdrop = probe.backdrop[output] + subject.tolerance * self._usual(abs(analytic) * reach)
        allowed = subject.tolerance * abs(analytic) + backdrop / reach + self._rounding(unit)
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
