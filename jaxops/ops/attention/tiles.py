"""The attention kernel. It works through the scores in tiles, so its memory is linear."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxops import dtypes
from jaxops.core import Scalar
from jaxops.core.checks import as_scalar, is_fixed, require, require_float, require_shape
from jaxops.core.fusion import JOINS_SUMS_SAFELY
from jaxops.core.meshes import unless_split
from jaxops.core.promotion import result_dtype
from jaxops.ops.activation import centred
from jaxops.ops.dropout import drop
from jaxops.ops.numerics import finite_peak
from jaxops.ops.products import wide_matmul

# How many scores to hold at once, so that on CPU they stay in cache.
_TILE_SCORES = 3 * 2**19
_LEAST_TILE_ROWS = 128
_ROW_STEP = 16  # a product that sums over an odd number of rows runs at half speed


class Tile(NamedTuple):
    """The scores of some consecutive queries against every key, in one head of one sample."""

    sample: Array
    tables: Sequence[Any]  # this head's part of each of the tables that ``attend`` was given
    first_row: Array | int
    shape: tuple[int, int]

    @property
    def rows(self) -> Array:
        return self.first_row + jnp.arange(self.shape[0])[:, None]

    @property
    def columns(self) -> Array:
        return jnp.arange(self.shape[1])

    def of(self, x: Array) -> Array:
        """This tile's part of ``x``, which broadcasts to ``[queries, keys]``."""
        if len(x) <= self.shape[0]:
            return x
        return lax.dynamic_slice_in_dim(x, self.first_row, self.shape[0])


Mask: TypeAlias = Callable[[Array, Tile], Array]
"""Changes a tile's scaled scores before the softmax."""
_Head: TypeAlias = Callable[..., Any]


class Attended(NamedTuple):
    """What ``attend`` computed. The last two are ``None`` unless they were asked for."""

    out: Array  # [batch, queries, heads, size]
    weights: Array | None  # [batch, heads, queries, keys], after dropout
    log_total: Array | None  # [batch, heads, queries], the logsumexp of the scores


def only(allowed: Array, scores: Array) -> Array:
    return jnp.where(allowed, scores, -jnp.inf)


@jax.custom_jvp
def _softmax_terms(scores: Array) -> tuple[Array, Array]:
    """Weights, and each row's total: 0 for a row of ``-inf``, and otherwise at least 1.

    The total divides the smaller product with the values. It counts as a constant: the weights
    carry the whole derivative. With no select here, XLA's CPU backend fuses the peak with ``exp``.
    """
    least = jnp.finfo(scores.dtype).min
    peak = lax.reduce(scores, least, lax.max, (1,))
    if not is_fixed(scores.shape[1]) or scores.shape[1] == 1:
        peak = jnp.maximum(peak, least)  # XLA drops such a reduction, and its floor with it
    weights = jnp.exp(scores - peak[:, None])
    return weights, weights.sum(1, keepdims=True)


def _share(total: Array) -> Array:
    """``1 / total``, or 0 for 0. Unlike ``maximum`` on CPU, this always keeps NaN."""
    return total / (total * total + jnp.finfo(total.dtype).eps ** 2)


@functools.partial(_softmax_terms.defjvp, symbolic_zeros=True)
def _softmax_terms_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    weights, total = _softmax_terms(*primals)
    constant = SymbolicZero(jax.typeof(total).to_tangent_aval())
    return (weights, total), (centred(weights, tangents[0], (1,), _share(total)), constant)


def _averaged(sums: Array, total: Array) -> Array:
    if not JOINS_SUMS_SAFELY:
        return sums * _share(total)
    # XLA makes one CPU kernel of the whole tile only if no step is on the few totals alone.
    floor = lax.optimization_barrier(jnp.ones(sums.shape[1], sums.dtype))
    return sums / jnp.maximum(total, floor)


def _log_total(scores: Array) -> Array:
    peak = finite_peak(scores, (1,))
    total = jnp.exp(scores - peak).sum(1)
    return only(total != 0, jnp.log(jnp.where(total == 0, 1, total)) + peak[:, 0])


def _over_rows(tile_at: Callable[[Any, int], Any], queries: int, most: int) -> Any:
    """Join the tiles of one head. The last overlaps its neighbour, so that all have one size."""
    rows = min(_ROW_STEP * math.ceil(queries / math.ceil(queries / most) / _ROW_STEP), queries)
    starts = jnp.minimum(jnp.arange(0, queries, rows, dtype=dtypes.int32), queries - rows)
    tiles = lax.map(jax.checkpoint(lambda start: tile_at(start, rows), prevent_cse=False), starts)

    def joined(x: Array) -> Array:
        x = x.reshape(len(starts) * rows, *x.shape[2:])
        overlap = len(x) - queries
        return jnp.concatenate([x[:-rows], x[overlap - rows :]]) if overlap else x

    return jax.tree.map(joined, tiles)


def _all_at_once(fn: Callable[[Any], Any], operands: Any) -> Any:
    if len(operands[0]) == 1:  # a batch of 1 slows CPU kernels
        return jax.tree.map(lambda x: x[None], fn(jax.tree.map(lambda x: x[0], operands)))
    return jax.vmap(fn)(operands)


def _in_blocks(fn: Callable[[Any], Any], most: int, operands: Any) -> Any:
    """``fn`` of each entry of the operands, ``most`` at a time and computed again backwards."""
    count = len(operands[0])
    if count <= most:
        return _all_at_once(fn, operands)
    divisors = (n for n in range(most, most // 4, -1) if count % n == 0)  # no remainder to compile
    block = next(divisors, most)
    again = jax.checkpoint(fn, prevent_cse=False)
    return lax.map(again, operands, batch_size=block if block > 1 else None)


def _over_heads(one_head: _Head, operands: Any, tables: Any, scores: int) -> Any:
    """Apply ``one_head`` to each head's number, query, key and value, which give this many scores.

    One CPU takes only a tile's worth at a time, and transposes only those samples. Devices that
    share the batch take all at once.
    """
    batch, heads = operands[0].shape
    fits = is_fixed(batch, scores) and batch * heads * scores <= _TILE_SCORES

    def one_sample(operands: Any, tables: Any, most: int | None = None) -> Any:
        head: _Head = functools.partial(one_head, tables=tables)
        if most is None and not fits:
            head = jax.checkpoint(head, prevent_cse=False)
        numbers, *qkv = operands
        by_head = (jnp.repeat(x.swapaxes(0, 1), heads // x.shape[1], axis=0) for x in qkv)
        result = _in_blocks(head, most or heads, (numbers, *by_head))
        return result._replace(out=result.out.swapaxes(0, 1))

    def in_turn(operands: Any, tables: Any) -> Any:
        sample = functools.partial(one_sample, tables=tables)
        if fits:
            return _all_at_once(sample, operands)
        most = max(_TILE_SCORES // scores, 1)
        samples = max(most // heads, 1)
        in_blocks = functools.partial(_in_blocks, functools.partial(sample, most=most), samples)
        return lax.platform_dependent(operands, cpu=in_blocks, default=jax.vmap(sample))

    def at_once(operands: Any, tables: Any) -> Any:
        # Looking a sample up in a sharded table would gather the table, so each gets its own row.
        rows = jax.tree.map(lambda x: x[:, None] if x.shape[0] != 1 else x, tables)
        axes = jax.tree.map(lambda x: 0 if x.shape[0] != 1 else None, tables)
        return jax.vmap(one_sample, (0, axes))(operands, rows)

    if not is_fixed(batch, scores):
        return at_once(operands, tables)
    return unless_split(operands, tables, alone=in_turn, split=at_once)


def require_heads(query: Array, key: Array, value: Array, grouped: bool = True) -> None:
    """Check operands of shape ``[batch, sequence, heads, size]``."""
    require_float(query=query, key=key, value=value)
    (batch, _, heads, size), (_, length, groups, _) = query.shape, key.shape
    require_shape(key, "key", [batch, length, groups, size], "the batch and head size of query")
    require_shape(
        value, "value", [*key.shape[:3], value.shape[3]], "that of key but for the last size"
    )
    shared = grouped and groups and heads % groups == 0
    rule = f"have a number of heads that {'divides' if grouped else 'equals'} query's ({heads})"
    require(shared or groups == heads, "key", rule, groups)


def attend(
    query: Array,
    key: Array,
    value: Array,
    mask: Mask,
    scale: Scalar | None = None,
    dropout: Scalar = 0.0,
    dropout_key: Array | None = None,
    *,
    tables: Sequence[Array | None] = (),
    with_weights: bool = False,
    with_log_total: bool = False,
) -> Attended:
    """Attention on operands that pass ``require_heads``. A fully masked query gives zeros.

    ``tables`` are what ``mask`` reads for each head. Their first axis is the batch, or 1, and their
    second may have one entry for a group of heads.
    """
    dtype = result_dtype(query, key, value)
    wide = dtypes.accumulator(dtype)
    (batch, queries, heads, size), keys = query.shape, key.shape[1]
    gain = as_scalar(1 / math.sqrt(size or 1) if scale is None else scale, "scale", wide)
    rate = as_scalar(dropout, "dropout", wide)
    if not (batch and heads):
        return Attended(
            jnp.zeros((batch, queries, heads, value.shape[3]), dtype),
            jnp.zeros((batch, heads, queries, keys), dtype) if with_weights else None,
            jnp.zeros((batch, heads, queries), wide) if with_log_total else None,
        )
    per_row = keys if dropout_key is None else 2 * keys  # dropout doubles what a tile holds
    rows = min(queries, max(_TILE_SCORES // max(per_row, 1), _LEAST_TILE_ROWS))
    times = functools.partial(wide_matmul, dtype=dtype, is_mapped=True)

    def one_head(operands: tuple[Array, ...], tables: Any) -> Any:
        index, q, k, v = operands
        sample, head = index // heads, index % heads

        def own_part(x: Array) -> Array:
            group = head // (heads // x.shape[1]) if x.shape[1] > 1 else 0
            return x[sample if x.shape[0] != 1 else 0, group]

        def tile_at(start: Array | int, rows: int) -> Attended:
            tile = Tile(sample, jax.tree.map(own_part, tables), start, (rows, keys))
            own = q if rows == queries else lax.dynamic_slice_in_dim(q, start, rows)
            if dtype == wide:  # queries are fewer than scores, but half precision would round them
                scores = mask(times(own * gain, k.T), tile)
            else:
                scores = mask(times(own, k.T) * gain, tile)
            weights, total = _softmax_terms(scores)
            if dropout_key is not None:
                tile_key = jax.random.fold_in(dropout_key, index * queries + start)
                weights = drop(weights, rate, tile_key, weights.shape)
            return Attended(
                _averaged(times(weights, v), total).astype(dtype),
                (weights * _share(total)).astype(dtype) if with_weights else None,
                _log_total(scores) if with_log_total else None,
            )

        if rows < queries:
            return _over_rows(tile_at, queries, rows)
        return tile_at(0, rows)

    numbers = jnp.arange(batch * heads, dtype=dtypes.int32).reshape(batch, heads)
    operands = (numbers, *(x.astype(dtype) for x in (query, key, value)))
    result: Attended = _over_heads(one_head, operands, tuple(tables), queries * per_row)
    return result
