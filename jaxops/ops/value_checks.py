"""Checks of concrete values, for use in an op's ``check``. Traced values pass them all."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxops.core.checks import require
from jaxops.core.staging import concrete


def refuse_values(x: Any, argument: str, rule: str, is_bad: Callable[[Any], Any]) -> None:
    """Raise for the first element that breaks the rule. A complex dtype is the body's to refuse."""
    values = concrete(x)
    if values is None or values.dtype.kind == "c":
        return
    with np.errstate(invalid="ignore"):
        bad = is_bad(values)
    if bad.any():
        require(False, argument, rule, values[bad][0])


def require_values(x: Any, argument: str, rule: str, holds: Callable[[Any], Any]) -> None:
    """Like ``refuse_values``, but NaN, for which no comparison holds, is refused too."""
    refuse_values(x, argument, rule, lambda values: ~holds(values))


def refuse_negative(x: Any, argument: str) -> None:
    refuse_values(x, argument, "not be negative", lambda values: values < 0)


def require_probability(x: Any, argument: str) -> None:
    require_values(x, argument, "be in [0, 1]", lambda p: (p >= 0) & (p <= 1))
