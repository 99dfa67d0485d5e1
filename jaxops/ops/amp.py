"""Loss scaling."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxops import dtypes
from jaxops.core import ArrayTree, Scalar, op
from jaxops.core.checks import as_scalar, require_float, require_real
from jaxops.core.promotion import compute, result_dtype
from jaxops.ops.numerics import true_divide


@op(namespace="amp")
def check_finite_and_unscale(xs: ArrayTree, scale: Scalar) -> tuple[ArrayTree, Array]:
    """Divide each array in a pytree by ``scale``, and report whether any result is not finite.

    Returns the pytree of ``x / scale``, each in the dtype of its ``x``, and a 0-d boolean. The
    flag is also set by a value that overflows only in the division.

    >>> (x,), overflowed = jaxops.amp.check_finite_and_unscale([jnp.array([8.0, jnp.inf])], 4.0)
    >>> x.tolist(), bool(overflowed)
    ([2.0, inf], True)
    """
    require_real(scale=scale)
    divisor = as_scalar(scale, "scale", jnp.result_type(scale, dtypes.float32))

    def unscale(path: Any, x: Array) -> Array:
        require_float(**{f"xs{jax.tree_util.keystr(path)}": x})
        return compute(true_divide, result_dtype(x), x, divisor)

    outs = jax.tree.map_with_path(unscale, xs)
    flags = (~jnp.isfinite(out).all() for out in jax.tree.leaves(outs))
    return outs, functools.reduce(jnp.logical_or, flags, jnp.zeros((), bool))
