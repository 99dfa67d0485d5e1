"""Saving and loading models: a Program with its weights."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxops.core.attributes import map_items
from jaxops.core.handles import unboxed
from jaxops.errors import ArgumentTypeError, JaxopsError, blaming
from jaxops.static import archive
from jaxops.static.archive import PathLike
from jaxops.static.block import Recording
from jaxops.static.encoding import Decoder, Encoder
from jaxops.static.executor import Executor
from jaxops.static.feeding import require_declared_shape
from jaxops.static.guards import program_or_default
from jaxops.static.model import Model
from jaxops.static.op_types import as_slot
from jaxops.static.operation import Operation, Use, prune
from jaxops.static.program import Program
from jaxops.static.scope import global_scope
from jaxops.static.variable import Variable

SUFFIX = ".jaxops"
_PADDLE_SUFFIXES = (".json", ".pdmodel", ".pdiparams")


def _names_in(ops: Sequence[Operation]) -> Iterator[str]:
    for op in ops:
        yield from (*op.input_arg_names, *op.output_arg_names)
        for body in op.bodies:
            yield from (*body.parameters, *_names_in(body.ops), *body.results)


def _declaration(variable: Variable) -> dict[str, Any]:
    spec = variable.declared or variable.spec
    flags = {"fed": variable.declared is not None, "persistable": variable.persistable}
    flags |= {"trainable": variable.trainable, "stop_gradient": variable.stop_gradient}
    known = {"shape": spec.shape, "dtype": spec.dtype.name} if spec else {}
    return known | {flag: True for flag, holds in flags.items() if holds}


def save_model(model: Model, prefix: PathLike) -> None:
    """Write what the model's outputs depend on to ``prefix.jaxops``."""
    block, encoder = model.block, Encoder()
    ends = jax.tree.map(lambda v: Use(v.name), [model.inputs, model.outputs])
    ops, _ = prune(block.ops, [use.name for use in jax.tree.leaves(ends[1])])
    names = dict.fromkeys([*(use.name for use in jax.tree.leaves(ends)), *_names_in(ops)])
    variables = {name: _declaration(block.vars[name]) for name in names}
    for name, value in (block.constants | model.weights()).items():
        if name in variables:
            array = unboxed(value)
            require_declared_shape(array, block.vars[name].require_spec(), f"weight {name!r}")
            variables[name]["value"] = encoder.array(array, name)
    inputs, outputs = encoder.value(ends)
    content = {
        "variables": variables,
        "ops": encoder.ops(ops),
        "inputs": inputs,
        "outputs": outputs,
    }
    archive.write(archive.with_suffix(prefix, SUFFIX), "model", content, encoder.arrays)


def _read_model(path: Path) -> Model:
    from jaxops import importers  # noqa: F401 (registers the ops that imported models hold)

    program, values = Program(), dict[str, Any]()
    block = program.global_block()
    with archive.reading(path, "model") as (content, arrays):
        for name, entry in content["variables"].items():
            create = block.create_var if entry.get("fed") else block.declare
            variable = create(name, entry.get("shape"), entry.get("dtype"))
            for flag in ("persistable", "trainable", "stop_gradient"):
                setattr(variable, flag, bool(entry.get(flag)))
            if "value" in entry:
                value = arrays[entry["value"]]
                require_declared_shape(value, variable.require_spec(), f"variable {name!r}")
                (values if variable.persistable else block.constants)[name] = value
        decoder = Decoder(arrays, block.vars)
        block.ops = Recording(decoder.ops(content["ops"]))
        if decoder.unknown_ops:
            raise JaxopsError(
                f"it holds the unknown ops {sorted(decoder.unknown_ops)}: import the module that "
                "registers them, or upgrade jaxops"
            )
        block.op_count = 1 + max((op.number for op in block.ops), default=0)
        ends = decoder.value([content["inputs"], content["outputs"]])
        inputs, outputs = map_items(lambda use: block.vars[use.name], ends)
        return Model(program, inputs, outputs, values)


def load_model(prefix: PathLike) -> Model:
    """The model at ``prefix``, in our format or one of Paddle's."""
    from jaxops import importers

    ours = archive.with_suffix(prefix, SUFFIX)
    given = Path(prefix)
    if given.suffix in _PADDLE_SUFFIXES and given.is_file():
        return importers.load(str(given.with_suffix("")))
    theirs = [p for s in _PADDLE_SUFFIXES if (p := archive.with_suffix(prefix, s)).is_file()]
    if not ours.is_file():
        if not theirs:
            raise FileNotFoundError(f"there is no {ours}, nor Paddle's {given}.json or .pdmodel")
        return importers.load(str(given))
    weights = given.with_name(f"{given.name}.pdiparams")
    if weights in theirs and weights.stat().st_mtime > ours.stat().st_mtime:
        raise JaxopsError(f"{ours} is older than Paddle's {theirs[0]}: name the one that you mean")
    return _read_model(ours)


def require_executor(executor: Any) -> None:
    if not isinstance(executor, Executor | None):
        raise ArgumentTypeError(f"executor must be an Executor, received {executor!r:.60}")


def save_inference_model(
    path_prefix: PathLike,
    feed_vars: Variable | Sequence[Variable],
    fetch_vars: Variable | Sequence[Variable],
    executor: Executor | None = None,
    *,
    program: Program | None = None,
) -> None:
    """Save, in test mode, the ops and the Scope's weights that ``fetch_vars`` depend on."""
    with blaming("save_inference_model", outermost=False):
        require_executor(executor)
        fetches = as_slot(fetch_vars)
        if program is None and fetches and isinstance(fetches[0], Variable):
            program = Program(fetches[0].block)
        test = program_or_default(program).clone(for_test=True)
        outputs = fetches[0] if len(fetches) == 1 else fetches
        save_model(Model(test, as_slot(feed_vars), outputs, test.state_dict()), path_prefix)


def load_inference_model(path_prefix: PathLike, executor: Executor | None = None) -> list[Any]:
    """The Program, the names of its feeds, and its fetches. It also opens Paddle's files.

    The weights go into the Scope. One whose name is taken there gets another, so that no other
    Program's weights are overwritten; ``program.state_dict()`` has them by their own names.
    """
    with blaming("load_inference_model", outermost=False):
        require_executor(executor)
        model, scope = load_model(path_prefix), global_scope()
        for name, value in model.weights().items():
            variable = model.program.global_block().var(name)
            while scope.value(variable.scope_name) is not None:
                variable.scope_name += "'"
            scope.var(variable.scope_name).set(value)
    feeds = [variable.name for variable in jax.tree.leaves(model.inputs)]
    return [model.program, feeds, jax.tree.leaves(model.outputs)]
