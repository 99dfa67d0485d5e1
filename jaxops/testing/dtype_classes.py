"""One ``OpTest`` class for each dtype that an op supports."""

import inspect
import unittest
from collections.abc import MutableMapping
from typing import Any

import numpy as np

from jaxops import dtypes
from jaxops.places import Place, as_place
from jaxops.static.op_types import op_type as find_op_type


class OpTestWrapper:
    """Holds test classes, nested in it, that ``create_test_class`` copies for each dtype."""

    op_name: str | None = None
    use_dynamic_create_class = False
    """If true, ``dynamic_create_class`` gives a base class and ``[name, attributes]`` pairs."""


def get_op_support_types(op_type: str, place: Place | str | None = None) -> list[str]:
    """The names of the float dtypes in which an op type runs on a place. TPUs lack float64."""
    find_op_type(op_type)
    is_tpu = as_place(place).platform == "tpu"
    return [d.name for d in dtypes.FLOATS if not (is_tpu and d == dtypes.float64)]


def create_test_class(
    namespace: MutableMapping[str, Any], wrapper: type[OpTestWrapper], dtype: Any
) -> None:
    """Add ``<Nested>_<dtype>`` to ``namespace`` for each test class nested in ``wrapper``.

    Each sees its NumPy scalar type as ``self.in_type`` and its name as ``self.in_type_str``.
    """
    parsed, instance = dtypes.parse(dtype), wrapper()
    nested = inspect.getmembers(
        wrapper, lambda x: isinstance(x, type) and issubclass(x, unittest.TestCase)
    )
    variants: list[tuple[str, type, dict[str, Any]]] = [(name, base, {}) for name, base in nested]
    if instance.use_dynamic_create_class:
        base, extras = instance.dynamic_create_class()  # type: ignore[attr-defined]
        variants += [(name, base, attributes) for name, attributes in extras]
    if not variants:
        raise ValueError(f"create_test_class: {wrapper.__name__} has no nested test class")
    for name, base, attributes in variants:
        own = {"in_type": np.dtype(parsed).type, "in_type_str": parsed.name, **attributes}
        own["__module__"] = namespace.get("__name__", base.__module__)
        if instance.op_name and not hasattr(base, "op_type"):
            own["op_type"] = instance.op_name
        namespace[f"{name}_{parsed.name}"] = type(f"{name}_{parsed.name}", (base,), own)
