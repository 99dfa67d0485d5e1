"""Capturing a function as a Program."""

import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxops import dtypes
from jaxops.core import autocast
from jaxops.core.handles import Box, is_box
from jaxops.dtypes import DTypeLike
from jaxops.errors import ArgumentTypeError, blaming
from jaxops.static.block import as_spec
from jaxops.static.guards import program_guard
from jaxops.static.model import Model
from jaxops.static.program import Program
from jaxops.static.variable import Variable


class InputSpec:
    """The shape and dtype of an input. ``None`` or -1 is any size."""

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DTypeLike = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        with blaming("InputSpec"):
            spec = as_spec(shape, dtype)
        self.shape, self.dtype = spec.shape, spec.dtype
        self.name, self.stop_gradient = name, stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> "InputSpec":
        """With the shape and dtype of an array or Tensor."""
        if not isinstance(tensor, Box | jax.Array | np.ndarray):
            raise ArgumentTypeError(f"expected an InputSpec or an array, received {tensor!r:.60}")
        return cls(tensor.shape, tensor.dtype, name)

    from_numpy = from_tensor

    def __repr__(self) -> str:
        return f"InputSpec({list(self.shape)}, {self.dtype.name!r}, {self.name!r})"


def capture(fn: Callable[..., Any], input_spec: Sequence[Any]) -> Model:
    """Record ``fn`` once. The Tensors that it reads from outside become the model's weights."""
    program, startup = Program(), Program()
    block = program.global_block()

    def declare(given: Any) -> Variable:
        spec = given if isinstance(given, InputSpec) else InputSpec.from_tensor(given)
        variable = block.create_var(spec.name or block.fresh_name("x"), spec.shape, spec.dtype)
        variable.is_shared, variable.stop_gradient = True, spec.stop_gradient
        return variable

    def passed(variable: Variable) -> Variable:
        return variable.detach() if variable.stop_gradient else variable

    block.is_capturing = True
    # The first call may come under a transform or auto_cast, which must not be captured with it.
    with jax.core.eval_context(), autocast.applying(None), program_guard(program, startup):
        inputs = jax.tree.map(declare, list(input_spec), is_leaf=is_box)
        outputs = jax.tree.map(block.as_variable, fn(*jax.tree.map(passed, inputs)), is_leaf=is_box)
    block.is_capturing = False
    met = [(weakref.ref(box), box.array, variable) for box, variable in block.tensors.items()]
    block.tensors.clear()
    values = {}
    for reference, array, variable in met:
        # The model keeps the Tensor itself, to see later writes. One that is gone was fn's own.
        tensor = reference()
        values[variable.name] = array if tensor is None else tensor
        variable.trainable = tensor is not None and dtypes.is_inexact(array.dtype)
    return Model(program, inputs, outputs, values)


class StaticFunction:
    """A function that runs as a Program, which is captured when it is first needed."""

    def __init__(self, fn: Callable[..., Any], input_spec: Sequence[Any]) -> None:
        if not isinstance(input_spec, list | tuple):
            raise ArgumentTypeError(f"input_spec must be a list, received {input_spec!r:.60}")
        functools.update_wrapper(self, fn, updated=())
        self.uncompiled, self.input_spec = fn, input_spec

    @functools.cached_property
    def model(self) -> Model:
        with blaming("to_static", outermost=False):
            return capture(self.uncompiled, self.input_spec)

    @property
    def program(self) -> Program:
        return self.model.program

    @property
    def params(self) -> dict[str, Any]:
        return self.model.params

    @params.setter
    def params(self, params: dict[str, Any]) -> None:
        self.model.params = params

    def apply(self, params: Any, *inputs: Any, key: Any = None) -> Any:
        return self.model.apply(params, *inputs, key=key)

    def __call__(self, *inputs: Any, key: Any = None, **named: Any) -> Any:
        if named:
            bound = inspect.signature(self.uncompiled).bind(*inputs, **named)
            if bound.kwargs:
                raise ArgumentTypeError(
                    f"to_static: {sorted(bound.kwargs)} cannot be passed, since the function was "
                    "captured with input_spec alone: fix them first with functools.partial"
                )
            inputs = bound.args
        return self.model(*inputs, key=key)
