"""Convolution as a JAX primitive, so that each derivative gets its own form on each platform.

``sum(y * conv(x, w))`` is linear in each of ``x``, ``w`` and ``y``. The primitive computes the
gradient of that sum in one of them from the other two. Its derivatives, of every order and in both
modes, are therefore the same primitive with another role wanted.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.interpreters import ad, batching

from jaxops.core.meshes import varying_like
from jaxops.core.promotion import widen
from jaxops.ops.conv.forms import on_cpu
from jaxops.ops.conv.native import Convolution, Native, others
from jaxops.ops.primitives import Target, define


def _bind(conv: Convolution, wanted: str, **given: Array) -> Array:
    operands = varying_like([given[role] for role in others(wanted)])
    result: Array = _conv_p.bind(*operands, conv=conv, wanted=wanted)
    return result


def convolve(conv: Convolution, x: Array, w: Array) -> Array:
    """The convolution of non-empty operands of one dtype."""
    return _bind(conv, "output", input=x, weight=w)


def convolve_transposed(conv: Convolution, y: Array, w: Array) -> Array:
    """The gradient of the convolution in its input, given the gradient ``y`` of its output."""
    return _bind(conv, "input", output=y, weight=w)


def _native(a: Array, b: Array, *, conv: Convolution, wanted: str) -> Any:
    return getattr(Native(conv), wanted)(a, b)


def _tuned(target: Target, a: Array, b: Array, *, conv: Convolution, wanted: str) -> Any:
    conv = dataclasses.replace(conv, is_exported=target.is_exported)
    return on_cpu(conv, wanted, widen(a, a.dtype), widen(b, b.dtype)).astype(a.dtype)


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, conv: Convolution, wanted: str
) -> tuple[Array, Array]:
    conv = dataclasses.replace(conv, is_differentiated=True)
    bind = functools.partial(_conv_p.bind, conv=conv, wanted=wanted)
    (a, b), (da, db) = primals, tangents
    terms = [bind(*pair) for pair in ((da, b), (a, db)) if ad.Zero not in map(type, pair)]
    return bind(a, b), functools.reduce(jnp.add, terms)


def _transpose(cotangent: Any, a: Any, b: Any, *, conv: Convolution, wanted: str) -> list[Any]:
    given = dict(zip(others(wanted), (a, b), strict=True))
    known = given | {wanted: ad.instantiate_zeros(cotangent)}
    return [
        _bind(conv, role, **known) if ad.is_undefined_primal(x) else None
        for role, x in given.items()
    ]


def _batch(
    operands: Sequence[Array], axes: Sequence[int | None], *, conv: Convolution, wanted: str
) -> tuple[Array, int]:
    """Fold the mapped axis into the images if they share one weight, else into the groups."""
    count = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    mapped = dict(zip(others(wanted), zip(operands, axes, strict=True), strict=True))
    shares_weight = wanted != "weight" and mapped["weight"][1] is None
    images, groups = conv.input_shape[0], conv.groups
    folded = (
        conv.resized(images * count, groups)
        if shares_weight
        else conv.resized(images, groups * count)
    )

    def target(role: str) -> int:
        return 0 if shares_weight or role == "weight" else conv.window.channel_axis

    def fold(role: str) -> Array:
        x, axis = mapped[role]
        if shares_weight and role == "weight":
            return x
        x = jnp.moveaxis(batching.bdim_at_front(x, axis, count), 0, target(role))
        return lax.collapse(x, target(role), target(role) + 2)

    shape, axis = getattr(conv, f"{wanted}_shape"), target(wanted)
    unfolded = (*shape[:axis], count, *shape[axis:])
    if not count:
        return jnp.zeros(unfolded, operands[0].dtype), axis
    return _bind(folded, wanted, **{role: fold(role) for role in mapped}).reshape(unfolded), axis


_conv_p = define("jaxops_conv", _native, _tuned)
ad.primitive_jvps[_conv_p] = _jvp
ad.primitive_transposes[_conv_p] = _transpose
batching.primitive_batchers[_conv_p] = _batch
