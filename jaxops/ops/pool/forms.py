"""Sums and maxima over windows: XLA's ``reduce_window``, and faster forms for CPU."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.ops.conv.native import Convolution
from jaxops.ops.conv.primitive import convolve
from jaxops.ops.numerics import extreme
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


def window_sums(x: Array, window: Window) -> Array:
    """The sum of each window."""

    def native(x: Array) -> Any:
        return _reduce_window(x, 0.0, lax.add, window)

    def tuned(x: Array) -> Any:
        if window.n_taps > 16 and _is_tiled(x, window):
            return _tiles(x, window).sum(_tap_axes(window))
        channels = x.shape[window.channel_axis]
        if window.n_taps > MAX_UNROLLED_TAPS or not x.size:
            return native(x)
        ones = jnp.ones((channels, 1, *window.size), x.dtype)
        return convolve(Convolution(window, channels, x.shape, ones.shape, None), x, ones)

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
    if values.shape[axis] > 16:  # only then do two vectorised passes beat one that is not
        top = extreme(values, [axis], keepdims=True, largest=True)
        return top.squeeze(axis), _position_if_winner(values, positions, top).min(axis)
    operands = (values, jnp.broadcast_to(positions, values.shape))
    return lax.reduce(operands, (values.dtype.type(-math.inf), _NOWHERE), _better, [axis])


def first_maximum_positions(x: Array, window: Window) -> Array:
    """For each window, the flat position in the plane of its first NaN or else first maximum."""

    def native(x: Array, positions: Array) -> Any:
        operands = (x, jnp.broadcast_to(positions, x.shape))
        return _reduce_window(operands, (x.dtype.type(-math.inf), _NOWHERE), _better, window)[1]

    def unrolled(x: Array, positions: Array) -> Array:
        maxima = _unrolled_maxima(x, window)
        taps = zip(window.taps(x, -math.inf), window.taps(positions, _NOWHERE), strict=True)
        return functools.reduce(jnp.minimum, (_position_if_winner(*tap, maxima) for tap in taps))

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


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _unrolled_maxima(x: Array, window: Window) -> Array:
    return functools.reduce(jnp.maximum, window.taps(x, -math.inf))


def _winning_taps(x: Array, y: Array, window: Window) -> Array:
    """Which tap gave each maximum. Padding is marked by NaN, which equals nothing."""
    winners = jnp.zeros(y.shape, dtypes.uint8)
    # A NaN in the input won its window; read as +inf, it can be found by equality too.
    x, y = (jnp.where(v != v, math.inf, v) for v in (x, y))
    for number, tap in reversed(list(enumerate(window.taps(x, math.nan)))):
        winners = jnp.where(tap == y, number, winners)
    return winners


@_unrolled_maxima.defjvp
def _unrolled_maxima_jvp(
    window: Window, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    y = _unrolled_maxima(x, window)
    winners = lax.optimization_barrier(
        _winning_taps(lax.stop_gradient(x), lax.stop_gradient(y), window)
    )

    def backward(dy: Array) -> Array:
        return window.spread(
            [dy, winners], lambda tap, dy, won: jnp.where(won == tap, dy, 0), x.shape
        )

    if _is_tiled(x, window):
        axes = _tap_axes(window)
        tiles = _tiles(dx, window)
        numbers = jnp.arange(window.n_taps, dtype=winners.dtype)
        numbers = numbers.reshape([n if i in axes else 1 for i, n in enumerate(tiles.shape)])
        return y, jnp.where(jnp.expand_dims(winners, axes) == numbers, tiles, 0).sum(axes)
    # Reverse mode transposes this again, which gives back the fast backward pass.
    return y, jax.linear_transpose(backward, y)(dx)[0]


def window_maxima(x: Array, window: Window) -> Array:
    """The maximum of each window. The first of a tie takes the gradient."""
    tuned = _unrolled_maxima if window.n_taps <= MAX_UNROLLED_TAPS else _gathered_maxima
    maxima: Array = lax.platform_dependent(
        x,
        cpu=lambda x: tuned(x, window),
        default=lambda x: _reduce_window(x, -math.inf, lax.max, window),
    )
    return maxima
