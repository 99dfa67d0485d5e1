"""A call whose arrays can be swapped for others while its attributes stay."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np


def is_array(x: Any) -> bool:
    return isinstance(x, jax.Array | np.ndarray)


class Call:
    """``fn(*args, **kwargs)`` as a function of the arrays among its arguments."""

    def __init__(
        self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.fn = fn
        self._arguments = {"args": dict(enumerate(args)), "kwargs": dict(kwargs)}
        found = [pair for pair in jax.tree.leaves_with_path(self._arguments) if is_array(pair[1])]
        self.arrays: list[Any] = [x for _, x in found]
        self.owners: list[int | str] = [path[1].key for path, _ in found]
        """For each array, the position or keyword of the argument that holds it."""
        self.names = [
            jax.tree_util.keystr(path).replace("['args']", "args").replace("['kwargs']", "kwargs")
            for path, _ in found
        ]

    def arguments(self, arrays: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        remaining = iter(arrays)
        filled = jax.tree.map(lambda x: next(remaining) if is_array(x) else x, self._arguments)
        return list(filled["args"].values()), filled["kwargs"]

    def __call__(self, *arrays: Any) -> Any:
        args, kwargs = self.arguments(arrays)
        return self.fn(*args, **kwargs)
