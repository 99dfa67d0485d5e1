"""A .pdmodel that cannot be run is refused, with the file and the cause."""

import contextlib
import sys

import numpy as np
import pytest

import jaxops
from jaxops.errors import JaxopsError
from jaxops.importers.legacy.description import program_class
from jaxops.static.block import MOST_NESTED
from tests.importers.legacy_support import exported, extract, op, write

pytest.importorskip("google.protobuf")
X = np.ones((2, 3), np.float32)
ONE = {"X": "x"}


def refused(prefix, cause):
    with pytest.raises(JaxopsError, match=rf"{prefix.name}\.pdmodel.*{cause}"):
        jaxops.jit.load(prefix)


@pytest.mark.parametrize(
    ("ops", "cause"),
    [
        ([op("lstm", ONE), op("relu", ONE), op("hash", ONE)], "not supported: hash, lstm$"),
        ([op("relu", ONE, fuse_activation="tanh")], "relu op.*fuse_activation='tanh' is not"),
        ([op("relu", ONE | {"ResidualData": "x"})], "input ResidualData is not supported"),
        ([op("matmul", ONE | {"Y": "x"}, head_number=2)], "head_number=2 is not supported"),
        ([op("relu", {})], "input X is missing"),
        ([op("transpose2", ONE)], "attribute axis is missing"),
        ([op("relu", {"X": "y"})], "'y' is read before"),
        ([op("relu", {"X": "z"})], "no tensor called 'z'"),
        ([op("cast", ONE, out_dtype=99)], "dtype code 99"),
        ([op("flatten", ONE, axis="one")], "flatten op.*malformed"),
        ([op("elementwise_add", ONE | {"Y": "v"}, axis=2)], "axis must lie between 0 and 1"),
        ([op("scale", {"X": "v"}, "v", bias=1.0), op("relu", {"X": "v"})], "keeps no state"),
        ([op("while", {"Condition": "x"}, sub_block=0)], "block 0 is missing or reused"),
        ([op("while", {"Condition": "x"}, sub_block=7)], "block 7 is missing or reused"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_program_that_cannot_be_honoured(ops, cause, tmp_path):
    refused(write(tmp_path, ops, x=X, y=X, v=X[0], saved=["v"]), cause)


def test_nesting_works_to_its_limit_and_no_further(tmp_path):
    def nested(depth):
        enter = {"inputs": {"Cond": "x"}, "is_scalar_condition": True}
        blocks = [[op("conditional_block", **enter, sub_block=i + 1)] for i in range(depth)]
        blocks[0].insert(0, op("assign", ONE))
        flag = np.ones(1, bool)
        return write(tmp_path, *blocks, [op("logical_not", ONE)], x=flag, y=flag)

    assert not jaxops.jit.load(nested(MOST_NESTED))(np.ones(1, bool)).item()
    for depth in (MOST_NESTED + 1, 2000):
        refused(nested(depth), f"nests more than {MOST_NESTED} deep")


def test_files_that_are_cut_foreign_or_newer(tmp_path):
    prefix = extract("classifier", tmp_path)
    path = prefix.with_suffix(".pdmodel")
    whole = path.read_bytes()
    for content in (b"", whole[:1], whole[: len(whole) // 2], b'{"base_code": 1}', b"\x33" * 9000):
        path.write_bytes(content)
        refused(prefix, "truncated or damaged")
    program = program_class().FromString(whole)
    program.version.number = 4_001_000
    path.write_bytes(program.SerializeToString())
    refused(prefix, r"Paddle 4\.1, which is newer")


def test_another_model_s_parameters(tmp_path):
    prefix, other = extract("classifier", tmp_path), extract("branches", tmp_path)
    other.with_suffix(".pdiparams").replace(prefix.with_suffix(".pdiparams"))
    with pytest.raises(JaxopsError, match=r"classifier\.pdiparams.*do not belong together"):
        jaxops.jit.load(prefix)


def test_without_protobuf_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.protobuf.message", None)
    refused(extract("classifier", tmp_path), "pip install protobuf")


def _change_a_byte(content, rng):
    changed = bytearray(content)
    changed[rng.integers(len(content) - 1500)] = rng.integers(256)  # the rest lists op versions
    return changed


def _change_a_field(content, rng):
    """Most changed bytes spoil the encoding, and so never reach the translation."""
    program = program_class().FromString(content)

    def pick(items):
        return items[int(rng.integers(len(items)))]

    ops = [op for block in program.blocks for op in block.ops]
    victim, donor = pick(ops), pick(ops)
    parts = pick([victim.inputs, victim.outputs, victim.attributes])
    variable = pick(pick([b for b in program.blocks if b.variables]).variables)
    match rng.integers(7):
        case 0:
            victim.type = donor.type
        case 1:
            victim.CopyFrom(donor)
        case 2 if parts:
            parts.remove(pick(parts))
        case 3 if victim.attributes:
            pick(victim.attributes).kind = rng.integers(19)
        case 4 if victim.attributes:
            attribute = pick(victim.attributes)
            attribute.int = attribute.block = pick([-1, 0, 1, 3, 2**31 - 1])
            attribute.ints.append(attribute.int)
        case 5:
            pick([*victim.inputs, *victim.outputs]).variables[:] = [variable.name] * pick([1, 1, 2])
        case _:
            variable.type.dense.tensor.sizes[:] = pick([[], [1], [2**62] * 3, [1] * 40])
            variable.type.kind = pick([7, 7, 13])
    return program.SerializeToString()


def _fuzz(prefix, count):
    path, rng = prefix.with_suffix(".pdmodel"), np.random.default_rng(0)
    whole, loaded = path.read_bytes(), 0
    for mutate in [_change_a_byte, _change_a_field, _change_a_field] * (count // 3):
        path.write_bytes(mutate(whole, rng))
        with contextlib.suppress(JaxopsError):
            jaxops.jit.load(prefix)
            loaded += 1
    assert 0 < loaded < count


@pytest.mark.parametrize("name", ["classifier", "branches", "lists"])
def test_a_mutated_file_loads_or_raises_our_error(name, tmp_path):
    _fuzz(extract(name, tmp_path), 90)


@pytest.mark.long
@pytest.mark.parametrize("name", exported())
def test_many_mutated_files_load_or_raise_our_error(name, tmp_path):
    _fuzz(extract(name, tmp_path), 300)
