"""The geometry of a sliding window, shared by convolution and pooling of every rank."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxops.core.checks import as_ints, require, require_choice, require_rank

Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | int | Sequence[int] | Sequence[Sequence[int]]
_T = TypeVar("_T")

MAX_UNROLLED_TAPS = 128
"""Forms that spell out each tap of a window compile too slowly past this."""

_SPATIAL_LETTERS = {1: "L", 2: "HW", 3: "DHW"}
_FORMATS = ("NC", "NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC")


@dataclasses.dataclass(frozen=True)
class Window:
    """Each tuple has one entry for each spatial axis."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    channels_last: bool

    @property
    def axes(self) -> tuple[int, ...]:
        first = 1 if self.channels_last else 2
        return tuple(range(first, first + len(self.size)))

    @property
    def channel_axis(self) -> int:
        return len(self.size) + 1 if self.channels_last else 1

    @property
    def n_taps(self) -> int:
        return math.prod(self.size)

    @property
    def extent(self) -> tuple[int, ...]:
        return tuple((k - 1) * d + 1 for k, d in zip(self.size, self.dilation, strict=True))

    def offsets(self) -> Iterator[tuple[int, ...]]:
        """Where each tap lies within the window, in row-major order."""
        return itertools.product(*map(range, [0] * len(self.size), self.extent, self.dilation))

    def spatial(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(shape[axis] for axis in self.axes)

    def laid_out(self, batch: _T, channels: _T, spatial: Sequence[_T]) -> tuple[_T, ...]:
        """One value for each axis of the image, in the image's order."""
        return (batch, *spatial, channels) if self.channels_last else (batch, channels, *spatial)

    def counts(self, shape: Sequence[int]) -> tuple[int, ...]:
        """How many windows fit along each spatial axis of an image."""
        axes = zip(self.spatial(shape), self.padding, self.extent, self.stride, strict=True)
        return tuple((n + sum(pads) - extent) // stride + 1 for n, pads, extent, stride in axes)

    def pad(self, x: Array, padding: Sequence[tuple[int, int]], fill: Any = 0) -> Array:
        """Pad the spatial axes. Negative amounts crop."""
        config = self.laid_out((0, 0, 0), (0, 0, 0), [(*pads, 0) for pads in padding])
        return lax.pad(x, jnp.asarray(fill, x.dtype), config)

    def take(
        self, x: Array, start: Sequence[int], counts: Sequence[int], step: Sequence[int]
    ) -> Array:
        """``counts`` positions of each spatial axis."""
        stop = [a + (n - 1) * s + 1 for a, n, s in zip(start, counts, step, strict=True)]
        limit = self.laid_out(x.shape[0], x.shape[self.channel_axis], stop)
        return lax.slice(x, self.laid_out(0, 0, start), limit, self.laid_out(1, 1, step))

    def taps(self, x: Array, fill: Any = 0) -> list[Array]:
        """For each tap, what it sees in every window."""
        padded, counts = self.pad(x, self.padding, fill), self.counts(x.shape)
        return [self.take(padded, offset, counts, self.stride) for offset in self.offsets()]

    def spread(
        self, outputs: Sequence[Array], term: Callable[..., Array], shape: Sequence[int]
    ) -> Array:
        """The transpose of ``taps``: add ``term(tap, *outputs)`` back into an image of ``shape``.

        Positions that are equal modulo the stride are reached by the same taps, so each such
        phase is a sum of shifted slices. XLA's own transpose pads the interior, which is slow.
        """
        lengths = [-(-n // s) for n, s in zip(self.spatial(shape), self.stride, strict=True)]
        before = [(e - 1) // s + 1 for e, s in zip(self.extent, self.stride, strict=True)]
        after = [
            max(length + (low + s - 1) // s - count, 0)
            for length, (low, _), s, count in zip(
                lengths, self.padding, self.stride, self.counts(shape), strict=True
            )
        ]
        padded = [self.pad(x, list(zip(before, after, strict=True))) for x in outputs]
        phase_shape = self.laid_out(shape[0], shape[self.channel_axis], lengths)

        def phase(residues: Sequence[int]) -> Array:
            total = jnp.zeros_like(outputs[0], shape=phase_shape)
            for tap, offset in enumerate(self.offsets()):
                axes = zip(residues, self.padding, offset, self.stride, strict=True)
                shifts = [divmod(r + low - o, s) for r, (low, _), o, s in axes]
                if not any(remainder for _, remainder in shifts):
                    start = [b + shift for b, (shift, _) in zip(before, shifts, strict=True)]
                    ones = [1] * len(start)
                    total += term(tap, *(self.take(x, start, lengths, ones) for x in padded))
            return total

        def interleave(residues: tuple[int, ...]) -> Array:
            if len(residues) == len(self.size):
                return phase(residues)
            axis, stride = self.axes[len(residues)], self.stride[len(residues)]
            woven = jnp.stack([interleave((*residues, r)) for r in range(stride)], axis + 1)
            return lax.collapse(woven, axis, axis + 2)

        return lax.slice(interleave(()), (0,) * len(shape), shape)


def window_along(size: int, stride: int = 1, padding: tuple[int, int] = (0, 0)) -> Window:
    """A window that slides along the middle axis of three."""
    return Window((size,), (stride,), (1,), (padding,), channels_last=True)


def per_axis(value: Sizes, rank: int, argument: str, least: int = 1) -> tuple[int, ...]:
    sizes = as_ints(value, argument, least)
    require(len(sizes) in (1, rank), argument, f"be one integer or {rank} of them", value)
    return sizes * (rank // len(sizes))


def is_channels_last(x: Array, rank: int, data_format: str) -> bool:
    """Check that ``x`` is a batch of images in a known layout, and say which."""
    letters = _SPATIAL_LETTERS[rank]
    require_choice(data_format, "data_format", f"NC{letters}", f"N{letters}C")
    require_rank(x, "x", rank + 2)
    return data_format.endswith("C")


def channel_axis_of(x: Array, data_format: str) -> int:
    """For ops that take any rank, where the format only says if channels come first or last."""
    require_choice(data_format, "data_format", *_FORMATS)
    require(x.ndim >= 2, "x", "have at least 2 dimensions", f"shape {list(x.shape)}")
    return 1 if data_format[1] == "C" else x.ndim - 1


def _explicit_padding(padding: Any, rank: int, channels_last: bool) -> list[tuple[int, int]]:
    if isinstance(padding, tuple) and padding and isinstance(padding[0], tuple):
        pairs = [as_ints(pair, "padding", 0) for pair in padding]
        rule = f"hold a (before, after) pair for each of {rank + 2} axes"
        require([len(pair) for pair in pairs] == [2] * (rank + 2), "padding", rule, padding)
        outer = pairs.pop(-1 if channels_last else 1) + pairs.pop(0)
        require(not any(outer), "padding", "be 0 on the batch and channel axes", padding)
        return [(low, high) for low, high in pairs]
    amounts = as_ints(padding, "padding", 0)
    if len(amounts) == 2 * rank:
        return list(zip(amounts[::2], amounts[1::2], strict=True))
    return [(n, n) for n in per_axis(amounts, rank, "padding", 0)]


def parse_window(
    x: Array, channels_last: bool, size: Sizes, stride: Sizes, padding: Padding, dilation: Sizes = 1
) -> Window:
    """The window that Paddle's arguments describe."""
    rank = x.ndim - 2
    window = Window(
        per_axis(size, rank, "kernel_size"),
        per_axis(stride, rank, "stride"),
        per_axis(dilation, rank, "dilation"),
        (),
        channels_last,
    )
    if isinstance(padding, str):
        require_choice(padding.upper(), "padding", "SAME", "VALID")
        pairs = lax.padtype_to_pads(
            window.spatial(x.shape), window.extent, window.stride, padding.upper()
        )
    else:
        pairs = _explicit_padding(padding, rank, channels_last)
    return dataclasses.replace(window, padding=tuple((int(a), int(b)) for a, b in pairs))


def require_fit(window: Window, x: Array) -> None:
    rule = f"be large enough, once padded, for a window of {list(window.extent)}"
    require(min(window.counts(x.shape)) > 0, "x", rule, f"shape {list(x.shape)}")


def require_plane(x: Array, axes: Sequence[int]) -> None:
    is_filled = all(x.shape[axis] for axis in axes)
    require(is_filled, "x", "not be empty along a spatial axis", f"shape {list(x.shape)}")
