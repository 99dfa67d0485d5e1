"""The one gather and the one scatter that serve every op that takes indices.

Both see their array as a table of rows, with the leading axes folded into the row number: XLA
transposes the whole array to scatter along any axis but the first.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core.checks import as_axis, require, require_broadcastable, require_integer
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.core.promotion import widen
from jaxops.core.staging import concrete
from jaxops.ops.numerics import true_divide


class Address(NamedTuple):
    """Positions on adjacent axes of an array, whose other axes are taken whole."""

    before: tuple[int, ...]
    sizes: tuple[int, ...]
    after: tuple[int, ...]
    ids: Array
    """Row-major positions among ``sizes``, all in range."""
    valid: Array
    """Which of them were in range as given."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of what is read or written."""
        return (*self.before, *self.ids.shape, *self.after)

    def as_table(self, x: Array) -> Array:
        return x.reshape(math.prod(self.before + self.sizes), math.prod(self.after))

    def rows(self) -> Array:
        """The row of the table for each row that is read or written."""
        blocks = lax.iota(self.ids.dtype, math.prod(self.before)) * math.prod(self.sizes)
        return (blocks[:, None] + self.ids.ravel()).ravel()

    def hits(self) -> Array:
        """How often each position is named, in a shape that broadcasts against the array."""
        counts = _put(jnp.zeros(math.prod(self.sizes), dtypes.int32), self.ids, 1, "add")
        return counts.reshape(self.sizes + (1,) * len(self.after))


def locate(
    shape: tuple[int, ...], axis: int, indices: dict[str, Array], *, from_end: bool = True
) -> Address:
    """The address that ``indices`` name, one array for each axis from ``axis`` on.

    With ``from_end``, a negative index counts from the end.
    """
    require_integer(**indices)
    batch, stop = require_broadcastable(**indices), axis + len(indices)
    dtype = dtypes.int32 if math.prod(shape) < 2**31 else dtypes.available(dtypes.int64)
    ids, valid = jnp.zeros(batch, dtype), jnp.ones(batch, bool)
    for (argument, index), size in zip(indices.items(), shape[axis:stop], strict=True):
        rule = "be empty for an axis of size 0"
        require(size or not ids.size, argument, rule, f"shape {list(index.shape)}")
        safe, is_valid = in_range(index, argument, -size * from_end, size)
        ids, valid = ids * size + safe.astype(dtype), valid & is_valid
    return Address(shape[:axis], shape[axis:stop], shape[stop:], ids, valid)


def locate_along(x: Array, index: Array, axis: int | None) -> Address:
    """The slices of ``x`` along ``axis`` that a number, a vector or a column names."""
    require(x.ndim, "x", "have at least one dimension", "a 0-d array")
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


def locate_points(shape: tuple[int, ...], index: Array) -> Address:
    """The address whose coordinates on the leading axes lie along the last axis of ``index``."""
    require_integer(index=index)
    rule = f"hold at most {len(shape)} coordinates along its last axis"
    require(index.ndim and index.shape[-1] <= len(shape), "index", rule, list(index.shape))
    if not index.shape[-1]:
        batch = index.shape[:-1]
        return Address((), (), shape, jnp.zeros(batch, dtypes.int32), jnp.ones(batch, bool))
    return locate(shape, 0, {f"index[..., {i}]": index[..., i] for i in range(index.shape[-1])})


def check_points(shape: Sequence[int], index: Array) -> None:
    points = concrete(index)
    if points is not None and points.ndim:
        for i, size in enumerate(shape[: points.shape[-1]]):
            require_in_range(points[..., i], f"index[..., {i}]", -size, size)


def _get(table: Array, rows: Array) -> Array:
    return table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _put(table: Array, rows: Array, updates: Array | int, how: str) -> Array:
    update = getattr(table.at[rows], how)
    return update(updates, mode="promise_in_bounds", wrap_negative_indices=False)


def read(x: Array, at: Address) -> Array:
    """What ``x`` holds at the address, and NaN for an index out of range."""
    if not math.prod(at.shape):
        return jnp.zeros(at.shape, x.dtype)
    # Widened so that the gradient of a frequent index accumulates in float32; XLA fuses the cast.
    picked = _get(at.as_table(widen(x, x.dtype)), at.rows()).reshape(at.shape)
    return poison(picked, at.valid.reshape(at.ids.shape + (1,) * len(at.after))).astype(x.dtype)


def _is_overwritten(ids: Array, count: int) -> Array:
    """Whether a later element of the vector ``ids`` names the same one of ``count`` positions."""
    if len(ids) ** 2 <= count:
        return jnp.triu(ids[:, None] == ids, 1).any(1)
    order = lax.iota(ids.dtype, len(ids))
    return _get(_put(jnp.zeros(count, ids.dtype), ids, order, "max"), ids) != order


def _assign(table: Array, at: Address, updates: Array) -> Array:
    """XLA leaves the winner among repeated indices open, so all but the last are dropped."""
    is_lost = jnp.tile(_is_overwritten(at.ids.ravel(), math.prod(at.sizes)), math.prod(at.before))
    targets = table.at[jnp.where(is_lost, len(table), at.rows())]
    return targets.set(updates, mode="drop", unique_indices=True, wrap_negative_indices=False)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _products(count: int, rows: Array, factors: Array) -> Array:
    """The product of the factors that go to each row. JAX has no rule for repeated rows."""
    return _put(jnp.ones((count, factors.shape[1]), factors.dtype), rows, factors, "multiply")


@_products.defjvp
def _products_jvp(
    count: int, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    rows, factors = primals

    def total(terms: Array) -> Array:
        return _put(jnp.zeros((count, terms.shape[1]), terms.dtype), rows, terms, "add")

    def total_of_others(terms: Array) -> Array:
        return _get(total(terms), rows) - terms

    # Zeros cannot be divided out. A lone other zero stays a variable, for second derivatives.
    is_zero = factors == 0
    nonzero, zeros = jnp.where(is_zero, 1, factors), total_of_others(is_zero.astype(dtypes.int32))
    lone_zero = jnp.where(zeros == 1, total_of_others(jnp.where(is_zero, factors, 0)), 0)
    others = _get(_products(count, rows, nonzero), rows) / nonzero
    slopes = others * jnp.where(zeros == 0, 1, lone_zero)
    return _products(count, rows, factors), total(tangents[1] * slopes)


def _worst(dtype: dtypes.DType, how: str) -> Array:
    """The value that every other one beats under ``how``, which is ``"max"`` or ``"min"``."""
    if dtypes.is_integer(dtype):
        limits = jnp.iinfo(dtype)
        return jnp.asarray(limits.min if how == "max" else limits.max, dtype)
    if dtype == dtypes.bool_:
        return jnp.asarray(how == "min")
    return jnp.asarray(-jnp.inf if how == "max" else jnp.inf, dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _extremes(
    how: str, share_ties: bool, table: Array, updates: Array, rows: Array, competes: Array
) -> Array:
    """Each row's extreme among its updates and, where it ``competes``, the table's own value."""
    return _put(jnp.where(competes, table, _worst(table.dtype, how)), rows, updates, how)


@_extremes.defjvp
def _extremes_jvp(
    how: str, share_ties: bool, primals: tuple[Array, ...], tangents: tuple[Array, ...]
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
    updates = updates.reshape(-1, math.prod(at.after))
    if reduce == "assign":
        return _assign(at.as_table(x), at, updates)
    takes_part = jnp.asarray(True) if include_self else at.hits() == 0
    if reduce in ("max", "min"):
        competes = at.as_table(jnp.broadcast_to(takes_part, x.shape))
        return _extremes(reduce, share_ties, at.as_table(x), updates, at.rows(), competes)
    table = at.as_table(jnp.where(takes_part, x, jnp.asarray(reduce == "mul", x.dtype)))
    if reduce == "mul":
        return table * _products(len(table), at.rows(), updates)
    sums = _put(table, at.rows(), updates, "add").reshape(x.shape)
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
    dtype, is_valid = dtypes.accumulator(x.dtype), at.valid.all()
    if reduce == "mean" and dtype.itemsize < 4:
        dtype = dtypes.int32
    wide, updates = x.astype(dtype), jnp.broadcast_to(updates.astype(dtype), at.shape)
    if dtypes.is_inexact(dtype):  # poisoning the inputs fuses with the copy that a scatter makes
        wide, updates = poison(wide, is_valid), poison(updates, is_valid)
    result = _combine(wide, at, updates, reduce, include_self, share_ties)
    result = result.reshape(x.shape).astype(x.dtype)
    return result if dtypes.is_inexact(dtype) else poison(result, is_valid)
