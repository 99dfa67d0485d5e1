"""Ways to compute a convolution and its two transposes."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops.core.meshes import unless_split
from jaxops.ops.numerics import stored
from jaxops.ops.windows import MAX_UNROLLED_TAPS, Window


@dataclasses.dataclass(frozen=True)
class Convolution:
    """Everything about a convolution but its values."""

    window: Window
    groups: int
    input_shape: tuple[int, ...]
    weight_shape: tuple[int, ...]
    precision: lax.Precision | None

    @property
    def output_shape(self) -> tuple[int, ...]:
        counts = self.window.counts(self.input_shape)
        return self.window.laid_out(self.input_shape[0], self.weight_shape[0], counts)

    def resized(self, batch: int, groups: int) -> "Convolution":
        """The same convolution for another number of images, and of groups like these."""
        filters, channels, *size = self.weight_shape
        spatial = self.window.spatial(self.input_shape)
        return dataclasses.replace(
            self,
            groups=groups,
            input_shape=self.window.laid_out(batch, channels * groups, spatial),
            weight_shape=(filters // self.groups * groups, channels, *size),
        )


def _transposed(linear: Callable[[Array], Array], shape: tuple[int, ...], y: Array) -> Array:
    (result,) = jax.linear_transpose(linear, jnp.zeros_like(y, shape=shape))(y)
    return result


class Native:
    """XLA's convolution. Each method computes one of input, weight and output from the others."""

    def __init__(self, conv: Convolution) -> None:
        self.conv, self.window = conv, conv.window

    def output(self, x: Array, w: Array) -> Array:
        window = self.window
        image = (0, window.channel_axis, *window.axes)
        return lax.conv_general_dilated(
            x,
            w,
            window.stride,
            window.padding,
            rhs_dilation=window.dilation,
            dimension_numbers=lax.ConvDimensionNumbers(image, tuple(range(w.ndim)), image),
            feature_group_count=self.conv.groups,
            precision=self.conv.precision,
        )

    def input(self, w: Array, y: Array) -> Array:
        return _transposed(lambda x: self.output(x, w), self.conv.input_shape, y)

    def weight(self, x: Array, y: Array) -> Array:
        return _transposed(lambda w: self.output(x, w), self.conv.weight_shape, y)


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
