"""Comparing results, with a message that says where they differ."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxops import dtypes
from jaxops.testing.gradients.subject import typical


def as_results(tree: Any) -> list[np.ndarray]:
    """The arrays in a result, whether it is made of arrays or Tensors."""
    return [np.asarray(x) for x in jax.tree.leaves(tree)]


def widened(x: Any) -> Any:
    """A float or complex array in 64 bits. Any other is left as it is."""
    if not dtypes.is_inexact(x.dtype):
        return x
    return np.asarray(x).astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def scale_of(x: np.ndarray) -> np.ndarray:
    """What a relative error is relative to: each element, and the array's typical one."""
    sizes = np.nan_to_num(np.abs(widened(x).astype(np.complex128)), posinf=0)
    return sizes + typical(sizes.ravel())


def mismatches(got: np.ndarray, want: np.ndarray, allowed: Any) -> np.ndarray:
    """Where two arrays differ by more than is allowed. NaN equals NaN, and integers are exact."""
    if not (dtypes.is_inexact(got.dtype) or dtypes.is_inexact(want.dtype)):
        return np.asarray((got != want) & (allowed < np.inf))
    got, want = widened(got), widened(want)
    with np.errstate(invalid="ignore"):
        same = (got == want) | (np.abs(got - want) <= allowed) | (np.isnan(got) & np.isnan(want))
    return np.asarray(~same & (allowed < np.inf))


def require_close(
    what: str, got: Sequence[Any], want: Sequence[Any], allowed: Sequence[Any]
) -> None:
    """Raise ``AssertionError`` for the first result that differs in shape or value."""
    if len(got) != len(want):
        raise AssertionError(f"{what}: {len(got)} result(s), expected {len(want)}")
    for number, (ours, theirs, leeway) in enumerate(zip(got, want, allowed, strict=True)):
        label = what if len(got) == 1 else f"{what}, result {number}"
        if ours.shape != theirs.shape:
            raise AssertionError(
                f"{label}: shape {list(ours.shape)}, expected {list(theirs.shape)}"
            )
        wrong = mismatches(ours, theirs, leeway)
        if wrong.any():
            index = tuple(np.argwhere(wrong)[0].tolist())
            raise AssertionError(
                f"{label}: {wrong.sum()} of {wrong.size} elements differ; the first, at "
                f"{list(index)}, is {ours[index]}, expected {theirs[index]}"
            )
