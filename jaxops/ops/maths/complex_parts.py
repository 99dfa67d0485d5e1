"""The parts of complex numbers. A real number is one whose imaginary part is 0."""

import math

import jax.numpy as jnp
from jax import Array

from jaxops.core import op
from jaxops.core.promotion import floatwise, result_dtype
from jaxops.ops.maths.circular import arc


@op
def real(x: Array) -> Array:
    """The real part.

    >>> jaxops.real(jnp.array([1 + 2j])).tolist()
    [1.0]
    """
    return jnp.real(x.astype(result_dtype(x)))


@op
def imag(x: Array) -> Array:
    """The imaginary part.

    >>> jaxops.imag(jnp.array([1 + 2j])).tolist()
    [2.0]
    """
    return jnp.imag(x.astype(result_dtype(x)))


@op
def conj(x: Array) -> Array:
    """The complex conjugate.

    >>> jaxops.conj(jnp.array([1 + 2j])).tolist()
    [(1-2j)]
    """
    return jnp.conj(x.astype(result_dtype(x)))


@op
def angle(x: Array) -> Array:
    """The argument in ``[-pi, pi]``. The gradient at 0 is 0.

    >>> jaxops.angle(jnp.array([1, 1j, -1])).tolist()
    [0.0, 1.5707..., 3.1415...]
    """
    if x.dtype.kind == "c":
        return arc(imag(x), real(x))
    return floatwise(lambda x: jnp.where(x != x, x, (x < 0).astype(x.dtype) * math.pi), x)


@op(differentiable=False)
def isreal(x: Array) -> Array:
    """Whether the imaginary part is 0.

    >>> jaxops.isreal(jnp.array([1, 1j])).tolist()
    [True, False]
    """
    return jnp.imag(x) == 0
