"""What each variable holds at a point in a block, and one op as its translation sees it.

A legacy op may overwrite a variable. Each write makes a new Value, and binds the name to that.
"""

import re
from collections import ChainMap
from typing import Any

from jaxops.errors import JaxopsError
from jaxops.importers.graph import Node, Value
from jaxops.importers.legacy.description import (
    OpDescription,
    Reference,
    VariableDescription,
    dtype_name,
)
from jaxops.importers.params import MAX_RANK
from jaxops.static.op_types import HINTS

# Attributes that choose a kernel, a device or a way to train, or that only int8 kernels read.
_HINTS = HINTS | {
    "epmap", "entry", "entry_config", "exhaustive_search", "force_cpu", "grad_inplace",
    "height_sections", "im2col_step", "in_dtype", "infer_flags", "inplace", "is_distributed",
    "is_sparse", "is_test", "name", "place_type", "remote_prefetch", "skip_quant",
    "skip_eager_deletion_vars", "slot", "struct_name", "table_class", "table_names", "trainer_id",
    "use_addto", "use_gpudnn", "use_quantizer", "with_quant_attr", "workspace_size_MB",
    "force_fp32_output", "fuse_brelu_threshold", "x_data_format", "y_data_format", "Scale_in",
    "Scale_in_eltwise", "Scale_out", "Scale_weights", "Scale_x", "Scale_y", "scale_out", "scale_x",
    "scale_y", "quantization_type", "activation_bits", "weight_bits", "bit_length",
}  # fmt: skip
_NEUTRAL = {"head_number": 1, "dtype": 5, "unpooling_type": "max"}
"""Attributes that some op types accept at only this value."""
_CALIBRATION = re.compile(r"(out|\w+\d)_threshold")  # ranges that a quantiser noted
# Before Paddle 2.5 these gave shape [1] where they now give [], and the ops after them rely on it.
_MAY_GIVE_SCALARS = {
    "all", "amax", "amin", "any", "argmax", "argmin", "det", "dist", "dot", "frobenius_norm",
    "kldiv_loss", "legacy_matmul", "logsumexp", "matmul", "max", "mean", "mean_all", "min",
    "nll_loss", "numel", "p_norm", "prod", "squeeze", "sum", "trace",
}  # fmt: skip
_REQUIRED: Any = ...


class Scope:
    """A block being translated. It sees the variables of the blocks around it."""

    def __init__(self, variables: dict[str, VariableDescription], outer: "Scope | None") -> None:
        self.declared: ChainMap[str, VariableDescription] = (
            outer.declared.new_child(variables) if outer else ChainMap(variables)
        )
        self.values: ChainMap[str, Value] = outer.values.new_child() if outer else ChainMap()
        self.nodes: dict[Node, None] = {}
        """In order. A dict, so that a node can move to the end in constant time."""
        self.forks: dict[Value, tuple[Node, int]] = outer.forks if outer else {}
        """The ``if`` that gives a Value, and its place among the outputs."""
        self.pinned: set[Node] = outer.pinned if outer else set()
        """Each ``if`` that cannot move, because something reads it."""

    def fresh(self, name: str) -> Value:
        if name not in self.declared:
            raise JaxopsError(f"there is no tensor called {name!r}")
        variable = self.declared[name]
        if len(variable.shape) > MAX_RANK:
            raise JaxopsError(f"{name!r} has more than {MAX_RANK} axes")
        return Value(name, variable.shape, dtype_name(variable.dtype_code), variable.is_array)

    def read(self, name: str, *, may_be_unset: bool = False) -> Value:
        if name not in self.values and not (may_be_unset or self.fresh(name).is_array):
            raise JaxopsError(f"{name!r} is read before anything gives it a value")
        value = self.peek(name)
        if value in self.forks:
            self.pinned.add(self.forks[value][0])
        return value

    def peek(self, name: str) -> Value:
        if name not in self.values:
            self.values[name] = self._unset(name)
        return self.values[name]

    def _unset(self, name: str) -> Value:
        """What an unwritten variable holds: an empty array, or the placeholder of to_static."""
        value = self.fresh(name)
        if value.is_array:
            self.add(Node("create_array", [], {"dtype": value.dtype}, [value]))
        else:
            value.shape, value.dtype = (1,), "float32"
            contents = {"shape": [1], "dtype": "float32", "values": [1.77113e27]}
            self.add(Node("assign_value", [], contents, [value]))
        return value

    def add(self, node: Node) -> None:
        """Append a node, or move it to the end."""
        self.nodes.pop(node, None)
        self.nodes[node] = None


class Call:
    """One legacy op. It notes which parts its translation took, so that none is dropped unseen."""

    def __init__(self, op: OpDescription, scope: Scope) -> None:
        self.op, self.scope = op, scope
        self._taken: set[str] = set()

    def has(self, slot: str) -> bool:
        self._taken.add(slot)
        return slot in self.op.inputs

    def inputs(self, slot: str) -> list[Value]:
        if not self.has(slot):
            raise JaxopsError(f"input {slot} is missing")
        return [self.scope.read(name) for name in self.op.inputs[slot]]

    def input(self, slot: str) -> Value:
        return _only(self.inputs(slot), slot)

    def target(self, slot: str = "Out") -> str:
        return _only(self.op.outputs.get(slot, []), slot)

    def output_dtype(self, slot: str = "Out") -> str:
        return self.scope.fresh(self.target(slot)).dtype

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        """Its value, which may be or hold Values. Older files lack the newer attributes."""
        self._taken.add(name)
        value = self.op.attributes.get(name, default)
        if value is _REQUIRED:
            raise JaxopsError(f"attribute {name} is missing")
        if isinstance(value, list):
            return [self._resolved(item) for item in value]
        return self._resolved(value)

    def operand(self, choices: str, **defaults: Any) -> Any:
        """The first of ``"A*|B|c"`` that is present: a slot's list, a slot's Value, an attribute.

        The attributes are those with ``defaults``. A final ``?`` allows None.
        """
        names = choices.rstrip("?").split("|")
        self._taken.update(name.rstrip("*") for name in names)
        for name in names:
            if name in defaults:
                return self.attribute(name, defaults[name])
            if self.has(slot := name.rstrip("*")):
                return self.input(slot) if slot == name else self.inputs(slot)
        return None if choices.endswith("?") else self.input(names[-1].rstrip("*"))

    def ignore(self, *names: str) -> None:
        self._taken.update(names)

    def step(self, type: str, *inputs: Any, like: Value | None = None, **attributes: Any) -> Value:
        """Add a node whose result has no variable. Its dtype is by default its first input's."""
        like = like or inputs[0]
        result = Value(f"{like.name}.{type}", like.shape, attributes.get("dtype", like.dtype))
        self.scope.add(Node(type, list(inputs), attributes, [result]))
        return result

    def finish(
        self, type: str, inputs: list[Any], outputs: str = "Out", /, **attributes: Any
    ) -> None:
        """Add the node that writes the op's output slots. A ``*`` marks a list."""
        made: list[Value | list[Value] | None] = []
        for slot in outputs.split():
            values = [self.scope.fresh(name) for name in self.op.outputs.get(slot.rstrip("*"), [])]
            self.scope.values.update({value.name: value for value in values})
            made.append(values if slot.endswith("*") else _only(values, slot) if values else None)
        self.scope.add(Node(type, inputs, attributes, made))
        if (
            type in _MAY_GIVE_SCALARS
            and isinstance(total := made[0], Value)
            and total.shape == (1,)
        ):
            self.scope.values[total.name] = self.step("reshape", total, [-1])

    def alias(self, value: Value, slot: str = "Out") -> None:
        """Let the op's output be a Value that exists."""
        self.scope.values[self.target(slot)] = value

    def require_all_taken(self) -> None:
        """Every option that Paddle added for fused kernels is off when it is zero or empty."""
        for slot in self.op.inputs.keys() - self._taken:
            raise JaxopsError(f"input {slot} is not supported")
        for name, value in self.op.attributes.items():
            is_hint = name in _HINTS or _CALIBRATION.fullmatch(name)
            if value and value != _NEUTRAL.get(name) and not (is_hint or name in self._taken):
                raise JaxopsError(f"attribute {name}={value!r:.80} is not supported")

    def _resolved(self, value: Any) -> Any:
        return self.scope.read(value.name) if isinstance(value, Reference) else value


def _only(items: list[Any], slot: str) -> Any:
    if len(items) != 1:
        raise JaxopsError(f"slot {slot} must hold one variable, and holds {len(items)}")
    return items[0]
