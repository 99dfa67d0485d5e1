"""Convolution with one channel in each group, on CPU."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxops.core.meshes import unless_split
from jaxops.ops.conv.native import Native
from jaxops.ops.numerics import stored


class Depthwise(Native):
    """One channel in each group: a sum of shifted slices times taps, in one fusion."""

    def _repeated(self, x: Array) -> Array:
        return jnp.repeat(
            x, self.conv.weight_shape[0] // self.conv.groups, self.window.channel_axis
        )

    def _tap_weights(self, w: Array) -> Array:
        shape = self.window.laid_out(1, len(w), [1] * len(self.window.size))
        return w.reshape(len(w), -1).T.reshape(-1, *shape)

    def output(self, x: Array, w: Array) -> Array:
        products = map(jnp.multiply, self.window.taps(self._repeated(x)), self._tap_weights(w))
        # A reduction that follows would absorb the sum and store every slice: 14 times slower.
        return stored(functools.reduce(jnp.add, products))

    def input(self, w: Array, y: Array) -> Array:
        window, weights, axis = self.window, self._tap_weights(w), self.window.channel_axis
        shape = window.laid_out(len(y), len(w), window.spatial(self.conv.input_shape))
        x = stored(window.spread([y], lambda tap, y: y * weights[tap], shape))
        return x.reshape(*shape[:axis], self.conv.groups, -1, *shape[axis + 1 :]).sum(axis + 1)

    def weight(self, x: Array, y: Array) -> Array:
        def summed(x: Array, y: Array, axes: tuple[int, ...]) -> Array:
            # One reduction with a sum for each tap reads the images once and stores no products.
            products = [tap * y for tap in self.window.taps(self._repeated(x))]
            zeros = [y.dtype.type(0)] * len(products)
            sums = lax.reduce(products, zeros, lambda a, b: list(map(lax.add, a, b)), axes)
            return jnp.stack(sums, axis=-1)

        # Across devices, XLA finishes a reduction of several arrays with an all-gather.
        sums: Array = unless_split(
            x,
            y,
            alone=lambda x, y: summed(x, y, (0, *self.window.axes)),
            split=lambda x, y: summed(x, y, self.window.axes).sum(0),
        )
        return sums.reshape(self.conv.weight_shape)
