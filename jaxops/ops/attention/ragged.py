"""The FlashAttention interfaces for sequences of different lengths, laid end to end."""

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

    def padded(self, x: Array) -> Array:
        """``[tokens, ...]`` as ``[batch, longest, ...]``, filled up with zeros."""
        if not self.tokens:
            return jnp.zeros((len(self.starts), self.longest, *x.shape[1:]), x.dtype)
        return poison(x.at[self._tokens()].get(mode="fill", fill_value=0), self.valid)

    def packed(self, x: Array, fill: float = 0.0) -> Array:
        """The inverse of ``padded``. Tokens in no sequence get ``fill``."""
        empty = jnp.full((self.tokens, *x.shape[2:]), fill, x.dtype)
        return poison(empty.at[self._tokens()].set(x, mode="drop"), self.valid)

    def _tokens(self) -> Array:
        places = jnp.arange(self.longest)
        return jnp.where(places < self.lengths[:, None], self.starts[:, None] + places, self.tokens)


def _check_sequences(a: Arguments, side: str, x: Any) -> None:
    name, longest = f"cu_seqlens_{side}", f"max_seqlen_{side}"
    ends = concrete(getattr(a, name))
    if ends is not None and ends.ndim == 1 and np.ndim(x):
        require_in_range(ends, name, 0, x.shape[0] + 1)
        most = as_int(getattr(a, longest), longest, 1)
        require_in_range(np.diff(ends), f"each step of {name}, at most {longest},", 0, most + 1)


def _mask(
    queries: _Sequences, keys: _Sequences, causal: bool, window: tuple[int, int], softcap: float
) -> Mask:
    require_shape(keys.starts, "the sequences of cu_seqlens_k", queries.starts.shape, "as for q")

    def mask(scores: Array, tile: Tile) -> Array:
        height, width = queries.lengths[tile.sample], keys.lengths[tile.sample]
        scores = softcap * jnp.tanh(scores / softcap) if softcap else scores
        scores = only((tile.rows < height) & (tile.columns < width), scores)
        return banded(scores, tile.rows - tile.columns + (width - height), causal, window)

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
    queries = _Sequences("q", cu_seqlens_q, max_seqlen_q, len(qkv), None, varlen_padded)
    keys = _Sequences("k", cu_seqlens_k, max_seqlen_k, len(qkv), None, varlen_padded)
    mask = _mask(queries, keys, causal, (-1, -1), 0.0)
    rng, _ = seeded(fixed_seed_offset, dropout_key, training)
    q, k, v = queries.padded(query), keys.padded(key), keys.padded(value)
    out, weights, _ = attend(q, k, v, mask, scale, dropout, rng, with_weights=return_softmax)
    return queries.packed(out), weights


def _descaled(x: Array, factors: Array | None, argument: str, groups: int) -> Array:
    if factors is None:
        return x
    require_shape(factors, argument, [len(x), groups], "one for each sequence and key head")
    return widen(x, x.dtype) * jnp.repeat(factors, x.shape[2] // groups, 1)[:, None, :, None]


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
    queries = _Sequences("q", cu_seqlens_q, max_seqlen_q, len(query), seqused_q, False)
    keys = _Sequences("k", cu_seqlens_k, max_seqlen_k, len(key), seqused_k, False)
    mask = _mask(queries, keys, causal, as_window(window_size, -1), softcap)
    q = _descaled(queries.padded(query), q_descale, "q_descale", key.shape[1])
    k = _descaled(keys.padded(key), k_descale, "k_descale", key.shape[1])
    v = _descaled(keys.padded(value), v_descale, "v_descale", key.shape[1])
    out, _, log_total = attend(q, k, v, mask, softmax_scale, with_log_total=True)
    assert log_total is not None
    dtype = result_dtype(query, key, value)
    return queries.packed(out.astype(dtype)), queries.packed(log_total.mT, -jnp.inf).T
