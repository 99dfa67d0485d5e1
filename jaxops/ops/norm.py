"""Normalisation."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Scalar, nn_op, op
from jaxops.core.checks import (
    as_int,
    as_ints,
    as_scalar,
    is_fixed,
    require,
    require_float,
    require_shape,
)
from jaxops.core.meshes import AxisName, require_axis_name
from jaxops.core.promotion import result_dtype, widen
from jaxops.errors import JaxopsError
from jaxops.ops.moments import Pool, moments, rescaled
from jaxops.ops.pool.forms import window_sums
from jaxops.ops.rowwise import plain_if_faster
from jaxops.ops.sums import AMPLE_ROW
from jaxops.ops.unary import inverse_sqrt
from jaxops.ops.windows import channel_axis_of, window_along


def _shaped(x: Array, shape: Sequence[int], *parameters: Array | None) -> list[Any]:
    return [None if p is None else p.astype(x.dtype).reshape(shape) for p in parameters]


def _by_channel(
    x: Array, mean: Array, inverse: Array, weight: Array | None, bias: Array | None
) -> Array:
    return rescaled(x, mean, inverse if weight is None else inverse * weight, None, bias)


def _by_root_mean_square(
    x: Array, axes: tuple[int, ...], eps: Array, weight: Array | None
) -> Array:
    y = x * lax.rsqrt((x * x).mean(axes, keepdims=True) + eps)
    return y if weight is None else y * weight


def _trailing_axes(
    x: Array, normalized_shape: int | Sequence[int], **parameters: Array | None
) -> tuple[int, ...]:
    shape = as_ints(normalized_shape, "normalized_shape", 0)
    rule = f"be the last sizes of the input, of shape {list(x.shape)}"
    require(shape and x.shape[-len(shape) :] == shape, "normalized_shape", rule, list(shape))
    for name, parameter in parameters.items():
        if parameter is not None and parameter.shape != (math.prod(shape),):
            require_shape(parameter, name, shape, "normalized_shape")
    return tuple(range(x.ndim - len(shape), x.ndim))


def _channel_shape(x: Array, axis: int, **parameters: Array | None) -> list[int]:
    """Check arrays that hold a value for each channel, and give their shape beside ``x``."""
    for name, value in parameters.items():
        require_shape(value, name, [x.shape[axis]], "one value for each channel of x")
    return [size if i == axis else 1 for i, size in enumerate(x.shape)]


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

    >>> F.layer_norm(jnp.array([[1.0, 5.0]]), 2, epsilon=0.0).tolist()
    [[-1.0, 1.0]]
    """
    require_float(x=x)
    axes, wide = _trailing_axes(x, normalized_shape, weight=weight, bias=bias), widen(x, x.dtype)

    def plain(x: Array, eps: Array, weight: Array | None, bias: Array | None) -> Array:
        y = _by_root_mean_square(x - x.mean(axes, keepdims=True), axes, eps, weight)
        return y if bias is None else y + bias

    def looped(x: Array, eps: Array, weight: Array | None, bias: Array | None) -> Array:
        mean, variance = moments(x, Pool(axes))
        return rescaled(x, mean, inverse_sqrt(variance + eps), weight, bias)

    eps = as_scalar(epsilon, "epsilon", wide.dtype)
    affine = _shaped(wide, x.shape[axes[0] :], weight, bias)
    y: Array = plain_if_faster(plain, looped, axes, wide, eps, *affine)
    return y.astype(x.dtype)


@nn_op
def rms_norm(
    input: Array,
    normalized_shape: int | Sequence[int],
    weight: Array | None = None,
    eps: Scalar = 1e-5,
) -> tuple[Array, Array]:
    """``input / sqrt(mean(input**2) + eps) * weight`` over the trailing axes.

    As in Paddle it returns a pair: that result, and each row's ``1 / sqrt(...)`` as a flat array
    of at least float32.

    >>> y, inverse = F.rms_norm(jnp.array([[2.0, -2.0]]), [2], eps=0.0)
    >>> y.tolist(), inverse.tolist()
    ([[1.0, -1.0]], [0.5])
    """
    require_float(input=input)
    axes, wide = _trailing_axes(input, normalized_shape, weight=weight), widen(input, input.dtype)

    def plain(x: Array, eps: Array, weight: Array | None) -> tuple[Array, Array]:
        return _by_root_mean_square(x, axes, eps, weight), looped(x, eps, weight)[1]

    def looped(x: Array, eps: Array, weight: Array | None) -> tuple[Array, Array]:
        inverse = inverse_sqrt(Pool(axes).mean(jnp.square(x)) + eps)
        return rescaled(x, None, inverse, weight, None), inverse

    (weight,) = _shaped(wide, input.shape[axes[0] :], weight)
    y, inverse = plain_if_faster(
        plain, looped, axes, wide, as_scalar(eps, "eps", wide.dtype), weight
    )
    return y.astype(input.dtype), inverse.ravel()


def _normalise_groups(
    x: Array, axis: int, groups: int, epsilon: Array, weight: Array | None, bias: Array | None
) -> Array:
    shape = _channel_shape(x, axis, weight=weight, bias=bias)
    if not x.size:
        return x
    wide = widen(x, x.dtype)
    plane = math.prod(x.shape[2:])
    if axis == 1 and x.ndim > 3 and is_fixed(plane) and plane < AMPLE_ROW:  # summed faster as rows
        wide, shape = lax.collapse(wide, 2), shape[:3]
    spatial = tuple(i for i in range(1, wide.ndim) if i != axis)
    mean, variance = moments(wide, Pool(spatial, group=(axis, x.shape[axis] // groups)))
    y = _by_channel(
        wide, mean, inverse_sqrt(variance + epsilon), *_shaped(wide, shape, weight, bias)
    )
    return y.reshape(x.shape).astype(x.dtype)


@nn_op(aliases=["group_norm"])
def group_norm(
    x: Array,
    num_groups: int,
    epsilon: Scalar | None = 1e-5,
    weight: Array | None = None,
    bias: Array | None = None,
    data_format: str = "NCHW",
) -> Array:
    """Standardise each sample over each group of channels, then scale and shift each channel.

    As in Paddle, PyTorch's positional order ``(x, num_groups, weight, bias, eps)`` works too.

    >>> F.group_norm(jnp.array([[1.0, 3.0, 10.0, 2.0]]), 2, 0.0).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """
    if epsilon is None or jnp.ndim(epsilon):  # PyTorch's order: the third argument is the weight
        third = None if epsilon is None else jnp.asarray(epsilon)
        if bias is not None and not bias.ndim:
            weight, bias, epsilon = third, weight, bias
        else:
            require(weight is None or bias is None, "epsilon", "be one number", "an array or None")
            weight, bias, epsilon = third, (bias if weight is None else weight), 1e-5
    require_float(x=x)
    axis, groups = channel_axis_of(x, data_format), as_int(num_groups, "num_groups", 1)
    rule = f"divide the {x.shape[axis]} channels of x"
    require(x.shape[axis] % groups == 0, "num_groups", rule, groups)
    eps = as_scalar(epsilon, "epsilon", dtypes.accumulator(x.dtype))
    return _normalise_groups(x, axis, groups, eps, weight, bias)


@nn_op
def instance_norm(
    x: Array,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    weight: Array | None = None,
    bias: Array | None = None,
    use_input_stats: bool = True,
    momentum: Scalar = 0.9,
    eps: Scalar = 1e-5,
    data_format: str = "NCHW",
) -> Array:
    """``group_norm`` with a group for each channel.

    Paddle has retired the running statistics and their ``momentum``: they are neither read nor
    updated. Asking to normalise by them raises; ``batch_norm`` does that.

    >>> F.instance_norm(jnp.array([[[1.0, 3.0], [10.0, 2.0]]]), eps=0.0).tolist()
    [[[-1.0, 1.0], [1.0, -1.0]]]
    """
    require_float(x=x)
    has_statistics = running_mean is not None or running_var is not None
    rule = "be True (to normalise by running statistics, use batch_norm)"
    require(use_input_stats or not has_statistics, "use_input_stats", rule, use_input_stats)
    axis, epsilon = (
        channel_axis_of(x, data_format),
        as_scalar(eps, "eps", dtypes.accumulator(x.dtype)),
    )
    return _normalise_groups(x, axis, x.shape[axis], epsilon, weight, bias)


@nn_op
def local_response_norm(
    x: Array,
    size: int,
    alpha: Scalar = 1e-4,
    beta: Scalar = 0.75,
    k: Scalar = 1.0,
    data_format: str = "NCHW",
) -> Array:
    """``x / (k + alpha * mean(x**2))**beta``, with the mean over ``size`` neighbouring channels.

    Channels beyond the ends count as zeros.

    >>> F.local_response_norm(jnp.array([[[2.0], [0.0]]]), 2, 0.5, 1.0, 0.0).tolist()
    [[[2.0], [0.0]]]
    """
    require_float(x=x)
    axis, count = channel_axis_of(x, data_format), as_int(size, "size", 1)
    if not x.size:
        return x
    first = jnp.moveaxis(widen(x, x.dtype), axis, 1)  # sums along the last axis do not vectorise
    rows = first.reshape(*first.shape[:2], -1)
    sums = window_sums(rows * rows, window_along(count, padding=(count // 2, (count - 1) // 2)))
    base = as_scalar(k, "k", rows.dtype) + as_scalar(alpha, "alpha", rows.dtype) / count * sums
    # Unlike pow, exp and log vectorise on CPU.
    y = rows * jnp.exp(-as_scalar(beta, "beta", rows.dtype) * jnp.log(base))
    return jnp.moveaxis(y.reshape(first.shape), 1, axis).astype(x.dtype)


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
    *,
    axis_name: AxisName = None,
) -> BatchNormResult:
    """Batch normalisation as a pure function: it returns the new running statistics.

    In training, each channel is standardised by the batch's mean and biased variance, and the
    running statistics become ``momentum * old + (1 - momentum) * batch``. Otherwise the running
    statistics are used and returned as they are. ``use_global_stats`` overrides ``training``.
    Under ``shard_map`` or ``vmap``, ``axis_name`` makes the batch span that axis too.

    Returns ``(y, running_mean, running_var, saved_mean, saved_inv_std)``. The last two are the
    mean and ``1 / sqrt(variance + epsilon)`` that were used.

    >>> x, mean, var = jnp.array([[1.0], [5.0]]), jnp.zeros(1), jnp.ones(1)
    >>> new = jaxops.ops.batch_norm(x, mean, var, training=True, momentum=0.5, epsilon=0.0)
    >>> new.y.tolist(), new.running_mean.tolist(), new.running_var.tolist()
    ([[-1.0], [1.0]], [1.5], [2.5])
    """
    require_float(x=x, running_mean=running_mean, running_var=running_var)
    require(2 <= x.ndim <= 5, "x", "have 2 to 5 dimensions", f"shape {list(x.shape)}")
    axis = channel_axis_of(x, data_format)
    shape = _channel_shape(
        x, axis, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    wide = widen(x, x.dtype)
    eps = as_scalar(epsilon, "epsilon", wide.dtype)

    def blend(old: Array | None, batch: Array) -> Array | None:
        if old is None or not x.size:
            return old
        keep = as_scalar(momentum, "momentum", result_dtype(old, batch))
        return (keep * old + (1 - keep) * batch.ravel()).astype(old.dtype)

    if uses_batch_statistics(training, use_global_stats):
        require_axis_name(axis_name)
        others = tuple(i for i in range(x.ndim) if i != axis)
        mean, variance = moments(wide, Pool(others, axis_name))
        running_mean, running_var = blend(running_mean, mean), blend(running_var, variance)
    elif running_mean is None or running_var is None:
        raise JaxopsError("running_mean and running_var must be given for inference, received None")
    else:
        mean, variance = _shaped(wide, shape, running_mean, running_var)
    inverse = inverse_sqrt(variance + eps)
    y = _by_channel(wide, mean, inverse, *_shaped(wide, shape, weight, bias)).astype(x.dtype)
    return BatchNormResult(y, running_mean, running_var, mean.ravel(), inverse.ravel())
