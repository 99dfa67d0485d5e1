"""Attention over listed pairs of queries and keys, in time and memory linear in their number."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops.core import nn_op
from jaxops.core.checks import require_float, require_integer, require_rank, require_shape
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.core.promotion import result_dtype, widen
from jaxops.core.staging import concrete
from jaxops.ops.attention.tiles import only


def _softmax_of_rows(scores: Array, rows: Array, count: int) -> Array:
    peaks = jax.ops.segment_max(lax.stop_gradient(scores), rows, count, indices_are_sorted=True)
    weights = jnp.exp(scores - jnp.where(jnp.isfinite(peaks), peaks, 0)[rows])
    totals = jax.ops.segment_sum(weights, rows, count, indices_are_sorted=True)
    return weights / jnp.where(totals == 0, 1, totals)[rows]


def _check_pattern(a: Arguments) -> None:
    offsets, columns = concrete(a.sparse_csr_offset), concrete(a.sparse_csr_columns)
    if offsets is None or columns is None or not (offsets.ndim == columns.ndim == 3):
        return
    pairs = columns.shape[2]
    require_in_range(offsets, "sparse_csr_offset", 0, pairs + 1)
    require_in_range(np.diff(offsets), "each step of sparse_csr_offset", 0, pairs + 1)
    if offsets.size and offsets.shape[:2] == columns.shape[:2] and np.ndim(a.key) == 4:
        used = columns[np.arange(pairs) < offsets[..., -1:]]
        require_in_range(used, "sparse_csr_columns", 0, a.key.shape[2])


@nn_op(check=_check_pattern)
def sparse_attention(
    query: Array,
    key: Array,
    value: Array,
    sparse_csr_offset: Array,
    sparse_csr_columns: Array,
    key_padding_mask: Array | None = None,
    attn_mask: Array | None = None,
) -> Array:
    """Scaled dot-product attention in which each query sees only the keys listed for it.

    The layout is ``[batch, heads, sequence, size]``. In each head, query ``i`` sees the keys
    ``columns[offset[i] : offset[i + 1]]``. A 0 in ``key_padding_mask``, ``[batch, keys]``, or in
    ``attn_mask``, ``[queries, keys]``, hides more. A query that sees nothing gives zeros.

    >>> zeros, value = jnp.zeros((1, 1, 2, 1)), jnp.array([[[[2.0], [4.0]]]])
    >>> offset, columns = jnp.array([[[0, 1, 3]]]), jnp.array([[[1, 0, 1]]])
    >>> F.sparse_attention(zeros, zeros, value, offset, columns).ravel().tolist()
    [4.0, 3.0]
    """
    require_float(query=query, key=key, value=value)
    require_integer(sparse_csr_offset=sparse_csr_offset, sparse_csr_columns=sparse_csr_columns)
    for name, x in {"query": query, "key": key, "value": value}.items():
        require_rank(x, name, 4)
    require_rank(sparse_csr_columns, "sparse_csr_columns", 3)
    (batch, heads, queries, size), keys = query.shape, key.shape[2]
    pairs, out_shape = sparse_csr_columns.shape[2], (batch, heads, queries, value.shape[3])
    require_shape(key, "key", [batch, heads, keys, size], "that of query but for the length")
    require_shape(value, "value", [batch, heads, keys, value.shape[3]], "one for each key")
    require_shape(sparse_csr_offset, "sparse_csr_offset", [batch, heads, queries + 1], "CSR")
    require_shape(sparse_csr_columns, "sparse_csr_columns", [batch, heads, pairs], "CSR")
    require_shape(key_padding_mask, "key_padding_mask", [batch, keys], "one for each key")
    require_shape(attn_mask, "attn_mask", [queries, keys], "one for each query and key")
    dtype = result_dtype(query, key, value)
    if not (math.prod(out_shape) and keys and pairs):
        return jnp.zeros(out_shape, dtype)

    def one_head(operands: tuple[Array, ...]) -> Array:
        sample, q, k, v, offsets, columns = operands
        q, k, v = (widen(x, dtype) for x in (q, k, v))
        rows = jnp.zeros(pairs, int).at[offsets[1:-1]].add(1, mode="drop").cumsum()
        listed = (jnp.arange(pairs) >= offsets[0]) & (jnp.arange(pairs) < offsets[-1])
        columns, valid = in_range(jnp.where(listed, columns, 0), "sparse_csr_columns", 0, keys)
        if key_padding_mask is not None:
            listed &= key_padding_mask[sample, columns] != 0
        if attn_mask is not None:
            listed &= attn_mask[rows, columns] != 0
        scores = only(listed, (q[rows] * k[columns]).sum(1) / math.sqrt(size or 1))
        weights = _softmax_of_rows(poison(scores, valid), rows, queries)
        terms = jnp.where(listed[:, None], weights[:, None] * v[columns], 0)
        out = jax.ops.segment_sum(terms, rows, queries, indices_are_sorted=True)
        is_csr = (jnp.diff(offsets, prepend=0, append=pairs) >= 0).all()
        return poison(out, is_csr).astype(dtype)

    operands = (query, key, value, sparse_csr_offset, sparse_csr_columns)
    by_head = [x.reshape(batch * heads, *x.shape[2:]) for x in operands]
    samples = jnp.arange(batch * heads) // heads
    out: Array = lax.map(jax.checkpoint(one_head, prevent_cse=False), (samples, *by_head))
    return out.reshape(out_shape)
