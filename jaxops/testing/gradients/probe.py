"""Screening all outputs at once for slopes that disagree."""

from collections.abc import Iterator

import numpy as np

from jaxops.testing.gradients.findings import not_linear
from jaxops.testing.gradients.problem import Leaf, Vector
from jaxops.testing.gradients.subject import SINGLE, Direction, Subject, typical


def _length(vector: Vector) -> float:
    """The Euclidean norm, without overflow or underflow in the squares."""
    largest = np.abs(vector).max(initial=0)
    return float(largest * np.linalg.norm(vector / largest)) if largest else 0.0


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
