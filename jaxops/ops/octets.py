"""Work along the last axis in runs of eight, which XLA's CPU loops turn into vector code.

One pass folds each run into a value. What is slow, a scan or a search, then has an eighth to do.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops.core.checks import is_fixed
from jaxops.ops.numerics import isolated, stored

Combine: TypeAlias = Callable[[Any, Any], Any]
RUN = 8
_LEAST_SIZE = 2**15  # below this, the extra kernels cost more than they save


def is_large(x: Array) -> bool:
    return is_fixed(x.size) and x.size >= _LEAST_SIZE


def _runs(x: Array, run: int) -> tuple[Array, Array]:
    """``[..., count, run]``, and the elements that are left over."""
    count = x.shape[-1] // run
    return x[..., : count * run].reshape(*x.shape[:-1], count, run), x[..., count * run :]


def folded(combine: Combine, x: Array, run: int = RUN) -> Array:
    """Each whole run, combined from the left."""
    runs, _ = _runs(x, run)
    return functools.reduce(combine, [runs[..., i] for i in range(run)])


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
    combine: Combine, identity: Any, x: Array, *, exclusive: bool = False, reverse: bool = False
) -> Array:
    """Running totals. Masks, unlike a product with a triangle, keep a NaN from spreading back.

    ``reverse`` runs from the end, for a ``combine`` that commutes.
    """

    def within(x: Array, total: Array) -> Array:
        lane, total = lax.iota(np.int32, x.shape[-1]), jnp.broadcast_to(total, x.shape)
        for i in range(x.shape[-1]):
            counts = lane <= i - exclusive if reverse else lane >= i + exclusive
            total = combine(total, jnp.where(counts, x[..., i : i + 1], neutral))
        return total

    def scan(x: Array) -> Array:
        if x.shape[-1] <= 2 * RUN:
            return within(x, neutral)
        (runs, rest), totals = _runs(x, RUN), folded(combine, x)
        if rest.shape[-1]:
            totals = jnp.concatenate([totals, folded(combine, rest, rest.shape[-1])], -1)
        earlier = scanned(combine, identity, totals, exclusive=True, reverse=reverse)
        if not rest.shape[-1]:  # one long loop is quicker than a short one for each row
            return within(x.reshape(-1, RUN), earlier.reshape(-1, 1)).reshape(x.shape)
        head = within(runs, earlier[..., :-1, None]).reshape(*x.shape[:-1], -1)
        return jnp.concatenate([head, within(rest, earlier[..., -1:])], -1)

    neutral = jnp.asarray(identity, x.dtype)
    return isolated(scan, x)  # what computes x would otherwise run one element at a time
