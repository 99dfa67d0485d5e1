import jax
import numpy as np
import pytest

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import f32, lattice

sparse = np.array([[0, 2.5, 0], [-1, 0, 3]])


def padded(x, size):
    found = np.argwhere(x)
    return np.pad(found, [(0, size), (0, 0)])[:size], len(found)


ROWS = [
    Row(jo.nonzero, lattice(3, 4, 2), ref=np.argwhere).using(skip=["jit"]),
    Row(jo.nonzero, sparse, True, ref=lambda x, _: np.nonzero(x)).using(skip=["jit"]).quick(),
    Row(jo.nonzero, np.array([np.nan, -0.0]), ref=np.argwhere).using(skip=["jit"]).quick(),
    Row(jo.nonzero, np.array(2.0), ref=np.argwhere).using(skip=["jit"]).quick(),
    Row(jo.nonzero, sparse, size=5, ref=padded),
    Row(jo.nonzero, np.zeros((0, 2)), size=1, ref=padded).quick(),
    Row(jo.argwhere, sparse, ref=np.argwhere).using(skip=["jit"]).quick(),
    Row(jo.argwhere, sparse, size=2, ref=padded).quick(),
    Refusal(jo.nonzero, sparse.astype(f32), size=-1, says="size must be at least 0"),
]
test_row = run(ROWS)


def test_under_jit_the_error_asks_for_a_size():
    with pytest.raises(jo.errors.TracingError, match="pass size="):
        jax.jit(jo.nonzero)(sparse.astype(f32))
