import jax
import jax.numpy as jnp
import numpy as np

import jaxops.nn.functional as F
from tests.ops.table import Refusal, Row, run
from tests.samples import bf16, draw, f32, positive

routes, row_map = (
    np.array([[2, 0], [-1, 2], [2, 2]]),
    np.array([[0, -1, 2], [-1, -1, 3], [-1, -1, 4]]),
)
x32 = draw(3, 2, dtype=f32)


def permuted(x, scale, routes, chances, *_, return_expert_indices=False, override_buffer_size=6):
    """For ``routes`` in blocks of two rows."""
    padding = [-1] * (override_buffer_size - 5)
    tokens, slots = np.array([0, -1, 0, 1, 2, *padding]), np.array([1, 0, 0, 1, 0, *padding])
    is_filled = tokens >= 0
    scale = np.zeros((3, 0)) if scale is None else scale
    rows, scales = (table[tokens] * is_filled[:, None] for table in (x, scale))
    experts = [np.where(is_filled, routes[tokens, slots], -1)] * return_expert_indices
    return rows, row_map, chances[tokens, slots] * is_filled, scales, *experts


def unpermuted(rows, row_map, routes, chances, *_, using_weighted_combine=False):
    terms = rows * chances[:, None] if using_weighted_combine else rows
    totals = np.stack([terms[own[own >= 0]].sum(0) for own in row_map])
    return totals, np.array([[chances[2], chances[0]], [0, chances[3]], [chances[4], 0]])


ROWS = [
    Row(
        F.moe_permute,
        draw(3, 2),
        positive(3, 1),
        routes,
        positive(3, 2),
        3,
        [1, 0, 3],
        2,
        ref=permuted,
    ),
    Row(
        F.moe_permute,
        draw(3, 2),
        None,
        routes,
        positive(3, 2),
        3,
        [],
        2,
        return_expert_indices=True,
        override_buffer_size=8,
        ref=permuted,
    ).quick(),
    Row(
        F.moe_unpermute,
        draw(6, 2),
        row_map,
        routes,
        positive(6),
        3,
        3,
        using_weighted_combine=True,
        ref=unpermuted,
    ),
    Row(F.moe_unpermute, draw(6, 2), row_map, routes, positive(6), 3, 3, ref=unpermuted).quick(),
    Refusal(F.moe_permute, x32, None, routes, x32, 2, [1, 3], 2, says=r"in \[-1, 2\), received 2"),
    Refusal(
        F.moe_permute, x32, None, routes, x32, 3, [1, 0, 2], 2, says=r"room for the \[1, 0, 3\]"
    ),
    Refusal(
        F.moe_permute, x32, None, routes, x32, 3, [], 2, override_buffer_size=5, says="at least 6"
    ),
    Refusal(
        F.moe_permute,
        x32,
        x32,
        routes,
        x32,
        3,
        [1, 0, 3],
        2,
        True,
        True,
        says="scale must have an integer",
    ),
    Refusal(
        F.moe_unpermute, x32, row_map, routes, x32[:, 0], 3, 3, says=r"in \[-1, 3\), received 3"
    ),
]
test_row = run(ROWS)


def test_traced_routes_that_overflow_a_block_give_nan():
    permute = jax.jit(lambda routes: F.moe_permute(x32, None, routes, x32, 3, [2, 0, 2], 1)[0])
    assert np.isnan(permute(routes)).all()


def test_float8_tokens_keep_their_dtype_and_can_be_left_ungathered():
    x = jnp.array([[1.0], [2.0], [3.0]], jnp.float8_e4m3fn)
    rows = F.moe_permute(x, x32, routes, x32, 3, [1, 0, 3], 1)[0]
    assert rows.dtype == x.dtype and rows.tolist() == [[1], [1], [2], [3]]
    assert F.moe_permute(x, x32, routes, x32, 3, [1, 0, 3], 1, False)[0].shape == (0, 1)


def test_mixed_precision_sums_in_float32():
    rows, each = jnp.array([[256], [1], [1]], bf16), np.array([[0, 1, 2]])
    assert F.moe_unpermute(rows, each, each, x32[:, 0], 1, 3)[0].tolist() == [[258]]
