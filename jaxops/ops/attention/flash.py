"""The FlashAttention interfaces for batches of one length, on any platform and float dtype."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Key, Scalar, nn_op
from jaxops.core.checks import (
    as_ints,
    is_fixed,
    require,
    require_float,
    require_integer,
    require_rank,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.ops.attention.tiles import Attended, Tile, attend, only, require_heads
from jaxops.ops.dropout import check_rate, drops_anything

_MASK_BLOCK = 128
_LEAST_BAND_BLOCK = 128


def check_dropout(a: Arguments) -> None:
    check_rate(a.dropout, "dropout")
    require(not a.rng_name, "rng_name", "be empty: pass dropout_key instead", repr(a.rng_name))


def draws(a: Arguments) -> bool:
    return a.fixed_seed_offset is None and drops_anything(a.dropout, a.training)


def seeded(
    fixed_seed_offset: Array | None, key: Array | None, training: bool
) -> tuple[Array | None, Array]:
    """The key for dropout, if there is any, and the seed and offset that give it again."""
    index = dtypes.available(dtypes.int64)
    if fixed_seed_offset is not None:
        require_integer(fixed_seed_offset=fixed_seed_offset)
        require_shape(fixed_seed_offset, "fixed_seed_offset", [2], "a seed and an offset")
        pair = fixed_seed_offset.astype(index)
    elif key is not None:
        pair = (jax.random.bits(key, (2,), jnp.uint32) >> 1).astype(index)
    else:
        return None, jnp.zeros(2, index)
    return jax.random.fold_in(jax.random.key(pair[0]), pair[1]) if training else None, pair


def unpacked(qkv: Array, rank: int) -> tuple[Array, Array, Array]:
    """Query, key and value from ``[..., group + 2, key_heads, size]``."""
    require_float(qkv=qkv)
    require_rank(qkv, "qkv", rank)
    *leading, slots, heads, size = qkv.shape
    require(slots >= 3, "qkv", "stack at least 3 arrays on its third last axis", list(qkv.shape))
    query = qkv[..., :-2, :, :].reshape(*leading, (slots - 2) * heads, size)
    return query, qkv[..., -2, :, :], qkv[..., -1, :, :]


def as_window(window_size: int | Sequence[int], least: int) -> tuple[int, int]:
    sizes = as_ints(window_size, "window_size", least)
    require(len(sizes) in (1, 2), "window_size", "be one size or a pair", window_size)
    return sizes[0], sizes[-1]


def banded(scores: Array, lag: Array, causal: bool, window: tuple[int, int] = (-1, -1)) -> Array:
    """Keep the keys whose ``lag`` behind the query lies in the window. -1 leaves a side open."""
    behind, ahead = window[0], 0 if causal else window[1]
    scores = only(lag <= behind, scores) if behind >= 0 else scores
    return only(lag >= -ahead, scores) if ahead >= 0 else scores


@nn_op(check=check_dropout, draws=draws)
def flash_attn_qkvpacked(
    qkv: Array,
    dropout: Scalar = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Array | None = None,
    rng_name: str = "",
    training: bool = True,
    dropout_key: Key | None = None,
) -> tuple[Array, Array | None]:
    """Self-attention on ``[batch, sequence, group + 2, key_heads, size]``.

    The third axis holds the queries, then the key, then the value. The results are the output,
    ``[batch, sequence, heads, size]``, and the weights after dropout, or ``None`` unless
    ``return_softmax``. ``fixed_seed_offset``, two integers, fixes the dropout mask.

    >>> out, weights = F.flash_attn_qkvpacked(jnp.ones((1, 2, 3, 1, 4)), 0.0, True, True)
    >>> out.shape, weights.tolist()
    ((1, 2, 1, 4), [[[[1.0, 0.0], [0.5, 0.5]]]])
    """

    def mask(scores: Array, tile: Tile) -> Array:
        return banded(scores, tile.rows - tile.columns, causal)

    rng, _ = seeded(fixed_seed_offset, dropout_key, training)
    return attend(*unpacked(qkv, 5), mask, None, dropout, rng, with_weights=return_softmax)[:2]


def _attend_in_band(
    attend_to: Callable[..., Attended],
    operands: tuple[Array, Array, Array],
    causal: bool,
    window: tuple[int, int],
) -> Attended:
    """Each block of queries attends as a sample of its own, to only the keys within its reach."""
    query, key, value = operands
    (batch, queries, heads, _), keys = query.shape, key.shape[1]
    reach, height = _band(window, causal)
    blocks = -(-queries // height)
    first_rows = height * jnp.arange(blocks)[:, None]
    columns = first_rows + (keys - queries - window[0]) + jnp.arange(height + reach)

    def in_blocks(x: Array, places: Array) -> Array:
        picked = x.at[:, places].get(mode="fill", fill_value=0, wrap_negative_indices=False)
        return lax.collapse(picked, 0, 2)

    def mask(scores: Array, tile: Tile) -> Array:
        own = columns[tile.sample % blocks]
        scores = only((own >= 0) & (own < keys), scores)
        return banded(scores, tile.rows - tile.columns + window[0], causal, window)

    def joined(x: Array) -> Array:
        return x.reshape(batch, blocks * height, heads, *x.shape[3:])[:, :queries]

    q = in_blocks(query, first_rows + jnp.arange(height))
    out, _, log_total = attend_to(q, in_blocks(key, columns), in_blocks(value, columns), mask)
    return Attended(joined(out), None, None if log_total is None else joined(log_total.mT).mT)


def _band(window: tuple[int, int], causal: bool) -> tuple[int, int]:
    """How many other keys a query sees beside its own, and how many queries make a block."""
    reach = window[0] + (0 if causal else window[1])
    return reach, max(reach, _LEAST_BAND_BLOCK)


def _hidden_by_columns(bounds: Array, rows: Array, causal: bool) -> Array:
    """Which rows each key is hidden from, given ``[keys, 1, 2 or 4]`` row numbers."""
    first, *others = bounds.T
    if len(others) == 3:
        return ((rows >= first) & (rows < others[0])) | ((rows >= others[1]) & (rows < others[2]))
    if not others:
        return rows >= first
    return (rows >= first) & (rows < others[0]) if causal else (rows >= first) | (rows < others[0])


def _require_column_masks(
    bounds: Array | None, blocks: Array | None, query: Array, key: Array, causal: bool
) -> None:
    if bounds is None:
        require(blocks is None, "block_mask", "come with startend_row_indices", "it alone")
        return
    (batch, queries, heads, _), (_, keys, groups, _) = query.shape, key.shape
    require_integer(startend_row_indices=bounds)
    widths, head_counts = (1, 2) if causal else (2, 4), sorted({1, groups, heads})
    shapes = [(batch, count, keys, width) for count in head_counts for width in widths]
    rule = f"have shape [{batch}, one of {head_counts}, {keys}, {widths[0]} or {widths[1]}]"
    require(bounds.shape in shapes, "startend_row_indices", rule, list(bounds.shape))
    shape = [*bounds.shape[:2], -(-queries // _MASK_BLOCK), -(-keys // _MASK_BLOCK)]
    require_shape(blocks, "block_mask", shape, f"blocks of {_MASK_BLOCK} queries and keys")


@nn_op(check=check_dropout, draws=draws)
def flashmask_attention(
    query: Array,
    key: Array,
    value: Array,
    startend_row_indices: Array | None = None,
    *,
    dropout: Scalar = 0.0,
    causal: bool = False,
    window_size: int | Sequence[int] | None = None,
    return_softmax_lse: bool = False,
    return_seed_offset: bool = False,
    fixed_seed_offset: Array | None = None,
    rng_name: str = "",
    training: bool = True,
    softmax_scale: Scalar | None = None,
    block_mask: Array | None = None,
    dropout_key: Key | None = None,
) -> Array | list[Array]:
    """Attention in which each key is hidden from ranges of queries, so the mask's size is linear.

    The layout is ``[batch, sequence, heads, size]``. ``startend_row_indices`` is
    ``[batch, heads or 1, keys, n]``. When ``causal``, ``(a,)`` hides the key from the queries
    ``a:``, and ``(a, b)`` from ``a:b``. Otherwise ``(a, b)`` hides it from ``a:`` and ``:b``, and
    ``(a, b, c, d)`` from ``a:b`` and ``c:d``. ``block_mask`` also hides its blocks of 128 by 128
    that are 0. ``window_size`` instead keeps that many keys behind and ahead of each query. The
    last query lines up with the last key.

    The scores' logsumexp ``[batch, heads, queries]`` and the ``fixed_seed_offset`` that repeats the
    dropout mask follow the output in a list, if they are asked for.

    >>> zeros, value = jnp.zeros((1, 3, 1, 1)), jnp.array([2.0, 4.0, 8.0]).reshape(1, 3, 1, 1)
    >>> F.flashmask_attention(zeros, zeros, value, causal=True, window_size=1).ravel().tolist()
    [2.0, 3.0, 6.0]
    """
    for name, x in {"query": query, "key": key, "value": value}.items():
        require_rank(x, name, 4)
    require_heads(query, key, value)
    bounds = startend_row_indices
    _require_column_masks(bounds, block_mask, query, key, causal)
    is_one = bounds is None or window_size is None
    require(is_one, "window_size", "be None when startend_row_indices is given", window_size)
    window = (-1, -1) if window_size is None else as_window(window_size, 0)

    def mask(scores: Array, tile: Tile) -> Array:
        own_bounds, own_blocks = tile.tables
        if bounds is not None:
            scores = only(~_hidden_by_columns(own_bounds, tile.rows, causal), scores)
        if block_mask is not None:
            blocks = own_blocks[tile.rows[:, 0] // _MASK_BLOCK]
            scores = only(blocks[:, tile.columns // _MASK_BLOCK] != 0, scores)
        lag = tile.rows - tile.columns + (key.shape[1] - query.shape[1])
        return banded(scores, lag, causal, window)

    rng, seed_offset = seeded(fixed_seed_offset, dropout_key, training)
    attend_to = functools.partial(
        attend,
        scale=softmax_scale,
        dropout=dropout,
        dropout_key=rng,
        with_log_total=return_softmax_lse,
    )
    is_banded = window_size is not None and is_fixed(*query.shape, key.shape[1])
    if is_banded and min(query.shape[1], key.shape[1]) > 2 * sum(_band(window, causal)):
        out, _, log_total = _attend_in_band(attend_to, (query, key, value), causal, window)
    else:
        out, _, log_total = attend_to(query, key, value, mask, tables=[bounds, block_mask])
    extras = [x for x in (log_total, seed_offset if return_seed_offset else None) if x is not None]
    return [out, *extras] if extras else out
