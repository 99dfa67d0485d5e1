"""Scaled dot-product attention."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Key, Scalar, nn_op
from jaxops.core.checks import (
    as_scalar,
    require,
    require_broadcasts_to,
    require_choice,
    require_float,
    require_rank,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.promotion import result_dtype
from jaxops.ops.activation import normalised_exp
from jaxops.ops.dropout import check_rate, drop, drops_anything
from jaxops.ops.products import wide_matmul

# How many scores to hold at once on CPU, so that they stay in cache.
_BLOCK_SCORES = 2**18


def _attend(
    q: Array, k: Array, v: Array, mask: Array | None, key: Array | None,
    *, scale: Array, rate: Array, causal: bool,
) -> Array:  # fmt: skip
    """One head: ``q`` is ``[queries, size]``; ``k`` and ``v`` are ``[keys, size]``."""
    scores = wide_matmul(q, k.T, q.dtype) * scale
    if mask is not None:
        is_boolean = mask.dtype == dtypes.bool_
        scores = (
            jnp.where(mask, scores, -jnp.inf) if is_boolean else scores + mask.astype(scores.dtype)
        )
    if causal:
        scores = jnp.where(jnp.tri(len(q), len(k), dtype=bool), scores, -jnp.inf)
    weights = normalised_exp(scores, (1,), 0.0)
    if key is not None:
        weights = drop(weights, rate, key, weights.shape)
    return wide_matmul(weights, v, v.dtype).astype(v.dtype)


def _block_size(heads: int, scores_per_head: int) -> int:
    """The most heads that fit a block and divide the total."""
    most = max(_BLOCK_SCORES // max(scores_per_head, 1), 1)
    return max(n for n in range(1, min(most, heads) + 1) if heads % n == 0)


def _check_shapes(query: Array, key: Array, value: Array, enable_gqa: bool) -> None:
    batch, _, heads, size = query.shape
    _, length, groups, _ = key.shape
    require_shape(key, "key", [batch, length, groups, size], "the batch and head size of query")
    require_shape(
        value, "value", [*key.shape[:3], value.shape[3]], "that of key but for the last size"
    )
    shared = enable_gqa and groups and heads % groups == 0
    rule = f"have a number of heads that {'divides' if enable_gqa else 'equals'} query's ({heads})"
    require(shared or groups == heads, "key", rule, groups)


def _draws(a: Arguments) -> bool:
    return drops_anything(a.dropout_p, a.training)


@nn_op(check=lambda a: check_rate(a.dropout_p, "dropout_p"), draws=_draws)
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
    """
    require_float(query=query, key=key, value=value)
    require_choice(backend, "backend", None)
    require_rank(query, "query", 3, 4)
    require_rank(key, "key", query.ndim)
    require_rank(value, "value", query.ndim)
    dtype = result_dtype(query, key, value)
    q, k, v = (
        x.astype(dtype) if x.ndim == 4 else x.astype(dtype)[None] for x in (query, key, value)
    )
    _check_shapes(q, k, v, enable_gqa)
    (batch, queries, heads, size), keys = q.shape, k.shape[1]
    if attn_mask is not None:
        require_broadcasts_to(attn_mask, "attn_mask", [batch, heads, queries, keys])
        attn_mask = attn_mask.reshape((1,) * (4 - attn_mask.ndim) + attn_mask.shape)
    out_shape = (*query.shape[:-1], v.shape[3])
    if not (batch and heads):
        return jnp.zeros(out_shape, dtype)

    def by_head(x: Array) -> Array:
        x = jnp.repeat(x.swapaxes(1, 2), heads // x.shape[2], axis=1)
        return x.reshape(batch * heads, *x.shape[2:])

    wide = dtypes.accumulator(dtype)
    attend = functools.partial(
        _attend,
        scale=as_scalar(1 / math.sqrt(size or 1) if scale is None else scale, "scale", wide),
        rate=as_scalar(dropout_p, "dropout_p", wide),
        causal=is_causal,
    )

    def one_head(operands: tuple[Array, ...]) -> Array:
        index, q, k, v = operands
        mask = attn_mask
        if mask is not None:
            sample = index // heads if mask.shape[0] > 1 else 0
            mask = mask[sample, index % heads if mask.shape[1] > 1 else 0]
        if dropout_key is None or not training:
            return attend(q, k, v, mask, None)
        return attend(q, k, v, mask, jax.random.fold_in(dropout_key, index))

    def all_at_once(operands: tuple[Array, ...]) -> Any:
        return jax.vmap(one_head)(operands)

    def in_blocks(operands: tuple[Array, ...]) -> Any:
        block = _block_size(batch * heads, queries * keys)
        if block == batch * heads:
            return all_at_once(operands)
        return lax.map(jax.checkpoint(one_head, prevent_cse=False), operands, batch_size=block)

    operands = (jnp.arange(batch * heads, dtype=dtypes.int32), by_head(q), by_head(k), by_head(v))
    out: Array = lax.platform_dependent(operands, cpu=in_blocks, default=all_at_once)
    return out.reshape(batch, heads, *out.shape[1:]).swapaxes(1, 2).reshape(out_shape)
