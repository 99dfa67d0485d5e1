import jax
import jax.numpy as jnp
import numpy as np

import jaxops as jo
import jaxops.nn.functional as F
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f16, f32, integers

x32 = draw(2, 3, dtype=f32)
c128 = np.complex128


def added(input, x, y, beta=1, alpha=1):
    return beta * input + alpha * x @ y


ROWS = [
    Row(jo.matmul, draw(2, 1, 3, 4), draw(3, 4, 2), ref=np.matmul),
    Row(jo.matmul, draw(4, 3), draw(2, 4), True, True, ref=lambda x, y, *_: x.T @ y.T).quick(),
    Row(jo.matmul, draw(4), draw(4), ref=np.matmul).quick(),
    Row(F.linear, draw(2, 3, 4), draw(4, 5), draw(5), ref=lambda x, w, b: x @ w + b),
    Row(jo.mm, draw(2, 3), draw(3, 2), ref=np.matmul).quick(),
    Row(jo.bmm, draw(2, 2, 3), draw(2, 3, 1), ref=np.matmul).quick(),
    Row(jo.mv, draw(2, 3), draw(3), ref=np.matmul).quick(),
    Row(jo.addmm, draw(2), draw(2, 3), draw(3, 2), beta=draw(), alpha=-2.0, ref=added),
    Row(
        jo.baddbmm,
        draw(2, 2),
        draw(2, 2, 3),
        draw(2, 3, 2),
        ref=lambda a, x, y: added(a[:, None], x, y),
    ).quick(),
    Row(jo.dot, draw(2, 3), draw(2, 3), ref=np.vecdot),
    Row(
        jo.vecdot,
        draw(3, 2, dtype=c128),
        draw(3, 1),
        0,
        ref=lambda x, y, _: np.vecdot(x, y, axis=0),
    ).quick(),
    Row(jo.inner, draw(2, 3), draw(2, 1, 3), ref=np.inner).quick(),
    Row(jo.outer, draw(2, 2), draw(3), ref=np.outer).quick(),
    Row(jo.kron, draw(2, 2), draw(2, 1, 3), ref=np.kron).quick(),
    Row(jo.cross, draw(3, 3), draw(3, 1), ref=lambda x, y: np.cross(x, y, axis=0)).quick(),
    Row(jo.trace, draw(3, 2, 3), -1, 2, 0, ref=np.trace).quick(),
    Row(
        jo.linalg.fp8_fp8_half_gemm_fused,
        draw(2, 3),
        draw(4, 3),
        transpose_y=True,
        bias=draw(4),
        scale=0.5,
        act="relu",
        ref=lambda x, y, bias: np.maximum(x @ y.T / 2 + bias, 0),
    ).quick(),
    Refusal(jo.bmm, x32[None], np.stack([x32.T] * 2), says="one batch size"),
    Refusal(jo.mv, x32, x32, says="vec must have 1 dim"),
    Refusal(jo.addmm, x32, x32, x32.T, says="input must broadcast"),
    Refusal(jo.dot, x32, x32[0], says="y must have the shape of x"),
    Refusal(jo.inner, x32, x32.T, says="last axes of one size"),
    Refusal(jo.cross, x32, x32, 0, says="size 3 on axis 0"),
    Refusal(jo.trace, x32, 0, 1, -1, says="must differ"),
    Refusal(
        jo.linalg.fp8_fp8_half_gemm_fused, x32, x32.T, output_dtype="float32", says="output_dtype"
    ),
    Refusal(jo.matmul, x32, x32, says=r"equal inner sizes.*\[2, 3\] and \[2, 3\]"),
    Refusal(F.linear, x32, x32.T, x32[0], says="bias must broadcast"),
]
test_row = run(ROWS)


def test_float32_products_ask_for_full_precision_unless_told_otherwise():
    assert "HIGHEST" in str(jax.make_jaxpr(jo.matmul)(x32, x32.T))
    with jax.default_matmul_precision("bfloat16"):
        assert "HIGHEST" not in str(jax.make_jaxpr(jo.matmul)(x32, x32.T))


def test_a_zero_factor_removes_nan():
    bad, good = jnp.full((1, 1), jnp.nan), jnp.full((1, 1), 2.0)
    assert jo.addmm(bad, good, good, beta=0) == 4
    assert jo.addmm(good, bad, good, alpha=0) == 2
    assert jnp.isnan(jo.addmm(bad, good, good))


def test_in_place_sum_reaches_the_tensor():
    total = jo.to_tensor([[1.0]])
    total.addmm_(jnp.ones((1, 2)), jnp.ones((2, 1)))
    assert total.tolist() == [[3.0]]


def test_half_precision_sums_do_not_stall():
    ones = np.ones((2, 4096), f16)
    assert jo.dot(ones[0], ones[0]) == jo.dot(ones, ones)[1] == 4096


def test_integer_products_are_exact():
    x, y = integers(4097, 8000, 3), integers(4097, 8000, 3)
    for op in (jo.dot, jo.vecdot, jo.inner, jo.matmul):
        assert op(x, y).item() == x @ y
