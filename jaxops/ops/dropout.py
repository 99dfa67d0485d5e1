"""Dropout."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops.core import Axes, Key, Scalar, nn_op
from jaxops.core.checks import (
    as_axes,
    as_scalar,
    require,
    require_choice,
    require_float,
    require_rank,
)
from jaxops.core.fusion import fenced
from jaxops.core.promotion import widen
from jaxops.core.staging import concrete
from jaxops.ops.activation.rectifiers import SELU_ALPHA, SELU_SCALE
from jaxops.ops.bits import keep_mask
from jaxops.ops.windows import is_channels_last


def check_rate(rate: Any, argument: str) -> None:
    value = rate if isinstance(rate, int | float) else concrete(rate)
    if value is not None and getattr(value, "size", 1) == 1:
        require(0 <= value <= 1, argument, "be in [0, 1]", value)


def drops_anything(rate: Any, training: bool) -> bool:
    return training and not (isinstance(rate, int | float) and rate == 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _masked(shape: tuple[int, ...], x: Array, rate: Array, key: Array) -> Array:
    return jnp.where(keep_mask(key, shape, rate), x, 0)


@_masked.defjvp
def _masked_jvp(shape: tuple[int, ...], primals: Any, tangents: Any) -> tuple[Array, Array]:
    """XLA's CPU backend would draw the mask again in each fusion that reads it."""

    def draw(rate: Array, key: Array) -> Array:
        return keep_mask(key, shape, rate)

    x, rate, key = primals
    keeps = lax.platform_dependent(
        lax.stop_gradient(rate), key, cpu=functools.partial(fenced, draw), default=draw
    )
    return jnp.where(keeps, x, 0), jnp.where(keeps, tangents[0], 0)


def drop(x: Array, rate: Array, key: Array, mask_shape: Sequence[int]) -> Array:
    """Zero elements at ``rate`` and scale the rest up to keep the expectation."""
    gain = 1 / jnp.where(rate == 1, 1, 1 - rate)
    return _masked(tuple(mask_shape), x * gain, rate, key)


_dropout_op = nn_op(
    check=lambda a: check_rate(a.p, "p"), draws=lambda a: drops_anything(a.p, a.training)
)


def _mask_shape(x: Array, axes: Sequence[int]) -> list[int]:
    return [size if i in axes else 1 for i, size in enumerate(x.shape)]


def _drop_along(
    x: Array, axes: Sequence[int], p: Scalar, training: bool, key: Array | None
) -> Array:
    require_float(x=x)
    wide = widen(x, x.dtype)
    rate = as_scalar(p, "p", wide.dtype)
    if not training or key is None:
        return x
    return drop(wide, rate, key, _mask_shape(x, axes)).astype(x.dtype)


@_dropout_op
def dropout(
    x: Array,
    p: Scalar = 0.5,
    axis: Axes = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    *,
    key: Key | None = None,
) -> Array:
    """Zero each element with probability ``p`` while training.

    ``"upscale_in_train"`` divides the rest by ``1 - p``; ``"downscale_in_infer"`` instead
    multiplies by ``1 - p`` when not training. With ``axis``, the mask varies only along those axes.

    >>> sorted(set(F.dropout(jnp.ones(100), 0.75, key=jax.random.key(0)).tolist()))
    [0.0, 4.0]
    """
    require_choice(mode, "mode", "upscale_in_train", "downscale_in_infer")
    axes = as_axes(axis, x.ndim)
    if mode == "upscale_in_train":
        return _drop_along(x, axes, p, training, key)
    require_float(x=x)
    wide = widen(x, x.dtype)
    rate = as_scalar(p, "p", wide.dtype)
    if not training or key is None:
        return (wide * (1 - rate)).astype(x.dtype)
    return jnp.where(keep_mask(key, _mask_shape(x, axes), rate), x, 0)


@_dropout_op
def dropout1d(
    input: Array,
    p: Scalar = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    key: Key | None = None,
) -> Array:
    """``dropout2d`` for ``[batch, channels, length]`` or ``[channels, length]``.

    >>> F.dropout1d(jnp.ones((1, 2)), 1.0).tolist()
    [[0.0, 0.0]]
    """
    require_rank(input, "input", 2, 3)
    return _drop_along(input, range(input.ndim - 1), p, training, key)


@_dropout_op
def dropout2d(
    x: Array,
    p: Scalar = 0.5,
    training: bool = True,
    data_format: str = "NCHW",
    *,
    key: Key | None = None,
) -> Array:
    """``dropout`` of whole channels, drawn separately for each sample.

    >>> y = F.dropout2d(jnp.ones((4, 8, 2, 2)))
    >>> bool((y == y[:, :, :1, :1]).all())
    True
    """
    return _drop_along(x, (0, 3 if is_channels_last(x, 2, data_format) else 1), p, training, key)


@_dropout_op
def dropout3d(
    x: Array,
    p: Scalar = 0.5,
    training: bool = True,
    data_format: str = "NCDHW",
    *,
    key: Key | None = None,
) -> Array:
    """``dropout2d`` over three spatial axes.

    >>> F.dropout3d(jnp.ones((1, 2, 1, 1, 1)), 1.0).ravel().tolist()
    [0.0, 0.0]
    """
    return _drop_along(x, (0, 4 if is_channels_last(x, 3, data_format) else 1), p, training, key)


def _saturate_along(
    x: Array, axes: Sequence[int], p: Scalar, training: bool, key: Array | None
) -> Array:
    require_float(x=x)
    wide = widen(x, x.dtype)
    rate, floor = as_scalar(p, "p", wide.dtype), -SELU_SCALE * SELU_ALPHA
    if not training or key is None:
        return x
    variance = (1 - rate) * (1 + rate * floor**2)
    gain = jnp.where(rate == 1, 0, 1 / jnp.sqrt(jnp.where(rate == 1, 1, variance)))
    dropped = jnp.where(keep_mask(key, _mask_shape(x, axes), rate), wide, floor)
    return ((dropped - rate * floor) * gain).astype(x.dtype)


@_dropout_op
def alpha_dropout(
    x: Array, p: Scalar = 0.5, training: bool = True, *, key: Key | None = None
) -> Array:
    """Dropout for ``selu`` networks, which keeps a mean of 0 and a variance of 1.

    Dropped elements take the lower limit of ``selu``, and then all are shifted and scaled.

    >>> y = F.alpha_dropout(jax.random.normal(jax.random.key(0), [100_000]), 0.3)
    >>> round(float(y.std()), 1)
    1.0
    """
    return _saturate_along(x, range(x.ndim), p, training, key)


@_dropout_op
def feature_alpha_dropout(
    x: Array, p: Scalar = 0.5, training: bool = True, *, key: Key | None = None
) -> Array:
    """``alpha_dropout`` of whole channels of ``[batch, channels, ...]``.

    >>> y = F.feature_alpha_dropout(jnp.ones((4, 8, 3)))
    >>> bool((y == y[:, :, :1]).all())
    True
    """
    require(x.ndim >= 2, "x", "have at least 2 dimensions", f"shape {list(x.shape)}")
    return _saturate_along(x, (0, 1), p, training, key)
