"""Normalisation."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxops.core import Scalar, nn_op, op
from jaxops.core.checks import (
    as_ints,
    as_scalar,
    require,
    require_choice,
    require_float,
    require_shape,
)
from jaxops.core.promotion import result_dtype, widen
from jaxops.errors import JaxopsError
from jaxops.ops.unary import inverse_sqrt

_FORMATS = ("NC", "NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC")


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    return x.sum(axes, keepdims=True) / max(math.prod(x.shape[axis] for axis in axes), 1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _standardise(x: Array, epsilon: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """``(x - mean) / sqrt(variance + epsilon)``, the mean and the biased variance."""
    mean = _mean(x, axes)
    centred = x - mean
    variance = _mean(centred * centred, axes)
    return centred * inverse_sqrt(variance + epsilon), mean, variance


@_standardise.defjvp
def _standardise_jvp(
    axes: tuple[int, ...], primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[tuple[Array, Array, Array], tuple[Array, Array, Array]]:
    """Transposes into the usual backward pass: two reductions and one elementwise step."""
    (x, epsilon), (dx, d_epsilon) = primals, tangents
    y, mean, variance = _standardise(x, epsilon, axes)
    inverse = inverse_sqrt(variance + epsilon)
    d_mean, overlap = _mean(dx, axes), _mean(y * dx, axes)
    dy = inverse * (dx - d_mean - y * (overlap + 0.5 * inverse * d_epsilon))
    d_variance = overlap * (2 * jnp.sqrt(variance + epsilon))
    return (y, mean, variance), (dy, d_mean, d_variance)


def _affine(x: Array, weight: Array | None, bias: Array | None, shape: Sequence[int]) -> Array:
    if weight is not None:
        x = x * weight.astype(x.dtype).reshape(shape)
    return x if bias is None else x + bias.astype(x.dtype).reshape(shape)


@nn_op(aliases=["layer_norm"])
def layer_norm(
    x: Array,
    normalized_shape: int | Sequence[int],
    weight: Array | None = None,
    bias: Array | None = None,
    epsilon: Scalar = 1e-5,
) -> Array:
    """``(x - mean) / sqrt(variance + epsilon) * weight + bias`` over the trailing axes.

    ``weight`` and ``bias`` have ``normalized_shape``, or are flat with as many elements.
    """
    require_float(x=x)
    shape = as_ints(normalized_shape, "normalized_shape", 0)
    rule = f"be the last sizes of x, of shape {list(x.shape)}"
    require(shape and x.shape[-len(shape) :] == shape, "normalized_shape", rule, list(shape))
    for name, parameter in (("weight", weight), ("bias", bias)):
        if parameter is not None and parameter.shape != (math.prod(shape),):
            require_shape(parameter, name, shape, "normalized_shape")
    wide = widen(x, x.dtype)
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    y, _, _ = _standardise(wide, as_scalar(epsilon, "epsilon", wide.dtype), axes)
    return _affine(y, weight, bias, shape).astype(x.dtype)


class BatchNormResult(NamedTuple):
    """What the pure ``batch_norm`` returns."""

    y: Array
    running_mean: Array | None
    running_var: Array | None
    saved_mean: Array
    saved_inv_std: Array


def uses_batch_statistics(training: bool, use_global_stats: bool | None) -> bool:
    return training if use_global_stats is None else not use_global_stats


@op(namespace="ops")
def batch_norm(
    x: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: Scalar = 0.9,
    epsilon: Scalar = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
) -> BatchNormResult:
    """Batch normalisation as a pure function: it returns the new running statistics.

    In training, each channel is standardised by the batch's mean and biased variance, and the
    running statistics become ``momentum * old + (1 - momentum) * batch``. Otherwise the running
    statistics are used and returned as they are. ``use_global_stats`` overrides ``training``.

    Returns ``(y, running_mean, running_var, saved_mean, saved_inv_std)``. The last two are the
    mean and ``1 / sqrt(variance + epsilon)`` that were used.
    """
    require_float(x=x, running_mean=running_mean, running_var=running_var)
    require_choice(data_format, "data_format", *_FORMATS)
    require(2 <= x.ndim <= 5, "x", "have 2 to 5 dimensions", f"shape {list(x.shape)}")
    axis = 1 if data_format[1] == "C" else x.ndim - 1
    per_channel = dict(running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    for name, value in per_channel.items():
        require_shape(value, name, [x.shape[axis]], "one value for each channel of x")
    shape = [size if i == axis else 1 for i, size in enumerate(x.shape)]
    wide = widen(x, x.dtype)
    eps = as_scalar(epsilon, "epsilon", wide.dtype)

    def blend(old: Array | None, batch: Array) -> Array | None:
        if old is None or not x.size:
            return old
        keep = as_scalar(momentum, "momentum", result_dtype(old, batch))
        return (keep * old + (1 - keep) * batch.ravel()).astype(old.dtype)

    if uses_batch_statistics(training, use_global_stats):
        y, mean, variance = _standardise(wide, eps, tuple(i for i in range(x.ndim) if i != axis))
        running_mean, running_var = blend(running_mean, mean), blend(running_var, variance)
    elif running_mean is None or running_var is None:
        raise JaxopsError("running_mean and running_var must be given for inference, received None")
    else:
        mean, variance = (s.astype(wide.dtype).reshape(shape) for s in (running_mean, running_var))
        y = (wide - mean) * inverse_sqrt(variance + eps)
    y = _affine(y, weight, bias, shape).astype(x.dtype)
    inverse = inverse_sqrt(variance + eps)
    return BatchNormResult(y, running_mean, running_var, mean.ravel(), inverse.ravel())
