import itertools

import jax
import numpy as np
import pytest
from jax.nn import dot_product_attention
from scipy import special

import jaxops as jo
import jaxops.nn.functional as F
from jaxops.ops.attention import tiles
from tests.ops.table import Refusal, Row, run, scratch_bytes
from tests.samples import draw, f32, flags, integers

attend = F.scaled_dot_product_attention


@pytest.fixture(autouse=True)
def _small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "_TILE_SCORES", 2**18)


def everything(q, k, v, attn_mask=None, scale=None, softcap=0):
    """The output, the weights and the scores' logsumexp."""
    k, v = (np.repeat(x, q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) * (scale or q.shape[-1] ** -0.5)
    scores = softcap * np.tanh(scores / softcap) if softcap else scores
    if attn_mask is not None:
        is_boolean = attn_mask.dtype == bool
        scores = np.where(attn_mask, scores, -np.inf) if is_boolean else scores + attn_mask
    weights = np.nan_to_num(special.softmax(scores, -1))
    return np.einsum("bhqk,bkhd->bqhd", weights, v), weights, special.logsumexp(scores, -1)


def reference(q, k, v, attn_mask=None, is_causal=False, scale=None):
    if is_causal:
        attn_mask = np.tri(q.shape[1], k.shape[1], dtype=bool) & (attn_mask is None or attn_mask)
    return everything(q, k, v, attn_mask, scale)[0]


def band(queries, keys, behind, ahead):
    shift = keys - queries
    return np.tri(queries, keys, shift + ahead) > np.tri(queries, keys, shift - behind - 1)


def causal_packed(qkv, scale=None):
    q = np.concatenate(np.moveaxis(qkv[:, :, :-2], 2, 0), 2)
    return everything(q, qkv[:, :, -2], qkv[:, :, -1], np.tri(q.shape[1], dtype=bool), scale)[:2]


def ragged_packed(qkv, ends, _, longest, __, scale, varlen_padded=True):
    out = np.zeros((len(qkv), (qkv.shape[1] - 2) * qkv.shape[2], qkv.shape[3]))
    for i, length in enumerate(np.diff(ends)):
        start = i * longest if varlen_padded else ends[i]
        out[start : start + length] = causal_packed(qkv[None, start : start + length], scale)[0][0]
    return out


def ragged(q, k, v, ends_q, ends_k, *_, seqused_k, window_size, softcap, k_descale):
    outs, totals = [], []
    for i, (low, high) in enumerate(itertools.pairwise(ends_q)):
        keys = slice(ends_k[i], ends_k[i] + seqused_k[i])
        mask, scaled = band(high - low, seqused_k[i], *window_size), k * k_descale[i, :, None]
        out, _, total = everything(
            q[None, low:high], scaled[None, keys], v[None, keys], mask, softcap=softcap
        )
        outs, totals = [*outs, out[0]], [*totals, total[0]]
    return np.concatenate(outs), np.concatenate(totals, 1)


def by_columns(q, k, v, bounds, causal=False, block_mask=None, return_softmax_lse=False):
    allowed = np.ones((*bounds.shape[:2], q.shape[1], k.shape[1]), bool)
    for b, h, key in np.ndindex(bounds.shape[:3]):
        edges = [*bounds[b, h, key]]
        if len(edges) == 1 or (len(edges) == 2 and not causal):
            edges[1:1] = [None, 0]
        for low, high in zip(edges[::2], edges[1::2], strict=False):
            allowed[b, h, low:high, key] = False
    if causal:
        allowed &= band(*allowed.shape[2:], k.shape[1], 0)
    if block_mask is not None:
        allowed &= np.kron(block_mask, np.ones((128, 128)))[..., : q.shape[1], : k.shape[1]] > 0
    out, _, total = everything(q, k, v, np.repeat(allowed, q.shape[2] // bounds.shape[1], 1))
    return (out, total) if return_softmax_lse else out


def sparse(q, k, v, offsets, columns, key_padding_mask, attn_mask):
    allowed = np.zeros((*q.shape[:3], k.shape[2]), bool)
    for b, h, i in np.ndindex(q.shape[:3]):
        allowed[b, h, i, columns[b, h, offsets[b, h, i] : offsets[b, h, i + 1]]] = True
    allowed &= key_padding_mask[:, None, None] & attn_mask
    return everything(*(x.swapaxes(1, 2) for x in (q, k, v)), allowed)[0].swapaxes(1, 2)


def operands(queries=3, keys=4, heads=2, groups=2, batch=2):
    shapes = (queries, heads, 4), (keys, groups, 4), (keys, groups, 3)
    return [draw(batch, *shape) for shape in shapes]


q32, qkv32 = draw(1, 3, 4, 2, dtype=f32), draw(4, 3, 1, 2, dtype=f32)
ends, tokens = np.array([0, 1, 4]), qkv32[:, 0]
offsets = np.array([[[0, 2, 2, 5]], [[0, 1, 3, 4]]])
columns = np.array([[[0, 3, 1, 2, 3]], [[2, 0, 1, 3, -1]]])
heads32 = draw(2, 1, 3, 2, dtype=f32)

# fmt: off
ROWS = [
    Row(attend, *operands(), draw(2, 1, 3, 4), ref=reference),
    Row(attend, *operands(heads=4), ~np.eye(3, 4, dtype=bool), is_causal=True, scale=0.3,
        ref=reference).quick(),
    # Long enough to work through the heads in blocks, and then through the queries too.
    Row(attend, *operands(300, 300), flags(1, 2, 300, 300), ref=reference).quick(),
    Row(attend, *operands(601, 500, batch=1), flags(601, 500), is_causal=True,
        ref=reference).quick(),
    Row(F.flash_attn_qkvpacked, draw(2, 3, 4, 2, 2), causal=True, return_softmax=True,
        ref=causal_packed),
    Row(F.flash_attn_varlen_qkvpacked, draw(6, 4, 1, 2), ends, ends, 3, 3, 0.5, causal=True,
        ref=ragged_packed),
    Row(F.flash_attention_v3_varlen, draw(4, 2, 2), draw(7, 1, 2), draw(7, 1, 3), ends,
        np.array([0, 3, 7]), 3, 4, seqused_k=np.array([2, 4]), window_size=(1, 1), softcap=2.0,
        k_descale=draw(2, 1), ref=ragged),
    Row(F.flashmask_attention, *operands(4, heads=4), integers(2, 5, 2, 2, 4, 2) - [0, 2],
        return_softmax_lse=True, ref=by_columns),
    Row(F.sparse_attention, draw(2, 1, 3, 2), draw(2, 1, 4, 2), draw(2, 1, 4, 3), offsets, columns,
        ~np.eye(2, 4, 2, bool), ~np.eye(3, 4, 3, bool), ref=sparse),

    Refusal(attend, q32, q32[:, :, :3], q32[:, :, :3], says="number of heads that divides"),
    Refusal(attend, q32, q32, q32, flags(2, 2), says="attn_mask must broadcast"),
    Refusal(attend, q32, q32, q32, dropout_p=1.5, says=r"dropout_p must be in \[0, 1\]"),
    Refusal(F.flash_attn_qkvpacked, qkv32[None, :, :2], says="at least 3 arrays"),
    Refusal(F.flash_attn_qkvpacked, qkv32[None], rng_name="local", says="pass dropout_key"),
    Refusal(F.flash_attn_varlen_qkvpacked, qkv32, ends, ends, 3, 3, 1.0, says="varlen_padded"),
    Refusal(F.flash_attention_v3_varlen, *[tokens] * 3, ends, ends, 2, 3,
        says="at most max_seqlen_q.*received 3"),
    Refusal(F.flash_attention_v3_varlen, *[tokens] * 3, ends, ends + 1, 3, 3,
        says="cu_seqlens_k .*received 5"),
    Refusal(F.flashmask_attention, q32, q32, q32, integers(0, 3, 1, 1, 3, 1), says="2 or 4"),
    Refusal(F.flashmask_attention, q32, q32, q32, integers(0, 3, 1, 1, 3, 2), window_size=1,
        says="window_size must be None"),
    Refusal(F.sparse_attention, *[heads32] * 3, offsets, columns, says="columns .*received 3"),
    Refusal(F.sparse_attention, *[heads32] * 3, offsets[..., ::-1], columns, says="each step"),
]
# fmt: on
test_row = run(ROWS)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, atol=1e-12)


@pytest.mark.parametrize(("causal", "width"), [(True, 1), (True, 2), (False, 4)])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_each_form_of_column_mask(x64, causal, width):
    args = *operands(130, 140, batch=1), np.sort(integers(0, 131, 1, 1, 140, width))
    options = {"causal": causal, "block_mask": np.array([[[[1, 1], [0, 1]]]])}
    assert_close(F.flashmask_attention(*args, **options), by_columns(*args, **options))


def test_a_single_key_that_is_masked_gives_zeros(x64):
    out = F.scaled_dot_product_attention(*operands(3, 1), attn_mask=np.zeros((3, 1), bool))
    assert out.size and not out.any()


def test_a_window_with_two_sides(x64):
    qkv = operands(6, 6)
    assert_close(F.flashmask_attention(*qkv, window_size=(2, 1)), reference(*qkv, band(6, 6, 2, 1)))


def test_sequences_laid_end_to_end(x64):
    args = draw(5, 3, 2, 2), ends, ends, 3, 3, 0.5
    out, _ = F.flash_attn_varlen_qkvpacked(*args, causal=True, varlen_padded=False)
    assert_close(out, ragged_packed(*args, varlen_padded=False))


def test_traced_bad_indices_give_nan():
    too_long = jax.jit(lambda e: F.flash_attention_v3_varlen(*[tokens] * 3, e, e, 2, 2)[0])
    assert np.isnan(too_long(ends)).all()
    assert np.isnan(jax.jit(F.sparse_attention)(*[heads32] * 3, offsets, columns)[0, 0, 0]).all()


def test_a_large_score_does_not_leak_from_the_future():
    q = np.array([200, 400], f32).reshape(2, 1, 1)
    assert attend(q, q, q, is_causal=True).ravel().tolist() == [200, 400]


@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.parametrize(("batch", "heads"), [(11, 1), (2, 11)])
def test_blocks_with_a_remainder_agree_with_jax(batch, heads):
    def run(fn, *qkv):
        out, pullback = jax.vjp(lambda *x: fn(*x, is_causal=True), *qkv)
        return out, *pullback(qkv[0])

    qkv = draw(3, batch, 220, heads, 20, dtype=f32)
    got, want = (jax.jit(run, static_argnums=0)(f, *qkv) for f in (attend, dot_product_attention))
    np.testing.assert_allclose(got, want, atol=1e-4)


def test_memory_is_linear_in_the_length():
    q = jax.ShapeDtypeStruct((1, 8192, 1, 8), f32)
    step = jax.jit(jax.grad(lambda q: F.flashmask_attention(q, q, q, causal=True).sum()))
    assert scratch_bytes(step, q) < 8192**2


def test_empty_operands():
    assert attend(q32[:0], q32[:0], q32[:0]).shape == (0, 3, 4, 2)
    assert attend(q32[:, :0], q32, q32).shape == (1, 0, 4, 2)
    assert np.array_equal(attend(q32, q32[:, :0], q32[:, :0]), 0 * q32)


def test_dropout_keeps_the_expectation_and_differs_between_tiles():
    q = np.zeros((1, 600, 2, 1), f32)
    out = attend(q, q, q + 1, dropout_p=0.5, dropout_key=jax.random.key(0))
    assert abs(out.mean() - 1) < 0.01 and out.std() > 0.02
    assert abs(np.corrcoef(out.reshape(2, 300, 2).mT.reshape(4, 300)) - np.eye(4)).max() < 0.3


def test_dropout_has_the_same_mask_in_the_gradient():
    jo.testing.check_grad(
        lambda *x: attend(*x, dropout_p=0.3, dropout_key=jax.random.key(0)), *operands()
    )


def test_a_seed_and_offset_repeat_the_dropout():
    def draw_with(pair):
        return F.flashmask_attention(
            q32, q32, q32, dropout=0.5, return_seed_offset=True, fixed_seed_offset=pair
        )

    out, pair = draw_with(None)
    assert np.array_equal(draw_with(pair)[0], out) and not np.allclose(draw_with(pair + 1)[0], out)


@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.parametrize(("causal", "queries", "keys"), [(True, 300, 330), (False, 333, 290)])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_narrow_window_goes_in_blocks(x64, causal, queries, keys):
    qkv, options = operands(queries, keys, heads=4), {"causal": causal, "window_size": (7, 3)}
    out, total = F.flashmask_attention(*qkv, return_softmax_lse=True, **options)
    want, _, want_total = everything(*qkv, band(queries, keys, 7, 0 if causal else 3))
    assert_close(out, want)
    assert_close(total, want_total)


@pytest.mark.usefixtures("quick_compiles")
def test_short_sequences_beside_a_long_one_share_rows(x64):
    lengths = integers(1, 4, 2, 200)
    lengths[:, 50], lengths[0, 7] = (90, 70), 0
    ends_q, ends_k = np.pad(lengths.cumsum(1), [(0, 0), (1, 0)])
    qkv = draw(ends_q[-1], 2, 2), draw(ends_k[-1], 1, 2), draw(ends_k[-1], 1, 3)
    options = {"seqused_k": lengths[1].clip(max=60), "window_size": (5, 1), "softcap": 2.0}
    args, options["k_descale"] = (*qkv, ends_q, ends_k, 90, 70), draw(200, 1)
    with np.errstate(invalid="ignore"):
        want = ragged(*args, **options)
    jax.tree.map(assert_close, F.flash_attention_v3_varlen(*args, **options), want)


def test_many_short_sequences_are_not_padded_to_the_longest():
    q, starts = jax.ShapeDtypeStruct((8192, 1, 64), f32), jax.ShapeDtypeStruct((1000,), np.int32)
    call = jax.jit(lambda q, e: F.flash_attention_v3_varlen(q, q, q, e, e, 1024, 1024))
    assert scratch_bytes(call, q, starts) < 4 * 999 * 1024 * 64 / 4
