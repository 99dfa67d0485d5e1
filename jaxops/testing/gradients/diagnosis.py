"""Wording a wrong entry, and naming the pattern that it belongs to."""

import numpy as np

from jaxops.testing.gradients.differences import slope_at_step
from jaxops.testing.gradients.findings import Finding, GradientError
from jaxops.testing.gradients.problem import Vector
from jaxops.testing.gradients.subject import Subject

_SAMPLED = 32
_MAX_MAPPED = 4096


class Comparison:
    """Both gradients of one random sum of the outputs, in the array that has the wrong entry."""

    def __init__(self, subject: Subject, finding: Finding) -> None:
        self.subject, self.finding = subject, finding
        self.leaf = subject.problem.inputs.at(finding.position)
        self.culprit = finding.position - self.leaf.span.start
        self.cotangent = subject.signs(len(subject.y)) * subject.live_outputs
        self._sizes, self._gradient = subject.sizes(finding.x), None
        if subject.mode == "rev":
            self._gradient = subject.precise.derive(finding.x, self.cotangent)[self.leaf.span]
        self._measured: dict[int, float] = {}
        # Elements count as wrong if they are off by a fair part of what the culprit is.
        self._noticeable = (
            0.05 * abs(self.analytic([self.culprit]) - self.numeric([self.culprit]))[0]
        )

    def _unit(self, element: int) -> Vector:
        unit = np.zeros_like(self.finding.x)
        unit[self.leaf.span.start + element] = 1
        return unit

    def _total(self, y: Vector) -> Vector:
        return np.where(self.subject.live_outputs, y, 0) @ self.cotangent

    def analytic(self, elements: Vector | list[int]) -> Vector:
        if self._gradient is not None:
            return self._gradient[elements]
        derive, x = self.subject.precise.derive, self.finding.x
        return np.array([self._total(derive(x, self._unit(i))) for i in elements])

    def numeric(self, elements: Vector | list[int]) -> Vector:
        finding, value = self.finding, self.subject.precise.value
        for i in set(elements) - self._measured.keys():
            shrink = min(self._sizes[self.leaf.span.start + i] / (4 * finding.step), 1)
            change = slope_at_step(value, finding.x, self._unit(i), finding.step * shrink)
            self._measured[i] = float(self._total(change))
        return np.array([self._measured[i] for i in elements])

    def is_wrong(self, elements: Vector | list[int]) -> Vector:
        return np.abs(self.analytic(elements) - self.numeric(elements)) > self._noticeable

    def sample(self, count: int) -> Vector:
        """Evenly spread elements, more near the end, and the culprit with its neighbours."""
        size = self.leaf.size
        spread = (np.arange(count) + self.subject.rng.random(count)) * (size / count)
        near = self.culprit + np.array([-1, 0, 1])
        chosen = np.concatenate([spread.astype(int), size - 4 ** np.arange(8), near, [0]])
        return (
            np.unique(chosen[(chosen >= 0) & (chosen < size)]) if size > count else np.arange(size)
        )

    def error_map(self) -> Vector:
        """``|analytic - numeric|`` in the array's shape, and NaN where it was not measured."""
        errors, elements = np.full(self.leaf.size, np.nan), self.sample(_MAX_MAPPED)
        with np.errstate(all="ignore"):
            errors[elements] = np.abs(self.analytic(elements) - self.numeric(elements))
        errors = errors.reshape(self.leaf.shape)
        return np.fmax.reduce(errors, -1) if self.leaf.is_complex else errors

    def _relation(self, elements: Vector) -> str | None:
        """A rule that turns the right gradient into the wrong one."""
        analytic, numeric, shape = self.analytic(elements), self.numeric(elements), self.leaf.shape

        def matches(values: Vector) -> bool:
            return bool(np.mean(np.abs(values - numeric) <= 0.1 * np.abs(analytic - numeric)) > 0.8)

        if not analytic.any():
            return "the gradient is zero, as after a stop_gradient"
        if matches(-analytic):
            return "wrong sign"
        if self.leaf.is_complex and matches(analytic * (-1) ** elements):
            return "conjugated"
        factor = analytic @ numeric / (numeric @ numeric)
        if len(elements) > 1 and abs(factor) < 1e6 and matches(analytic / factor):
            return f"a constant factor of {factor:.10g}"
        axis = len(shape) - 2 - self.leaf.is_complex
        if axis >= 0 and shape[axis] == shape[axis + 1]:
            mirrored = np.arange(self.leaf.size).reshape(shape).swapaxes(axis, axis + 1).ravel()
            return "transposed" if matches(self.analytic(mirrored[elements])) else None
        return None

    def _tail(self, wrong: Vector, right: Vector) -> str | None:
        """Whether the errors start partway along an axis, as when a last tile is dropped."""
        shape = self.leaf.shape
        for axis, length in enumerate(shape[: len(shape) - self.leaf.is_complex]):
            bad, good = (np.unravel_index(e, shape)[axis] for e in (wrong, right))
            if (good >= bad.min()).sum() > len(bad) // 4 or bad.max() < length - 1 or not bad.min():
                continue
            stride = int(np.prod(shape[axis + 1 :]))
            low, high = int(good[good < bad.min()].max(initial=0)), int(bad.min())
            anchor = wrong[bad.argmin()]
            while high - low > 1:
                middle = (low + high) // 2
                is_bad = self.is_wrong([anchor - (bad.min() - middle) * stride])[0]
                low, high = (low, middle) if is_bad else (middle, high)
            noun = "element" if len(shape) == 1 else "row" if axis == 0 else "position"
            return f"only the last {length - high} {noun}(s), from index {high} of axis {axis}"
        return None

    def pattern(self) -> str:
        elements = self.sample(_SAMPLED)
        elements = elements[np.isfinite(self.numeric(elements) + self.analytic(elements))]
        is_wrong = self.is_wrong(elements)
        wrong, right = elements[is_wrong], elements[~is_wrong]
        if not len(wrong):
            return ""
        if found := self._relation(elements) or (len(right) and self._tail(wrong, right)):
            return found
        values = self.finding.x[self.leaf.span]
        errors, name = np.abs(self.analytic(elements) - self.numeric(elements)), self.leaf.name
        if (
            min(len(wrong), len(right)) > 2
            and np.median(errors[~is_wrong]) < 1e-3 * errors[is_wrong].min()
        ):
            for label, key in ((name, values), (f"|{name}|", np.abs(values))):
                if key[wrong].min() > key[right].max():
                    return f"only where {label} is above about {key[right].max():.3g}"
                if key[wrong].max() < key[right].min():
                    return f"only where {label} is below about {key[right].min():.3g}"
        return f"{len(wrong)} of {len(elements)} sampled elements are wrong"


def diagnose(subject: Subject, finding: Finding) -> GradientError:
    """The error to raise for a wrong entry."""
    problem, comparison = subject.problem, Comparison(subject, finding)
    leaf, output = comparison.leaf, problem.outputs.at(finding.output)
    pattern = "not a subgradient at this kink" if finding.is_kink else comparison.pattern()
    error = GradientError(
        f"wrong gradient of {output.label(finding.output)} in {leaf.label(finding.position)}"
        f" = {finding.x[finding.position]:.9g}",
        leaf.name,
        leaf.index(finding.position),
        pattern,
    )
    error.details.append(
        f"analytic {finding.analytic:.12g}, numeric {finding.numeric:.12g} ± {finding.bar:.1e}"
    )
    if finding.note:
        error.details.append(finding.note)
    if finding.x is not problem.point:
        error.details.append("found just beside the inputs, which lie on kinks")
    error.error_map = comparison.error_map
    return error
