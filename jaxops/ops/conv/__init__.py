"""Convolution of every rank."""

import math

import jax.numpy as jnp
from jax import Array

from jaxops.core import nn_op
from jaxops.core.checks import as_int, require, require_float, require_rank, require_shape
from jaxops.core.promotion import matmul_precision, result_dtype, widen
from jaxops.ops.conv.forms import Convolution
from jaxops.ops.conv.primitive import convolve
from jaxops.ops.windows import Padding, Sizes, is_channels_last, parse_window, require_fit


def _conv(
    rank: int, x: Array, weight: Array, bias: Array | None,
    stride: Sizes, padding: Padding, dilation: Sizes, groups: int, data_format: str,
) -> Array:  # fmt: skip
    require_float(x=x, weight=weight)
    channels_last = is_channels_last(x, rank, data_format)
    require_rank(weight, "weight", rank + 2)
    window = parse_window(x, channels_last, weight.shape[2:], stride, padding, dilation)
    channels, filters, groups = (
        x.shape[window.channel_axis],
        len(weight),
        as_int(groups, "groups", 1),
    )
    rule = f"divide the {channels} channels of x and the {filters} filters of weight"
    require(channels % groups == filters % groups == 0, "groups", rule, groups)
    expected = [filters, channels // groups, *window.size]
    require_shape(weight, "weight", expected, f"x has {channels} channels in {groups} group(s)")
    require_shape(bias, "bias", [filters], "one value for each filter")
    require_fit(window, x)
    dtype = result_dtype(x, weight)
    conv = Convolution(window, groups, x.shape, weight.shape, matmul_precision())
    if x.size and math.prod(conv.output_shape):
        y = convolve(conv, x.astype(dtype), weight.astype(dtype))
    else:
        y = jnp.zeros(conv.output_shape, dtype)
    if bias is None:
        return y
    shift = widen(bias, dtype).reshape(window.laid_out(1, filters, [1] * rank))
    return (widen(y, dtype) + shift).astype(dtype)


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
    """``conv2d`` over one spatial axis."""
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
    """``conv2d`` over three spatial axes."""
    return _conv(3, x, weight, bias, stride, padding, dilation, groups, data_format)
