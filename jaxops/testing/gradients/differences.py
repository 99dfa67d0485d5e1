"""Finite differences with an error bar for each output, read from a ladder of steps.

Each rung gives a Richardson estimate and a bar that covers truncation, rounding and any kink. The
rung with the tightest bar wins, among those that agree with every finer rung.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxops.testing.gradients.engines import DOUBLE
from jaxops.testing.gradients.problem import Vector

_COLUMNS_AT_ONCE = 2048
_LARGEST_ROUNDING_STAIR = 2.0**-16


class Reading(NamedTuple):
    """For each output, its slope along one direction. On a kink the bar spans both sides."""

    slope: Vector
    bar: Vector
    is_kink: Vector
    step: Vector


def steps_between(largest: float, smallest: float, noise: float) -> Vector:
    """Powers of two, so that ``x + step * direction`` is exact."""
    exponent = 2 if noise <= DOUBLE else 1
    top = math.floor(math.log2(largest))
    count = max(math.ceil((top - math.log2(smallest)) / exponent), 4) + 1
    return 2.0 ** (top - exponent * np.arange(count))


def attempt(fn: Callable[[Vector], Vector], x: Vector, size: int) -> Vector:
    """``fn(x)``, or NaN if ``x`` is so far outside the domain that it raises."""
    try:
        return fn(x)
    except Exception:
        return np.full(size, np.nan)


class Ladder:
    """The changes in ``fn`` for each step up and down one direction."""

    def __init__(
        self, fn: Callable[[Vector], Vector], x: Vector, y: Vector, direction: Vector, steps: Vector
    ) -> None:
        self.y, self.steps = y, steps
        self.up, self.down = np.empty((2, len(steps), len(y)))
        for rung, step in enumerate(steps):
            move = step * direction
            self.up[rung] = attempt(fn, x + move, len(y)) - y
            self.down[rung] = y - attempt(fn, x - move, len(y))

    def read(self, noise: float) -> Reading:
        blocks = [
            _read(self.y[part], self.up[:, part], self.down[:, part], self.steps, noise)
            for start in range(0, max(len(self.y), 1), _COLUMNS_AT_ONCE)
            for part in [slice(start, start + _COLUMNS_AT_ONCE)]
        ]
        return Reading(*map(np.concatenate, zip(*blocks, strict=True)))


def _stair_height(y: Vector, up: Vector, down: Vector) -> Vector:
    """Where the finest steps change nothing, the first change, if it is small enough for rounding.

    A larger one is a real jump or kink, and the flat ground before it is real too.
    """
    change = np.maximum(np.abs(up), np.abs(down))[::-1]
    first = np.take_along_axis(change, (change != 0).argmax(0)[None], 0)[0]
    is_rounding = (change[0] == 0) & (first < _LARGEST_ROUNDING_STAIR * np.maximum(np.abs(y), 1))
    return np.where(is_rounding, first, 0)


def _plateau(y: Vector, up: Vector, down: Vector, scatter: Vector) -> Vector:
    """The rounding of a term near 1, as in ``x * (1 + erf(x))``, which the finest steps miss.

    It shows as scatter that stops growing up the ladder, where truncation would go on growing.
    """
    swing = np.fmax(np.abs(up[0]), np.abs(down[0]))
    highest = np.fmin(64 * DOUBLE * np.maximum(np.abs(y), 1), swing / 1024)
    is_level = (scatter[:-1] < 4 * scatter[1:]) & (scatter[1:] < highest)
    return np.where(is_level, scatter[1:], 0).max(0, initial=0)


def _from_finest(combine: np.ufunc, rows: Vector) -> Vector:
    """Each rung combined with all finer ones."""
    rows = rows.copy()
    for rung in range(len(rows) - 2, -1, -1):
        combine(rows[rung], rows[rung + 1], out=rows[rung])
    return rows


def _read(y: Vector, up: Vector, down: Vector, steps: Vector, noise: float) -> Reading:
    # On the very edge of the domain, the side that exists stands in for the other.
    up, down = np.where(np.isnan(up[-1]), down, up), np.where(np.isnan(down[-1]), up, down)
    h, ratio = steps[:, None], steps[0] / steps[1]
    central, gap = (up + down) * (0.5 / h), (up - down) * (0.5 / h)
    slope = central[1:] + np.diff(central, axis=0) / (ratio**2 - 1)
    gap = gap[1:] + np.diff(gap, axis=0) / (ratio - 1)  # tends to 0, except on a kink
    slope_drift, gap_drift = np.abs(np.diff(slope, axis=0)), np.abs(np.diff(gap, axis=0))
    slope, gap, h = slope[:-1], np.abs(gap[1:]), h[1:-1]

    # Truncation fades down the ladder and rounding does not, so finer rungs measure the rounding.
    scatter = np.maximum(slope_drift, gap_drift) * (h / ratio)
    least = noise * np.abs(y) + _stair_height(y, up, down) + _plateau(y, up, down, scatter)
    finer = np.minimum(np.arange(len(h)) + 1, max(len(h) - 5, 1))
    rounding = np.maximum(2 * _from_finest(np.maximum, scatter)[finer], least)
    if noise > DOUBLE:  # the steps themselves are rounded
        rounding = rounding + 0.5 * noise * np.abs(slope)
    error = 2 * slope_drift + rounding / h + 4 * DOUBLE * np.abs(slope)
    gap_error = gap_drift + error
    bar = np.where(gap > gap_error, error + gap + gap_error, error)

    agrees = _from_finest(np.maximum, slope - bar) <= _from_finest(np.minimum, slope + bar)
    bar = np.where(agrees & np.isfinite(bar), bar, np.inf)
    best = bar.argmin(0)
    slope, bar, is_kink = (a[best, np.arange(len(y))] for a in (slope, bar, gap > 4 * gap_error))
    return Reading(np.where(np.isfinite(bar), slope, 0), bar, is_kink, h[best, 0])


def slope_at_step(
    fn: Callable[[Vector], Vector], x: Vector, direction: Vector, step: float
) -> Vector:
    """A fourth-order estimate from one step that is known to be good. It has no error bar."""
    near, far = (
        attempt(fn, x + h * direction, 1) - attempt(fn, x - h * direction, 1)
        for h in (step, 2 * step)
    )
    return (8 * near - far) / (12 * step)
