"""Rows that belong to several images, stored one image after another beside a count for each."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops.core.checks import as_int, require
from jaxops.core.staging import concrete, known
from jaxops.ops.groups import group_and_rank


def require_counts(counts: Any, argument: str, boxes: Any) -> None:
    """Raise unless concrete counts cover the boxes, but for the zeros that ``size=`` pads with."""
    values = concrete(counts)
    if values is None or values.dtype.kind not in "iu" or np.ndim(boxes) != 2:
        return
    total, length = int(values.sum()), boxes.shape[0]
    rest = concrete(boxes) if 0 <= total < length else None
    fits = (values >= 0).all() and total <= length and (rest is None or not rest[total:].any())
    require(fits, argument, f"hold counts that add up to the {length} boxes", values.tolist())


def join(
    blocks: Sequence[Array], counts: Array, size: int | None, fill: int, argument: str
) -> list[Array]:
    """From each ``[images, rows, ...]`` block, the first ``counts`` rows of every image.

    With ``size``, the results are cut or padded with ``fill`` to that many rows.
    """
    if size is None:
        is_kept = np.arange(blocks[0].shape[1]) < known(counts, argument)[:, None]
        return [jax.device_put(known(block, argument)[is_kept]) for block in blocks]
    size = as_int(size, "size", 0)
    if not blocks[0].size:
        return [jnp.full((size, *block.shape[2:]), fill, block.dtype) for block in blocks]
    image, row = group_and_rank(counts, jnp.arange(size, dtype=np.int32))
    return [block.at[image, row].get(mode="fill", fill_value=fill) for block in blocks]
