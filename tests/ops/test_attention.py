import jax
import numpy as np
from scipy import special

import jaxops as jo
import jaxops.nn.functional as F
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32, flags

attend = F.scaled_dot_product_attention


def reference(q, k, v, attn_mask=None, is_causal=False, scale=None):
    k, v = (np.repeat(x, q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) * (scale or q.shape[-1] ** -0.5)
    if attn_mask is not None:
        scores = (
            np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == bool else scores + attn_mask
        )
    if is_causal:
        scores = np.where(np.tri(*scores.shape[2:]), scores, -np.inf)
    return np.einsum("bhqk,bkhd->bqhd", np.nan_to_num(special.softmax(scores, -1)), v)


def operands(queries=3, keys=4, heads=2, groups=2):
    return draw(2, queries, heads, 4), draw(2, keys, groups, 4), draw(2, keys, groups, 3)


q32 = draw(1, 3, 4, 2, dtype=f32)

ROWS = [
    Row(attend, *operands(), draw(2, 1, 3, 4), ref=reference),
    Row(attend, *operands(heads=4), is_causal=True, scale=0.3, ref=reference).quick(),
    Row(attend, *operands(), np.tri(3, 4, -1, bool), ref=reference).quick(),
    # Long enough for the CPU form to work through the heads in blocks.
    Row(attend, *operands(300, 300), flags(1, 2, 300, 300), ref=reference).quick(),
    Refusal(attend, q32, q32[:, :, :3], q32[:, :, :3], says="number of heads that divides"),
    Refusal(attend, q32, q32, q32, flags(2, 2), says="attn_mask must broadcast"),
    Refusal(attend, q32, q32, q32, dropout_p=1.5, says=r"dropout_p must be in \[0, 1\]"),
]
test_row = run(ROWS)


def test_dropout_keeps_the_expectation():
    q = np.zeros((1, 500, 2, 4), f32)
    out = attend(q, q, q + 1, dropout_p=0.5, dropout_key=jax.random.key(0))
    assert abs(out.mean() - 1) < 0.01 and out.std() > 0.02


def test_dropout_has_the_same_mask_in_the_gradient():
    jo.testing.check_grad(
        lambda *x: attend(*x, dropout_p=0.3, dropout_key=jax.random.key(0)), *operands()
    )
