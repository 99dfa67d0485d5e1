"""Running Programs."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxops.core import generator
from jaxops.core.checks import require
from jaxops.core.staging import is_outermost
from jaxops.errors import ArgumentTypeError, JaxopsError, blaming
from jaxops.places import Place, as_place
from jaxops.static.feeding import checked_feed, conforming
from jaxops.static.guards import program_or_default
from jaxops.static.program import Program
from jaxops.static.replay import Replay, replay_of
from jaxops.static.scope import Scope, scope_or_global
from jaxops.static.variable import Variable
from jaxops.tensor import Tensor

_KIND = operator.attrgetter("shape", "dtype", "sharding")
_MOST_RETIRED_BYTES = 2**24


@dataclasses.dataclass
class _Unfed:
    """The inputs that an Executor found in a Scope, when these others were fed."""

    placement: Any
    fed_names: set[str]
    values: list[Any] | None = None
    """In the order of the graph's inputs. Each run puts its feeds in a copy."""
    steady_shapes: list[tuple[int, ...]] | None = None
    """The shapes of feeds with which a run gave state of the kind that it was given."""
    is_light: bool = False
    retired: Any = None
    """Light values that were replaced. Freeing them can wait until the device is busy again."""

    def following(self, replay: Replay, fed: Mapping[str, Any], state: Sequence[Any]) -> Any:
        """The values with this state, or ``None`` if it must be checked and placed again."""
        assert self.values is not None
        self.retired = None
        values = self.values.copy()
        for place, value in zip(replay.state_places, state, strict=True):
            if place is not None and values[place] is not None:
                values[place] = value
        shapes = [fed[name].shape for name in self.fed_names]
        if shapes != self.steady_shapes or replay.graph.is_cut:
            pairs = zip(self.values, values, strict=True)
            if any(old is not new and _KIND(old) != _KIND(new) for old, new in pairs):
                return None
            self.steady_shapes = shapes
            self.is_light = sum(x.nbytes for x in state) <= _MOST_RETIRED_BYTES
        return values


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

    def _unfed(self, replay: Replay, fed: Mapping[str, Any], scope: Scope) -> _Unfed:
        """The other inputs. They are not checked again until the Scope changes."""
        known: _Unfed | None = scope.derived.get(replay)
        is_same = known and known.placement is self._whole and known.fed_names == fed.keys()
        if known is None or known.values is None or not is_same:
            # Entered before the Scope is read, so that another thread's write removes it.
            known = scope.derived[replay] = _Unfed(self._whole, set(fed))
            unfed = (variable for variable in replay.inputs if variable.name not in fed)
            found = {v.name: self._from_scope(v, scope) for v in unfed} | replay.constants()
            known.values = [found.get(name) for name in replay.graph.inputs]
        return known

    def _from_feed(self, variable: Variable, value: Any, must_copy: bool) -> Any:
        if isinstance(value, np.ndarray):
            # A new object, since JAX may remember this one as narrowed to 32 bits.
            value = value.copy() if must_copy else value.view()
            if self._split is None:
                return value
        assert variable.declared is not None
        is_batch = self._split and variable.declared.shape[:1] == (-1,)
        # A last, short batch may not divide evenly. Then every device computes all of it.
        if self._split and is_batch and len(value) % self._split.num_devices == 0:
            return jax.device_put(value, self._split)
        is_placed = getattr(value, "sharding", None) == self._whole
        return value if is_placed else jax.device_put(value, self._whole)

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
        replay, fed = replay_of(block, fetch_list), checked_feed(block.vars, feed)
        # JAX may keep NumPy's memory in a result; that is safe only if we copy all results.
        must_copy = bool(replay.state) or not as_numpy
        unfed = self._unfed(replay, fed, scope)
        inputs = [*(unfed.values or ())]
        for name in fed:
            if (place := replay.places.get(name)) is not None:
                inputs[place] = self._from_feed(block.vars[name], fed[name], must_copy)
        key, count = generator.next_key() if replay.graph.draws else None, replay.fetch_count
        outermost = (as_numpy and count > 0) or is_outermost()  # NumPy takes no tracer
        if self._is_default and jax.default_device.value is None:
            results, checks = replay.graph.run(inputs, key, outermost)
        else:
            with jax.default_device(self._device):
                results, checks = replay.graph.run(inputs, key, outermost)
        del inputs  # all that can be done while the device works is done now
        state = results[count:]
        following = unfed.following(replay, fed, state) if state else None
        if count and as_numpy:
            replay.poller.wait(results[count - 1])
        convert: Any = np.array if as_numpy else self._as_tensor
        fetched = [convert(x) for x in results[:count]]
        for check in checks:
            check.run()
        if state:
            if following is not None:
                unfed.retired, unfed.values = unfed.values if unfed.is_light else None, following
            scope.store(replay.scope_names, state, keeping=None if following is None else replay)
        return fetched
