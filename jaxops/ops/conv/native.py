"""What defines a convolution, and XLA's own way to compute it and its two transposes."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint

from jaxops.ops.fusion import fenced
from jaxops.ops.windows import Window


@dataclasses.dataclass(frozen=True)
class Convolution:
    """Everything about a convolution but its values."""

    window: Window
    groups: int
    input_shape: tuple[int, ...]
    weight_shape: tuple[int, ...]
    precision: lax.Precision | None
    is_exported: bool = False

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

    def _alone(self, fn: Callable[[Array], Array], x: Array) -> Array:
        """``fenced(fn, x)``. Unless told the layouts, XLA moves a transposition past the fence."""
        if self.conv.is_exported:  # jax.export refuses a layout constraint
            return fn(x)

        def row_major(x: Array) -> Array:
            result: Array = with_layout_constraint(x, Layout(tuple(range(x.ndim))))
            return result

        return fenced(lambda x: row_major(fn(x)), row_major(x))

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
