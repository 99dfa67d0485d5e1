"""Functions that act on a Tensor's storage: views of its bytes, and writes that replace it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxops import dtypes
from jaxops.core import publish
from jaxops.core.attributes import freeze
from jaxops.core.checks import as_int, as_ints, require
from jaxops.core.handles import Symbol
from jaxops.core.inplace import require_handle, write_out
from jaxops.core.keywords import accepting
from jaxops.errors import ArgumentTypeError, JaxopsError
from jaxops.ops import creation, manipulation, reinterpret
from jaxops.tensor import Tensor, to_tensor


def _publish_view(pure: Callable[..., Any], *aliases: str, **own_names: str) -> None:
    """Publish an op whose result holds the bytes of ``x`` in order, as a view of ``x``."""

    @publish(pure.__name__, *aliases, method=True)
    @accepting(input="x", **own_names)
    @functools.wraps(pure)
    def sharing(x: Any, *args: Any, **kwargs: Any) -> Any:
        result = pure(x, *args, **kwargs)
        if isinstance(x, Tensor) and isinstance(result, Tensor) and result is not kwargs.get("out"):
            _share_bytes(result, x)
        return result


def _share_bytes(view: Tensor, base: Tensor) -> None:
    if view.size:
        (storage, layout), shape = base.shared_storage(), tuple(view.shape)
        strided = layout.rearranged(lambda x: x.reshape(shape)) if view.dtype == base.dtype else []
        view.join_storage(
            storage, next(filter(None, strided), layout.reinterpreted(shape, view.dtype))
        )


_publish_view(reinterpret.as_complex, "view_as_complex")
_publish_view(reinterpret.as_real, "view_as_real")
_publish_view(reinterpret.view, size="shape_or_dtype", dtype="shape_or_dtype")
_publish_view(reinterpret.view_as)


@publish("as_strided", method=True)
@accepting(input="x", size="shape")
@functools.wraps(reinterpret.as_strided)
def as_strided(
    x: Any, shape: Sequence[int], stride: Sequence[int], offset: int = 0, *args: Any, **kwargs: Any
) -> Any:
    if not isinstance(x, Tensor) or not x.size:
        return reinterpret.as_strided(x, shape, stride, offset, *args, **kwargs)
    storage, layout = x.shared_storage()
    whole = storage.whole(x.dtype)._replace(detached=layout.detached)
    memory = Tensor(storage.read(whole))
    view = reinterpret.as_strided(memory, shape, stride, offset, *args, **kwargs)
    if view.size and view is not kwargs.get("out"):
        start = as_int(freeze(offset, "offset"), "offset") // x.dtype.itemsize
        strides = as_ints(freeze(stride, "stride"), "stride")
        view.join_storage(
            storage, whole._replace(offset=start, shape=tuple(view.shape), strides=strides)
        )
    return view


def _require_replaceable(target: Tensor, value: Tensor, argument: str) -> None:
    """A view of part of a Tensor would have to leave it, and the write would never arrive."""
    storage, _ = target.shared_storage()
    if target.size * target.dtype.itemsize != storage.array.nbytes:
        raise JaxopsError(
            f"{argument} is a view of part of another Tensor, so it must stay "
            f"{target.dtype}{target.shape} and cannot become {value.dtype}{value.shape}"
        )


@publish("cast_", method=True)
@accepting()
def cast_(x: Any, dtype: Any) -> Any:
    """``cast`` in place. With a new dtype, ``x`` no longer shares storage with its views.

    >>> x = jaxops.to_tensor([1.5])
    >>> x.cast_("int32") is x, x.tolist()
    (True, [1])
    """
    require_handle(x, "x")
    result = manipulation.cast(x, dtype)
    if not isinstance(x, Tensor):
        return result
    if result.dtype != x.dtype:
        _require_replaceable(x, result, "x")
        x.become(result)
    return x


def _replace(target: Any, value: Any, argument: str) -> Any:
    """Give ``target`` the values, shape and dtype of ``value``, which nothing else refers to."""
    require_handle(target, argument)
    if isinstance(target, Symbol):
        return write_out(target, value)
    if isinstance(value, Symbol):
        raise ArgumentTypeError(f"{argument} is a Tensor and cannot hold a Variable")
    new = value if isinstance(value, Tensor) else Tensor(value)
    if (new.shape, new.dtype) == (target.shape, target.dtype):
        return write_out(target, new)
    _require_replaceable(target, new, argument)
    if new.size == target.size:  # Tensors that share the storage get the values, in their own form
        target.store(manipulation.cast(new.array, target.dtype).reshape(target.shape))
    target.become(new)
    return target


@publish("assign")
@accepting()
def assign(x: Any, output: Any = None) -> Any:
    """A copy of ``x``, written to ``output`` if given, which takes its shape and dtype.

    A number gives shape ``[1]``. Python floats give float64 when 64-bit types are on.

    >>> output = jaxops.to_tensor([0, 0])
    >>> jaxops.assign(jnp.array([4, 5]), output) is output, output.tolist()
    (True, [4, 5])
    """
    if isinstance(x, int | float | complex | np.generic):
        x = np.array([x]) if isinstance(x, np.generic) else [x]
    if isinstance(x, list | tuple):
        kinds = {type(number) for number in jax.tree.leaves(x)} & {float, complex}
        x = to_tensor(x, dtypes.available(np.result_type(*kinds)) if kinds else None).array
    copy = creation.assign(x)
    return copy if output is None else _replace(output, copy, "output")


@publish("copy_", method=True)
@accepting()
def copy_(x: Any, other: Any, blocking: bool = True, non_blocking: bool = False) -> Any:
    """Give ``x`` the values and the shape of ``other``, in place. It keeps its dtype.

    JAX orders the copy before any later use, so the two hints about blocking change nothing.

    >>> jaxops.to_tensor([0.0, 0.0]).copy_(jnp.array([4, 5])).tolist()
    [4.0, 5.0]
    """
    require_handle(x, "x")
    return _replace(x, manipulation.cast(other, x.dtype), "x")


@publish("set_value", method=True)
@accepting()
def set_value(x: Any, value: Any) -> None:
    """Overwrite ``x`` with an array of the same shape. No gradient flows back to that.

    >>> x = jaxops.to_tensor([0.0, 0.0])
    >>> x.set_value(np.array([4, 5], "float32"))
    >>> x.tolist()
    [4.0, 5.0]
    """
    if not isinstance(x, Tensor) or isinstance(value, Symbol):
        raise ArgumentTypeError("x must be a Tensor and value an array: in a Program, use assign")
    new = lax.stop_gradient(manipulation.cast(value, x.dtype))
    require(x.shape == new.shape, "value", f"have the shape of x, {x.shape}", list(new.shape))
    write_out(x, new)
