"""Making arrays that hold one value."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxops import dtypes
from jaxops.core import Scalar, Shape, op
from jaxops.core.checks import as_int, as_ints, as_scalar, require_real
from jaxops.core.convert import require_fits
from jaxops.core.definition import Arguments
from jaxops.core.promotion import is_python_number, result_dtype
from jaxops.core.staging import concrete
from jaxops.dtypes import DType, DTypeLike

creation_op: Any = functools.partial(op, creates=True, differentiable=False)


def as_filler(value: Scalar, argument: str, dtype: DType) -> Array:
    """One number to fill an array of ``dtype`` with, wide enough to sum its gradient in."""
    if dtype.kind != "c":
        require_real(**{argument: value})
    return as_scalar(value, argument, dtypes.accumulator(dtype))


def filler_check(argument: str) -> Any:
    """A ``check`` that the filler fits an integer result, whose dtype is ``dtype`` or ``x``'s."""

    def check(a: Arguments) -> None:
        dtype = getattr(a, "dtype", None)
        own = getattr(getattr(a, "x", None), "dtype", dtypes.float32)
        if (target := own if dtype is None else dtypes.requested(dtype)).kind in "iu":
            value = concrete(getattr(a, argument))
            if value is not None and value.dtype.kind != "c":
                require_fits(value, target, argument)

    return check


def _filled(shape: Sequence[int], value: Scalar, argument: str, dtype: DType) -> Array:
    return jnp.broadcast_to(as_filler(value, argument, dtype), shape).astype(dtype)


@creation_op
def zeros(shape: Shape, dtype: DTypeLike | None = None) -> Array:
    """An array of zeros, float32 by default.

    >>> jaxops.zeros([1, 2]).tolist()
    [[0.0, 0.0]]
    """
    return jnp.zeros(as_ints(shape, "shape", 0), dtypes.requested(dtype))


@creation_op
def ones(shape: Shape, dtype: DTypeLike | None = None) -> Array:
    """An array of ones, float32 by default.

    >>> jaxops.ones(1, 2, dtype="int32").tolist()
    [[1, 1]]
    """
    return jnp.ones(as_ints(shape, "shape", 0), dtypes.requested(dtype))


@creation_op
def empty(shape: Shape, dtype: DTypeLike | None = None) -> Array:
    """An array to be filled later. JAX has no uninitialised memory, so it holds zeros.

    >>> jaxops.empty([2, 3]).shape
    (2, 3)
    """
    return zeros(shape, dtype)


@op(creates=True, check=filler_check("fill_value"))
def full(shape: Sequence[int], fill_value: Scalar, dtype: DTypeLike | None = None) -> Array:
    """An array of ``fill_value``, float32 by default unless that is boolean or complex.

    >>> jaxops.full([2], 7).tolist()
    [7.0, 7.0]
    """
    own = result_dtype(fill_value)
    if own.kind == "c" and is_python_number(fill_value):
        own = dtypes.complex128
    target = dtypes.requested(dtype, own if own.kind in "bc" else dtypes.float32)
    return _filled(as_ints(shape, "shape", 0), fill_value, "fill_value", target)


@creation_op
def zeros_like(x: Array, dtype: DTypeLike | None = None) -> Array:
    """Zeros with the shape, and by default the dtype, of ``x``.

    >>> jaxops.zeros_like(jnp.array([4, 5])).tolist()
    [0, 0]
    """
    return jnp.zeros_like(x, dtypes.requested(dtype, result_dtype(x)))


@creation_op
def ones_like(x: Array, dtype: DTypeLike | None = None) -> Array:
    """Ones with the shape, and by default the dtype, of ``x``.

    >>> jaxops.ones_like(jnp.array([4, 5]), "float32").tolist()
    [1.0, 1.0]
    """
    return jnp.ones_like(x, dtypes.requested(dtype, result_dtype(x)))


@creation_op
def empty_like(x: Array, dtype: DTypeLike | None = None) -> Array:
    """``empty`` with the shape, and by default the dtype, of ``x``.

    >>> jaxops.empty_like(jnp.ones((2, 3))).shape
    (2, 3)
    """
    return zeros_like(x, dtype)


@op(creates=True, check=filler_check("fill_value"))
def full_like(x: Array, fill_value: Scalar, dtype: DTypeLike | None = None) -> Array:
    """``fill_value`` with the shape, and by default the dtype, of ``x``.

    >>> jaxops.full_like(jnp.array([4, 5]), 7).tolist()
    [7, 7]
    """
    return _filled(x.shape, fill_value, "fill_value", dtypes.requested(dtype, result_dtype(x)))


@op(check=filler_check("value"))
def fill_(x: Array, value: Scalar) -> Array:
    """Set every element of ``x`` to ``value``, in place.

    >>> jaxops.to_tensor([4, 5]).fill_(7).tolist()
    [7, 7]
    """
    return _filled(x.shape, value, "value", x.dtype)


@op(differentiable=False)
def zero_(x: Array) -> Array:
    """Set every element of ``x`` to zero, in place.

    >>> jaxops.to_tensor([4, 5]).zero_().tolist()
    [0, 0]
    """
    return zeros_like(x)


@op(namespace="ops")
def assign(x: Array) -> Array:
    """A copy of ``x``. ``jaxops.assign`` can also write it to an output.

    >>> jaxops.ops.assign(jnp.array([4, 5])).tolist()
    [4, 5]
    """
    return x


@creation_op
def eye(num_rows: int, num_columns: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """A matrix with ones on its diagonal and zeros elsewhere.

    >>> jaxops.eye(2, 3).tolist()
    [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """
    rows = as_int(num_rows, "num_rows", 0)
    columns = rows if num_columns is None else as_int(num_columns, "num_columns", 0)
    one = jnp.ones((), dtypes.requested(dtype))
    # On CPU, selecting is five times as fast as converting the mask.
    return jnp.where(jnp.eye(rows, columns, dtype=bool), one, jnp.zeros_like(one))
