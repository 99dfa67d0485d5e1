"""Repeating elements: broadcasts, grids, combinations and runs."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops import dtypes
from jaxops.core import Operands, op, publish
from jaxops.core.checks import (
    as_axis,
    as_int,
    as_list,
    require,
    require_broadcastable,
    require_choice,
    require_integer,
    require_rank,
)
from jaxops.core.definition import Arguments
from jaxops.core.handles import Symbol, unboxed
from jaxops.core.indices import poison
from jaxops.core.keywords import accepting
from jaxops.core.promotion import elementwise, result_dtype
from jaxops.core.staging import concrete, known
from jaxops.ops.groups import ragged_ranges
from jaxops.ops.manipulation import broadcast


@op
def expand_as(x: Array, y: Array) -> Array:
    """``x`` broadcast to the shape of ``y``.

    >>> jaxops.expand_as(jnp.array([1, 2]), jnp.zeros((2, 2))).tolist()
    [[1, 2], [1, 2]]
    """
    return broadcast(x, y.shape)


@op
def broadcast_tensors(input: Sequence[Array]) -> list[Array]:
    """The arrays broadcast to their common shape. Each keeps its dtype.

    >>> [x.shape for x in jaxops.broadcast_tensors([jnp.ones((2, 1)), jnp.ones(3)])]
    [(2, 3), (2, 3)]
    """
    arrays = as_list(input, "input")
    shape = require_broadcastable(**{f"input[{i}]": x for i, x in enumerate(arrays)})
    return [broadcast(x, shape) for x in arrays]


def _grids(vectors: Sequence[Array], argument: str, indexing: str = "ij") -> list[Array]:
    for i, vector in enumerate(as_list(vectors, argument)):
        require_rank(vector, f"{argument}[{i}]", 0, 1)
    dtype = result_dtype(*vectors)
    lines = jnp.meshgrid(*map(jnp.ravel, vectors), indexing=indexing, sparse=True)
    shape = jnp.broadcast_shapes(*(line.shape for line in lines))
    return [broadcast(line.astype(dtype), shape) for line in lines]


@op
def meshgrid(args: Operands, *, indexing: str | None = None) -> list[Array]:
    """For each vector, a grid in which it runs along its own axis. ``"xy"`` swaps the first two.

    >>> [grid.tolist() for grid in jaxops.meshgrid(jnp.array([1, 2]), jnp.array([3, 4]))]
    [[[1, 1], [2, 2]], [[3, 4], [3, 4]]]
    """
    require_choice(indexing, "indexing", "ij", "xy", None)
    return _grids(args, "args", indexing or "ij")


@op
def cartesian_prod(x: Sequence[Array]) -> Array:
    """A row for each way to pick one element from each vector. One vector is returned as it is.

    >>> jaxops.cartesian_prod([jnp.array([1, 2]), jnp.array([3, 4])]).tolist()
    [[1, 3], [1, 4], [2, 3], [2, 4]]
    """
    columns = [grid.ravel() for grid in _grids(x, "x")]
    return jnp.stack(columns, 1) if len(columns) > 1 else columns[0]


@op
def combinations(x: Array, r: int = 2, with_replacement: bool = False) -> Array:
    """A row for each way to choose ``r`` elements of a vector, in lexicographic order of position.

    >>> jaxops.combinations(jnp.array([1, 2, 3])).tolist()
    [[1, 2], [1, 3], [2, 3]]
    """
    require_rank(x, "x", 1)
    count, gap = as_int(r, "r", 0), int(not with_replacement)
    if not count:
        return x[:0]
    chosen, least = np.zeros((1, 0), np.int32), np.zeros(1, np.int32)
    for still_to_choose in reversed(range(count)):
        owners, picks = ragged_ranges(least, len(x) - gap * still_to_choose)
        chosen, least = np.column_stack([chosen[owners], picks.astype(np.int32)]), picks + gap
    return elementwise(lambda x: jnp.take(x, chosen, mode="clip"), x).reshape(chosen.shape)


def _along(x: Array, axis: int | None) -> tuple[Array, int]:
    return (x.ravel(), 0) if axis is None else (jnp.atleast_1d(x), as_axis(axis, x.ndim))


def _require_total(output_size: int | None, total: int) -> None:
    rule = f"be the sum of the repeats ({total})"
    require(output_size in (None, total), "output_size", rule, output_size)


@op(namespace="ops")
def repeat_evenly(
    x: Array, repeats: int, axis: int | None = None, *, output_size: int | None = None
) -> Array:
    """``repeat_interleave`` for one count that is known when the op is compiled.

    >>> jaxops.ops.repeat_evenly(jnp.array([1, 2]), 2).tolist()
    [1, 1, 2, 2]
    """
    (x, along), count = _along(x, axis), as_int(repeats, "repeats", 0)
    _require_total(output_size, count * x.shape[along])
    return elementwise(lambda x: jnp.repeat(x, count, along), x)


def _check_counts(a: Arguments) -> None:
    counts = concrete(a.repeats)
    if counts is not None and counts.size and counts.dtype.kind in "iu":
        require(counts.min() >= 0, "repeats", "not be negative", counts.min())
        if counts.size > 1:
            _require_total(a.output_size, int(counts.sum()))


@op(namespace="ops", check=_check_counts)
def repeat_unevenly(
    x: Array, repeats: Array, axis: int | None = None, *, output_size: int
) -> Array:
    """``repeat_interleave`` for traced counts. If they do not sum to ``output_size``, all is NaN.

    >>> jaxops.ops.repeat_unevenly(jnp.array([1, 2]), jnp.array([1, 2]), output_size=3).tolist()
    [1, 2, 2]
    """
    require_integer(repeats=repeats)
    (x, along), total = _along(x, axis), as_int(output_size, "output_size", 0)
    length = x.shape[along]
    rule = f"hold one count, or one for each of the {length} slices"
    require(repeats.shape in ((), (1,), (length,)), "repeats", rule, f"shape {list(repeats.shape)}")
    counts = jnp.broadcast_to(repeats, [length]).astype(dtypes.available(dtypes.int64))
    repeated = elementwise(lambda x: jnp.repeat(x, counts, along, total_repeat_length=total), x)
    return poison(repeated, (counts.sum() == total) & (counts >= 0).all())


@publish("repeat_interleave", method=True)
@accepting(input="x", dim="axis")
def repeat_interleave(
    x: Any,
    repeats: Any,
    axis: int | None = None,
    name: str | None = None,
    *,
    output_size: int | None = None,
) -> Any:
    """Each slice of ``x`` along ``axis`` repeated in place. Without an axis, each element.

    ``repeats`` is one count, or one for each slice. Traced counts need their sum, ``output_size``.

    >>> jaxops.repeat_interleave(jnp.array([1, 2, 3]), jnp.array([2, 0, 1])).tolist()
    [1, 1, 3]
    """
    if isinstance(repeats, int | np.integer):
        return repeat_evenly(x, repeats, axis, name, output_size=output_size)
    values = None if isinstance(repeats, Symbol) else repeats
    values = unboxed(values)
    if output_size is None or concrete(values) is not None:
        counts = known(values, "repeats", "pass output_size=")
        if counts.size == 1:
            return repeat_evenly(x, counts.item(), axis, name, output_size=output_size)
        output_size = max(int(counts.sum()), 0) if output_size is None else output_size
    return repeat_unevenly(x, repeats, axis, name, output_size=output_size)
