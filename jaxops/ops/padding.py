"""Padding."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxops.core import Scalar, nn_op
from jaxops.core.checks import as_ints, require, require_choice, require_rank
from jaxops.core.promotion import elementwise
from jaxops.ops.creation import as_filler, filler_check
from jaxops.ops.windows import is_channels_last

_NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}

_Margins = list[tuple[int, int]]


def _margins(
    x: Array, amounts: Sequence[int], data_format: str | None, from_left_axis: bool
) -> _Margins:
    """What to add before and after each axis."""
    rule = f"hold at most two numbers for each of {x.ndim} axes"
    require(len(amounts) <= 2 * x.ndim, "pad", rule, list(amounts))
    is_spatial = 3 <= x.ndim <= 5 and len(amounts) == 2 * (x.ndim - 2)
    if is_spatial and data_format and is_channels_last(x, x.ndim - 2, str(data_format).upper()):
        amounts = [0, 0, *amounts]
    full = [*amounts, *[0] * (2 * x.ndim - len(amounts))]
    pairs = list(zip(full[::2], full[1::2], strict=True))
    return pairs if from_left_axis and len(amounts) == 2 * x.ndim else pairs[::-1]


def _extended(x: Array, margins: _Margins, mode: str) -> Array:
    """Margins are copied from the whole of ``x``, before negative ones crop it."""
    added = [(max(before, 0), max(after, 0)) for before, after in margins]
    for axis, (size, widest) in enumerate(zip(x.shape, map(max, added), strict=True)):
        if widest and mode == "reflect":
            rule = f"be less than the size of axis {axis} ({size}) to reflect it"
            require(widest < size, "pad", rule, widest)
        require(size or not widest, "pad", f"be 0 for axis {axis}, which is empty", widest)
    cropped = tuple(slice(max(-a, 0), min(b, 0) or None) for a, b in margins)
    return jnp.pad(x, added, _NUMPY_MODES[mode])[cropped] if margins else x


@nn_op(check=filler_check("value"))
def pad(
    x: Array,
    pad: Sequence[int],
    mode: str = "constant",
    value: Scalar = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
) -> Array:
    """``x`` with margins: ``"constant"``, ``"reflect"``, ``"replicate"`` or ``"circular"``.

    ``pad`` holds pairs ``before, after``; negative numbers crop. Their count says which axes:

    - One pair for each axis: from the first axis on, or the last without ``pad_from_left_axis``.
    - One for each spatial axis of a 3-d to 5-d batch in ``data_format``: from the last of those.
    - Any other number: from the last axis backwards.

    >>> F.pad(jnp.array([[[1, 2, 3]]]), [2, 1], "reflect").tolist()
    [[[3, 2, 1, 2, 3, 2]]]
    """
    require_choice(mode, "mode", "constant", *_NUMPY_MODES)
    margins = _margins(x, as_ints(pad, "pad"), data_format, pad_from_left_axis)
    fits = all(size + sum(pair) >= 0 for size, pair in zip(x.shape, margins, strict=True))
    require(fits, "pad", f"not crop more than x, of shape {list(x.shape)}, has", list(pad))
    if mode != "constant":
        return elementwise(lambda x: _extended(x, margins, mode), x)
    config = [(before, after, 0) for before, after in margins]
    return elementwise(lambda x: lax.pad(x, as_filler(value, "value", x.dtype), config), x)


@nn_op
def zeropad2d(x: Array, padding: int | Sequence[int], data_format: str = "NCHW") -> Array:
    """Images with margins of zeros: ``[left, right, top, bottom]``, or one width for all.

    >>> F.zeropad2d(jnp.ones((1, 1, 1, 1), int), [1, 0, 0, 1]).tolist()
    [[[[0, 1], [0, 0]]]]
    """
    require_rank(x, "x", 4)
    amounts = as_ints(padding, "padding")
    require(len(amounts) in (1, 4), "padding", "be one integer or 4 of them", padding)
    return pad(x, amounts * (4 // len(amounts)), data_format=data_format)
