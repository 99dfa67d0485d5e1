"""The op table. Each ``test_*.py`` here lists its rows and then sets ``test_row = run(ROWS)``."""

import inspect

import pytest

from jaxops.errors import JaxopsError
from jaxops.testing import check_op


class Row:
    """A call that goes through ``check_op``.

    ``ref`` is NumPy. It gets the positional arguments, and those keywords that it names.
    """

    is_quick = False

    def __init__(self, op, /, *args, ref, **kwargs):
        self.op, self.args, self.ref, self.kwargs, self.options = op, args, ref, kwargs, {}

    def using(self, **options):
        """Options for ``check_op``."""
        self.options |= options
        return self

    def quick(self):
        """Check only float64 values and gradients, unless pytest has ``--all-checks``."""
        self.is_quick = True
        return self

    def check(self, config):
        options, in_full = self.options, config.getoption("all_checks")
        if not (in_full or config.getoption("thorough")):
            options = {"dtypes": ["float64", "float32", "bfloat16"]} | options
            options["skip"] = {"rev2", *options.get("skip", ())}
        if self.is_quick and not in_full:
            skip = {"tensor", "vmap", "program", "fwd", "rev2", *options.get("skip", ())}
            options = options | {"skip": skip, "dtypes": ["float64"]}
        check_op(self.op, *self.args, kwargs=self.kwargs, reference=self.reference, **options)

    def reference(self, *args, **kwargs):
        named = inspect.signature(self.ref).parameters if inspect.isfunction(self.ref) else ()
        return self.ref(*args, **{k: v for k, v in kwargs.items() if k in named})


class Refusal:
    """A call that must raise an error which names the op and matches ``says``."""

    def __init__(self, op, /, *args, says, **kwargs):
        self.op, self.args, self.says, self.kwargs = op, args, says, kwargs

    def check(self, config):
        with pytest.raises(JaxopsError, match=f"(?s)^{self.op.__name__}: .*{self.says}"):
            self.op(*self.args, **self.kwargs)


def run(rows):
    names = [row.op.__name__ + "-refuses" * isinstance(row, Refusal) for row in rows]

    @pytest.mark.parametrize("row", rows, ids=names)
    @pytest.mark.usefixtures("quick_compiles")
    def test_row(row, pytestconfig):
        row.check(pytestconfig)

    return test_row


def scratch_bytes(jitted, *args):
    return jitted.lower(*args).compile().memory_analysis().temp_size_in_bytes
