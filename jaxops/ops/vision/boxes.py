"""The geometry of ``(x1, y1, x2, y2)`` boxes, their encoding, and SSD's prior boxes."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops.core import op
from jaxops.core.checks import require, require_choice, require_rank, require_real
from jaxops.core.promotion import inexact_dtype, widen


def require_boxes(boxes: Array, argument: str, rank: int = 2) -> None:
    fits = boxes.ndim == rank and boxes.shape[-1] == 4
    require(fits, argument, f"have {rank} dimensions, the last of size 4", list(boxes.shape))


def overlap(a: Any, b: Any, inclusive: bool = False) -> Array:
    """Intersection over union, for boxes whose four coordinates come first. Empty ones give 0.

    ``inclusive`` boxes count pixels, and so are 1 larger than the distance between their corners.
    """
    extra = int(inclusive)
    width, height = (jnp.minimum(a[i + 2], b[i + 2]) - jnp.maximum(a[i], b[i]) for i in (0, 1))
    shared = jnp.where((width >= 0) & (height >= 0), (width + extra) * (height + extra), 0)
    area_a, area_b = ((v[2] - v[0] + extra) * (v[3] - v[1] + extra) for v in (a, b))
    return jnp.where(shared > 0, shared / (area_a + area_b - shared), 0)


def centre_and_size(boxes: Array, inclusive: bool) -> tuple[Array, Array]:
    size = boxes[..., 2:] - boxes[..., :2] + int(inclusive)
    return boxes[..., :2] + size / 2, size


def decode(priors: Array, deltas: Array, inclusive: bool) -> Array:
    """Move each prior by ``deltas[:2]`` of its size, and scale it by ``exp(deltas[2:])``."""
    centre, size = centre_and_size(priors, inclusive)
    centre, half = centre + deltas[..., :2] * size, jnp.exp(deltas[..., 2:]) * size / 2
    return jnp.concatenate([centre - half, centre + half - int(inclusive)], axis=-1)


def _encode(priors: Array, targets: Array, inclusive: bool) -> Array:
    centre, size = centre_and_size(priors, inclusive)
    # As in Paddle, an inclusive target gains 1 in size, but its centre does not move.
    target_centre, target_size = centre_and_size(targets, False)
    growth = jnp.log(jnp.abs((target_size + int(inclusive)) / size))
    return jnp.concatenate([(target_centre - centre) / size, growth], axis=-1)


@op(namespace="vision.ops")
def box_coder(
    prior_box: Array,
    prior_box_var: Array | Sequence[float] | None,
    target_box: Array,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
) -> Array:
    """Convert between boxes and their offsets from the priors ``[M, 4]``.

    An offset is ``((centre - prior centre) / prior size, log(size / prior size)) / variance``,
    with four variances in all or for each prior. Encoding pairs every target ``[N, 4]`` with every
    prior. ``"decode_center_size"`` takes offsets ``[N, M, 4]``, or ``[M, N, 4]`` if ``axis=1``.
    Boxes that are not ``box_normalized`` include their last pixel.

    >>> priors, targets = jnp.array([[0.0, 0, 2, 2]]), jnp.array([[1.0, 0, 3, 2]])
    >>> jaxops.vision.ops.box_coder(priors, [0.5, 0.5, 1, 1], targets).tolist()
    [[[1.0, 0.0, 0.0, 0.0]]]
    """
    require_choice(code_type, "code_type", "encode_center_size", "decode_center_size")
    require_choice(axis, "axis", 0, 1)
    encodes, dtype = code_type == "encode_center_size", inexact_dtype(prior_box, target_box)
    variances = jnp.ones(4, dtype) if prior_box_var is None else jnp.asarray(prior_box_var)
    require_real(prior_box=prior_box, prior_box_var=variances, target_box=target_box)
    require_boxes(prior_box, "prior_box")
    require_boxes(target_box, "target_box", 2 if encodes else 3)
    rule = f"have shape [4] or {list(prior_box.shape)}"
    fits = variances.shape in ((4,), prior_box.shape)
    require(fits, "prior_box_var", rule, list(variances.shape))
    priors, variances, targets = (widen(v, dtype) for v in (prior_box, variances, target_box))
    if encodes:
        return (_encode(priors, targets[:, None], not box_normalized) / variances).astype(dtype)
    rule = f"hold {len(priors)} offsets along axis {1 - axis}, one for each prior"
    require(targets.shape[1 - axis] == len(priors), "target_box", rule, list(targets.shape))
    if axis == 1:
        priors, variances = priors[:, None], variances[..., None, :]
    return decode(priors, targets * variances, not box_normalized).astype(dtype)


def _numbers(values: Any, argument: str, *, positive: bool = True) -> list[float]:
    items = list(values) if isinstance(values, tuple) else [values]
    fits = all(type(v) in (int, float) and (v > 0 if positive else v >= 0) for v in items)
    require(fits, argument, f"hold {'positive' if positive else 'non-negative'} numbers", values)
    return items


def _prior_sizes(
    min_sizes: Any, max_sizes: Any, aspect_ratios: Any, flip: bool, squares_first: bool
) -> list[tuple[float, float]]:
    """The width and height of each prior of a cell."""
    smallest = _numbers(min_sizes, "min_sizes")
    largest = [] if max_sizes is None else _numbers(max_sizes, "max_sizes")
    require(smallest, "min_sizes", "hold at least one size", min_sizes)
    fits = len(largest) == len(smallest) and np.greater(largest, smallest).all()
    require(fits or not largest, "max_sizes", f"pair up with and exceed {smallest}", max_sizes)
    ratios = [1.0]
    for ratio in _numbers(aspect_ratios, "aspect_ratios"):
        if all(abs(ratio - seen) >= 1e-6 for seen in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for i, size in enumerate(smallest):
        own = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        if largest:
            side = math.sqrt(size * largest[i])
            own.insert(1 if squares_first else len(own), (side, side))
        sizes += own
    return sizes


@op(namespace="vision.ops", differentiable=False)
def prior_box(
    input: Array,
    image: Array,
    min_sizes: float | Sequence[float],
    max_sizes: float | Sequence[float] | None = None,
    aspect_ratios: float | Sequence[float] = (1.0,),
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: float | Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Array, Array]:
    """SSD's priors for the cells of a feature map, and their variances, each ``[H, W, priors, 4]``.

    Only the shapes of ``input`` and ``image`` matter. Boxes are fractions of the image, centred at
    ``(cell + offset) * step``; ``steps`` is (across, down), and 0 means image size over map size.
    Each of ``min_sizes`` gives a square, a box for each aspect ratio (and its inverse if ``flip``),
    and a square of side ``sqrt(min * max)``, which ``min_max_aspect_ratios_order`` puts second.

    >>> cells, image = jnp.zeros((1, 1, 1, 2)), jnp.zeros((1, 3, 4, 8))
    >>> jaxops.vision.ops.prior_box(cells, image, [2.0])[0].tolist()
    [[[[0.125, 0.25, 0.375, 0.75]], [[0.625, 0.25, 0.875, 0.75]]]]
    """
    require_rank(input, "input", 4)
    require_rank(image, "image", 4)
    require_real(input=input)
    sizes = _prior_sizes(min_sizes, max_sizes, aspect_ratios, flip, min_max_aspect_ratios_order)
    variances, strides = _numbers(variance, "variance"), _numbers(steps, "steps", positive=False)
    require(len(variances) == 4, "variance", "hold 4 numbers", variance)
    require(len(strides) in (1, 2), "steps", "be one number or two", steps)
    dtype, shape = inexact_dtype(input), (*input.shape[2:], len(sizes), 4)
    if not input.size or not image.size:
        return jnp.zeros(shape, dtype), jnp.zeros(shape, dtype)
    cells, extent = input.shape[:1:-1], np.array(image.shape[:1:-1])
    step = np.array(strides) if all(strides) else extent / cells
    cell = jnp.stack(jnp.meshgrid(*(widen(np.arange(n) + offset, dtype) for n in cells)), axis=-1)
    centres, halves = cell[:, :, None] * widen(step / extent, dtype), np.array(sizes) / 2 / extent
    boxes = jnp.tile(centres, 2) + widen(np.hstack([-halves, halves]), dtype)
    boxes = jnp.clip(boxes, 0, 1) if clip else boxes
    return boxes.astype(dtype), jnp.broadcast_to(jnp.array(variances, dtype), shape)
