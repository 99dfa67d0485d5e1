"""Sums and maxima over windows: XLA's ``reduce_window``, and faster forms for CPU."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.ops.bounds import extreme
from jaxops.ops.conv.native import Convolution
from jaxops.ops.conv.primitive import convolve
from jaxops.ops.linear_maps import linear_map
from jaxops.ops.sliding import Combine, slide, spread
from jaxops.ops.windows import MAX_UNROLLED_TAPS, Window

_NOWHERE = dtypes.int32.type(2**31 - 1)


def _reduce_window(x: Any, identity: Any, combine: Callable[..., Any], window: Window) -> Any:
    return lax.reduce_window(
        x,
        identity,
        combine,
        window.laid_out(1, 1, window.size),
        window.laid_out(1, 1, window.stride),
        window.laid_out((0, 0), (0, 0), window.padding),
    )


def _tiles(x: Array, window: Window, fill: float = 0) -> Array:
    """For windows that do not overlap: each spatial axis split into (window, tap)."""
    counts = window.counts(x.shape)
    pads = [
        (low, count * k - n - low)
        for n, count, k, (low, _) in zip(
            window.spatial(x.shape), counts, window.size, window.padding, strict=True
        )
    ]
    split = [n for pair in zip(counts, window.size, strict=True) for n in pair]
    return window.pad(x, pads, fill).reshape(
        window.laid_out(len(x), x.shape[window.channel_axis], split)
    )


def _tap_axes(window: Window) -> tuple[int, ...]:
    return tuple(axis + i + 1 for i, axis in enumerate(window.axes))


def _is_tiled(x: Array, window: Window) -> bool:
    axes = zip(window.size, window.stride, window.counts(x.shape), strict=True)
    return all(size == stride or count == 1 for size, stride, count in axes)


def window_sums(x: Array, window: Window, scale: float = 1) -> Array:
    """The sum of each window, times ``scale``."""

    def native(x: Array) -> Any:
        return _reduce_window(x, 0.0, lax.add, window) * scale

    def tuned(x: Array) -> Any:
        if window.n_taps > 16 and _is_tiled(x, window):
            return _tiles(x, window).sum(_tap_axes(window)) * scale
        channels = x.shape[window.channel_axis]
        if window.n_taps > MAX_UNROLLED_TAPS or not x.size:
            return native(x)
        # With weights that LLVM can see to be 1, the loop comes out three times slower.
        w = lax.optimization_barrier(jnp.full((channels, 1, *window.size), scale, x.dtype))
        return convolve(
            Convolution(window, channels, x.shape, w.shape, None, keeps_layout=True), x, w
        )

    sums: Array = lax.platform_dependent(x, cpu=tuned, default=native)
    return sums


def plane_positions(x: Array, axes: Sequence[int]) -> Array:
    """Flat positions in the plane that spans ``axes``, shaped to broadcast against ``x``."""
    plane = [n if axis in axes else 1 for axis, n in enumerate(x.shape)]
    return jnp.arange(math.prod(plane), dtype=dtypes.int32).reshape(plane)


def _position_if_winner(values: Array, positions: Array, maxima: Array) -> Array:
    """The position of each value that is NaN or the maximum. The least of these has won."""
    return jnp.where((values == maxima) | (values != values), positions, _NOWHERE)


def _better(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    top = jnp.maximum(a[0], b[0])
    return top, jnp.minimum(_position_if_winner(*a, top), _position_if_winner(*b, top))


def first_maxima(values: Array, positions: Array, axis: int) -> tuple[Array, Array]:
    """The maxima along an axis, and the least of the ``positions`` at which each is found."""
    top = extreme(values, [axis], keepdims=True, largest=True)
    return top.squeeze(axis), _position_if_winner(values, positions, top).min(axis)


def first_of_greatest(taps: Sequence[Array], positions: Sequence[Array]) -> tuple[Array, Array]:
    """``first_maxima`` of a few arrays, in place of an axis."""
    top = greatest(taps)
    found = (_position_if_winner(*tap, top) for tap in zip(taps, positions, strict=True))
    return top, functools.reduce(jnp.minimum, found)


def first_maximum_positions(x: Array, window: Window) -> Array:
    """For each window, the flat position in the plane of its first NaN or else first maximum."""

    def native(x: Array, positions: Array) -> Any:
        operands = (x, jnp.broadcast_to(positions, x.shape))
        return _reduce_window(operands, (x.dtype.type(-math.inf), _NOWHERE), _better, window)[1]

    def unrolled(x: Array, positions: Array) -> Array:
        return first_of_greatest(window.taps(x, -math.inf), window.taps(positions, _NOWHERE))[1]

    tuned = unrolled if window.n_taps <= MAX_UNROLLED_TAPS else native
    found: Array = lax.platform_dependent(
        lax.stop_gradient(x), plane_positions(x, window.axes), cpu=tuned, default=native
    )
    return found


def values_at(x: Array, positions: Array, axes: Sequence[int]) -> Array:
    """The elements at flat positions of a plane that spans ``axes``."""
    first, stop = axes[0], axes[-1] + 1
    flat = jnp.take_along_axis(
        lax.collapse(x, first, stop), lax.collapse(positions, first, stop), first, mode="clip"
    )
    return flat.reshape(positions.shape)


def _gathered_maxima(x: Array, window: Window) -> Array:
    return values_at(x, first_maximum_positions(x, window), window.axes)


def _over_taps(combine: Combine, x: Array, window: Window, *others: Array) -> Array:
    if _is_tiled(x, window) and not any(map(any, window.padding)):
        return combine(
            window.taps(x), *others
        )  # reads each element once, so it may fuse with anything
    return slide(window, combine, x, *others, fill=-math.inf)


def greatest(taps: Sequence[Array]) -> Array:
    return functools.reduce(jnp.maximum, taps)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _unrolled_maxima(x: Array, window: Window) -> Array:
    return _over_taps(greatest, x, window)


def _winning_taps(x: Array, y: Array, window: Window) -> Array:
    """Which tap gave each maximum ``y``."""

    def first(taps: Sequence[Array], top: Array) -> Array:
        winners = jnp.zeros_like(top, dtypes.int32)
        for number, tap in reversed(list(enumerate(taps))):
            winners = jnp.where((tap == top) | (tap != tap), number, winners)
        return winners.astype(np.int8)

    winners = _over_taps(first, x, window, y)
    if not any(low for low, _ in window.padding):
        return winners
    # The padding must not win a tie at minus infinity.
    axes = zip(window.padding, window.stride, window.spatial(y.shape), strict=True)
    skipped = [np.maximum(low - stride * np.arange(count), 0) for (low, _), stride, count in axes]
    inside = np.ravel_multi_index(np.ix_(*skipped), window.size).astype(np.int8)
    return jnp.where(y == -math.inf, inside.reshape(window.laid_out(1, 1, inside.shape)), winners)


@_unrolled_maxima.defjvp
def _unrolled_maxima_jvp(
    window: Window, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    y, shape = _unrolled_maxima(x, window), x.shape

    def if_won(tap: Any, values: Array, winners: Array) -> Array:
        return jnp.where(winners == np.asarray(tap, np.int8), values, 0)

    def forward(dx: Array, winners: Array) -> Array:
        return functools.reduce(
            jnp.add, (if_won(*tap, winners) for tap in enumerate(window.taps(dx)))
        )

    def backward(dy: Array, winners: Array) -> Array:
        return spread(window, if_won, shape, [dy, winners])

    winners = _winning_taps(lax.stop_gradient(x), lax.stop_gradient(y), window)
    return y, linear_map(forward, backward, dx, winners)


def window_maxima(x: Array, window: Window) -> Array:
    """The maximum of each window. The first of a tie takes the gradient."""
    tuned = _unrolled_maxima if window.n_taps <= MAX_UNROLLED_TAPS else _gathered_maxima
    maxima: Array = lax.platform_dependent(
        x,
        cpu=lambda x: tuned(x, window),
        default=lambda x: _reduce_window(x, -math.inf, lax.max, window),
    )
    return maxima
