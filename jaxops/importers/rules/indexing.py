"""Slices, gathers and scatters."""

from typing import Any

import numpy as np

from jaxops.core.checks import as_axis, require
from jaxops.importers import adapters
from jaxops.importers.graph import Node
from jaxops.importers.rules.creation import constant
from jaxops.importers.rules.table import (
    Call,
    Input,
    Ints,
    call,
    direct,
    is_number,
    known,
    result,
    rule,
)
from jaxops.ops.indexing import ARRAY

direct("gather gather_nd gather_tree index_sample index_select index_put masked_select nonzero")
direct("scatter scatter_nd_add multiplex searchsorted shard_index one_hot")
direct("index_add", inputs="x index value")
direct("reindex_graph", outputs=(0, 1, 2))
direct("restrict_nonzero", "nonzero", total_true_num=None)
direct("sequence_mask", out_dtype="dtype")
direct("strided_slice", inputs="x starts ends strides")


def _positions(
    x: Input, axes: Ints, starts: Input, dropped: Ints
) -> tuple[list[int], dict[int, Input]]:
    """The axes counted from 0, and the integer indices that are not constants, by axis.

    Those are passed as arrays, so that a loop which indexes by its counter compiles once.
    """
    along = [as_axis(axis, x.ndim, "axes") for axis in axes]
    gone = [as_axis(axis, x.ndim, "decrease_axis") for axis in dropped]
    if not isinstance(starts, list):
        return along, {}
    pairs = sorted(zip(along, starts, strict=True), key=lambda pair: pair[0])
    return along, {a: start for a, start in pairs if a in gone and not is_number(start)}


def _without(values: Input, axes: Ints, positions: dict[int, Input], filler: int) -> Input:
    if not positions:
        return values
    require(isinstance(values, list), "the bounds", "be listed alike", "a tensor")
    return [filler if axis in positions else n for axis, n in zip(axes, values, strict=True)]


@rule("slice")
def take_slice(
    x: Input, starts: Input, ends: Input, *,
    axes: Ints, node: Node, infer_flags: Ints = (), decrease_axis: Ints = (),
) -> Call:  # fmt: skip
    if not decrease_axis:
        return call("slice", x, axes, starts, ends)
    starts, ends = known(starts), known(ends)
    along, positions = _positions(x, axes, starts, decrease_axis)
    if len(positions) == len(along) and all(start.ndim == 0 for start in positions.values()):
        index = [ARRAY if axis in positions else slice(None) for axis in range(max(along) + 1)]
        picked = call("getitem", x, index, list(positions.values()))
    else:
        starts, ends = _without(starts, along, positions, 0), _without(ends, along, positions, 1)
        moved = list(positions), list(positions.values())
        picked = call(adapters.subscript, x, along, starts, ends, decrease_axis, *moved)
    # Paddle before 2.6 had no 0-d results.
    is_kept = len(result(node).shape) == 1 and len(decrease_axis) == x.ndim
    return call("reshape", picked.shaped_like(np.zeros((), x.dtype)), [1]) if is_kept else picked


@rule("set_value_with_tensor")
def set_slice(
    x: Input, value: Input, starts: Input, ends: Input, steps: Input, *,
    axes: Ints, decrease_axes: Ints = (), none_axes: Ints = (),
) -> Call:  # fmt: skip
    starts = known(starts)
    along, positions = _positions(x, axes, starts, decrease_axes)
    bounds = [
        _without(known(values), along, positions, filler)
        for values, filler in ((starts, 0), (ends, 1), (steps, 1))
    ]
    moved = list(positions), list(positions.values())
    return call(adapters.set_subscript, x, value, along, *bounds, decrease_axes, none_axes, *moved)


@rule("set_value")
def set_slice_to_constant(
    x: Input, starts: Input, ends: Input, steps: Input, *, axes: Ints, shape: Ints,
    values: list[Any], node: Node, decrease_axes: Ints = (), none_axes: Ints = (),
) -> Call:  # fmt: skip
    value = constant(values, result(node).dtype).reshape(shape)
    return set_slice(
        x, value, starts, ends, steps, axes=axes, decrease_axes=decrease_axes, none_axes=none_axes
    )


@rule("take_along_axis")
def take_along_axis(x: Input, indices: Input, *, axis: int) -> Call:
    return call("take_along_axis", x, indices, axis, broadcast=False)


@rule("put_along_axis")
def put_along_axis(
    x: Input, indices: Input, values: Input, *,
    axis: int, reduce: str = "assign", include_self: bool = True,
) -> Call:  # fmt: skip
    return call("put_along_axis", x, indices, values, axis, reduce, include_self, broadcast=False)


@rule("embedding embedding_with_scaled_gradient")
def embedding(
    ids: Input, weight: Input, *, node: Node, padding_idx: int = -1, sparse: bool = False
) -> Call:
    padding = None if padding_idx == -1 else padding_idx
    return call("embedding", ids, weight, padding, scale_grad_by_freq="scaled" in node.type)


@rule("segment_pool")
def segment_pool(x: Input, ids: Input, *, pooltype: str = "SUM") -> Call:
    require(pooltype in ("SUM", "MEAN", "MAX", "MIN"), "pooltype", "be a reduction", pooltype)
    return call(f"segment_{pooltype.lower()}", x, ids)


@rule("send_u_recv")
def send_u_recv(x: Input, source: Input, target: Input, size: Input, *, reduce_op: str) -> Call:
    return call("send_u_recv", x, source, target, reduce_op.lower(), size)


@rule("send_ue_recv")
def send_ue_recv(
    x: Input, y: Input, source: Input, target: Input, size: Input, *,
    message_op: str, reduce_op: str,
) -> Call:  # fmt: skip
    return call("send_ue_recv", x, y, source, target, message_op.lower(), reduce_op.lower(), size)


@rule("send_uv")
def send_uv(x: Input, y: Input, source: Input, target: Input, *, message_op: str) -> Call:
    return call("send_uv", x, y, source, target, message_op.lower())


@rule("graph_sample_neighbors")
def sample_neighbors(
    rows: Input, starts: Input, nodes: Input, edge_ids: Input, _buffer: Input, *,
    sample_size: int, return_eids: bool, flag_perm_buffer: bool = False,
) -> Call:  # fmt: skip
    sample = call("sample_neighbors", rows, starts, nodes, sample_size, edge_ids, return_eids)
    return sample.giving(*range(2 + return_eids))


@rule("weighted_sample_neighbors")
def weighted_sample_neighbors(
    rows: Input, starts: Input, weights: Input, nodes: Input, edge_ids: Input, *,
    sample_size: int, return_eids: bool,
) -> Call:  # fmt: skip
    arguments = rows, starts, weights, nodes, sample_size, edge_ids, return_eids
    return call("weighted_sample_neighbors", *arguments).giving(*range(2 + return_eids))
