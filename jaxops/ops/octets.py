"""Work along an axis in runs of eight, which XLA's CPU loops turn into vector code.

One pass folds each run into a value. What is slow, a scan or a search, then has an eighth to do.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops.core.checks import is_fixed
from jaxops.core.fusion import fenced, stored

Combine: TypeAlias = Callable[[Any, Any], Any]
RUN = 8
_LEAST_SIZE = 2**15  # below this, the extra kernels cost more than they save


def is_large(x: Array) -> bool:
    return is_fixed(x.size) and x.size >= _LEAST_SIZE


def _runs(x: Array, run: int, axis: int = -1) -> tuple[Array, Array]:
    """``x`` with the axis split into ``[count, run]``, and the elements that are left over."""
    axis %= x.ndim
    count, left = divmod(x.shape[axis], run)
    whole = lax.slice_in_dim(x, 0, count * run, axis=axis)
    rest = lax.slice_in_dim(x, count * run, count * run + left, axis=axis)
    return whole.reshape(*x.shape[:axis], count, run, *x.shape[axis + 1 :]), rest


def folded(combine: Combine, x: Array, run: int = RUN, axis: int = -1) -> Array:
    """Each whole run, combined from the left. ``axis`` counts from the end."""
    runs, _ = _runs(x, run, axis)
    return functools.reduce(combine, [lax.index_in_dim(runs, i, axis, False) for i in range(run)])


def shortlist(x: Array, chosen: Array, run: int = RUN) -> tuple[Array, Array]:
    """The elements of the ``chosen`` runs and then those left over, with their positions."""
    runs, rest = _runs(x, run)
    ids, flat = chosen[..., None], (*x.shape[:-1], -1)
    values = jnp.take_along_axis(
        runs, ids, -2, mode="promise_in_bounds", wrap_negative_indices=False
    )
    places = ids * run + np.arange(run, dtype=chosen.dtype)
    last_places = np.arange(x.shape[-1] - rest.shape[-1], x.shape[-1], dtype=chosen.dtype)
    return (
        jnp.concatenate([stored(values).reshape(flat), rest], -1),
        jnp.concatenate([places.reshape(flat), jnp.broadcast_to(last_places, rest.shape)], -1),
    )


def scanned(
    combine: Combine, identity: Any, x: Array, axis: int, reverse: bool = False, lag: int = 0
) -> Array:
    """Running totals along a negative ``axis``. A ``lag`` of 1 leaves out each place's own value.

    Masks, unlike a product with a triangle, keep a NaN from spreading back.
    """
    length, inner = x.shape[axis], x.shape[axis:][1:]
    neutral, part = jnp.asarray(identity, x.dtype), functools.partial(lax.slice_in_dim, axis=axis)

    def within(x: Array, total: Array) -> Array:
        lane = lax.broadcasted_iota(np.int32, x.shape, x.ndim + axis)
        for i in range(x.shape[axis]):
            counts = lane <= i - lag if reverse else lane >= i + lag
            total = combine(total, jnp.where(counts, part(x, i, i + 1), neutral))
        return total

    def scan(x: Array) -> Array:
        if length <= 2 * RUN:
            return within(x, neutral)
        (runs, rest), totals = _runs(x, RUN, axis), folded(combine, x, RUN, axis)
        if rest.size:
            totals = jnp.concatenate([totals, folded(combine, rest, length % RUN, axis)], axis)
        earlier = scanned(combine, identity, totals, axis, reverse, lag=1)
        if not rest.size:  # one long loop is quicker than a short one for each row
            sums = within(x.reshape(-1, RUN, *inner), earlier.reshape(-1, 1, *inner))
            return sums.reshape(x.shape)
        head = within(runs, jnp.expand_dims(part(earlier, 0, -1), axis))
        head = head.reshape(*x.shape[:axis], -1, *inner)
        return jnp.concatenate([head, within(rest, part(earlier, -1, None))], axis)

    return fenced(scan, x)  # what computes x would otherwise run one element at a time
