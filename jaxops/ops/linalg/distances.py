"""Distances and angles between vectors."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Scalar, nn_op, op
from jaxops.core.checks import (
    as_axes,
    as_scalar,
    is_fixed,
    require,
    require_broadcastable,
    require_choice,
    require_rank,
    require_real,
)
from jaxops.core.promotion import inexact_dtype, matmul_precision, widen
from jaxops.ops.linalg.matrices import as_matrices, batch_shape, product, rounded
from jaxops.ops.linalg.p_norm import as_order, divided, p_norm

_BLOCK_SIZE = 2**18
"""How many differences are held at once: few enough to stay in cache."""
_FEATURES_WORTH_A_PRODUCT = 16
_CANCELLATION_LIMIT = 1 / 8
"""A squared distance below this share of ``|x|^2 + |y|^2`` has lost too many bits in a product."""


def _difference(x: Array, y: Array) -> Array:
    require_broadcastable(x=x, y=y)
    dtype = inexact_dtype(x, y)
    return widen(x, dtype) - widen(y, dtype)


@op
def dist(x: Array, y: Array, p: float = 2) -> Array:
    """The ``p``-norm of all of ``x - y``.

    >>> jaxops.dist(jnp.array([4.0, 5.0]), jnp.array([1.0, 1.0])).tolist()
    5.0
    """
    difference = _difference(x, y)
    return rounded(p_norm(difference, p, tuple(range(difference.ndim))), x, y)


@nn_op
def pairwise_distance(
    x: Array, y: Array, p: float = 2.0, epsilon: Scalar = 1e-6, keepdim: bool = False
) -> Array:
    """The ``p``-norm of ``x - y + epsilon`` along the last axis.

    >>> F.pairwise_distance(jnp.array([[3.0, 4.0]]), jnp.zeros(2), epsilon=0.0).tolist()
    [5.0]
    """
    difference = _difference(x, y)
    shifted = difference + as_scalar(epsilon, "epsilon", difference.dtype)
    return rounded(p_norm(shifted, p, as_axes(-1, shifted.ndim), keepdim), x, y)


@nn_op
def cosine_similarity(x1: Array, x2: Array, axis: int = 1, eps: Scalar = 1e-8) -> Array:
    """``sum(x1 * x2) / max(norm(x1) * norm(x2), eps)`` along an axis of the broadcast operands.

    >>> F.cosine_similarity(jnp.array([[2.0, 0.0]]), jnp.array([[-3.0, 0.0], [0.0, 1.0]])).tolist()
    [-1.0, 0.0]
    """
    require_real(x1=x1, x2=x2)
    shape, dtype = require_broadcastable(x1=x1, x2=x2), inexact_dtype(x1, x2)
    axes = as_axes(axis, len(shape))
    along = [size if i in axes else 1 for i, size in enumerate(shape)]
    a, b = (
        widen(jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, along)), dtype) for x in (x1, x2)
    )
    norm_a, norm_b = p_norm(a, 2, axes, True), p_norm(b, 2, axes, True)
    least = as_scalar(eps, "eps", a.dtype)
    is_tiny = norm_a * norm_b < least
    if is_fixed(a.size, b.size) and math.prod(shape) > max(a.size, b.size):
        # Each of one set meets each of another: a matrix product, with no table of all the terms.
        dot = functools.partial(jnp.vecdot, axis=axes[0], precision=matmul_precision())
        cosines = dot(*(divided(v, jnp.where(n == 0, 1, n)) for v, n in ((a, norm_a), (b, norm_b))))
        return rounded(jnp.where(is_tiny.squeeze(axes), dot(a, b) / least, cosines), x1, x2)
    # Dividing first keeps the products in range.
    a = divided(a, jnp.where(is_tiny, 1, norm_a))
    b = divided(b, jnp.where(is_tiny, least, norm_b))
    return rounded((a * b).sum(axes), x1, x2)


def _by_differences(x: Array, y: Array, p: float) -> Array:
    """All distances, a block of rows at a time. The gradient recomputes each block."""
    rows, columns = jnp.moveaxis(x, -2, 0), y.mT

    def of_block(block: Array) -> Array:
        return p_norm(block[..., None] - columns, p, (-2,))

    count = max(1, min(len(rows), math.ceil(len(rows) * y.size / _BLOCK_SIZE)))
    if count == 1:
        return jnp.moveaxis(of_block(rows), 0, -2)
    height = math.ceil(len(rows) / count)
    padding = [(0, -len(rows) % height)] + [(0, 0)] * (x.ndim - 1)
    blocks = jnp.pad(rows, padding, "edge").reshape(-1, height, *rows.shape[1:])
    distances = lax.map(jax.checkpoint(of_block), blocks)
    return jnp.moveaxis(lax.collapse(distances, 0, 2)[: len(rows)], 0, -2)


def _by_product(x: Array, y: Array) -> Array:
    """Euclidean distances as ``|x|^2 + |y|^2 - 2 x.y``, wherever that does not cancel.

    One close neighbour for each row, such as the row itself, is recomputed from its differences.
    If there are more, or a square leaves the dtype's range, everything is.
    """
    centre, limits = lax.stop_gradient(y).mean(-2, keepdims=True), jnp.finfo(x.dtype)
    a, b = x - centre, y - centre
    # Zeros stand in for values too large to square, so that no infinity reaches the gradient.
    bound = math.sqrt(limits.max / x.shape[-1]) / 2
    in_range = (jnp.abs(a) < bound).all() & (jnp.abs(b) < bound).all()
    a, b = jnp.where(in_range, a, 0), jnp.where(in_range, b, 0)
    lengths = (a * a).sum(-1)[..., None] + (b * b).sum(-1)[..., None, :]
    squares = lengths - 2 * product(a, b.mT)
    is_exact = squares > _CANCELLATION_LIMIT * lengths + limits.tiny / limits.eps**2
    is_enough = ((~is_exact).sum(-1) <= 1).all()

    def corrected() -> Array:
        neighbour = jnp.where(is_exact, 0, jnp.arange(y.shape[-2])).sum(-1, keepdims=True)
        closest = p_norm(x - jnp.take_along_axis(y, neighbour, -2, mode="clip"), 2, (-1,), True)
        return jnp.where(is_exact, jnp.sqrt(jnp.where(is_exact, squares, 1)), closest)

    return lax.cond(is_enough, corrected, lambda: _by_differences(x, y, 2))


def _all_distances(x: Array, y: Array, p: float, may_multiply: bool) -> Array:
    """For matrices whose batch sizes are equal."""
    is_large = x.shape[-1] >= _FEATURES_WORTH_A_PRODUCT and x.shape[-2] * y.size > _BLOCK_SIZE
    if p == 2 and may_multiply and is_large and not jnp.iscomplexobj(x):
        return _by_product(x, y)
    return _by_differences(x, y, p)


def _broadcast_distances(x: Array, y: Array, p: float, may_multiply: bool) -> Array:
    """A batch axis that only one operand has joins its rows, so that the other is not copied."""
    rank = len(batch_shape(x=x, y=y))
    x, y = (lax.broadcast_to_rank(z, rank + 2) for z in (x, y))
    axis = next((i for i in range(rank) if x.shape[i] != y.shape[i]), None)
    if axis is None:
        return _all_distances(x, y, p, may_multiply)
    if x.shape[axis] == 1:
        return _broadcast_distances(y, x, p, may_multiply).mT
    x = jnp.moveaxis(x, axis, -3)
    joined = _broadcast_distances(lax.collapse(x, rank - 1, -1), y.squeeze(axis), p, may_multiply)
    split = joined.reshape(*joined.shape[:-2], *x.shape[-3:-1], joined.shape[-1])
    return jnp.moveaxis(split, -3, axis)


@op
def cdist(
    x: Array, y: Array, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> Array:
    """The ``p``-norm distance from each row of ``x`` to each row of ``y``.

    Large Euclidean problems use a matrix product, unless ``compute_mode`` is
    ``"donot_use_mm_for_euclid_dist"``, but never for points so close that it would cancel.

    >>> jaxops.cdist(jnp.array([[0.0, 0.0], [3.0, 4.0]]), jnp.array([[3.0, 4.0]])).tolist()
    [[5.0], [0.0]]
    """
    never = "donot_use_mm_for_euclid_dist"
    modes = ("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", never)
    require_choice(compute_mode, "compute_mode", *modes)
    require(as_order(p) >= 0, "p", "not be negative", p)
    dtype = inexact_dtype(x, y)
    a, b = as_matrices(x, "x", dtype), as_matrices(y, "y", dtype)
    shapes = f"shapes {list(x.shape)} and {list(y.shape)}"
    require(a.shape[-1] == b.shape[-1], "x and y", "have rows of one length", shapes)
    return rounded(_broadcast_distances(a, b, p, compute_mode != never), x, y)


def _pairs(n: int) -> tuple[Array, Array]:
    """The indices ``i < j < n`` in order. ``jnp.triu_indices`` searches a mask, which is slow."""
    count, index = n * (n - 1) // 2, dtypes.available(dtypes.int64)
    require(n * n <= jnp.iinfo(index).max, "x", f"have fewer rows, or {dtypes.X64_FIX}", n)
    from_end = count - 1 - jnp.arange(count, dtype=index)
    # Counted from the end, row r starts at r (r + 1) / 2. The estimate is r or r + 1.
    row = jnp.sqrt(2 * from_end.astype(dtypes.float32) + 1).astype(index)
    row -= row * (row + 1) // 2 > from_end
    return n - 2 - row, n - 1 - (from_end - row * (row + 1) // 2)


@op(aliases=["nn.functional.pdist"])
def pdist(x: Array, p: float = 2.0) -> Array:
    """The ``p``-norm distance between each two rows, in the order (0, 1), (0, 2), ... (1, 2), ...

    >>> jaxops.pdist(jnp.array([[0.0], [1.0], [4.0]])).tolist()
    [1.0, 4.0, 3.0]
    """
    require_rank(x, "x", 2)
    points = as_matrices(x)
    distances = _all_distances(points, points, p, may_multiply=True)
    above = distances.at[_pairs(len(x))]
    return rounded(above.get(mode="promise_in_bounds", unique_indices=True), x)
