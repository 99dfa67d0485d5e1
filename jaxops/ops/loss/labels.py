"""Class ids: checking them, and reading the scores that they name."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxops import dtypes
from jaxops.core.checks import (
    as_axis,
    as_int,
    require,
    require_at_least,
    require_real,
    require_shape,
)
from jaxops.core.indices import in_range, require_in_range
from jaxops.core.staging import concrete
from jaxops.ops.value_checks import (
    refuse_values,
)


def check_ids(label: Any, scores: Any, axis: int = -1, ignore_index: int | None = None) -> None:
    """Raise for a concrete id that names no class of ``scores``. For use in an op's ``check``."""
    shape, ids = getattr(scores, "shape", ()), concrete(label)
    if not shape or ids is None:
        return
    if dtypes.is_float(ids.dtype):
        refuse_values(ids, "label", "hold class ids, which are whole", lambda x: x != x.round())
        ids = ids.astype(dtypes.int64)
    require_in_range(ids, "label", 0, shape[as_axis(axis, len(shape))], ignore_index)


def class_axis(scores: Array, argument: str, axis: int) -> int:
    require_at_least(1, **{argument: scores})
    along = as_axis(axis, scores.ndim)
    has_classes = scores.shape[along] or not all(scores.shape[:along] + scores.shape[along + 1 :])
    require(has_classes, argument, "have at least one class", f"shape {list(scores.shape)}")
    return along


class Targets:
    """One class for each sample of ``scores``. Every array here has a class axis of size 1.

    ``ids`` are safe to gather with, ``counted`` is false where the label is ignored, and ``valid``
    is false where it names no class.
    """

    def __init__(
        self, label: Array, scores: Array, axis: int, ignore_index: int | None = None
    ) -> None:
        require_real(label=label)
        self.axis, self.classes = axis, scores.shape[axis]
        before, after = scores.shape[:axis], scores.shape[axis + 1 :]
        if label.shape != (*before, 1, *after):
            require_shape(label, "label", before + after, "one class id for each sample")
        label = label.reshape(*before, 1, *after)
        ids = label.astype(dtypes.available(dtypes.int64))
        self.counted = jnp.full(ids.shape, True)
        if ignore_index is not None:
            self.counted = ids != as_int(ignore_index, "ignore_index")
        self.ids, self.valid = in_range(jnp.where(self.counted, ids, 0), "label", 0, self.classes)
        if dtypes.is_float(label.dtype):
            self.valid &= label == ids

    def pick(self, scores: Array) -> Array:
        """Each sample's score for its own class."""
        if not scores.size:
            return jnp.zeros(self.ids.shape, scores.dtype)
        return jnp.take_along_axis(scores, self.ids, self.axis, mode="promise_in_bounds")

    def one_hot(self) -> Array:
        trailing = (1,) * (self.ids.ndim - self.axis - 1)
        return self.ids == jnp.arange(self.classes, dtype=self.ids.dtype).reshape(-1, *trailing)

    def weights(self, weight: Array | None, dtype: dtypes.DType) -> Array:
        """The weight of each sample's class, or 0 where it is ignored."""
        require_shape(weight, "weight", [self.classes], "one value for each class")
        if weight is None or not weight.size:
            return self.counted.astype(dtype)
        return jnp.where(self.counted, weight[self.ids], 0)
