import numpy as np
import pytest

from tests.parity.oracle import agree
from tests.samples import draw, integers, lattice, positive


@pytest.mark.parametrize("how", ["mean", "max"])
def test_segments(how):
    ids = np.sort(integers(0, 6, 9))
    agree(f"geometric.segment_{how}", lattice(9, 2), ids)
    agree(f"geometric.segment_{how}", integers(-9, 9, 9, 2), ids)


@pytest.mark.parametrize(("message", "how"), [("sub", "min"), ("div", "mean")])
def test_messages(message, how):
    x, edges = draw(5, 3), (integers(0, 5, 8), integers(0, 5, 8))
    agree("geometric.send_u_recv", integers(-9, 9, 5), *edges, how, 6)
    agree("geometric.send_ue_recv", x, positive(8, 2, 1), *edges, message, how)
    agree("geometric.send_uv", x, positive(5), *edges, message)


def test_renumbering_and_whole_neighbourhoods():
    count = integers(0, 4, 5)
    x, neighbors = integers(0, 9, 5), integers(0, 15, count.sum())
    agree("geometric.reindex_graph", x, neighbors, count)
    agree(
        "geometric.reindex_heter_graph", x, [neighbors, neighbors + 3], [count, count[::-1].copy()]
    )
    colptr = np.pad(count.cumsum(dtype=np.int32), (1, 0))
    agree("geometric.sample_neighbors", neighbors, colptr, x % 5, 3, 2 * neighbors, True)
