"""The op table. Each ``test_*.py`` here lists its rows and then sets ``test_row = run(ROWS)``."""

import inspect

import pytest

from jaxops.errors import JaxopsError
from jaxops.testing import check_op


class Row:
    """A call that goes through ``check_op``.

    ``ref`` is NumPy. It gets the positional arguments, and those keywords that it names.
    """

    def __init__(self, op, /, *args, ref, **kwargs):
        self.op, self.args, self.ref, self.kwargs, self.options = op, args, ref, kwargs, {}

    def using(self, **options):
        """Options for ``check_op``."""
        self.options |= options
        return self

    def quick(self):
        """For a further option of an op that has a full row: float64 values and gradients only."""
        skip = {"tensor", "vmap", "program", "fwd", "rev2", *self.options.get("skip", ())}
        return self.using(skip=skip, dtypes=["float64"])

    def check(self):
        named = inspect.signature(self.ref).parameters if inspect.isfunction(self.ref) else ()

        def reference(*args, **kwargs):
            return self.ref(*args, **{k: v for k, v in kwargs.items() if k in named})

        check_op(self.op, *self.args, kwargs=self.kwargs, reference=reference, **self.options)


class Refusal:
    """A call that must raise an error which names the op and matches ``says``."""

    def __init__(self, op, /, *args, says, **kwargs):
        self.op, self.args, self.says, self.kwargs = op, args, says, kwargs

    def check(self):
        with pytest.raises(JaxopsError, match=f"(?s)^{self.op.__name__}: .*{self.says}"):
            self.op(*self.args, **self.kwargs)


def run(rows):
    names = [row.op.__name__ + "-refuses" * isinstance(row, Refusal) for row in rows]

    @pytest.mark.parametrize("row", rows, ids=names)
    def test_row(row):
        row.check()

    return test_row
