"""Which form computes a convolution on CPU."""

import jax.numpy as jnp
from jax import Array, lax

from jaxops.ops.conv.depthwise import Depthwise
from jaxops.ops.conv.native import Convolution, Native
from jaxops.ops.windows import MAX_UNROLLED_TAPS


class Pointwise(Native):
    """A 1x1 convolution as a matrix product, which XLA's CPU backend runs twice as fast."""

    def output(self, x: Array, w: Array) -> Array:
        (x,) = self.window.taps(x)
        axis = self.window.channel_axis
        return jnp.moveaxis(jnp.moveaxis(x, axis, -1) @ w.reshape(w.shape[:2]).T, -1, axis)


class StridedVolume(Native):
    """Three spatial axes and a stride, where XLA's CPU input gradient is 50 times slower."""

    def input(self, w: Array, y: Array) -> Array:
        axis, channels = self.window.channel_axis, w.shape[1]
        by_tap = w.reshape(len(w), channels, -1).swapaxes(1, 2).reshape(len(w), -1)
        shares = jnp.moveaxis(jnp.moveaxis(y, axis, -1) @ by_tap, -1, axis)

        def share(tap: int, seen: Array) -> Array:
            return lax.slice_in_dim(seen, tap * channels, (tap + 1) * channels, axis=axis)

        return self.window.spread([shares], share, self.conv.input_shape)


class GroupByGroup(Native):
    """A loop of dense convolutions. XLA's grouped weight gradient is 100 times slower on CPU."""

    def _loop(self, method: str, axis: int, *operands: tuple[Array, int]) -> Array:
        dense = for_cpu(self.conv.resized(self.conv.input_shape[0], 1))
        grouped = [
            jnp.moveaxis(x.reshape(*x.shape[:a], self.conv.groups, -1, *x.shape[a + 1 :]), a, 0)
            for x, a in operands
        ]
        results = lax.map(lambda pair: getattr(dense, method)(*pair), grouped)
        return lax.collapse(jnp.moveaxis(results, 0, axis), axis, axis + 2)

    def output(self, x: Array, w: Array) -> Array:
        axis = self.window.channel_axis
        return self._loop("output", axis, (x, axis), (w, 0))

    def input(self, w: Array, y: Array) -> Array:
        axis = self.window.channel_axis
        return self._loop("input", axis, (w, 0), (y, axis))

    def weight(self, x: Array, y: Array) -> Array:
        axis = self.window.channel_axis
        return self._loop("weight", 0, (x, axis), (y, axis))


def for_cpu(conv: Convolution) -> Native:
    """The fastest form for this class of shapes on CPU."""
    window = conv.window
    is_small = window.n_taps <= MAX_UNROLLED_TAPS
    if conv.groups == 1:
        if len(window.size) == 3 and max(window.stride) > 1 and is_small:
            return StridedVolume(conv)
        return Pointwise(conv) if window.n_taps == 1 else Native(conv)
    if conv.weight_shape[1] == 1 and is_small:
        return Depthwise(conv)
    return GroupByGroup(conv)
