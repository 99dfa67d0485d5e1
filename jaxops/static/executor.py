"""Running Programs."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxops.core import generator
from jaxops.errors import ArgumentTypeError, JaxopsError, blaming
from jaxops.places import Place, as_place
from jaxops.static.feeding import checked_feed, conforming
from jaxops.static.guards import default_main_program
from jaxops.static.program import Program
from jaxops.static.scope import Scope, global_scope, require_scope
from jaxops.static.variable import Variable
from jaxops.tensor import Tensor


def _from_scope(variable: Variable, scope: Scope) -> Any:
    value = scope.value(variable.name) if variable.persistable else None
    if value is not None:
        label = f"scope variable {variable.name!r}"
        return conforming(value, variable.declared, label) if variable.declared else value
    if variable.persistable:
        fix = "feed it, set it in the Scope or run the startup Program"
    else:
        fix = "add it to feed" if variable.declared else "no op writes it"
    raise JaxopsError(f"variable {variable.name!r} is needed but has no value: {fix}")


class Executor:
    """Runs Programs on one place, compiling once for each set of fetches and input shapes."""

    def __init__(self, place: Place | str | None = None) -> None:
        with blaming("Executor"):
            self.place = as_place(place)
            self._device = self.place.device

    def run(
        self,
        program: Program | None = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Any = None,
        *,
        scope: Scope | None = None,
        return_numpy: bool = True,
    ) -> list[Any]:
        """Compute ``fetch_list``, Variables or their names, as NumPy arrays or else Tensors.

        Only the ops that they need are run, and those that write persistable Variables. Those are
        stored in ``scope`` once the whole run has succeeded.
        """
        with blaming("Executor.run", outermost=False), jax.enable_x64(True):
            program = default_main_program() if program is None else program
            if not isinstance(program, Program):
                raise ArgumentTypeError(f"program must be a Program, received {program!r:.60}")
            scope = global_scope() if scope is None else require_scope(scope)
            block = program.global_block()
            replay, fed = block.replay(fetch_list), checked_feed(block.vars, feed)
            # JAX may keep NumPy's memory in a result; that is safe only if we copy all results.
            must_copy = bool(replay.state) or not return_numpy
            inputs = []
            for name in replay.inputs:
                value = fed[name] if name in fed else _from_scope(block.vars[name], scope)
                if not isinstance(value, np.ndarray):
                    value = (
                        value
                        if value.device == self._device
                        else jax.device_put(value, self._device)
                    )
                else:  # a new object, since JAX may remember this one as narrowed to 32 bits
                    value = value.copy() if must_copy else value.view()
                inputs.append(value)
            key = generator.next_key() if replay.draws else None
            with jax.default_device(self._device):
                fetched, state, checks = replay.compiled(inputs, replay.constants, key)
            checks.run()
        results = [np.array(x) if return_numpy else Tensor(x) for x in fetched]
        for name, value in zip(replay.state, state, strict=True):
            scope.var(name).array = value
        return results
