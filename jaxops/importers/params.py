"""Reads a ``.pdiparams`` file: one nameless record for each parameter, in order of name.

A record is, in little-endian: a 32-bit version; a 64-bit count of offset tables, each a 64-bit
length and its bytes; another 32-bit version; a 32-bit length and that many bytes which describe the
tensor; then the elements.
"""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from jaxops.dtypes import DType, DTypeLike
from jaxops.errors import JaxopsError
from jaxops.static.op_types import DTYPE_CODES

MAX_RANK = 32
_MAX_OFFSET_TABLES = 16
_MAX_DESCRIPTION = 11 * (MAX_RANK + 1)  # a tag and a varint of up to 10 bytes for each field
_PICKLE_STARTS = {bytes([0x80, protocol]) for protocol in range(2, 6)}


def is_saved(name: str) -> bool:
    """Whether Paddle writes a record for this parameter.

    The mark need not end the name: copying a layer adds a suffix after it.
    """
    return "__non_persistable" not in name


def read_params(
    path: str | os.PathLike[str], expected: Mapping[str, tuple[Sequence[int | None], DTypeLike]]
) -> dict[str, NDArray[Any]]:
    """The arrays in ``path``, given the shape and dtype of each parameter that the model declares.

    A size of -1 or None matches any. Names that Paddle does not save are left out of the result,
    and a model with nothing to read needs no file.
    """
    names = sorted(filter(is_saved, expected))
    if not names and not os.path.exists(path):
        return {}
    try:
        with open(path, "rb") as file:
            return _read_all(_Records(file), {name: expected[name] for name in names})
    except OSError as error:
        cause = error.strerror or str(error)
        pickled = os.path.splitext(path)[0] + ".pdparams"
        if isinstance(error, FileNotFoundError) and os.path.exists(pickled):
            cause += f", and {pickled} {_PICKLED}"
    except JaxopsError as error:
        cause = str(error)
    raise JaxopsError(f"cannot read {os.fspath(path)}: {cause}")


_PICKLED = (
    "is a pickle from paddle.save, and loading a pickle can run any code; "
    "export the model with paddle.jit.save"
)


def _read_all(
    records: "_Records", expected: Mapping[str, tuple[Sequence[int | None], DTypeLike]]
) -> dict[str, NDArray[Any]]:
    if records.file.read(2) in _PICKLE_STARTS:
        raise JaxopsError(f"it {_PICKLED}")
    records.file.seek(0)
    arrays: dict[str, NDArray[Any]] = {}
    for name, (shape, dtype) in expected.items():
        if not records.left:
            raise JaxopsError(
                f"it is truncated, or belongs to another model: it holds {len(arrays)} "
                f"parameters, and the model has {len(expected)}"
            )
        try:
            arrays[name] = records.next(shape, np.dtype(dtype))
        except JaxopsError as error:
            raise JaxopsError(f"at parameter {name!r}, {error}") from None
    if records.left:
        raise JaxopsError(
            f"it belongs to another model: {records.left} bytes follow "
            f"the {len(expected)} parameters that this model has"
        )
    return arrays


class _Records:
    """Reads nothing, and allocates nothing, that the rest of the file is too short to hold."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.left = os.fstat(file.fileno()).st_size

    def next(self, shape: Sequence[int | None], dtype: DType) -> NDArray[Any]:
        self._version()
        for _ in range(self._integer(8, _MAX_OFFSET_TABLES)):
            self.file.seek(self._claim(self._integer(8)), os.SEEK_CUR)
        self._version()
        description = self.file.read(self._claim(self._integer(4, _MAX_DESCRIPTION)))
        found_dtype, found = _described(description)
        if found_dtype != dtype or not _fits(found, shape):
            raise JaxopsError(
                f"the file holds {found_dtype}{found} and the model declares {dtype}{list(shape)}: "
                "they do not belong together"
            )
        data = self.file.read(self._claim(math.prod(found) * dtype.itemsize))
        try:
            return np.frombuffer(data, dtype).reshape(found)
        except ValueError:  # no elements, along sizes too large to multiply
            raise JaxopsError(f"the file is damaged: no array has shape {found}") from None

    def _claim(self, size: int) -> int:
        if size > self.left:
            raise JaxopsError(f"the file is truncated: {size} bytes are due, {self.left} remain")
        self.left -= size
        return size

    def _integer(self, size: int, limit: float = math.inf) -> int:
        value = int.from_bytes(self.file.read(self._claim(size)), "little")
        if value > limit:
            raise JaxopsError(
                f"the file is damaged: it gives {value} for a count of {limit} at most"
            )
        return value

    def _version(self) -> None:
        if version := self._integer(4):
            raise JaxopsError(
                f"the record has version {version} and only 0 is known: "
                "the file is from a newer Paddle, or is not a .pdiparams"
            )


def _fits(found: Sequence[int], shape: Sequence[int | None]) -> bool:
    if {tuple(found), tuple(shape)} == {(), (1,)}:  # Paddle before 2.5 had no 0-d tensors
        return True
    return len(found) == len(shape) and all(
        size in (actual, -1, None) for actual, size in zip(found, shape, strict=True)
    )


def _described(description: bytes) -> tuple[DType, list[int]]:
    """Decodes a TensorDesc, which is varints alone: tag 8 and a dtype, then 16 before each size."""
    numbers, value, shift = [], 0, 0
    for byte in description:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(value)
            value = shift = 0
    tags, values = numbers[::2], numbers[1::2]
    if shift or tags != [8] + [16] * (len(values) - 1) or not 0 < len(values) <= MAX_RANK + 1:
        raise JaxopsError("the file is damaged: the record's dtype and shape are unreadable")
    if values[0] not in DTYPE_CODES:
        raise JaxopsError(f"the record has dtype code {values[0]}, which is not supported")
    return DTYPE_CODES[values[0]], values[1:]
