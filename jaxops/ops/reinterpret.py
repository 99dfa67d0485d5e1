"""Complex numbers from their parts, and memory read as another dtype or with other strides.

``jaxops.aliasing`` publishes the ops of the ``ops`` namespace, and makes their results views.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Shape, op
from jaxops.core.checks import (
    as_int,
    as_ints,
    require,
    require_broadcastable,
    require_dtype,
    require_real,
)
from jaxops.core.promotion import elementwise, inexact_dtype, widen
from jaxops.dtypes import DType, DTypeLike
from jaxops.ops.manipulation import reshape, resolved_shape
from jaxops.ops.maths.circular import cosine, sine


def _as_parts(**operands: Array) -> list[Array]:
    """Real operands in one shape, and in a dtype that has a complex twin."""
    require_real(**operands)
    shape, dtype = require_broadcastable(**operands), inexact_dtype(*operands.values())
    return [jnp.broadcast_to(widen(x, dtype), shape) for x in operands.values()]


@op
def complex(real: Array, imag: Array) -> Array:
    """``real + imag * 1j``, in which an infinite part does not make the other NaN.

    >>> jaxops.complex(jnp.array([1.0, 2.0]), jnp.array(3.0)).tolist()
    [(1+3j), (2+3j)]
    """
    return lax.complex(*_as_parts(real=real, imag=imag))


@op
def polar(abs: Array, angle: Array) -> Array:
    """``abs * (cos(angle) + sin(angle) * 1j)``.

    >>> jaxops.polar(jnp.array(2.0), jnp.array(0.0)).tolist()
    (2+0j)
    """
    radius, phase = _as_parts(abs=abs, angle=angle)
    return lax.complex(radius * cosine(phase), radius * sine(phase))


@op(namespace="ops")
def as_complex(x: Array) -> Array:
    """The pairs along the last axis as real and imaginary parts.

    >>> jaxops.as_complex(jnp.array([[1.0, 2.0]])).tolist()
    [(1+2j)]
    """
    require_dtype(x.dtype in (dtypes.float32, dtypes.float64), "x", "float32 or float64", x.dtype)
    require(x.shape[-1:] == (2,), "x", "have a last axis of size 2", f"shape {list(x.shape)}")
    return lax.complex(x[..., 0], x[..., 1])


@op(namespace="ops")
def as_real(x: Array) -> Array:
    """The real and imaginary parts, as pairs along a new last axis.

    >>> jaxops.as_real(jnp.array([1 + 2j])).tolist()
    [[1.0, 2.0]]
    """
    require_dtype(x.dtype.kind == "c", "x", "a complex", x.dtype)
    return jnp.stack([x.real, x.imag], -1)


def reinterpreted(x: Array, dtype: DType) -> Array:
    """The bytes of ``x`` as a vector. Gradients pass between complex numbers and their parts."""
    if x.dtype == dtype:
        return x.ravel()
    if x.dtype.kind == "c":
        return reinterpreted(as_real(x), dtype)
    if dtype.kind == "c":
        return as_complex(reinterpreted(x, jnp.finfo(dtype).dtype).reshape(-1, 2))
    return x.ravel().view(dtype)


@op(namespace="ops")
def view(x: Array, shape_or_dtype: Shape | DTypeLike) -> Array:
    """``x`` in another shape, or its bytes as another dtype, which resizes the last axis.

    >>> jaxops.view(jnp.array([1.0]), "int32").tolist()
    [1065353216]
    """
    if isinstance(shape_or_dtype, tuple):
        return reshape(x, shape_or_dtype)
    dtype = dtypes.parse(shape_or_dtype, "shape_or_dtype")  # type: ignore[arg-type]
    is_available = dtypes.available(dtype) == dtype
    require(is_available, "shape_or_dtype", f"be available ({dtypes.X64_FIX})", dtype)
    if dtype.itemsize == x.dtype.itemsize:
        return reinterpreted(x, dtype).reshape(x.shape)
    fits = x.ndim and x.shape[-1] * x.dtype.itemsize % dtype.itemsize == 0
    rule = f"have a last axis whose bytes make whole elements of {dtype}"
    require(fits, "x", rule, f"{x.dtype}{list(x.shape)}")
    length = x.shape[-1] * x.dtype.itemsize // dtype.itemsize
    return reinterpreted(x, dtype).reshape(*x.shape[:-1], length)


@op(namespace="ops")
def view_as(x: Array, other: Array) -> Array:
    """``x`` in the shape of ``other``.

    >>> jaxops.view_as(jnp.arange(6), jnp.ones((2, 3))).shape
    (2, 3)
    """
    return x.reshape(resolved_shape(x.shape, other.shape, "the shape of other", "x"))


def strided_positions(offset: Any, shape: Sequence[int], strides: Sequence[int]) -> Array:
    steps = jnp.indices(shape, sparse=True)
    return jnp.broadcast_to(sum(map(jnp.multiply, steps, strides), offset), shape)


@op(namespace="ops")
def as_strided(x: Array, shape: Sequence[int], stride: Sequence[int], offset: int = 0) -> Array:
    """The elements that ``shape`` and ``stride`` pick from the memory that ``x`` lies in.

    As in Paddle, ``stride`` counts elements but ``offset`` bytes, from the start of that memory:
    for a Tensor that is a view, from the start of its base. Overlapping elements add gradients.

    >>> jaxops.as_strided(jnp.arange(4, dtype="int32"), [2, 2], [1, 1], offset=4).tolist()
    [[1, 2], [2, 3]]
    """
    sizes, strides = as_ints(shape, "shape", 0), as_ints(stride, "stride")
    require(len(strides) == len(sizes), "stride", f"hold {len(sizes)} numbers, as shape", stride)
    start, spare = divmod(as_int(offset, "offset", 0), x.dtype.itemsize)
    require(not spare, "offset", f"count bytes, a multiple of {x.dtype.itemsize}", offset)
    if 0 in sizes:
        return jnp.zeros(sizes, x.dtype)
    reaches = [(size - 1) * step for size, step in zip(sizes, strides, strict=True)]
    low, high = (start + sum(side(reach, 0) for reach in reaches) for side in (min, max))
    rule = f"stay within the {x.size} elements of x"
    require(0 <= low <= high < x.size, "shape, stride and offset", rule, f"{low} to {high}")
    positions = strided_positions(start, sizes, strides)
    return elementwise(lambda x: jnp.take(x, positions, mode="clip"), x)
