"""Which form computes a convolution on CPU."""

import functools
import math
from collections.abc import Callable

from jax import Array

from jaxops.core.checks import is_fixed
from jaxops.core.meshes import unless_split
from jaxops.ops.conv.blocks import BlockByBlock, Form, GroupByGroup
from jaxops.ops.conv.depthwise import Depthwise
from jaxops.ops.conv.native import Convolution, Native
from jaxops.ops.conv.products import Product
from jaxops.ops.conv.stencils import MIN_CHANNELS, Stencil, has_even_phases
from jaxops.ops.windows import MAX_UNROLLED_TAPS

_LEAST_WORK = 2**20
"""With fewer multiplications, rearranging the images costs more than it saves."""

_MOST_SCRATCH = 3 * 2**20
"""In elements. Larger temporaries leave the cache, and are paged in again on every call."""


def _shardable(conv: Convolution, wanted: str) -> Native:
    """The fastest dense form that keeps the images apart."""
    window = conv.window
    # With three axes and a stride, XLA's input gradient is 50 times slower.
    is_slow = wanted == "input" and len(window.size) == 3 and max(window.stride) > 1
    is_product = window.n_taps == 1 or (is_slow and window.n_taps <= MAX_UNROLLED_TAPS)
    return Product(conv) if is_product else Native(conv)


def _in_blocks(
    conv: Convolution, form: Form, elements: int, most: int, multiple: int = 1
) -> Native:
    """``form`` on few enough images at a time that their share of ``elements`` is near ``most``."""
    batch = conv.input_shape[0]
    size = -(-batch // -(-elements // most))
    size += -size % multiple
    return BlockByBlock(conv, form, size) if size < batch else form(conv)


def _dense(conv: Convolution, wanted: str) -> Native:
    window, (filters, channels, *_) = conv.window, conv.weight_shape
    inputs, outputs = math.prod(conv.input_shape), math.prod(conv.output_shape)
    patches = outputs // filters * channels * window.n_taps
    can_unroll = window.n_taps <= MAX_UNROLLED_TAPS
    if channels * window.n_taps <= 36 and channels < 8:
        return _in_blocks(conv, Product, patches, _MOST_SCRATCH)
    if wanted == "weight":
        # YNNPACK reads all of y for every few rows of the result.
        return _in_blocks(conv, Stencil, outputs, 2**18 if outputs > 2**19 else outputs, 4)
    if wanted == "input":
        made = channels * math.prod(window.stride)
        if can_unroll and (made < 8 or not has_even_phases(window)):
            return _in_blocks(
                conv, Product, patches, _MOST_SCRATCH if patches <= _MOST_SCRATCH else 2**21
            )
        if not has_even_phases(window):
            return Native(conv)
        channels = made
    if max(channels, filters) < MIN_CHANNELS:
        return Native(conv)
    return _in_blocks(conv, Stencil, inputs + outputs, _MOST_SCRATCH)


def on_cpu(conv: Convolution, wanted: str, a: Array, b: Array) -> Array:
    """The ``wanted`` one of input, weight and output, from the other two."""
    taps = conv.window.n_taps

    def by(choose: Callable[[Convolution, str], Native], a: Array, b: Array) -> Array:
        form = functools.partial(choose, wanted=wanted)
        chosen = form(conv) if conv.groups == 1 else GroupByGroup(conv, form)
        return getattr(chosen, wanted)(a, b)

    if conv.groups > 1 and conv.weight_shape[1] == 1 and taps <= MAX_UNROLLED_TAPS:
        return getattr(Depthwise(conv), wanted)(a, b)
    work = math.prod(conv.output_shape) * math.prod(conv.weight_shape[1:]) // conv.groups
    if taps == 1 or not is_fixed(work) or work < _LEAST_WORK:
        return by(_shardable, a, b)
    return unless_split(
        a, b, alone=functools.partial(by, _dense), split=functools.partial(by, _shardable)
    )
