"""Sampling the neighbours of nodes.

Every batch has new sizes, so without ``size=`` these run in NumPy and compile nothing.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Key
from jaxops.core.checks import as_int, require, require_integer
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.core.staging import concrete, known
from jaxops.ops.geometric.messages import as_vectors, graph_op
from jaxops.ops.groups import group_and_rank, ragged_ranges
from jaxops.ops.nonzero import lacks_size
from jaxops.ops.value_checks import require_values

_RANKS_PER_SORTED_EDGE = 256  # how many comparisons of ranks take as long as sorting one edge


def _is_quicker_than_sorting(limit: int, nodes: int, edges: int) -> bool:
    return nodes * limit**2 <= _RANKS_PER_SORTED_EDGE * edges


def _ranks_on_host(rng: np.random.Generator, degrees: np.ndarray, limit: int) -> np.ndarray:
    """A row of ``limit`` distinct ranks below each degree, at a cost that ignores the degrees.

    Each is drawn among those that are left, and then moved past the ranks that were drawn earlier.
    """
    left = degrees - np.arange(limit)[:, None]
    ranks = (rng.random(left.shape) * left).astype(np.int32)
    for step in reversed(range(limit - 1)):
        ranks[step + 1 :] += ranks[step + 1 :] >= ranks[step]
    return ranks.T


def _ranks_on_device(key: Array, degrees: Array, limit: int) -> Array:
    """Like ``_ranks_on_host``. The row of a degree below ``limit`` means nothing."""
    steps = jnp.arange(limit, dtype=dtypes.int32)[:, None]

    def move_past(step: Array, ranks: Array) -> Array:
        step = limit - 2 - step
        return ranks + ((steps > step) & (ranks >= ranks[step]))

    draws = jax.random.randint(key, (limit, len(degrees)), 0, degrees - steps, dtypes.int32)
    ranks: Array = lax.fori_loop(0, limit - 1, move_past, draws)
    return ranks.T


def _raced_on_host(
    rng: np.random.Generator, starts: np.ndarray, degrees: np.ndarray, limit: int, weights: Any
) -> np.ndarray:
    """A row of ``limit`` ranks for each node. Edges wait exponential times; the quickest win."""
    owners, edges = ragged_ranges(starts, starts + degrees)
    count, offsets = len(edges), np.cumsum(degrees) - degrees
    rates = 1 if weights is None else np.maximum(weights[edges].astype(float), 1e-300)
    order = np.argsort(rng.standard_exponential(count) / rates)
    by_owner = np.sort(owners[order] * count + np.arange(count))  # quicker than lexsort
    winners = by_owner[offsets[:, None] + np.arange(limit)] % count
    ranks: np.ndarray = order[winners] - offsets[:, None]
    return ranks


def _raced_on_device(key: Array, bounds: Array, count: int, weights: Array | None) -> Array:
    """All ``count`` edges of the graph, each node's in the order in which they would be drawn."""
    waits = jax.random.exponential(key, (count,), dtypes.float32)
    scaled = waits if weights is None else jnp.where(weights > 0, waits / weights, jnp.inf)
    owners = jnp.searchsorted(bounds, jnp.arange(count), side="right")
    return jnp.lexsort((waits, scaled, owners))


def _sample_on_host(
    bounds: np.ndarray, nodes: np.ndarray, limit: int, weights: np.ndarray | None, key: Array
) -> tuple[np.ndarray, np.ndarray]:
    """The sampled edges, and how many of them each node has."""
    starts = bounds[nodes].astype(np.int64)
    degrees = bounds[1:][nodes].astype(np.int64) - starts
    counts, is_crowded = np.minimum(degrees, limit), degrees > limit
    offsets = np.cumsum(counts) - counts
    edges = np.repeat(starts - offsets, counts) + np.arange(counts.sum())
    if is_crowded.any():
        rng = np.random.default_rng(known(jax.random.key_data(key), "key"))
        starts, degrees, offsets = starts[is_crowded], degrees[is_crowded], offsets[is_crowded]
        if weights is None and _is_quicker_than_sorting(limit, len(degrees), int(degrees.sum())):
            ranks = _ranks_on_host(rng, degrees, limit)
        else:
            ranks = _raced_on_host(rng, starts, degrees, limit, weights)
        edges[offsets[:, None] + np.arange(limit)] = starts[:, None] + ranks
    return edges, counts.astype(np.int32)


def _sample_on_device(
    bounds: Array, nodes: Array, limit: int, weights: Array | None, key: Any, count: int, size: int
) -> tuple[Array, Array, Array]:
    """The same among ``count`` edges, padded to ``size`` with ``count``, and their true number."""
    nodes, valid = in_range(nodes, "input_nodes", 0, len(bounds) - 1)
    starts = bounds[nodes]
    degrees = jnp.where(valid, bounds[nodes + 1] - starts, 0).astype(dtypes.int32)
    counts = jnp.minimum(degrees, limit)
    edges = jnp.full(size, count)
    if len(nodes) and limit:
        owners, ranks = group_and_rank(counts, jnp.arange(size))
        chosen = starts[owners] + ranks
        if limit < count:
            if weights is None and _is_quicker_than_sorting(limit, len(nodes), count):
                drawn = starts[owners] + _ranks_on_device(key, degrees, limit)[owners, ranks]
            else:
                drawn = _raced_on_device(key, bounds, count, weights)[chosen]
            chosen = jnp.where(degrees[owners] > limit, drawn, chosen)
        edges = jnp.where(owners < len(nodes), chosen, edges)
    return edges, poison(counts, valid), counts.sum(dtype=dtypes.available(dtypes.int64))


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
    row, bounds, nodes = as_vectors(size is None, **graph)
    require(len(bounds), "colptr", "hold one more offset than there are nodes", "none")

    def for_each_edge(argument: str, given: Array) -> Any:
        (values,) = as_vectors(size is None, **{argument: given})
        rule = f"have an entry for each of the {len(row)} edges"
        require(len(values) >= len(row), argument, rule, len(values))
        return values[: len(row)]

    tables = [row, for_each_edge("eids", eids)] if eids is not None and return_eids else [row]
    chances = None if weights is None else for_each_edge("edge_weight", weights)
    limit = as_int(sample_size, "sample_size")
    limit = len(row) if limit < 0 else min(limit, len(row))
    if size is None:
        found, sizes = _sample_on_host(bounds, nodes, limit, chances, key)
        neighbors, *ids = (table[found] for table in tables)
        return jax.device_put((neighbors, sizes, *ids))
    size = as_int(size, "size", 0)
    edges, counts, total = _sample_on_device(bounds, nodes, limit, chances, key, len(row), size)
    if not len(row):  # there is nothing to gather from
        tables = [jnp.zeros(1, table.dtype) for table in tables]
    neighbors, *ids = (table.at[edges].get(mode="fill", fill_value=0) for table in tables)
    return neighbors, counts, *ids, total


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
    weights = getattr(a, "edge_weight", None)
    require_values(weights, "edge_weight", "not be negative or NaN", lambda w: w >= 0)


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
    length is a last result. That form draws another sample from the same key.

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

    With ``size`` it shuffles the whole graph once, so a node that is listed twice gets one sample.

    >>> graph = jnp.array([4, 5]), jnp.array([0, 2]), jnp.array([0.0, 1.0])
    >>> jaxops.geometric.weighted_sample_neighbors(*graph, jnp.array([0]), 1)[0].tolist()
    [5]
    """
    graph = {"row": row, "colptr": colptr, "input_nodes": input_nodes}
    return _sample(graph, edge_weight, sample_size, eids, return_eids, key, size)
