"""Clipping a pytree of gradients."""

import abc
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import ArrayTree, Scalar, op
from jaxops.core.checks import as_scalar, require
from jaxops.core.definition import Arguments
from jaxops.core.promotion import result_dtype, widen
from jaxops.core.staging import concrete
from jaxops.ops.amp import float_leaves, require_within

optimizer_op: Any = functools.partial(op, namespace="optimizer", torch_names=False)


def norm_of(arrays: Sequence[Array]) -> Array:
    """The 2-norm of all the elements, also where their squares overflow. Its slope at 0 is 0."""
    wide = jnp.result_type(dtypes.float32, *map(result_dtype, arrays))

    def squares(unit: float) -> Array:
        sums = (jnp.square(x.astype(wide) / unit).sum() for x in arrays)
        return sum(sums, jnp.zeros((), wide))

    def root(total: Array) -> Array:
        return jnp.where(total == 0, 0, jnp.sqrt(jnp.where(total == 0, 1, total)))

    total, large = squares(1.0), 2.0 ** (jnp.finfo(wide).maxexp * 3 // 4)
    norm: Array = lax.cond(
        jnp.isinf(total), lambda: root(squares(large)) * large, lambda: root(total)
    )
    return norm


def _shrunk(x: Array, norm: Array, clip_norm: Scalar) -> Array:
    limit, dtype = as_scalar(clip_norm, "clip_norm", norm.dtype), result_dtype(x)
    factor = jnp.where(norm <= limit, 1, limit / jnp.where(norm <= limit, 1, norm))
    return (widen(x, dtype) * widen(factor, dtype)).astype(dtype)


def _check_bounds(a: Arguments) -> None:
    low, high = concrete(a.min), concrete(a.max)
    if a.min is None:
        require_within(a, 0, max=None)
    elif low is not None and high is not None:
        require((low <= high).all(), "min", f"be at most max ({high})", low)


@optimizer_op(check=_check_bounds)
def clip_by_value(grads: ArrayTree, max: Scalar, min: Scalar | None = None) -> ArrayTree:
    """Limit each element of a pytree to ``[min, max]``. ``min`` is ``-max`` by default.

    >>> jaxops.optimizer.clip_by_value({"w": jnp.array([-3.0, 0.5])}, 1.0)["w"].tolist()
    [-1.0, 0.5]
    """
    float_leaves(grads, "grads")

    def clipped(x: Array) -> Array:
        high = as_scalar(max, "max", result_dtype(x))
        return jnp.clip(x, -high if min is None else as_scalar(min, "min", high.dtype), high)

    return jax.tree.map(clipped, grads)


@optimizer_op(check=lambda a: require_within(a, 0, clip_norm=None))
def clip_by_norm(grads: ArrayTree, clip_norm: Scalar) -> ArrayTree:
    """Scale down each array of a pytree whose own 2-norm is above ``clip_norm`` to that norm.

    >>> [g.tolist() for g in jaxops.optimizer.clip_by_norm([jnp.array([3.0, 4.0]), 2.0], 2.5)]
    [[1.5, 2.0], 2.0]
    """
    float_leaves(grads, "grads")
    return jax.tree.map(lambda x: _shrunk(x, norm_of([x]), clip_norm), grads)


@optimizer_op(check=lambda a: require_within(a, 0, clip_norm=None))
def clip_by_global_norm(grads: ArrayTree, clip_norm: Scalar) -> ArrayTree:
    """Scale a pytree by one factor, so that the 2-norm of all of it is at most ``clip_norm``.

    >>> [g.tolist() for g in jaxops.optimizer.clip_by_global_norm([3.0, 4.0], 2.5)]
    [1.5, 2.0]
    """
    norm = norm_of(float_leaves(grads, "grads"))
    return jax.tree.map(lambda x: _shrunk(x, norm, clip_norm), grads)


class GradientClip(abc.ABC):
    """What an optimizer takes as ``grad_clip``. It is a pytree, so its bounds are traced."""

    @abc.abstractmethod
    def __call__(self, grads: Any) -> Any:
        """The clipped gradients."""


def require_clip(grad_clip: Any) -> None:
    rule = "be a ClipGradByValue, ClipGradByNorm or ClipGradByGlobalNorm"
    require(isinstance(grad_clip, GradientClip | None), "grad_clip", rule, type(grad_clip).__name__)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ClipGradByValue(GradientClip):
    """``clip_by_value`` as a ``grad_clip``."""

    max: Any
    min: Any = None

    def __call__(self, grads: Any) -> Any:
        return clip_by_value(grads, self.max, self.min)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ClipGradByNorm(GradientClip):
    """``clip_by_norm`` as a ``grad_clip``."""

    clip_norm: Any

    def __call__(self, grads: Any) -> Any:
        return clip_by_norm(grads, self.clip_norm)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ClipGradByGlobalNorm(GradientClip):
    """``clip_by_global_norm`` as a ``grad_clip``."""

    clip_norm: Any

    def __call__(self, grads: Any) -> Any:
        return clip_by_global_norm(grads, self.clip_norm)
