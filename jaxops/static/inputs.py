"""The inputs of a Replay that an Executor has checked, kept so that the next run need not."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxops.static.replay import Replay

_KIND = operator.attrgetter("shape", "dtype", "sharding")
_MOST_RETIRED_BYTES = 2**24


def handed_over(x: np.ndarray, must_copy: bool) -> np.ndarray:
    """A wide array gets a new object, since JAX may remember this one as narrowed to 32 bits."""
    return x.copy() if must_copy else x if x.itemsize < 8 else x.view()


class Inputs:
    """What was found in a Scope and placed, when these other names were fed."""

    def __init__(self, placement: Any, fed: Mapping[str, Any]) -> None:
        self.placement, self.fed_names = placement, set(fed)
        self.values: list[Any] | None = None
        """In the order of the graph's inputs. Each run puts its feeds in a copy."""
        self.last_feeds: dict[str, tuple[int | None, tuple[int, ...], Any]] | None = None
        """The place, shape and dtype of each, if NumPy arrays like them need no placing."""
        self._steady_shapes: list[tuple[int, ...]] | None = None
        """The shapes of feeds with which a run gave state of the kind that it was given."""
        self._is_light = False
        self._retired: Any = None
        """Light values that were replaced. Freeing them can wait until the device is busy again."""

    def refed(self, feed: Any, must_copy: bool) -> list[Any] | None:
        """All the inputs, if ``feed`` is like the last one."""
        last, values = self.last_feeds, self.values
        if type(feed) is not dict or last is None or values is None or len(feed) != len(last):
            return None
        values = values.copy()
        for name, (place, shape, dtype) in last.items():
            x = feed.get(name)
            if type(x) is not np.ndarray or x.dtype is not dtype or x.shape != shape:
                return None
            if place is not None:
                values[place] = handed_over(x, must_copy)
        return values

    def following(
        self, replay: Replay, fed: Mapping[str, Any], state: Sequence[Any]
    ) -> list[Any] | None:
        """The values with this state, or ``None`` if it must be checked and placed again."""
        assert self.values is not None
        self._retired = None
        values = self.values.copy()
        for place, value in zip(replay.state_places, state, strict=True):
            if place is not None and values[place] is not None:
                values[place] = value
        shapes = [fed[name].shape for name in self.fed_names]
        if shapes != self._steady_shapes or replay.graph.is_cut:
            pairs = zip(self.values, values, strict=True)
            if any(old is not new and _KIND(old) != _KIND(new) for old, new in pairs):
                return None
            self._steady_shapes = shapes
            self._is_light = sum(x.nbytes for x in state) <= _MOST_RETIRED_BYTES
        return values

    def advance(self, values: list[Any]) -> None:
        self._retired, self.values = self.values if self._is_light else None, values
