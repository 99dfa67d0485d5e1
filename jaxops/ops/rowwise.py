"""Plain formulas over many rows, of which XLA's CPU backend makes one kernel that reads them once.

That is 1.2 to 1.4 times as fast as a loop for each sum. A derivative has other readers of the
sums, which would split the kernel, so it keeps the loops.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxops import dtypes
from jaxops.core.checks import is_fixed
from jaxops.core.fusion import JOINS_SUMS_SAFELY

LEAST_ROWS = 4096
"""A step on fewer values is left out of the kernel."""


def is_one_kernel(x: Array, axes: Sequence[int]) -> bool:
    """Whether reductions over these axes are along enough rows."""
    first = x.ndim - len(axes)
    is_along_rows = bool(axes) and sorted(axes) == list(range(first, x.ndim)) and is_fixed(x.size)
    has_many = is_along_rows and math.prod(x.shape[:first]) >= LEAST_ROWS and x.shape[-1] > 1
    return JOINS_SUMS_SAFELY and has_many and x.dtype == dtypes.float32


def plain_if_faster(
    plain: Callable[..., Any], looped: Callable[..., Any], axes: Sequence[int], *operands: Any
) -> Any:
    """One of two forms of a function that reduces its first operand over ``axes``."""
    if not is_one_kernel(operands[0], axes):
        return looped(*operands)

    def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
        moves = {i: t for i, t in enumerate(tangents) if not isinstance(t, SymbolicZero | None)}

        def moved(values: dict[int, Array]) -> Any:
            return looped(*(values.get(i, primal) for i, primal in enumerate(primals)))

        return jax.jvp(moved, [{i: primals[i] for i in moves}], [moves])

    either = jax.custom_jvp(plain)
    either.defjvp(rule, symbolic_zeros=True)
    return either(*operands)
