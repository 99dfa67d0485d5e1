"""Losses on real-valued targets, and divergences."""

import math

import jax.numpy as jnp
from jax import Array

from jaxops import dtypes
from jaxops.core import Scalar, nn_op
from jaxops.core.checks import as_scalar, require_broadcastable, require_choice
from jaxops.core.definition import Arguments
from jaxops.core.fusion import afresh
from jaxops.core.indices import poison
from jaxops.core.promotion import inexact_dtype, result_dtype, widen
from jaxops.dtypes import DType
from jaxops.ops.loss.common import (
    at_least,
    elementwise_operands,
    reduce_loss,
    weighted,
)
from jaxops.ops.partials import with_partials
from jaxops.ops.value_checks import (
    refuse_negative,
    refuse_values,
)


def _operands(input: Array, label: Array, reduction: str) -> tuple[Array, Array, DType]:
    """Both, widened, and the dtype of the loss. Wide integers stay so unless averaged."""
    require_broadcastable(input=input, label=label)
    dtype = result_dtype(input, label)
    if reduction == "mean" or dtype not in (dtypes.int32, dtypes.int64):
        dtype = inexact_dtype(input, label)
    return widen(input, dtype), widen(label, dtype), dtype


def _rounded(loss: Array, dtype: DType) -> Array:
    return loss.astype(dtype) if dtypes.is_float(dtype) else loss


@with_partials(lambda _, x, y: 2 * (afresh(x) - y), lambda _, x, y: 2 * (y - afresh(x)))
def _squared_error(x: Array, y: Array) -> Array:
    return (x - y) * (x - y)


@nn_op
def mse_loss(input: Array, label: Array, reduction: str = "mean") -> Array:
    """``(input - label) ** 2``.

    >>> F.mse_loss(jnp.array([1.0, 4.0]), jnp.array([0.0, 1.0])).tolist()
    5.0
    """
    x, y, dtype = _operands(input, label, reduction)
    return _rounded(reduce_loss(_squared_error(x, y), reduction), dtype)


@nn_op
def square_error_cost(input: Array, label: Array) -> Array:
    """``(input - label) ** 2``, not reduced.

    >>> F.square_error_cost(jnp.array([1.0, 4.0]), jnp.array([0.0, 1.0])).tolist()
    [1.0, 9.0]
    """
    return mse_loss(input, label, "none")


@nn_op
def l1_loss(input: Array, label: Array, reduction: str = "mean") -> Array:
    """``abs(input - label)``. Its gradient where they are equal is 0.

    >>> F.l1_loss(jnp.array([1.0, -2.0]), jnp.array([0.0, 1.0])).tolist()
    2.0
    """
    x, y, dtype = _operands(input, label, reduction)
    losses = jnp.abs(jnp.where(x - y == 0, 0, x - y))
    return _rounded(reduce_loss(losses, reduction), dtype)


@nn_op(check=lambda a: refuse_negative(a.delta, "delta"))
def smooth_l1_loss(
    input: Array, label: Array, reduction: str = "mean", delta: Scalar = 1.0, is_huber: bool = True
) -> Array:
    """Huber's loss of ``e = abs(input - label)``.

    It is ``e**2 / 2`` up to ``delta``, and ``delta * (e - delta / 2)`` beyond. Without
    ``is_huber`` it is divided by ``delta``, so that ``delta=0`` gives ``e``.

    >>> F.smooth_l1_loss(jnp.array([0.5, 3.0]), jnp.zeros(2), "none").tolist()
    [0.125, 2.5]
    """
    dtype, (x, y) = elementwise_operands(input=input, label=label)
    error, bound = x - y, as_scalar(delta, "delta", x.dtype)
    slope = jnp.where(jnp.abs(error) > bound, jnp.sign(error) * bound, error)
    if is_huber:
        losses = slope * (error - slope / 2)
    else:
        unit_slope = jnp.where(bound == 0, jnp.sign(error), slope / jnp.where(bound == 0, 1, bound))
        losses = unit_slope * (error - slope / 2)
    return reduce_loss(losses, reduction).astype(dtype)


@nn_op
def kl_div(input: Array, label: Array, reduction: str = "mean", log_target: bool = False) -> Array:
    """``label * (log(label) - input)`` for log-probabilities ``input``; 0 where ``label <= 0``.

    With ``log_target``, ``label`` holds log-probabilities too. ``reduction`` may also be
    ``"batchmean"``, the sum divided by the first size, which is the mean divergence of a sample.

    >>> F.kl_div(jnp.array([[-2.0, -np.inf]]), jnp.array([[1.0, 0.0]]), "batchmean").tolist()
    2.0
    """
    require_choice(reduction, "reduction", "mean", "batchmean", "sum", "none")
    dtype, (x, y) = elementwise_operands(input=input, label=label)
    absent = y == -jnp.inf if log_target else y <= 0
    if log_target:
        losses = jnp.exp(y) * jnp.where(absent, 0, y - x)
    else:
        losses = y * jnp.where(absent, 0, jnp.log(jnp.where(absent, 1, y)) - x)
    if reduction == "batchmean":
        return (losses.sum() / (losses.shape[0] if losses.ndim else 1)).astype(dtype)
    return reduce_loss(losses, reduction).astype(dtype)


def _check_epsilon(a: Arguments) -> None:
    refuse_values(a.epsilon, "epsilon", "be positive", lambda x: x <= 0)


@nn_op(check=_check_epsilon)
def poisson_nll_loss(
    input: Array,
    label: Array,
    log_input: bool = True,
    full: bool = False,
    epsilon: Scalar = 1e-8,
    reduction: str = "mean",
) -> Array:
    """``rate - label * log(rate)``, the negative log-likelihood of Poisson counts.

    ``input`` is the rate's logarithm, or without ``log_input`` the rate, to which ``epsilon`` is
    added inside the logarithm. ``full`` adds Stirling's estimate of ``log(label!)`` above 1.

    >>> F.poisson_nll_loss(jnp.zeros(2), jnp.array([0.0, 3.0])).tolist()
    1.0
    """
    dtype, (x, count) = elementwise_operands(input=input, label=label)
    if log_input:
        losses = jnp.exp(x) - weighted(count, x)
    else:
        losses = x - weighted(count, jnp.log(x + as_scalar(epsilon, "epsilon", x.dtype)))
    if full:
        n = jnp.where(count > 1, count, 1)
        stirling = (n + 0.5) * jnp.log(n) - n + 0.5 * math.log(2 * math.pi)
        losses = losses + jnp.where(count > 1, stirling, 0)
    return reduce_loss(losses, reduction).astype(dtype)


@nn_op(check=lambda a: refuse_negative(a.variance, "variance"))
def gaussian_nll_loss(
    input: Array,
    label: Array,
    variance: Array,
    full: bool = False,
    epsilon: Scalar = 1e-6,
    reduction: str = "mean",
) -> Array:
    """``(log(v) + (input - label) ** 2 / v) / 2`` with ``v = max(variance, epsilon)``.

    ``variance`` may lack the last axis of ``input``. ``full`` adds the constant ``log(2 pi) / 2``.

    >>> F.gaussian_nll_loss(jnp.array([1.0, 3.0]), jnp.zeros(2), jnp.ones(2)).tolist()
    2.5
    """
    if input.ndim and variance.shape == input.shape[:-1]:
        variance = variance[..., None]
    dtype, (x, y, given) = elementwise_operands(input=input, label=label, variance=variance)
    spread = at_least(given, as_scalar(epsilon, "epsilon", x.dtype))
    losses = 0.5 * (jnp.log(spread) + (x - y) * ((x - y) / spread))
    if full:
        losses = losses + 0.5 * math.log(2 * math.pi)
    return reduce_loss(poison(losses, given >= 0), reduction).astype(dtype)
