"""Changing shapes and dtypes, joining and splitting.

The body of a view op also runs on a NumPy array, so it uses only methods that both kinds have.
"""

import itertools
import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxops import dtypes
from jaxops.core import Axes, Shape, op
from jaxops.core.checks import (
    as_axis,
    as_int,
    as_ints,
    as_list,
    require,
    require_broadcasts_to,
    require_shape,
)
from jaxops.core.promotion import result_dtype
from jaxops.dtypes import DTypeLike


def _fill_in_unknown(sizes: Sequence[int], missing: int) -> list[int]:
    return [missing if size == -1 else size for size in sizes]


@op(view=True, inplace=True)
def reshape(x: Array, shape: Shape) -> Array:
    """``x`` in a new shape. One size may be -1 (inferred), and 0 copies the size from ``x``."""
    sizes = list(as_ints(shape, "shape", -1))
    if x.size or -1 in sizes:
        require(
            0 not in sizes[x.ndim :], "shape", f"have 0 only in its first {x.ndim} places", sizes
        )
        sizes = [size or x.shape[i] for i, size in enumerate(sizes)]
    require(sizes.count(-1) <= 1, "shape", "hold -1 at most once", sizes)
    known = math.prod(size for size in sizes if size != -1)
    sizes = _fill_in_unknown(sizes, x.size // known if known else 0)
    rule = f"hold the {x.size} elements of x, of shape {list(x.shape)}"
    require(math.prod(sizes) == x.size, "shape", rule, list(as_ints(shape, "shape")))
    return x.reshape(sizes)


@op(view=True, inplace=True)
def flatten(x: Array, start_axis: int = 0, stop_axis: int = -1) -> Array:
    """``x`` with the axes from ``start_axis`` to ``stop_axis``, inclusive, merged into one."""
    start, stop = as_axis(start_axis, x.ndim, "start_axis"), as_axis(stop_axis, x.ndim, "stop_axis")
    require(start <= stop, "start_axis", f"not come after stop_axis ({stop_axis})", start_axis)
    return x.reshape(*x.shape[:start], math.prod(x.shape[start : stop + 1]), *x.shape[stop + 1 :])


@op(view=True, inplace=True)
def squeeze(x: Array, axis: Axes = None) -> Array:
    """``x`` without those of the given axes, by default all, that have size 1."""
    given = [] if axis is None else [as_axis(a, x.ndim) for a in as_ints(axis, "axis")]
    return x.reshape([n for i, n in enumerate(x.shape) if n != 1 or (given and i not in given)])


@op(view=True, inplace=True)
def unsqueeze(x: Array, axis: int | Sequence[int]) -> Array:
    """``x`` with an axis of size 1 inserted at each position in turn."""
    shape = list(x.shape)
    for position in as_ints(axis, "axis"):
        shape.insert(as_axis(position, len(shape) + 1), 1)
    return x.reshape(shape)


@op(view=True, inplace=True)
def transpose(x: Array, perm: Sequence[int]) -> Array:
    """``x`` with its axes in the order ``perm``."""
    order = [as_axis(axis, x.ndim, "perm") for axis in as_ints(perm, "perm")]
    require(sorted(order) == list(range(x.ndim)), "perm", f"name each of {x.ndim} axes once", perm)
    return x.transpose(order)


@op(view=True, aliases=["broadcast_to"])
def expand(x: Array, shape: Shape) -> Array:
    """``x`` broadcast to ``shape``, in which -1 keeps the size that ``x`` has."""
    sizes = as_ints(shape, "shape", -1)
    own = (-1,) * (len(sizes) - x.ndim) + x.shape
    full = [kept if size == -1 else size for size, kept in zip(sizes, own, strict=False)]
    require(-1 not in full, "shape", "hold -1 only for axes that x has", list(sizes))
    require_broadcasts_to(x, "x", full)
    result: Array = x.__array_namespace__().broadcast_to(x, full)
    return result


@op
def tile(x: Array, repeat_times: Shape) -> Array:
    """``x`` repeated along each axis."""
    return jnp.tile(x, as_ints(repeat_times, "repeat_times", 0))


@op(aliases=["cat", "concatenate"])
def concat(x: Sequence[Array], axis: int = 0) -> Array:
    """The arrays joined along an axis that they have."""
    parts = as_list(x, "x")
    first = parts[0]
    require(first.ndim, "x", "hold arrays of at least one dimension", "a 0-d array")
    along = as_axis(axis, first.ndim)
    for i, part in enumerate(parts):
        shape = (*first.shape[:along], *part.shape[along : along + 1], *first.shape[along + 1 :])
        require_shape(part, f"x[{i}]", shape, f"that of x[0] except along axis {along}")
    return jnp.concatenate(parts, along, dtype=result_dtype(*parts))


@op
def stack(x: Sequence[Array], axis: int = 0) -> Array:
    """Arrays of one shape joined along a new axis."""
    parts = as_list(x, "x")
    for i, part in enumerate(parts):
        require_shape(part, f"x[{i}]", parts[0].shape, "that of x[0]")
    return jnp.stack(parts, as_axis(axis, parts[0].ndim + 1), dtype=result_dtype(*parts))


def _pieces(x: Array, sections: int | Sequence[int], axis: int, argument: str) -> list[Array]:
    require(x.ndim, "x", "have at least one dimension", "a 0-d array")
    along = as_axis(axis, x.ndim)
    length = x.shape[along]
    if isinstance(sections, tuple):
        sizes = list(as_ints(sections, argument, -1))
        require(sizes.count(-1) <= 1, argument, "hold -1 at most once", sizes)
        sizes = _fill_in_unknown(sizes, max(length - sum(sizes) - 1, 0))
    else:
        count = as_int(sections, argument, 1)
        sizes = [length // count] * count
    require(sum(sizes) == length, argument, f"divide up axis {along}, of size {length}", sections)
    return list(x.__array_namespace__().split(x, list(itertools.accumulate(sizes))[:-1], along))


@op(view=True, torch_names=False)
def split(x: Array, num_or_sections: int | Sequence[int], axis: int = 0) -> list[Array]:
    """``x`` cut into equal pieces, or into pieces of given sizes, of which one may be -1."""
    return _pieces(x, num_or_sections, axis, "num_or_sections")


@op(view=True)
def chunk(x: Array, chunks: int, axis: int = 0) -> list[Array]:
    """``x`` cut into ``chunks`` equal pieces."""
    return _pieces(x, chunks, axis, "chunks")


@op(view=True)
def unbind(input: Array, axis: int = 0) -> list[Array]:
    """The slices of ``input`` along ``axis``, without that axis."""
    require(input.ndim, "input", "have at least one dimension", "a 0-d array")
    along = as_axis(axis, input.ndim)
    pieces = _pieces(input, input.shape[along], along, "axis") if input.shape[along] else []
    return [piece.squeeze(along) for piece in pieces]


@op
def cast(x: Array, dtype: DTypeLike) -> Array:
    """``x`` as another dtype. Floats become integers by rounding towards zero."""
    target = dtypes.requested(dtypes.parse(dtype))
    drops_imaginary = x.dtype.kind == "c" and target.kind not in "cb"
    return (x.real if drops_imaginary else x).astype(target)


@op
def clone(x: Array) -> Array:
    """A copy that shares no storage with ``x``. Gradients flow through it."""
    return x


def _require_matrices(x: Array) -> None:
    require(x.ndim >= 2, "x", "have at least 2 dimensions", f"shape {list(x.shape)}")


@op(inplace=True)
def tril(x: Array, diagonal: int = 0) -> Array:
    """``x`` with zeros above the given diagonal of its last two axes."""
    _require_matrices(x)
    return jnp.tril(x, as_int(diagonal, "diagonal"))


@op(inplace=True)
def triu(x: Array, diagonal: int = 0) -> Array:
    """``x`` with zeros below the given diagonal of its last two axes."""
    _require_matrices(x)
    return jnp.triu(x, as_int(diagonal, "diagonal"))
