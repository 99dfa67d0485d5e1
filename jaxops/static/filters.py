"""Convolution weights, kept in the order in which XLA's CPU kernel reads them.

Otherwise XLA transposes them on every call, which is half of ResNet-18's time for one image.
"""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops.core.staging import is_outermost
from jaxops.static.graph import ByTap, Graph
from jaxops.static.operation import Use

_LEAST_SIZE = 2**15


@jax.jit
def _by_tap(weights: dict[str, Array]) -> dict[str, ByTap]:
    return {name: ByTap(jnp.moveaxis(w, (1, 0), (-2, -1))) for name, w in weights.items()}


def _gains(w: Any) -> bool:
    if not isinstance(w, Array) or w.size < _LEAST_SIZE or math.prod(w.shape[2:]) == 1:
        return False
    return [device.platform for device in w.devices()] == ["cpu"]


class Filters:
    """Holds one transposed copy of the weights, for as long as calls pass the very same arrays."""

    def __init__(self, graph: Graph) -> None:
        weights = [
            step.arguments["weight"]
            for step in graph.steps
            if step.op.path.endswith((".conv1d", ".conv2d", ".conv3d"))
            and np.array_equal(step.arguments.get("groups", 1), 1)
        ]
        names = {w.name for w in weights if isinstance(w, Use)}
        self._names = sorted(names.intersection(graph.inputs).difference(graph.results))
        self._last: tuple[dict[str, Array], dict[str, ByTap]] = ({}, {})

    def stand_ins(self, values: Mapping[str, Any]) -> Mapping[str, ByTap]:
        """What to run the graph on in place of some of these values."""
        if not self._names or not is_outermost():
            return {}
        weights = {name: values[name] for name in self._names if _gains(values[name])}
        known, made = self._last
        if weights.keys() != known.keys() or any(known[n] is not w for n, w in weights.items()):
            made = _by_tap(weights)
            self._last = weights, made
        return made
