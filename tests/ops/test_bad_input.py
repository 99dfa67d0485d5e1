"""Every op, with one argument spoiled at a time, works or raises an error of ours that names it."""

import functools
import importlib
import inspect
import random
import re
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxops.errors import JaxopsError
from tests.ops.table import Row

ROOT = Path(__file__).parents[2]
ODD_VALUES = [None, "x", -1, 0, -99, 99, 1.5, float("nan"), True, [], [0], [-99, 99, 0], [[1]]]


def first_rows():
    rows = {}
    for path in sorted(ROOT.glob("tests/ops/**/test_*.py")):
        if path != Path(__file__):
            module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
            for row in getattr(module, "ROWS", ()):
                if isinstance(row, Row) and row.op.__module__.startswith("jaxops."):
                    rows.setdefault(row.op, row)
    return list(rows.values())


def spoiled(value):
    if isinstance(value, list | tuple) and value and isinstance(value[0], np.ndarray):
        return [[], value[0], *([x, *value[1:]] for x in spoiled(value[0]))]
    if not isinstance(value, np.ndarray):
        return ODD_VALUES
    shapes = [(), (1, *value.shape), value.shape[1:], (*value.shape[:-1], 7), (0, *value.shape[1:])]
    shapes.append((*value.shape[:-1], 0))
    return [
        *(np.resize(value, shape) for shape in shapes),
        *(value.astype(dtype) for dtype in (bool, np.uint8, np.int32, np.float16, np.complex64)),
        None,
        "x",
        1.5,
    ]


def spoiled_calls(row):
    signature = inspect.signature(row.op)
    if any(p.kind is p.VAR_POSITIONAL for p in signature.parameters.values()):
        return
    try:
        given = signature.bind(*row.args, **row.kwargs).arguments
    except TypeError:  # sizes that are spread out, or PyTorch's names
        return
    if any(map(callable, given.values())):  # what the user's function raises is its own
        return
    for name in signature.parameters.keys() - {"name", "out", "device"}:
        with warnings.catch_warnings(action="ignore"):
            values = spoiled(given.get(name))
        yield from ((name, given | {name: value}) for value in values)


def faults(calls):
    found = []
    for op, name, arguments in calls:
        try:
            with warnings.catch_warnings(action="ignore"):
                jax.eval_shape(functools.partial(_traced, op, arguments))
        except JaxopsError as error:
            if error.op is None:
                found.append(f"{op.__name__}({name}={arguments[name]!r:.30}): unnamed: {error}")
        except Exception as error:
            found.append(f"{op.__name__}({name}={arguments[name]!r:.30}): {error!r:.150}")
    return found


def _traced(op, arguments):
    op(**arguments)


@pytest.mark.parametrize("count", [800, pytest.param(None, marks=pytest.mark.long)])
def test_a_spoiled_argument_gives_a_result_or_an_error_that_names_the_op(count, x64):
    calls = [(row.op, *call) for row in first_rows() for call in spoiled_calls(row)]
    calls.sort(key=lambda call: (call[0].__name__, call[1]))
    assert not faults(random.Random(0).sample(calls, count) if count else calls)


def gives_nan(call, args, kwargs):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        results = map(np.asarray, jax.tree.leaves(call(*args, **kwargs)))
    return any(y.dtype.kind in "fc" and np.isnan(y).any() for y in results)


def hides_nan(row):
    """Whether the op loses a NaN that its reference passes on. Infinities must not crash it."""
    position = next((i for i, x in enumerate(row.args) if getattr(x, "dtype", None) == "f8"), None)
    if position is None or not row.args[position].size:
        return False
    args = list(row.args)
    for special in (np.inf, -np.inf, np.nan):
        # Read-only and not contiguous, as users' arrays may be.
        x = args[position] = np.stack([row.args[position]] * 2, -1)[..., 0]
        x.flat[x.size // 2] = special
        x.flags.writeable = False
        try:
            is_shown = gives_nan(row.op, args, row.kwargs)
        except JaxopsError:
            is_shown = True
    return not is_shown and gives_nan(row.reference, args, row.kwargs)


@pytest.mark.usefixtures("quick_compiles", "x64")
@pytest.mark.parametrize("count", [40, pytest.param(None, marks=pytest.mark.long)])
def test_nan_is_passed_on_or_refused(count):
    # These discard what they drop, where their references multiply it by zero.
    rows = [row for row in first_rows() if not re.search("dropout|yolo_box", row.op.__name__)]
    rows = random.Random(0).sample(rows, count) if count else rows
    assert not [row.op.__name__ for row in rows if hides_nan(row)]
