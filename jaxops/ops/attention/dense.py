"""Scaled dot-product attention."""

from jax import Array

from jaxops import dtypes
from jaxops.core import Key, Scalar, nn_op
from jaxops.core.checks import require_broadcasts_to, require_choice, require_rank
from jaxops.ops.attention.tiles import Tile, attend, only, require_heads
from jaxops.ops.dropout import check_rate, drops_anything


@nn_op(
    check=lambda a: check_rate(a.dropout_p, "dropout_p"),
    draws=lambda a: drops_anything(a.dropout_p, a.training),
)
def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: Scalar = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: Scalar | None = None,
    enable_gqa: bool = True,
    *,
    dropout_key: Key | None = None,
) -> Array:
    """``softmax(scale * query @ key.T + attn_mask) @ value`` for each head.

    The layout is ``[batch, sequence, heads, head_size]``, with the batch optional. ``key`` and
    ``value`` may have fewer heads, each shared by a group of query heads. ``attn_mask`` broadcasts
    to ``[batch, heads, queries, keys]``; a boolean one is true where attention is allowed. A query
    that may attend to nothing gives zeros. ``scale`` is ``1 / sqrt(head_size)`` by default.

    >>> zeros, value = jnp.zeros((2, 1, 1)), jnp.array([2.0, 4.0]).reshape(2, 1, 1)
    >>> F.scaled_dot_product_attention(zeros, zeros, value, is_causal=True).ravel().tolist()
    [2.0, 3.0]
    """
    require_choice(backend, "backend", None, "p2p")  # how to shard the work, which XLA decides
    require_rank(query, "query", 3, 4)
    require_rank(key, "key", query.ndim)
    require_rank(value, "value", query.ndim)
    q, k, v = (x if x.ndim == 4 else x[None] for x in (query, key, value))
    require_heads(q, k, v, enable_gqa)
    if attn_mask is not None:
        batch, queries, heads, _ = q.shape
        require_broadcasts_to(attn_mask, "attn_mask", [batch, heads, queries, k.shape[1]])
        attn_mask = attn_mask.reshape((1,) * (4 - attn_mask.ndim) + attn_mask.shape)

    def mask(scores: Array, tile: Tile) -> Array:
        if attn_mask is not None and attn_mask.dtype == dtypes.bool_:
            scores = only(tile.of(*tile.tables), scores)
        elif attn_mask is not None:
            scores = scores + tile.of(*tile.tables).astype(scores.dtype)
        return only(tile.columns <= tile.rows, scores) if is_causal else scores

    rng = dropout_key if training else None
    out = attend(q, k, v, mask, scale, dropout_p, rng, tables=[attn_mask]).out
    return out if query.ndim == 4 else out[0]
