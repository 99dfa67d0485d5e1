"""Whether numbers are close, whole arrays equal, or elements among others."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Scalar, op
from jaxops.core.checks import as_scalar, require_broadcastable, require_real
from jaxops.core.promotion import widen
from jaxops.ops.logic import equal, in_common_dtype
from jaxops.ops.order.search import searchsorted
from jaxops.ops.order.sorting import sort

_COMPARED_ONE_BY_ONE = 32  # test elements; more than this are sorted and searched


def _gap_and_size(x: Array, y: Array) -> tuple[Array, Array]:
    """``|x - y|`` and ``|y|`` as floats."""
    if dtypes.is_inexact(x.dtype):
        return jnp.abs(x - y), jnp.abs(y)
    # Large integers that differ can round to one float, so subtract first.
    unsigned, wide = f"uint{8 * x.dtype.itemsize}", dtypes.available(dtypes.float64)
    gap = jnp.maximum(x, y).astype(unsigned) - jnp.minimum(x, y).astype(unsigned)
    return gap.astype(wide), jnp.abs(y.astype(wide))


@op(differentiable=False)
def isclose(
    x: Array, y: Array, rtol: Scalar = 1e-05, atol: Scalar = 1e-08, equal_nan: bool = False
) -> Array:
    """Whether ``x == y``, or both are finite and ``|x - y| <= atol + rtol * |y|``.

    >>> jaxops.isclose(jnp.array([1.0, 1.0]), jnp.array([1.000001, jnp.inf])).tolist()
    [True, False]
    """
    require_broadcastable(x=x, y=y)
    x, y = (widen(z, z.dtype) for z in in_common_dtype(x, y))
    gap, size = _gap_and_size(x, y)
    allowed = as_scalar(atol, "atol", gap.dtype) + as_scalar(rtol, "rtol", gap.dtype) * size
    is_close = (x == y) | ((gap <= allowed) & jnp.isfinite(x) & jnp.isfinite(y))
    return is_close | (jnp.isnan(x) & jnp.isnan(y)) if equal_nan else is_close


@op(differentiable=False)
def allclose(
    x: Array, y: Array, rtol: Scalar = 1e-05, atol: Scalar = 1e-08, equal_nan: bool = False
) -> Array:
    """Whether ``isclose`` holds everywhere.

    >>> bool(jaxops.allclose(jnp.array([1.0, 2.0]), jnp.array([1.0, 2.1]), rtol=0.1))
    True
    """
    return isclose(x, y, rtol, atol, equal_nan).all()


@op(differentiable=False)
def equal_all(x: Array, y: Array) -> Array:
    """Whether ``x`` and ``y`` have the same shape and the same elements.

    >>> bool(jaxops.equal_all(jnp.ones(2), jnp.ones((1, 2))))
    False
    """
    return equal(x, y).all() if x.shape == y.shape else jnp.asarray(False)


@op(differentiable=False)
def isin(x: Array, test_x: Array, assume_unique: bool = False, invert: bool = False) -> Array:
    """Whether each element of ``x`` is in ``test_x``, or with ``invert`` whether it is not.

    ``assume_unique`` is only a hint: the result is right with repeated elements too.

    >>> jaxops.isin(jnp.array([1, 2, 3]), jnp.array([3, 1])).tolist()
    [True, False, True]
    """
    require_real(x=x, test_x=test_x)
    x, table = lax.stop_gradient(in_common_dtype(x, test_x))
    if table.size <= _COMPARED_ONE_BY_ONE:
        matches = (x == entry for entry in table.ravel())
        found = functools.reduce(jnp.logical_or, matches, jnp.zeros(x.shape, bool))
    else:
        ordered = sort(table.ravel())
        found = ordered.at[searchsorted(ordered, x, out_int32=True)].get(mode="clip") == x
    return found != invert
