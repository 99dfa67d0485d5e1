"""Dtype names, and the rules that depend on JAX's 64-bit flag."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxops.errors import ArgumentTypeError

DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = str | type | DType

bool_ = np.dtype("bool")
uint8 = np.dtype("uint8")
int8 = np.dtype("int8")
int16 = np.dtype("int16")
int32 = np.dtype("int32")
int64 = np.dtype("int64")
float16 = np.dtype("float16")
bfloat16 = np.dtype(jnp.bfloat16)
float32 = np.dtype("float32")
float64 = np.dtype("float64")
complex64 = np.dtype("complex64")
complex128 = np.dtype("complex128")

FLOATS = (float16, bfloat16, float32, float64)
X64_FIX = 'turn on 64-bit types with jax.config.update("jax_enable_x64", True)'


def is_float(dtype: DType) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating))


def is_inexact(dtype: DType) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.inexact))


def is_integer(dtype: DType) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.integer))


def is_mask(item: Any) -> bool:
    """Whether an item of an index is boolean."""
    return type(item) is bool or bool(getattr(item, "dtype", None) == bool_)


def kind_rank(dtype: DType) -> int:
    """0 for bool, 1 for integers, 2 for floats, 3 for complex: each can hold those before it."""
    return int(dtype != bool_) + is_inexact(dtype) + (dtype.kind == "c")


def available(dtype: DType) -> DType:
    """The dtype itself, or its 32-bit twin while 64-bit types are off."""
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype))


def accumulator(dtype: DType) -> DType:
    """The dtype to compute in: float32 for half precision, otherwise the dtype itself."""
    return float32 if is_float(dtype) and dtype.itemsize < 4 else dtype


def parse(dtype: DTypeLike, argument: str = "dtype") -> DType:
    """The numeric dtype that a name, NumPy dtype or scalar type stands for."""
    try:
        parsed = np.dtype(dtype)
    except (TypeError, ValueError):
        parsed = np.dtype(object)
    if dtype is None or not (parsed == bool_ or is_integer(parsed) or is_inexact(parsed)):
        raise ArgumentTypeError(
            f"{argument} must be a numeric dtype such as 'float32', received {dtype!r}"
        )
    return parsed


def requested(dtype: DTypeLike | None, default: DType = float32) -> DType:
    """The dtype to use when the user asked for ``dtype``. Floats are never narrowed."""
    if dtype is None:
        return available(default)
    parsed = parse(dtype)
    if is_inexact(parsed) and available(parsed) != parsed:
        raise ArgumentTypeError(f"dtype {parsed} is not available: {X64_FIX}")
    return available(parsed)


def is_narrowed_integer(operand: DType | None, dtype: DTypeLike | None) -> bool:
    """Whether a total of integers, which Paddle would keep in int64, has to be kept in int32."""
    if operand is None or operand.kind not in "iu" or jax.enable_x64.value:
        return False
    return dtype is None or parse(dtype) == int64
