"""Comparing slopes at one point, in one input array."""

from dataclasses import dataclass

import numpy as np

from jaxops.testing.gradients.findings import Finding
from jaxops.testing.gradients.probe import Probe
from jaxops.testing.gradients.problem import Leaf, Vector
from jaxops.testing.gradients.subject import RESOLVED, Subject
from jaxops.testing.gradients.trial import Trial

_MAX_ACQUITTALS = 3
_MAX_KINKS = 32


@dataclass
class Outcome:
    """What a search that found no fault learned about each output."""

    is_rough: Vector
    """On a kink or a jump."""
    resolution: Vector
    """The error bar as a share of the slope, along the sharper direction."""
    is_blurred: Vector
    """Unresolved by a bar so wide that even a slope of zero cannot be confirmed."""

    def add(self, probe: Probe) -> None:
        y, noise = np.abs(probe.subject.y), probe.subject.precise.noise
        resolution = np.where(probe.size > 0, probe.bar / probe.size, np.inf)
        is_above_rounding = probe.bar > 2.0**16 * noise * y + 2 * probe.backdrop
        is_jump = (resolution > RESOLVED) & is_above_rounding
        self.is_rough |= probe.subject.live_outputs & (probe.is_kink | is_jump)
        self.resolution = np.minimum(self.resolution, resolution)
        self.is_blurred &= (resolution > RESOLVED) & (probe.bar > noise**0.5 * np.maximum(y, 1))


def search(subject: Subject, x: Vector, leaf: Leaf, expects_ties: bool) -> Finding | Outcome:
    """Look for a wrong slope among the outputs that are smooth at ``x``."""
    live = subject.live_outputs
    outcome = Outcome(np.zeros_like(live), np.full(len(live), np.inf), live.copy())
    for direction in (subject.absolute(x, leaf.span), subject.relative(x, leaf.span)):
        if not direction.vector.any():
            continue
        probe, acquittals, kinks = Probe(subject, x, leaf, direction), 0, 0
        outcome.add(probe)
        for output in probe.suspects(live & ~probe.is_kink & np.isfinite(probe.bar)):
            trial = Trial(probe, output)
            if expects_ties and abs(trial.gap) > probe.bar[output] and trial.is_on_kink():
                outcome.is_rough[output], kinks = True, kinks + 1
            elif (finding := trial.verdict()) is not None:
                return finding
            else:
                acquittals += 1
            if acquittals == _MAX_ACQUITTALS or kinks == _MAX_KINKS:
                break
    return outcome
