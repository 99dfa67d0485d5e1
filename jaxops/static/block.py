"""Recording: a Program's Variables, and the ops that are appended to it."""

import contextlib
import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxops import dtypes
from jaxops.core import autocast, convert, dispatch, staging
from jaxops.core.attributes import freeze, items_of, map_items
from jaxops.core.checks import as_ints, require
from jaxops.core.definition import Kernel, Op
from jaxops.core.handles import Box
from jaxops.dtypes import DTypeLike
from jaxops.errors import ArgumentTypeError, JaxopsError, blaming
from jaxops.ops import creation
from jaxops.static import shapes
from jaxops.static.evaluation import MOST_KNOWN, binding_for
from jaxops.static.op_types import as_slot, op_type, pair_up
from jaxops.static.operation import Flow, Operation, Use
from jaxops.static.shapes import Spec
from jaxops.static.variable import Variable

MOST_NESTED = 32
"""How deep branches and loops may lie inside each other."""


class Recording(list[Operation]):
    """A list of ops, which remembers what the Variables that they overwrite held before."""

    def __init__(self, ops: Sequence[Operation] = (), depth: int = 0) -> None:
        super().__init__(ops)
        self.depth = depth
        self.overwritten: dict[Variable, Spec | None] = {}


def as_spec(shape: Any, dtype: DTypeLike | None) -> Spec:
    """From a shape as users write it, in which ``None`` or -1 is any size."""
    element = dtypes.float32 if dtype is None else dtypes.parse(dtype)
    if not isinstance(sizes := freeze(shape, "shape"), tuple):
        raise ArgumentTypeError(f"shape must be a list of sizes, received {shape!r}")
    return Spec.of(as_ints([-1 if n is None else n for n in sizes], "shape", -1), element)


class Block:
    """A Program's Variables and ops. Programs always have Paddle's 64-bit dtypes."""

    def __init__(self) -> None:
        self.vars: dict[str, Variable] = {}
        self.ops = Recording()
        self.constants: dict[str, np.ndarray] = {}
        """The values of the Variables that stand for large arrays among the ops' arguments."""
        self.compiled: dict[Any, Any] = {}
        """What has been made from the ops as they are now."""
        self.is_capturing = False
        self.tensors: dict[Box, Variable] = {}
        """The Tensors that a captured function has read."""
        self.op_count = self._name_count = 0
        self._arrays: dict[int, tuple[Any, Variable]] = {}
        self._inferred: dict[Any, Any] = {}

    def changed(self) -> None:
        self.compiled.clear()

    def copy(self, ops: Sequence[Operation]) -> "Block":
        """A block with Variables of its own, and these ops."""
        other = Block()
        for name, variable in self.vars.items():
            other.vars[name] = twin = copy.copy(variable)
            twin.block = other
        other.ops, other.constants = Recording(ops), dict(self.constants)
        other.op_count, other._name_count = self.op_count, self._name_count
        return other

    @property
    def desc(self) -> "Block":
        """Paddle keeps a block's description apart from the block. Here they are one object."""
        return self

    def has_var(self, name: str) -> bool:
        return name in self.vars

    def var(self, name: str) -> Variable:
        if not isinstance(name, str):
            raise ArgumentTypeError(f"expected a Variable or its name, received {name!r:.80}")
        if name not in self.vars:
            raise JaxopsError(f"the Program has no variable {name!r}")
        return self.vars[name]

    def own(self, variable: Variable | str) -> Variable:
        """This block's Variable, given by name, as itself, or as its twin in a clone."""
        if not isinstance(variable, Variable):
            return self.var(variable)
        own = self.vars.get(variable.name)
        if own is None or own.lineage is not variable.lineage:
            raise JaxopsError(f"variable {variable.name!r} belongs to another Program")
        return own

    def fresh_name(self, stem: str) -> str:
        while (name := f"{stem}_{self._name_count}") in self.vars:
            self._name_count += 1
        self._name_count += 1
        return name

    def create_var(
        self,
        name: str | None = None,
        shape: Sequence[int | None] | None = None,
        dtype: DTypeLike | None = None,
        persistable: bool = False,
    ) -> Variable:
        """Add a Variable. With a shape it can be fed; without, an op must write it."""
        name = self.fresh_name("var") if name is None else name
        if not isinstance(name, str) or not name or not name.isprintable():
            raise ArgumentTypeError(f"name must be non-empty, printable text, received {name!r}")
        require(name not in self.vars, "name", "be new to the Program", repr(name))
        variable = Variable(self, name, persistable)
        spec = as_spec(() if shape is None else shape, dtype)
        if shape is not None:
            variable.declared = variable.spec = spec
        self.vars[name] = variable
        return variable

    def declare(
        self, name: str | None, shape: Sequence[int | None] | None, dtype: DTypeLike | None
    ) -> Variable:
        """Add a Variable that an op will write, whose shape is known already."""
        variable = self.create_var(name, shape, dtype)
        variable.declared = None
        return variable

    def result(self, stem: str, spec: Spec) -> Variable:
        variable = self.create_var(self.fresh_name(stem))
        variable.spec = spec
        return variable

    def _stored(self, item: Any) -> Any:
        """An item of an op's arguments, as its Operation holds it."""
        if isinstance(item, jax.core.Tracer):
            raise ArgumentTypeError("a Program cannot hold a value that JAX is tracing")
        if isinstance(item, Variable):
            return Use(self.own(item).name)
        if not isinstance(item, np.ndarray | jax.Array):
            return item
        if jax.numpy.issubdtype(item.dtype, jax.dtypes.prng_key):
            is_plain = str(jax.random.key_impl(item)) == "threefry2x32"
            return np.asarray(jax.random.key_data(item)) if is_plain else item
        if item.size <= MOST_KNOWN:
            is_number = getattr(item, "weak_type", False) and not item.ndim
            return item.item() if is_number else np.asarray(item)
        if id(item) not in self._arrays:
            variable = self.result("constant", Spec.of(item.shape, item.dtype))
            self.constants[variable.name] = np.asarray(item)
            self._arrays[id(item)] = item, variable
        return Use(self._arrays[id(item)][1].name)

    def add(
        self,
        op: Any,
        arguments: Mapping[str, Any],
        outputs: Sequence[Variable | None],
        origin: str | None = None,
    ) -> Operation:
        """Append an op without inferring shapes. It stores each result in an output, if any."""
        definition: Op | Flow = getattr(op, "op", op)
        if isinstance(definition, Op):
            binding_for(definition, tuple(arguments))  # refuses wrong names now
        if origin is None:
            frame = convert.users_frame()[0]
            origin = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        operation = Operation(
            definition.path.rpartition(".")[2],
            definition,
            {name: map_items(self._stored, value) for name, value in arguments.items()},
            [[] if output is None else [self.own(output).name] for output in outputs],
            self.op_count,
            origin,
            autocast.current() if isinstance(definition, Op) else None,
        )
        self.op_count += 1
        self.ops.append(operation)
        self.changed()
        return operation

    def _captured(self, item: Any) -> Any:
        if not isinstance(item, Box) or not self.is_capturing:
            return item
        if item not in self.tensors:
            name = self.fresh_name("tensor")
            self.tensors[item] = self.create_var(name, item.shape, item.dtype, persistable=True)
        return self.tensors[item]

    def _infer(self, op: Op, arguments: Mapping[str, Any]) -> Any:
        def described(item: Any) -> Any:
            if isinstance(item, Variable):
                return self.own(item).require_spec()
            is_large = isinstance(item, np.ndarray | jax.Array) and item.size > MOST_KNOWN
            return Spec.of(item.shape, item.dtype) if is_large else self._stored(item)

        def identity(item: Any) -> Any:
            if isinstance(item, np.ndarray):
                return item.shape, item.dtype, item.tobytes()
            return item.identity if isinstance(item, Spec) else item

        abstract = map_items(described, arguments)
        key = op, autocast.current(), repr(map_items(identity, abstract))
        if key not in self._inferred:
            self._inferred[key] = shapes.infer(op, abstract)
        return self._inferred[key]

    def record(self, kernel: Kernel, operands: list[Any]) -> Any:
        """Append a call of ``kernel`` and return its results as new Variables."""
        op = kernel.op
        with jax.enable_x64(True):
            operands, _ = dispatch.prepare(op, kernel.names, map_items(self._captured, operands))
            arguments = {**dict(zip(kernel.names, operands, strict=True)), **kernel.attributes}
            with staging.recording(None):
                specs = self._infer(op, arguments)
            results = jax.tree.map(lambda spec: self.result(op.name, spec), specs)
            self.add(op, arguments, jax.tree.leaves(results))
        if op.view or op.name == "getitem":
            for variable in items_of([arguments[op.operands[0]], results], Variable):
                variable.is_shared = True
        return results

    def as_variable(self, value: Any) -> Variable:
        """A new Variable that holds a Variable's, Tensor's or constant's value."""
        if isinstance(value, int | float | complex):
            with jax.enable_x64(True):
                value = convert.host_array(value, "a value")
        return self.record(Kernel(vars(creation.assign)["op"], ["x"], {}), [value])

    def _redirect(self, pairs: Sequence[tuple[Variable, Variable]], **changes: Any) -> None:
        """Make the last op write each result to a target, and drop the results' own names."""
        own_names = self.ops[-1].output_arg_names
        outputs = [[t.name for t, result in pairs if result.name == name] for name in own_names]
        self.ops[-1] = self.ops[-1].replace(outputs=outputs, **changes)
        for target, result in pairs:
            self.overwrite(target, result.spec)
        for name in own_names:
            del self.vars[name]

    def overwrite(self, target: Variable, spec: Spec | None) -> None:
        self.ops.overwritten.setdefault(target, target.spec)
        target.spec = spec

    def assign(self, target: Variable, value: Any) -> None:
        """From here on, ``target`` holds ``value``."""
        self._redirect([(self.own(target), self.as_variable(value))])

    @contextlib.contextmanager
    def nested(self) -> Iterator[Recording]:
        """Collect the ops that are added inside the block, for a branch or a loop."""
        outer = self.ops
        if outer.depth >= MOST_NESTED:
            raise JaxopsError(f"branches and loops may be nested only {MOST_NESTED} deep")
        self.ops = inner = Recording(depth=outer.depth + 1)
        try:
            with staging.recording(self):
                yield inner
        finally:
            self.ops = outer
            for variable, before in inner.overwritten.items():
                variable.spec, inner.overwritten[variable] = before or variable.spec, variable.spec

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Operation:
        """Add an op by name. A slot holds a Variable, its name, or a list of them."""
        count = len(self.ops)
        try:
            with blaming(type), staging.recording(self):
                kind = op_type(type)
                sources, targets = (
                    {slot: [self.own(v) for v in as_slot(value)] for slot, value in slots.items()}
                    for slots in (inputs or {}, outputs or {})
                )
                kind.require_outputs(targets)
                require(any(targets.values()), "outputs", "name a variable", outputs)
                self._redirect(pair_up(targets, kind.call(sources, attrs or {})), type=type)
        except BaseException:
            while len(self.ops) > count:
                for name in self.ops.pop().output_arg_names:
                    del self.vars[name]
            raise
        return self.ops[-1]
