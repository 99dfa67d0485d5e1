"""Looking up rows by id."""

import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import Scalar, nn_op, op
from jaxops.core.checks import (
    as_int,
    as_scalar,
    require,
    require_float,
    require_integer,
    require_rank,
)
from jaxops.core.definition import Arguments
from jaxops.core.indices import in_range, poison, require_in_range
from jaxops.core.promotion import widen
from jaxops.ops.numerics import scale_gradient


def _check_ids(a: Arguments) -> None:
    if shape := getattr(a.weight, "shape", None):
        require_in_range(a.x, "x", 0, shape[0])


def _valid_ids(x: Array, weight: Array) -> tuple[Array, Array]:
    require_integer(x=x)
    require_rank(weight, "weight", 2)
    return in_range(x, "x", 0, len(weight))


def _uses(ids: Array, rows: int) -> Array:
    return jnp.zeros(rows, dtypes.int32).at[ids].add(1)


@op(namespace="ops", check=_check_ids)
def embedding_renorm(x: Array, weight: Array, max_norm: Scalar, norm_type: float = 2.0) -> Array:
    """``weight`` with the rows that ``x`` names scaled down to a norm of at most ``max_norm``.

    This is an update of the table, so gradients pass through it unchanged.
    """
    require_float(weight=weight)
    ids, _ = _valid_ids(x, weight)
    table = lax.stop_gradient(widen(weight, weight.dtype))
    limit = lax.stop_gradient(as_scalar(max_norm, "max_norm", table.dtype))
    norms = jnp.linalg.norm(table, norm_type, axis=1, keepdims=True)
    too_long = (norms > limit) & (_uses(ids, len(table))[:, None] > 0)
    shortened = jnp.where(too_long, table * (limit / (norms + 1e-7)), table)
    return shortened.astype(weight.dtype) + (weight - lax.stop_gradient(weight))


@op(namespace="ops", check=_check_ids)
def embedding(
    x: Array, weight: Array, padding_idx: int | None = None, scale_grad_by_freq: bool = False
) -> Array:
    """The rows of ``weight`` that the ids in ``x`` name. Row ``padding_idx`` reads as zeros.

    With ``scale_grad_by_freq``, a row's gradient is divided by how often ``x`` names it.
    """
    ids, valid = _valid_ids(x, weight)
    # Widened so that the gradient of a frequent id accumulates in float32; XLA fuses the cast.
    rows = widen(weight, weight.dtype).at[ids].get(mode="promise_in_bounds")
    if scale_grad_by_freq:
        rows = scale_gradient(rows, 1 / _uses(ids, len(weight))[ids, None].astype(rows.dtype))
    if padding_idx is not None:
        padding, count = as_int(padding_idx, "padding_idx"), len(weight)
        require(-count <= padding < count, "padding_idx", f"be in [{-count}, {count})", padding)
        rows = jnp.where(((ids == padding % count) & valid)[..., None], 0, rows)
    return poison(rows, valid[..., None]).astype(weight.dtype)


def _check_classes(a: Arguments) -> None:
    require_in_range(a.x, "x", 0, as_int(a.num_classes, "num_classes", 0))


@nn_op(check=_check_classes, differentiable=False)
def one_hot(x: Array, num_classes: int) -> Array:
    """A float32 vector for each id, holding 1 at that id and 0 elsewhere."""
    require_integer(x=x)
    count = as_int(num_classes, "num_classes", 0)
    ids, valid = in_range(x, "x", 0, count)
    return poison((ids[..., None] == jnp.arange(count)).astype(dtypes.float32), valid[..., None])
