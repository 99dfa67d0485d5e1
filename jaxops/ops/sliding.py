"""Sliding a window over images in one CPU loop, in the layout that they come in."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops.core.fusion import fenced
from jaxops.ops.picking import pick
from jaxops.ops.windows import Window

Combine: TypeAlias = Callable[..., Array]

# With channels first, testing the bounds at each tap beats a padded copy only for this few taps,
# and only in rows this long.
_MOST_TESTED_TAPS, _LEAST_TESTED_WIDTH = 9, 16


def tap_starts(window: Window) -> Any:
    """A row for each tap: where it lies in the image when the window is at its first place."""
    return np.array(list(window.offsets())) - [low for low, _ in window.padding]


def _padded_tap(window: Window, x: Array, starts: Sequence[int], fill: Any) -> Array:
    # A pad of its own for each tap, or XLA would merge them and store the result.
    pads = [(-a, a + max(sum(pair), 0)) for a, pair in zip(starts, window.padding, strict=True)]
    shifted = window.pad(x, pads, fill)
    return window.take(shifted, [0] * len(pads), window.counts(x.shape), window.stride)


def places_of(window: Window, shape: Sequence[int], starts: Any) -> tuple[list[Array], Array]:
    """Where taps lie in each window, as ``[*windows, *taps]``, and if that is in the image."""
    steps = jnp.ix_(*(lax.iota(np.int32, count) for count in window.counts(shape)))
    places = [
        stride * step[(..., *[None] * (starts.ndim - 1))] + starts[..., axis].astype(np.int32)
        for axis, (stride, step) in enumerate(zip(window.stride, steps, strict=True))
    ]
    inside = [(i >= 0) & (i < n) for i, n in zip(places, window.spatial(shape), strict=True)]
    return places, functools.reduce(jnp.logical_and, inside)


def _gathered_tap(window: Window, x: Array, starts: Sequence[int], fill: Any) -> Array:
    """For channels last, where a pad leaves its branches inside the innermost loop."""
    places, is_inside = places_of(window, x.shape, np.array(starts))
    return jnp.where(is_inside[..., None], pick(x, 1, places), fill)


def _slide_flat(
    window: Window, combine: Combine, x: Array, others: Sequence[Array], fill: Any
) -> Array:
    """With each plane as one long row. Masks stop a tap from wrapping around an edge."""
    plane, starts = x.shape[2:], tap_starts(window)
    area, shifts = math.prod(plane), starts @ np.cumprod([1, *plane[:0:-1]])[::-1]
    before, after = -int(shifts.min()), int(shifts.max())
    inner, which = np.unique(starts[:, 1:], axis=0, return_inverse=True)
    places = jnp.indices(plane)[1:].reshape(-1, area) + inner[..., None]
    masks = ((places >= 0) & (places < np.reshape(plane[1:], (-1, 1)))).all(1)
    shape = (*x.shape[:2], *[1] * (len(plane) - 1), area)

    def masked(rows: Array, masks: Array, *others: Array) -> Array:
        seen = [rows[..., first : first + area] for first in (before + shifts).tolist()]
        taps = [jnp.where(masks[i], tap, fill) for i, tap in zip(which.ravel(), seen, strict=True)]
        return combine(taps, *others)

    rows = window.pad(x.reshape(shape), [(0, 0)] * (len(plane) - 1) + [(before, after)], fill)
    others = [other.reshape(shape) if other.shape == x.shape else other for other in others]
    return fenced(masked, rows, masks, *others).reshape(x.shape)


def slide(window: Window, combine: Combine, x: Array, *others: Array, fill: Any = 0) -> Array:
    """``combine(window.taps(x, fill), *others)``, with ``others`` like the result or planeless."""
    plane, is_padded = window.spatial(x.shape), any(map(any, window.padding))
    is_cheap = plane[-1] >= _LEAST_TESTED_WIDTH and window.n_taps <= _MOST_TESTED_TAPS
    if is_padded and (window.channels_last or is_cheap):
        tap = _gathered_tap if window.channels_last else _padded_tap

        def tested(x: Array, *others: Array) -> Array:
            return combine([tap(window, x, a, fill) for a in tap_starts(window).tolist()], *others)

        return fenced(tested, x, *others)
    if is_padded and len(plane) > 1 and max(window.stride) == 1 and window.counts(x.shape) == plane:
        return _slide_flat(window, combine, x, others, fill)
    bare = dataclasses.replace(window, padding=((0, 0),) * len(plane))
    padded = window.pad(x, window.padding, fill)
    return fenced(lambda x, *others: combine(bare.taps(x), *others), padded, *others)


def spread(
    window: Window, term: Combine, shape: Sequence[int],
    outputs: Sequence[Array], *others: Array,
) -> Array:  # fmt: skip
    """Add ``term(tap, *outputs, *others)`` from each window back into an image of ``shape``.

    Each spatial axis is split in two: blocks of one stride, and the places within them. A window
    reaches each place of a block through another tap, so ``tap`` is a small array of numbers.
    """
    lengths = [-(-n // s) for n, s in zip(window.spatial(shape), window.stride, strict=True)]
    tables: dict[tuple[int, ...], Any] = {}
    for tap, offset in enumerate(window.offsets()):
        axes = zip(offset, window.padding, window.stride, strict=True)
        block, place = zip(*(divmod(o - low, s) for o, (low, _), s in axes), strict=True)
        tables.setdefault(block, np.full(window.stride, -1))[place] = tap
    blocks = np.array(list(tables))
    before, after = blocks.max(0), lengths - blocks.min(0) - window.counts(shape)
    pads = list(zip(before.tolist(), after.tolist(), strict=True))
    within = [axis + i + 1 for i, axis in enumerate(window.axes)]

    def summed(*operands: Array) -> Array:
        terms = []
        for start, table in zip((before - blocks).tolist(), tables.values(), strict=True):
            seen = [
                jnp.expand_dims(window.take(y, start, lengths, [1] * len(start)), within)
                for y in operands[: len(outputs)]
            ]
            tap = table.reshape(window.laid_out(1, 1, [n for s in window.stride for n in (1, s)]))
            terms.append(jnp.where(tap >= 0, term(tap, *seen, *operands[len(outputs) :]), 0))
        return functools.reduce(jnp.add, terms)

    image = fenced(summed, *(window.pad(y, pads) for y in outputs), *others)
    whole = [n * s for n, s in zip(lengths, window.stride, strict=True)]
    image = image.reshape(window.laid_out(shape[0], shape[window.channel_axis], whole))
    return lax.slice(image, (0,) * len(shape), shape)
