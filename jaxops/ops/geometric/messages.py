"""Reducing rows by segment, and sending them along edges."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import op
from jaxops.core.checks import (
    as_int,
    require,
    require_at_least,
    require_choice,
    require_integer,
    require_real,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.fusion import unabsorbed
from jaxops.core.indices import require_in_range
from jaxops.core.promotion import inexact_dtype, result_dtype, widen
from jaxops.core.staging import known
from jaxops.ops.indexing.addressing import locate, read, write
from jaxops.ops.nonzero import lacks_size
from jaxops.ops.numerics import true_divide
from jaxops.ops.partials import with_partials

_MESSAGES: dict[str, Any] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": true_divide,
}

graph_op: Any = functools.partial(op, namespace="geometric")


def _as_vector(ids: Any, argument: str) -> Any:
    """A vector, from one or from a column."""
    is_vector = ids.ndim and ids.shape[1:] in ((), (1,))
    require(is_vector, argument, "be a vector or a column", f"shape {list(ids.shape)}")
    return ids.reshape(ids.shape[:1])


def as_vectors(on_host: bool, **arrays: Array) -> list[Any]:
    return [_as_vector(known(x, name) if on_host else x, name) for name, x in arrays.items()]


def _receive(
    rows: Array, ids: Array, argument: str, count: int, how: str, share_ties: bool = True
) -> Array:
    """``count`` rows, each the reduction of those that ``ids`` sends to it, or else zeros."""
    if how in ("max", "min"):
        require_real(**{"the data": rows})
    zeros = jnp.zeros((count, *rows.shape[1:]), rows.dtype)
    at = locate(zeros.shape, 0, {argument: ids}, from_end=False)
    if how == "sum":
        return write(zeros, at, rows, "add")
    if how == "mean" and dtypes.is_integer(rows.dtype):  # Paddle rounds these towards zero
        sums = write(zeros.astype(jnp.promote_types(rows.dtype, dtypes.int32)), at, rows, "add")
        return lax.div(sums, jnp.maximum(at.hits(), 1).astype(sums.dtype)).astype(rows.dtype)
    return write(zeros, at, rows, how, include_self=False, share_ties=share_ties)


@jax.jit(static_argnums=(2, 3))
def _segments(data: Array, segment_ids: Array, count: int, how: str) -> Array:
    require_at_least(1, data=data)
    ids = _as_vector(segment_ids, "segment_ids")
    require_shape(ids, "segment_ids", data.shape[:1], "an id for each row of data")
    return _receive(data, ids, "segment_ids", count, how, share_ties=False)


def _reduce_segments(data: Array, segment_ids: Array, size: int | None, how: str) -> Any:
    require_integer(segment_ids=segment_ids)
    if size is None:
        ids = known(segment_ids, "segment_ids")
        return _segments(data, segment_ids, int(ids.max()) + 1 if ids.size else 0, how)
    size, wide = as_int(size, "size", 0), segment_ids.astype(dtypes.available(dtypes.int64))
    # One spare row takes the segments that are cut off.
    return _segments(data, jnp.minimum(wide, size), size + 1, how)[:size], wide.max(initial=-1) + 1


def _check_segments(a: Arguments) -> None:
    require_in_range(a.segment_ids, "segment_ids", 0, 2**31 - 1)


_segment_op = graph_op(check=_check_segments, dynamic=lacks_size)


@_segment_op
def segment_sum(data: Array, segment_ids: Array, *, size: int | None = None) -> Any:
    """Row ``i`` is the sum of the rows of ``data`` whose id is ``i``. Ids need not be sorted.

    Under ``jit`` pass ``size``: the result is cut or padded with zeros to that many rows, and
    returned with the true count, which is the largest id plus 1.

    >>> jaxops.geometric.segment_sum(jnp.array([1, 2, 4]), jnp.array([0, 0, 2])).tolist()
    [3, 0, 4]
    """
    return _reduce_segments(data, segment_ids, size, "sum")


@_segment_op
def segment_mean(data: Array, segment_ids: Array, *, size: int | None = None) -> Any:
    """Like ``segment_sum``, for the mean. An empty segment gives 0; integers round towards 0.

    >>> jaxops.geometric.segment_mean(jnp.array([1.0, 2.0, 4.0]), jnp.array([0, 0, 2])).tolist()
    [1.5, 0.0, 4.0]
    """
    return _reduce_segments(data, segment_ids, size, "mean")


@_segment_op
def segment_max(data: Array, segment_ids: Array, *, size: int | None = None) -> Any:
    """Like ``segment_sum``, for the maximum. An empty segment gives 0; each tie gets the gradient.

    >>> jaxops.geometric.segment_max(jnp.array([-1, -2, 4]), jnp.array([0, 0, 2])).tolist()
    [-1, 0, 4]
    """
    return _reduce_segments(data, segment_ids, size, "max")


@_segment_op
def segment_min(data: Array, segment_ids: Array, *, size: int | None = None) -> Any:
    """Like ``segment_sum``, for the minimum. An empty segment gives 0; each tie gets the gradient.

    >>> jaxops.geometric.segment_min(jnp.array([1, 2, 4]), jnp.array([0, 0, 2])).tolist()
    [1, 0, 4]
    """
    return _reduce_segments(data, segment_ids, size, "min")


def _receivers(x: Any, out_size: int | None) -> int:
    size = 0 if out_size is None else as_int(out_size, "out_size")
    return size if size > 0 else x.shape[0]


def _check_edges(a: Arguments) -> None:
    if shape := getattr(a.x, "shape", None):
        require_in_range(a.src_index, "src_index", 0, shape[0])
        require_in_range(a.dst_index, "dst_index", 0, _receivers(a.x, a.out_size))


def _edges(src_index: Array, dst_index: Array) -> tuple[Array, Array]:
    sources, targets = _as_vector(src_index, "src_index"), _as_vector(dst_index, "dst_index")
    require_shape(targets, "dst_index", sources.shape, "that of src_index")
    return sources, targets


def _features(nodes: Array, name: str, ids: Array, argument: str) -> Array:
    """The row of each edge's node, in the dtype to compute in."""
    require_at_least(1, **{name: nodes})
    return read(widen(nodes, nodes.dtype), locate(nodes.shape, 0, {argument: ids}, from_end=False))


def _message_dtype(x: Array, y: Array, message_op: str) -> dtypes.DType:
    require_choice(message_op, "message_op", *_MESSAGES)
    return (inexact_dtype if message_op == "div" else result_dtype)(x, y)


def _messages(x: Array, y: Array, message_op: str, dtype: dtypes.DType) -> Array:
    """Rows combined pairwise. They broadcast, and as in Paddle a number counts as a vector."""
    rank = max(x.ndim, y.ndim, 2)
    left, right = (jnp.expand_dims(widen(z, dtype), range(1, rank - z.ndim + 1)) for z in (x, y))
    fits = all(n == m or 1 in (n, m) for n, m in zip(left.shape, right.shape, strict=True))
    rule = f"have rows that broadcast with those of x, of shape {list(x.shape[1:])}"
    require(fits, "y", rule, f"rows of shape {list(y.shape[1:])}")
    return _MESSAGES[message_op](*jnp.broadcast_arrays(left, right))


@graph_op(check=_check_edges)
def send_u_recv(
    x: Array,
    src_index: Array,
    dst_index: Array,
    reduce_op: str = "sum",
    out_size: int | None = None,
) -> Array:
    """Send row ``src_index[e]`` of ``x`` to row ``dst_index[e]``, and reduce what each row gets.

    ``reduce_op`` is ``"sum"``, ``"mean"``, ``"max"`` or ``"min"``; tied edges share the gradient.
    A row that gets nothing is 0. There are ``out_size`` rows, by default as many as in ``x``.

    >>> sources, targets = jnp.array([0, 1, 2]), jnp.array([1, 1, 0])
    >>> jaxops.geometric.send_u_recv(jnp.array([1, 2, 4]), sources, targets).tolist()
    [4, 3, 0]
    """
    require_choice(reduce_op, "reduce_op", "sum", "mean", "max", "min")
    sources, targets = _edges(src_index, dst_index)
    sent = _features(x, "x", sources, "src_index")
    return _receive(sent, targets, "dst_index", _receivers(x, out_size), reduce_op).astype(x.dtype)


@graph_op(check=_check_edges)
def send_ue_recv(
    x: Array,
    y: Array,
    src_index: Array,
    dst_index: Array,
    message_op: str = "add",
    reduce_op: str = "sum",
    out_size: int | None = None,
) -> Array:
    """Like ``send_u_recv``, but what edge ``e`` sends is first combined with ``y[e]``.

    ``message_op`` is ``"add"``, ``"sub"``, ``"mul"`` or ``"div"``.

    >>> x, y, edges = jnp.array([1, 2]), jnp.array([10, 100]), jnp.array([[0, 1], [1, 1]])
    >>> jaxops.geometric.send_ue_recv(x, y, *edges, "mul").tolist()
    [[0], [210]]
    """
    require_choice(reduce_op, "reduce_op", "sum", "mean", "max", "min")
    dtype, (sources, targets) = _message_dtype(x, y, message_op), _edges(src_index, dst_index)
    require_shape(y, "y", (len(sources), *y.shape[1:]), "a row for each edge")
    sent = _messages(_features(x, "x", sources, "src_index"), y, message_op, dtype)
    return _receive(sent, targets, "dst_index", _receivers(x, out_size), reduce_op).astype(dtype)


@with_partials(lambda _, x: jnp.ones((), x.dtype))
def _lengthened(x: Array) -> Array:
    """``x`` after a select that changes nothing.

    LLVM unrolls a short loop over a row's features whole, and then leaves it scalar. Three of
    these make the loop over 32 features too long for that, and 2.5 times as fast.
    """
    return unabsorbed(x) if dtypes.is_float(x.dtype) else x


def _check_ends(a: Arguments) -> None:
    for nodes, argument in ((a.x, "src_index"), (a.y, "dst_index")):
        if shape := getattr(nodes, "shape", None):
            require_in_range(getattr(a, argument), argument, 0, shape[0])


@graph_op(check=_check_ends)
def send_uv(
    x: Array, y: Array, src_index: Array, dst_index: Array, message_op: str = "add"
) -> Array:
    """For each edge ``e``, ``x[src_index[e]]`` combined with ``y[dst_index[e]]``.

    ``message_op`` is ``"add"``, ``"sub"``, ``"mul"`` or ``"div"``.

    >>> x, y, edges = jnp.array([1, 2]), jnp.array([10, 100]), jnp.array([[0, 1], [1, 1]])
    >>> jaxops.geometric.send_uv(x, y, *edges).tolist()
    [[101], [102]]
    """
    dtype, (sources, targets) = _message_dtype(x, y, message_op), _edges(src_index, dst_index)
    ends = _features(x, "x", sources, "src_index"), _features(y, "y", targets, "dst_index")
    left, right = map(_lengthened, ends)
    return _lengthened(_messages(left, right, message_op, dtype)).astype(dtype)
