"""Pooling of every rank."""

import dataclasses
import functools
import math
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
    require_fit,
    require_plane,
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
        extra = -(n + low + high - k) % s if ceil_mode else 0
        starts_outside = high + extra >= k
        # As in Paddle, a window larger than the input by less than one stride still counts.
        overhang = k - (n + low + high)
        extra = overhang if 0 < overhang < s else extra
        pads.append((low, high + (0 if starts_outside else extra)))
    window = dataclasses.replace(given, padding=tuple(pads))
    require_fit(window, x)
    require_plane(x, window.axes)
    return given, window


def _require_input_in_each(window: Window, x: Array, padding: Padding) -> None:
    """A window of nothing but padding has no maximum, and no mean of its inputs."""
    axes = zip(
        window.spatial(x.shape),
        window.counts(x.shape),
        window.size,
        window.stride,
        window.padding,
        strict=True,
    )
    holds = all(low < k and (count - 1) * s - low < n for n, count, k, s, (low, _) in axes)
    require(holds, "padding", f"leave part of x in each window of {list(window.size)}", padding)


def _max_pool(
    rank: int, x: Array, size: Sizes, stride: Sizes | None, padding: Padding,
    return_mask: bool, ceil_mode: bool, data_format: str,
) -> Array | tuple[Array, Array]:  # fmt: skip
    _, window = _windows(rank, x, size, stride, padding, ceil_mode, data_format)
    _require_input_in_each(window, x, padding)
    wide = widen(x, x.dtype)
    y = window_maxima(wide, window).astype(x.dtype)
    return (y, first_maximum_positions(wide, window)) if return_mask else y


def _lengths(x: Array, given: Window, window: Window, exclusive: bool) -> list[Any]:
    """Each window's length along each axis. Padding counts unless ``exclusive``."""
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
    return lengths


def _avg_pool(
    rank: int, x: Array, size: Sizes, stride: Sizes | None, padding: Padding,
    ceil_mode: bool, exclusive: bool, divisor: Scalar | None, data_format: str,
) -> Array:  # fmt: skip
    given, window = _windows(rank, x, size, stride, padding, ceil_mode, data_format)
    wide, lengths = widen(x, x.dtype), _lengths(x, given, window, exclusive)
    if exclusive and divisor is None:
        _require_input_in_each(window, x, padding)
    if divisor is not None:
        areas = as_scalar(divisor, "divisor_override", wide.dtype)
    elif not all((n == k).all() for n, k in zip(lengths, window.size, strict=True)):
        areas = functools.reduce(jnp.multiply, jnp.ix_(*(n.astype(wide.dtype) for n in lengths)))
        areas = areas.reshape(window.laid_out(1, 1, areas.shape))
    elif window.n_taps.bit_count() == 1:  # the reciprocal is exact, which saves a pass
        return window_sums(wide, window, 1 / window.n_taps).astype(x.dtype)
    else:
        areas = jnp.asarray(window.n_taps, wide.dtype)
    return true_divide(window_sums(wide, window), areas).astype(x.dtype)


def _power(x: Array, exponent: float) -> Array:
    """``x ** exponent``, with a gradient of 0 at 0 where it would not be finite."""
    if exponent >= 1 and float(exponent).is_integer():
        return x ** int(exponent)
    safe = jnp.where(x == 0, 1, x)
    powers = jnp.sqrt(safe) if exponent == 0.5 else safe**exponent
    return jnp.where(x == 0, 0 if exponent > 0 else math.inf, powers)


def _lp_pool(
    rank: int, x: Array, p: float, size: Sizes, stride: Sizes | None, padding: Padding,
    ceil_mode: bool, data_format: str,
) -> Array:  # fmt: skip
    require(p != 0 and p == p, "norm_type", "be a number other than 0", p)
    if isinstance(padding, bool):  # PyTorch has no padding, and its fifth argument is ceil_mode
        return _lp_pool(rank, x, p, size, stride, 0, padding, data_format)
    _, window = _windows(rank, x, size, stride, padding, ceil_mode, data_format)
    wide = widen(x, x.dtype)
    if math.isfinite(p):
        return _power(window_sums(_power(wide, p), window), 1 / p).astype(x.dtype)
    _require_input_in_each(window, x, padding)
    y = window_maxima(wide, window) if p > 0 else -window_maxima(-jnp.abs(wide), window)
    return y.astype(x.dtype)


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
    """``max_pool2d`` over one spatial axis.

    >>> F.max_pool1d(jnp.array([[[1.0, 3.0, 2.0, 0.0]]]), 2).tolist()
    [[[3.0, 2.0]]]
    """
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

    >>> y, mask = F.max_pool2d(jnp.array([[[[1.0, 3.0], [4.0, 2.0]]]]), 2, return_mask=True)
    >>> y.item(), mask.item()
    (4.0, 2)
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
    """``max_pool2d`` over three spatial axes.

    >>> F.max_pool3d(jnp.ones((1, 3, 4, 4, 5)), 2, ceil_mode=True).shape
    (1, 3, 2, 2, 3)
    """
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
    """``avg_pool2d`` over one spatial axis.

    >>> F.avg_pool1d(jnp.array([[[3.0, 6.0, 9.0]]]), 3, 1, 1).tolist()
    [[[4.5, 6.0, 7.5]]]
    """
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

    >>> F.avg_pool2d(jnp.array([[[[1.0, 3.0], [4.0, 2.0]]]]), 2).tolist()
    [[[[2.5]]]]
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
    """``avg_pool2d`` over three spatial axes.

    >>> F.avg_pool3d(jnp.ones((1, 3, 4, 4, 5)), 2).shape
    (1, 3, 2, 2, 2)
    """
    return _avg_pool(
        3, x, kernel_size, stride, padding, ceil_mode, exclusive, divisor_override, data_format
    )


@nn_op
def lp_pool1d(
    x: Array,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    data_format: str = "NCL",
) -> Array:
    """``lp_pool2d`` over one spatial axis.

    >>> F.lp_pool1d(jnp.array([[[3.0, 4.0, 0.0, 0.0]]]), 2, 2).tolist()
    [[[5.0, 0.0]]]
    """
    return _lp_pool(1, x, norm_type, kernel_size, stride, padding, ceil_mode, data_format)


@nn_op
def lp_pool2d(
    x: Array,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Array:
    """``sum(x ** p) ** (1 / p)`` over each window, for ``p = norm_type``. Odd powers keep signs.

    ``inf`` gives the maximum and ``-inf`` the least magnitude. A window of zeros has gradient 0.

    >>> F.lp_pool2d(jnp.ones((1, 1, 2, 2)), 2, 2).tolist()
    [[[[2.0]]]]
    """
    return _lp_pool(2, x, norm_type, kernel_size, stride, padding, ceil_mode, data_format)
