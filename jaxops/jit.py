"""``paddle.jit``: compiling, capturing, saving and loading functions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxops.errors import ArgumentTypeError, blaming
from jaxops.static import exporting, saving
from jaxops.static.archive import PathLike
from jaxops.static.capture import StaticFunction
from jaxops.static.model import Model
from jaxops.transforms import jit_with_write_back

__all__ = ["export", "load", "save", "to_static"]


def to_static(
    function: Callable[..., Any] | None = None, input_spec: Sequence[Any] | None = None
) -> Any:
    """Compile a function. It also serves as a decorator, with or without ``input_spec``.

    With ``input_spec`` the function is captured as a Program, which can be saved, and it may use
    only jaxops ops. Without, this is ``jax.jit`` that writes back Tensors changed in place.
    """
    if function is None:
        return functools.partial(to_static, input_spec=input_spec)
    if not callable(function):
        raise ArgumentTypeError(f"to_static: function must be callable, received {function!r:.60}")
    if input_spec is None:
        return jit_with_write_back(function)
    return StaticFunction(function, input_spec)


def _as_model(layer: Any, input_spec: Sequence[Any] | None) -> Model:
    if isinstance(layer, Model):
        if input_spec is not None:
            raise ArgumentTypeError("input_spec must be None for a Model, which has its own")
        return layer
    if isinstance(layer, StaticFunction) and input_spec is None:
        return layer.model
    if input_spec is None or not callable(layer):
        raise ArgumentTypeError(
            f"expected a Model, or a function with its input_spec, received {layer!r:.60}"
        )
    return StaticFunction(getattr(layer, "uncompiled", layer), input_spec).model


def save(layer: Any, path: PathLike, input_spec: Sequence[Any] | None = None) -> None:
    """Write a Model, or a function with its ``input_spec``, to the one file ``path.jaxops``."""
    with blaming("jit.save", outermost=False):
        saving.save_model(_as_model(layer, input_spec), path)


def load(path: PathLike) -> Model:
    """The Model that ``save`` or ``paddle.jit.save`` wrote at this prefix."""
    with blaming("jit.load"):
        return saving.load_model(path)


def export(
    layer: Any, input_spec: Sequence[Any] | None = None, *, platforms: Sequence[str] | None = None
) -> jax.export.Exported:
    """The model and its weights as StableHLO, with a symbol for each size that is ``None``.

    Sizes that are ``None`` at the same axis of different inputs share one symbol only if it is the
    first axis, the batch.
    """
    with blaming("jit.export", outermost=False):
        return exporting.export(_as_model(layer, input_spec), platforms)
