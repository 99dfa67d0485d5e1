"""Ops of Paddle's that take several of ours, or shapes that are known only when the model runs.

A saved Program names these functions and their parameters, so neither may be renamed.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core.checks import as_int, as_ints, require, require_rank
from jaxops.core.staging import known
from jaxops.ops import indexing, pool
from jaxops.ops.indexing.slices import fitted, length_of
from jaxops.ops.linalg.norms import vector_norm
from jaxops.ops.products import matmul
from jaxops.ops.recurrent import gru, lstm, simple_rnn
from jaxops.ops.vision.suppression import nms
from jaxops.ops.windows import Padding, parse_window
from jaxops.static.operation import internal_op


@internal_op("paddle", differentiable=False)
def broadcast_shape(x: Array, y: Array) -> Array:
    """The shape to which two shapes broadcast."""
    x, y = (jnp.pad(s, (max(len(x), len(y)) - len(s), 0), constant_values=1) for s in (x, y))
    return jnp.where(x == 1, y, x)


def _index(
    x: Array, axes: Sequence[int], bounds: Sequence[Any], dropped: Sequence[int],
    moving: Sequence[int], positions: Sequence[Array],
) -> tuple[list[Any], list[Array]]:  # fmt: skip
    """An index for ``getitem`` and ``setitem``, and the arrays that go with it."""
    index: list[Any] = [slice(None)] * x.ndim
    for axis, *given in zip(axes, *(as_ints(b, "the bounds") for b in bounds), strict=True):
        index[axis] = slice(*given)
    for axis in {axis % x.ndim for axis in dropped} - set(moving):
        start, size = index[axis].start or 0, x.shape[axis]
        require(
            -size <= start < size, f"the index of axis {axis}", f"be in [{-size}, {size})", start
        )
        index[axis] = slice(start, start + 1 or None)
    for axis in moving:
        index[axis] = indexing.ARRAY
    return index, [position.reshape(()) for position in positions]


def _kept_shape(
    x: Array, index: Sequence[Any], dropped: Sequence[int], added: Sequence[int] = ()
) -> list[int]:
    """The shape of ``x[index]`` without the ``dropped`` axes, and with ``added`` ones of size 1."""
    gone = {axis % x.ndim for axis in dropped}
    sizes = [None if i in gone else length_of(index[i], n) for i, n in enumerate(x.shape)]
    for axis in added:
        sizes.insert(axis, 1)
    return [size for size in sizes if size is not None]


@internal_op("paddle")
def subscript(
    x: Array, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int],
    dropped: Sequence[int], moving: Sequence[int], positions: Sequence[Array],
) -> Array:  # fmt: skip
    """``slice``, without the ``dropped`` axes. The ``moving`` ones are read at ``positions``."""
    index, arrays = _index(x, axes, (starts, ends), dropped, moving, positions)
    part = jnp.expand_dims(indexing.getitem(x, index, arrays), moving) if moving else x[*index]
    return part.squeeze(tuple(dropped))


@internal_op("paddle")
def set_subscript(
    x: Array, value: Array, axes: Sequence[int],
    starts: Sequence[int], ends: Sequence[int], steps: Sequence[int], dropped: Sequence[int],
    added: Sequence[int], moving: Sequence[int], positions: Sequence[Array],
) -> Array:  # fmt: skip
    """``x`` with ``value`` broadcast into a strided ``subscript`` that has ``added`` axes."""
    index, arrays = _index(x, axes, (starts, ends, steps), dropped, moving, positions)
    part = fitted(value, "value", tuple(_kept_shape(x, index, dropped, added)), x)
    return indexing.setitem(x, index, arrays, part.reshape(_kept_shape(x, index, moving)))


@internal_op("paddle")
def recurrent(
    x: Array, states: Sequence[Array], weights: Sequence[Array], lengths: Array | None,
    mode: str, layers: int, bidirectional: bool,
) -> tuple[Array, list[Array]]:  # fmt: skip
    """A time-major network whose ``weights`` list each cell's matrices, then each one's biases."""
    cells = [f"l{i}{end}" for i in range(layers) for end in ("", "_reverse")[: 1 + bidirectional]]
    names = [
        f"{kind}_{of}_{cell}"
        for kind in ("weight", "bias")
        for cell in cells
        for of in ("ih", "hh")
    ]
    named = dict(zip(names, weights, strict=False))
    options: dict[str, Any] = {"sequence_length": lengths, "time_major": True, "training": False}
    if mode == "LSTM":
        outputs, finals = lstm(x, named, list(states), **options)
        return outputs, list(finals)
    if mode != "GRU":
        options["activation"] = mode.removeprefix("RNN_").lower()
    outputs, final = (gru if mode == "GRU" else simple_rnn)(x, named, states[0], **options)
    return outputs, [final]


@internal_op("paddle")
def uneven_avg_pool(
    x: Array, kernel_size: Sequence[int], stride: Sequence[int], padding: Padding,
    ceil_mode: bool, data_format: str,
) -> Array:  # fmt: skip
    """Means that count padding, where Paddle takes the padding before an axis for its end too."""
    average = pool.avg_pool2d if x.ndim == 4 else pool.avg_pool3d
    y = average(x, kernel_size, stride, padding, ceil_mode, False, 1, data_format)
    window = parse_window(x, data_format.endswith("C"), kernel_size, stride, padding)
    for axis, size, step, (low, _) in zip(
        window.axes, window.size, window.stride, window.padding, strict=True
    ):
        lengths = np.minimum(size, x.shape[axis] + 2 * low - step * np.arange(y.shape[axis]))
        y /= lengths.reshape(-1, *[1] * (x.ndim - 1 - axis)).astype(y.dtype)
    return y


@internal_op("paddle")
def nearest_aligned(
    x: Array, axes: Sequence[int], size: Sequence[int] | None, factors: Sequence[float] | None
) -> Array:
    """Nearest neighbours with the corners aligned, which only Paddle's old interface offers."""
    if size is None:
        scales = np.broadcast_to(np.ravel(np.array(factors, float)), len(axes))
        size = [int(x.shape[axis] * scale) for axis, scale in zip(axes, scales, strict=True)]
    for axis, length in zip(axes, as_ints(size, "size", 1), strict=True):
        step = np.float32((x.shape[axis] - 1) / max(length - 1, 1))
        x = x.take((step * np.arange(length, dtype=np.float32) + 0.5).astype(np.int32), axis)
    return x


@internal_op("paddle")
def spectral_norm(weight: Array, u: Array, v: Array, dim: int, steps: int, eps: float) -> Array:
    """``weight`` over its largest singular value, after power iteration from ``u`` and ``v``."""
    matrix = jnp.moveaxis(weight, dim, 0).reshape(weight.shape[dim], -1)
    fixed = lax.stop_gradient(matrix)

    def step(_: Any, vectors: tuple[Array, Array]) -> tuple[Array, Array]:
        v = matmul(vectors[0], fixed)
        v /= vector_norm(v) + eps
        u = matmul(fixed, v)
        return u / (vector_norm(u) + eps), v

    u, v = lax.fori_loop(0, as_int(steps, "steps", 0), step, lax.stop_gradient((u, v)))
    return weight / matmul(u, matmul(matrix, v))


@internal_op("paddle", differentiable=False, dynamic=lambda _: True)
def multiclass_nms(
    boxes: Array, scores: Array, counts: Array | None, score_threshold: float, nms_top_k: int,
    keep_top_k: int, nms_threshold: float = 0.3, normalized: bool = True, background_label: int = 0,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """Rows of class, score and box that survive ``nms``, their indices, and each image's count.

    ``boxes`` is ``[images, n, 4]`` and ``scores`` ``[images, classes, n]``. With ``counts`` of rows
    for each image, they are ``[rows, classes, 4]`` and ``[rows, classes]``.
    """
    require_rank(boxes, "boxes", 3)
    require_rank(scores, "scores", 3 if counts is None else 2)
    corners, values, classes = known(boxes, "boxes"), known(scores, "scores"), scores.shape[1]
    if counts is None:
        lengths = np.full(len(values), values.shape[2])
        values = values.transpose(0, 2, 1).reshape(-1, classes)
        corners = np.broadcast_to(corners.reshape(-1, 1, 4), (len(values), classes, 4))
    else:
        lengths = known(counts, "counts")
    whole_pixels = np.array([0, 0, 1, 1], corners.dtype) * (not normalized)

    def first(items: Any, count: int) -> Any:
        return items if count < 0 else items[:count]

    def survivors(start: int, length: int) -> Any:
        found = [np.zeros((0, 2), int)]
        for label in sorted(set(range(classes)) - {background_label}):
            rows = start + np.argsort(-values[start : start + length, label], kind="stable")
            rows = first(rows[values[rows, label] > score_threshold], nms_top_k)
            if len(rows):
                rows = rows[np.asarray(nms(corners[rows, label] + whole_pixels, nms_threshold))]
                found.append(np.column_stack([rows, np.full(len(rows), label)]))
        pairs = np.concatenate(found)
        best = first(np.argsort(-values[*pairs.T], kind="stable"), keep_top_k)
        return pairs[np.sort(best)]

    images = list(map(survivors, np.cumsum(lengths) - lengths, lengths))
    rows, labels = np.concatenate([np.zeros((0, 2), int), *images]).T
    table = np.column_stack([labels, values[rows, labels], corners[rows, labels]])
    index = rows if counts is None else rows * classes + labels
    kept = np.array([len(pairs) for pairs in images], dtypes.int32)
    arrays = table.astype(values.dtype), index.astype(dtypes.int32)[:, None], kept
    return jax.tree.map(jnp.asarray, arrays)
