"""Reads the ``.json`` file in which Paddle 3 saves a program.

Keys are short: ``#`` is a thing's kind, ``%`` a value's number, ``D`` its data, and ``I``, ``O``
and ``A`` an op's inputs, outputs and attributes. An op's kind starts with its dialect's number.
"""

import json
import math
from collections import ChainMap
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from jaxops.errors import JaxopsError
from jaxops.importers.graph import Block, Graph, Node, Parameter, Value
from jaxops.importers.params import MAX_RANK, read_params
from jaxops.static.block import MOST_NESTED

NEWEST_VERSION = 4
"""The version that Paddle 3.3 writes. Earlier ones differ only in widths and added attributes."""

_T = TypeVar("_T")
_Slot: TypeAlias = Value | list[Value] | None
_Scope: TypeAlias = ChainMap[int, _Slot]

_DTYPES = {
    "bool": "bool", "ui8": "uint8", "i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64",
    "f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64",
    "c64": "complex64", "c128": "complex128",
    "fp8_e4m3fn": "float8_e4m3fn", "fp8_e5m2": "float8_e5m2",
}  # fmt: skip
_NON_FINITE = {"NaN": math.nan, "INF": math.inf, "-INF": -math.inf}
_ATTRIBUTE_TYPES: dict[str, type | tuple[type, ...]] = {
    "bool": bool, "i32": int, "i64": int, "index": int,
    "f32": (float, int), "f64": (float, int), "str": str,
}  # fmt: skip
_DIALECTS = {"0": "builtin.", "1": "", "2": "cf."}


def read_graph(path: Path, params_path: Path) -> Graph:
    """The model in ``path``, with its parameters from ``params_path``."""
    reader = _Reader()
    try:
        block = reader.program(_document(path))
    except JaxopsError as error:
        raise JaxopsError(f"cannot read {path}: {error}") from None
    stored = reader.stored
    arrays = read_params(params_path, {v.name: (v.shape, v.dtype) for v, _ in stored.values()})
    return Graph(block, [Parameter(stored[n][0], x, stored[n][1]) for n, x in arrays.items()])


def _document(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise JaxopsError(error.strerror or str(error)) from None
    except RecursionError:
        raise JaxopsError(f"it nests too deeply: the limit is {MOST_NESTED} blocks") from None
    except ValueError as error:
        raise JaxopsError(f"it is truncated, or is not JSON ({error})") from None


def _damaged(expected: str, found: Any) -> JaxopsError:
    text = type(found).__name__ if isinstance(found, dict | list) else repr(found)[:60]
    return JaxopsError(f"it is damaged: expected {expected}, found {text}")


def _field(record: Any, key: str, kind: type[_T]) -> _T:
    if not isinstance(record, dict):
        raise _damaged(f"a record with {key!r}", record)
    if not isinstance(record.get(key), kind):
        raise _damaged(f"{kind.__name__} under {key!r}", record.get(key))
    return record[key]


def _only(record: Any, key: str) -> Any:
    items = _field(record, key, list)
    if len(items) != 1:
        raise _damaged(f"one item under {key!r}", len(items))
    return items[0]


def _tensor(name: str, declared: Any) -> Value:
    kind, data = _field(declared, "#", str), _field(declared, "D", list)
    if kind not in ("0.t_dtensor", "1.t_dense_tensor_array"):
        raise JaxopsError(f"it holds a value of type {kind!r:.60}, which is not supported")
    if len(data) < 2 or not isinstance(data[1], list) or len(data[1]) > MAX_RANK:
        raise _damaged(f"a dtype and at most {MAX_RANK} sizes", data)
    if any(type(size) is not int or size >= 2**63 for size in data[1]):
        raise _damaged("sizes", str(data[1])[:60])
    is_array, element = kind != "0.t_dtensor", _field(data[0], "#", str).partition(".t_")[2]
    if element not in _DTYPES and not is_array:  # an array that stays empty has no dtype
        raise JaxopsError(f"it holds a value of dtype {element!r:.60}, which is not supported")
    # Paddle does arithmetic on the -1 of an unknown size, so any negative number stands for one.
    shape = tuple(None if size < 0 else size for size in data[1])
    return Value(name, shape, _DTYPES.get(element, "float32"), is_array)


def _slot(name: str, declared: Any) -> _Slot:
    kind = _field(declared, "#", str)
    if kind == "0.t_vec":
        items = enumerate(_field(declared, "D", list))
        return [_tensor(f"{name}.{i}", item) for i, item in items]
    return None if kind == "NULL" else _tensor(name, declared)


def _attribute(record: Any, depth: int = 0) -> Any:
    kind, data = _field(record, "#", str).partition(".a_")[2], record.get("D")
    if kind == "array" and depth < 2:
        return [_attribute(item, depth + 1) for item in _field(record, "D", list)]
    if "VD" in record and _field(record, "VD", str) in _NON_FINITE:
        return _NON_FINITE[record["VD"]]
    if kind == "dtype":
        return None if _field(record, "D", str).startswith("Undefined") else data
    if kind == "scalar" and isinstance(data, list) and len(data) in (2, 3):
        kind, data = ("c128", data[1:]) if len(data) == 3 else (kind, data[1])
    if kind in ("c64", "c128"):
        if not isinstance(data, list) or [type(part) for part in data] != [float, float]:
            raise _damaged("a complex number", data)
        return complex(*data)
    if kind == "intarray" and not all(type(n) is int for n in _field(record, "D", list)):
        raise _damaged("integers", data)
    if kind == "array" or not isinstance(data, _ATTRIBUTE_TYPES.get(kind, object)):
        raise _damaged(f"an attribute of type {kind}", data)
    return data


def _attributes(records: list[Any]) -> dict[str, Any]:
    return {_field(item, "N", str): _attribute(_field(item, "AT", dict)) for item in records}


def _tensors(slots: Any, what: str) -> list[Value]:
    if not isinstance(slots, list) or not all(isinstance(slot, Value) for slot in slots):
        raise _damaged(f"tensors as {what}", slots)
    return slots


class _Reader:
    def __init__(self) -> None:
        self.stored: dict[str, tuple[Value, bool]] = {}
        self.feeds: list[Value] = []
        self.fetches: list[tuple[int, Value]] = []

    def program(self, document: Any) -> Block:
        header = document.get("base_code") if isinstance(document, dict) else None
        if not isinstance(header, dict) or header.get("magic") != "pir":
            raise JaxopsError("it is not a program that Paddle saved: it lacks the mark 'pir'")
        if (version := _field(header, "version", int)) > NEWEST_VERSION:
            raise JaxopsError(
                f"it has version {version}, from a newer Paddle; "
                f"versions up to {NEWEST_VERSION} (Paddle 3.3) are known"
            )
        nodes = self.block(_only(_field(document, "program", dict), "regions"), ChainMap()).nodes
        if not self.fetches:
            raise JaxopsError("it has no outputs: export with paddle.jit.save")
        in_order = sorted(self.fetches, key=lambda fetch: fetch[0])
        return Block(self.feeds, nodes, [value for _, value in in_order])

    def block(self, region: Any, scope: _Scope) -> Block:
        if len(scope.maps) > MOST_NESTED + 1:
            raise JaxopsError(f"its control flow nests deeper than the limit of {MOST_NESTED}")
        record = _only(region, "blocks")
        arguments = [self.define(item, "#", scope) for item in _field(record, "args", list)]
        block = Block(_tensors(arguments, "a block's arguments"), [], [])
        for op in _field(record, "ops", list):
            if _field(op, "#", str) == "p":
                self.parameter(op, scope)
            else:
                self.op(op, block, scope)
        return block

    def define(self, record: Any, key: str, scope: _Scope) -> _Slot:
        number = _field(record, key, int)
        if number == 0:  # an output that is not there
            return None
        if number in scope:
            raise _damaged("a new value", f"value {number} again")
        scope[number] = _slot(f"%{number}", _field(record, "TT", dict))
        return scope[number]

    def parameter(self, op: dict[str, Any], scope: _Scope) -> None:
        name = (_field(op, "A", list) or [None])[-1]
        if not isinstance(name, str):
            raise _damaged("a parameter's name", name)
        (value,) = _tensors([self.define(op.get("O"), "%", scope)], "parameters")
        # The flags are persistable, stop_gradient and trainable. A file may omit them.
        flags = op.get("OA")
        is_trainable = not isinstance(flags, list) or flags[2:] == [1]
        value.name = name
        scope[op["O"]["%"]] = self.stored.setdefault(name, (value, is_trainable))[0]

    def op(self, op: dict[str, Any], block: Block, scope: _Scope) -> None:
        dialect, _, name = op["#"].partition(".")
        kind = _DIALECTS[dialect] + name if dialect in _DIALECTS else op["#"]
        numbers = [_field(item, "%", int) for item in _field(op, "I", list)]
        if unknown := [number for number in numbers if number and number not in scope]:
            raise _damaged(f"the inputs of {kind:.60} to be defined", f"value {unknown[0]}")
        inputs = [scope.get(number) for number in numbers]
        regions = _field(op, "regions", list) if "regions" in op else []
        blocks = [self.block(region, scope.new_child()) for region in regions]
        outputs = [self.define(item, "%", scope) for item in _field(op, "O", list)]
        node = Node(kind, inputs, _attributes(_field(op, "A", list)), outputs, blocks)
        if (same := _regrouped(node)) is not None:
            block.nodes += [inner for own in blocks for inner in own.nodes]
            if len(same) != len(outputs):
                raise _damaged(f"{len(same)} outputs of {kind}", len(outputs))
            scope.update(zip((item["%"] for item in op["O"]), same, strict=True))
        elif kind == "cf.yield":
            block.results = _tensors(inputs, "a block's results")
        elif kind in ("data", "feed"):
            self.feed(node, _attributes(_field(op, "OA", list)) if "OA" in op else {})
        elif kind == "fetch":
            column = _field(node.attributes, "col", int)
            self.fetches += [(column, value) for value in _tensors(inputs, "outputs")]
        else:
            block.nodes.append(node)

    def feed(self, node: Node, flags: dict[str, Any]) -> None:
        for value in _tensors(node.outputs, "inputs"):
            value.name = _field(node.attributes, "name", str)
            if flags.get("persistable") == [True]:
                self.stored[value.name] = value, False
            else:
                self.feeds.append(value)


def _regrouped(node: Node) -> list[Any] | None:
    """The outputs of an op that only packs or unpacks a list of tensors, or wraps other ops."""
    if node.type == "pylayer" and len(node.blocks) == 1:  # its custom backward pass is not saved
        return node.blocks[0].results
    if node.type == "builtin.combine":
        return [_tensors(node.inputs, "the items of a list")]
    if node.type not in ("builtin.split", "builtin.slice"):
        return None
    items = _tensors(node.inputs[0] if node.inputs else None, "the items of a list")
    if node.type == "builtin.split":
        return items
    index = _field(node.attributes, "index", int)
    return items[index : index + 1]
