"""What the tests of .pdmodel files share."""

import runpy
import zipfile
from pathlib import Path

import jax
import numpy as np

import jaxops
from jaxops.importers.legacy.description import program_class
from jaxops.static.op_types import DTYPE_CODES

ARCHIVE = Path(__file__).with_name("legacy_models.zip")
"""Written by Paddle 2.6.2, from tests/parity/legacy_zoo.py."""
_KINDS = {
    int: (0, "int"),
    float: (1, "float"),
    str: (2, "text"),
    list: (3, "ints"),
    bool: (6, "bool"),
}


def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


def exported():
    with zipfile.ZipFile(ARCHIVE) as archive:
        return [Path(name).stem for name in archive.namelist() if name.endswith(".pdmodel")]


def extract(name, folder):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(folder, [n for n in archive.namelist() if Path(n).stem == name])
    return folder / name


def assert_close(got, want, label=""):
    """To 1e-4 of the output's scale."""
    assert (got.shape, got.dtype.kind) == (want.shape, want.dtype.kind), label
    if want.dtype.kind == "f":
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * scale, err_msg=label)
    else:
        np.testing.assert_array_equal(got, want, err_msg=label)


def assert_matches_recording(prefix, runs=slice(None)):
    """The model gives the outputs that Paddle gave, which ``prefix.npz`` holds."""
    model, recording = jaxops.jit.load(prefix), {}
    with np.load(f"{prefix}.npz") as arrays:
        for name in arrays.files:
            recording.setdefault(int(name[1]), {"x": [], "y": []})[name[0]].append(arrays[name])
    for number, run in list(recording.items())[runs]:
        outputs = jax.tree.leaves(model(*run["x"]))
        for i, (got, want) in enumerate(zip(outputs, run["y"], strict=True)):
            assert_close(got, want, f"output {i} of run {number}")


def op(type, inputs, output="y", **attributes):
    return {"type": type, "inputs": inputs, "output": output, "attributes": attributes}


def write(folder, *blocks, saved=(), **variables):
    """A .pdmodel that feeds ``x`` and fetches ``y``. Each variable is declared like its array."""
    program, codes = program_class()(), {dtype: code for code, dtype in DTYPE_CODES.items()}
    feed, fetch = op("feed", {}, "x", col=0), op("fetch", {"X": "y"}, "fetch", col=0)
    for ops in [[feed, *blocks[0], fetch], *blocks[1:]]:
        block = program.blocks.add()
        for given in ops:
            made = block.ops.add(type=given["type"].encode())
            made.outputs.add(name=b"Out", variables=[given["output"].encode()])
            for slot, name in given["inputs"].items():
                made.inputs.add(name=slot.encode(), variables=[name.encode()])
            for name, value in given["attributes"].items():
                kind, field = _KINDS[type(value)]
                stored = value.encode() if isinstance(value, str) else value
                made.attributes.add(name=name.encode(), kind=kind, **{field: stored})
    for name, array in variables.items():
        tensor = {"dtype": codes[array.dtype], "sizes": array.shape}
        declared = {"kind": 7, "dense": {"tensor": tensor}}
        program.blocks[0].variables.add(
            name=name.encode(), type=declared, persistable=name in saved
        )
    (folder / "made.pdmodel").write_bytes(program.SerializeToString())
    return folder / "made"
