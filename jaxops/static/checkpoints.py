"""Saving the state of a training run, to resume from."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxops.core import generator
from jaxops.core.convert import host_array
from jaxops.core.handles import is_box
from jaxops.errors import JaxopsError, blaming
from jaxops.static import archive
from jaxops.static.archive import PathLike
from jaxops.static.encoding import Decoder, Encoder
from jaxops.static.executor import Executor
from jaxops.static.guards import program_or_default
from jaxops.static.parameters import GENERATED_NAME
from jaxops.static.program import Program
from jaxops.static.saving import require_executor
from jaxops.static.scope import global_scope
from jaxops.static.variable import Variable
from jaxops.tensor import Tensor

SUFFIX = ".jaxops-state"


def _state_of(program: Program) -> dict[str, Variable]:
    """The persistable Variables, under names that a rebuilt Program has too."""
    order: dict[str, int] = {}

    def renumber(match: Any) -> str:
        return f"#{order.setdefault(match[0], len(order))}"

    variables = program_or_default(program).list_vars()
    return {GENERATED_NAME.sub(renumber, v.name): v for v in variables if v.persistable}


def save(program: Program, model_path: PathLike) -> None:
    """Save every persistable Variable, the optimizer's included, and the random generator."""
    with blaming("static.save"):
        encoder, scope, keys = Encoder(), global_scope(), {}
        for name, variable in _state_of(program).items():
            if (value := scope.value(variable.scope_name)) is not None:
                keys[name] = encoder.array(value, name)
            elif variable.declared:
                raise JaxopsError(f"{variable.name!r} has no value: run the startup Program")
        content = {"variables": keys, "generator": encoder.array(generator.get_state())}
        archive.write(archive.with_suffix(model_path, SUFFIX), "state", content, encoder.arrays)


def load(
    program: Program,
    model_path: PathLike,
    executor: Executor | None = None,
    var_list: Sequence[Variable] | None = None,
) -> None:
    """Restore what ``save`` wrote, or only ``var_list``. If anything differs, nothing changes."""
    with blaming("static.load"):
        require_executor(executor)
        state = _state_of(program)
        if var_list is not None:
            chosen = {program_or_default(program).global_block().own(v) for v in var_list}
            if others := [v.name for v in chosen if not v.persistable]:
                raise JaxopsError(f"var_list must hold persistable Variables, received {others}")
            state = {name: variable for name, variable in state.items() if variable in chosen}
        with archive.reading(archive.with_suffix(model_path, SUFFIX), "state") as (content, arrays):
            saved = {name: arrays[key] for name, key in content["variables"].items()}
            if missing := [v.name for name, v in state.items() if v.declared and name not in saved]:
                raise JaxopsError(f"it has no value for {missing}")
            values = {v.name: saved[name] for name, v in state.items() if name in saved}
            words = arrays[content["generator"]]
            program_or_default(program).set_state_dict(values)
            if var_list is None:
                generator.set_state(words)


def _is_plain(node: Any) -> bool:
    return type(node) in (dict, list, tuple, type(None))


def _paths(tree: Any) -> list[str]:
    return [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]


def save_tree(obj: Any, path: PathLike) -> None:
    """Save a pytree of arrays, Tensors, keys, numbers and strings, such as a training state."""
    with blaming("save"):
        encoder, leaves = Encoder(), jax.tree.leaves(obj)
        content = {"paths": _paths(obj), "leaves": encoder.value(leaves)}
        nodes = jax.tree.leaves(obj, is_leaf=lambda x: not _is_plain(x))
        if len(nodes) == len(leaves) and all(
            node is leaf or isinstance(node, Tensor)
            for node, leaf in zip(nodes, leaves, strict=True)
        ):
            content["tensors"] = [i for i, node in enumerate(nodes) if isinstance(node, Tensor)]
            outline = jax.tree.structure(obj, is_leaf=is_box)
            content["tree"] = encoder.value(jax.tree.unflatten(outline, range(len(leaves))))
        archive.write(archive.with_suffix(path, ""), "pytree", content, encoder.arrays)


def _describe(leaf: Any) -> str:
    return f"{leaf.dtype}{list(leaf.shape)}" if hasattr(leaf, "shape") else "a Python value"


def load_tree(path: PathLike, *, like: Any = None) -> Any:
    """What ``save`` wrote. Classes are not saved, so a pytree that has its own needs ``like``.

    ``like`` is a pytree of the same structure and shapes, such as the initial state.
    """
    with (
        blaming("load"),
        archive.reading(archive.with_suffix(path, ""), "pytree") as (content, arrays),
    ):
        decoder = Decoder(arrays, {})
        leaves = [
            jax.device_put(host_array(x, name)) if isinstance(x, np.ndarray) else x
            for name, x in zip(content["paths"], decoder.value(content["leaves"]), strict=True)
        ]
        if like is None:
            if "tree" not in content:
                raise JaxopsError("it holds more than dicts, lists and tuples: pass like=")
            for i in content["tensors"]:
                leaves[i] = Tensor(leaves[i])
            return jax.tree.map(leaves.__getitem__, decoder.value(content["tree"]))
        if (paths := _paths(like)) != content["paths"]:
            different = sorted(set(paths).symmetric_difference(content["paths"]))
            raise JaxopsError(f"it differs from like in {different or 'order'!s:.300}")
        for name, leaf, model in zip(paths, leaves, jax.tree.leaves(like), strict=True):
            if np.shape(leaf) != np.shape(model):
                raise JaxopsError(f"{name} is {_describe(leaf)}, and {_describe(model)} in like")
        return jax.tree.unflatten(jax.tree.structure(like), leaves)
