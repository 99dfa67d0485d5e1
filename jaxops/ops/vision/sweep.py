"""Pooling over boxes whose sizes are only known at run time.

A step reads one point in every bin of one box. A loop takes the steps of all boxes a chunk at a
time, so the work follows the areas of the boxes and the memory depends on neither.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops.core.meshes import varying_like
from jaxops.ops.groups import group_and_rank
from jaxops.ops.linear_maps import linear_map
from jaxops.ops.vision.sampler import NO_ROW, Tap, pixels, read, write

# Elements in a chunk: it stays in a CPU's cache, and fills an accelerator.
_CPU_CHUNK, _DEFAULT_CHUNK = 2**17, 2**24


@dataclasses.dataclass(frozen=True)
class Sweep:
    """How to pool. Its methods take the rows of the images, and then arrays with one entry a box.

    The first of those is ``counts``: how many points a bin has, down and across, at least 1 each.
    ``taps(down, across, *others)`` says what a chunk of steps reads, as ``[steps, *bins]``.
    """

    taps: Callable[..., list[Tap]]
    bins: tuple[int, ...]

    def _fold(
        self, visit: Callable[..., Array], start: Array, counts: Array, *others: Array
    ) -> Array:
        """Update ``start`` by ``visit(total, box, taps)``. A spare step has a box out of range."""
        steps = counts[:, 0] * counts[:, 1]

        def loop(chunk: int, start: Array) -> Array:
            def advance(i: Array, total: Array) -> Array:
                box, step = group_and_rank(steps, i * chunk + jnp.arange(chunk, dtype=np.int32))
                own, *theirs = (x.at[box].get(mode="clip") for x in (counts, *others))
                down, across = lax.div(step, own[:, 1]), lax.rem(step, own[:, 1])
                return visit(total, box, self.taps(down, across, *theirs))

            chunks = -(-steps.sum(dtype=np.int32) // chunk)
            return lax.fori_loop(np.int32(0), chunks, advance, varying_like(start, counts, others))

        step_size, most = math.prod(self.bins) * start.shape[-1], max(64, 4 * len(counts))
        cpu, default = (min(-(-n // step_size), most) for n in (_CPU_CHUNK, _DEFAULT_CHUNK))
        if cpu == default:
            return loop(cpu, start)
        return lax.platform_dependent(
            start, cpu=functools.partial(loop, cpu), default=functools.partial(loop, default)
        )

    def _filled(self, rows: Array, counts: Array, fill: Any, dtype: Any = None) -> Array:
        return jnp.full_like(rows, fill, dtype, (len(counts), *self.bins, rows.shape[1]))

    def sums(self, rows: Array, *boxes: Array) -> Array:
        """The weighted sum of what each bin reads, as ``[boxes, *bins, channels]``."""
        shape = rows.shape

        def forward(rows: Array, *boxes: Array) -> Array:
            def visit(sums: Array, box: Array, taps: list[Tap]) -> Array:
                return sums.at[box].add(read(rows, taps), mode="drop")

            return self._fold(visit, self._filled(rows, boxes[0], 0), *boxes)

        def backward(sums: Array, *boxes: Array) -> Array:
            def visit(rows: Array, box: Array, taps: list[Tap]) -> Array:
                return write(rows, taps, pixels(sums, box))

            return self._fold(visit, jnp.zeros_like(sums, shape=shape), *boxes)

        return linear_map(forward, backward, rows, *boxes)

    def maxima(self, rows: Array, *boxes: Array) -> Array:
        """The largest value that each bin reads with its one tap. The first gets the gradient."""
        return _maxima(self, rows, boxes)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _maxima(sweep: Sweep, rows: Array, boxes: tuple[Array, ...]) -> Array:
    def visit(peaks: Array, box: Array, taps: list[Tap]) -> Array:
        return peaks.at[box].max(pixels(rows, taps[0].row, -np.inf), mode="drop")

    return sweep._fold(visit, sweep._filled(rows, boxes[0], -np.inf), *boxes)


@_maxima.defjvp
def _maxima_jvp(sweep: Sweep, primals: Any, tangents: Any) -> tuple[Array, Array]:
    maxima = _maxima(sweep, *primals)
    (rows, boxes), peaks = lax.stop_gradient((primals, maxima))

    def visit(winners: Array, box: Array, taps: list[Tap]) -> Array:
        values = pixels(rows, taps[0].row)
        wins = (values == pixels(peaks, box)) | jnp.isnan(values)
        return winners.at[box].min(jnp.where(wins, taps[0].row[..., None], NO_ROW), mode="drop")

    winners = sweep._fold(visit, sweep._filled(rows, boxes[0], NO_ROW, np.int32), *boxes)
    channels = jnp.arange(rows.shape[1], dtype=np.int32)
    return maxima, tangents[0].at[winners, channels].get(mode="fill", fill_value=0)
