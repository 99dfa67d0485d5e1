"""Pooling of every rank."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops.core import Scalar, nn_op
from jaxops.core.checks import as_scalar, require, require_float
from jaxops.core.definition import Arguments
from jaxops.core.promotion import widen
from jaxops.core.staging import concrete
from jaxops.ops.numerics import true_divide
from jaxops.ops.pool.forms import first_maximum_positions, window_maxima, window_sums
from jaxops.ops.windows import (
    Padding,
    Sizes,
    Window,
    is_channels_last,
    parse_window,
    per_axis,
    require_fit,
)


def _windows(
    rank: int, x: Array, size: Sizes, stride: Sizes | None, padding: Padding,
    ceil_mode: bool, data_format: str,
) -> tuple[Window, Window]:  # fmt: skip
    """The window as given, and with the further padding that ``ceil_mode`` calls for."""
    require_float(x=x)
    channels_last = is_channels_last(x, rank, data_format)
    given = parse_window(x, channels_last, size, size if stride is None else stride, padding)
    pads = []
    for n, k, s, (low, high) in zip(
        given.spatial(x.shape), given.size, given.stride, given.padding, strict=True
    ):
        require(max(low, high) < k, "padding", f"be less than kernel_size ({size})", padding)
        extra = -(n + low + high - k) % s if ceil_mode else 0
        starts_outside = n + low + high + extra - k >= n + low
        # As in Paddle, a window larger than the input by less than one stride still counts.
        overhang = k - (n + low + high)
        extra = overhang if 0 < overhang < s else extra
        pads.append((low, high + (0 if starts_outside else extra)))
    window = dataclasses.replace(given, padding=tuple(pads))
    require_fit(window, x)
    require(all(window.spatial(x.shape)), "x", "not be empty along a spatial axis", list(x.shape))
    return given, window


def _max_pool(
    rank: int, x: Array, size: Sizes, stride: Sizes | None, padding: Padding,
    return_mask: bool, ceil_mode: bool, data_format: str,
) -> Array | tuple[Array, Array]:  # fmt: skip
    _, window = _windows(rank, x, size, stride, padding, ceil_mode, data_format)
    wide = widen(x, x.dtype)
    y = window_maxima(wide, window).astype(x.dtype)
    return (y, first_maximum_positions(wide, window)) if return_mask else y


def _areas(x: Array, given: Window, window: Window, exclusive: bool) -> Array:
    """How many positions each window covers. Padding counts unless ``exclusive``."""
    lengths = []
    axes = zip(
        window.spatial(x.shape),
        window.counts(x.shape),
        window.size,
        window.stride,
        given.padding,
        strict=True,
    )
    for n, count, k, s, (low, high) in axes:
        start = np.arange(count) * s - low
        first, last = (0, n) if exclusive else (-low, n + high)
        lengths.append(np.minimum(start + k, last) - np.maximum(start, first))
    areas = functools.reduce(jnp.multiply, jnp.ix_(*map(jnp.asarray, lengths)))
    return areas.reshape(window.laid_out(1, 1, areas.shape))


def _avg_pool(
    rank: int, x: Array, size: Sizes, stride: Sizes | None, padding: Padding,
    ceil_mode: bool, exclusive: bool, divisor: Scalar | None, data_format: str,
) -> Array:  # fmt: skip
    given, window = _windows(rank, x, size, stride, padding, ceil_mode, data_format)
    sums = window_sums(widen(x, x.dtype), window)
    if divisor is None:
        areas = _areas(x, given, window, exclusive).astype(sums.dtype)
    else:
        areas = as_scalar(divisor, "divisor_override", sums.dtype)
    return true_divide(sums, areas).astype(x.dtype)


def _check_divisor(a: Arguments) -> None:
    divisor = concrete(a.divisor_override)
    require(divisor is None or np.all(divisor > 0), "divisor_override", "be positive", divisor)


@nn_op
def max_pool1d(
    x: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
) -> Array | tuple[Array, Array]:
    """``max_pool2d`` over one spatial axis."""
    return _max_pool(1, x, kernel_size, stride, padding, return_mask, ceil_mode, "NCL")


@nn_op
def max_pool2d(
    x: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Array | tuple[Array, Array]:
    """The largest value in each window. NaN wins, and the first of a tie takes the gradient.

    With ``return_mask``, also its flat position in the unpadded plane. With ``ceil_mode``, a last
    window may overhang the end as long as it starts inside the input.
    """
    return _max_pool(2, x, kernel_size, stride, padding, return_mask, ceil_mode, data_format)


@nn_op
def max_pool3d(
    x: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
) -> Array | tuple[Array, Array]:
    """``max_pool2d`` over three spatial axes."""
    return _max_pool(3, x, kernel_size, stride, padding, return_mask, ceil_mode, data_format)


@nn_op
def avg_pool1d(
    x: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
) -> Array:
    """``avg_pool2d`` over one spatial axis."""
    return _avg_pool(1, x, kernel_size, stride, padding, ceil_mode, exclusive, None, "NCL")


@nn_op(check=_check_divisor)
def avg_pool2d(
    x: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: Scalar | None = None,
    data_format: str = "NCHW",
) -> Array:
    """The mean of each window, leaving out padding if ``exclusive``.

    With ``divisor_override``, each window's sum is divided by that instead.
    """
    return _avg_pool(
        2, x, kernel_size, stride, padding, ceil_mode, exclusive, divisor_override, data_format
    )


@nn_op(check=_check_divisor)
def avg_pool3d(
    x: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: Scalar | None = None,
    data_format: str = "NCDHW",
) -> Array:
    """``avg_pool2d`` over three spatial axes."""
    return _avg_pool(
        3, x, kernel_size, stride, padding, ceil_mode, exclusive, divisor_override, data_format
    )


def _adaptive_means(x: Array, axis: int, count: int) -> Array:
    """Means over ``count`` windows of one axis, which overlap unless ``count`` divides it."""
    length = x.shape[axis]
    if length % count == 0:
        return x.reshape(*x.shape[:axis], count, length // count, *x.shape[axis + 1 :]).mean(
            axis + 1
        )
    starts, stops = (
        np.arange(count) * length // count,
        -(-np.arange(1, count + 1) * length // count),
    )
    positions = starts[:, None] + np.arange((stops - starts).max())
    gathered = jnp.moveaxis(x, axis, -1)[..., np.minimum(positions, length - 1)]
    sums = jnp.where(positions < stops[:, None], gathered, 0).sum(-1)
    return jnp.moveaxis(sums / (stops - starts).astype(x.dtype), -1, axis)


@nn_op
def adaptive_avg_pool2d(
    x: Array, output_size: int | Sequence[int | None], data_format: str = "NCHW"
) -> Array:
    """Average pooling to a given output size. ``None`` keeps the size of an axis."""
    require_float(x=x)
    axes = (1, 2) if is_channels_last(x, 2, data_format) else (2, 3)
    require(all(x.shape[a] for a in axes), "x", "not be empty along a spatial axis", list(x.shape))
    wanted: Any = output_size
    if isinstance(wanted, tuple) and len(wanted) == 2:
        wanted = [x.shape[a] if n is None else n for a, n in zip(axes, wanted, strict=True)]
    y, counts = widen(x, x.dtype), per_axis(wanted, 2, "output_size")
    if counts == (1, 1):
        return y.mean(axes, keepdims=True).astype(x.dtype)
    for axis, count in zip(axes, counts, strict=True):
        y = _adaptive_means(y, axis, count)
    return y.astype(x.dtype)
