"""Overlapping frames of a signal, and their Fourier transforms."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops.core import op
from jaxops.core.checks import (
    as_int,
    require,
    require_at_least,
    require_choice,
    require_dtype,
    require_shape,
)
from jaxops.core.definition import Arguments, Faults
from jaxops.core.promotion import elementwise, inexact_dtype, widen
from jaxops.dtypes import DType
from jaxops.ops.fourier.engine import FFT, IFFT, IRFFT, RFFT, over_one
from jaxops.ops.numerics import true_divide

_LEAST_COVERAGE = 1e-11  # of a sample by the squared windows, for it to be recoverable
_MOST_SHIFTS = 16


def _pad_last(x: Array, before: int, after: int, mode: str = "constant") -> Array:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)], mode)


def _frames(x: Array, length: int, hop: int) -> Array:
    """``[..., time]`` as ``[..., frames, length]``."""
    starts = hop * jnp.arange(1 + (x.shape[-1] - length) // hop)
    return jax.vmap(lambda start: lax.dynamic_slice_in_dim(x, start, length, -1), 0, -2)(starts)


def _overlapped(frames: Array, hop: int) -> Array:
    """``[..., frames, length]`` summed into ``[..., time]``."""
    *batch, count, length = frames.shape
    time, shifts = (count - 1) * hop + length, -(-length // hop)
    if shifts > _MOST_SHIFTS:
        signal = jnp.zeros_like(frames, shape=(*batch, time))
        return jax.linear_transpose(lambda x: _frames(x, length, hop), signal)(frames)[0]
    # Piece k of frame f lands in row f + k of the signal, cut into rows of one hop.
    pieces = _pad_last(frames, 0, shifts * hop - length)
    rows = sum(
        jnp.pad(
            pieces[..., k * hop : (k + 1) * hop],
            [(0, 0)] * len(batch) + [(k, shifts - 1 - k), (0, 0)],
        )
        for k in range(shifts)
    )
    return jnp.reshape(rows, (*batch, (count + shifts - 1) * hop))[..., :time]


@op(namespace="signal")
def frame(x: Array, frame_length: int, hop_length: int, axis: int = -1) -> Array:
    """Slices that start ``hop_length`` apart on the first or last axis.

    The result is ``[frames, frame_length, ...]`` or ``[..., frame_length, frames]``.

    >>> jaxops.signal.frame(jnp.arange(5), 3, 2, axis=0).tolist()
    [[0, 1, 2], [2, 3, 4]]
    """
    require_choice(axis, "axis", 0, -1)
    require_at_least(1, x=x)
    length, hop = as_int(frame_length, "frame_length", 1), as_int(hop_length, "hop_length", 1)
    require(length <= x.shape[axis], "frame_length", f"be at most {x.shape[axis]}", length)
    frames = _frames(jnp.moveaxis(x, axis, -1), length, hop)
    return frames.mT if axis else jnp.moveaxis(frames, (-2, -1), (0, 1))


@op(namespace="signal")
def overlap_add(x: Array, hop_length: int, axis: int = -1) -> Array:
    """The sum of frames, laid out as ``frame`` gives them and placed ``hop_length`` apart.

    >>> jaxops.signal.overlap_add(jnp.ones((2, 3)), 2, axis=0).tolist()
    [1.0, 1.0, 2.0, 1.0, 1.0]
    """
    require_choice(axis, "axis", 0, -1)
    require_at_least(2, x=x)
    frames = x.mT if axis else jnp.moveaxis(x, (0, 1), (-2, -1))
    require(all(frames.shape[-2:]), "x", "hold a frame with a sample", f"shape {list(x.shape)}")
    hop = as_int(hop_length, "hop_length", 1)
    return jnp.moveaxis(elementwise(lambda frames: _overlapped(frames, hop), frames), -1, axis)


def _hop(n_fft: int, hop_length: int | None) -> int:
    size = as_int(n_fft, "n_fft", 1)
    return as_int(size // 4 if hop_length is None else hop_length, "hop_length", 1)


def _centred(window: Array | None, win_length: int | None, n_fft: int, dtype: DType) -> Array:
    """The window in the middle of ``n_fft`` points, as precise as ``dtype``."""
    length = n_fft if win_length is None else as_int(win_length, "win_length", 1)
    require(length <= n_fft, "win_length", f"be at most n_fft ({n_fft})", length)
    require_shape(window, "window", [length], "win_length, which is n_fft by default")
    window = jnp.ones(length, bool) if window is None else window
    weights = widen(window, dtype if window.dtype.kind == "c" else jnp.finfo(dtype).dtype)
    return _pad_last(weights, (n_fft - length) // 2, (n_fft - length + 1) // 2)


@op(namespace="signal", method=True)
def stft(
    x: Array,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Array | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
) -> Array:
    """The ``fft`` of each windowed frame of ``[..., time]``, as ``[..., frequencies, frames]``.

    Frames have ``n_fft`` samples and start ``hop_length`` apart, by default ``n_fft // 4``. With
    ``center`` the signal is first padded by half a frame at each end. ``normalized`` divides by
    ``sqrt(n_fft)``. ``onesided``, the default for real frames, keeps ``n_fft // 2 + 1`` terms.

    >>> jaxops.signal.stft(jnp.ones(8), 4, 4, center=False).real.tolist()
    [[4.0, 4.0], [0.0, 0.0], [0.0, 0.0]]
    """
    require_at_least(1, x=x)
    require_choice(pad_mode, "pad_mode", "reflect", "constant")
    hop, dtype = _hop(n_fft, hop_length), inexact_dtype(x, window)
    margin = n_fft // 2 if center else 0
    least = max(n_fft - 2 * margin, margin + 1 if pad_mode == "reflect" else 1)
    require(x.shape[-1] >= least, "x", f"have at least {least} samples for n_fft", x.shape[-1])
    is_complex = dtype.kind == "c"
    require(not (onesided and is_complex), "onesided", "be False for a complex x or window", True)
    frames = _frames(_pad_last(widen(x, dtype), margin, margin, pad_mode), n_fft, hop)
    windowed = frames * _centred(window, win_length, n_fft, dtype)
    kind = FFT if is_complex or not (onesided is None or onesided) else RFFT
    return over_one(kind, windowed, None, -1, "ortho" if normalized else "backward").mT


def _trimmed(signal: Array, n_fft: int, center: bool, length: int | None) -> Array:
    margin = n_fft // 2 if center else 0
    stop = signal.shape[-1] - margin if length is None else margin + as_int(length, "length", 0)
    return signal[..., margin:stop]


def _coverage(weights: Array, count: int, hop: int) -> Array:
    """The sum of the squared windows over each sample."""
    return _overlapped(jnp.broadcast_to(weights * weights, (count, len(weights))), hop)


def _find_uncovered(a: Arguments, result: Array) -> Faults:
    weights = _centred(a.window, a.win_length, a.n_fft, result.dtype)
    coverage = _coverage(weights, a.x.shape[-1], _hop(a.n_fft, a.hop_length))
    is_lost = jnp.abs(_trimmed(coverage, a.n_fft, a.center, a.length)) < _LEAST_COVERAGE
    return {"window must overlap so that it covers every sample, but leaves a gap": is_lost}


@op(namespace="signal", method=True, verify=_find_uncovered)
def istft(
    x: Array,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Array | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
) -> Array:
    """The inverse of ``stft``: the signal whose frames are closest to ``x``.

    ``length`` is the most samples to return. A sample that no window covers is an error, or NaN
    under ``jit``.

    >>> spectrum = jaxops.signal.stft(jnp.arange(1.0, 5.0), 2, 1)
    >>> jaxops.signal.istft(spectrum, 2, 1).tolist()
    [1.0, 2.0, 3.0, 4.0]
    """
    require_at_least(2, x=x)
    require_dtype(x.dtype.kind == "c", "x", "a complex", x.dtype)
    hop, dtype = _hop(n_fft, hop_length), inexact_dtype(x, window)
    terms = n_fft // 2 + 1 if onesided else n_fft
    rule = f"have {terms} frequencies (n_fft, onesided) and a frame on its last two axes"
    require(x.shape[-2] == terms and x.shape[-1], "x", rule, f"shape {list(x.shape)}")
    weights = _centred(window, win_length, n_fft, dtype)
    span = n_fft if win_length is None else win_length
    require(hop <= span, "hop_length", f"be at most win_length ({span})", hop)
    require(not (return_complex and onesided), "onesided", "be False with return_complex", True)
    if not return_complex:
        require_dtype(weights.dtype.kind != "c", "window", "a real", weights.dtype)
    kind, norm = IFFT if return_complex else IRFFT, "ortho" if normalized else "backward"
    signal = _overlapped(over_one(kind, x.astype(dtype).mT, n_fft, -1, norm) * weights, hop)
    coverage = _coverage(weights, x.shape[-1], hop).astype(signal.dtype)
    signal, coverage = (_trimmed(y, n_fft, center, length) for y in (signal, coverage))
    return true_divide(signal, jnp.where(jnp.abs(coverage) < _LEAST_COVERAGE, jnp.nan, coverage))
