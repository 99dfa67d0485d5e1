"""Reshaping, joining, splitting and padding."""

from typing import Any

import numpy as np

from jaxops import dtypes
from jaxops.core.checks import require
from jaxops.importers import adapters
from jaxops.importers.rules.table import Call, Input, Ints, Packed, call, direct, known, rule

direct("flatten squeeze unsqueeze transpose expand tile flip crop numel is_empty shape")
direct("unbind unstack broadcast_tensors as_complex as_real reduce_as tril triu trace")
direct("diag diag_embed diagonal pixel_shuffle pixel_unshuffle")
direct("channel_shuffle temporal_shift frame overlap_add")
direct("as_strided", dims="shape")
direct("fill_diagonal", "fill_diagonal_")
direct("fold")
direct("reverse", "flip")
direct("shape64", "shape")
direct("shuffle_channel", "channel_shuffle", group="groups")
direct("split", inputs="x num_or_sections axis")
direct("split_with_num", "split", "x axis", num="num_or_sections")
direct("unfold", "functional.unfold")
direct("view_dtype", "view", dtype="shape_or_dtype")
direct("view_shape", "view", dims="shape_or_dtype")


def _is_size(x: Input, *shapes: tuple[int, ...]) -> bool:
    return x.dtype in (dtypes.int32, dtypes.int64) and tuple(x.shape) in shapes


@rule("reshape")
def reshape(x: Input, shape: Input) -> Any:
    if isinstance(x, np.ndarray) and x.size == 1 and known(shape) in ([], [1]):
        return x.reshape(known(shape))
    return call("reshape", x, shape)


@rule("stack")
def stack(parts: list[Input], *, axis: int = 0) -> Any:
    if axis in (0, -1) and parts and all(_is_size(part, ()) for part in parts):
        if all(isinstance(part, np.ndarray) for part in parts):
            return np.stack(parts)
        return Packed(parts, parts[0].dtype)
    return call("stack", parts, axis)


@rule("concat")
def concat(parts: list[Input], axis: Input) -> Call:
    # Paddle skips an empty vector among parts of higher rank.
    rank = max(part.ndim for part in parts)
    return call("concat", [x for x in parts if x.ndim == rank or tuple(x.shape) != (0,)], axis)


@rule("expand_as")
def expand_as(x: Input, y: Input, *, target_shape: Ints = ()) -> Call:
    return call("expand", x, target_shape) if y is None else call("expand_as", x, y)


@rule("shape_broadcast")
def shape_broadcast(x: Input, y: Input) -> Call:
    return call(adapters.broadcast_shape, x, y)


@rule("fill_diagonal_tensor")
def fill_diagonal(x: Input, y: Input, *, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Call:
    values = call("flatten", y) if x.ndim == 2 else y  # Paddle gives a matrix's diagonal as a row
    return call("fill_diagonal_tensor", x, values, offset, dim1, dim2)


@rule("roll")
def roll(x: Input, shifts: Input, *, axis: Ints = ()) -> Call:
    return call("roll", x, shifts, axis or None)


@rule("repeat_interleave")
def repeat(x: Input, *, repeats: int, axis: int, output_size: int = -1) -> Call:
    size = output_size if output_size >= 0 else None
    return call("repeat_evenly", x, repeats, axis, output_size=size)


@rule("repeat_interleave_with_tensor_index")
def repeat_by_counts(x: Input, repeats: Input, *, axis: int, output_size: int = -1) -> Call:
    total = call("sum", repeats).shaped_like(np.int64(0))
    size = output_size if output_size >= 0 else total
    return call("repeat_unevenly", x, repeats, axis, output_size=size)


@rule("pad")
def pad(x: Input, value: Input, *, paddings: Ints) -> Call:
    require(len(paddings) == 2 * x.ndim, "paddings", "hold two for each axis", paddings)
    return call("pad", x, paddings, value=0.0 if value is None else value)


@rule("pad3d")
def pad3d(
    x: Input, paddings: Input, *,
    mode: str = "constant", pad_value: float = 0.0, data_format: str = "NCDHW",
) -> Call:  # fmt: skip
    return call("pad", x, paddings, mode, pad_value, data_format)
