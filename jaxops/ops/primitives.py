"""Defining JAX primitives, for forms that need their own transpose or are chosen when lowered."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jaxops.core.meshes import is_for_one_device


class Target(NamedTuple):
    """What is known of a program only once it is lowered."""

    is_alone: bool
    """Whether it runs on one device."""
    is_exported: bool


def define(
    name: str,
    native: Callable[..., Array],
    on_cpu: Callable[..., Array] | None = None,
    *,
    result_type: Callable[..., Any] | None = None,
    needs_x64: bool = False,
) -> Primitive:
    """A primitive that computes ``native(*operands, **params)``. It has no derivative rules yet.

    For CPU it is compiled as ``on_cpu(target, *operands, **params)``. No transform sees into that,
    so with ``needs_x64`` it may use 64-bit types while they are off.
    """

    def traced_type(*operands: Any, **params: Any) -> Any:
        return jax.make_jaxpr(functools.partial(native, **params))(*operands).out_avals[0]

    def lower_for_cpu(context: Any, *operands: Any, **params: Any) -> Any:
        assert on_cpu is not None
        is_exported = context.module_context.lowering_parameters.for_export
        form = functools.partial(on_cpu, Target(is_for_one_device(context), is_exported))
        with jax.enable_x64(True) if needs_x64 else contextlib.nullcontext():
            return mlir.lower_fun(form, multiple_results=False)(context, *operands, **params)

    primitive = Primitive(name)
    primitive.def_impl(native)
    primitive.def_abstract_eval(result_type or traced_type)
    mlir.register_lowering(primitive, mlir.lower_fun(native, multiple_results=False))
    if on_cpu is not None:
        mlir.register_lowering(primitive, lower_for_cpu, platform="cpu")
    return primitive


def batch_in_front(primitive: Primitive) -> None:
    """The ``vmap`` rule for one operand, if the parameters count axes from the end."""
    batching.primitive_batchers[primitive] = lambda operands, mapped, **params: (
        primitive.bind(jnp.moveaxis(operands[0], mapped[0], 0), **params),
        0,
    )
