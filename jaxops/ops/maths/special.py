"""The inverse error function and the modified Bessel functions."""

import jax.numpy as jnp
from jax import Array, lax

from jaxops.core import op
from jaxops.core.checks import require_real
from jaxops.core.promotion import floatwise
from jaxops.ops.partials import with_partials


@op(inplace=True)
def erfinv(x: Array) -> Array:
    """The inverse of ``erf``, and NaN outside ``[-1, 1]``.

    >>> jaxops.erfinv(jnp.array([0.0, 0.5, 1.0])).tolist()
    [0.0, 0.4769..., inf]
    """
    require_real(x=x)
    return floatwise(lax.erf_inv, x)


def _side(x: Array) -> Array:
    """The slope of ``|x|``, taken from the right at 0 as Paddle's ``i0e`` does."""
    return jnp.where(x < 0, -1, 1).astype(x.dtype)


def _over(first_order: Array, x: Array) -> Array:
    """A Bessel function of order 1 divided by ``x``, which tends to 1/2 at 0."""
    return jnp.where(x == 0, 0.5, first_order / jnp.where(x == 0, 1, x))


@with_partials(lambda y, x: _i1e(x) - _side(x) * y)
def _i0e(x: Array) -> Array:
    return lax.bessel_i0e(x)


@with_partials(lambda y, x: _i0e(x) - _over(y, x) - _side(x) * y)
def _i1e(x: Array) -> Array:
    return lax.bessel_i1e(x)


def _unscaled(scaled: Array, x: Array) -> Array:
    """``scaled * exp(|x|)`` in two steps, since the factor overflows before the product does."""
    root = jnp.exp(jnp.abs(x) / 2)
    return jnp.where(jnp.isinf(x), jnp.copysign(jnp.inf, scaled), scaled * root * root)


@with_partials(lambda _, x: _i1(x))
def _i0(x: Array) -> Array:
    return _unscaled(_i0e(x), x)


@with_partials(lambda y, x: _i0(x) - _over(y, x))
def _i1(x: Array) -> Array:
    return _unscaled(_i1e(x), x)


@op(inplace=True)
def i0(x: Array) -> Array:
    """The modified Bessel function of the first kind and order 0.

    >>> jaxops.i0(jnp.array([1.0])).tolist()
    [1.2660...]
    """
    require_real(x=x)
    return floatwise(_i0, x)


@op
def i0e(x: Array) -> Array:
    """``exp(-|x|) * i0(x)``, which does not overflow. The gradient at 0 is -1.

    >>> jaxops.i0e(jnp.array([1000.0])).tolist()
    [0.01261...]
    """
    require_real(x=x)
    return floatwise(_i0e, x)


@op
def i1(x: Array) -> Array:
    """The modified Bessel function of the first kind and order 1.

    >>> jaxops.i1(jnp.array([0.0, 1.0])).tolist()
    [0.0, 0.5651...]
    """
    require_real(x=x)
    return floatwise(_i1, x)


@op
def i1e(x: Array) -> Array:
    """``exp(-|x|) * i1(x)``, which does not overflow.

    >>> jaxops.i1e(jnp.array([1000.0])).tolist()
    [0.01261...]
    """
    require_real(x=x)
    return floatwise(_i1e, x)
