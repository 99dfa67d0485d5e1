"""Numbering the nodes of a sampled graph from 0.

Every batch has new sizes, so without ``size=`` these run in NumPy and compile nothing. The
functions that take ``xp`` serve both NumPy and JAX.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops.core.checks import as_list, require, require_integer, require_shape
from jaxops.core.definition import Arguments
from jaxops.core.indices import poison, require_in_range
from jaxops.core.staging import concrete
from jaxops.ops.geometric.messages import as_vectors, graph_op
from jaxops.ops.nonzero import first_true, lacks_size


def _first_appearances(xp: Any, nodes: Any) -> Any:
    """For each node, the first position that holds the same id."""
    if xp is np and len(nodes) and nodes.min() >= 0 and nodes.max() < 64 * len(nodes):
        table = np.empty(int(nodes.max()) + 1, np.intp)  # dense ids need no sort
        table[nodes] = len(nodes)
        np.minimum.at(table, nodes, np.arange(len(nodes)))
        return table[nodes]
    options = {} if xp is np else {"size": len(nodes)}
    _, firsts, kinds = xp.unique(nodes, return_index=True, return_inverse=True, **options)
    return firsts[kinds]


def _renumber(xp: Any, x: Any, neighbors: Any, count: Any) -> tuple[Any, Any, Any]:
    """Each edge's two new numbers, and which neighbours appear for the first time."""
    nodes = xp.concatenate([x[::-1], neighbors])  # as in Paddle, a repeat in x has its last number
    first = _first_appearances(xp, nodes)
    is_new = (first == xp.arange(len(nodes)))[len(x) :]
    numbers = xp.concatenate([xp.arange(len(x))[::-1], len(x) + xp.cumsum(is_new) - 1])[first]
    options = {} if xp is np else {"total_repeat_length": len(neighbors)}
    owners = xp.repeat(xp.arange(len(count)) % max(len(x), 1), count, **options)
    return numbers[len(x) :], numbers[: len(x)][::-1][owners], is_new


def _reindex(
    x: Array, neighbors: Sequence[Array], count: Sequence[Array], size: int | None
) -> tuple[Array, ...]:
    xp: Any = np if size is None else jnp
    require_integer(x=x)
    (nodes,), lists, counts = as_vectors(size is None, x=x), [], []
    for own, own_count in zip(neighbors, count, strict=True):
        require_integer(neighbors=own, count=own_count)
        ids, sizes = as_vectors(size is None, neighbors=own, count=own_count)
        require_shape(sizes, "count", nodes.shape, "a count for each node of x")
        lists.append(ids)
        counts.append(sizes)
    found, sizes = xp.concatenate(lists), xp.concatenate(counts)
    dtype = jnp.result_type(x, *neighbors)
    sources, targets, is_new = _renumber(xp, nodes, found, sizes)
    if size is None:
        results = sources, targets, np.concatenate([nodes, found[is_new]])
        return tuple(jax.device_put(result.astype(dtype)) for result in results)
    positions, total = first_true(jnp.concatenate([jnp.ones(len(nodes), bool), is_new]), size)
    distinct = jnp.concatenate([nodes, found, jnp.zeros(1, dtype)])
    kept = distinct[jnp.where(jnp.arange(len(positions)) < total, positions, -1)]
    adds_up = (sizes.sum() == len(found)) & (sizes >= 0).all()
    return sources.astype(dtype), poison(targets.astype(dtype), adds_up), kept, total


def _check_counts(a: Arguments) -> None:
    pairs = zip(jax.tree.leaves(a.neighbors), jax.tree.leaves(a.count), strict=False)
    for neighbors, count in pairs:
        if (sizes := concrete(count)) is not None:
            total = np.size(neighbors)
            require_in_range(sizes, "count", 0, total + 1)
            require(sizes.sum() == total, "count", f"add up to the {total} neighbors", sizes.sum())


_reindex_op = graph_op(check=_check_counts, dynamic=lacks_size, differentiable=False)


@_reindex_op
def reindex_graph(
    x: Array,
    neighbors: Array,
    count: Array,
    value_buffer: Array | None = None,
    index_buffer: Array | None = None,
    *,
    size: int | None = None,
) -> tuple[Array, ...]:
    """Number the nodes ``x``, and then their ``neighbors`` in order of appearance, from 0.

    Node ``x[i]`` owns the next ``count[i]`` neighbours. The results are the new numbers of each
    edge's neighbour and of its owner, and the old id of each number. The buffers are scratch space
    for Paddle's GPU kernel, and do not affect the results.

    Under ``jit`` pass ``size``: the ids are cut or padded with 0 to that many, and their true count
    is a fourth result.

    >>> x, neighbors, count = jnp.array([7, 5]), jnp.array([9, 5, 9]), jnp.array([2, 1])
    >>> [part.tolist() for part in jaxops.geometric.reindex_graph(x, neighbors, count)]
    [[2, 1, 2], [0, 0, 1], [7, 5, 9]]
    """
    return _reindex(x, [neighbors], [count], size)


@_reindex_op
def reindex_heter_graph(
    x: Array,
    neighbors: Sequence[Array],
    count: Sequence[Array],
    value_buffer: Array | None = None,
    index_buffer: Array | None = None,
    *,
    size: int | None = None,
) -> tuple[Array, ...]:
    """``reindex_graph`` for several kinds of edge, with ``neighbors`` and ``count`` for each.

    >>> neighbors, count = [jnp.array([9]), jnp.array([8, 9])], [jnp.array([1]), jnp.array([2])]
    >>> results = jaxops.geometric.reindex_heter_graph(jnp.array([7]), neighbors, count)
    >>> [part.tolist() for part in results]
    [[1, 2, 1], [0, 0, 0], [7, 9, 8]]
    """
    lists, counts = as_list(neighbors, "neighbors"), as_list(count, "count")
    require(len(counts) == len(lists), "count", f"hold {len(lists)} arrays", len(counts))
    return _reindex(x, lists, counts, size)
