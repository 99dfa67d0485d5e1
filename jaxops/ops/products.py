"""Matrix products."""

import jax.numpy as jnp
from jax import Array

from jaxops import dtypes
from jaxops.core import nn_op, op
from jaxops.core.checks import require, require_broadcasts_to
from jaxops.core.promotion import matmul_precision, result_dtype
from jaxops.dtypes import DType


def wide_matmul(x: Array, y: Array, dtype: DType) -> Array:
    """The product of operands cast to ``dtype``, left in the dtype that it accumulated in."""
    wide = dtypes.accumulator(dtype)
    x, y = x.astype(dtype), y.astype(dtype)
    return jnp.matmul(x, y, precision=matmul_precision(), preferred_element_type=wide)


def _require_product(**operands: Array) -> None:
    (x_name, x), (y_name, y) = operands.items()
    for name, operand in operands.items():
        require(operand.ndim, name, "have at least one dimension", "a 0-d array")
    inner = y.shape[-2] if y.ndim > 1 else y.shape[0]
    batches = zip(reversed(x.shape[:-2]), reversed(y.shape[:-2]), strict=False)
    fits = x.shape[-1] == inner and all(a == b or 1 in (a, b) for a, b in batches)
    rule = "have equal inner sizes and batch sizes that broadcast"
    require(fits, f"{x_name} and {y_name}", rule, f"shapes {list(x.shape)} and {list(y.shape)}")


@op(aliases=["linalg.matmul"])
def matmul(x: Array, y: Array, transpose_x: bool = False, transpose_y: bool = False) -> Array:
    """The matrix product over the last two axes, broadcast over the others. Vectors work too."""
    x = x.mT if transpose_x and x.ndim > 1 else x
    y = y.mT if transpose_y and y.ndim > 1 else y
    _require_product(x=x, y=y)
    dtype = result_dtype(x, y)
    return wide_matmul(x, y, dtype).astype(dtype)


@nn_op
def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """``x @ weight + bias``, for a weight of shape ``[in_features, out_features]``."""
    _require_product(x=x, weight=weight)
    dtype = result_dtype(x, weight, bias)
    y = wide_matmul(x, weight, dtype)
    if bias is not None:
        require_broadcasts_to(bias, "bias", y.shape)
        y = y + bias.astype(y.dtype)
    return y.astype(dtype)
