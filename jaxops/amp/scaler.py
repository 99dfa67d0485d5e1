"""Dynamic loss scaling as a pytree, and as an Optax transformation."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxops import dtypes
from jaxops.core import publish
from jaxops.core.checks import as_int, require, require_choice
from jaxops.core.definition import Arguments
from jaxops.core.meshes import AxisName
from jaxops.errors import blaming, needing
from jaxops.ops import amp, logic

_STATE = ("loss_scaling", "num_good_steps", "num_bad_steps")


def _array(value: Any) -> Any:
    """The array itself, out of a Tensor or the variable in which Flax keeps optimizer state."""
    return jax.tree.leaves(value)[0]


@jax.tree_util.register_pytree_with_keys_class
class GradScaler:
    """The scale that keeps float16 gradients from underflowing, and the rule that adjusts it.

    A scaler is immutable: ``step`` and ``update`` return the next one. It is a pytree of
    ``loss_scaling``, ``num_good_steps`` and ``num_bad_steps``, to pass through ``jit`` and ``scan``
    and to save with the optimizer's state.
    """

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 2.0**16,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        with blaming("GradScaler"):
            require_choice(enable, "enable", True, False)
            self.enable = enable
            self.schedule: dict[str, Any] = dict(
                incr_every_n_steps=as_int(incr_every_n_steps, "incr_every_n_steps"),
                decr_every_n_nan_or_inf=as_int(decr_every_n_nan_or_inf, "decr_every_n_nan_or_inf"),
                incr_ratio=float(incr_ratio),
                decr_ratio=float(decr_ratio),
                stop_update=not (enable and use_dynamic_loss_scaling),
            )
            """The options of ``update_loss_scaling``."""
            amp.check_schedule(Arguments(**self.schedule))
            fits = math.ldexp(1, -126) <= init_loss_scaling <= float(jnp.finfo(dtypes.float32).max)
            require(fits, "init_loss_scaling", "be positive and finite", init_loss_scaling)
        self.loss_scaling = jnp.asarray(init_loss_scaling if enable else 1, dtypes.float32)
        self.num_good_steps = jnp.zeros((), dtypes.int32)
        self.num_bad_steps = jnp.zeros((), dtypes.int32)

    def scale(self, loss: Any) -> Any:
        """The loss to differentiate."""
        return amp.scale_loss(loss, _array(self.loss_scaling)) if self.enable else loss

    def unscale(
        self, grads: Any, axis_name: AxisName = None, master_grad: bool = False
    ) -> tuple[Any, Any]:
        """The true gradients, and whether any overflowed. See ``check_finite_and_unscale``."""
        if not self.enable:
            return grads, jnp.zeros((), dtypes.bool_)
        return amp.check_finite_and_unscale(
            grads, _array(self.loss_scaling), axis_name=axis_name, master_grad=master_grad
        )

    def update(self, found_inf: Any) -> "GradScaler":
        """The scaler for the next step."""
        _, *state = amp.update_loss_scaling([], found_inf, *jax.tree.leaves(self), **self.schedule)
        updated = copy.copy(self)
        vars(updated).update(zip(_STATE, map(_array, state), strict=True))
        return updated

    def step(
        self,
        optimizer: Callable[..., Any],
        params: Any,
        grads: Any,
        state: Any,
        *,
        axis_name: AxisName = None,
        **options: Any,
    ) -> tuple[Any, Any, "GradScaler"]:
        """Unscale, run an op of ``jaxops.optimizer`` and update: ``(params, state, scaler)``.

        On overflow the parameters and the state come back exactly as they were.
        """
        rule = "be an op of jaxops.optimizer (for Optax, use amp.with_loss_scaling)"
        require(callable(optimizer), "GradScaler.step: optimizer", rule, type(optimizer).__name__)
        grads, found_inf = self.unscale(grads, axis_name, master_grad=True)
        skip = options.pop("skip_update", None)
        skip = found_inf if skip is None else logic.logical_or(found_inf, skip)
        params, state = optimizer(params, grads, state, skip_update=skip, **options)
        return params, state, self.update(found_inf)

    def tree_flatten_with_keys(self) -> tuple[Any, Any]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in _STATE]
        return children, (self.enable, tuple(self.schedule.items()))

    @classmethod
    def tree_unflatten(cls, options: Any, children: Any) -> "GradScaler":
        scaler = object.__new__(cls)
        scaler.enable, scaler.schedule = options[0], dict(options[1])
        vars(scaler).update(zip(_STATE, children, strict=True))
        return scaler

    def __repr__(self) -> str:
        return f"GradScaler({', '.join(f'{name}={getattr(self, name)}' for name in _STATE)})"


class LossScalingState(NamedTuple):
    """The state of ``with_loss_scaling``."""

    scaler: GradScaler
    inner_state: Any


@publish("amp.with_loss_scaling")
def with_loss_scaling(
    inner: Any, scaler: GradScaler | None = None, axis_name: AxisName = None
) -> Any:
    """An Optax transformation that unscales gradients for ``inner``, and skips those that overflow.

    Differentiate ``state.scaler.scale(loss)``. A skipped step gives updates of zero and leaves
    ``state.inner_state`` as it was, so a schedule does not advance.

    >>> import optax
    >>> sgd = jaxops.amp.with_loss_scaling(optax.sgd(0.5))
    >>> state = sgd.init(jnp.ones(()))
    >>> sgd.update(jax.grad(state.scaler.scale)(1.0), state)[0].tolist()
    -0.5
    """
    with needing("optax", "with_loss_scaling"):
        import optax  # type: ignore[import-untyped, import-not-found, unused-ignore]
    is_optax = isinstance(inner, optax.GradientTransformation)
    require(is_optax, "with_loss_scaling: inner", "be an Optax transformation", f"{inner!r:.80}")
    inner = optax.with_extra_args_support(inner)

    def init(params: Any) -> LossScalingState:
        # A copy, since a step may donate the state's arrays.
        first = GradScaler() if scaler is None else jax.tree.map(jnp.copy, scaler)
        return LossScalingState(first, inner.init(params))

    def update(grads: Any, state: LossScalingState, params: Any = None, **extra: Any) -> Any:
        grads, found_inf = state.scaler.unscale(grads, axis_name)
        stepped = inner.update(grads, state.inner_state, params, **extra)
        nothing = jax.tree.map(lambda x: -jnp.zeros_like(x), stepped[0])  # adding +0 changes -0
        updates, kept = amp.unless(_array(found_inf), (nothing, state.inner_state), stepped)
        return updates, LossScalingState(state.scaler.update(found_inf), kept)

    return optax.GradientTransformationExtraArgs(init, update)
