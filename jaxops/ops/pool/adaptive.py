"""Pooling to a given output size, over windows that vary along each axis."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Key, nn_op
from jaxops.core.checks import require, require_float, require_rank
from jaxops.core.fusion import afresh, once
from jaxops.core.promotion import widen
from jaxops.ops.bits import unit_uniform
from jaxops.ops.bounds import extreme
from jaxops.ops.picking import taken
from jaxops.ops.pool.forms import (
    first_maxima,
    first_of_greatest,
    greatest,
    plane_positions,
    values_at,
)
from jaxops.ops.vision.filters import Axis, resampled
from jaxops.ops.windows import Sizes, is_channels_last, per_axis, require_plane

OutputSize: TypeAlias = int | Sequence[int | None]


_MAX_UNROLLED_WIDTH = 16


class _Spans(NamedTuple):
    """The windows of one axis, none of them longer than ``width``."""

    starts: Any
    stops: Any
    width: int

    @property
    def places(self) -> Any:
        """A row for each window. A short window repeats its last element."""
        places = self.starts[:, None] + np.arange(self.width)
        return places.clip(max=self.stops[:, None] - 1)

    def taps(self, x: Array, axis: int) -> list[Array]:
        return [taken(x, axis, [column]) for column in self.places.T]

    def split(self, x: Array, axis: int) -> Array:
        """``axis`` split into (window, tap)."""
        flat = taken(x, axis, [self.places.ravel()])
        return flat.reshape(*x.shape[:axis], len(self.starts), self.width, *x.shape[axis + 1 :])

    def maxima(self, x: Array, axis: int) -> Array:
        if self.width > _MAX_UNROLLED_WIDTH:
            return extreme(self.split(x, axis), [axis + 1], largest=True)
        return once(lambda x: greatest(self.taps(x, axis)), x)

    def winners(self, x: Array, positions: Array, axis: int) -> Array:
        """The least of the ``positions`` at which each maximum is found."""
        if self.width > _MAX_UNROLLED_WIDTH:
            return first_maxima(self.split(x, axis), self.split(positions, axis), axis + 1)[1]

        def first(x: Array, positions: Array) -> Array:
            # Gathers that share their indices make XLA store those.
            seen = [taken(positions, axis, [column]) for column in afresh(self.places.T)]
            return first_of_greatest(self.taps(x, axis), seen)[1]

        return once(first, x, positions)


def _output_counts(x: Array, axes: Sequence[int], output_size: Any) -> tuple[int, ...]:
    require_float(x=x)
    require_plane(x, axes)
    if isinstance(output_size, tuple) and len(output_size) == len(axes):
        pairs = zip(axes, output_size, strict=True)
        output_size = [x.shape[axis] if count is None else count for axis, count in pairs]
    return per_axis(output_size, len(axes), "output_size")


def _adaptive_spans(length: int, count: int) -> _Spans:
    edges = np.arange(count + 1) * length
    starts, stops = edges[:-1] // count, -(-edges[1:] // count)
    return _Spans(starts, stops, int((stops - starts).max()))


def _adaptive_avg_pool(rank: int, x: Array, output_size: OutputSize, data_format: str) -> Array:
    first = 1 if is_channels_last(x, rank, data_format) else 2
    axes = tuple(range(first, first + rank))
    counts, y = _output_counts(x, axes, output_size), widen(x, x.dtype)
    if max(counts) == 1:
        return y.mean(axes, keepdims=True).astype(x.dtype)
    filters = {}
    for axis, count in zip(axes, counts, strict=True):
        width, rest = divmod(x.shape[axis], count)
        if rest or 1 < width <= _MAX_UNROLLED_WIDTH:
            filters[axis] = Axis(x.shape[axis], count, None, False).area()
        else:
            y = y.reshape(*y.shape[:axis], count, width, *y.shape[axis + 1 :]).mean(axis + 1)
    return resampled(filters, y).astype(x.dtype)


def _span_maxima(
    x: Array, spans: Sequence[_Spans], return_mask: bool
) -> Array | tuple[Array, Array]:
    """Max pooling of channels-first images, one axis at a time."""
    axes, wide = range(2, x.ndim), widen(x, x.dtype)
    best, positions = lax.stop_gradient(wide), plane_positions(x, axes)
    for axis, span in zip(axes, spans, strict=True):
        best, positions = span.maxima(best, axis), span.winners(best, positions, axis)
    y = _found_at(best, wide, positions).astype(x.dtype)
    return (y, positions) if return_mask else y


@jax.custom_jvp
def _found_at(y: Array, x: Array, positions: Array) -> Array:
    """``y``, which holds the elements of ``x`` at ``positions``. Only a derivative needs those."""
    return y


@_found_at.defjvp
def _found_at_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    return _found_at(*primals), values_at(tangents[1], primals[2], range(2, primals[1].ndim))


def _adaptive_max_pool(
    rank: int, x: Array, output_size: OutputSize, return_mask: bool
) -> Array | tuple[Array, Array]:
    require_rank(x, "x", rank + 2)
    counts = _output_counts(x, range(2, x.ndim), output_size)
    return _span_maxima(x, list(map(_adaptive_spans, x.shape[2:], counts)), return_mask)


def _fractional_spans(length: int, count: int, size: int | None, u: Any) -> _Spans:
    """In float32 throughout, so that each edge is rounded as in Paddle."""
    f32 = np.float32
    if size is None:
        stride, shortest = f32(length) / f32(count), length // count
        # The largest offset for which no window is too long and the last one ends the axis.
        u = u * min(
            f32(shortest + 2) / stride - 1, f32(length + 1 - shortest) / stride - (count - 1)
        )
    else:
        stride = f32(length - size) / f32(count - 1) if count > 1 else f32(0)
    edges = ((np.arange(count + 1, dtype=f32) + u) * stride).astype(np.int32)
    edges = edges - edges[0]
    starts = edges[:-1].clip(0, length - 1)
    if size is None:
        return _Spans(starts, edges[1:].clip(starts + 1, length), length // count + 2)
    return _Spans(starts, (starts + size).clip(1, length), size)


def _fractional_max_pool(
    rank: int, x: Array, output_size: OutputSize, kernel_size: Sizes | None,
    random_u: float | None, return_mask: bool, key: Any,
) -> Array | tuple[Array, Array]:  # fmt: skip
    require_rank(x, "x", rank + 2)
    require(random_u is None or 0 < random_u < 1, "random_u", "be in (0, 1)", random_u)
    counts = _output_counts(x, range(2, x.ndim), output_size)
    sizes = [None] * rank if kernel_size is None else per_axis(kernel_size, rank, "kernel_size")
    most = [n + 1 - (size or 1) for n, size in zip(x.shape[2:], sizes, strict=True)]
    require(all(map(int.__le__, counts, most)), "output_size", f"be at most {most}", output_size)
    u = unit_uniform(key, (), dtypes.float32) if random_u is None else np.float32(random_u)
    spans = [_fractional_spans(*axis, u) for axis in zip(x.shape[2:], counts, sizes, strict=True)]
    return _span_maxima(x, spans, return_mask)


@nn_op(aliases=["adaptive_avg_pool1d"])
def adaptive_avg_pool1d(x: Array, output_size: OutputSize) -> Array:
    """``adaptive_avg_pool2d`` over one spatial axis.

    >>> F.adaptive_avg_pool1d(jnp.array([[[1.0, 3.0, 7.0]]]), 2).tolist()
    [[[2.0, 5.0]]]
    """
    return _adaptive_avg_pool(1, x, output_size, "NCL")


@nn_op
def adaptive_avg_pool2d(x: Array, output_size: OutputSize, data_format: str = "NCHW") -> Array:
    """Average pooling to a given output size. ``None`` keeps the size of an axis.

    Output ``i`` of ``m`` covers the inputs from ``floor(i n / m)`` up to ``ceil((i + 1) n / m)``.

    >>> F.adaptive_avg_pool2d(jnp.ones((1, 3, 7, 5)), [2, None]).shape
    (1, 3, 2, 5)
    """
    return _adaptive_avg_pool(2, x, output_size, data_format)


@nn_op
def adaptive_avg_pool3d(x: Array, output_size: OutputSize, data_format: str = "NCDHW") -> Array:
    """``adaptive_avg_pool2d`` over three spatial axes.

    >>> F.adaptive_avg_pool3d(jnp.ones((1, 3, 4, 5, 6)), 1).shape
    (1, 3, 1, 1, 1)
    """
    return _adaptive_avg_pool(3, x, output_size, data_format)


@nn_op
def adaptive_max_pool1d(
    x: Array, output_size: OutputSize, return_mask: bool = False
) -> Array | tuple[Array, Array]:
    """``adaptive_max_pool2d`` over one spatial axis.

    >>> F.adaptive_max_pool1d(jnp.array([[[1.0, 3.0, 7.0]]]), 2).tolist()
    [[[3.0, 7.0]]]
    """
    return _adaptive_max_pool(1, x, output_size, return_mask)


@nn_op
def adaptive_max_pool2d(
    x: Array, output_size: OutputSize, return_mask: bool = False
) -> Array | tuple[Array, Array]:
    """``max_pool2d`` over the windows of ``adaptive_avg_pool2d``.

    >>> y, mask = F.adaptive_max_pool2d(jnp.array([[[[1.0, 3.0], [4.0, 2.0]]]]), 1, True)
    >>> y.item(), mask.item()
    (4.0, 2)
    """
    return _adaptive_max_pool(2, x, output_size, return_mask)


@nn_op
def adaptive_max_pool3d(
    x: Array, output_size: OutputSize, return_mask: bool = False
) -> Array | tuple[Array, Array]:
    """``adaptive_max_pool2d`` over three spatial axes.

    >>> F.adaptive_max_pool3d(jnp.ones((1, 3, 4, 5, 6)), [2, None, 4]).shape
    (1, 3, 2, 5, 4)
    """
    return _adaptive_max_pool(3, x, output_size, return_mask)


@nn_op(draws=lambda a: a.random_u is None)
def fractional_max_pool2d(
    x: Array,
    output_size: OutputSize,
    kernel_size: Sizes | None = None,
    random_u: float | None = None,
    return_mask: bool = False,
    *,
    key: Key | None = None,
) -> Array | tuple[Array, Array]:
    """Max pooling whose stride, input size over output size, need not be whole (Graham, 2014).

    ``random_u`` in ``(0, 1)`` decides where the strides are rounded up; it is drawn if not given.
    The windows are disjoint, unless ``kernel_size`` fixes their size.

    >>> F.fractional_max_pool2d(jnp.arange(7.0).reshape(1, 1, 1, 7), [1, 3], random_u=0.3).tolist()
    [[[[1.0, 4.0, 6.0]]]]
    """
    return _fractional_max_pool(2, x, output_size, kernel_size, random_u, return_mask, key)


@nn_op(draws=lambda a: a.random_u is None)
def fractional_max_pool3d(
    x: Array,
    output_size: OutputSize,
    kernel_size: Sizes | None = None,
    random_u: float | None = None,
    return_mask: bool = False,
    *,
    key: Key | None = None,
) -> Array | tuple[Array, Array]:
    """``fractional_max_pool2d`` over three spatial axes.

    >>> F.fractional_max_pool3d(jnp.ones((1, 2, 7, 7, 7)), 5).shape
    (1, 2, 5, 5, 5)
    """
    return _fractional_max_pool(3, x, output_size, kernel_size, random_u, return_mask, key)
