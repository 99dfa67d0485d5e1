"""Ops on ids: looking up rows, and encoding, following, sharding and sampling ids."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Key, Scalar, nn_op, op
from jaxops.core.checks import (
    as_int,
    as_scalar,
    require,
    require_float,
    require_integer,
    require_rank,
    require_real,
    require_shape,
)
from jaxops.core.convert import require_fits
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.core.meshes import varying_like
from jaxops.core.promotion import widen
from jaxops.core.staging import concrete, known
from jaxops.dtypes import DTypeLike
from jaxops.ops.indexing.addressing import locate, read
from jaxops.ops.nonzero import first_true
from jaxops.ops.numerics import scale_gradient


def _check_ids(a: Arguments) -> None:
    if shape := getattr(a.weight, "shape", None):
        require_in_range(a.x, "x", 0, shape[0])


def _valid_ids(x: Array, weight: Array) -> tuple[Array, Array]:
    require_integer(x=x)
    require_rank(weight, "weight", 2)
    return in_range(x, "x", 0, weight.shape[0])


def _uses(ids: Array, rows: int) -> Array:
    return jnp.zeros(rows, dtypes.int32).at[ids].add(1)


@op(namespace="ops", check=_check_ids)
def embedding_renorm(x: Array, weight: Array, max_norm: Scalar, norm_type: float = 2.0) -> Array:
    """``weight`` with the rows that ``x`` names scaled down to a norm of at most ``max_norm``.

    This is an update of the table, so gradients pass through it unchanged.

    >>> jaxops.ops.embedding_renorm(jnp.array([1]), jnp.array([[8.0], [4.0]]), 2.0).tolist()
    [[8.0], [2.0]]
    """
    require_float(weight=weight)
    ids, _ = _valid_ids(x, weight)
    table = lax.stop_gradient(widen(weight, weight.dtype))
    limit = lax.stop_gradient(as_scalar(max_norm, "max_norm", table.dtype))
    norms = jnp.linalg.norm(table, norm_type, axis=1, keepdims=True)
    too_long = (norms > limit) & (_uses(ids, len(table))[:, None] > 0)
    shortened = jnp.where(too_long, table * (limit / (norms + 1e-7)), table)
    return shortened.astype(weight.dtype) + (weight - lax.stop_gradient(weight))


@op(namespace="ops", check=_check_ids)
def embedding(
    x: Array, weight: Array, padding_idx: int | None = None, scale_grad_by_freq: bool = False
) -> Array:
    """The rows of ``weight`` that the ids in ``x`` name. Row ``padding_idx`` reads as zeros.

    With ``scale_grad_by_freq``, a row's gradient is divided by how often ``x`` names it.

    >>> jaxops.ops.embedding(jnp.array([1, 0]), jnp.array([[1.0], [2.0]]), padding_idx=0).tolist()
    [[2.0], [0.0]]
    """
    ids, valid = _valid_ids(x, weight)
    if not x.size:
        return jnp.zeros((*x.shape, weight.shape[1]), weight.dtype)
    # Widened so that the gradient of a frequent id accumulates in float32; XLA fuses the cast.
    rows = widen(weight, weight.dtype).at[ids].get(mode="promise_in_bounds")
    if scale_grad_by_freq:
        rows = scale_gradient(rows, 1 / _uses(ids, len(weight))[ids, None].astype(rows.dtype))
    if padding_idx is not None:
        padding, count = as_int(padding_idx, "padding_idx"), len(weight)
        require(-count <= padding < count, "padding_idx", f"be in [{-count}, {count})", padding)
        rows = jnp.where(((ids == padding % count) & valid)[..., None], 0, rows)
    return poison(rows, valid[..., None]).astype(weight.dtype)


def _check_classes(a: Arguments) -> None:
    count = as_int(a.num_classes, "num_classes", -1)
    require_in_range(a.x, "x", 0, 2**31 - 1 if count < 0 else count)


@jax.jit(static_argnums=1)
def _one_hot(x: Array, count: int) -> Array:
    ids, valid = in_range(x, "x", 0, count)
    return poison((ids[..., None] == jnp.arange(count)).astype(dtypes.float32), valid[..., None])


@nn_op(check=_check_classes, dynamic=lambda a: a.num_classes in (-1, (-1,)), differentiable=False)
def one_hot(x: Array, num_classes: int = -1) -> Array:
    """A float32 vector for each id, holding 1 at that id and 0 elsewhere.

    By default the largest id is the last class. Under ``jit`` pass ``num_classes``.

    >>> F.one_hot(jnp.array([2, 0])).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    require_integer(x=x)
    count = as_int(num_classes, "num_classes", -1)
    if count < 0:
        count = int(known(x, "x", "pass num_classes").max()) + 1 if x.size else 0
    return _one_hot(x, count)


def _lacks_length(maxlen: int | None) -> bool:
    return maxlen is None or as_int(maxlen, "maxlen") < 0


@jax.jit(static_argnums=(1, 2))
def _prefixes(x: Array, length: int, dtype: dtypes.DType) -> Array:
    return (lax.iota(dtypes.int32, length) < widen(x, x.dtype)[..., None]).astype(dtype)


@nn_op(dynamic=lambda a: _lacks_length(a.maxlen), differentiable=False)
def sequence_mask(x: Array, maxlen: int | None = None, dtype: DTypeLike = "int64") -> Array:
    """For each length in ``x``, a vector of ``maxlen`` that is 1 at the positions below it.

    ``maxlen`` is by default the greatest length. Under ``jit`` pass it.

    >>> F.sequence_mask(jnp.array([1, 3])).tolist()
    [[1, 0, 0], [1, 1, 1]]
    """
    require_real(x=x)
    if _lacks_length(maxlen):
        longest = known(x, "x", "pass maxlen").max(initial=0)
        require(longest < float("inf"), "x", "hold finite lengths", longest)
        maxlen = int(longest)
    return _prefixes(x, as_int(maxlen, "maxlen"), dtypes.requested(dtype, dtypes.int64))


def _check_parents(a: Arguments) -> None:
    parents = concrete(a.parents)
    if parents is not None and parents.ndim == 3:
        require_in_range(parents[1:], "parents", 0, parents.shape[2])


@nn_op(check=_check_parents, differentiable=False)
def gather_tree(ids: Array, parents: Array) -> Array:
    """The whole sequence of each final beam of a beam search, traced back through ``parents``.

    Both are ``[time, batch, beam]``. ``parents[t]`` names the beams at step ``t - 1``.

    >>> ids, parents = jnp.array([[[1, 2]], [[3, 4]]]), jnp.array([[[0, 0]], [[1, 1]]])
    >>> F.gather_tree(ids, parents).tolist()
    [[[2, 2]], [[3, 4]]]
    """
    require_integer(parents=parents)
    require_rank(ids, "ids", 3)
    require_shape(parents, "parents", ids.shape, "that of ids")
    if not ids.size:
        return ids
    links, valid = in_range(parents[1:], "parents", 0, ids.shape[2])

    def follow(beams: Array, step: Array) -> tuple[Array, Array]:
        return jnp.take_along_axis(step, beams, 1, mode="promise_in_bounds"), beams

    last = lax.broadcasted_iota(links.dtype, ids.shape[1:], 1)
    first, later = lax.scan(follow, varying_like(last, links), links, reverse=True)
    beams = jnp.concatenate([first[None], later])
    paths = jnp.take_along_axis(ids, beams, 2, mode="promise_in_bounds")
    return poison(paths, valid.all((0, 2))[:, None])


@op(
    check=lambda a: require_in_range(a.input, "input", 0, as_int(a.index_num, "index_num", 1)),
    differentiable=False,
)
def shard_index(
    input: Array, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> Array:
    """Each id's offset in shard ``shard_id``, or ``ignore_value`` if another shard holds it.

    The ids below ``index_num`` fill the shards in order, ``ceil(index_num / nshards)`` to each.

    >>> jaxops.shard_index(jnp.array([[3], [16]]), 20, 2, 1).tolist()
    [[-1], [6]]
    """
    require_integer(input=input)
    count, shards = as_int(index_num, "index_num", 1), as_int(nshards, "nshards", 1)
    shard, size = as_int(shard_id, "shard_id", 0), -(-count // shards)
    require(shard < shards, "shard_id", f"be below nshards ({shards})", shard)
    ids, valid = in_range(input, "input", 0, count)
    ignored = as_int(ignore_value, "ignore_value")
    require_fits(np.asarray(ignored), input.dtype, "ignore_value")
    offsets = ids - shard * size
    own = jnp.where((offsets >= 0) & (offsets < size), offsets, ignored)
    return poison(own.astype(input.dtype), valid)


@jax.jit(static_argnums=(1, 2, 3))
def _class_centers(
    label: Array, classes: int, samples: int, size: int, key: Array
) -> tuple[Array, Array, Array]:
    at = locate((classes,), 0, {"label": label}, from_end=False)
    is_positive = at.hits() > 0
    remapped = read(jnp.cumsum(is_positive, dtype=label.dtype) - 1, at)
    positives, count = first_true(is_positive, size)
    scores = jnp.where(is_positive, -1, jax.random.uniform(key, (classes,), dtypes.float32))
    negatives, slots = jnp.pad(lax.top_k(scores, samples)[1], (0, 1)), jnp.arange(size)
    rest = negatives[jnp.where(slots < samples, slots - count, -1)]
    centers = jnp.where(slots < count, positives, rest).astype(label.dtype)
    return remapped, centers, jnp.maximum(count, samples)


def _may_outnumber_samples(a: Arguments) -> bool:
    labels = min(np.size(a.label), as_int(a.num_classes, "num_classes"))
    return a.size is None and labels > as_int(a.num_samples, "num_samples")


@nn_op(
    check=lambda a: require_in_range(a.label, "label", 0, as_int(a.num_classes, "num_classes", 1)),
    dynamic=lambda a: a.label is not None and _may_outnumber_samples(a),
    differentiable=False,
)
def class_center_sample(
    label: Array,
    num_classes: int,
    num_samples: int,
    group: Any = None,
    *,
    size: int | None = None,
    key: Key,
) -> tuple[Array, ...]:
    """Each label's position among the sampled classes, and those classes, as in Partial FC.

    They are the classes in ``label`` in order, and then random others up to ``num_samples``.
    ``group`` is ``None`` or ``False``: classes are not spread over processes.

    If ``label`` can hold more than ``num_samples`` classes, pass ``size`` under ``jit``: the
    classes are cut or padded with 0 to that many, and their true count is a third result.

    >>> remapped, classes = F.class_center_sample(jnp.array([7, 3, 7]), 10, 4)
    >>> remapped.tolist(), classes[:2].tolist(), classes.shape
    ([1, 0, 1], [3, 7], (4,))
    """
    require(group is None or group is False, "group", "be None or False", group)
    require_integer(label=label)
    require_rank(label, "label", 1)
    classes, samples = as_int(num_classes, "num_classes", 1), as_int(num_samples, "num_samples", 0)
    require(samples <= classes, "num_samples", f"be at most num_classes ({classes})", samples)
    if size is not None:
        return _class_centers(label, classes, samples, as_int(size, "size", 0), key)
    most = max(samples, min(len(label), classes))
    remapped, centers, count = _class_centers(label, classes, samples, most, key)
    if most > samples:
        centers = jax.device_put(known(centers, "label")[: int(count)])
    return remapped, centers
