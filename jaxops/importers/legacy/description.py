"""Parses a ``.pdmodel``, a protobuf ``ProgramDesc``, into plain records."""

import functools
from dataclasses import dataclass
from typing import Any

from jaxops.errors import JaxopsError, needing
from jaxops.static.op_types import DTYPE_CODES

NEWEST_MAJOR_VERSION = 3

# The fields that we read, as "name number type". Text is read as bytes and enums as integers, so
# that every protobuf release treats bad values alike.
_MESSAGES = {
    "Program": "blocks 1 Block*, version 4 Version",
    "Version": "number 1 int64",
    "Block": "variables 3 Variable*, ops 4 Op*",
    "Variable": "name 1 bytes, type 2 Type, persistable 3 bool, is_parameter 5 bool, "
    "stop_gradient 6 bool",
    "Type": "kind 1 int32, dense 3 Holder, array 4 Holder",
    "Holder": "tensor 1 Tensor",
    "Tensor": "dtype 1 int32, sizes 2 int64*",
    "Op": "inputs 1 Slot*, outputs 2 Slot*, type 3 bytes, attributes 4 Attribute*",
    "Slot": "name 1 bytes, variables 2 bytes*",
    "Attribute": "name 1 bytes, kind 2 int32, int 3 int32, float 4 float, text 5 bytes, "
    "ints 6 int32*, floats 7 float*, texts 8 bytes*, bool 10 bool, bools 11 bool*, block 12 int32, "
    "long 13 int64, blocks 14 int32*, longs 15 int64*, doubles 16 double*, variable 17 bytes, "
    "variables 18 bytes*, double 19 double, scalar 20 Scalar, scalars 21 Scalar*",
    "Scalar": "kind 1 int32, bool 2 bool, long 3 int64, double 4 double, complex 5 Complex",
    "Complex": "real 1 double, imag 2 double",
}
# The field that holds the value, for each kind of attribute and of scalar.
_ATTRIBUTE_FIELDS = dict(enumerate([
    "int", "float", "text", "ints", "floats", "texts", "bool", "bools", "block", "long", "blocks",
    "longs", "doubles", "variable", "variables", "double", "scalar", "scalars",
]))  # fmt: skip
_SCALAR_FIELDS = {1: "bool", 2: "long", 3: "double", 4: "complex"}
_DENSE_TENSOR, _TENSOR_ARRAY = 7, 13


@dataclass(frozen=True)
class Reference:
    """An attribute whose value is that of a variable."""

    name: str


@dataclass(frozen=True)
class VariableDescription:
    shape: tuple[int | None, ...]
    dtype_code: int
    is_array: bool
    is_saved: bool
    is_frozen: bool


@dataclass(frozen=True)
class OpDescription:
    type: str
    inputs: dict[str, list[str]]
    """The names of the variables in each slot that has any."""
    outputs: dict[str, list[str]]
    attributes: dict[str, Any]
    major_version: int
    """Of the Paddle that wrote it, or 0 if the file does not say."""


@dataclass(frozen=True)
class BlockDescription:
    variables: dict[str, VariableDescription]
    """Tensors and tensor arrays only."""
    ops: list[OpDescription]


def parse(content: bytes) -> list[BlockDescription]:
    """The program's blocks. The first is the outermost."""
    with needing("protobuf", "a .pdmodel"):
        from google.protobuf.message import DecodeError
    try:
        program = program_class().FromString(content)
    except (DecodeError, RecursionError):  # protobuf in pure Python recurses into unknown groups
        program = None
    if program is None or not program.blocks:
        raise JaxopsError("it is truncated or damaged, or is not a Paddle program")
    major, rest = divmod(program.version.number, 1_000_000)
    if major > NEWEST_MAJOR_VERSION:
        raise JaxopsError(
            f"it is from Paddle {major}.{rest // 1000}, "
            f"which is newer than the {NEWEST_MAJOR_VERSION}.x that this release reads"
        )
    return [_block(block, major) for block in program.blocks]


def dtype_name(code: Any) -> str:
    if type(code) is not int or code not in DTYPE_CODES:
        raise JaxopsError(f"dtype code {code!r} is not supported")
    return DTYPE_CODES[code].name


@functools.cache
def program_class() -> Any:
    """Built at run time, since generated code is tied to a range of protobuf versions."""
    from google.protobuf import descriptor_pb2, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="jaxops_legacy.proto", package="jaxops_legacy")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, kind in map(str.split, fields.split(",")):
            label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            kind = kind.rstrip("*")
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".jaxops_legacy.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])["jaxops_legacy.Program"]


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def _block(block: Any, major_version: int) -> BlockDescription:
    tensors = [v for v in block.variables if v.type.kind in (_DENSE_TENSOR, _TENSOR_ARRAY)]
    ops = [_op(op, major_version) for op in block.ops]
    return BlockDescription({_text(v.name): _variable(v) for v in tensors}, ops)


def _variable(variable: Any) -> VariableDescription:
    is_array = variable.type.kind == _TENSOR_ARRAY
    tensor = (variable.type.array if is_array else variable.type.dense).tensor
    is_buffer = variable.HasField("is_parameter") and not variable.is_parameter
    return VariableDescription(
        tuple(None if size < 0 else size for size in tensor.sizes),
        tensor.dtype,
        is_array,
        is_saved=variable.persistable and not is_array,
        is_frozen=variable.stop_gradient or is_buffer,
    )


def _op(op: Any, major_version: int) -> OpDescription:
    def slots(given: Any) -> dict[str, list[str]]:
        return {_text(s.name): list(map(_text, s.variables)) for s in given if s.variables}

    # Those that start with op_ say where the op came from, and can be most of the file.
    attributes = {
        _text(a.name): _attribute(a) for a in op.attributes if not a.name.startswith(b"op_")
    }
    return OpDescription(
        _text(op.type), slots(op.inputs), slots(op.outputs), attributes, major_version
    )


def _attribute(message: Any, fields: dict[int, str] = _ATTRIBUTE_FIELDS) -> Any:
    if message.kind not in fields:
        raise JaxopsError(f"an attribute is of kind {message.kind}, which is not known")
    field = fields[message.kind]
    value, kind = getattr(message, field), field.removesuffix("s")
    return _element(kind, value) if kind == field else [_element(kind, item) for item in value]


def _element(kind: str, value: Any) -> Any:
    match kind:
        case "text":
            return _text(value)
        case "variable":
            return Reference(_text(value))
        case "scalar":
            return _attribute(value, _SCALAR_FIELDS)
        case "complex":
            return complex(value.real, value.imag)
    return value
