"""The one gather and the one scatter that serve every op that takes indices.

Both fold the leading axes, and those that indices address, into one row number. XLA transposes the
whole array to scatter along any axis but the first.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core.checks import (
    as_axis,
    is_fixed,
    require,
    require_at_least,
    require_broadcastable,
    require_integer,
)
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.core.promotion import widen
from jaxops.core.staging import concrete
from jaxops.ops.numerics import true_divide

Shape: TypeAlias = tuple[int, ...]
Rows: TypeAlias = tuple[Array, ...]
"""Coordinates, all of one shape, on the leading axes of a table."""


def _index_dtype(size: int) -> dtypes.DType:
    return dtypes.int32 if is_fixed(size) and size < 2**31 else dtypes.available(dtypes.int64)


def _merged(sizes: Sequence[int], ids: Sequence[Array], shape: Shape) -> tuple[Shape, Rows]:
    """Axes and coordinates on them, merged into one axis or as few as int32 can count."""
    merged, rows = [1], [jnp.zeros(shape, dtypes.int32)]
    for size, own in zip(sizes, ids, strict=True):
        own = own.astype(_index_dtype(size))
        if is_fixed(merged[-1], size) and merged[-1] * size < 2**31:
            merged[-1], rows[-1] = merged[-1] * size, rows[-1] * size + own
        else:
            merged.append(size)
            rows.append(jnp.broadcast_to(own, shape))
    return tuple(merged), tuple(rows)


class Address(NamedTuple):
    """Positions on adjacent axes of an array, whose other axes are taken whole."""

    before: Shape
    sizes: Shape
    after: Shape
    ids: Sequence[Array]
    """Coordinates in range, for each of ``sizes``. They broadcast to the shape of ``valid``."""
    valid: Array
    """Which positions were in range as given."""

    @property
    def shape(self) -> Shape:
        """The shape of what is read or written."""
        return self.before + self.valid.shape + self.after

    def in_table(self) -> tuple[Shape, Rows]:
        """The shape in which to see the array, and the rows of that to read or write."""
        shape = self.before + self.valid.shape
        blocks = [lax.broadcasted_iota(dtypes.int32, shape, i) for i in range(len(self.before))]
        sizes, rows = _merged(self.before + self.sizes, [*blocks, *self.ids], shape)
        return sizes + self.after, rows

    def hits(self) -> Array:
        """How often each position is named, in a shape that broadcasts against the array."""
        sizes, rows = _merged(self.sizes, self.ids, self.valid.shape)
        counts = _put(jnp.zeros(sizes, dtypes.int32), rows, 1, "add")
        return counts.reshape(self.sizes + (1,) * len(self.after))

    def is_overwritten(self) -> Array:
        """Whether each position is named again later."""
        sizes, rows = _merged(self.sizes, self.ids, self.valid.shape)
        if is_fixed(self.valid.size, *sizes) and self.valid.size**2 <= math.prod(sizes):
            is_same = [own.reshape(-1, 1) == own.ravel() for own in rows]
            return jnp.triu(jnp.stack(is_same).all(0), 1).any(1).reshape(self.valid.shape)
        dtype = _index_dtype(self.valid.size)
        order = lax.iota(dtype, self.valid.size).reshape(self.valid.shape)
        return _get(_put(jnp.zeros(sizes, dtype), rows, order, "max"), rows) != order


def locate(shape: Shape, axis: int, indices: dict[str, Array], *, from_end: bool = True) -> Address:
    """The address that ``indices`` name, one array for each axis from ``axis`` on.

    With ``from_end``, a negative index counts from the end.
    """
    require_integer(**indices)
    batch, stop = require_broadcastable(**indices), axis + len(indices)
    ids, valid = [], jnp.ones(batch, bool)
    for (argument, index), size in zip(indices.items(), shape[axis:stop], strict=True):
        rule = "be empty for an axis of size 0"
        require(size or not valid.size, argument, rule, f"shape {list(index.shape)}")
        safe, is_valid = in_range(index, argument, -size * from_end, size)
        ids.append(safe)
        valid &= is_valid
    return Address(shape[:axis], shape[axis:stop], shape[stop:], ids, valid)


def locate_along(x: Array, index: Array, axis: int | None) -> Address:
    """The slices of ``x`` along ``axis`` that a number, a vector or a column names."""
    require_at_least(1, x=x)
    index = index[:, 0] if index.shape[1:] == (1,) else index
    require(index.ndim <= 1, "index", "have at most one dimension", f"shape {list(index.shape)}")
    return locate(x.shape, as_axis(axis or 0, x.ndim), {"index": index})


def check_along(argument: str, source: str, axis: str = "axis") -> Callable[[Arguments], None]:
    """The ``check`` of an op whose ``argument`` holds positions on one axis of ``source``."""

    def check(a: Arguments) -> None:
        if shape := getattr(getattr(a, source), "shape", None):
            size = shape[as_axis(getattr(a, axis, 0) or 0, len(shape), axis)]
            require_in_range(getattr(a, argument), argument, -size, size)

    return check


def locate_points(shape: Shape, index: Array) -> Address:
    """The address whose coordinates on the leading axes lie along the last axis of ``index``."""
    require_integer(index=index)
    rule = f"hold at most {len(shape)} coordinates along its last axis"
    require(index.ndim and index.shape[-1] <= len(shape), "index", rule, list(index.shape))
    if not index.shape[-1]:
        return Address((), (), shape, [], jnp.ones(index.shape[:-1], bool))
    return locate(shape, 0, {f"index[..., {i}]": index[..., i] for i in range(index.shape[-1])})


def check_points(shape: Sequence[int], index: Array) -> None:
    points = concrete(index)
    if points is not None and points.ndim:
        for i, size in enumerate(shape[: points.shape[-1]]):
            require_in_range(points[..., i], f"index[..., {i}]", -size, size)


def _get(table: Array, rows: Rows) -> Array:
    return table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _put(table: Array, rows: Rows, updates: Array | int, how: str) -> Array:
    update = getattr(table.at[rows], how)
    return update(updates, mode="promise_in_bounds", wrap_negative_indices=False)


def read(x: Array, at: Address) -> Array:
    """What ``x`` holds at the address, and NaN for an index out of range."""
    if not math.prod(at.shape):
        return jnp.zeros(at.shape, x.dtype)
    shape, rows = at.in_table()
    # Widened so that the gradient of a frequent index accumulates in float32; XLA fuses the cast.
    picked = _get(widen(x, x.dtype).reshape(shape), rows)
    return poison(picked, at.valid.reshape(at.valid.shape + (1,) * len(at.after))).astype(x.dtype)


def _set_unless(table: Array, rows: Rows, updates: Array, is_dropped: Array, unique: bool) -> Array:
    targets = table.at[jnp.where(is_dropped, len(table), rows[0]), *rows[1:]]
    return targets.set(updates, mode="drop", unique_indices=unique, wrap_negative_indices=False)


def _assign_winners(
    table: Array, updates: Array, rows: Rows, is_overwritten: Array, is_valid: Array
) -> Array:
    """XLA leaves the winner among repeated indices open, so all but the last are dropped."""
    return poison(_set_unless(table, rows, updates, is_overwritten, unique=True), is_valid)


def _assign_in_order(table: Array, updates: Array, rows: Rows, _: Array, is_valid: Array) -> Array:
    """The CPU backend writes updates in turn. Poisoning the table first fuses with its copy."""
    return _set_unless(poison(table, is_valid), rows, updates, ~is_valid, unique=False)


@jax.custom_jvp
def _assign(
    table: Array, updates: Array, rows: Rows, is_overwritten: Array, is_valid: Array
) -> Array:
    operands = table, updates, rows, is_overwritten, is_valid
    return lax.platform_dependent(*operands, cpu=_assign_in_order, default=_assign_winners)


@_assign.defjvp
def _assign_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    def winners(table: Array, updates: Array) -> Array:
        # An update that loses must have its gradient poisoned too.
        return _assign_winners(table, poison(updates, primals[4]), *primals[2:])

    return _assign(*primals), jax.jvp(winners, primals[:2], tangents[:2])[1]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _products(shape: Shape, rows: Rows, factors: Array) -> Array:
    """The product of the factors that go to each row. JAX has no rule for repeated rows."""
    return _put(jnp.ones(shape, factors.dtype), rows, factors, "multiply")


@_products.defjvp
def _products_jvp(
    shape: Shape, primals: tuple[Rows, Array], tangents: tuple[Rows, Array]
) -> tuple[Array, Array]:
    rows, factors = primals

    def total(terms: Array) -> Array:
        return _put(jnp.zeros(shape, terms.dtype), rows, terms, "add")

    def total_of_others(terms: Array) -> Array:
        return _get(total(terms), rows) - terms

    # Zeros cannot be divided out. A lone other zero stays a variable, for second derivatives.
    is_zero = factors == 0
    nonzero, zeros = jnp.where(is_zero, 1, factors), total_of_others(is_zero.astype(dtypes.int32))
    lone_zero = jnp.where(zeros == 1, total_of_others(jnp.where(is_zero, factors, 0)), 0)
    others = _get(_products(shape, rows, nonzero), rows) / nonzero
    slopes = others * jnp.where(zeros == 0, 1, lone_zero)
    return _products(shape, rows, factors), total(tangents[1] * slopes)


def _worst(dtype: dtypes.DType, how: str) -> Array:
    """The value that every other one beats under ``how``, which is ``"max"`` or ``"min"``."""
    if dtypes.is_integer(dtype):
        limits = jnp.iinfo(dtype)
        return jnp.asarray(limits.min if how == "max" else limits.max, dtype)
    return jnp.asarray(-jnp.inf if how == "max" else jnp.inf, dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _extremes(
    how: str, share_ties: bool, table: Array, updates: Array, rows: Rows, competes: Array
) -> Array:
    """Each row's extreme among its updates and, where it ``competes``, the table's own value."""
    return _put(jnp.where(competes, table, _worst(table.dtype, how)), rows, updates, how)


@_extremes.defjvp
def _extremes_jvp(
    how: str, share_ties: bool, primals: tuple[Array, Array, Rows, Array], tangents: Sequence[Array]
) -> tuple[Array, Array]:
    table, updates, rows, competes = primals
    best = _extremes(how, share_ties, *primals)
    stays, wins = competes & (table == best), updates == _get(best, rows)
    slope = _put(jnp.where(stays, tangents[0], 0), rows, jnp.where(wins, tangents[1], 0), "add")
    if share_ties:
        ties = _put(stays.astype(best.dtype), rows, wins.astype(best.dtype), "add")
        slope /= jnp.maximum(ties, 1)
    return best, slope


def _combine(
    x: Array, at: Address, updates: Array, reduce: str, include_self: bool, share_ties: bool
) -> Array:
    shape, rows = at.in_table()
    takes_part = jnp.asarray(True) if include_self else at.hits() == 0
    if reduce in ("max", "min"):
        competes = jnp.broadcast_to(takes_part, x.shape).reshape(shape)
        return _extremes(reduce, share_ties, x.reshape(shape), updates, rows, competes)
    table = jnp.where(takes_part, x, jnp.asarray(reduce == "mul", x.dtype)).reshape(shape)
    if reduce == "mul":
        return table * _products(shape, rows, updates)
    sums = _put(table, rows, updates, "add").reshape(x.shape)
    if reduce == "add":
        return sums
    counts = (at.hits() + takes_part).astype(x.dtype)
    return true_divide(sums, counts) if dtypes.is_inexact(x.dtype) else sums // counts


def write(
    x: Array,
    at: Address,
    updates: Array,
    reduce: str = "assign",
    *,
    include_self: bool = True,
    share_ties: bool = True,
) -> Array:
    """``x`` after ``updates``, broadcast to ``at.shape``, went to the address.

    ``reduce`` is ``"assign"`` (the last wins), ``"add"``, ``"mul"``, ``"mean"``, ``"max"`` or
    ``"min"``. Tied extremes share the gradient, or without ``share_ties`` each get all of it.
    An index out of range makes the whole result NaN.
    """
    if not math.prod(at.shape):
        return x
    dtype = dtypes.accumulator(x.dtype)
    updates = jnp.broadcast_to(updates.astype(dtype), at.shape)
    is_valid = at.valid.all()
    if reduce == "assign":
        shape, rows = at.in_table()
        table, updates = x.reshape(shape), updates.astype(x.dtype)
        return _assign(table, updates, rows, at.is_overwritten(), is_valid).reshape(x.shape)
    if dtype.itemsize < 4:  # a mean must not wrap, and XLA adds no booleans
        dtype = dtypes.int32
    result = _combine(x.astype(dtype), at, updates.astype(dtype), reduce, include_self, share_ties)
    return poison(result.reshape(x.shape).astype(x.dtype), is_valid)
