"""Models as StableHLO."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax

from jaxops import dtypes
from jaxops.errors import JaxopsError
from jaxops.static.model import Model
from jaxops.static.variable import Variable


def export(model: Model, platforms: Sequence[str] | None) -> jax.export.Exported:
    scope, numbers = jax.export.SymbolicScope(), itertools.count()

    def symbolic(variable: Variable) -> Any:
        assert variable.declared is not None
        sizes = (
            str(n) if n >= 0 else f"size{next(numbers)}" if axis else "batch"
            for axis, n in enumerate(variable.declared.shape)
        )
        shape = jax.export.symbolic_shape(",".join(sizes), scope=scope)
        return jax.ShapeDtypeStruct(shape, dtypes.available(variable.declared.dtype))

    if model.draws:
        raise JaxopsError("the model draws random numbers: export it with training=False")
    exporter = jax.export.export(jax.jit(lambda *inputs: model(*inputs)), platforms=platforms)
    return exporter(*jax.tree.map(symbolic, model.inputs))
