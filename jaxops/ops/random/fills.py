"""Filling a Tensor with random draws, in place. The old values play no part."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxops import dtypes
from jaxops.core import Key, Scalar, op
from jaxops.core.checks import require_broadcasts_to, require_dtype, require_float, require_real
from jaxops.core.definition import Arguments
from jaxops.core.indices import poison
from jaxops.core.promotion import widen
from jaxops.ops.bits import open_uniform
from jaxops.ops.random import (
    between,
    check_interval,
    check_std,
    random_op,
    shifted_normal,
)
from jaxops.ops.random.discrete import coin_flips, whole_numbers
from jaxops.ops.value_checks import (
    require_probability,
    require_values,
)


def _require_inexact(x: Array) -> None:
    require_dtype(dtypes.is_inexact(x.dtype), "x", "a floating-point", x.dtype)


def _fitted(x: Array, **parameters: Any) -> list[Array]:
    """Real parameters that broadcast to ``x``, in the dtype in which to compute its values."""
    require_real(**parameters)
    for name, value in parameters.items():
        require_broadcasts_to(jnp.asarray(value), name, x.shape)
    return [widen(value, x.dtype) for value in parameters.values()]


def _normal_like(key: Array, x: Array, mean: Any, std: Any) -> Array:
    _require_inexact(x)
    _fitted(x, mean=jnp.real(mean), std=std)
    return shifted_normal(key, x.shape, mean, std, x.dtype)


@op(check=check_std)
def normal_(x: Array, mean: Scalar = 0.0, std: Scalar = 1.0, *, key: Key) -> Array:
    """Fill ``x`` with normal draws.

    >>> jaxops.to_tensor([0.0, 0.0]).normal_(5.0, 0.0).tolist()
    [5.0, 5.0]
    """
    return _normal_like(key, x, mean, std).astype(x.dtype)


@op(check=check_std)
def log_normal_(x: Array, mean: Scalar = 1.0, std: Scalar = 2.0, *, key: Key) -> Array:
    """Fill ``x`` with the exponentials of normal draws.

    >>> jaxops.to_tensor([0.0, 0.0]).log_normal_(0.0, 0.0).tolist()
    [1.0, 1.0]
    """
    return jnp.exp(_normal_like(key, x, mean, std)).astype(x.dtype)


@op(check=check_interval)
def uniform_(x: Array, min: Scalar = 0.0, max: Scalar = 1.0, seed: int = 0, *, key: Key) -> Array:
    """Fill ``x`` with uniform draws from ``[min, max)``. A nonzero ``seed`` repeats its draw.

    >>> jaxops.to_tensor([0.0, 0.0]).uniform_(3.0, 4.0).floor().tolist()
    [3.0, 3.0]
    """
    _require_inexact(x)
    return between(key, x.shape, min, max, x.dtype)


@op(check=lambda a: require_values(a.lam, "lam", "be positive", lambda lam: lam > 0))
def exponential_(x: Array, lam: Scalar = 1.0, *, key: Key) -> Array:
    """Fill ``x`` with draws of density ``lam * exp(-lam * x)``.

    >>> (jaxops.to_tensor([0.0, 0.0]).exponential_() > 0).tolist()
    [True, True]
    """
    require_float(x=x)
    (rate,) = _fitted(x, lam=lam)
    return poison(-jnp.log(open_uniform(key, x.shape, x.dtype)) / rate, rate > 0).astype(x.dtype)


@op(check=lambda a: require_values(a.scale, "scale", "not be negative", lambda scale: scale >= 0))
def cauchy_(x: Array, loc: Scalar = 0.0, scale: Scalar = 1.0, *, key: Key) -> Array:
    """Fill ``x`` with Cauchy draws, whose quartiles are ``loc - scale`` and ``loc + scale``.

    >>> jaxops.to_tensor([0.0, 0.0]).cauchy_(2.0, 0.0).tolist()
    [2.0, 2.0]
    """
    require_float(x=x)
    centre, spread = _fitted(x, loc=loc, scale=scale)
    angles = math.pi * (open_uniform(key, x.shape, x.dtype) - 0.5)
    return (centre + spread * jnp.tan(angles)).astype(x.dtype)


def _check_success(a: Arguments) -> None:
    require_values(a.probs, "probs", "be in (0, 1]", lambda p: (p > 0) & (p <= 1))


@random_op(check=_check_success)
def geometric_(x: Array, probs: Scalar, *, key: Key) -> Array:
    """Fill ``x`` with the number of trials up to the first success: 1, 2, and so on.

    >>> jaxops.to_tensor([0.0, 0.0]).geometric_(1.0).tolist()
    [1.0, 1.0]
    """
    require_float(x=x)
    (chance,) = _fitted(x, probs=probs)
    failures = jnp.floor(jnp.log(open_uniform(key, x.shape, x.dtype)) / jnp.log1p(-chance))
    return poison(failures + 1, (chance > 0) & (chance <= 1)).astype(x.dtype)


@random_op(check=lambda a: require_probability(a.p, "p"))
def bernoulli_(x: Array, p: Scalar = 0.5, *, key: Key) -> Array:
    """Fill ``x`` with 1 with probability ``p``, and else with 0.

    >>> jaxops.to_tensor([0.0, 0.0]).bernoulli_(1.0).tolist()
    [1.0, 1.0]
    """
    return coin_flips(key, x, p, "p")


@random_op
def random_(x: Array, from_: int = 0, to: int | None = None, *, key: Key) -> Array:
    """Fill ``x`` with uniform integers from ``[from_, to)``, or from ``[0, from_)``.

    With neither bound, they range as far as the dtype counts exactly.

    >>> jaxops.to_tensor([0, 0]).random_(3, 4).tolist()
    [3, 3]
    """
    require_real(x=x)
    if to is None and from_ == 0:
        if dtypes.is_float(x.dtype):
            to = 2 ** (jnp.finfo(x.dtype).nmant + 1)
        else:
            to = 2 if x.dtype == dtypes.bool_ else int(jnp.iinfo(x.dtype).max)
    return whole_numbers(key, x.shape, from_, to, x.dtype)
