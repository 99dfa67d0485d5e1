"""JAX's transforms, adapted to Tensors."""

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import jax

from jaxops.core.handles import is_box, unboxed
from jaxops.errors import JaxopsError
from jaxops.tensor import Tensor, watching_reads

Function = Callable[..., Any]


def _with_plain_loss(fn: Function, has_aux: bool) -> Function:
    @functools.wraps(fn)
    def plain(*args: Any, **kwargs: Any) -> Any:
        result = fn(*args, **kwargs)
        loss, *aux = result if has_aux else (result,)
        return (unboxed(loss), *aux) if has_aux else unboxed(loss)

    return plain


def grad(fn: Function, argnums: Any = 0, has_aux: bool = False, **options: Any) -> Function:
    """``jax.grad`` for a function whose loss may be a Tensor."""
    return jax.grad(_with_plain_loss(fn, has_aux), argnums, has_aux, **options)


def value_and_grad(
    fn: Function, argnums: Any = 0, has_aux: bool = False, **options: Any
) -> Function:
    """``jax.value_and_grad`` for a function whose loss may be a Tensor."""
    return jax.value_and_grad(_with_plain_loss(fn, has_aux), argnums, has_aux, **options)


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in jax.tree.leaves(tree, is_leaf=is_box) if is_box(leaf)]


def jit_with_write_back(fn: Function) -> Function:
    """``jax.jit`` that also writes back the Tensor arguments that ``fn`` changes in place.

    A Tensor that ``fn`` reads from outside is compiled in until it changes, and then passed in.
    """
    compiled_in: dict[int, tuple[weakref.ref[Tensor], jax.Array]] = {}
    passed_in: list[Tensor] = []

    @jax.jit
    def compiled(
        outside: list[jax.Array], args: Any, kwargs: Any
    ) -> tuple[Any, dict[int, jax.Array]]:
        tensors = _tensors((args, kwargs, passed_in[: len(outside)]))
        with contextlib.ExitStack() as stack:
            for tensor, array in zip(passed_in, outside, strict=False):
                stack.enter_context(tensor.standing_for(array))
            before = [tensor.array for tensor in tensors]
            read = stack.enter_context(watching_reads())
            result = jax.tree.map(lambda x: x, fn(*args, **kwargs))  # reads those that it returns
            for key, tensor in list(read.items()):
                if not isinstance(array := tensor.array, jax.core.Tracer):
                    compiled_in[key] = weakref.ref(tensor), array
            return result, {i: t.array for i, t in enumerate(tensors) if t.array is not before[i]}

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        for key, (reference, array) in list(compiled_in.items()):
            if (tensor := reference()) is None or tensor.array is not array:
                del compiled_in[key]
                passed_in.extend([] if tensor is None else [tensor])
        result, changed = compiled([tensor.array for tensor in passed_in], args, kwargs)
        tensors = _tensors((args, kwargs, passed_in)) if changed else []
        for i in changed:
            if sum(tensors[i].may_share_storage(other) for other in tensors) > 1:
                raise JaxopsError(
                    "to_static: an argument that is changed in place shares storage with another "
                    "argument, which would not see the change: clone one of them"
                )
        for i, array in changed.items():
            tensor = tensors[i]
            if (tensor.shape, tensor.dtype) == (array.shape, array.dtype):
                tensor.store(array)
            else:
                tensor.become(Tensor(array))
        return result

    vars(call)["uncompiled"] = fn
    return call
