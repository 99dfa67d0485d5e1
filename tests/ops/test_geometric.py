import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxops import geometric as G
from tests.ops.table import Refusal, Row, run, scratch_bytes
from tests.samples import bf16, draw, f32, positive

x32, ids = draw(4, 2, dtype=f32), np.array([0, 3, 0, 3])
sources, targets = np.array([0, 2, 2, 1, 2]), np.array([2, 0, 0, 0, 2])
nodes, found, counts = np.array([7, 5]), np.array([9, 5, 8, 9]), np.array([3, 1])
graph, seeds = (np.array([1, 2, 3, 0, 3]), np.array([0, 3, 3, 5])), np.array([2, 1, 0])
weights, eids = np.array([1, 0, 3, 2, 2], f32), np.arange(10, 15)
COMBINE = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}


def received(rows, ids, how, count):
    groups = [rows[ids == i] if i in ids else np.zeros_like(rows[:1]) for i in range(count)]
    return np.stack([getattr(np, how)(group, 0) for group in groups])


def segments(how):
    def reference(data, ids, size=None):
        count = ids.max() + 1
        return (
            received(data, ids, how, count)
            if size is None
            else (received(data, ids, how, size), count)
        )

    return reference


def u_recv(x, sources, targets, how="sum", out_size=None):
    return received(x[sources], targets, how, out_size or len(x))


def ue_recv(x, y, sources, targets, message, how):
    return received(COMBINE[message](x[sources], y[:, None]), targets, how, len(x))


def reindexed(x, neighbors, count, size=None):
    neighbors, count = np.hstack(neighbors), np.hstack(count)
    order = list(dict.fromkeys([*x, *neighbors]))
    owners = np.repeat(np.arange(len(count)) % len(x), count)
    edges = np.array([order.index(n) for n in neighbors]), owners
    if size is None:
        return *edges, np.array(order)
    return *edges, np.pad(order, (0, size))[:size], len(order)


def giving(*results):
    return lambda *_: tuple(map(np.array, results))


ROWS = [
    Row(G.segment_sum, draw(4, 2), ids, size=2, ref=segments("sum")).quick(),
    Row(G.segment_mean, draw(4, 2), ids, size=5, ref=segments("mean")),
    Row(G.segment_max, draw(4, 2), ids, size=4, ref=segments("max")).quick(),
    Row(G.segment_min, draw(4), ids, ref=segments("min")).using(skip=["jit"]).quick(),
    Row(G.segment_sum, draw(0, 2), ids[:0], ref=lambda x, _: x).using(skip=["jit"]).quick(),
    Row(G.send_u_recv, draw(3, 2), sources, targets, "max", 4, ref=u_recv),
    Row(G.send_u_recv, draw(3), sources, targets, ref=u_recv).quick(),
    Row(G.send_ue_recv, draw(3, 2), positive(5), sources, targets, "div", "mean", ref=ue_recv),
    Row(G.send_ue_recv, draw(3, 2), draw(5), sources, targets, "sub", "min", ref=ue_recv).quick(),
    Row(
        G.send_uv,
        draw(3, 1),
        draw(3, 2),
        sources,
        targets,
        "mul",
        ref=lambda x, y, s, t, _: x[s] * y[t],
    ).quick(),
    Row(G.reindex_graph, nodes, found, counts, ref=reindexed).using(skip=["jit"]),
    Row(G.reindex_graph, nodes, found, counts, size=6, ref=reindexed).quick(),
    Row(
        G.reindex_heter_graph,
        nodes,
        [found, nodes],
        [counts, counts // 3 * 2],
        size=3,
        ref=reindexed,
    ).quick(),
    Row(G.sample_neighbors, *graph, seeds, ref=giving([0, 3, 1, 2, 3], [2, 0, 3])).using(
        skip=["jit"]
    ),
    Row(
        G.sample_neighbors,
        *graph,
        seeds,
        -1,
        eids,
        True,
        size=6,
        ref=giving([0, 3, 1, 2, 3, 0], [2, 0, 3], [13, 14, 10, 11, 12, 0], 5),
    ),
    Row(
        G.weighted_sample_neighbors,
        *graph,
        np.array([0.0, 1, 0, 2, 0]),
        seeds,
        1,
        size=2,
        key=jax.random.key(0),
        ref=giving([0, 2], [1, 0, 1], 2),
    ).quick(),
    Row(G.reindex_graph, 10**6 * nodes, 10**6 * found, counts, ref=reindexed).using(skip=["jit"]),
    Refusal(G.segment_sum, x32, -ids, says="segment_ids must be in .* received -3"),
    Refusal(G.segment_max, x32, ids[:3], says="an id for each row"),
    Refusal(G.send_u_recv, x32, ids + 1, ids, says=r"src_index must be in \[0, 4\)"),
    Refusal(G.send_u_recv, x32, ids, ids, "sum", 3, says=r"dst_index must be in \[0, 3\)"),
    Refusal(G.send_u_recv, x32, ids, ids, "prod", says="reduce_op must be one of"),
    Refusal(G.send_ue_recv, x32, x32, sources, targets, says="a row for each edge"),
    Refusal(G.send_uv, x32, x32.T, ids, ids // 3, says="y must have rows that broadcast"),
    Refusal(G.reindex_graph, nodes, found, counts + 1, says="add up to the 4 neighbors"),
    Refusal(G.sample_neighbors, *graph, seeds + 1, says=r"input_nodes must be in \[0, 3\)"),
    Refusal(G.sample_neighbors, graph[0], graph[1] + 1, seeds, says="colptr must rise within"),
    Refusal(G.sample_neighbors, *graph, seeds, return_eids=True, says="eids must be given"),
    Refusal(G.weighted_sample_neighbors, *graph, -weights, seeds, says="not be negative"),
]
test_row = run(ROWS)


def test_each_tie_in_a_segment_gets_the_gradient():
    gradient = jax.grad(lambda x: G.segment_max(x, np.zeros(3, int))[0])(jnp.array([1.0, 1, 0]))
    assert gradient.tolist() == [1, 1, 0]


def test_half_precision_messages_accumulate_past_256():
    edges = np.zeros(1024, int)
    step = jax.value_and_grad(lambda x: G.send_u_recv(x, edges, edges)[0])
    value, gradient = step(jnp.ones(1, bf16))
    assert value == 1024 and gradient.tolist() == [1024]


def test_a_traced_bad_edge_gives_nan():
    send = jax.jit(G.send_u_recv)
    assert np.isnan(send(x32, ids + 1, ids)).any() and np.isnan(send(x32, ids, ids - 1)).any()


@pytest.mark.parametrize("size", [None, 8000])
@pytest.mark.parametrize(
    ("chances", "want"), [(None, [0.25] * 4), ([1, 0, 3, 4], [1 / 8, 0, 3 / 8, 0.5])]
)
def test_neighbours_are_drawn_by_weight_without_replacement(size, chances, want):
    row, colptr = np.arange(16_000), np.arange(0, 16_001, 4)
    sample = functools.partial(G.sample_neighbors, row, colptr)
    if chances:
        sample = functools.partial(
            G.weighted_sample_neighbors, row, colptr, np.tile(f32(chances), 4000)
        )
    pairs = np.reshape(sample(np.arange(4000), 2, size=size, key=jax.random.key(1))[0], (-1, 2))
    assert (pairs // 4 == np.arange(4000)[:, None]).all() and (pairs[:, 0] != pairs[:, 1]).all()
    np.testing.assert_allclose(np.bincount(pairs[:, 0] % 4) / 4000, want, atol=0.03)


@pytest.mark.parametrize("size", [None, 18_000])
def test_each_order_of_neighbours_is_equally_likely_for_a_repeated_node(size):
    graph = np.arange(5000), np.array([0, 4, 5000])
    found = G.sample_neighbors(*graph, np.zeros(6000, int), 3, size=size, key=jax.random.key(0))[0]
    orders, counts = np.unique(np.reshape(found, (-1, 3)), axis=0, return_counts=True)
    assert list(map(tuple, orders)) == list(itertools.permutations(range(4), 3))
    assert abs(counts - 250).max() < 70


@pytest.mark.parametrize("size", [None, 1200])
def test_a_large_sample_holds_distinct_neighbours(size):
    found = G.sample_neighbors(np.arange(1400), np.array([0, 700, 1400]), [1, 0], 600, size=size)[0]
    assert len(np.unique(found)) == 1200 and found[:600].min() >= 700 > found[600:].max()


def test_sampling_a_few_nodes_ignores_the_size_of_the_graph():
    sample = jax.jit(lambda *graph: G.sample_neighbors(*graph, 5, size=50, key=jax.random.key(0)))
    graph = (jax.ShapeDtypeStruct((n,), np.int32) for n in (10**7, 10**6, 10))
    assert scratch_bytes(sample, *graph) < 10**5
