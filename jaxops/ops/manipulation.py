"""Changing shapes and dtypes, joining and splitting.

The body of a view op also runs on a NumPy array, so it uses only methods that both kinds have.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Axes, Shape, op
from jaxops.core.checks import (
    as_axis,
    as_int,
    as_ints,
    as_list,
    require,
    require_at_least,
    require_broadcasts_to,
    require_shape,
)
from jaxops.core.convert import require_fits
from jaxops.core.definition import Arguments
from jaxops.core.promotion import elementwise, result_dtype
from jaxops.core.staging import concrete
from jaxops.dtypes import DTypeLike

_MANY_SLICES = 16


def _fill_in_unknown(sizes: Sequence[int], missing: int) -> list[int]:
    return [missing if size == -1 else size for size in sizes]


def resolved_shape(old: Sequence[int], new: Sequence[int], argument: str, what: str) -> list[int]:
    """``new`` with its -1 worked out, checked to hold as many elements as ``old``."""
    require(new.count(-1) <= 1, argument, "hold -1 at most once", list(new))
    # Zeros on both sides cancel, so that [0, 6] can become [0, 2, -1].
    total = math.prod(n for n in old if n or 0 not in new)
    sizes = _fill_in_unknown(new, total // math.prod(n for n in new if n > 0))
    rule = f"hold the {math.prod(old)} elements of {what}"
    require(math.prod(sizes) == math.prod(old), argument, rule, list(new))
    return sizes


@op(view=True, inplace=True)
def reshape(x: Array, shape: Shape) -> Array:
    """``x`` in a new shape. One size may be -1 (inferred), and 0 copies the size from ``x``.

    If ``x`` is empty, 0 means 0.

    >>> jaxops.reshape(jnp.ones((2, 3, 4)), [0, -1]).shape
    (2, 12)
    """
    sizes = list(as_ints(shape, "shape", -1))
    if x.size or (-1 in sizes and sizes.count(0) > x.shape.count(0)):
        require(
            0 not in sizes[x.ndim :], "shape", f"have 0 only in its first {x.ndim} places", sizes
        )
        sizes = [size or x.shape[i] for i, size in enumerate(sizes)]
    return x.reshape(resolved_shape(x.shape, sizes, "shape", f"x, of shape {list(x.shape)}"))


@op(view=True, inplace=True)
def flatten(x: Array, start_axis: int = 0, stop_axis: int = -1) -> Array:
    """``x`` with the axes from ``start_axis`` to ``stop_axis``, inclusive, merged into one.

    >>> jaxops.flatten(jnp.ones((2, 3, 4)), 0, 1).shape
    (6, 4)
    """
    start, stop = as_axis(start_axis, x.ndim, "start_axis"), as_axis(stop_axis, x.ndim, "stop_axis")
    require(start <= stop, "start_axis", f"not come after stop_axis ({stop_axis})", start_axis)
    return x.reshape(*x.shape[:start], math.prod(x.shape[start : stop + 1]), *x.shape[stop + 1 :])


@op(view=True, inplace=True)
def squeeze(x: Array, axis: Axes = None) -> Array:
    """``x`` without those of the given axes, by default all, that have size 1.

    >>> jaxops.squeeze(jnp.ones((1, 3, 1)), [0, 1]).shape
    (3, 1)
    """
    given = [] if axis is None else [as_axis(a, x.ndim) for a in as_ints(axis, "axis")]
    return x.reshape([n for i, n in enumerate(x.shape) if n != 1 or (given and i not in given)])


@op(view=True, inplace=True)
def unsqueeze(x: Array, axis: int | Sequence[int]) -> Array:
    """``x`` with an axis of size 1 inserted at each position in turn.

    >>> jaxops.unsqueeze(jnp.ones(3), [0, -1]).shape
    (1, 3, 1)
    """
    shape = list(x.shape)
    for position in as_ints(axis, "axis"):
        shape.insert(as_axis(position, len(shape) + 1), 1)
    return x.reshape(shape)


def permuted(x: Array, axes: Sequence[int], argument: str) -> Array:
    order = [as_axis(axis, x.ndim, argument) for axis in as_ints(axes, argument)]
    rule = f"name each of {x.ndim} axes once"
    require(sorted(order) == list(range(x.ndim)), argument, rule, axes)
    return x.transpose(order)


@op(namespace="ops", view=True)
def transpose(x: Array, perm: Sequence[int]) -> Array:
    """``x`` with its axes in the order ``perm``.

    ``jaxops.transpose(x, i, j)``, also called ``swapaxes`` and ``swapdims``, swaps two axes.

    >>> jaxops.transpose(jnp.ones((2, 3, 4)), [2, 0, 1]).shape
    (4, 2, 3)
    """
    return permuted(x, perm, "perm")


def broadcast(x: Array, shape: Sequence[int]) -> Array:
    """``x`` broadcast, such that a half-precision gradient is summed in float32."""
    require_broadcasts_to(x, "x", shape)
    return elementwise(functools.partial(jnp.broadcast_to, shape=shape), x)


@op(aliases=["broadcast_to"])
def expand(x: Array, shape: Shape) -> Array:
    """``x`` broadcast to ``shape``, in which -1 keeps the size that ``x`` has.

    >>> jaxops.expand(jnp.array([1, 2]), [2, -1]).tolist()
    [[1, 2], [1, 2]]
    """
    sizes = as_ints(shape, "shape", -1) or x.shape
    own = (-1,) * (len(sizes) - x.ndim) + x.shape
    full = [kept if size == -1 else size for size, kept in zip(sizes, own, strict=False)]
    require(-1 not in full, "shape", "hold -1 only for axes that x has", list(sizes))
    return broadcast(x, full)


@op
def tile(x: Array, repeat_times: Shape) -> Array:
    """``x`` repeated along each axis.

    >>> jaxops.tile(jnp.array([1, 2]), [2]).tolist()
    [1, 2, 1, 2]
    """
    return elementwise(lambda x: jnp.tile(x, as_ints(repeat_times, "repeat_times", 0)), x)


@op(aliases=["cat", "concatenate"])
def concat(x: Sequence[Array], axis: int = 0) -> Array:
    """The arrays joined along an axis that they have.

    >>> jaxops.concat([jnp.array([1, 2]), jnp.array([3])]).tolist()
    [1, 2, 3]
    """
    parts = as_list(x, "x")
    first = parts[0]
    require(first.ndim, "x", "hold arrays of at least one dimension", "a 0-d array")
    along = as_axis(axis, first.ndim)
    for i, part in enumerate(parts):
        shape = (*first.shape[:along], *part.shape[along : along + 1], *first.shape[along + 1 :])
        require_shape(part, f"x[{i}]", shape, f"that of x[0] except along axis {along}")
    return jnp.concatenate(parts, along, dtype=result_dtype(*parts))


@op
def stack(x: Sequence[Array], axis: int | None = 0) -> Array:
    """Arrays of one shape joined along a new axis.

    >>> jaxops.stack([jnp.array([1, 2]), jnp.array([3, 4])], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    parts = as_list(x, "x")
    for i, part in enumerate(parts):
        require_shape(part, f"x[{i}]", parts[0].shape, "that of x[0]")
    return jnp.stack(parts, as_axis(axis or 0, parts[0].ndim + 1), dtype=result_dtype(*parts))


def _pieces(x: Array, sections: int | Sequence[int], axis: int, argument: str) -> list[Array]:
    require_at_least(1, x=x)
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
    return list(lax.split(x, sizes, along))


@op(torch_names=False)
def split(x: Array, num_or_sections: int | Sequence[int], axis: int = 0) -> list[Array]:
    """``x`` cut into equal pieces, or into pieces of given sizes, of which one may be -1.

    >>> [piece.tolist() for piece in jaxops.split(jnp.arange(4), [1, -1])]
    [[0], [1, 2, 3]]
    """
    return _pieces(x, num_or_sections, axis, "num_or_sections")


@op
def chunk(x: Array, chunks: int, axis: int = 0) -> list[Array]:
    """``x`` cut into ``chunks`` equal pieces.

    >>> [piece.tolist() for piece in jaxops.chunk(jnp.arange(4), 2)]
    [[0, 1], [2, 3]]
    """
    return _pieces(x, chunks, axis, "chunks")


def has_many_slices(a: Arguments) -> bool:
    """XLA compiles a kernel for each result, at 20 ms apiece, so such a call runs uncompiled."""
    shape = np.shape(a.input if hasattr(a, "input") else a.x)
    return bool(shape) and shape[as_axis(a.axis, len(shape))] > _MANY_SLICES


@functools.partial(jax.jit, static_argnums=2)
def _slice_at(x: Array, index: int, axis: int) -> Array:
    return lax.dynamic_index_in_dim(x, index, axis, keepdims=False)


@op(view=True, dynamic=has_many_slices)
def unbind(input: Array, axis: int = 0) -> list[Array]:
    """The slices of ``input`` along ``axis``, without that axis.

    >>> [piece.tolist() for piece in jaxops.unbind(jnp.array([[1, 2], [3, 4]]), 1)]
    [[1, 3], [2, 4]]
    """
    require_at_least(1, input=input)
    along, xp = as_axis(axis, input.ndim), input.__array_namespace__()
    if isinstance(input, Array) and not isinstance(input, jax.core.Tracer):
        return [_slice_at(input, i, along) for i in range(input.shape[along])]
    pieces = xp.split(input, input.shape[along], along) if input.shape[along] else []
    return [piece.squeeze(along) for piece in pieces]


def _check_narrowing(a: Arguments) -> None:
    """With 64-bit types off, int64 stands for int32, which must not saturate unnoticed."""
    source = getattr(a.x, "dtype", dtypes.bool_)
    if source.kind not in "bic" and dtypes.parse(a.dtype) == dtypes.int64:
        target = dtypes.available(dtypes.int64)
        if target != dtypes.int64 and (values := concrete(a.x)) is not None:
            require_fits(values[np.isfinite(values)], target, "x")


@op(check=_check_narrowing)
def cast(x: Array, dtype: DTypeLike) -> Array:
    """``x`` as another dtype. Floats become integers by rounding towards zero.

    >>> jaxops.cast(jnp.array([-1.7, 2.7]), "int32").tolist()
    [-1, 2]
    """
    target = dtypes.requested(dtypes.parse(dtype))
    drops_imaginary = x.dtype.kind == "c" and target.kind not in "cb"
    x = x.real if drops_imaginary else x
    if dtypes.is_float(x.dtype) and dtypes.is_integer(target) and target.itemsize < 4:
        x = x.astype(dtypes.int32)  # so that -1.0 wraps around as -1 does; XLA would saturate
    return x.astype(target)


@op
def clone(x: Array) -> Array:
    """A copy that shares no storage with ``x``. Gradients flow through it.

    >>> x = jaxops.to_tensor([1.0])
    >>> x.clone().zero_().tolist(), x.tolist()
    ([0.0], [1.0])
    """
    return x


@op(inplace=True)
def tril(x: Array, diagonal: int = 0) -> Array:
    """``x`` with zeros above the given diagonal of its last two axes.

    >>> jaxops.tril(jnp.array([[1, 2], [3, 4]])).tolist()
    [[1, 0], [3, 4]]
    """
    require_at_least(2, x=x)
    return jnp.tril(x, as_int(diagonal, "diagonal"))


@op(inplace=True)
def triu(x: Array, diagonal: int = 0) -> Array:
    """``x`` with zeros below the given diagonal of its last two axes.

    >>> jaxops.triu(jnp.array([[1, 2], [3, 4]]), 1).tolist()
    [[0, 2], [0, 0]]
    """
    require_at_least(2, x=x)
    return jnp.triu(x, as_int(diagonal, "diagonal"))
