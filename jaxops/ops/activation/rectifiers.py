"""Activations made of pieces. Each keeps NaN, and takes Paddle's gradient where pieces meet."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxops.core import Key, Scalar, nn_op
from jaxops.core.checks import (
    as_axis,
    as_int,
    as_scalar,
    require,
    require_float,
    require_rank,
    require_real,
    require_shape,
)
from jaxops.core.meshes import varying_like
from jaxops.core.promotion import elementwise, floatwise, widen
from jaxops.ops.bits import unit_uniform
from jaxops.ops.numerics import exp_minus_one
from jaxops.ops.partials import with_partials
from jaxops.ops.pool.forms import window_maxima
from jaxops.ops.windows import channel_axis_of, window_along


def with_numbers(fn: Callable[..., Array], x: Array, **numbers: Scalar) -> Array:
    """``fn(x, *numbers)`` in the float dtype of ``x``, which the numbers do not widen."""
    require_real(**numbers)
    return floatwise(lambda x: fn(x, *(as_scalar(v, k, x.dtype) for k, v in numbers.items())), x)


def _piecewise(fn: Callable[..., Array], x: Array, **numbers: Scalar) -> Array:
    require_real(x=x)
    return with_numbers(fn, x, **numbers)


def clamp(x: Array, low: Scalar, high: Scalar) -> Array:
    """Keeps NaN, and has a zero gradient on its bounds. Complex numbers go by their real part."""
    raised = jnp.where(x.real <= low, low, x)
    return jnp.where(raised.real >= high, high, raised)


@jax.custom_jvp
def _relu_in_place(x: Array) -> Array:
    """Its gradient reads the result, which a next layer keeps anyway, so ``x`` need not be kept."""
    return jnp.where(x <= 0, 0, x)


_relu_in_place.defjvps(lambda dx, y, _: jnp.where(y > 0, dx, 0))


@nn_op(inplace=True)
def relu(x: Array) -> Array:
    """``max(x, 0)``. Its gradient at 0 is 0.

    >>> F.relu(jnp.array([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """
    require_real(x=x)
    # Images mostly come from a norm, from whose input XLA recomputes both instead.
    return elementwise(jax.nn.relu if x.ndim > 3 else _relu_in_place, x)


@nn_op
def relu6(x: Array) -> Array:
    """``min(max(x, 0), 6)``. Its gradient at 0 and 6 is 0.

    >>> F.relu6(jnp.array([-1.0, 2.0, 7.0])).tolist()
    [0.0, 2.0, 6.0]
    """
    require_real(x=x)
    return elementwise(lambda x: clamp(x, 0, 6), x)


@nn_op(inplace=True)
def hardtanh(x: Array, min: Scalar = -1.0, max: Scalar = 1.0) -> Array:
    """``x`` limited to ``[min, max]``. Unlike ``clip``, its gradient on the bounds is 0.

    >>> F.hardtanh(jnp.array([-3.0, 0.5, 3.0])).tolist()
    [-1.0, 0.5, 1.0]
    """
    return _piecewise(clamp, x, min=min, max=max)


@nn_op
def hardsigmoid(x: Array, slope: Scalar = 0.1666667, offset: Scalar = 0.5) -> Array:
    """``slope * x + offset`` limited to ``[0, 1]``.

    >>> F.hardsigmoid(jnp.array([-4.0, 0.0, 4.0])).tolist()
    [0.0, 0.5, 1.0]
    """
    return _piecewise(lambda x, a, b: clamp(x * a + b, 0, 1), x, slope=slope, offset=offset)


@with_partials(lambda _, x: jnp.where(x.real <= -3, 0, jnp.where(x.real >= 3, 1, x / 3 + 0.5)))
def _hardswish(x: Array) -> Array:
    return jnp.where(x.real <= -3, 0, jnp.where(x.real >= 3, x, x * (x + 3) / 6))


@nn_op
def hardswish(x: Array) -> Array:
    """``x * relu6(x + 3) / 6``.

    >>> F.hardswish(jnp.array([-4.0, 1.5, 4.0])).tolist()
    [0.0, 1.125, 4.0]
    """
    return floatwise(_hardswish, x)


@nn_op(inplace=True)
def thresholded_relu(x: Array, threshold: Scalar = 1.0, value: Scalar = 0.0) -> Array:
    """``x`` where it exceeds ``threshold``, and ``value`` elsewhere.

    >>> F.thresholded_relu(jnp.array([0.5, 1.0, 2.0])).tolist()
    [0.0, 0.0, 2.0]
    """
    return _piecewise(lambda x, t, v: jnp.where(x <= t, v, x), x, threshold=threshold, value=value)


@nn_op
def hardshrink(x: Array, threshold: Scalar = 0.5) -> Array:
    """0 where ``|x| < threshold``, and ``x`` elsewhere.

    >>> F.hardshrink(jnp.array([-1.0, 0.25, 0.5])).tolist()
    [-1.0, 0.0, 0.5]
    """
    return _piecewise(lambda x, t: jnp.where(jnp.abs(x) < t, 0, x), x, threshold=threshold)


@nn_op
def softshrink(x: Array, threshold: float = 0.5) -> Array:
    """``x`` moved towards 0 by ``threshold``, stopping there.

    >>> F.softshrink(jnp.array([-2.0, 0.25, 1.0])).tolist()
    [-1.5, 0.0, 0.5]
    """
    require(threshold >= 0, "threshold", "be at least 0", threshold)

    def shrink(x: Array, t: Array) -> Array:
        return jnp.where(jnp.abs(x) <= t, 0, jnp.where(x < 0, x + t, x - t))

    return _piecewise(shrink, x, threshold=threshold)


def _leak(x: Array, slope: Array) -> Array:
    return x * jnp.where(x < 0, slope, 1)


@nn_op(inplace=True)
def leaky_relu(x: Array, negative_slope: Scalar = 0.01) -> Array:
    """``negative_slope * x`` below 0, and ``x`` elsewhere. Its gradient at 0 is 1.

    >>> F.leaky_relu(jnp.array([-2.0, 3.0]), 0.25).tolist()
    [-0.5, 3.0]
    """
    return _piecewise(_leak, x, negative_slope=negative_slope)


@nn_op
def prelu(x: Array, weight: Array, data_format: str = "NCHW") -> Array:
    """``leaky_relu`` with one learned slope, or one for each channel. At 0 that slope applies.

    >>> F.prelu(jnp.array([[-2.0, -2.0]]), jnp.array([0.5, 0.25])).tolist()
    [[-1.0, -0.5]]
    """
    require_real(x=x, weight=weight)
    require_rank(weight, "weight", 0, 1)
    shape = [1] * x.ndim
    if weight.size != 1:
        axis = channel_axis_of(x, data_format)
        require_shape(weight, "weight", [x.shape[axis]], "one slope for each channel of x")
        shape[axis] = len(weight)
    slopes = varying_like(weight, x).reshape(shape)  # devices then add small gradients, not x's
    return floatwise(lambda x: x * jnp.where(x > 0, 1, slopes.astype(x.dtype)), x)


@nn_op(draws=lambda a: a.training)
def rrelu(
    x: Array,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = True,
    *,
    key: Key | None = None,
) -> Array:
    """``leaky_relu`` with slopes drawn uniformly from ``[lower, upper)``, or else their mean.

    >>> F.rrelu(jnp.array([-2.0, 3.0]), 0.25, 0.75, training=False).tolist()
    [-1.0, 3.0]
    """
    require(0 <= lower <= 1, "lower", "be in [0, 1]", lower)
    require(lower <= upper <= 1, "upper", f"be in [{lower}, 1]", upper)

    def leak(x: Array, low: Array, high: Array) -> Array:
        share = unit_uniform(key, x.shape, x.dtype) if training and key is not None else 0.5
        return _leak(x, low + (high - low) * share)

    return _piecewise(leak, x, lower=lower, upper=upper)


def _saturate(x: Array, depth: Array, width: Scalar = 1) -> Array:
    """``x`` above 0, else ``depth * (exp(x / width) - 1)``, which must not overflow unused."""
    return jnp.where(x > 0, x, depth * exp_minus_one(jnp.where(x > 0, 0, x) / width))


@nn_op(inplace=True)
def elu(x: Array, alpha: Scalar = 1.0) -> Array:
    """``x`` above 0, and ``alpha * (exp(x) - 1)`` elsewhere.

    >>> F.elu(jnp.array([-jnp.inf, 3.0]), 0.5).tolist()
    [-0.5, 3.0]
    """
    return _piecewise(_saturate, x, alpha=alpha)


@nn_op
def celu(x: Array, alpha: float = 1.0) -> Array:
    """``x`` above 0, and ``alpha * (exp(x / alpha) - 1)`` elsewhere.

    >>> F.celu(jnp.array([-jnp.inf, 3.0]), 2.0).tolist()
    [-2.0, 3.0]
    """
    require(alpha != 0, "alpha", "not be 0", alpha)
    return _piecewise(lambda x, a: _saturate(x, a, a), x, alpha=alpha)


SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


@nn_op
def selu(x: Array, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA) -> Array:
    """``scale * elu(x, alpha)``. The defaults keep a mean of 0 and a variance of 1.

    >>> F.selu(jnp.array([-jnp.inf, 3.0]), 2.0, 0.5).tolist()
    [-1.0, 6.0]
    """
    require(scale > 1, "scale", "be greater than 1", scale)
    require(alpha >= 0, "alpha", "be at least 0", alpha)
    return _piecewise(lambda x, s, a: s * _saturate(x, a), x, scale=scale, alpha=alpha)


@nn_op
def maxout(x: Array, groups: int, axis: int = 1) -> Array:
    """The largest of each ``groups`` neighbours on ``axis``. The first of a tie takes the gradient.

    >>> F.maxout(jnp.array([[1.0, 5.0, 4.0, 2.0]]), 2).tolist()
    [[5.0, 4.0]]
    """
    require_float(x=x)
    require(x.ndim, "x", "have at least 1 dimension", "shape []")
    axis, size = as_axis(axis, x.ndim), as_int(groups, "groups", 1)
    before, channels, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    require(channels % size == 0, "groups", f"divide the {channels} channels of x", size)
    rows = widen(x, x.dtype).reshape(math.prod(before), channels, math.prod(after))
    maxima = window_maxima(rows, window_along(size, stride=size)) if x.size else rows
    return maxima.reshape(*before, channels // size, *after).astype(x.dtype)
