"""Ops by name, with Paddle's slots: what ``append_op``, ``Operator`` and ``OpTest`` call.

Any registered op works under its own name, with its array parameters as input slots (``X``, ``Y``)
and ``Out`` as its output. The tables list Paddle's op types whose names or slots are different.
"""

import difflib

from jaxops.core import registry
from jaxops.core.definition import Op
from jaxops.errors import JaxopsError
from jaxops.static.op_types.forward import FORWARD_TYPES
from jaxops.static.op_types.slots import DTYPE_CODES, HINTS, OpType, as_slot, pair_up
from jaxops.static.op_types.training import TRAINING_TYPES

__all__ = ["DTYPE_CODES", "HINTS", "OpType", "as_slot", "op_type", "pair_up"]

_PADDLE_TYPES = FORWARD_TYPES | TRAINING_TYPES


def op_type(name: str) -> OpType:
    """The op type called ``name``."""
    if name in _PADDLE_TYPES:
        return _PADDLE_TYPES[name]
    function = registry.find(name)
    if function is None:
        known = [*_PADDLE_TYPES, *(path.rpartition(".")[2] for path in registry.OPS)]
        close = difflib.get_close_matches(str(name), known, 1)
        raise JaxopsError(
            f"unknown op type {name!r}" + "".join(f"; did you mean {c!r}?" for c in close)
        )
    op: Op = function.op  # type: ignore[attr-defined]
    slots = {p.title().replace("_", ""): p for p in op.operands if p != op.key}
    return OpType(function, slots)
