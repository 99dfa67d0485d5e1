"""Grouping tokens by expert, and back, for mixture-of-experts layers."""

import itertools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops import dtypes
from jaxops.core import nn_op
from jaxops.core.checks import (
    as_int,
    as_ints,
    require,
    require_float,
    require_integer,
    require_rank,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.core.promotion import widen
from jaxops.core.staging import concrete
from jaxops.ops.indexing.addressing import locate, read


def _routes(routes: Array, experts: int) -> tuple[Array, Array, Array]:
    """Safe expert numbers, which of them are in use, and whether all were in range.

    An expert that one token names twice is used once.
    """
    require_integer(expert_routemap_topk=routes)
    require_rank(routes, "expert_routemap_topk", 2)
    ids, valid = in_range(routes, "expert_routemap_topk", -1, experts)
    is_repeat = jnp.tril(routes[:, :, None] == routes[:, None, :], -1).any(-1)
    return ids, valid & (routes >= 0) & ~is_repeat, valid.all()


def _rows(table: Array, ids: Array, is_used: Array, argument: str) -> Array:
    """The rows of ``table`` that ``ids`` names, and zeros where an id is not in use."""
    zeros = jnp.zeros(ids.shape + table.shape[1:], table.dtype)
    if not len(table):
        return zeros
    at = locate(table.shape, 0, {argument: jnp.where(is_used, ids, 0)}, from_end=False)
    return jnp.where(is_used.reshape(ids.shape + (1,) * len(at.after)), read(table, at), zeros)


def _capacities(tokens_per_expert: Sequence[int], experts: int, alignment: int) -> list[int]:
    counts = as_ints(tokens_per_expert, "tokens_per_expert", 0)
    require(len(counts) == experts, "tokens_per_expert", f"hold {experts} counts", list(counts))
    return [count + -count % alignment for count in counts]


def _check_room(a: Arguments) -> None:
    experts = as_int(a.num_experts, "num_experts", 1)
    require_in_range(a.expert_routemap_topk, "expert_routemap_topk", -1, experts)
    routes = concrete(a.expert_routemap_topk)
    if routes is None or routes.ndim != 2 or routes.dtype.kind not in "iu":
        return
    is_sent = np.zeros((len(routes), experts + 1), bool)  # -1 lands in the spare column
    np.put_along_axis(is_sent, routes, True, 1)
    counts, alignment = is_sent.sum(0)[:-1], as_int(a.padding_alignment, "padding_alignment", 1)
    if (size := as_int(a.override_buffer_size, "override_buffer_size")) >= 0:
        needed = (counts + -counts % alignment).sum()
        require(size >= needed, "override_buffer_size", f"be at least {needed}", size)
    else:
        fits = (counts <= _capacities(a.tokens_per_expert, experts, alignment)).all()
        rule = f"make room for the {counts.tolist()} tokens that are routed"
        require(fits, "tokens_per_expert", rule, list(a.tokens_per_expert))


@nn_op(check=_check_room)
def moe_permute(
    hidden_states: Array,
    scale: Array | None,
    expert_routemap_topk: Array,
    expert_prob_topk: Array,
    num_experts: int,
    tokens_per_expert: Sequence[int],
    padding_alignment: int,
    do_gather: bool = True,
    using_ue8m0_scale: bool = False,
    return_expert_indices: bool = False,
    override_buffer_size: int = -1,
) -> tuple[Array, ...]:
    """Copy each token to the experts that its row of ``expert_routemap_topk`` names; -1 is none.

    Expert ``e`` gets a block of ``tokens_per_expert[e]`` rows, padded with zeros to a multiple of
    ``padding_alignment``, that holds its tokens in order. With ``override_buffer_size`` there are
    that many rows, and the blocks are sized from the routes, so new routes do not recompile.

    The results are the rows, the row of each token and expert (or -1), each row's probability, each
    row's ``scale`` (int32 with ``using_ue8m0_scale``), and with ``return_expert_indices`` each
    row's expert (or -1). Without ``do_gather`` the rows and their scales are left empty.

    >>> x, routes = jnp.array([[1.0], [2.0]]), jnp.array([[1], [0]])
    >>> rows, row_map, _, _ = F.moe_permute(x, None, routes, jnp.ones((2, 1)), 2, [1, 1], 2)
    >>> rows.tolist(), row_map.tolist()
    ([[2.0], [0.0], [1.0], [0.0]], [[-1, 2], [0, -1]])
    """
    require_rank(hidden_states, "hidden_states", 2)
    experts, tokens = as_int(num_experts, "num_experts", 1), len(hidden_states)
    alignment = as_int(padding_alignment, "padding_alignment", 1)
    ids, is_used, is_valid = _routes(expert_routemap_topk, experts)
    require_shape(ids, "expert_routemap_topk", (tokens, ids.shape[1]), "a row for each token")
    require_shape(expert_prob_topk, "expert_prob_topk", ids.shape, "that of expert_routemap_topk")
    if scale is None:
        scale = jnp.zeros((tokens, 0), dtypes.int32 if using_ue8m0_scale else dtypes.float32)
    require_shape(scale, "scale", (tokens, *scale.shape[-1:]), "a row for each token")
    (require_integer if using_ue8m0_scale else require_float)(scale=scale)

    is_sent = ((ids[..., None] == jnp.arange(experts)) & is_used[..., None]).any(1)
    counts = is_sent.sum(0, dtype=dtypes.int32)
    if (size := as_int(override_buffer_size, "override_buffer_size")) >= 0:
        ends = jnp.cumsum(counts + -counts % alignment, dtype=dtypes.int32)
    else:
        *earlier, size = itertools.accumulate(_capacities(tokens_per_expert, experts, alignment))
        ends = jnp.array([*earlier, size], dtypes.int32)
    starts = jnp.pad(ends[:-1], (1, 0))
    is_valid &= (starts + counts <= jnp.minimum(ends, size)).all()
    row_map = jnp.where(is_sent, starts + jnp.cumsum(is_sent, 0, dtype=dtypes.int32) - 1, -1)

    # Which entry of the routes fills each row. Gathering by it is quicker than scattering tokens.
    targets = jnp.where(is_used, jnp.take_along_axis(row_map, ids, 1), size).ravel()
    entries = jnp.full(size, -1).at[targets].set(jnp.arange(targets.size), mode="drop")
    is_filled, owners = entries >= 0, entries // max(ids.shape[1], 1)

    def gathered(table: Array) -> Array:
        rows = _rows(table, owners, is_filled, "the token") if do_gather else table[:0]
        return poison(widen(rows, rows.dtype), is_valid).astype(rows.dtype)

    chances = poison(_rows(expert_prob_topk.ravel(), entries, is_filled, "the route"), is_valid)
    results = gathered(hidden_states), row_map, chances, gathered(scale)
    if not return_expert_indices:
        return results
    row_experts = _rows(ids.ravel().astype(dtypes.int32), entries, is_filled, "the route")
    return *results, jnp.where(is_filled, row_experts, -1)


def _check_map(a: Arguments) -> None:
    experts = as_int(a.num_experts, "num_experts", 1)
    require_in_range(a.expert_routemap_topk, "expert_routemap_topk", -1, experts)
    if shape := getattr(a.hidden_states_unzipped, "shape", None):
        require_in_range(a.zipped_expertwise_rowmap, "zipped_expertwise_rowmap", -1, shape[0])


@nn_op(check=_check_map)
def moe_unpermute(
    hidden_states_unzipped: Array,
    zipped_expertwise_rowmap: Array,
    expert_routemap_topk: Array,
    token_prob_unzipped: Array,
    total_zipped_tokens: int,
    num_experts: int,
    using_mix_precision: bool = True,
    using_weighted_combine: bool = False,
) -> tuple[Array, Array]:
    """The sum of each token's rows from ``moe_permute``, and the probabilities of its routes.

    With ``using_weighted_combine`` each row is first multiplied by its probability. Half precision
    is summed in float32, unless ``using_mix_precision`` is off.

    >>> rows, row_map = jnp.array([[1.0], [2.0]]), jnp.array([[0, 1]])
    >>> F.moe_unpermute(rows, row_map, jnp.array([[1, 0]]), jnp.ones(2), 1, 2)[0].tolist()
    [[3.0]]
    """
    states, row_map = hidden_states_unzipped, zipped_expertwise_rowmap
    require_rank(states, "hidden_states_unzipped", 2)
    require_float(hidden_states_unzipped=states, token_prob_unzipped=token_prob_unzipped)
    require_integer(zipped_expertwise_rowmap=row_map)
    tokens = as_int(total_zipped_tokens, "total_zipped_tokens", 0)
    experts = as_int(num_experts, "num_experts", 1)
    ids, is_used, is_valid = _routes(expert_routemap_topk, experts)
    require_shape(ids, "expert_routemap_topk", (tokens, ids.shape[1]), "a row for each token")
    require_shape(row_map, "zipped_expertwise_rowmap", (tokens, experts), "tokens by experts")
    all_chances = token_prob_unzipped.ravel()
    require_shape(all_chances, "token_prob_unzipped", states.shape[:1], "one for each row")

    rows, argument = jnp.take_along_axis(row_map, ids, 1), "zipped_expertwise_rowmap"
    is_used &= rows != -1
    chances = _rows(all_chances, rows, is_used, argument)
    wide = widen(states, states.dtype)
    dtype = wide.dtype if using_mix_precision else states.dtype
    total = jnp.zeros((tokens, states.shape[1]), dtype)
    for k in range(ids.shape[1]):  # a few routes, whose gathers fuse into one pass
        term = _rows(wide, rows[:, k], is_used[:, k], argument)
        total += (term * chances[:, k, None] if using_weighted_combine else term).astype(dtype)
    return poison(total, is_valid).astype(states.dtype), poison(chances, is_valid)
