"""Finding the elements that are not zero."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import op
from jaxops.core.checks import as_int
from jaxops.core.definition import Arguments
from jaxops.core.staging import known


def lacks_size(a: Arguments) -> bool:
    return a.size is None


def first_true(mask: Array, size: int) -> tuple[Array, Array]:
    """The first ``size`` flat positions where ``mask`` holds, padded with 0, and their count."""
    size, dtype, flat = as_int(size, "size", 0), dtypes.available(dtypes.int64), mask.ravel()
    slots = jnp.where(flat, jnp.cumsum(flat, dtype=dtype) - 1, size)
    positions = jnp.zeros(size, dtype).at[slots].set(lax.iota(dtype, flat.size), mode="drop")
    return positions, flat.sum(dtype=dtype)


def _coordinates(x: Array, argument: str, as_tuple: bool, size: int | None) -> Any:
    dtype = dtypes.available(dtypes.int64)
    if size is None:
        # np.nonzero is several times slower than this, and jnp.asarray compiles for each count.
        flat: Any = np.flatnonzero(known(x, argument) != 0).astype(dtype)
        found = np.empty((len(flat), x.ndim), dtype)
        for axis in reversed(range(x.ndim)):
            rest = flat // max(x.shape[axis], 1) if axis else 0
            found[:, axis], flat = flat - rest * x.shape[axis], rest
        return tuple(map(jax.device_put, found.T)) if as_tuple else jax.device_put(found)
    positions, count = first_true(x != 0, size)
    columns = jnp.unravel_index(positions, [max(n, 1) for n in x.shape])
    if as_tuple:
        return tuple(columns), count
    return jnp.stack(columns, 1) if columns else jnp.zeros((len(positions), 0), dtype), count


@op(dynamic=lacks_size, differentiable=False)
def nonzero(x: Array, as_tuple: bool = False, *, size: int | None = None) -> Any:
    """The coordinates of the elements that are not zero, one row each, in row-major order.

    With ``as_tuple``, one vector for each axis. Under ``jit`` pass ``size``: the coordinates are
    cut or padded with 0 to that many, and returned with the true count.

    >>> jaxops.nonzero(jnp.array([[0, 5], [7, 0]])).tolist()
    [[0, 1], [1, 0]]
    """
    return _coordinates(x, "x", as_tuple, size)


@op(dynamic=lacks_size, differentiable=False)
def argwhere(input: Array, *, size: int | None = None) -> Any:
    """The coordinates of the elements that are not zero, as ``nonzero`` gives them.

    >>> rows, count = jaxops.argwhere(jnp.array([0, 5, 7]), size=3)
    >>> rows.tolist(), int(count)
    ([[1], [2], [0]], 2)
    """
    return _coordinates(input, "input", False, size)
