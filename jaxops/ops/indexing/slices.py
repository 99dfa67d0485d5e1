"""Reading and replacing regular slices.

The body of a view op also runs on a NumPy array, so it uses only methods that both kinds have.
"""

import builtins
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops.core import op
from jaxops.core.checks import (
    as_axis,
    as_int,
    as_ints,
    is_fixed,
    require,
    require_at_least,
    require_broadcasts_to,
    require_real,
    require_shape,
)
from jaxops.core.indices import in_range, poison
from jaxops.core.promotion import widen
from jaxops.ops.diagonals import fill_diagonal_tensor, plane_axes
from jaxops.ops.indexing.addressing import check_along

_ALL = builtins.slice(None)


def fitted(value: Array, argument: str, shape: tuple[int, ...], x: Array) -> Array:
    """``value`` in the dtype of ``x``, broadcast to ``shape``. It may have spare leading 1s."""
    if x.dtype.kind != "c":
        require_real(**{argument: value})
    spare = value.ndim - len(shape)
    if spare > 0 and set(value.shape[:spare]) == {1}:
        value = value.reshape(value.shape[spare:])
    require_broadcasts_to(value, argument, shape)
    return jnp.broadcast_to(widen(value, x.dtype), shape).astype(x.dtype)


def length_of(item: builtins.slice, size: int) -> int:
    """How many items a slice takes from an axis, whose size may be symbolic."""
    if is_fixed(size):
        return len(range(size)[item])
    return jax.eval_shape(lambda: jnp.zeros(size)[item]).shape[0]


def assign_slices(x: Array, slices: Sequence[builtins.slice], value: Array) -> Array:
    """``x`` after ``x[*slices] = value``, for a slice on each axis and a value that fits."""
    if not value.size:
        return x
    if not is_fixed(x.size):
        return x.at[tuple(slices)].set(value)
    spans = [range(size)[item] for size, item in zip(x.shape, slices, strict=True)]
    value = lax.rev(value, [axis for axis, span in enumerate(spans) if span.step < 0])
    spans = [span if span.step > 0 else span[::-1] for span in spans]
    if all(span.step == 1 for span in spans):
        return lax.dynamic_update_slice(x, value, [span[0] for span in spans])
    # A strided scatter is up to 15 times slower than spreading the value out.
    gaps = [(s[0], size - 1 - s[-1], s.step - 1) for size, s in zip(x.shape, spans, strict=True)]
    is_chosen = lax.pad(jnp.ones(value.shape, bool), False, gaps)
    return jnp.where(is_chosen, lax.pad(value, jnp.zeros((), x.dtype), gaps), x)


def _slices(
    ndim: int,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int] | None,
) -> list[tuple[int, builtins.slice]]:
    require(ndim, "the array", "have at least one dimension", "a 0-d array")
    along = [as_axis(axis, ndim, "axes") for axis in as_ints(axes, "axes")]
    given = {
        "starts": starts,
        "ends": ends,
        "strides": [1] * len(along) if strides is None else strides,
    }
    bounds = {argument: as_ints(values, argument) for argument, values in given.items()}
    for argument, values in bounds.items():
        require(len(values) == len(along), argument, "hold one number for each axis", list(values))
    require(0 not in bounds["strides"], "strides", "not hold 0", list(bounds["strides"]))
    return list(zip(along, map(builtins.slice, *bounds.values()), strict=True))


def _cut(x: Array, slices: Sequence[tuple[int, builtins.slice]]) -> Array:
    for axis, item in slices:
        x = x[(*[_ALL] * axis, item)]
    return x


@op(view=True)
def slice(input: Array, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int]) -> Array:
    """``input[start:end]`` along each of ``axes``, by Python's rules.

    >>> jaxops.slice(jnp.array([[1, 2, 3], [4, 5, 6]]), [1], [-2], [99]).tolist()
    [[2, 3], [5, 6]]
    """
    return _cut(input, _slices(input.ndim, axes, starts, ends, None))


@op(view=True)
def strided_slice(
    x: Array,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int],
) -> Array:
    """``x[start:end:stride]`` along each of ``axes``, by Python's rules.

    >>> jaxops.strided_slice(jnp.arange(6), [0], [5], [0], [-2]).tolist()
    [5, 3, 1]
    """
    return _cut(x, _slices(x.ndim, axes, starts, ends, strides))


@op(view=True)
def narrow(input: Array, dim: int, start: int, length: int) -> Array:
    """``length`` slices of ``input`` along ``dim``, from ``start`` on.

    >>> jaxops.narrow(jnp.arange(6), 0, -3, 2).tolist()
    [3, 4]
    """
    require_at_least(1, input=input)
    along, first = as_axis(dim, input.ndim, "dim"), as_int(start, "start")
    size, count = input.shape[along], as_int(length, "length", 0)
    require(-size <= first <= size, "start", f"be in [{-size}, {size}]", first)
    first += size * (first < 0)
    require(first + count <= size, "length", f"be at most the {size - first} that remain", count)
    return _cut(input, [(along, builtins.slice(first, first + count))])


@op
def crop(
    x: Array, shape: Sequence[int] | None = None, offsets: Sequence[int] | None = None
) -> Array:
    """The block of the given shape that starts at ``offsets``. A size of -1 takes the rest.

    >>> jaxops.crop(jnp.array([[1, 2, 3], [4, 5, 6]]), [1, -1], [1, 1]).tolist()
    [[5, 6]]
    """
    sizes = (-1,) * x.ndim if shape is None else as_ints(shape, "shape", -1)
    starts = (0,) * x.ndim if offsets is None else as_ints(offsets, "offsets", 0)
    for argument, values in (("shape", sizes), ("offsets", starts)):
        require(len(values) == x.ndim, argument, f"hold {x.ndim} numbers", list(values))
    bounds = list(zip(starts, sizes, x.shape, strict=True))
    fits = all(start + max(size, 0) <= full for start, size, full in bounds)
    received = f"{list(sizes)} at {list(starts)}"
    require(fits, "shape", f"fit at its offsets in x, of shape {list(x.shape)}", received)
    return lax.slice(x, starts, [full if n < 0 else start + n for start, n, full in bounds])


@op
def slice_scatter(
    x: Array,
    value: Array,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int],
) -> Array:
    """``x`` with ``value`` broadcast into the part that ``strided_slice`` would return.

    >>> jaxops.slice_scatter(jnp.zeros(4), jnp.array([1, 2]), [0], [0], [4], [2]).tolist()
    [1.0, 0.0, 2.0, 0.0]
    """
    pairs = _slices(x.ndim, axes, starts, ends, strides)
    by_axis = dict(pairs)
    require(len(by_axis) == len(pairs), "axes", "name each axis once", axes)
    slices = [by_axis.get(axis, _ALL) for axis in range(x.ndim)]
    return assign_slices(x, slices, fitted(value, "value", _cut(x, pairs).shape, x))


@op(check=check_along("index", "x"))
def select_scatter(x: Array, values: Array, axis: int, index: Array) -> Array:
    """``x`` with ``values`` in place of slice number ``index`` along ``axis``.

    >>> jaxops.select_scatter(jnp.zeros((2, 2)), jnp.array([1, 2]), 1, 0).tolist()
    [[1.0, 0.0], [2.0, 0.0]]
    """
    require_at_least(1, x=x)
    along = as_axis(axis, x.ndim)
    shape = x.shape[:along] + x.shape[along + 1 :]
    require_shape(values, "values", shape, f"that of x without axis {along}")
    is_number = index.size == 1 and index.dtype.kind in "iu"
    require(is_number, "index", "be one integer", f"{index.dtype}{list(index.shape)}")
    position, valid = in_range(index.reshape(()), "index", -x.shape[along], x.shape[along])
    update = poison(fitted(values, "values", shape, x), valid)
    return lax.dynamic_update_index_in_dim(x, update, position, along)


@op
def diagonal_scatter(x: Array, y: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """``x`` with ``y`` in place of ``diagonal(x, offset, axis1, axis2)``.

    >>> jaxops.diagonal_scatter(jnp.zeros((2, 3)), jnp.array([1, 2]), 1).tolist()
    [[0.0, 1.0, 0.0], [0.0, 0.0, 2.0]]
    """
    require_at_least(2, x=x)
    return fill_diagonal_tensor(x, y, offset, *plane_axes(x.ndim, axis1=axis1, axis2=axis2))
