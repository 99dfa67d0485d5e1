"""PyTorch's names for parameters, which Paddle 3.3 accepts beside its own."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from jaxops.core.definition import Op
from jaxops.errors import ArgumentTypeError, blaming

_F = TypeVar("_F", bound=Callable[..., Any])

# For each name, the parameters that it can stand for. The first that an op has is meant.
_TORCH_NAMES = {
    "input": ("x", "arr", "values"), "tensors": ("x",), "A": ("x",), "x1": ("x",),
    "elements": ("x",), "other": ("y",), "exponent": ("y",), "B": ("y",), "x2": ("y",),
    "vec2": ("y",), "mat2": ("y",), "test_elements": ("test_x",), "target": ("label",),
    "dim": ("axis", "axes"), "dims": ("repeat_times", "axis", "perm"), "dimension": ("axis",),
    "dim1": ("axis1",), "dim2": ("axis2",), "start_dim": ("start_axis",), "end_dim": ("stop_axis",),
    "size": ("shape",), "sizes": ("shape",), "n": ("num_rows",), "m": ("num_columns",),
    "end": ("stop",), "steps": ("num",), "eps": ("epsilon",), "ord": ("p",),
    "lambd": ("threshold", "lam"), "boundaries": ("sorted_sequence",),
    "output_size": ("output_sizes",), "kernel_size": ("kernel_sizes",), "stride": ("strides",),
    "from": ("min",), "to": ("max",), "tensor": ("y",), "return_indices": ("return_mask",),
    "values": ("value",), "source": ("value",), "padding": ("paddings",),
    "dilation": ("dilations",),
    **dict.fromkeys(["indices_or_sections", "indices", "sections"], ("num_or_indices",)),
}  # fmt: skip


def own_name(op: Op, keyword: str) -> str:
    """The parameter of ``op`` that a keyword means."""
    if keyword in op.parameters or not op.torch_names:
        return keyword
    return next((n for n in _TORCH_NAMES.get(keyword, ()) if n in op.parameters), keyword)


def accepting(**own_names: str) -> Callable[[_F], _F]:
    """For a plain function: ``input="x"`` lets callers pass ``x`` as ``input``. Errors name it."""

    def decorate(function: _F) -> _F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with blaming(function.__name__):
                renamed = {own_names.get(word, word): value for word, value in kwargs.items()}
                if len(renamed) < len(kwargs):
                    raise ArgumentTypeError(
                        f"one argument is given under two names in {list(kwargs)}"
                    )
                return function(*args, **renamed)

        return cast(_F, call)

    return decorate
