"""The FlashAttention interfaces for sequences of different lengths, laid end to end."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops import dtypes
from jaxops.core import Key, Scalar, nn_op
from jaxops.core.checks import as_int, require, require_integer, require_rank, require_shape
from jaxops.core.definition import Arguments
from jaxops.core.indices import poison, require_in_range
from jaxops.core.promotion import result_dtype, widen
from jaxops.core.staging import concrete
from jaxops.ops.attention.flash import as_window, banded, check_dropout, draws, seeded, unpacked
from jaxops.ops.attention.tiles import Mask, Tile, attend, only, require_heads
from jaxops.ops.groups import group_and_rank


class _Sequences:
    """Where the queries (side ``"q"``) or keys (``"k"``) of each sample lie among the tokens."""

    def __init__(
        self, side: str, ends: Array, longest: int, tokens: int, used: Array | None, padded: bool
    ) -> None:
        name = f"cu_seqlens_{side}"
        require_integer(**{name: ends})
        require(ends.ndim == 1 and len(ends) > 1, name, "list 2 or more offsets", list(ends.shape))
        self.longest, self.tokens = as_int(longest, f"max_seqlen_{side}", 1), tokens
        ends = ends.astype(dtypes.int32)
        self.starts, self.lengths = ends[:-1], jnp.diff(ends)
        batch = len(self.starts)
        if padded:
            rule = f"have {batch} * max_seqlen_{side} tokens when varlen_padded"
            require(tokens == batch * self.longest, "qkv", rule, tokens)
            self.starts = jnp.arange(batch, dtype=dtypes.int32) * self.longest
        fits = (self.lengths >= 0) & (self.lengths <= self.longest)
        self.valid = (fits & (self.starts >= 0) & (self.starts + self.lengths <= tokens)).all()
        if used is not None:
            require_integer(**{f"seqused_{side}": used})
            require_shape(used, f"seqused_{side}", [batch], "one for each sequence")
            self.lengths = jnp.minimum(self.lengths, used.astype(dtypes.int32))


class _Rows:
    """Sequences laid out in the rows of a table, each from its own row and column on."""

    def __init__(
        self, sequences: _Sequences, shape: tuple[int, int], rows: Array, columns: Array
    ) -> None:
        self.count, self.valid = sequences.tokens, sequences.valid
        tokens = jnp.arange(self.count, dtype=dtypes.int32)
        owners, ranks = group_and_rank(jnp.diff(sequences.starts), tokens - sequences.starts[0])
        from_end = ranks - sequences.lengths[owners]
        places = jnp.where((ranks >= 0) & (from_end < 0), rows[owners], shape[0])

        def laid_out(values: Array, fill: int) -> Array:
            table = jnp.full(shape, fill, dtypes.int32)
            return table.at[places, columns[owners] + ranks].set(values, mode="drop")

        self.tokens = laid_out(tokens, self.count)
        self.owners = laid_out(owners, -1)
        self.from_end = laid_out(from_end, 0)

    def padded(self, x: Array) -> Array:
        """``[tokens, ...]`` as ``[rows, columns, ...]``, filled up with zeros."""
        if not self.count:
            return jnp.zeros((*self.tokens.shape, *x.shape[1:]), x.dtype)
        return poison(x.at[self.tokens].get(mode="fill", fill_value=0), self.valid)

    def packed(self, x: Array, fill: float = 0.0) -> Array:
        """The inverse of ``padded``. Tokens in no sequence get ``fill``."""
        empty = jnp.full((self.count, *x.shape[2:]), fill, x.dtype)
        return poison(empty.at[self.tokens].set(x, mode="drop"), self.valid)


def _in_rows(queries: _Sequences, keys: _Sequences, *, may_share: bool) -> tuple[_Rows, _Rows]:
    """A row for each sequence, or rows that several share if that makes for fewer scores.

    With a row each, many short sequences beside a long one would all be padded to its length. Those
    that share a row start in one stretch of ``longest`` tokens, so they fit in twice that many.
    """
    require_shape(keys.starts, "the sequences of cu_seqlens_k", queries.starts.shape, "as for q")
    sides, batch = (queries, keys), len(queries.starts)
    count = 1 + sum(side.tokens // side.longest for side in sides)
    widths = [max(min(2 * side.longest, side.tokens), 1) for side in sides]
    is_shared = may_share and count * math.prod(widths) < batch * queries.longest * keys.longest

    def laid_out(side: _Sequences, width: int) -> _Rows:
        if is_shared:
            rows = queries.starts // queries.longest + keys.starts // keys.longest
            return _Rows(side, (count, width), rows, side.starts % side.longest)
        return _Rows(side, (batch, side.longest), jnp.arange(batch), jnp.zeros_like(side.starts))

    return laid_out(queries, widths[0]), laid_out(keys, widths[1])


def _check_sequences(a: Arguments, side: str, x: Any) -> None:
    name, longest = f"cu_seqlens_{side}", f"max_seqlen_{side}"
    ends = concrete(getattr(a, name))
    if ends is not None and ends.ndim == 1 and np.ndim(x):
        require_in_range(ends, name, 0, x.shape[0] + 1)
        most = as_int(getattr(a, longest), longest, 1)
        require_in_range(np.diff(ends), f"each step of {name}, at most {longest},", 0, most + 1)


def _mask(
    queries: _Rows, keys: _Rows, causal: bool, window: tuple[int, int], softcap: float
) -> Mask:
    def mask(scores: Array, tile: Tile) -> Array:
        def of_queries(table: Array) -> Array:
            return tile.of(table[tile.sample][:, None])

        owners = of_queries(queries.owners)
        scores = softcap * jnp.tanh(scores / softcap) if softcap else scores
        scores = only((owners >= 0) & (owners == keys.owners[tile.sample]), scores)
        lag = of_queries(queries.from_end) - keys.from_end[tile.sample]
        return banded(scores, lag, causal, window)

    return mask


def _check_packed(a: Arguments) -> None:
    check_dropout(a)
    _check_sequences(a, "q", a.qkv)
    _check_sequences(a, "k", a.qkv)


@nn_op(check=_check_packed, draws=draws)
def flash_attn_varlen_qkvpacked(
    qkv: Array,
    cu_seqlens_q: Array,
    cu_seqlens_k: Array,
    max_seqlen_q: int,
    max_seqlen_k: int,
    scale: Scalar,
    dropout: Scalar = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    fixed_seed_offset: Array | None = None,
    rng_name: str = "",
    varlen_padded: bool = True,
    training: bool = True,
    *,
    dropout_key: Key | None = None,
) -> tuple[Array, Array | None]:
    """``flash_attn_qkvpacked`` within each sequence of ``[tokens, group + 2, key_heads, size]``.

    ``cu_seqlens_q`` and ``cu_seqlens_k`` are the running totals of the lengths, from 0. With
    ``varlen_padded`` each sequence takes up ``max_seqlen`` tokens, and its padding gives zeros.
    The weights are ``[batch, heads, max_seqlen_q, max_seqlen_k]``.

    >>> ends = jnp.array([0, 1, 3])
    >>> out, _ = F.flash_attn_varlen_qkvpacked(jnp.ones((4, 3, 1, 1)), ends, ends, 2, 2, 1.0)
    >>> out.ravel().tolist()
    [1.0, 0.0, 1.0, 1.0]
    """
    query, key, value = unpacked(qkv, 4)
    queries, keys = _in_rows(
        _Sequences("q", cu_seqlens_q, max_seqlen_q, len(qkv), None, varlen_padded),
        _Sequences("k", cu_seqlens_k, max_seqlen_k, len(qkv), None, varlen_padded),
        may_share=not return_softmax,
    )
    mask = _mask(queries, keys, causal, (-1, -1), 0.0)
    rng, _ = seeded(fixed_seed_offset, dropout_key, training)
    q, k, v = queries.padded(query), keys.padded(key), keys.padded(value)
    out, weights, _ = attend(q, k, v, mask, scale, dropout, rng, with_weights=return_softmax)
    return queries.packed(out), weights


def _descaled(x: Array, owners: Array, factors: Array | None) -> Array:
    """``x`` in rows, times the factor of each token's sequence and group of heads."""
    if factors is None:
        return x
    by_head = jnp.repeat(factors, x.shape[2] // factors.shape[1], 1)
    return widen(x, x.dtype) * jnp.where(owners[..., None] < 0, 1, by_head[owners])[..., None]


def _check_separate(a: Arguments) -> None:
    _check_sequences(a, "q", a.query)
    _check_sequences(a, "k", a.key)


@nn_op(check=_check_separate)
def flash_attention_v3_varlen(
    query: Array,
    key: Array,
    value: Array,
    cu_seqlens_q: Array,
    cu_seqlens_k: Array,
    max_seqlen_q: int,
    max_seqlen_k: int,
    seqused_q: Array | None = None,
    seqused_k: Array | None = None,
    softmax_scale: Scalar | None = None,
    causal: bool = False,
    qv: Array | None = None,
    q_descale: Array | None = None,
    k_descale: Array | None = None,
    v_descale: Array | None = None,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> tuple[Array, Array]:
    """Attention within each sequence of ``[tokens, heads, size]``, and the scores' logsumexp.

    ``cu_seqlens_q`` and ``cu_seqlens_k`` are the running totals of the lengths, from 0, and
    ``seqused_q`` and ``seqused_k`` use only that many tokens of each sequence. A sequence's last
    query lines up with its last key; ``window_size`` keeps that many keys behind and ahead, or all
    for -1. A score ``s`` becomes ``softcap * tanh(s / softcap)``. The ``descale`` factors,
    ``[batch, key_heads]``, multiply their operands. The logsumexp is ``[heads, tokens]``.

    ``qv`` must be ``None``, as in Paddle. ``num_splits``, ``pack_gqa`` and ``sm_margin`` tune a
    CUDA kernel and do not change the result.

    >>> zeros, ends = jnp.zeros((3, 1, 1)), jnp.array([0, 1, 3])
    >>> value = jnp.array([1.0, 2.0, 4.0]).reshape(3, 1, 1)
    >>> F.flash_attention_v3_varlen(zeros, zeros, value, ends, ends, 2, 2)[0].ravel().tolist()
    [1.0, 3.0, 3.0]
    """
    for name, x in {"query": query, "key": key, "value": value}.items():
        require_rank(x, name, 3)
    require_heads(query[None], key[None], value[None])
    require(qv is None, "qv", "be None", "an array")
    require(softcap >= 0, "softcap", "not be negative", softcap)
    queries, keys = _in_rows(
        _Sequences("q", cu_seqlens_q, max_seqlen_q, len(query), seqused_q, False),
        _Sequences("k", cu_seqlens_k, max_seqlen_k, len(key), seqused_k, False),
        may_share=True,
    )
    for name, factors in {"q": q_descale, "k": k_descale, "v": v_descale}.items():
        shape = [len(cu_seqlens_q) - 1, key.shape[1]]
        require_shape(factors, f"{name}_descale", shape, "one for each sequence and key head")
    mask = _mask(queries, keys, causal, as_window(window_size, -1), softcap)
    q = _descaled(queries.padded(query), queries.owners, q_descale)
    k = _descaled(keys.padded(key), keys.owners, k_descale)
    v = _descaled(keys.padded(value), keys.owners, v_descale)
    out, _, log_total = attend(q, k, v, mask, softmax_scale, with_log_total=True)
    assert log_total is not None
    dtype = result_dtype(query, key, value)
    return queries.packed(out.astype(dtype)), queries.packed(log_total.mT, -jnp.inf).T
