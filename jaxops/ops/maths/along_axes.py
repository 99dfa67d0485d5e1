"""Mathematics that works along an axis, or adds one."""

import jax.numpy as jnp
from jax import Array, lax

from jaxops.core import Scalar, op
from jaxops.core.checks import (
    as_axis,
    as_int,
    as_scalar,
    require,
    require_at_least,
    require_rank,
    require_shape,
)
from jaxops.core.promotion import elementwise, floatwise, result_dtype, widen
from jaxops.ops.linalg.p_norm import as_order, p_norm
from jaxops.ops.value_checks import (
    refuse_negative,
)

_MOST_UNROLLED_DIFFERENCES = 8


@op
def diff(
    x: Array,
    n: int = 1,
    axis: int = -1,
    prepend: Array | None = None,
    append: Array | None = None,
) -> Array:
    """``x[i + 1] - x[i]`` along ``axis``, ``n`` times over, after the ends are joined on.

    Booleans give whether neighbours differ.

    >>> jaxops.diff(jnp.array([1, 4, 9]), prepend=jnp.array([0])).tolist()
    [1, 3, 5]
    """
    require_at_least(1, x=x)
    order, along = as_int(n, "n", 0), as_axis(axis, x.ndim)

    def joinable(name: str, end: Array) -> Array:
        length = end.shape[along] if end.ndim == x.ndim else 1
        shape = (*x.shape[:along], length, *x.shape[along + 1 :])
        require_shape(end if end.ndim else None, name, shape, f"that of x, but for axis {along}")
        return jnp.broadcast_to(end, shape)

    dtype = result_dtype(x, prepend, append)
    named = {"prepend": prepend, "x": x, "append": append}
    parts = [joinable(name, widen(part, dtype)) for name, part in named.items() if part is not None]
    joined = jnp.concatenate(parts, along)
    order = min(order, joined.shape[along])
    if order <= _MOST_UNROLLED_DIFFERENCES:
        return jnp.diff(joined, order, along).astype(dtype)
    zero = jnp.zeros((), joined.dtype)
    padded = lax.fori_loop(0, order, lambda _, y: jnp.diff(y, 1, along, append=zero), joined)
    return lax.slice_in_dim(padded, 0, joined.shape[along] - order, axis=along).astype(dtype)


@op
def vander(x: Array, n: int | None = None, increasing: bool = False) -> Array:
    """The matrix whose columns are ``x**(n - 1)`` down to ``x**0``, or up if ``increasing``.

    >>> jaxops.vander(jnp.array([2, 3]), 3).tolist()
    [[4, 2, 1], [9, 3, 1]]
    """
    require_rank(x, "x", 1)
    count = len(x) if n is None else as_int(n, "n", 0)
    exponents = jnp.arange(count) if increasing else count - 1 - jnp.arange(count)

    def by_squaring(x: Array) -> Array:
        powers, square = jnp.ones((len(x), count), x.dtype), x[:, None]
        for bit in range(max(count - 1, 0).bit_length()):
            powers = jnp.where((exponents >> bit) & 1, powers * square, powers)
            square = square * square
        return powers

    return elementwise(by_squaring, x)


@op(inplace=True, check=lambda a: refuse_negative(a.max_norm, "max_norm"))
def renorm(x: Array, p: float, axis: int, max_norm: Scalar) -> Array:
    """``x`` with each slice along ``axis`` scaled down until its ``p``-norm is within ``max_norm``.

    >>> jaxops.renorm(jnp.array([[2.0, 6.0], [1.0, 0.0]]), 1, 0, 4.0).tolist()
    [[1.0, 3.0], [1.0, 0.0]]
    """
    require(as_order(p), "p", "be a number other than 0", repr(p))
    kept = as_axis(axis, x.ndim)

    def limited(x: Array) -> Array:
        norms = p_norm(x, p, tuple(i for i in range(x.ndim) if i != kept), keepdims=True)
        limit = as_scalar(max_norm, "max_norm", norms.dtype)
        is_over = norms > limit
        return x * jnp.where(is_over, limit / jnp.where(is_over, norms, 1), 1)

    return floatwise(limited, x)
