"""Making arrays."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops import dtypes
from jaxops.core import Scalar, Shape, op
from jaxops.core.checks import as_int, as_ints, as_scalar, require
from jaxops.core.convert import require_fits
from jaxops.core.promotion import result_dtype
from jaxops.dtypes import DTypeLike

_creation_op: Any = functools.partial(op, differentiable=False)


@_creation_op
def zeros(shape: Shape, dtype: DTypeLike | None = None) -> Array:
    """An array of zeros, float32 by default."""
    return jnp.zeros(as_ints(shape, "shape", 0), dtypes.requested(dtype))


@_creation_op
def ones(shape: Shape, dtype: DTypeLike | None = None) -> Array:
    """An array of ones, float32 by default."""
    return jnp.ones(as_ints(shape, "shape", 0), dtypes.requested(dtype))


@op
def full(shape: Sequence[int], fill_value: Scalar, dtype: DTypeLike | None = None) -> Array:
    """An array of ``fill_value``, float32 by default unless that is boolean or complex."""
    own = result_dtype(fill_value)
    target = dtypes.requested(dtype, own if own.kind in "bc" else dtypes.float32)
    return jnp.full(as_ints(shape, "shape", 0), as_scalar(fill_value, "fill_value", target))


@_creation_op
def zeros_like(x: Array, dtype: DTypeLike | None = None) -> Array:
    """Zeros with the shape, and by default the dtype, of ``x``."""
    return jnp.zeros_like(x, dtypes.requested(dtype, result_dtype(x)))


@_creation_op
def ones_like(x: Array, dtype: DTypeLike | None = None) -> Array:
    """Ones with the shape, and by default the dtype, of ``x``."""
    return jnp.ones_like(x, dtypes.requested(dtype, result_dtype(x)))


@op
def full_like(x: Array, fill_value: Scalar, dtype: DTypeLike | None = None) -> Array:
    """``fill_value`` with the shape, and by default the dtype, of ``x``."""
    target = dtypes.requested(dtype, result_dtype(x))
    return jnp.full(x.shape, as_scalar(fill_value, "fill_value", target))


@_creation_op
def arange(
    start: float = 0, end: float | None = None, step: float = 1, dtype: DTypeLike | None = None
) -> Array:
    """``start, start + step, ...`` short of ``end``. With one bound, that is the end."""
    bounds = (0, start, step) if end is None else (start, end, step)
    first, last, stride = (np.asarray(bound).item() for bound in bounds)
    numbers = all(isinstance(n, int | float) and math.isfinite(n) for n in (first, last, stride))
    require(numbers, "start, end and step", "be finite numbers", bounds)
    require(stride != 0, "step", "not be 0", step)
    is_whole = all(isinstance(n, int) for n in (first, last, stride))
    target = dtypes.requested(dtype, dtypes.int64 if is_whole else dtypes.float32)
    count = len(range(first, last, stride)) if is_whole else math.ceil((last - first) / stride)
    if dtypes.is_integer(target) and count > 0:
        require_fits(np.array([first, first + (count - 1) * stride], object), target, "the range")
    exact = dtypes.int64 if is_whole and dtypes.is_integer(target) else dtypes.float64
    steps = jnp.arange(max(count, 0), dtype=dtypes.available(exact))
    return (steps * steps.dtype.type(stride) + steps.dtype.type(first)).astype(target)


@_creation_op
def eye(num_rows: int, num_columns: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    rows = as_int(num_rows, "num_rows", 0)
    columns = rows if num_columns is None else as_int(num_columns, "num_columns", 0)
    return jnp.eye(rows, columns, dtype=dtypes.requested(dtype))
