"""Derivative rules for elementwise functions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

Elementwise: TypeAlias = Callable[..., Array]


def with_partials(*partials: Elementwise) -> Callable[[Elementwise], Elementwise]:
    """Give a function its derivative in each operand, as ``partial(result, *operands)``.

    The partial of a constant operand is never evaluated. With ``defjvps`` it would be multiplied
    by zero, which turns the whole tangent into NaN wherever that partial is not finite.
    """

    def decorate(fn: Elementwise) -> Elementwise:
        wrapped = jax.custom_jvp(fn)

        def rule(operands: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
            result = wrapped(*operands)
            terms = [
                tangent * partial(result, *operands)
                for tangent, partial in zip(tangents, partials, strict=True)
                if not isinstance(tangent, SymbolicZero)
            ]
            total = functools.reduce(jnp.add, terms) if terms else jnp.zeros_like(result)
            return result, jnp.broadcast_to(total, result.shape)

        wrapped.defjvp(rule, symbolic_zeros=True)
        return wrapped

    return decorate


def slope(fn: Elementwise, position: int) -> Elementwise:
    """The partial derivative of ``fn`` in one operand, for operands of one shape."""

    def partial(*operands: Array) -> Array:
        def varied(x: Array) -> Array:
            return fn(*operands[:position], x, *operands[position + 1 :])

        return jax.jvp(varied, [operands[position]], [jnp.ones_like(operands[position])])[1]

    return partial


def reversible(fn: Elementwise) -> Elementwise:
    """``fn`` with reverse mode to any order, though it loops in a way that allows only forward."""

    def call(*operands: Array) -> Array:
        def partial(position: int, _: Array, *operands: Array) -> Array:
            return reversible(slope(fn, position))(*operands)

        partials = [functools.partial(partial, i) for i in range(len(operands))]
        return with_partials(*partials)(fn)(*operands)

    return call
