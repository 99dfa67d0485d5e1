"""What a check reports."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxops.errors import needing
from jaxops.testing.gradients.problem import Leaf, Vector


@dataclass(frozen=True)
class GradientReport:
    """What a passing check established."""

    resolution: float
    """The typical error bar of the differences, as a share of the slope, for the worst input."""
    tolerance: float
    """The relative error that was put down to the function's own dtypes."""
    elements: int
    """How many real numbers were differentiated."""
    kinks: int
    """Outputs on a kink or a jump, which may take any subgradient."""
    unjudged: int
    """Elements left out: not finite, below the resolution, or kinks beyond the time allowed."""


@dataclass
class Finding:
    """One entry of the Jacobian, measured on its own."""

    x: Vector = field(repr=False)
    position: int
    output: int
    analytic: float
    numeric: float
    bar: float
    step: float
    is_wrong: bool
    is_kink: bool
    note: str = ""


class InconclusiveError(AssertionError):
    """The check could not tell a right gradient from a wrong one."""


class GradientError(AssertionError):
    """A derivative is wrong. ``input`` and ``index`` say where, and ``pattern`` how."""

    def __init__(
        self, summary: str, input: str = "", index: tuple[int, ...] = (), pattern: str = ""
    ) -> None:
        super().__init__(summary)
        self.input, self.index, self.pattern = input, index, pattern
        self.details: list[str] = []
        self.error_map: Callable[[], np.ndarray] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            GradientError,
            (self.args[0], self.input, self.index, self.pattern),
            {"details": self.details},
        )

    def __str__(self) -> str:
        pattern = [f"pattern: {self.pattern}"] if self.pattern else []
        return "\n  ".join([self.args[0], *pattern, *self.details])

    def plot(self, path: str | None = None) -> Any:
        """A Matplotlib figure of where in the input the error lies, saved if ``path`` is given."""
        with needing("matplotlib", "plot"):
            from matplotlib.figure import Figure

        if self.error_map is None:
            raise ValueError("this failure has no map: it does not belong to one input array")
        errors = self.error_map()
        figure = Figure(layout="constrained")
        axes = figure.subplots()
        if errors.ndim < 2:
            known = np.flatnonzero(~np.isnan(errors))
            axes.plot(known, errors.ravel()[known], ".")
            axes.set(xlabel="index", ylabel="|analytic - numeric|")
        else:
            image = axes.imshow(
                errors.reshape(-1, errors.shape[-1]), aspect="auto", interpolation="nearest"
            )
            figure.colorbar(image, label="|analytic - numeric|")
            axes.set(xlabel="last axis", ylabel="other axes")
        axes.set_title(f"Gradient error in {self.input}", parse_math=False)
        if path is not None:
            figure.savefig(path)
        return figure


def not_linear(leaf: Leaf, evidence: str) -> GradientError:
    return GradientError(
        f"wrong derivative for {leaf.name}: {evidence}",
        leaf.name,
        pattern="the rule is not linear in its cotangent or tangent",
    )
