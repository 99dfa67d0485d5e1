"""Resampling one axis: which inputs each output mixes, worked out with NumPy at trace time."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops import dtypes
from jaxops.core.checks import is_fixed
from jaxops.core.fusion import once, unabsorbed
from jaxops.ops.linear_maps import linear_map
from jaxops.ops.picking import taken

Table: TypeAlias = np.ndarray[Any, Any]

_MAX_UNROLLED_TAPS, _TAPS_PER_STEP = 32, 8
# One pass over all axes stores nothing, but multiplies their taps. They cost most on the last axis.
_MAX_JOINT_TAPS, _MAX_JOINT_MINOR_TAPS = 16, 9
_MAX_STORED = 2**22  # elements
# Past this length, Paddle's float32 positions would be off by a visible part of a pixel.
_MAX_FLOAT32_LENGTH = 2**16


@dataclasses.dataclass(frozen=True)
class Filter:
    """A sparse ``[new_length, length]`` matrix, as one entry for each nonzero weight."""

    outputs: Table
    inputs: Table
    weights: Table
    length: int
    new_length: int

    @classmethod
    def of(cls, inputs: Table, weights: Table, length: int) -> "Filter":
        """From one row for each output. Inputs beyond an end repeat the edge."""
        cells = np.arange(len(inputs))[:, None] * length + np.clip(inputs, 0, length - 1)
        distinct, where = np.unique(cells.astype(np.int64).ravel(), return_inverse=True)
        sums = np.bincount(where, weights.ravel())
        outputs, sources = np.divmod(distinct[sums != 0], length)
        return cls(outputs, sources, sums[sums != 0], length, len(inputs))

    def transposed(self) -> "Filter":
        return Filter(self.inputs, self.outputs, self.weights, self.new_length, self.length)

    @property
    def n_taps(self) -> int:
        """The most inputs that one output mixes."""
        return int(np.bincount(self.outputs).max())

    @property
    def is_repeat(self) -> bool:
        """Whether it only copies each input, and each as often."""
        copies = np.arange(self.length).repeat(self.new_length // self.length)
        is_one_each = np.array_equal(self.outputs, np.arange(self.new_length))
        return (
            is_one_each and np.array_equal(self.inputs, copies) and bool(np.all(self.weights == 1))
        )

    def taps(self, count: int) -> tuple[Table, Table]:
        """Inputs and weights as ``[count, new_length]``. An unused tap has weight 0."""
        order = np.argsort(self.outputs, kind="stable")
        outputs = self.outputs[order]
        tap = np.arange(len(outputs)) - np.searchsorted(outputs, outputs)
        shape = (count, self.new_length)
        inputs, weights = np.zeros(shape, np.int32), np.zeros(shape)
        inputs[tap, outputs], weights[tap, outputs] = self.inputs[order], self.weights[order]
        return inputs, weights

    def apply(self, x: Array, axis: int) -> Array:
        """A sum of gathers. A dense product is slower, and spreads one NaN over a whole line."""

        def total(inputs: Any, weights: Any) -> Array:
            return _mixed(x, axis, [list(zip(inputs, weights, strict=True))])

        if self.n_taps <= _MAX_UNROLLED_TAPS:
            return total(*self.taps(self.n_taps))
        count = -(-self.n_taps // _TAPS_PER_STEP) * _TAPS_PER_STEP
        inputs, weights = (t.reshape(-1, _TAPS_PER_STEP, self.new_length) for t in self.taps(count))
        zeros = jnp.zeros_like(total(inputs[0, :1], weights[0, :1]))  # sharded as the terms are
        steps = inputs, weights.astype(x.dtype)
        return lax.scan(lambda sums, step: (sums + total(*step), None), zeros, steps)[0]


def _weighted(values: Array, weights: Any, axis: int) -> Array:
    """An unused tap adds 0, even where it reads an infinity."""
    is_known = isinstance(weights, np.ndarray)
    if is_known and (weights == 1).all():
        return values
    weights = weights.astype(values.dtype).reshape(-1, *[1] * (values.ndim - axis - 1))
    products: Array = values * weights
    return products if is_known and weights.all() else jnp.where(weights != 0, products, 0)


def _mixed(x: Array, first: int, taps: Sequence[Sequence[tuple[Any, Any]]]) -> Array:
    """Filter the axes from ``first`` on in one pass. Each has inputs and weights for each tap."""

    def total(*chosen: Any) -> Array:
        done = len(chosen)
        if done == len(taps):
            return taken(x, first, chosen)
        terms = (_weighted(total(*chosen, i), weights, first + done) for i, weights in taps[done])
        return functools.reduce(jnp.add, terms)

    return total()


def _repeated(x: Array, copies: dict[int, int]) -> Array:
    """A broadcast, which unlike a gather is vectorised and fuses with what follows."""
    for axis, count in copies.items():
        x = jnp.repeat(x, count, axis)
    # A sum that made the copies for itself would be 2 to 20 times slower.
    return unabsorbed(x) if dtypes.is_float(x.dtype) else x


def _most_joint_taps(last: Filter, x: Array) -> int:
    """Uneven taps on the last axis are read one by one. A pass of their own reads fewer."""
    between = x.size // last.length * last.new_length
    is_cheap_to_store = is_fixed(between) and between <= _MAX_STORED
    return 1 if is_cheap_to_store and last.length % last.new_length else _MAX_JOINT_MINOR_TAPS


def filtered(filters: dict[int, Filter], x: Array) -> Array:
    """``x`` with a filter applied along each of these axes."""
    axes = sorted(filters)
    if not axes:
        return x
    if all(f.is_repeat for f in filters.values()):
        return _repeated(x, {axis: f.new_length // f.length for axis, f in filters.items()})
    most = _most_joint_taps(filters[axes[-1]], x) if axes[-1] == x.ndim - 1 else _MAX_JOINT_TAPS
    if axes[-1] - axes[0] < len(axes) and math.prod(f.n_taps for f in filters.values()) <= most:
        taps = [list(zip(*filters[a].taps(filters[a].n_taps), strict=True)) for a in axes]
        return once(lambda x: _mixed(x, axes[0], taps), x)
    # A gather along an inner axis is the dearest, so it comes when the array is at its smallest.
    shrinking = [axis for axis in axes if filters[axis].new_length < filters[axis].length]
    for axis in shrinking + sorted(filters.keys() - shrinking, reverse=True):
        x = once(functools.partial(filters[axis].apply, axis=axis), x)
    return x


def resampled(filters: dict[int, Filter], x: Array) -> Array:
    """``filtered`` for floats, with a gradient that gathers too."""
    transposed = {axis: f.transposed() for axis, f in filters.items()}
    return linear_map(
        functools.partial(filtered, filters), functools.partial(filtered, transposed), x
    )


def _cubic(distance: Table, a: float) -> Table:
    """Keys's cubic convolution kernel."""
    d = np.abs(distance)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return np.where(d < 1, near, np.where(d < 2, far, 0))


def _triangle(distance: Table) -> Table:
    return np.maximum(1 - np.abs(distance), 0)


@dataclasses.dataclass(frozen=True)
class Axis:
    """An axis to resize.

    Like Paddle and PyTorch it rounds its step to float32, which decides the pixel that "nearest"
    picks where an output falls between two.
    """

    length: int
    new_length: int
    scale: float | None
    align_corners: bool

    @property
    def step(self) -> Any:
        """The distance between two outputs, in inputs."""
        if self.align_corners:
            step = (self.length - 1) / (self.new_length - 1) if self.new_length > 1 else 0
        else:
            step = 1 / self.scale if self.scale else self.length / self.new_length
        is_short = max(self.length, self.new_length) <= _MAX_FLOAT32_LENGTH
        return np.float32(step) if is_short else np.float64(step)

    def _rounded(self, values: Table) -> Table:
        return values.astype(self.step.dtype).astype(np.float64)

    def _positions(self, centred: bool, roundings: int = 0) -> Table:
        """Where each output lies among the inputs, as a column.

        ``roundings`` says how many of the last two operations round to the dtype of the step.
        """
        counts = np.arange(self.new_length, dtype=np.float64)[:, None]
        if self.align_corners or not centred:
            return self._rounded(counts * self.step)
        centres = (counts + 0.5) * self.step
        positions = (self._rounded(centres) if roundings == 2 else centres) - 0.5
        return self._rounded(positions) if roundings else positions

    def nearest(self) -> Filter:
        inputs = np.floor(self._positions(centred=False))
        return Filter.of(inputs, np.ones(inputs.shape), self.length)

    def linear(self, centred: bool, roundings: int) -> Filter:
        positions = self._positions(centred, roundings)
        inputs = np.floor(positions) + np.arange(2)
        return Filter.of(inputs, _triangle(inputs - positions), self.length)

    def cubic(self) -> Filter:
        positions = self._positions(centred=True)
        inputs = np.floor(positions) + np.arange(-1, 3)
        return Filter.of(inputs, _cubic(inputs - positions, -0.75), self.length)

    def area(self) -> Filter:
        """Means over the windows of adaptive pooling."""
        edges = np.arange(self.new_length + 1)[:, None] * self.length
        starts, stops = edges[:-1] // self.new_length, -(-edges[1:] // self.new_length)
        inputs = starts + np.arange((stops - starts).max())
        return Filter.of(inputs, (inputs < stops) / (stops - starts), self.length)

    def antialiased(self, is_cubic: bool) -> Filter:
        """Pillow's rule: the kernel widens with the step, and is normalised within the image."""
        step = float(self.step)
        width = max(step, 1)
        reach = math.ceil((2 if is_cubic else 1) * width)
        positions = (np.arange(self.new_length)[:, None] + 0.5) * step - 0.5
        inputs = np.floor(positions) + np.arange(1 - reach, reach + 1)
        distances = (inputs - positions) / width
        weights = _cubic(distances, -0.5) if is_cubic else _triangle(distances)
        weights = weights * ((inputs >= 0) & (inputs < self.length))
        totals = weights.sum(1, keepdims=True)
        return Filter.of(inputs, weights / np.where(totals == 0, 1, totals), self.length)
