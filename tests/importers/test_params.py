"""Reading a .pdiparams, whole and damaged."""

import pickle
import struct
import tracemalloc

import numpy as np
import pytest

from jaxops.errors import JaxopsError
from jaxops.importers.params import read_params
from jaxops.static.op_types import DTYPE_CODES

CODES = {dtype: code for code, dtype in DTYPE_CODES.items()}


def varint(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)


def record(array, *, shape=None, version=0, tables=(), code=None):
    sizes = b"".join(b"\x10" + varint(size) for size in shape or array.shape)
    description = b"\x08" + varint(code or CODES[array.dtype]) + sizes
    head = struct.pack("<IQ", version, len(tables))
    head += b"".join(struct.pack("<Q", len(table)) + table for table in tables)
    return head + struct.pack("<Ii", 0, len(description)) + description + array.tobytes()


A, B = np.arange(260, dtype="float32").reshape(2, 130), np.array(2**40)
EXPECTED = {"w_2": ((), "int64"), "w_10": ((2, 130), "float32")}
WHOLE = record(A) + record(B)


@pytest.fixture
def read(tmp_path):
    def read(content, expected=EXPECTED):
        (tmp_path / "m.pdiparams").write_bytes(content)
        return read_params(tmp_path / "m.pdiparams", expected)

    return read


def test_records_are_in_the_order_of_names_as_text_without_the_unsaved(read):
    unsaved = ["a__non_persistable", "a__non_persistable_deepcopy_4"]
    arrays = read(WHOLE, EXPECTED | dict.fromkeys(unsaved, ((), "uint8")))
    assert list(arrays) == ["w_10", "w_2"]
    np.testing.assert_array_equal(arrays["w_10"], A, strict=True)
    np.testing.assert_array_equal(arrays["w_2"], B, strict=True)


@pytest.mark.parametrize("dtype", CODES, ids=str)
def test_every_dtype_with_offset_tables_and_unknown_sizes(read, dtype):
    array = np.arange(6).reshape(3, 2).astype(dtype)
    arrays = read(record(array, tables=[bytes(16)]), {"w": ((-1, None), dtype)})
    np.testing.assert_array_equal(arrays["w"], array, strict=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (record(A), "holds 1 parameters, and the model has 2"),
        (WHOLE + record(B), "another model: 30 bytes follow"),
        (record(A.T) + record(B), r"'w_10'.*float32\[130, 2\].*float32\[2, 130\]"),
        (record(A.astype("int32")) + record(B), "holds int32"),
        (record(A, version=1), "version 1.*newer Paddle"),
        (record(A, code=32), "dtype code 32"),
        (struct.pack("<IQ", 0, 2**60), "damaged"),
        (struct.pack("<IQQ", 0, 1, 2**60), "truncated"),
        (struct.pack("<IQIi", 0, 0, 0, -1), "damaged"),
        (pickle.dumps({"w": 1}), "is a pickle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(read, content, cause):
    with pytest.raises(JaxopsError, match=rf"m\.pdiparams: .*{cause}"):
        read(content)


def test_a_file_cut_anywhere_is_called_truncated(read):
    for length in [*range(40), *range(len(WHOLE) - 40, len(WHOLE))]:
        with pytest.raises(JaxopsError, match="truncated"):
            read(WHOLE[:length])


def test_a_huge_declared_size_allocates_nothing(read):
    tracemalloc.start()
    try:
        with pytest.raises(JaxopsError, match="truncated"):
            read(record(A, shape=[2**28]), {"w": ([2**28], "float32")})
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
    with pytest.raises(JaxopsError, match="no array has shape"):
        read(record(A[:0], shape=[0, 2**62, 2**62]), {"w": ([-1] * 3, "float32")})


def test_a_missing_file(tmp_path):
    assert read_params(tmp_path / "m.pdiparams", {}) == {}
    with pytest.raises(JaxopsError, match=r"m\.pdiparams: No such file or directory$"):
        read_params(tmp_path / "m.pdiparams", EXPECTED)
    (tmp_path / "m.pdparams").touch()
    with pytest.raises(JaxopsError, match=r"m\.pdparams is a pickle"):
        read_params(tmp_path / "m.pdiparams", EXPECTED)
