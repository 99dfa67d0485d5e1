"""Sampling the neighbours of nodes, and numbering the sampled graph from 0.

Every batch has new sizes, so without ``size=`` these run in NumPy and compile nothing. The
functions that take ``xp`` serve both NumPy and JAX.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops import dtypes
from jaxops.core import Key
from jaxops.core.checks import as_int, as_list, require, require_integer, require_shape
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.core.staging import concrete, known
from jaxops.ops.geometric.messages import as_vector, graph_op
from jaxops.ops.nonzero import first_true, lacks_size


def _vectors(on_host: bool, **arrays: Array) -> list[Any]:
    """Each vector or column as a vector."""
    return [as_vector(known(x, name) if on_host else x, name) for name, x in arrays.items()]


def _spread(xp: Any, counts: Any, total: int) -> tuple[Any, Any]:
    """For ``total`` items in groups of the given sizes, each one's group and its rank in it."""
    options = {} if xp is np else {"total_repeat_length": total}
    groups = xp.repeat(xp.arange(len(counts)), counts, **options)
    return groups, xp.arange(total) - (xp.cumsum(counts) - counts)[groups]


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
    owners = _spread(xp, count, len(neighbors))[0] % max(len(x), 1)
    return numbers[len(x) :], numbers[: len(x)][::-1][owners], is_new


def _reindex(
    x: Array, neighbors: Sequence[Array], count: Sequence[Array], size: int | None
) -> tuple[Array, ...]:
    xp: Any = np if size is None else jnp
    require_integer(x=x)
    (nodes,), lists, counts = _vectors(size is None, x=x), [], []
    for own, own_count in zip(neighbors, count, strict=True):
        require_integer(neighbors=own, count=own_count)
        ids, sizes = _vectors(size is None, neighbors=own, count=own_count)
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


def _sample_on_host(
    starts: np.ndarray, degrees: np.ndarray, limit: int, weights: np.ndarray | None, key: Array
) -> np.ndarray:
    """The sampled edges: the first ``limit`` of each node's, once those with more are shuffled."""
    offsets, is_crowded = np.cumsum(degrees) - degrees, degrees > limit
    edges: np.ndarray = np.arange(degrees.sum()) + np.repeat(starts - offsets, degrees)
    if is_crowded.any():
        rng = np.random.default_rng(known(jax.random.key_data(key), "key"))
        heads, sizes = offsets[is_crowded], degrees[is_crowded]
        if weights is None:
            for step in range(limit):  # Fisher-Yates, for all nodes at once
                here, there = heads + step, heads + rng.integers(step, sizes)
                edges[here], edges[there] = edges[there], edges[here]
        else:
            # Each edge waits an exponential time at its rate, and the quickest come first.
            owners, ranks = _spread(np, sizes, count := int(sizes.sum()))
            candidates = edges[slots := heads[owners] + ranks]
            rates = np.maximum(weights[candidates].astype(float), 1e-300)
            order = np.argsort(rng.standard_exponential(count) / rates)
            by_owner = np.sort(owners[order] * count + np.arange(count))  # quicker than lexsort
            edges[slots] = candidates[order[by_owner % count]]
    counts = np.minimum(degrees, limit)
    owners, ranks = _spread(np, counts, int(counts.sum()))
    return edges[offsets[owners] + ranks]


def _shuffled(bounds: Array, count: int, weights: Array | None, key: Array) -> Array:
    """All ``count`` edges of the graph, each node's in the order in which they would be drawn."""
    waits = jax.random.exponential(key, (count,), dtypes.float32)
    scaled = waits if weights is None else jnp.where(weights > 0, waits / weights, jnp.inf)
    owners = jnp.searchsorted(bounds, jnp.arange(count), side="right")
    return jnp.lexsort((waits, scaled, owners))


def _sample(
    graph: dict[str, Array],
    weights: Array | None,
    sample_size: int,
    eids: Array | None,
    return_eids: bool,
    key: Any,
    size: int | None,
) -> tuple[Array, ...]:
    require_integer(**graph)
    require(eids is not None or not return_eids, "eids", "be given with return_eids", None)
    on_host = size is None
    row, bounds, nodes = _vectors(on_host, **graph)
    require(len(bounds), "colptr", "hold one more offset than there are nodes", "none")

    def for_each_edge(**given: Array) -> Any:
        ((argument, values),) = zip(given, _vectors(on_host, **given), strict=True)
        rule = f"have an entry for each of the {len(row)} edges"
        require(len(values) >= len(row), argument, rule, len(values))
        return values[: len(row)]

    tables = [row, for_each_edge(eids=eids)] if eids is not None and return_eids else [row]
    chances = None if weights is None else for_each_edge(edge_weight=weights)
    limit = as_int(sample_size, "sample_size")
    limit = len(row) if limit < 0 else min(limit, len(row))
    if size is None:
        starts, nodes = bounds[nodes], nodes.astype(np.int64)
        degrees = (bounds[nodes + 1] - starts).astype(np.int64)
        found = _sample_on_host(starts.astype(np.int64), degrees, limit, chances, key)
        neighbors, *ids = (jax.device_put(table[found]) for table in tables)
        return neighbors, jax.device_put(np.minimum(degrees, limit).astype(np.int32)), *ids
    nodes, valid = in_range(nodes, "input_nodes", 0, len(bounds) - 1)
    size, starts = as_int(size, "size", 0), bounds[nodes]
    degrees = jnp.where(valid, bounds[nodes + 1] - starts, 0).astype(dtypes.int32)
    counts = jnp.minimum(degrees, limit)
    total = counts.sum(dtype=dtypes.available(dtypes.int64))
    edges = jnp.full(size, len(row))
    if len(nodes) and len(row):
        owners, ranks = _spread(jnp, counts, size)
        chosen = starts[owners] + ranks
        if limit < len(row):
            drawn = _shuffled(bounds, len(row), chances, key)[chosen]
            chosen = jnp.where(degrees[owners] > limit, drawn, chosen)
        edges = jnp.where(jnp.arange(size) < total, chosen, edges)
    neighbors, *ids = (jnp.pad(table, (0, 1))[edges] for table in tables)
    return neighbors, poison(counts, valid), *ids, total


def _check_graph(a: Arguments) -> None:
    if a.row is None or a.colptr is None:
        return
    require_in_range(a.input_nodes, "input_nodes", 0, np.size(a.colptr) - 1)
    bounds, nodes = concrete(a.colptr), concrete(a.input_nodes)
    if bounds is not None and nodes is not None and nodes.dtype.kind in "iu":
        starts, ends = bounds.ravel()[nodes], bounds.ravel()[1:][nodes]
        fits = (starts >= 0) & (starts <= ends) & (ends <= np.size(a.row))
        if not fits.all():
            received = f"{starts[~fits][0]} and then {ends[~fits][0]}"
            require(False, "colptr", f"rise within [0, {np.size(a.row)}]", received)
    weights = concrete(getattr(a, "edge_weight", None))
    if weights is not None and weights.size:
        require(weights.min() >= 0, "edge_weight", "not be negative or NaN", weights.min())


_sampling_op = graph_op(
    check=_check_graph,
    dynamic=lacks_size,
    draws=lambda a: as_int(a.sample_size, "sample_size") >= 0,
    differentiable=False,
)


@_sampling_op
def sample_neighbors(
    row: Array,
    colptr: Array,
    input_nodes: Array,
    sample_size: int = -1,
    eids: Array | None = None,
    return_eids: bool = False,
    perm_buffer: Array | None = None,
    *,
    size: int | None = None,
    key: Key | None = None,
) -> tuple[Array, ...]:
    """At most ``sample_size`` neighbours of each input node, drawn without replacement; -1 is all.

    The neighbours of node ``i`` are ``row[colptr[i]:colptr[i + 1]]``. The results are the sampled
    ones in one vector, how many each node has, and with ``return_eids`` their entries in ``eids``.
    ``perm_buffer`` is scratch space for Paddle's GPU kernel, and does not affect the results.

    Under ``jit`` pass ``size``: the vectors are cut or padded with 0 to that length, and their true
    length is a last result. That form shuffles the whole graph once, so it draws another sample
    from the same key, and the same sample for a node that is listed twice.

    >>> row, colptr = jnp.array([1, 2, 0, 0]), jnp.array([0, 2, 3, 4])
    >>> [y.tolist() for y in jaxops.geometric.sample_neighbors(row, colptr, jnp.array([1, 0]))]
    [[0, 1, 2], [1, 2]]
    """
    graph = {"row": row, "colptr": colptr, "input_nodes": input_nodes}
    return _sample(graph, None, sample_size, eids, return_eids, key, size)


@_sampling_op
def weighted_sample_neighbors(
    row: Array,
    colptr: Array,
    edge_weight: Array,
    input_nodes: Array,
    sample_size: int = -1,
    eids: Array | None = None,
    return_eids: bool = False,
    *,
    size: int | None = None,
    key: Key | None = None,
) -> tuple[Array, ...]:
    """``sample_neighbors``, drawing each next edge with a chance in proportion to its weight.

    >>> graph = jnp.array([4, 5]), jnp.array([0, 2]), jnp.array([0.0, 1.0])
    >>> jaxops.geometric.weighted_sample_neighbors(*graph, jnp.array([0]), 1)[0].tolist()
    [5]
    """
    graph = {"row": row, "colptr": colptr, "input_nodes": input_nodes}
    return _sample(graph, edge_weight, sample_size, eids, return_eids, key, size)
