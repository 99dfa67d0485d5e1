"""Programs: lists of op records that are traced to one jaxpr when they run."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops import dtypes
from jaxops.core import dispatch, generator, staging
from jaxops.core.attributes import freeze
from jaxops.core.checks import as_ints, require
from jaxops.core.definition import Kernel
from jaxops.dtypes import DTypeLike
from jaxops.errors import ArgumentTypeError, JaxopsError, blaming
from jaxops.ops.manipulation import clone
from jaxops.static import shapes
from jaxops.static.feeding import checked_feed
from jaxops.static.op_types import as_slot, op_type, pair_up
from jaxops.static.replay import Operation, Replay
from jaxops.static.shapes import Spec
from jaxops.static.variable import Variable


class Block:
    """A Program's Variables and ops. Programs always have Paddle's 64-bit dtypes."""

    def __init__(self) -> None:
        self.vars: dict[str, Variable] = {}
        self.ops: list[Operation] = []
        self._replays: dict[tuple[str, ...], Replay] = {}
        self._numbers = itertools.count()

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
        """This block's Variable, given by name or as itself."""
        if not isinstance(variable, Variable):
            return self.var(variable)
        if self.vars.get(variable.name) is not variable:
            raise JaxopsError(f"variable {variable.name!r} belongs to another Program")
        return variable

    def _fresh_name(self, stem: str) -> str:
        return next(n for i in self._numbers if (n := f"{stem}_{i}") not in self.vars)

    def create_var(
        self,
        name: str | None = None,
        shape: Sequence[int | None] | None = None,
        dtype: DTypeLike | None = None,
        persistable: bool = False,
    ) -> Variable:
        """Add a Variable. With a shape it can be fed; without, an op must write it."""
        name = self._fresh_name("var") if name is None else name
        if not isinstance(name, str) or not name:
            raise ArgumentTypeError(f"name must be a non-empty string, received {name!r}")
        require(name not in self.vars, "name", "be new to the Program", repr(name))
        variable = Variable(self, name, persistable)
        element = dtypes.float32 if dtype is None else dtypes.parse(dtype)
        if shape is not None:
            if not isinstance(sizes := freeze(shape, "shape"), tuple):
                raise ArgumentTypeError(f"shape must be a list of sizes, received {shape!r}")
            known = as_ints([-1 if n is None else n for n in sizes], "shape", -1)
            variable.declared = variable.spec = Spec.of(known, element)
        self.vars[name] = variable
        return variable

    def record(self, kernel: Kernel, operands: list[Any]) -> Any:
        """Append a call of ``kernel`` and return its results as new Variables."""

        def keep(x: Any) -> Any:
            if isinstance(x, jax.core.Tracer):
                raise ArgumentTypeError("a Program cannot hold a value that JAX is tracing")
            if isinstance(x, np.ndarray):
                return jnp.asarray(x)
            return self.own(x) if isinstance(x, Variable) else x

        def described(x: Any) -> Any:
            return x.require_spec() if isinstance(x, Variable) else x

        with jax.enable_x64(True):
            operands = jax.tree.map(keep, dispatch.prepare(kernel.op, kernel.names, operands)[0])
            abstract = jax.tree.map(described, operands)
            if kernel.needs_key(operands):
                abstract = kernel.with_key(abstract, generator.key_from_seed(0))
            specs = shapes.infer(kernel, abstract)
            kernel.check(jax.tree.map(shapes.as_abstract, abstract))

        def declare(spec: Spec) -> Variable:
            variable = self.create_var(self._fresh_name(kernel.op.name))
            variable.spec = spec
            return variable

        results = jax.tree.map(declare, specs)
        names = [[variable.name] for variable in jax.tree.leaves(results)]
        self.ops.append(Operation(kernel.op.name, kernel, operands, names))
        self._replays.clear()
        return results

    def _redirect(self, pairs: Sequence[tuple[Variable, Variable]]) -> None:
        """Make the last op write each result to a target, and drop the results' own names."""
        op = self.ops[-1]
        own_names = op.output_arg_names
        op.outputs = [[t.name for t, result in pairs if result.name == name] for name in own_names]
        for target, result in pairs:
            target.spec = result.spec
        for name in own_names:
            del self.vars[name]

    def assign(self, target: Variable, value: Any) -> None:
        """From here on, ``target`` holds ``value``."""
        if not isinstance(value, Variable):
            raise ArgumentTypeError(f"variable {target.name!r} can be given only another Variable")
        self._redirect([(self.own(target), clone(self.own(value)))])

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Operation:
        """Add an op by name. A slot holds a Variable, its name, or a list of them."""
        count, token = len(self.ops), staging.recorder.set(self)
        try:
            with blaming(type):
                kind = op_type(type)
                sources, targets = (
                    {slot: [self.own(v) for v in as_slot(value)] for slot, value in slots.items()}
                    for slots in (inputs or {}, outputs or {})
                )
                kind.require_outputs(targets)
                require(any(targets.values()), "outputs", "name a variable", outputs)
                self._redirect(pair_up(targets, kind.call(sources, attrs or {})))
        except BaseException:
            while len(self.ops) > count:
                for name in self.ops.pop().output_arg_names:
                    del self.vars[name]
            raise
        finally:
            staging.recorder.reset(token)
        self.ops[-1].type = type
        return self.ops[-1]

    def replay(self, fetch_list: Any) -> Replay:
        """The pruned Program for these fetches, kept until the Program changes."""
        fetches = tuple([self.own(variable).name for variable in as_slot(fetch_list)])
        if fetches not in self._replays:
            self._replays[fetches] = Replay(self.ops, self.vars, fetches)
        return self._replays[fetches]


class Program:
    """A computation that is built once, under ``program_guard`` or by name, and run many times."""

    def __init__(self) -> None:
        self._block = Block()

    def global_block(self) -> Block:
        return self._block

    def list_vars(self) -> list[Variable]:
        return list(self._block.vars.values())

    def to_jaxpr(self, feed: Mapping[str, Any] | None = None, fetch_list: Any = None) -> Any:
        """The jaxpr that ``Executor.run`` would compile.

        Its arguments are the needed inputs in order of name, then a key if the Program draws.
        An input that is not in ``feed`` has 1 for each unknown size. By default, the last op's
        outputs are fetched.
        """
        block = self._block
        if fetch_list is None:
            fetch_list = block.ops[-1].output_arg_names if block.ops else []
        with blaming("to_jaxpr"), jax.enable_x64(True):
            replay, fed = block.replay(fetch_list), checked_feed(block.vars, feed)

            def example(variable: Variable) -> Any:
                spec = variable.declared or variable.require_spec()
                return jax.ShapeDtypeStruct(tuple(map(abs, spec.shape)), spec.dtype)

            inputs = [fed[n] if n in fed else example(block.vars[n]) for n in replay.inputs]
            key = generator.key_from_seed(0) if replay.draws else None
            return jax.make_jaxpr(lambda *args: replay(args[0], {}, args[1])[:2])(inputs, key)

    def __str__(self) -> str:
        declared = [repr(variable) for variable in self._block.vars.values() if variable.declared]
        return "\n".join([*declared, *map(repr, self._block.ops)])
