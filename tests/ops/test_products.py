import jax
import numpy as np

import jaxops as jo
import jaxops.nn.functional as F
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32

x32 = draw(2, 3, dtype=f32)

ROWS = [
    Row(jo.matmul, draw(2, 1, 3, 4), draw(3, 4, 2), ref=np.matmul),
    Row(jo.matmul, draw(4, 3), draw(2, 4), True, True, ref=lambda x, y, *_: x.T @ y.T).quick(),
    Row(jo.matmul, draw(4), draw(4), ref=np.matmul).quick(),
    Row(F.linear, draw(2, 3, 4), draw(4, 5), draw(5), ref=lambda x, w, b: x @ w + b),
    Refusal(jo.matmul, x32, x32, says=r"equal inner sizes.*\[2, 3\] and \[2, 3\]"),
    Refusal(F.linear, x32, x32.T, x32[0], says="bias must broadcast"),
]
test_row = run(ROWS)


def test_float32_products_ask_for_full_precision_unless_told_otherwise():
    assert "HIGHEST" in str(jax.make_jaxpr(jo.matmul)(x32, x32.T))
    with jax.default_matmul_precision("bfloat16"):
        assert "HIGHEST" not in str(jax.make_jaxpr(jo.matmul)(x32, x32.T))
