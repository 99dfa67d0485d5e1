"""Each CPU form of depthwise convolution, against XLA's own."""

import jax
import numpy as np
import pytest

from jaxops.ops.conv.depthwise import Depthwise
from jaxops.ops.conv.native import Convolution, Native
from jaxops.ops.windows import Window

# Batch, plane, then the window's size, stride, dilation and padding, and whether channels are last.
CASES = {
    "long rows": (5, (4, 17), (3, 3), (1, 1), (1, 1), ((1, 1), (2, 0)), False),
    "long rows, strided": (2, (5, 18), (2, 3), (3, 2), (1, 2), ((0, 1), (1, 1)), False),
    "flat planes": (1, (2, 3, 4), (3, 1, 3), (1, 1, 1), (1, 1, 2), ((1, 1), (0, 0), (3, 1)), False),
    "padded copy": (35, (7,), (3,), (2,), (1,), ((4, 3),), False),
    "channels last": (4, (5, 6), (3, 2), (1, 1), (1, 2), ((3, 1), (1, -1)), True),
    "channels last, strided": (1, (7, 38), (3, 3), (2, 2), (1, 1), ((1, 1), (0, 1)), True),
}


@pytest.mark.parametrize("case", CASES)
def test_forms_match_the_native_one(case):
    batch, plane, *geometry = CASES[case]
    window, rng = Window(*geometry), np.random.default_rng(0)
    conv = Convolution(window, 3, window.laid_out(batch, 3, plane), (6, 1, *window.size), None)
    shapes = conv.input_shape, conv.weight_shape, conv.output_shape
    x, w, y = (rng.integers(1, 9, shape).astype(np.float32) for shape in shapes)

    def run(form):
        return jax.jit(lambda x, w, y: (form.output(x, w), form.input(w, y), form.weight(x, y)))

    tuned, native = run(Depthwise(conv)), run(Native(conv))
    for got, want in zip(tuned(x, w, y), native(x, w, y), strict=True):
        np.testing.assert_array_equal(got, want)

    x.flat[0] = y.flat[-1] = np.nan  # at corners, from where they could wrap around
    for got, want in zip(tuned(x, w, y)[:2], native(x, w, y), strict=False):
        np.testing.assert_array_equal(got, want)
