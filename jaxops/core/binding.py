"""Matching a call's arguments to an op's parameters, once for each way of spelling the call."""

from collections.abc import Sequence
from typing import Any

from jaxops.core.attributes import freeze
from jaxops.core.definition import CREATION_OPTIONS, Kernel, Op
from jaxops.core.keywords import own_name
from jaxops.errors import ArgumentTypeError

# The dispatcher acts on these. An op declares one only to fix its position.
_CONTROLS = ("name", "out", "inplace", "seed")
_MAX_KERNELS = 512
_TOLD_APART_BY_EQUALITY = frozenset({int, str, type(None)})  # not 1.0 or True, which equal 1


class Binding:
    """Which of a call's values, positional ones first, are operands, attributes and controls."""

    def __init__(self, op: Op, n_positional: int, keywords: Sequence[str]) -> None:
        named = {own_name(op, word): slot for slot, word in enumerate(keywords, n_positional)}
        try:
            if len(named) < len(keywords):
                raise TypeError(f"one argument is given under two names in {list(keywords)}")
            slots = op.signature.bind(*range(n_positional), **named).arguments
        except TypeError as error:
            accepted = ", ".join(op.signature.parameters)
            raise ArgumentTypeError(f"{error}; the parameters are {accepted}") from None
        self.op = op
        self.controls = {
            name: slots.pop(name)
            for name in (*_CONTROLS, *(CREATION_OPTIONS if op.creates else ()))
            if name in slots and (name != "seed" or op.key)
        }
        self.operand_names = [name for name in slots if name in op.operands]
        self.operand_slots = [slots[name] for name in self.operand_names]
        if op.key and op.key not in slots:
            self.operand_names.append(op.key)
        self.attribute_slots = {n: slot for n, slot in slots.items() if n not in op.operands}
        self.is_plain = bool(self.operand_slots) and not (self.controls or op.key)
        self.only_kernel = None if self.attribute_slots else Kernel(op, self.operand_names, {})
        self._kernels: dict[object, Kernel] = {}

    def kernel(self, values: Sequence[Any]) -> Kernel:
        """The kernel for the attributes among ``values``."""
        frozen, is_plain = [], True
        for name, slot in self.attribute_slots.items():
            value = values[slot]
            if type(value) not in _TOLD_APART_BY_EQUALITY:
                value, is_plain = freeze(value, name), False
            frozen.append(value)
        identity = tuple(frozen) if is_plain else repr(frozen)
        kernel = self._kernels.get(identity)
        if kernel is None:
            if len(self._kernels) >= _MAX_KERNELS:
                self._kernels.clear()
            attributes = dict(zip(self.attribute_slots, frozen, strict=True))
            kernel = self._kernels[identity] = Kernel(self.op, self.operand_names, attributes)
        return kernel

    def symbolic_kernel(self, values: Sequence[Any]) -> Kernel:
        """A kernel for one call, whose attributes hold Variables or ``jax.export``'s sizes."""
        attributes = {n: freeze(values[slot], n, True) for n, slot in self.attribute_slots.items()}
        return Kernel(self.op, self.operand_names, attributes)
