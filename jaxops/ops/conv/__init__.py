"""Convolution of every rank."""

import dataclasses
import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxops.core import nn_op
from jaxops.core.checks import as_int, require, require_float, require_rank, require_shape
from jaxops.core.promotion import matmul_precision, result_dtype, widen
from jaxops.ops.conv.native import Convolution
from jaxops.ops.conv.primitive import convolve, convolve_transposed
from jaxops.ops.windows import (
    Padding,
    Sizes,
    Window,
    is_channels_last,
    parse_window,
    per_axis,
    require_fit,
)


def _window(
    rank: int, x: Array, weight: Array,
    stride: Sizes, padding: Padding, dilation: Sizes, data_format: str,
) -> Window:  # fmt: skip
    require_float(x=x, weight=weight)
    channels_last = is_channels_last(x, rank, data_format)
    require_rank(weight, "weight", rank + 2)
    return parse_window(x, channels_last, weight.shape[2:], stride, padding, dilation)


def _apply(
    product: Callable[[Convolution, Array, Array], Array], conv: Convolution,
    shape: tuple[int, ...], x: Array, weight: Array, bias: Array | None,
) -> Array:  # fmt: skip
    """``product`` of ``x`` and ``weight``, which has this ``shape``, plus the bias."""
    window, dtype = conv.window, result_dtype(x, weight)
    filters = shape[window.channel_axis]
    require_shape(bias, "bias", [filters], "one value for each filter")
    if x.size and math.prod(shape):
        y = product(conv, x.astype(dtype), weight.astype(dtype))
    else:
        y = jnp.zeros(shape, dtype)
    if bias is None:
        return y
    shift = widen(bias, dtype).reshape(window.laid_out(1, filters, [1] * len(window.size)))
    return (widen(y, dtype) + shift).astype(dtype)


def _conv(
    rank: int, x: Array, weight: Array, bias: Array | None,
    stride: Sizes, padding: Padding, dilation: Sizes, groups: int, data_format: str,
) -> Array:  # fmt: skip
    window = _window(rank, x, weight, stride, padding, dilation, data_format)
    channels, filters = x.shape[window.channel_axis], len(weight)
    groups = as_int(groups, "groups", 1)
    rule = f"divide the {channels} channels of x and the {filters} filters of weight"
    require(channels % groups == filters % groups == 0, "groups", rule, groups)
    expected = [filters, channels // groups, *window.size]
    require_shape(weight, "weight", expected, f"x has {channels} channels in {groups} group(s)")
    require_fit(window, x)
    conv = Convolution(window, groups, x.shape, weight.shape, matmul_precision())
    return _apply(convolve, conv, conv.output_shape, x, weight, bias)


def _transposed_sizes(
    x: Array, window: Window, output_padding: Sizes, output_size: Sizes | None
) -> tuple[list[int], tuple[int, ...]]:
    """The least spatial sizes that the window maps to those of ``x``, and what to add to each."""
    axes = zip(window.spatial(x.shape), window.stride, window.extent, window.padding, strict=True)
    least = [(n - 1) * stride + extent - sum(pads) for n, stride, extent, pads in axes]
    extra = per_axis(output_padding, len(least), "output_padding", 0)
    if output_size is None:
        limits = list(map(max, window.stride, window.dilation))
        rule = f"be less than the stride or the dilation, {limits}"
        require(all(map(int.__lt__, extra, limits)), "output_padding", rule, output_padding)
        return least, extra
    require(not any(extra), "output_padding", "be 0 when output_size is given", output_padding)
    extra = tuple(map(int.__sub__, per_axis(output_size, len(least), "output_size"), least))
    fits = all(0 <= more < stride for more, stride in zip(extra, window.stride, strict=True))
    require(fits, "output_size", f"be {least}, or more by less than one stride", output_size)
    return least, extra


def _conv_transpose(
    rank: int, x: Array, weight: Array, bias: Array | None, stride: Sizes, padding: Padding,
    output_padding: Sizes, dilation: Sizes, groups: int, output_size: Sizes | None,
    data_format: str,
) -> Array:  # fmt: skip
    window = _window(rank, x, weight, stride, padding, dilation, data_format)
    channels, groups = x.shape[window.channel_axis], as_int(groups, "groups", 1)
    require(channels % groups == 0, "groups", f"divide the {channels} channels of x", groups)
    require_shape(weight, "weight", [channels, *weight.shape[1:]], f"x has {channels} channels")
    least, extra = _transposed_sizes(x, window, output_padding, output_size)
    sizes = list(map(int.__add__, least, extra))
    require(min(sizes) > 0, "padding", "leave some output", f"{padding}, which leaves {sizes}")
    pads = [(low, high - more) for (low, high), more in zip(window.padding, extra, strict=True)]
    window = dataclasses.replace(window, padding=tuple(pads))
    shape = window.laid_out(x.shape[0], weight.shape[1] * groups, sizes)
    conv = Convolution(window, groups, shape, weight.shape, matmul_precision())
    return _apply(convolve_transposed, conv, shape, x, weight, bias)


@nn_op(aliases=["conv1d"])
def conv1d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NCL",
) -> Array:
    """``conv2d`` over one spatial axis.

    >>> F.conv1d(jnp.array([[[1.0, 2.0, 4.0]]]), jnp.array([[[-1.0, 1.0]]])).tolist()
    [[[1.0, 2.0]]]
    """
    return _conv(1, x, weight, bias, stride, padding, dilation, groups, data_format)


@nn_op(aliases=["conv2d"])
def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NCHW",
) -> Array:
    """Cross-correlate ``x`` with filters of shape ``[filters, channels / groups, height, width]``.

    ``padding`` is ``"SAME"``, ``"VALID"``, one amount, one for each spatial axis, a flat list of
    (before, after) amounts, or a (before, after) pair for every axis of ``x``.

    >>> F.conv2d(jnp.ones((1, 3, 8, 8)), jnp.ones((16, 3, 3, 3)), stride=2, padding=1).shape
    (1, 16, 4, 4)
    """
    return _conv(2, x, weight, bias, stride, padding, dilation, groups, data_format)


@nn_op(aliases=["conv3d"])
def conv3d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
) -> Array:
    """``conv2d`` over three spatial axes.

    >>> F.conv3d(jnp.ones((1, 3, 4, 4, 4)), jnp.ones((8, 3, 3, 3, 3))).shape
    (1, 8, 2, 2, 2)
    """
    return _conv(3, x, weight, bias, stride, padding, dilation, groups, data_format)


@nn_op
def conv1d_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    output_size: Sizes | None = None,
    data_format: str = "NCL",
) -> Array:
    """``conv2d_transpose`` over one spatial axis. Here ``groups`` comes before ``dilation``.

    >>> F.conv1d_transpose(jnp.array([[[1.0, 2.0]]]), jnp.ones((1, 1, 3)), stride=2).tolist()
    [[[1.0, 1.0, 3.0, 2.0, 2.0]]]
    """
    return _conv_transpose(
        1, x, weight, bias, stride, padding, output_padding, dilation, groups, output_size,
        data_format,
    )  # fmt: skip


@nn_op
def conv2d_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    output_size: Sizes | None = None,
    data_format: str = "NCHW",
) -> Array:
    """The transpose of ``conv2d``, with weights ``[channels, filters / groups, height, width]``.

    An axis of size ``n`` grows to ``(n - 1) * stride + dilation * (kernel - 1) + 1``, less its
    ``padding``. ``output_padding`` lengthens its end, or ``output_size`` gives its final size.
    ``"SAME"`` stands for the padding that ``conv2d`` would give ``x``.

    >>> F.conv2d_transpose(jnp.ones((1, 3, 4, 4)), jnp.ones((3, 8, 2, 2)), stride=2).shape
    (1, 8, 8, 8)
    """
    return _conv_transpose(
        2, x, weight, bias, stride, padding, output_padding, dilation, groups, output_size,
        data_format,
    )  # fmt: skip


@nn_op
def conv3d_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    output_size: Sizes | None = None,
    data_format: str = "NCDHW",
) -> Array:
    """``conv2d_transpose`` over three spatial axes. Here ``groups`` comes before ``dilation``.

    >>> F.conv3d_transpose(jnp.ones((1, 3, 2, 2, 2)), jnp.ones((3, 8, 3, 3, 3))).shape
    (1, 8, 4, 4, 4)
    """
    return _conv_transpose(
        3, x, weight, bias, stride, padding, output_padding, dilation, groups, output_size,
        data_format,
    )  # fmt: skip
