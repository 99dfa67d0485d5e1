"""Reordering axes and elements.

The body of a view op also runs on a NumPy array, so it uses only methods that both kinds have.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops.core import Axes, Shape, inplace, op, publish
from jaxops.core.checks import as_axes, as_axis, as_int, as_ints, require, require_at_least
from jaxops.core.convert import host_array
from jaxops.core.handles import Handle
from jaxops.core.keywords import accepting
from jaxops.core.promotion import elementwise
from jaxops.ops import manipulation
from jaxops.ops.manipulation import permuted, resolved_shape


@publish("transpose", "swapaxes", "swapdims", method=True)
@accepting(input="x", axis0="dim0", axis1="dim1")
@functools.wraps(manipulation.transpose)
def transpose(x: Any, *args: Any, **kwargs: Any) -> Any:
    pair = [kwargs.pop(name) for name in ("dim0", "dim1") if name in kwargs]
    if pair or (len(args) == 2 and isinstance(args[1], int | np.integer)):
        pair = [int(n) if isinstance(n, np.integer) else n for n in (*args, *pair)]
        require(len(pair) == 2, "dim0 and dim1", "be given together, without perm", pair)
        perm = list(range(np.ndim(x)))
        i, j = as_axis(pair[0], len(perm), "dim0"), as_axis(pair[1], len(perm), "dim1")
        args = ([j if axis == i else i if axis == j else axis for axis in perm],)
    return manipulation.transpose(x, *args, **kwargs)


publish("transpose_", method=True)(inplace.variant(transpose, vars(transpose)["op"]))


@op(view=True)
def permute(input: Array, dims: Shape) -> Array:
    """``input`` with its axes in the order ``dims``, which may be spread out.

    >>> jaxops.permute(jnp.ones((2, 3, 4)), 2, 0, 1).shape
    (4, 2, 3)
    """
    return permuted(input, dims, "dims")


@op(view=True, inplace=True)
def t(input: Array) -> Array:
    """A matrix transposed. Vectors and 0-d arrays stay as they are.

    >>> jaxops.t(jnp.array([[1, 2]])).tolist()
    [[1], [2]]
    """
    require(input.ndim <= 2, "input", "have at most 2 dimensions", f"shape {list(input.shape)}")
    return input.T


@op(view=True, aliases=["linalg.matrix_transpose"])
def matrix_transpose(x: Array) -> Array:
    """``x`` with its last two axes swapped.

    >>> jaxops.matrix_transpose(jnp.ones((2, 3, 4))).shape
    (2, 4, 3)
    """
    require_at_least(2, x=x)
    return x.mT


def _listed_axes(axes: int | Sequence[int], ndim: int, argument: str) -> tuple[int, ...]:
    """As ``as_axes``, but the empty list means none."""
    listed = as_ints(axes, argument)
    return listed and as_axes(listed, ndim, argument)


@op(view=True)
def moveaxis(x: Array, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    """``x`` with the ``source`` axes moved to ``destination``. The others keep their order.

    >>> jaxops.moveaxis(jnp.ones((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    old = _listed_axes(source, x.ndim, "source")
    new = _listed_axes(destination, x.ndim, "destination")
    require(len(old) == len(new), "destination", f"name {len(old)} axes, as source does", new)
    return x.__array_namespace__().moveaxis(x, old, new)


@op(view=True)
def ravel(input: Array) -> Array:
    """The elements of ``input`` as a vector, in row-major order.

    >>> jaxops.ravel(jnp.array([[1, 2], [3, 4]])).tolist()
    [1, 2, 3, 4]
    """
    return input.reshape(input.size)


@op(view=True)
def unflatten(x: Array, axis: int, shape: Sequence[int]) -> Array:
    """``x`` with one axis split into several of the given sizes, of which one may be -1.

    >>> jaxops.unflatten(jnp.ones((2, 12)), 1, [3, -1]).shape
    (2, 3, 4)
    """
    require_at_least(1, x=x)
    along, given = as_axis(axis, x.ndim), as_ints(shape, "shape", -1)
    if x.size:  # 0 copies the size that x has in that place, as in reshape
        given = tuple(n or sum(x.shape[i : i + 1]) for i, n in enumerate(given, along))
    sizes = resolved_shape([x.shape[along]], given, "shape", f"axis {along}")
    return x.reshape([*x.shape[:along], *sizes, *x.shape[along + 1 :]])


def _windows(x: Array, axis: int, size: int, step: int) -> Array:
    count = (x.shape[axis] - size) // step + 1
    if step == size:
        whole = lax.slice_in_dim(x, 0, count * size, axis=axis)
        windows = whole.reshape(*x.shape[:axis], count, size, *x.shape[axis + 1 :])
    else:
        positions = step * jnp.arange(count)[:, None] + jnp.arange(size)
        windows = jnp.take(x, positions, axis, mode="clip")
    return jnp.moveaxis(windows, axis + 1, -1)


@op(view=True)
def unfold(x: Array, axis: int, size: int, step: int) -> Array:
    """Windows of ``size`` elements, ``step`` apart along ``axis``. A new last axis holds each.

    >>> jaxops.unfold(jnp.arange(5), 0, 3, 2).tolist()
    [[0, 1, 2], [2, 3, 4]]
    """
    along, width, stride = as_axis(axis, x.ndim), as_int(size, "size", 0), as_int(step, "step", 1)
    length = x.shape[along] if x.ndim else 1
    require(width <= length, "size", f"be at most that of axis {along} ({length})", size)
    if not x.ndim:
        return x.reshape(1)[:width]
    if isinstance(x, np.ndarray):  # only NumPy can describe windows that overlap
        every = np.lib.stride_tricks.sliding_window_view(x, width, along)
        return every[(*[slice(None)] * along, slice(None, None, stride))]
    return elementwise(lambda x: _windows(x, along, width, stride), x)


def _with_axes(inputs: Sequence[Any], name: str | None, *new_axes: Sequence[int]) -> Any:
    """Each input with the axes that ``new_axes`` lists for its rank, as a view of that input."""
    kinds = Handle | jax.Array | np.ndarray
    is_list = len(inputs) == 1 and isinstance(inputs[0], list | tuple)
    if is_list and any(isinstance(x, kinds) for x in inputs[0]):
        inputs = inputs[0]
    arrays: list[Any] = [x if isinstance(x, kinds) else host_array(x, "inputs") for x in inputs]
    results = [
        manipulation.unsqueeze(x, new_axes[x.ndim] if x.ndim < len(new_axes) else (), name)
        for x in arrays
    ]
    return results[0] if len(results) == 1 else results


@publish("atleast_1d", method=True)
@accepting()
def atleast_1d(*inputs: Any, name: str | None = None) -> Any:
    """Each input with at least one axis. Several inputs give a list.

    >>> jaxops.atleast_1d(5).tolist()
    [5]
    """
    return _with_axes(inputs, name, [0])


@publish("atleast_2d", method=True)
@accepting()
def atleast_2d(*inputs: Any, name: str | None = None) -> Any:
    """Each input with at least two axes: ``[n]`` becomes ``[1, n]``. Several give a list.

    >>> jaxops.atleast_2d(jnp.ones(3)).shape
    (1, 3)
    """
    return _with_axes(inputs, name, [0, 1], [0])


@publish("atleast_3d", method=True)
@accepting()
def atleast_3d(*inputs: Any, name: str | None = None) -> Any:
    """Each input with at least three axes, added as shown. Several inputs give a list.

    >>> [x.shape for x in jaxops.atleast_3d(jnp.ones(3), jnp.ones((2, 3)))]
    [(1, 3, 1), (2, 3, 1)]
    """
    return _with_axes(inputs, name, [0, 1, 2], [0, 2], [2])


@op(aliases=["reverse"])
def flip(x: Array, axis: int | Sequence[int]) -> Array:
    """``x`` in reverse order along the given axes.

    >>> jaxops.flip(jnp.array([[1, 2], [3, 4]]), 1).tolist()
    [[2, 1], [4, 3]]
    """
    return lax.rev(x, _listed_axes(axis, x.ndim, "axis"))


@op
def roll(x: Array, shifts: int | Sequence[int], axis: Axes = None) -> Array:
    """``x`` shifted along each axis, wrapping around. Without an axis, as if it were flat.

    >>> jaxops.roll(jnp.arange(4), 1).tolist()
    [3, 0, 1, 2]
    """
    amounts = as_ints(shifts, "shifts")
    axes = [] if axis is None else [as_axis(a, x.ndim) for a in as_ints(axis, "axis")]
    rule = "be one number for each axis, or one in all without axis"
    require(len(amounts) == max(len(axes), 1), "shifts", rule, f"{shifts} for axis {axis}")
    rolled = x if axes and x.ndim else x.ravel()
    for amount, along in zip(amounts, axes or [0], strict=True):
        rolled = jnp.roll(rolled, amount % max(rolled.shape[along], 1), along)
    return rolled.reshape(x.shape)


@op
def rot90(x: Array, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    """``x`` turned by ``k`` right angles, from the first of ``axes`` towards the second.

    >>> jaxops.rot90(jnp.array([[1, 2], [3, 4]])).tolist()
    [[2, 4], [1, 3]]
    """
    require_at_least(2, x=x)
    plane = _listed_axes(axes, x.ndim, "axes")
    require(len(plane) == 2, "axes", "name two axes", axes)
    return jnp.rot90(x, as_int(k, "k") % 4, (plane[0], plane[1]))
