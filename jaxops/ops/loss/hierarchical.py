"""Losses that avoid a softmax over every class."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops.core import ArrayTree, nn_op
from jaxops.core.checks import (
    as_int,
    as_ints,
    as_list,
    is_fixed,
    require,
    require_float,
    require_integer,
    require_rank,
    require_shape,
)
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.core.meshes import varying_like
from jaxops.core.promotion import inexact_dtype, widen
from jaxops.ops.loss.classification import hard_losses
from jaxops.ops.loss.common import logistic_losses, real_operands
from jaxops.ops.loss.labels import Targets
from jaxops.ops.products import wide_matmul

# A cluster's samples are scored in blocks, so that the blocks they do not fill can be skipped.
_MOST_BLOCKS = 16
_MOST_GATHERED = 2**22  # weights at once; beyond that, paths are followed a level at a time
_LEAST_BLOCK_SIZE = 64


def _default_paths(label: Array, classes: int) -> tuple[Array, Array, Array, Array]:
    """Paths up a heap whose leaves are the classes: nodes, turns, which exist, which are valid."""
    ids, valid = in_range(label.reshape(-1, 1), "label", 0, classes)
    ancestors = (ids + classes) >> jnp.arange((classes - 1).bit_length(), dtype=ids.dtype)
    on_path = ancestors > 1
    return jnp.where(on_path, (ancestors >> 1) - 1, 0), (ancestors & 1) == 1, on_path, valid


def _given_paths(table: Array, code: Array, nodes: int) -> tuple[Array, Array, Array, Array]:
    require_integer(path_table=table)
    require_shape(code, "path_code", table.shape, "that of path_table")
    on_path = jnp.cumsum(table < 0, 1) == 0
    ids, valid = in_range(jnp.where(on_path, table, 0), "path_table", 0, nodes)
    return ids, code != 0, on_path, valid.all(1, keepdims=True)


def _check_paths(a: Arguments) -> None:
    if a.path_table is None:
        require_in_range(a.label, "label", 0, as_int(a.num_classes, "num_classes", 2))
    elif shape := getattr(a.weight, "shape", ()):
        require_in_range(a.path_table, "path_table", -1, shape[0])


def _logits_along(path: Array, x: Array, weight: Array) -> Array:
    if is_fixed(path.size) and path.size * x.shape[1] > _MOST_GATHERED >= weight.size:
        at_depth = jax.checkpoint(lambda nodes: (weight[nodes] * x).sum(1), prevent_cse=False)
        return jnp.transpose(lax.map(at_depth, path.T))
    return wide_matmul(weight[path], x[..., None], x.dtype)[..., 0]


@nn_op(check=_check_paths)
def hsigmoid_loss(
    input: Array,
    label: Array,
    num_classes: int,
    weight: Array,
    bias: Array | None = None,
    path_table: Array | None = None,
    path_code: Array | None = None,
    is_sparse: bool = False,
) -> Array:
    """The sum of the logistic losses along each class's path in a binary tree, as ``[batch, 1]``.

    Node ``n`` has the logit ``input @ weight[n] + bias[n]``. The tree is a complete one with
    ``num_classes - 1`` inner nodes, unless ``path_table`` lists each sample's nodes, ended by -1,
    and ``path_code`` its turns. As in Paddle, each step by which a path is short of the longest
    adds the constant ``log(2)``. Gradients are dense whatever ``is_sparse`` is.

    >>> F.hsigmoid_loss(jnp.full((2, 1), 200.0), jnp.array([0, 1]), 2, jnp.ones((1, 1))).tolist()
    [[200.0], [0.0]]
    """
    require_rank(input, "input", 2)
    require_rank(weight, "weight", 2)
    classes = as_int(num_classes, "num_classes", 2)
    (batch, features), nodes = input.shape, len(weight)
    require_shape(weight, "weight", [nodes, features], "one row for each node")
    if bias is not None and bias.shape != (nodes,):
        require_shape(bias, "bias", [nodes, 1], "one value for each node")
    dtype, (x, weight, bias) = real_operands(input=input, weight=weight, bias=bias)
    if path_table is not None and path_code is not None:
        require_rank(path_table, "path_table", 2)
        require_shape(path_table, "path_table", [batch, path_table.shape[1]], "a row per sample")
        path, turns, on_path, valid = _given_paths(path_table, path_code, nodes)
    else:
        neither = path_table is None and path_code is None
        require(neither, "path_table and path_code", "be given together", "only one")
        require_integer(label=label)
        if label.shape != (batch,):
            require_shape(label, "label", [batch, 1], "one class id for each sample")
        require(nodes >= classes - 1, "weight", f"have {classes - 1} rows, one per node", nodes)
        path, turns, on_path, valid = _default_paths(label, classes)
    logits = _logits_along(path, x, weight)
    logits = logits if bias is None else logits + bias.ravel()[path]
    losses = jnp.where(turns, *logistic_losses(jnp.where(on_path, logits, 0)))
    return poison(losses.sum(1, keepdims=True), valid).astype(dtype)


def _log_likelihoods(logits: Array, ids: Array) -> Array:
    return -hard_losses(logits, Targets(ids, logits, 1))[:, 0]


def _within_cluster(x: Array, ids: Array, is_member: Array, weights: Sequence[Array]) -> Array:
    """The log-probability of each member's class within its cluster, and 0 for other samples."""

    def score(x: Array, ids: Array, is_member: Array) -> Array:
        for weight in weights:
            x = wide_matmul(x, weight, x.dtype)
        return jnp.where(is_member, _log_likelihoods(x, jnp.where(is_member, ids, 0)), 0)

    def score_if_needed(block: tuple[Array, Array, Array]) -> Any:
        zeros = varying_like(jnp.zeros(len(block[0]), x.dtype), block, weights)
        return lax.cond(block[2].any(), score, lambda *_: zeros, *block)

    batch, blocks = len(x), min(len(x) // _LEAST_BLOCK_SIZE, _MOST_BLOCKS)
    if blocks < 2:
        return score(x, ids, is_member)
    members = jnp.flatnonzero(is_member, size=-(-batch // blocks) * blocks, fill_value=batch)
    rows = members.reshape(blocks, -1)
    safe = jnp.minimum(rows, batch - 1)
    scores = lax.map(
        jax.checkpoint(score_if_needed, prevent_cse=False), (x[safe], ids[safe], rows < batch)
    )
    return jnp.zeros(batch, x.dtype).at[rows].add(scores, mode="drop")


def _require_layer(weight: Array, argument: str, features: int, least_outputs: int) -> None:
    fits = weight.ndim == 2 and len(weight) == features and weight.shape[1] >= least_outputs
    rule = f"have {features} rows and at least {least_outputs} columns"
    require(fits, argument, rule, f"shape {list(weight.shape)}")


def _as_cutoffs(cutoffs: Sequence[int]) -> tuple[int, ...]:
    ends = as_ints(cutoffs, "cutoffs", 1)
    require(ends and list(ends) == sorted(set(ends)), "cutoffs", "be increasing", list(ends))
    return ends


@nn_op(check=lambda a: require_in_range(a.label, "label", 0, _as_cutoffs(a.cutoffs)[-1]))
def adaptive_log_softmax_with_loss(
    input: Array,
    label: Array,
    head_weight: Array,
    tail_weights: ArrayTree,
    cutoffs: Sequence[int],
    head_bias: Array | None = None,
) -> tuple[Array, Array]:
    """Each label's log-probability under a two-level softmax, and the mean of their negatives.

    The head scores the classes below ``cutoffs[0]`` and then one entry for each cluster. Cluster
    ``i`` has the classes from ``cutoffs[i]`` up to ``cutoffs[i + 1]``, which it scores with the two
    matrices ``tail_weights[i]``. The last cutoff is the number of classes.

    >>> x, tail = jnp.zeros((2, 3)), [[jnp.ones((3, 1)), jnp.ones((1, 2))]]
    >>> log_p, _ = F.adaptive_log_softmax_with_loss(x, jnp.array([0, 2]), x.T, tail, [1, 3])
    >>> jnp.exp(log_p).tolist()
    [0.5, 0.25]
    """
    require_rank(input, "input", 1, 2)
    require_float(input=input, head_weight=head_weight, head_bias=head_bias)
    require_integer(label=label)
    require_shape(label, "label", input.shape[:-1], "one class id for each sample")
    ends, features = _as_cutoffs(cutoffs), input.shape[-1]
    clusters = list(itertools.pairwise(ends))
    has_all = isinstance(tail_weights, list | tuple) and len(tail_weights) >= len(clusters)
    rule = f"list a pair of matrices for each of the {len(clusters)} clusters"
    require(has_all, "tail_weights", rule, jax.tree.map(jnp.shape, tail_weights))
    _require_layer(head_weight, "head_weight", features, ends[0] + len(clusters))
    require_shape(head_bias, "head_bias", head_weight.shape[1:], "one value for each column")
    dtype = inexact_dtype(input, head_weight, head_bias, *jax.tree.leaves(tail_weights))
    x = jnp.atleast_2d(widen(input, dtype))
    ids, valid = in_range(label.ravel(), "label", 0, ends[-1])
    head_ids, log_p = ids, jnp.zeros(len(x), x.dtype)
    for i, (low, high) in enumerate(clusters):
        pair = as_list(tail_weights[i], f"tail_weights[{i}]")
        require(len(pair) == 2, f"tail_weights[{i}]", "hold two matrices", len(pair))
        _require_layer(pair[0], f"tail_weights[{i}][0]", features, 0)
        _require_layer(pair[1], f"tail_weights[{i}][1]", pair[0].shape[1], high - low)
        is_member = (ids >= low) & (ids < high)
        head_ids = jnp.where(is_member, ends[0] + i, head_ids)
        log_p += _within_cluster(x, ids - low, is_member, pair)
    head = wide_matmul(x, head_weight, x.dtype) + (0 if head_bias is None else head_bias)
    log_p = poison(log_p + _log_likelihoods(head, head_ids), valid)
    return log_p.reshape(label.shape).astype(dtype), (-log_p.mean()).astype(dtype)
