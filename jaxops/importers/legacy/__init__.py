"""Reads the ``.pdmodel`` format of Paddle 1 and 2, by translating its ops into PIR's."""

from pathlib import Path

from jaxops import dtypes
from jaxops.errors import JaxopsError
from jaxops.importers.graph import Block, Graph, Parameter, Value, refuse_overwriting
from jaxops.importers.legacy.control_flow import SUPPORTED, Translator
from jaxops.importers.legacy.description import BlockDescription, parse
from jaxops.importers.legacy.scope import Scope
from jaxops.importers.params import is_saved, read_params
from jaxops.importers.pruning import prune


def read_graph(path: Path, params_path: Path) -> Graph:
    """The model in ``path``, with its parameters from ``params_path``."""
    try:
        blocks = parse(path.read_bytes())
        block, stored = _translated(blocks)
    except OSError as error:
        raise JaxopsError(f"cannot read {path}: {error.strerror or error}") from None
    except JaxopsError as error:
        raise JaxopsError(f"cannot read {path}: {error}") from None
    arrays = read_params(params_path, {name: (v.shape, v.dtype) for name, v in stored.items()})
    frozen = _frozen(blocks)
    parameters = []
    for name, array in arrays.items():
        stored[name].shape = array.shape
        is_trainable = dtypes.is_inexact(array.dtype) and name not in frozen
        parameters.append(Parameter(stored[name], array, is_trainable))
    return Graph(block, parameters)


def _translated(blocks: list[BlockDescription]) -> tuple[Block, dict[str, Value]]:
    """The outermost block, and the Values that are stored with the model."""
    if unknown := sorted({op.type for block in blocks for op in block.ops} - SUPPORTED):
        raise JaxopsError(f"it uses op types that are not supported: {', '.join(unknown)}")
    saved = {n: v for b in blocks for n, v in b.variables.items() if v.is_saved and is_saved(n)}
    scope = Scope(blocks[0].variables | saved, None)
    stored = {name: scope.fresh(name) for name in saved}
    feeds = [scope.fresh(name) for name in _in_columns(blocks[0], "feed")]
    scope.values.update(stored | {value.name: value for value in feeds})
    Translator(blocks).run(0, scope)
    fetches = [scope.read(name) for name in _in_columns(blocks[0], "fetch")]
    if not fetches:
        raise JaxopsError("it has no outputs: export with paddle.jit.save")
    block = Block(feeds, list(scope.nodes), fetches)
    needed = prune(block)
    for name, value in stored.items():
        if value in needed and scope.peek(name) is not value:
            refuse_overwriting(name)
    return block, stored


def _in_columns(block: BlockDescription, kind: str) -> list[str]:
    """The variables that are fed or fetched, in the order of the model's inputs or outputs."""
    columns = []
    for op in block.ops:
        if op.type.removesuffix("_v2") == kind:
            names = op.outputs.get("Out", []) if kind == "feed" else op.inputs.get("X", [])
            if type(column := op.attributes.get("col")) is not int or len(names) != 1:
                raise JaxopsError(f"it is damaged: a {kind} op lacks its column or its variable")
            columns.append((column, names[0]))
    return list(dict(sorted(columns)).values())  # exporting twice repeats the columns


def _frozen(blocks: list[BlockDescription]) -> set[str]:
    """Old files have no flags, so running statistics are also known by the slots that they fill."""
    flagged = {name for b in blocks for name, v in b.variables.items() if v.is_frozen}
    norms = [op for block in blocks for op in block.ops if op.type.endswith("batch_norm")]
    return flagged | {n for op in norms for s in ("Mean", "Variance") for n in op.inputs.get(s, [])}
