import numpy as np

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32

x32 = draw(2, 3, dtype=f32)


def two_blocks(blocks):
    return np.block([[blocks[0], np.zeros((2, 3))], [np.zeros((1, 1)), blocks[1]]])


ROWS = [
    Row(jo.hstack, [draw(2, 1), draw(2, 2)], ref=np.hstack),
    Row(jo.vstack, [draw(3), draw(2, 3)], ref=np.vstack),
    Row(jo.dstack, [draw(2), draw(1, 2)], ref=np.dstack),
    Row(jo.column_stack, [draw(2), draw(2, 2)], ref=np.column_stack),
    Row(jo.block_diag, [draw(2, 1), draw(3)], ref=two_blocks),
    Row(jo.unstack, draw(3, 2), -1, 2, ref=lambda x, *_: list(x.T)),
    Row(jo.tensor_split, draw(2, 5), [-1, 1, 9], -1, ref=np.array_split),
    Row(jo.hsplit, draw(5), 2, ref=np.array_split),
    Row(jo.vsplit, draw(3, 2), [1], ref=np.vsplit),
    Row(jo.dsplit, draw(1, 2, 4), 2, ref=np.dsplit),
    Refusal(jo.hstack, [x32, x32.T], says=r"x\[1\] must have shape"),
    Refusal(jo.vstack, [], says="x must hold at least one array"),
    Refusal(jo.block_diag, [x32[None]], says=r"inputs\[0\] must have 0 or 1 or 2 dimensions"),
    Refusal(jo.unstack, x32, 0, 3, says="num must be the size of axis 0"),
    Refusal(jo.tensor_split, x32, 0, says="num_or_indices must be at least 1"),
    Refusal(jo.dsplit, x32, 1, says="x must have at least 3 dimensions"),
]
test_row = run(ROWS)
