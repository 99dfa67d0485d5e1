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
        self.draws = self._function.draws
        self.block = program.global_block().copy(program.global_block().ops)
        """The ops as they were when the model was made, which are those that it runs."""
        self._names = {variable.name for variable in self._function.persistables}
        self.params: dict[str, Any] = {}
        self.buffers: dict[str, Any] = {}
        for variable in self._function.persistables:
            name, value = variable.name, values.get(variable.name)
            if value is None:
                raise JaxopsError(f"variable {name!r} has no value: run the startup Program")
            if isinstance(value, np.ndarray) and value.dtype.itemsize < 8:
                value = jax.device_put(value)
            (self.params if variable.trainable else self.buffers)[name] = value

    def weights(self, params: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The buffers and the parameters together."""
        params = self.params if params is None else params
        if not isinstance(params, Mapping):
            raise ArgumentTypeError(
                f"params must be a dict like model.params, received {type(params).__name__}"
            )
        weights = {**self.buffers, **params}
        if weights.keys() != self._names:
            different = sorted(self._names.symmetric_difference(weights), key=str)
            raise JaxopsError(f"params must hold the model's names, but differs in {different}")
        return weights

    def apply(self, params: Mapping[str, Any], *inputs: Any, key: Any = None) -> Any:
        """The outputs for these parameters. ``key`` serves random ops."""
        return self._function(self.weights(params), *inputs, key=key)

    def __call__(self, *inputs: Any, key: Any = None) -> Any:
        return self.apply(self.params, *inputs, key=key)

    def __repr__(self) -> str:
        count = sum(value.size for value in self.params.values())
        return f"Model({self.inputs} -> {self.outputs}, {count:,} trainable weights)"
