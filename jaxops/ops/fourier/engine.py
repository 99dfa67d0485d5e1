"""One Fourier transform that serves every kind and number of axes."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops.core.checks import (
    as_axes,
    as_axis,
    as_int,
    as_ints,
    require,
    require_at_least,
    require_choice,
    require_real,
)
from jaxops.core.promotion import inexact_dtype, widen

Ints: TypeAlias = Sequence[int] | None

_MAX_RANK = 3  # of one XLA transform


class Kind(NamedTuple):
    is_inverse: bool
    takes_real: bool = False
    """The result holds only the first half of the last axis; the rest is its mirror image."""
    gives_real: bool = False
    """The input holds only that half."""


FFT, IFFT = Kind(False), Kind(True)
RFFT, IHFFT = Kind(False, takes_real=True), Kind(True, takes_real=True)
HFFT, IRFFT = Kind(False, gives_real=True), Kind(True, gives_real=True)


def _resized(x: Array, axes: Sequence[int], sizes: Sequence[int]) -> Array:
    growth = {axis: size - x.shape[axis] for axis, size in zip(axes, sizes, strict=True)}
    if not any(growth.values()):
        return x
    return lax.pad(x, jnp.zeros((), x.dtype), [(0, growth.get(i, 0), 0) for i in range(x.ndim)])


def _over(x: Array, axes: Sequence[int], kind: lax.FftType, lengths: Sequence[int]) -> Array:
    trailing = range(x.ndim - len(axes), x.ndim)
    return jnp.moveaxis(lax.fft(jnp.moveaxis(x, axes, trailing), kind, lengths), trailing, axes)


def _in_groups(x: Array, axes: Sequence[int], lengths: Sequence[int], kind: Kind) -> Array:
    """XLA's transform: forward unscaled, or inverse over the number of points.

    A real input is always taken forward, and a real result always comes from the inverse.
    """
    types = lax.FftType
    is_inverse = kind.gives_real or (kind.is_inverse and not kind.takes_real)
    plain = types.IFFT if is_inverse else types.FFT
    last = types.RFFT if kind.takes_real else types.IRFFT if kind.gives_real else plain
    groups = [slice(max(stop - _MAX_RANK, 0), stop) for stop in range(len(axes), 0, -_MAX_RANK)]
    steps = [(group, plain if i else last) for i, group in enumerate(groups)]
    for group, step in reversed(steps) if kind.gives_real else steps:
        x = _over(x, axes[group], step, tuple(lengths[group]))
    return x


def _transform(kind: Kind, x: Array, sizes: Ints, axes: Sequence[int], norm: str) -> Array:
    require_choice(norm, "norm", "backward", "ortho", "forward")
    require_at_least(1, x=x)
    if kind.takes_real:
        require_real(x=x)
    lengths = list(sizes or [x.shape[axis] for axis in axes])
    if kind.gives_real and not sizes:
        lengths[-1] = max(2 * (lengths[-1] - 1), 0)
    x = widen(x, inexact_dtype(x))
    if not all(lengths):  # XLA has no transform of no points
        halved = lengths[-1] // 2 + 1 if kind.takes_real and lengths[-1] else lengths[-1]
        empty = _resized(x, axes, [*lengths[:-1], halved])
        return empty.real if kind.gives_real else empty * 1j
    x = _resized(x, axes, [*lengths[:-1], lengths[-1] // 2 + 1] if kind.gives_real else lengths)
    x = x if kind.takes_real else x.astype(jnp.result_type(x.dtype, 1j))
    # Conjugating turns a transform into the one in the other direction.
    result = _in_groups(x.conj() if kind == HFFT else x, axes, lengths, kind)
    result = result.conj() if kind == IHFFT else result
    wanted = 0.5 if norm == "ortho" else float((norm == "backward") == kind.is_inverse)
    applied = kind in (IFFT, IRFFT, HFFT)
    return result if wanted == applied else result * math.prod(lengths) ** (applied - wanted)


def over_one(kind: Kind, x: Array, n: int | None, axis: int | None, norm: str) -> Array:
    sizes = None if n is None else [as_int(n, "n", 1)]
    return _transform(kind, x, sizes, [as_axis(-1 if axis is None else axis, x.ndim)], norm)


def over_any(kind: Kind, x: Array, s: Ints, axes: Ints, norm: str) -> Array:
    sizes = None if s is None else as_ints(s, "s", 1)
    require(sizes != (), "s", "hold at least one size", "an empty list")
    require(axes != (), "axes", "hold at least one axis", "an empty list")
    chosen = as_axes(axes, x.ndim, "axes")
    if sizes:
        chosen = chosen[-len(sizes) :] if axes is None else chosen
        require(len(sizes) == len(chosen), "s", f"hold one size for each of axes {chosen}", sizes)
    return _transform(kind, x, sizes, chosen, norm)


def over_two(kind: Kind, x: Array, s: Ints, axes: Ints, norm: str) -> Array:
    require_at_least(2, x=x)
    for name, pair in (("s", s), ("axes", axes)):
        require(pair is None or np.shape(pair) == (2,), name, "hold two integers", pair)
    return over_any(kind, x, s, axes, norm)
