"""``interpolate``: one sparse filter for each spatial axis."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxops import dtypes
from jaxops.core import nn_op
from jaxops.core.checks import require, require_choice, require_rank
from jaxops.core.promotion import inexact_dtype, widen
from jaxops.ops.vision.filters import Axis, Filter, filtered, resampled
from jaxops.ops.windows import is_channels_last, per_axis

_RANKS = {
    "nearest": (3, 4, 5),
    "area": (3, 4, 5),
    "linear": (3,),
    "bilinear": (4,),
    "bicubic": (4,),
    "trilinear": (5,),
}
# How often Paddle rounds a position to float32 on each axis. Float64 results show the difference.
_ROUNDINGS = {"linear": (0,), "bilinear": (1, 2), "trilinear": (2, 2, 2)}


def _spatial_axes(x: Array, data_format: str | None) -> range:
    layout = str(data_format).upper()
    layout = {"NCW": "NCL", "NWC": "NLC"}.get(layout, layout) if x.ndim == 3 else layout
    if data_format is not None and is_channels_last(x, x.ndim - 2, layout):
        return range(1, x.ndim - 1)
    return range(2, x.ndim)


def _sizes(size: Any, lengths: Sequence[int]) -> tuple[int, ...]:
    given = size if isinstance(size, tuple) else (size,) * len(lengths)
    require(len(given) == len(lengths), "size", f"hold {len(lengths)} lengths", size)
    whole = [
        length if n is None else int(n) if isinstance(n, float) and math.isfinite(n) else n
        for n, length in zip(given, lengths, strict=True)
    ]
    return per_axis(whole, len(lengths), "size")


def _scales(scale_factor: Any, lengths: Sequence[int]) -> tuple[float, ...]:
    given = scale_factor if isinstance(scale_factor, tuple) else (scale_factor,)
    given = tuple(v[0] if isinstance(v, tuple) and len(v) == 1 else v for v in given)  # Tensors
    rule = f"be one number or {len(lengths)} of them"
    are_numbers = all(type(scale) in (int, float) for scale in given)
    require(are_numbers and len(given) in (1, len(lengths)), "scale_factor", rule, scale_factor)
    scales = given * (len(lengths) // len(given))
    fits = all(1 <= n * scale < math.inf for n, scale in zip(lengths, scales, strict=True))
    rule = f"be finite and leave at least one of each of {list(lengths)} positions"
    require(fits, "scale_factor", rule, scale_factor)
    return scales


def _filter(axis: Axis, number: int, mode: str, align_mode: int, antialias: bool) -> Filter:
    if antialias:
        return axis.antialiased(mode == "bicubic")
    if mode in _ROUNDINGS:
        return axis.linear(align_mode == 0, _ROUNDINGS[mode][number])
    return {"nearest": axis.nearest, "area": axis.area, "bicubic": axis.cubic}[mode]()


def _resample(filters: dict[int, Filter], x: Array) -> Array:
    y = resampled(filters, widen(x, inexact_dtype(x)))
    if x.dtype == dtypes.uint8:
        return jnp.clip(jnp.round(y), 0, 255).astype(x.dtype)
    return y.astype(inexact_dtype(x))


@nn_op(aliases=["nn.functional.upsample"])
def interpolate(
    x: Array,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int | None = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Array:
    """Resize 1, 2 or 3 spatial axes to ``size``, or to ``floor(length * scale_factor)``.

    ``mode`` is ``"nearest"``, ``"area"``, ``"linear"``, ``"bilinear"``, ``"trilinear"`` or
    ``"bicubic"``. With ``step = 1 / scale_factor``, or the ratio of the lengths if ``size`` or
    ``recompute_scale_factor`` is given, output ``i`` reads position ``(i + 0.5) * step - 0.5``.
    It reads ``i * step`` in nearest mode, and in the linear modes with ``align_mode=1``.
    ``align_corners`` instead maps the first and last positions onto each other. ``antialias``
    widens a bilinear or bicubic kernel when shrinking. uint8 images are rounded and stay uint8.

    PyTorch's order also works: ``recompute_scale_factor`` sixth and ``antialias`` seventh.

    >>> F.interpolate(jnp.array([[[0.0, 4.0]]]), scale_factor=2, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    if align_mode is None or isinstance(align_mode, bool):  # PyTorch's order
        recompute_scale_factor, align_mode = recompute_scale_factor or align_mode, 0
        if isinstance(data_format, bool):
            antialias, data_format = data_format, None
    mode = str(mode).lower()
    require_choice(mode, "mode", *_RANKS)
    require_rank(x, f"x in mode {mode!r}", *_RANKS[mode])
    require_choice(align_mode, "align_mode", 0, 1)
    require(not align_corners or mode != "nearest", "align_corners", "be off for 'nearest'", True)
    can_widen = mode in ("bilinear", "bicubic")
    require(can_widen or not antialias, "mode", "be 'bilinear' or 'bicubic' to antialias", mode)
    given = f"size={size}, scale_factor={scale_factor}"
    is_one = (size is None) != (scale_factor is None)
    require(is_one, "exactly one of size and scale_factor", "be given", given)
    require(size is None or not recompute_scale_factor, "recompute_scale_factor", "be off", given)

    axes = _spatial_axes(x, data_format)
    lengths = tuple(x.shape[axis] for axis in axes)
    require(all(lengths), "x", "not be empty along a spatial axis", f"shape {list(x.shape)}")
    scales: Sequence[float | None] = [None] * len(axes)
    if size is None:
        factors = _scales(scale_factor, lengths)
        sizes = tuple(int(n * scale) for n, scale in zip(lengths, factors, strict=True))
        scales = scales if recompute_scale_factor else factors
    else:
        sizes = _sizes(size, lengths)
    filters = {
        axis: _filter(
            Axis(n, new, scale, align_corners), axis - axes[0], mode, align_mode, antialias
        )
        for axis, n, new, scale in zip(axes, lengths, sizes, scales, strict=True)
        if n != new or (scale not in (None, 1) and sizes != lengths)
    }
    if mode == "nearest" and not dtypes.is_inexact(x.dtype):
        return filtered(filters, x)
    return _resample(filters, x)
