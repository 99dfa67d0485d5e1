"""A Program together with its weights."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxops.errors import ArgumentTypeError, JaxopsError
from jaxops.static.program import Program


class Model:
    """``model(x)`` runs a Program at any size; ``model.apply(params, x)`` is its pure form.

    ``params`` holds the weights that training changes, by name, and may be replaced. ``buffers``
    holds the rest, such as batch norm's statistics. ``inputs`` and ``outputs`` are pytrees of the
    Program's Variables.
    """

    def __init__(
        self, program: Program, inputs: Any, outputs: Any, values: Mapping[str, Any]
    ) -> None:
        self.program, self._function = program, program.to_function(inputs, outputs)
        self.inputs, self.outputs = self._function.inputs, self._function.outputs
        self.params: dict[str, Any] = {}
        self.buffers: dict[str, Any] = {}
        for variable in self._function.persistables:
            name, value = variable.name, values.get(variable.name)
            if value is None:
                raise JaxopsError(f"variable {name!r} has no value: run the startup Program")
            if isinstance(value, np.ndarray) and value.dtype.itemsize < 8:
                value = jax.device_put(value)
            (self.params if variable.trainable else self.buffers)[name] = value

    def apply(self, params: Mapping[str, Any], *inputs: Any, key: Any = None) -> Any:
        """The outputs for these weights. ``key`` serves random ops."""
        if not isinstance(params, Mapping):
            raise ArgumentTypeError(
                f"params must be a dict like model.params, received {type(params).__name__}"
            )
        if unknown := params.keys() - self.params.keys() - self.buffers.keys():
            raise JaxopsError(f"params holds {sorted(unknown)}, which the model does not have")
        return self._function({**self.buffers, **params}, *inputs, key=key)

    def __call__(self, *inputs: Any, key: Any = None) -> Any:
        return self.apply(self.params, *inputs, key=key)

    def __repr__(self) -> str:
        count = sum(value.size for value in self.params.values())
        return f"Model({self.inputs} -> {self.outputs}, {count:,} trainable weights)"
