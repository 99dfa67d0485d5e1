import numpy as np

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32, f64, integers

x32, WIDE = draw(2, 3, dtype=f32), [f32, f64]


def strided(x, shape, stride, offset=0):
    start = x.ravel()[offset // x.itemsize :]
    return np.lib.stride_tricks.as_strided(start, shape, np.multiply(stride, x.itemsize))


ROWS = [
    Row(jo.complex, draw(2, 1), draw(3), ref=lambda a, b: a + 1j * b),
    Row(jo.polar, draw(3), draw(2, 1), ref=lambda r, angle: r * np.exp(1j * angle)),
    Row(jo.as_complex, draw(3, 2), ref=lambda x: x.view(complex)[:, 0]).using(dtypes=WIDE),
    Row(jo.as_real, draw(3, dtype=complex), ref=lambda x: x.view(f64).reshape(3, 2)),
    Row(jo.view, draw(2, 3), -1, 2, ref=lambda x, *_: x.reshape(3, 2)),
    Row(jo.view, draw(2, 4), "complex128", ref=lambda x, _: x.view(complex)).quick(),
    Row(
        jo.view, integers(-9, 9, 2, 3), "uint8", ref=lambda x, _: x.astype("i4").view("u1")
    ).quick(),
    Row(jo.view_as, draw(2, 3), draw(6), ref=lambda x, _: x.ravel()),
    Row(jo.as_strided, draw(2, 3), [3, 2], [1, 2], ref=strided),
    Row(jo.as_strided, draw(6), [2], [-2], 24, ref=lambda x, *_: x[[3, 1]]).quick(),
    Refusal(jo.complex, x32, 1j, says="imag must have a real dtype"),
    Refusal(jo.polar, x32, x32.T, says="cannot broadcast abs"),
    Refusal(jo.as_complex, x32, says="x must have a last axis of size 2"),
    Refusal(jo.as_real, x32, says="x must have a complex dtype"),
    Refusal(jo.view, x32, "complex64", says="bytes make whole elements of complex64"),
    Refusal(jo.view, x32, "int64", says="jax_enable_x64"),
    Refusal(jo.view_as, x32, x32[0], says="other must hold the 6 elements"),
    Refusal(jo.as_strided, x32, [4], [2], says="stay within the 6 elements of x"),
    Refusal(jo.as_strided, x32, [2], [1], 1, says="offset must count bytes"),
]
test_row = run(ROWS)


def test_an_infinite_part_leaves_the_other_alone():
    parts = f32([1, np.inf])
    made = [jo.complex(*parts), jo.as_complex(parts), jo.view(parts, "complex64")[0]]
    assert [z.item() for z in made] == [complex(1, np.inf)] * 3
