"""Finding where values belong in a sorted sequence."""

import jax.numpy as jnp
from jax import Array

from jaxops import dtypes
from jaxops.core import op
from jaxops.core.checks import (
    require,
    require_at_least,
    require_choice,
    require_integer,
    require_rank,
    require_real,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.core.promotion import is_python_number, result_dtype
from jaxops.ops.order.forms import pick
from jaxops.ops.order.keys import to_keys


def insertion_points(sequence: Array, values: Array, right: bool) -> Array:
    """How many of a sorted row lie below each of its values, or not above it if ``right``.

    The halving steps are unrolled, so that they fuse. NaN counts as the largest value.
    """
    keys, wanted = to_keys(sequence), to_keys(values)
    found, remaining = jnp.zeros(values.shape, dtypes.int32), keys.shape[-1]
    while remaining:
        step = (remaining + 1) // 2
        remaining -= step
        probe = pick(keys, found + (step - 1))
        found += jnp.where(probe <= wanted if right else probe < wanted, step, 0)
    return found


def _comparable(sequence: Array, values: Array) -> tuple[Array, Array]:
    """Both in one dtype. Beside integers, floats take the widest, which rounds the fewest."""
    dtype = result_dtype(sequence, values)
    arrays = [x for x in (sequence, values) if not is_python_number(x)]
    has_integers = not all(dtypes.is_float(x.dtype) for x in arrays)
    if dtypes.is_float(dtype) and has_integers:
        dtype = dtypes.available(dtypes.float64)
    elif has_integers and len(arrays) == 1:  # a Python integer may not fit the array's dtype
        dtype = jnp.promote_types(sequence.dtype, values.dtype)
    return sequence.astype(dtype), values.astype(dtype)


def _check_sorter(a: Arguments) -> None:
    if a.sorter is not None and jnp.ndim(a.sorted_sequence):
        require_in_range(a.sorter, "sorter", 0, a.sorted_sequence.shape[-1])


@op(differentiable=False, check=_check_sorter)
def searchsorted(
    sorted_sequence: Array,
    values: Array,
    out_int32: bool = False,
    right: bool = False,
    *,
    side: str | None = None,
    sorter: Array | None = None,
) -> Array:
    """For each value, the first index at which inserting it keeps the order, or the last.

    A sequence of several dimensions holds one row for each row of ``values``. ``right`` or
    ``side="right"`` asks for the last. ``sorter`` holds the indices that sort an unsorted sequence.

    >>> jaxops.searchsorted(jnp.array([1, 3, 5]), jnp.array([3, 6])).tolist()
    [1, 3]
    """
    require_real(sorted_sequence=sorted_sequence, values=values)
    require_choice(side, "side", None, "left", "right")
    require_at_least(1, sorted_sequence=sorted_sequence)
    *batch, length = sorted_sequence.shape
    rule = f"match sorted_sequence, of shape {[*batch, length]}, in all axes but the last"
    require(not batch or list(values.shape[:-1]) == batch, "values", rule, list(values.shape))
    sequence, wanted = _comparable(sorted_sequence, values)
    valid = jnp.ones((), bool)
    if sorter is not None:
        require_integer(sorter=sorter)
        require_shape(sorter, "sorter", sequence.shape, "that of sorted_sequence")
        order, is_valid = in_range(sorter, "sorter", 0, length)
        sequence, valid = pick(sequence, order), is_valid.all(-1, keepdims=True)
    found = insertion_points(
        sequence, wanted if batch else wanted.ravel(), right or side == "right"
    )
    dtype = dtypes.int32 if out_int32 else dtypes.available(dtypes.int64)
    return poison(found.astype(dtype), valid).reshape(values.shape)


@op(differentiable=False)
def bucketize(
    x: Array, sorted_sequence: Array, out_int32: bool = False, right: bool = False
) -> Array:
    """The bucket of each value: ``searchsorted`` in one vector of boundaries.

    >>> jaxops.bucketize(jnp.array([0.5, 2.0]), jnp.array([1.0, 2.0]), right=True).tolist()
    [0, 2]
    """
    require_real(x=x)
    require_rank(sorted_sequence, "sorted_sequence", 1)
    return searchsorted(sorted_sequence, x, out_int32, right)
