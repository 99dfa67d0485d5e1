"""Running Programs."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxops.core import generator
from jaxops.core.checks import require
from jaxops.core.staging import is_outermost
from jaxops.errors import ArgumentTypeError, JaxopsError, blaming
from jaxops.places import Place, as_place
from jaxops.static.block import Block
from jaxops.static.feeding import checked_feed, conforming
from jaxops.static.guards import program_or_default
from jaxops.static.inputs import Inputs, handed_over
from jaxops.static.program import Program
from jaxops.static.replay import Replay, replay_of
from jaxops.static.scope import Scope, scope_or_global
from jaxops.static.variable import Variable
from jaxops.tensor import Tensor


def _refuse_missing(variable: Variable) -> None:
    if variable.persistable:
        fix = "feed it, set it in the Scope or run the startup Program"
    else:
        fix = "add it to feed" if variable.declared else "no op writes it"
    raise JaxopsError(f"variable {variable.name!r} is needed but has no value: {fix}")


class Executor:
    """Runs Programs, compiling once for each set of fetches and input shapes.

    With a ``mesh`` it runs them data-parallel, with the same results: each feed whose first size is
    ``None`` is split over all the devices, and the rest is copied to each.
    """

    def __init__(self, place: Place | str | None = None, *, mesh: Mesh | None = None) -> None:
        with blaming("Executor"):
            self.place = as_place(place)
            self._device = self.place.device
            self._whole: Any = jax.sharding.make_single_device_sharding(self._device)
            self._split: NamedSharding | None = None
            if mesh is not None:
                if not isinstance(mesh, Mesh):
                    raise ArgumentTypeError(f"mesh must be a jax Mesh, received {mesh!r:.60}")
                require(place is None, "place", "be None when there is a mesh", place)
                flat = Mesh(mesh.devices.ravel(), ("batch",), (AxisType.Auto,))
                self._device = mesh.local_devices[0]
                self._whole = NamedSharding(flat, PartitionSpec())
                self._split = NamedSharding(flat, PartitionSpec("batch"))
            self._is_default = self._device == jax.local_devices()[0]

    def _as_tensor(self, x: Any) -> Tensor:
        return Tensor(x if isinstance(x, jax.Array) else jax.device_put(x, self._device))

    def _from_scope(self, variable: Variable, scope: Scope) -> Any:
        value: Any = scope.value(variable.scope_name) if variable.persistable else None
        if value is None:
            _refuse_missing(variable)
        spec = variable.declared
        if spec and (value.shape != spec.shape or value.dtype != spec.dtype):
            value = conforming(value, spec, f"scope variable {variable.name!r}")
        return value if value.sharding == self._whole else jax.device_put(value, self._whole)

    def _unfed(self, replay: Replay, fed: Mapping[str, Any], scope: Scope) -> Inputs:
        """The other inputs. They are not checked again until the Scope changes."""
        known: Inputs | None = scope.derived.get(replay)
        is_same = known and known.placement is self._whole and known.fed_names == fed.keys()
        if known is None or known.values is None or not is_same:
            # Entered before the Scope is read, so that another thread's write removes it.
            known = scope.derived[replay] = Inputs(self._whole, fed)
            unfed = (variable for variable in replay.inputs if variable.name not in fed)
            found = {v.name: self._from_scope(v, scope) for v in unfed} | replay.constants()
            known.values = [found.get(name) for name in replay.graph.inputs]
        return known

    def _from_feed(self, variable: Variable, value: Any, must_copy: bool) -> Any:
        if isinstance(value, np.ndarray):
            value = handed_over(value, must_copy)
            if self._split is None:
                return value
        assert variable.declared is not None
        is_batch = self._split and variable.declared.shape[:1] == (-1,)
        # A last, short batch may not divide evenly. Then every device computes all of it.
        if self._split and is_batch and len(value) % self._split.num_devices == 0:
            return jax.device_put(value, self._split)
        is_placed = getattr(value, "sharding", None) == self._whole
        return value if is_placed else jax.device_put(value, self._whole)

    def _with_feed(
        self, known: Inputs, replay: Replay, block: Block, fed: Mapping[str, Any], must_copy: bool
    ) -> list[Any]:
        inputs, places = [*(known.values or ())], replay.places
        for name in fed.keys() & places.keys():
            inputs[places[name]] = self._from_feed(block.vars[name], fed[name], must_copy)
        if self._split is None:
            known.last_feeds = {
                name: (places.get(name), x.shape, x.dtype) for name, x in fed.items()
            }
        return inputs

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
        try:
            with jax.enable_x64(True):
                return self._run(program, feed, fetch_list, scope, return_numpy)
        except JaxopsError as error:
            error.op = error.op or "Executor.run"  # as `blaming` does, at no cost to a good run
            raise

    def _run(self, program: Any, feed: Any, fetch_list: Any, scope: Any, as_numpy: bool) -> Any:
        """This runs with cold caches, where each Python call costs about a microsecond."""
        block, scope = program_or_default(program).global_block(), scope_or_global(scope)
        replay = replay_of(block, fetch_list)
        # JAX may keep NumPy's memory in a result; that is safe only if we copy all results.
        must_copy = bool(replay.state) or not as_numpy
        known = scope.derived.get(replay)
        inputs = known.refed(feed, must_copy) if known and known.placement is self._whole else None
        if known is None or inputs is None:
            feed = checked_feed(block.vars, feed)
            known = self._unfed(replay, feed, scope)
            inputs = self._with_feed(known, replay, block, feed, must_copy)
        key, count = generator.next_key() if replay.graph.draws else None, replay.fetch_count
        outermost = (as_numpy and count > 0) or is_outermost()  # NumPy takes no tracer
        if self._is_default and jax.default_device.value is None:
            results, checks = replay.graph.run(inputs, key, outermost)
        else:
            with jax.default_device(self._device):
                results, checks = replay.graph.run(inputs, key, outermost)
        del inputs  # all that can be done while the device works is done now
        state = results[count:]
        following = known.following(replay, feed, state) if state else None
        if count and as_numpy:
            replay.poller.wait(results[count - 1])
        convert: Any = np.array if as_numpy else self._as_tensor
        fetched = [convert(x) for x in results[:count]]
        for check in checks:
            check.run()
        if state:
            if following is not None:
                known.advance(following)
            scope.store(replay.scope_names, state, keeping=None if following is None else replay)
        return fetched
