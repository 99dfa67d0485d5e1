"""How an op type's slots and attributes become a call of an op."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxops import dtypes
from jaxops.core.checks import require
from jaxops.core.definition import Op
from jaxops.errors import JaxopsError

HINTS = frozenset({"use_mkldnn", "use_onednn", "use_cudnn", "mkldnn_data_type", "onednn_data_type"})
"""Attributes that only choose among Paddle's kernels."""

# The numbers of VarType.Type in Paddle's framework.proto.
DTYPE_CODES = {
    0: dtypes.bool_, 1: dtypes.int16, 2: dtypes.int32, 3: dtypes.int64,
    4: dtypes.float16, 5: dtypes.float32, 6: dtypes.float64, 20: dtypes.uint8,
    21: dtypes.int8, 22: dtypes.bfloat16, 23: dtypes.complex64, 24: dtypes.complex128,
}  # fmt: skip


def _as_given(**attrs: Any) -> dict[str, Any]:
    return attrs


@dataclass(frozen=True)
class OpType:
    """How one op type's slots and attributes map onto an op."""

    function: Callable[..., Any]
    inputs: Mapping[str, str] = field(default_factory=lambda: {"X": "x"})
    """The parameter that each input slot fills."""
    outputs: tuple[str, ...] = ("Out",)
    """A slot for each result. A single slot takes them all."""
    arguments: Callable[..., dict[str, Any]] = _as_given
    """Turns attributes into keyword arguments."""
    scratch: tuple[str, ...] = ()
    """Output slots that only Paddle's own backward pass reads. They get no value."""

    @property
    def op(self) -> Op:
        definition: Op = self.function.op  # type: ignore[attr-defined]
        return definition

    def require_slots(self, slots: Iterable[str]) -> None:
        _require_known(slots, "slot", (*self.inputs, *self.outputs, *self.scratch))

    def require_outputs(self, slots: Iterable[str]) -> None:
        _require_known(slots, "output slot", (*self.outputs, *self.scratch))

    def call(
        self, inputs: Mapping[str, list[Any]], attrs: Mapping[str, Any]
    ) -> dict[str, list[Any]]:
        """Run the op in whichever mode its inputs are in, and sort the results into slots."""
        _require_known(inputs, "input slot", self.inputs)
        attrs = {name: value for name, value in attrs.items() if name not in HINTS}
        if type(attrs.get("dtype")) is int:
            attrs["dtype"] = DTYPE_CODES.get(attrs["dtype"], attrs["dtype"])
        return self.run(inputs, arguments_from(self.arguments, attrs))

    def run(
        self, inputs: Mapping[str, list[Any]], arguments: dict[str, Any]
    ) -> dict[str, list[Any]]:
        for slot, parameter in self.inputs.items():
            values = inputs.get(slot)
            if not values:
                optional = parameter in arguments or parameter in self.op.defaults
                require(optional, f"input slot {slot}", "be given", "nothing")
            elif "tree" in self.op.traits[parameter]:
                arguments[parameter] = values
            else:
                arguments[parameter] = only_value(slot, values)
        result = self.function(**arguments)
        results = zip(self.outputs, result if len(self.outputs) > 1 else [result], strict=True)
        return {slot: as_slot(value) for slot, value in results}


def arguments_from(
    translate: Callable[..., dict[str, Any]], attrs: Mapping[str, Any]
) -> dict[str, Any]:
    try:
        inspect.signature(translate).bind(**attrs)
    except TypeError as error:
        raise JaxopsError(f"bad attributes {sorted(attrs)}: {error}") from None
    return translate(**attrs)


def only_value(slot: str, values: list[Any]) -> Any:
    require(len(values) == 1, f"input slot {slot}", "hold one value", len(values))
    return values[0]


def as_slot(value: Any) -> list[Any]:
    """A slot holds a list of values; one value stands for a list of one."""
    return [] if value is None else list(value) if isinstance(value, (list, tuple)) else [value]


def pair_up(
    names: Mapping[str, list[Any]], results: Mapping[str, list[Any]]
) -> list[tuple[Any, Any]]:
    """Each output that was asked for, with its result."""
    pairs: list[tuple[Any, Any]] = []
    for slot in names:
        if names[slot] and slot in results:
            count = len(results[slot])
            require(
                len(names[slot]) == count,
                f"output slot {slot}",
                f"hold {count} variable(s)",
                len(names[slot]),
            )
            pairs += zip(names[slot], results[slot], strict=True)
    return pairs


def _require_known(given: Iterable[str], kind: str, known: Iterable[str]) -> None:
    for name in given:
        if name not in known:
            raise JaxopsError(f"there is no {kind} {name!r}; the slots are {list(known)}")
