"""A linear map whose transpose is written by hand, and that still works under every transform.

JAX would transpose a gather into a slow scatter, and cannot transpose a ``while_loop`` at all.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters import ad, batching

from jaxops import dtypes
from jaxops.core.meshes import varying_like
from jaxops.ops.primitives import define

Map: TypeAlias = Callable[..., Array]


def linear_map(forward: Map, backward: Map, x: Array, *fixed: Array) -> Array:
    """``forward(x, *fixed)``, whose transpose in ``x`` is ``backward(y, *fixed)``.

    JAX finds the derivatives in ``fixed`` itself. Neither function may close over a traced value.
    """
    result: Array = _linear_p.bind(*varying_like([x, *fixed]), forward=forward, backward=backward)
    return result


def _run(*operands: Array, forward: Map, backward: Map) -> Array:
    return forward(*operands)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], **maps: Map) -> tuple[Array, Array]:
    moves = {
        i: tangent
        for i, tangent in enumerate(tangents)
        if type(tangent) is not ad.Zero and dtypes.is_inexact(primals[i].dtype)
    }

    def moved(values: dict[int, Array]) -> Array:
        return _run(*(values.get(i, primal) for i, primal in enumerate(primals)), **maps)

    y = _linear_p.bind(*primals, **maps)
    terms = [_linear_p.bind(moves.pop(0), *primals[1:], **maps)] if 0 in moves else []
    if moves:
        terms.append(jax.jvp(moved, [{i: primals[i] for i in moves}], [moves])[1])
    return y, functools.reduce(jnp.add, terms) if terms else jnp.zeros_like(y)


def _transpose(cotangent: Any, _: Any, *fixed: Array, forward: Map, backward: Map) -> list[Any]:
    gradient = linear_map(backward, forward, ad.instantiate_zeros(cotangent), *fixed)
    return [gradient, *(None for _ in fixed)]


def _batch(
    operands: Sequence[Array], axes: Sequence[int | None], *, forward: Map, backward: Map
) -> tuple[Array, int]:
    pairs = list(zip(operands, axes, strict=True))
    count = next(x.shape[axis] for x, axis in pairs if axis is not None)
    stacked = (batching.bdim_at_front(x, axis, count) for x, axis in pairs)
    return linear_map(jax.vmap(forward), jax.vmap(backward), *stacked), 0


_linear_p = define("jaxops_linear_map", _run)
ad.primitive_jvps[_linear_p] = _jvp
ad.primitive_transposes[_linear_p] = _transpose
batching.primitive_batchers[_linear_p] = _batch
