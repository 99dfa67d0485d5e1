"""JAX's transforms, adapted to Tensors."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxops.errors import JaxopsError
from jaxops.tensor import Tensor

Function = Callable[..., Any]


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)


def _with_plain_loss(fn: Function, has_aux: bool) -> Function:
    @functools.wraps(fn)
    def plain(*args: Any, **kwargs: Any) -> Any:
        result = fn(*args, **kwargs)
        loss, *aux = result if has_aux else (result,)
        loss = loss.array if isinstance(loss, Tensor) else loss
        return (loss, *aux) if has_aux else loss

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
    return [leaf for leaf in jax.tree.leaves(tree, is_leaf=_is_tensor) if _is_tensor(leaf)]


def jit_with_write_back(fn: Function) -> Function:
    """``jax.jit`` that also writes back the Tensor arguments that ``fn`` changes in place."""

    @jax.jit
    def compiled(*args: Any, **kwargs: Any) -> tuple[Any, dict[int, jax.Array]]:
        tensors = _tensors((args, kwargs))
        before = [tensor.array for tensor in tensors]
        result = fn(*args, **kwargs)
        return result, {i: t.array for i, t in enumerate(tensors) if t.array is not before[i]}

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        result, changed = compiled(*args, **kwargs)
        tensors = _tensors((args, kwargs)) if changed else []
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
