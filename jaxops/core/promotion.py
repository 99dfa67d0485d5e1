"""Result dtypes, and computing in a dtype that is wide enough."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxops import dtypes
from jaxops.core.checks import require_broadcastable
from jaxops.dtypes import DType


def is_python_number(x: Any) -> bool:
    """Whether ``x`` is, or was before it was traced, a Python number."""
    aval = jax.typeof(x)
    return bool(aval.weak_type and not aval.shape)


def result_dtype(*xs: Any) -> DType:
    """The common dtype. Python numbers adapt to arrays, and Python floats mean float32."""
    given = [x for x in xs if x is not None]
    arrays = [jnp.result_type(x) for x in given if not is_python_number(x)]
    numbers = [x for x in given if is_python_number(x)]
    dtype: DType = jnp.result_type(*arrays, *numbers)
    if dtypes.is_inexact(dtype) and not any(map(dtypes.is_inexact, arrays)):
        return dtypes.complex64 if dtype.kind == "c" else dtypes.float32
    return dtype


def inexact_dtype(*xs: Any) -> DType:
    """Like ``result_dtype``, but integers and booleans give float32."""
    dtype = result_dtype(*xs)
    return dtype if dtypes.is_inexact(dtype) else dtypes.float32


def widen(x: Any, dtype: DType) -> Array:
    """``x`` in the dtype in which results of ``dtype`` are computed."""
    return jnp.asarray(x, dtypes.accumulator(dtype))


def compute(fn: Callable[..., Array], dtype: DType, *xs: Any) -> Array:
    """``fn(*xs)`` as ``dtype``, rounded once: half precision is computed in float32."""
    if len(xs) == 2:
        require_broadcastable(x=xs[0], y=xs[1])
    return fn(*(widen(x, dtype) for x in xs)).astype(dtype)


def elementwise(fn: Callable[..., Array], *xs: Any) -> Array:
    """Apply ``fn`` in the operands' common dtype."""
    return compute(fn, result_dtype(*xs), *xs)


def floatwise(fn: Callable[..., Array], *xs: Any) -> Array:
    """Apply ``fn`` in the operands' common dtype, or in float32 if they are integers."""
    return compute(fn, inexact_dtype(*xs), *xs)


def matmul_precision() -> jax.lax.Precision | None:
    """Full precision, unless the user chose another. JAX's default on GPU and TPU is lower."""
    return None if jax.default_matmul_precision.value else jax.lax.Precision.HIGHEST
