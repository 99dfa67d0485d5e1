"""Sampling an image on a grid of normalised coordinates."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops.core import nn_op
from jaxops.core.checks import as_ints, require, require_choice, require_rank, require_real
from jaxops.core.promotion import inexact_dtype, widen
from jaxops.ops.vision.sampler import as_rows, linear_taps, nearest_taps, sample


def _reflect(position: Array, low: float, high: float) -> Array:
    """Fold a position back and forth until it lies between two mirrors."""
    period = 2 * (high - low)
    if not period:
        return position
    offset = position - low
    within = offset - period * jnp.round(offset / period)
    return low + jnp.where(within < 0, -within, within)


@nn_op
def grid_sample(
    x: Array,
    grid: Array,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Array:
    """Read ``x[N, C, H, W]`` at the points ``grid[N, H', W', (x, y)]``, or the same in 3-D.

    Coordinates run from -1 to 1: between the centres of the outer pixels with ``align_corners``,
    else between their outer edges. ``mode`` is ``"bilinear"`` or ``"nearest"``. ``padding_mode``
    says what lies outside: ``"zeros"``, ``"border"`` or ``"reflection"``.

    >>> F.grid_sample(jnp.array([[[[2.0, 6.0]]]]), jnp.array([[[[0.5, 0.0]]]])).tolist()
    [[[[5.0]]]]
    """
    require_choice(mode, "mode", "bilinear", "nearest")
    require_choice(padding_mode, "padding_mode", "zeros", "border", "reflection")
    require_rank(x, "x", 4, 5)
    require_real(grid=grid)
    lengths = x.shape[2:]
    fits = grid.ndim == x.ndim and (grid.shape[0], grid.shape[-1]) == (x.shape[0], len(lengths))
    rule = f"have shape [{x.shape[0]}, {'size, ' * len(lengths)}{len(lengths)}]"
    require(fits, "grid", rule, list(grid.shape))
    dtype = inexact_dtype(x, grid)
    if not x.size or not grid.size:
        return jnp.zeros((*x.shape[:2], *grid.shape[1:-1]), dtype)
    coordinates = widen(grid, jnp.finfo(dtype).dtype)

    def position(axis: int, length: int) -> Array:
        low, high = (0, length - 1) if align_corners else (-0.5, length - 0.5)
        point = (coordinates[..., -1 - axis] + 1) * ((high - low) / 2) + low
        return _reflect(point, low, high) if padding_mode == "reflection" else point

    taps = (linear_taps if mode == "bilinear" else nearest_taps)(
        jnp.arange(x.shape[0], dtype=np.int32).reshape(-1, *[1] * len(lengths)),
        [position(axis, length) for axis, length in enumerate(lengths)],
        lengths,
        repeat_edge=padding_mode != "zeros",
    )
    return jnp.moveaxis(sample(as_rows(widen(x, dtype)), taps), -1, 1).astype(dtype)


@nn_op
def affine_grid(theta: Array, out_shape: Sequence[int], align_corners: bool = True) -> Array:
    """The grid for ``grid_sample`` that holds ``theta @ (x, y, 1)`` at each output pixel.

    ``theta`` is ``[N, 2, 3]`` and ``out_shape`` is ``[N, C, H, W]``; in 3-D they are ``[N, 3, 4]``
    and ``[N, C, D, H, W]``. Only the spatial sizes of ``out_shape`` are read.

    >>> F.affine_grid(jnp.array([[[2.0, 0, 0], [0, 1, 3]]]), [1, 1, 1, 2]).tolist()
    [[[[-2.0, 3.0], [2.0, 3.0]]]]
    """
    require_real(theta=theta)
    rule = "have shape [N, 2, 3] or [N, 3, 4]"
    require(theta.shape[1:] in ((2, 3), (3, 4)), "theta", rule, list(theta.shape))
    rank, sizes = theta.shape[1], as_ints(out_shape, "out_shape")
    require(len(sizes) == rank + 2, "out_shape", f"hold {rank + 2} sizes", out_shape)
    lengths = as_ints(sizes[2:], "the spatial part of out_shape", 0)
    dtype = inexact_dtype(theta)
    matrices = jnp.expand_dims(widen(theta, dtype), range(1, rank + 1))
    grid = matrices[..., rank]
    for axis, length in enumerate(lengths):
        points = (2 * np.arange(length) + 1 - length) / max(length - bool(align_corners), 1)
        column = points.astype(grid.dtype).reshape(length, *[1] * (rank - axis))
        grid = grid + matrices[..., rank - 1 - axis] * column
    return grid.astype(dtype)
