"""A Paddle model in the terms of PIR, whichever file format it came from.

Each Value is defined once. A block may read the Values of the blocks around it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from jaxops.errors import JaxopsError

MISREADINGS = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)
"""What a translation raises when a damaged file gives it a string for a list, or nothing at all."""


@dataclass(eq=False)
class Value:
    """A tensor, or a tensor array, with the shape and dtype that the file declares."""

    name: str
    shape: tuple[int | None, ...]
    """``None`` stands for a size that is known only at run time."""
    dtype: str
    is_array: bool = False


@dataclass(eq=False)
class Node:
    """One op. Its type, and the order and names of its parts, are those of Paddle's ``ops.yaml``.

    The type has no dialect: ``"conv2d"``, ``"reshape_"``. Two types have blocks:

    - ``"if"`` takes ``[condition]`` and has two blocks without arguments, for true and false.
    - ``"while"`` takes ``[condition, *state]`` and gives the last state. Its one block has the
      state as its arguments, and ``[next condition, *next state]`` as its results.
    """

    type: str
    inputs: list[Any]
    """Each is a Value, a list of Values, or ``None``; trailing ``None`` may be left out.

    Paddle passes sizes, axes and bounds as inputs. These may also be Python numbers, or lists of
    numbers and Values.
    """
    attributes: dict[str, Any]
    """Python values and lists of them. A dtype is its name, such as ``"float32"``."""
    outputs: list[Value | list[Value] | None]
    """Trailing outputs that nothing reads may be left out."""
    blocks: list["Block"] = field(default_factory=list)


@dataclass(eq=False)
class Block:
    arguments: list[Value]
    nodes: list[Node]
    results: list[Value]


@dataclass(eq=False)
class Parameter:
    """A Value whose contents are stored with the model."""

    value: Value
    array: "np.ndarray[Any, Any]"
    trainable: bool


@dataclass(eq=False)
class Graph:
    """A whole model. The arguments of its block are the feeds, and the results are the fetches."""

    block: Block
    parameters: list[Parameter]


def flattened(slots: Sequence[Any]) -> list[Any]:
    """A node's inputs or outputs, with each list spread out."""
    return [item for slot in slots for item in (slot if isinstance(slot, list) else [slot])]


def refuse_overwriting(parameter: str) -> NoReturn:
    raise JaxopsError(
        f"it overwrites its parameter {parameter!r}, and a loaded model keeps no state between "
        "calls: make that an input and an output"
    )
