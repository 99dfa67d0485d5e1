"""Dropout."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxops.core import Axes, Key, Scalar, nn_op
from jaxops.core.checks import as_axes, as_scalar, require, require_choice, require_float
from jaxops.core.definition import Arguments
from jaxops.core.promotion import widen
from jaxops.core.staging import concrete
from jaxops.ops.bits import keep_mask


def check_rate(rate: Any, argument: str) -> None:
    value = rate if isinstance(rate, int | float) else concrete(rate)
    if value is not None and getattr(value, "size", 1) == 1:
        require(0 <= value <= 1, argument, "be in [0, 1]", value)


def drops_anything(rate: Any, training: bool) -> bool:
    return training and not (isinstance(rate, int | float) and rate == 0)


def drop(x: Array, rate: Array, key: Array, mask_shape: Sequence[int]) -> Array:
    """Zero elements at ``rate`` and scale the rest up to keep the expectation."""
    gain = 1 / jnp.where(rate == 1, 1, 1 - rate)
    return jnp.where(keep_mask(key, mask_shape, rate), x * gain, 0)


def _draws(a: Arguments) -> bool:
    return drops_anything(a.p, a.training)


@nn_op(check=lambda a: check_rate(a.p, "p"), draws=_draws)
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
    """
    require_float(x=x)
    require_choice(mode, "mode", "upscale_in_train", "downscale_in_infer")
    axes, wide = as_axes(axis, x.ndim), widen(x, x.dtype)
    rate = as_scalar(p, "p", wide.dtype)
    if not training or key is None:
        return x if mode == "upscale_in_train" else (wide * (1 - rate)).astype(x.dtype)
    shape = [size if i in axes else 1 for i, size in enumerate(x.shape)]
    if mode == "upscale_in_train":
        return drop(wide, rate, key, shape).astype(x.dtype)
    return jnp.where(keep_mask(key, shape, rate), x, 0)
