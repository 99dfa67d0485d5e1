"""Ways to steer what XLA's CPU backend fuses. None of them changes a value."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxops.core.meshes import is_for_one_device, varying_like

_Result = TypeVar("_Result")

JOINS_SUMS_SAFELY = jax.__version_info__ >= (0, 12, 2)
"""Up to 0.12.0, a kernel that joins a sum to a product may read stray memory."""


def apart(x: Array, tag: int) -> Array:
    """A small float array, as a copy that XLA computes once and merges with no other ``tag``'s.

    A sum computes its operand on the fly only if nothing else reads it, and XLA merges equal
    expressions. So two sums over ``x - mean`` store it, unless each has its own ``mean``.
    """
    return x / jnp.where(x != x, tag, 1).astype(x.dtype)


def afresh(x: Array) -> Array:
    """``x``, from which XLA computes anew what it has computed from ``x`` before.

    On CPU a stored result costs more, in page faults, than a few dozen operations on each element.
    """
    result: Array = lax.platform_dependent(x, cpu=lax.optimization_barrier, default=lambda x: x)
    return result


def _lower_row_major(context: Any, x: Any) -> Any:
    is_exported = context.module_context.lowering_parameters.for_export
    if is_exported or not is_for_one_device(context):  # jax.export refuses a layout constraint
        return [x]
    layout = Layout(tuple(range(context.avals_in[0].ndim)))
    constrain = mlir.lower_fun(lambda x: with_layout_constraint(x, layout), multiple_results=False)
    return constrain(context, x)


_row_major_p = Primitive("jaxops_row_major")
_row_major_p.def_impl(lambda x: x)
_row_major_p.def_abstract_eval(lambda x: x)
mlir.register_lowering(_row_major_p, lambda _, x: [x])
mlir.register_lowering(_row_major_p, _lower_row_major, platform="cpu")
ad.deflinear2(_row_major_p, lambda cotangent, _: [_row_major_p.bind(cotangent)])
batching.defvectorized(_row_major_p)


def row_major(x: Array) -> Array:
    """``x``, laid out on CPU as its axes say. Use it on what enters or leaves a fence.

    Otherwise XLA may move a transposition past the fence, and JAX 0.12 makes it in two passes.
    """
    result: Array = _row_major_p.bind(x)
    return result


def fenced(fn: Callable[..., _Result], *operands: Any) -> _Result:
    """``fn(*operands)``, with the operands and the result each computed once, and never copied.

    Otherwise a function that reads an operand many times recomputes it each time. XLA fuses
    nothing across a branch that it cannot foresee.
    """
    traced = jax.jit(fn)
    result = traced.eval_shape(*operands)

    def never(*operands: Array) -> Any:
        return varying_like(jax.tree.map(lambda y: jnp.zeros(y.shape, y.dtype), result), operands)

    value: _Result = lax.cond(lax.optimization_barrier(np.True_), traced, never, *operands)
    return value


def stored(x: Array) -> Array:
    """``x``, computed once and copied, for where its readers cannot all be fenced together."""
    return fenced(lambda x: x, x)


def once(fn: Callable[..., Array], *operands: Array) -> Array:
    """``fenced`` on CPU, for code that runs on every platform."""
    result: Array = lax.platform_dependent(*operands, cpu=functools.partial(fenced, fn), default=fn)
    return result


def unabsorbed(x: Array) -> Array:
    """A float array that a sum will not compute for itself, one operation at a time."""
    return jnp.where(x != x, jnp.nan, x)


def after(x: Array, other: Array) -> Array:
    """``x``, made once ``other`` is there. XLA runs all as early as it can, and then stores it."""
    if not other.size:
        return x
    first = other[(0,) * other.ndim]
    return jnp.where((first < 0) & (first > 0), 1, x)


def zero_after(x: Array) -> Array:
    return after(jnp.zeros((), x.dtype), x)
