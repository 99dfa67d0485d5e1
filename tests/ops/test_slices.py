import numpy as np
import pytest

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32

x32 = draw(3, 4, dtype=f32)


def replacing(index):
    def reference(x, value, *_):
        x = x.copy()
        x[index] = value
        return x

    return reference


ROWS = [
    Row(jo.slice, draw(3, 4), [-1, 0], [-3, 1], [99, 2], ref=lambda x, *_: x[1:2, -3:]).quick(),
    Row(jo.strided_slice, draw(3, 4), [1], [9], [-9], [-2], ref=lambda x, *_: x[:, ::-2]),
    Row(jo.narrow, draw(3, 4), -1, -3, 2, ref=lambda x, *_: x[:, 1:3]).quick(),
    Row(jo.crop, draw(3, 4), [2, -1], [0, 1], ref=lambda x, *_: x[:2, 1:]),
    Row(
        jo.slice_scatter, draw(3, 5), draw(2), [1], [4], [0], [-2], ref=replacing(np.s_[:, 4:0:-2])
    ),
    Row(
        jo.slice_scatter, draw(3, 5), draw(1), [0], [1], [9], [1], ref=replacing(np.s_[1:])
    ).quick(),
    Row(jo.slice_scatter, draw(3), draw(1), [0], [2], [1], [1], ref=replacing(np.s_[:0])).quick(),
    Row(jo.select_scatter, draw(3, 4), draw(3), 1, -2, ref=replacing(np.s_[:, 2])),
    Row(jo.diagonal_scatter, draw(3, 4), draw(2), -1, ref=replacing(np.s_[[1, 2], [0, 1]])).quick(),
    Refusal(jo.slice, x32, [2], [0], [1], says=r"axes must be in \[-2, 2\)"),
    Refusal(jo.slice, x32, [0], [0, 1], [1], says="starts must hold one number for each axis"),
    Refusal(jo.strided_slice, x32, [0], [0], [1], [0], says="strides must not hold 0"),
    Refusal(jo.narrow, x32, 0, 2, 2, says="length must be at most the 1 that remain"),
    Refusal(jo.narrow, x32, 0, -4, 1, says=r"start must be in \[-3, 3\]"),
    Refusal(jo.crop, x32, [2, 2], [2, 0], says="shape must fit at its offsets"),
    Refusal(jo.slice_scatter, x32, x32, [0], [0], [2], [1], says="value must broadcast"),
    Refusal(jo.select_scatter, x32, x32[0], 0, 3, says=r"index must be in \[-3, 3\)"),
    Refusal(jo.select_scatter, x32, x32[0], 1, 0, says=r"values must have shape \[3\]"),
    Refusal(jo.diagonal_scatter, x32, x32[0], says=r"y must broadcast to shape \[3\]"),
]
test_row = run(ROWS)


@pytest.mark.parametrize(
    ("cut", "want"),
    [
        (lambda x: x.slice([0], [1], [3]), [0, 11, 12, 3]),
        (lambda x: x.strided_slice([0], [3], [0], [-2]), [0, 11, 2, 13]),
        (lambda x: x.narrow(0, -2, 2), [0, 1, 12, 13]),
        (lambda x: jo.crop(x, [2]), [0, 1, 2, 3]),
    ],
    ids=["slice", "strided_slice", "narrow", "crop"],
)
def test_slices_are_views_and_a_crop_is_a_copy(cut, want):
    x = jo.to_tensor([0, 1, 2, 3])
    cut(x).add_(10)
    assert x.tolist() == want
