"""Loss scaling."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core import ArrayTree, Scalar, op
from jaxops.core.checks import (
    as_scalar,
    require,
    require_dtype,
    require_float,
    require_integer,
    require_real,
)
from jaxops.core.definition import Arguments
from jaxops.core.meshes import AxisName, require_axis_name
from jaxops.core.promotion import result_dtype, widen
from jaxops.core.staging import concrete
from jaxops.ops.numerics import true_divide
from jaxops.ops.sums import total


def float_leaves(tree: Any, argument: str) -> list[Array]:
    entries = jax.tree.leaves_with_path(tree)
    require_float(**{f"{argument}{jax.tree_util.keystr(path)}": x for path, x in entries})
    return [x for _, x in entries]


def as_flag(value: Any, argument: str) -> Array:
    dtype = jnp.result_type(value)
    require_dtype(dtype == dtypes.bool_, argument, "a boolean", dtype)
    return as_scalar(value, argument, dtypes.bool_)


def require_within(arguments: Arguments, least: float, **limits: float | None) -> None:
    """Each named argument that is present and known is at least ``least``, and below its limit."""
    for name, limit in limits.items():
        value = getattr(arguments, name, None)
        value = value if type(value) in (int, float) else concrete(value)
        if value is not None and getattr(value, "size", 1) == 1:
            rule = f"be at least {least}" if limit is None else f"be in [{least}, {limit})"
            require(value >= least and (limit is None or value < limit), name, rule, value)


def unless(flag: Array, old: Any, new: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, flag), old, new)


def _as_scale(scale: Scalar, argument: str) -> Array:
    require_real(**{argument: scale})
    return as_scalar(scale, argument, jnp.result_type(scale, dtypes.float32))


@op(namespace="amp")
def scale_loss(loss: Array, scale: Scalar) -> Array:
    """``loss * scale``, in float32 at least: float16 cannot hold the usual first scale.

    >>> jaxops.amp.scale_loss(jnp.float16(2), 65536.0).tolist()
    131072.0
    """
    require_float(loss=loss)
    dtype = result_dtype(loss)
    return widen(loss, dtype) * widen(_as_scale(scale, "scale"), dtype)


@op(namespace="amp")
def check_finite_and_unscale(
    xs: ArrayTree,
    scale: Scalar,
    *,
    axis_name: AxisName = None,
    master_grad: bool = False,
) -> tuple[ArrayTree, Array]:
    """Divide each array in a pytree by ``scale``, and report whether any result is not finite.

    Returns the pytree of ``x / scale``, each in the dtype of its ``x``, and a 0-d boolean. The
    flag is also set by a value that overflows only in the division. Under ``shard_map`` it is
    shared by the devices along ``axis_name``. ``master_grad`` leaves half-precision results in
    float32, where the small ones survive; the flag is the same.

    >>> (x,), overflowed = jaxops.amp.check_finite_and_unscale([jnp.array([8.0, jnp.inf])], 4.0)
    >>> x.tolist(), bool(overflowed)
    ([2.0, inf], True)
    """
    divisor = _as_scale(scale, "scale")

    def unscaled(x: Array) -> Array:
        quotient = true_divide(widen(x, result_dtype(x)), widen(divisor, result_dtype(x)))
        return quotient if master_grad else quotient.astype(result_dtype(x))

    def overflows(x: Array, result: Array) -> Array:
        # Reading the result lets XLA write it over a donated x. A sum is the quickest reduction.
        values = widen(lax.stop_gradient(result).astype(result_dtype(x)), result_dtype(x))
        return jnp.isnan(total(values - values, range(x.ndim), keepdims=False))

    originals, results = float_leaves(xs, "xs"), jax.tree.map(unscaled, xs)
    flags = map(overflows, originals, jax.tree.leaves(results))
    found = functools.reduce(jnp.logical_or, flags, jnp.zeros((), bool))
    if axis_name is not None:
        require_axis_name(axis_name)
        found = lax.psum(found.astype(dtypes.int32), axis_name) > 0
    return results, found


class LossScaling(NamedTuple):
    """What ``update_loss_scaling`` returns."""

    x: Any
    loss_scaling: Array
    num_good_steps: Array
    num_bad_steps: Array


def check_schedule(a: Arguments) -> None:
    require_within(a, 1, incr_every_n_steps=2**31, decr_every_n_nan_or_inf=2**31, incr_ratio=None)
    require_within(a, 0, decr_ratio=1)


@op(namespace="amp", check=check_schedule, differentiable=False)
def update_loss_scaling(
    x: ArrayTree,
    found_inf: Array,
    prev_loss_scaling: Array,
    num_good_steps: Array,
    num_bad_steps: Array,
    incr_every_n_steps: Scalar = 2000,
    decr_every_n_nan_or_inf: Scalar = 1,
    incr_ratio: Scalar = 2.0,
    decr_ratio: Scalar = 0.5,
    stop_update: Array = False,  # type: ignore[assignment]
) -> LossScaling:
    """The gradients ``x``, zeroed if they overflowed, and the next scale and counts of steps.

    The scale shrinks after ``decr_every_n_nan_or_inf`` overflows in a row, but not below 1. It
    grows after ``incr_every_n_steps`` clean steps in a row, but not to infinity. Either restarts
    the count. ``stop_update`` keeps the scale and the counts as they are.

    >>> x, scale, good, bad = jaxops.amp.update_loss_scaling([jnp.inf], True, 1024.0, 7, 0)
    >>> x[0].tolist(), scale.tolist(), good.tolist(), bad.tolist()
    (0.0, 512.0, 0, 0)
    """
    float_leaves(x, "x")
    require_float(prev_loss_scaling=prev_loss_scaling)
    require_integer(num_good_steps=num_good_steps, num_bad_steps=num_bad_steps)
    found = as_flag(found_inf, "found_inf")
    scale = as_scalar(prev_loss_scaling, "prev_loss_scaling", result_dtype(prev_loss_scaling))

    def count(applies: Array, steps: Array, name: str, period: Scalar) -> tuple[Array, Array]:
        steps = jnp.where(applies, as_scalar(steps, name, steps.dtype) + 1, 0)
        is_due = steps >= as_scalar(period, f"the period of {name}", jnp.result_type(period))
        return jnp.where(is_due, 0, steps), applies & is_due

    good, grows = count(~found, num_good_steps, "num_good_steps", incr_every_n_steps)
    bad, shrinks = count(found, num_bad_steps, "num_bad_steps", decr_every_n_nan_or_inf)
    grown = scale * as_scalar(incr_ratio, "incr_ratio", scale.dtype)
    shrunk = jnp.maximum(scale * as_scalar(decr_ratio, "decr_ratio", scale.dtype), 1)
    scale = jnp.where(shrinks, shrunk, jnp.where(grows & jnp.isfinite(grown), grown, scale))
    old = (prev_loss_scaling.astype(scale.dtype), num_good_steps, num_bad_steps)
    zeroed = jax.tree.map(lambda g: jnp.where(found, 0, g).astype(result_dtype(g)), x)
    return LossScaling(
        zeroed, *unless(as_flag(stop_update, "stop_update"), old, (scale, good, bad))
    )


@op(namespace="amp")
def revert_if(found_inf: Array, old: ArrayTree, new: ArrayTree) -> ArrayTree:
    """The pytree ``old`` if ``found_inf``, and otherwise ``new``, without waiting for the device.

    >>> jaxops.amp.revert_if(True, {"mean": 1.0}, {"mean": jnp.nan})["mean"].tolist()
    1.0
    """
    before, after = (
        {jax.tree_util.keystr(path): x.shape for path, x in jax.tree.leaves_with_path(tree)}
        for tree in (old, new)
    )
    require(before == after, "new", f"be shaped like old, {before!s:.200}", f"{after!s:.200}")
    return unless(as_flag(found_inf, "found_inf"), old, new)
