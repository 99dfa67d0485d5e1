"""Deformable convolution: sample each tap where its offset points, then multiply matrices."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops.core import op
from jaxops.core.checks import as_int, require, require_float, require_rank, require_shape
from jaxops.core.promotion import matmul_precision, result_dtype, widen
from jaxops.ops.product_rules import with_tuned_products
from jaxops.ops.vision.sampler import Tap, as_rows, linear_taps, sample
from jaxops.ops.windows import Padding, Sizes, Window, parse_window, require_fit


def _columns(window: Window, x: Array, offset: Array, mask: Array) -> Array:
    """What each tap sees, as ``[N, H', W', taps, C]``."""
    (n, channels, *lengths), counts = x.shape, window.counts(x.shape)
    groups = mask.shape[1] // window.n_taps
    # Points are laid out as [N, H', W', taps, deformable groups].
    moves = offset.reshape(n, groups, window.n_taps, 2, *counts).transpose(3, 0, 4, 5, 2, 1)
    scales = mask.reshape(n, groups, window.n_taps, *counts).transpose(0, 3, 4, 2, 1)
    within = np.array(list(window.offsets()))
    positions = []
    for axis in range(2):
        origins = np.arange(counts[axis]) * window.stride[axis] - window.padding[axis][0]
        regular = origins.reshape(-1, *[1] * (3 - axis)) + within[:, axis, None]
        position = moves[axis] + regular.astype(moves.dtype)
        # As in Paddle, a tap that rests on the padding before the image has no gradient.
        positions.append(jnp.where(position == -1, -2, position))
    images = jnp.arange(n * groups, dtype=np.int32).reshape(n, 1, 1, 1, groups)
    taps = linear_taps(images, positions, lengths, repeat_edge=False)
    rows = as_rows(x.reshape(n * groups, channels // groups, *lengths))
    samples = sample(rows, [Tap(row, weight * scales) for row, weight in taps])
    return samples.reshape(n, *counts, window.n_taps, channels)


@op(namespace="vision.ops")
def deform_conv2d(
    x: Array,
    offset: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Array | None = None,
) -> Array:
    """``conv2d`` with each tap moved by an offset, read bilinearly and scaled by ``mask``.

    ``offset`` is ``[N, deformable_groups * taps * 2, H', W']`` and holds (down, right) pairs.
    ``mask`` is ``[N, deformable_groups * taps, H', W']``.

    >>> x, right = jnp.array([[[[2.0, 6.0]]]]), jnp.zeros((1, 2, 1, 2)).at[:, 1].set(0.5)
    >>> jaxops.vision.ops.deform_conv2d(x, right, jnp.ones((1, 1, 1, 1))).tolist()
    [[[[4.0, 3.0]]]]
    """
    require_float(x=x, offset=offset, weight=weight)
    require_rank(x, "x", 4)
    require_rank(weight, "weight", 4)
    window = parse_window(x, False, weight.shape[2:], stride, padding, dilation)
    require_fit(window, x)
    (n, channels), filters, counts = x.shape[:2], len(weight), window.counts(x.shape)
    groups, fields = as_int(groups, "groups", 1), as_int(deformable_groups, "deformable_groups", 1)
    rule = f"divide the {channels} channels of x"
    require(channels % fields == 0, "deformable_groups", rule, fields)
    rule += f" and the {filters} filters of weight"
    require(channels % groups == filters % groups == 0, "groups", rule, groups)
    expected = [filters, channels // groups, *window.size]
    require_shape(weight, "weight", expected, f"x has {channels} channels in {groups} group(s)")
    require_shape(bias, "bias", [filters], "one value for each filter")
    points = (n, fields * window.n_taps, *counts)
    require_shape(offset, "offset", [n, 2 * points[1], *counts], "a pair for each tap and output")
    require_shape(mask, "mask", points, "one value for each tap and output")

    dtype = result_dtype(x, offset, weight)
    y = widen(jnp.zeros((n, filters, *counts), dtype), dtype)
    if x.size and y.size:
        operands = (x, offset, jnp.ones(points, dtype) if mask is None else mask)
        # Sampling again is cheaper than keeping four corners of every tap for the gradient.
        gather = jax.checkpoint(_columns, static_argnums=0)
        columns = gather(window, *(widen(operand, dtype) for operand in operands))
        y = with_tuned_products(
            functools.partial(jnp.einsum, "nhwtgc,gfct->ngfhw", precision=matmul_precision()),
            y.dtype,
            columns.reshape(*columns.shape[:4], groups, -1),
            widen(weight, dtype).reshape(groups, filters // groups, -1, window.n_taps),
        ).reshape(y.shape)
    return (y if bias is None else y + widen(bias, dtype)[:, None, None]).astype(dtype)
