"""Writing elements that arrays of indices name."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Scalar, op
from jaxops.core.checks import (
    as_ints,
    as_scalar,
    require,
    require_broadcasts_to,
    require_choice,
    require_real,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.indices import poison
from jaxops.core.promotion import is_python_number, widen
from jaxops.errors import ArgumentTypeError
from jaxops.ops.creation import as_filler, filler_check
from jaxops.ops.indexing.addressing import (
    check_along,
    check_points,
    locate_along,
    locate_points,
    write,
)
from jaxops.ops.indexing.gathers import elementwise_axis, locate_elements
from jaxops.ops.indexing.torch_forms import with_torch_form

_SHARED = {"mean": "mean", "amax": "max", "amin": "min"}
_PADDLE_REDUCTIONS = {"assign": "assign", "add": "add", "mul": "mul", "multiply": "mul"} | _SHARED
_TORCH_REDUCTIONS = {"sum": "add", "prod": "mul"} | _PADDLE_REDUCTIONS


def require_holds(x: Array, **values: Any) -> None:
    """Refuse an array whose fractions or imaginary parts ``x`` would drop. Numbers are cast."""
    for argument, value in values.items():
        dtype = jnp.result_type(value)
        is_cast = is_python_number(value) and dtype.kind != "c"
        fits = is_cast or dtypes.kind_rank(dtype) <= dtypes.kind_rank(x.dtype)
        if not fits:
            raise ArgumentTypeError(
                f"{argument} must have a dtype that {x.dtype} can hold, received {dtype}"
            )


def _torch_scatter(
    input: Any,
    dim: int,
    index: Any,
    src: Any = None,
    reduce: str | None = None,
    out: Any = None,
    value: Any = None,
) -> Any:
    is_both = src is not None and value is not None
    require(not is_both, "src", "not be given together with value", "both")
    values = value if src is None else src
    return put_along_axis(input, index, values, dim, reduce or "assign", broadcast=False, out=out)


@with_torch_form(_torch_scatter)
@op(check=check_along("index", "x"), inplace=True)
def scatter(x: Array, index: Array, updates: Array, overwrite: bool = True) -> Array:
    """``x`` with row ``index[i]`` replaced by ``updates[i]``.

    Where an index repeats the last update wins, or without ``overwrite`` they are summed.
    ``scatter(input, dim, index, src, reduce)`` is PyTorch's op: ``put_along_axis`` without
    broadcasting.

    >>> jaxops.scatter(jnp.array([9, 9, 9]), jnp.array([2, 2]), jnp.array([1, 5])).tolist()
    [9, 9, 5]
    """
    require_holds(x, updates=updates)
    at = locate_along(x, index, 0)
    if at.valid.ndim and updates.ndim:
        updates = updates[: len(at.valid)]  # Paddle ignores spare rows
    require_shape(updates, "updates", at.shape, "a row of x for each index")
    return write(x, at, updates, "assign" if overwrite else "add", include_self=False)


def _add_at_points(x: Array, index: Array, updates: Array) -> Array:
    require_holds(x, updates=updates)
    at = locate_points(x.shape, index)
    require_shape(updates, "updates", at.shape, "that of what index names")
    return write(x, at, updates, "add")


@op(check=lambda a: check_points(getattr(a.x, "shape", ()), a.index))
def scatter_nd_add(x: Array, index: Array, updates: Array) -> Array:
    """``x`` plus ``updates`` at the coordinates that lie along the last axis of ``index``.

    >>> jaxops.scatter_nd_add(jnp.ones(3), jnp.array([[2], [2]]), jnp.array([3.0, 4.0])).tolist()
    [1.0, 1.0, 8.0]
    """
    return _add_at_points(x, index, updates)


@op(check=lambda a: check_points(as_ints(a.shape, "shape", 0), a.index))
def scatter_nd(index: Array, updates: Array, shape: Sequence[int]) -> Array:
    """``scatter_nd_add`` into zeros of the given shape.

    >>> jaxops.scatter_nd(jnp.array([[0, 1]]), jnp.array([7]), [2, 2]).tolist()
    [[0, 7], [0, 0]]
    """
    return _add_at_points(jnp.zeros(as_ints(shape, "shape", 0), updates.dtype), index, updates)


def _torch_index_add(input: Any, dim: int, index: Any, source: Any = None, **rest: Any) -> Any:
    given = {} if source is None else {"value": source}
    return index_add(input, index=index, axis=dim, **given, **rest)


@with_torch_form(_torch_index_add)
@op(check=check_along("index", "x"), inplace=True)
def index_add(x: Array, index: Array, axis: int, value: Array, alpha: Scalar = 1) -> Array:
    """``x`` with ``alpha`` times each slice of ``value`` added to the slice that ``index`` names.

    Also takes ``(input, dim, index, source)``.

    >>> jaxops.index_add(jnp.zeros(3), jnp.array([0, 0]), 0, jnp.array([1.0, 2.0]), 2).tolist()
    [6.0, 0.0, 0.0]
    """
    require_holds(x, value=value, alpha=alpha)
    is_whole = dtypes.is_inexact(x.dtype) or not dtypes.is_inexact(jnp.result_type(alpha))
    require(is_whole, "alpha", f"be an integer for x of dtype {x.dtype}", "a float")
    at = locate_along(x, jnp.atleast_1d(index), axis)
    require_shape(value, "value", at.shape, "a slice of x for each index")
    terms = widen(value, x.dtype)
    return write(x, at, terms * as_scalar(alpha, "alpha", terms.dtype), "add")


def _check_fill(a: Arguments) -> None:
    check_along("index", "x")(a)
    filler_check("value")(a)


@op(check=_check_fill, inplace=True)
def index_fill(x: Array, index: Array, axis: int, value: Scalar) -> Array:
    """``x`` with the slices along ``axis`` that ``index`` names filled with one number.

    >>> jaxops.index_fill(jnp.zeros((2, 2)), jnp.array([1]), 1, 7).tolist()
    [[0.0, 7.0], [0.0, 7.0]]
    """
    require_holds(x, value=value)
    at, filler = locate_along(x, index.ravel(), axis), as_filler(value, "value", x.dtype)
    if not math.prod(at.shape):
        return x
    filled = jnp.where(at.hits() > 0, filler, x.astype(filler.dtype))
    return poison(filled.astype(x.dtype), at.valid.all())


def _put_elements(
    arr: Array,
    indices: Array,
    values: Array,
    axis: int,
    reduce: str,
    include_self: bool,
    names: Sequence[str],
) -> Array:
    """Send the corner of ``values`` that ``indices`` covers, or one number, along ``axis``."""
    require_holds(arr, **{names[1]: values})
    if reduce in ("max", "min"):
        require_real(**{names[1]: values, "the target": arr})
    at = locate_elements(arr, indices, axis, names[0])
    if values.size == 1 and values.ndim != indices.ndim:
        values = values.reshape(())
    else:
        covers = values.ndim == indices.ndim and all(map(int.__le__, at.shape, values.shape))
        rule = f"be one number, or at least as large as {names[0]}, of shape {list(at.shape)}"
        require(covers, names[1], rule, f"shape {list(values.shape)}")
        values = lax.slice(values, [0] * values.ndim, at.shape)
    return write(arr, at, values, reduce, include_self=include_self)


@op(check=check_along("indices", "arr"), inplace=True)
def put_along_axis(
    arr: Array,
    indices: Array,
    values: Array,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Array:
    """``arr`` with each of ``values`` sent to the position along ``axis`` that ``indices`` gives.

    ``reduce`` is ``"assign"`` (the last wins), ``"add"``, ``"mul"`` or ``"multiply"``, ``"mean"``
    (rounded down for integers), ``"amax"`` or ``"amin"`` (ties share the gradient). Without
    ``include_self``, an element that receives a value takes no part in the reduction.

    With ``broadcast``, ``indices`` is stretched over the other axes of ``arr``, unless it is longer
    than ``arr`` along ``axis``, and ``values`` is stretched over ``indices``.

    >>> jaxops.put_along_axis(jnp.zeros((2, 2)), jnp.array([[1], [0]]), 5.0, 1).tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    """
    require_choice(reduce, "reduce", *_PADDLE_REDUCTIONS)
    along = elementwise_axis(arr, indices, axis, ["arr", "indices", "axis"])
    if broadcast:
        if indices.shape[along] <= arr.shape[along]:
            shape = (*arr.shape[:along], indices.shape[along], *arr.shape[along + 1 :])
            require_broadcasts_to(indices, "indices", shape)
            indices = jnp.broadcast_to(indices, shape)
        require_holds(arr, values=values)
        require_broadcasts_to(values, "values", indices.shape)
        values = jnp.broadcast_to(widen(values, arr.dtype), indices.shape)
    how = _PADDLE_REDUCTIONS[reduce]
    return _put_elements(arr, indices, values, along, how, include_self, ["indices", "values"])


@op(check=check_along("index", "input", "dim"), inplace=True)
def scatter_add(input: Array, dim: int, index: Array, src: Array) -> Array:
    """``input`` with each of ``src`` added at the position along ``dim`` that ``index`` gives.

    >>> jaxops.scatter_add(jnp.array([1, 1]), 0, jnp.array([1, 1]), jnp.array([2, 3])).tolist()
    [1, 6]
    """
    along = elementwise_axis(input, index, dim, ["input", "index", "dim"])
    return _put_elements(input, index, src, along, "add", True, ["index", "src"])


@op(check=check_along("index", "input", "dim"))
def scatter_reduce(
    input: Array, dim: int, index: Array, src: Array, reduce: str, *, include_self: bool = True
) -> Array:
    """``put_along_axis`` without broadcasting, and with PyTorch's names.

    ``reduce`` is ``"sum"``, ``"prod"``, ``"mean"``, ``"amax"`` or ``"amin"``.

    >>> index, src = jnp.array([1, 1]), jnp.array([2, 3])
    >>> jaxops.scatter_reduce(jnp.array([4, 4]), 0, index, src, "prod").tolist()
    [4, 24]
    """
    require_choice(reduce, "reduce", *_TORCH_REDUCTIONS)
    along = elementwise_axis(input, index, dim, ["input", "index", "dim"])
    how = _TORCH_REDUCTIONS[reduce]
    return _put_elements(input, index, src, along, how, include_self, ["index", "src"])
