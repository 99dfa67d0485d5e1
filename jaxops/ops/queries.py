"""Questions about shapes and dtypes."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops import dtypes
from jaxops.core import op, publish
from jaxops.core.attributes import freeze
from jaxops.core.checks import as_ints, require
from jaxops.core.handles import Box, Handle
from jaxops.core.keywords import accepting
from jaxops.dtypes import DType
from jaxops.errors import ArgumentTypeError


@publish("shape")  # not as a method, which would hide the property
@op(namespace="ops", differentiable=False, measures=True)
def shape(input: Array) -> Array:
    """The sizes of ``input`` as an int64 vector. In a Program, those that it has in each run.

    >>> jaxops.shape(jnp.ones((2, 3))).tolist()
    [2, 3]
    """
    return jnp.array(input.shape, dtypes.available(dtypes.int64))


@op(differentiable=False, measures=True)
def numel(x: Array) -> Array:
    """The number of elements, as a 0-d int64 array.

    >>> jaxops.numel(jnp.ones((2, 3))).tolist()
    6
    """
    return jnp.array(x.size, dtypes.available(dtypes.int64))


@op(differentiable=False, measures=True)
def rank(input: Array) -> Array:
    """The number of axes, as a 0-d int32 array.

    >>> jaxops.rank(jnp.ones((2, 3))).tolist()
    2
    """
    return jnp.array(input.ndim, dtypes.int32)


@op(differentiable=False, measures=True)
def is_empty(x: Array) -> Array:
    """Whether ``x`` has no elements, as a 0-d boolean array.

    >>> jaxops.is_empty(jnp.ones((2, 0))).tolist()
    True
    """
    return jnp.array(x.size == 0)


def _dtype_of(x: Any) -> DType:
    if not isinstance(x, Handle | jax.Array | np.ndarray | np.generic):
        raise ArgumentTypeError(f"x must be an array, received {x!r:.80}")
    return x.dtype


@publish("is_complex", method=True)
@accepting(input="x")
def is_complex(x: Any) -> bool:
    """Whether ``x`` has a complex dtype.

    >>> jaxops.is_complex(jnp.array(1j))
    True
    """
    return _dtype_of(x).kind == "c"


@publish("is_floating_point", method=True)
@accepting(input="x")
def is_floating_point(x: Any) -> bool:
    """Whether ``x`` has a real floating-point dtype.

    >>> jaxops.is_floating_point(jnp.ones(1, "bfloat16"))
    True
    """
    return dtypes.is_float(_dtype_of(x))


@publish("is_integer", method=True)
@accepting()
def is_integer(x: Any) -> bool:
    """Whether ``x`` has an integer dtype, which bool is not.

    >>> jaxops.is_integer(jnp.array([True]))
    False
    """
    return dtypes.is_integer(_dtype_of(x))


@publish("tolist")
@accepting()
def tolist(x: Any) -> Any:
    """The values as nested lists of Python numbers.

    >>> jaxops.tolist(jnp.array([[1, 2]]))
    [[1, 2]]
    """
    if not isinstance(x, Box | jax.Array | np.ndarray | np.generic):
        raise ArgumentTypeError(f"x must be an array that has a value, received {x!r:.80}")
    return x.tolist()


@publish("broadcast_shapes")
@accepting()
def broadcast_shapes(*shapes: Sequence[int]) -> list[int]:
    """The shape that arrays of these shapes broadcast to. -1 stands for an unknown size.

    >>> jaxops.broadcast_shapes([2, 1], [3], [-1, 1, 1])
    [-1, 2, 3]
    """
    given = [as_ints(freeze(sizes, "a shape"), "a shape", -1) for sizes in shapes]
    result = []
    for sizes in itertools.zip_longest(*map(reversed, given), fillvalue=1):
        decisive = set(sizes) - {1, -1}
        require(len(decisive) <= 1, "the shapes", "broadcast together", list(map(list, given)))
        result.append(decisive.pop() if decisive else min(sizes))
    return result[::-1]


@publish("broadcast_shape")
@accepting()
def broadcast_shape(x_shape: Sequence[int], y_shape: Sequence[int]) -> list[int]:
    """``broadcast_shapes`` of two shapes.

    >>> jaxops.broadcast_shape([2, 1], [3])
    [2, 3]
    """
    return broadcast_shapes(x_shape, y_shape)
