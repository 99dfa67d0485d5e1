import numpy as np

import jaxops.nn.functional as F
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32

x32 = draw(1, 2, 3, dtype=f32)
NONE = (0, 0)


def numpy_pad(mode, *margins):
    return lambda x, *_: np.pad(x, margins, mode)


def constant(x, pad, value):
    return np.pad(x, [(1, 0), (0, 2)], constant_values=value)


ROWS = [
    Row(F.pad, draw(2, 2), [1, 0, 0, 2], value=draw(), ref=constant),
    Row(F.pad, draw(1, 2, 3), [2, 1], "reflect", ref=numpy_pad("reflect", NONE, NONE, (2, 1))),
    Row(F.pad, draw(1, 2), [5, 1], "circular", ref=numpy_pad("wrap", NONE, (5, 1))).quick(),
    Row(F.pad, draw(3), [-1, 2], "replicate", ref=lambda x, *_: x[[1, 2, 2, 2]]).quick(),
    Row(
        F.zeropad2d, draw(1, 2, 2, 1), [1, 0, 0, 2], "NHWC",
        ref=numpy_pad("constant", NONE, (0, 2), (1, 0), NONE),
    ),
    Refusal(F.pad, x32, [3, 0], "reflect", says=r"less than the size of axis 2 \(3\)"),
    Refusal(F.pad, x32[..., :0], [1, 0], "replicate", says="be 0 for axis 2, which is empty"),
    Refusal(F.pad, x32, [-2, -2], says="not crop more than x"),
    Refusal(F.pad, x32, [0] * 8, says="at most two numbers for each of 3 axes"),
    Refusal(F.pad, x32, [1, 1], "edge", says="mode must be one of"),
    Refusal(F.pad, x32, [1, 1], data_format="NCHW", says="data_format must be one of"),
    Refusal(F.pad, np.uint8([1]), [1, 1], value=-1, says="does not fit uint8"),
    Refusal(F.zeropad2d, x32[None], [1, 1], says="padding must be one integer or 4"),
]  # fmt: skip
test_row = run(ROWS)
