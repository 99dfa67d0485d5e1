"""Applying an update rule to each leaf of a pytree: state, master weights and skipped steps."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxops import dtypes
from jaxops.core.checks import as_scalar, require, require_float, require_shape
from jaxops.core.promotion import result_dtype, widen
from jaxops.errors import ArgumentTypeError, JaxopsError
from jaxops.ops.amp import as_flag, unless
from jaxops.ops.optimizers.clipping import require_clip

Rule: TypeAlias = Callable[..., Array]
"""``rule(param, grad, slots, **numbers)`` gives the new parameter, and updates ``slots``."""

MASTER = "master_weight"


class Slots(dict[str, Array]):
    """One parameter's accumulators."""

    skip: Array | None = None

    def put(self, name: str, value: Array) -> Array:
        """Store a new value, unless the step is skipped, and return what the slot now holds.

        A rule goes on from that, so that XLA can overwrite the old value instead of copying it.
        """
        self[name] = value if self.skip is None else jnp.where(self.skip, self[name], value)
        return self[name]


class Step(NamedTuple):
    """What every optimizer returns."""

    params: Any
    state: dict[str, Any]


def leaf_name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def per_leaf(value: Any, argument: str, params: Any) -> Any:
    """One number for each parameter, from one for all or one for each branch of ``params``."""
    try:
        return jax.tree.broadcast(0.0 if value is None else value, params)
    except ValueError as error:
        raise JaxopsError(f"{argument} must be a number or match params: {error}") from None


def _aligned(tree: Any, argument: str, params: Any) -> list[Any]:
    """What ``tree`` has in the place of each parameter, which may be ``None``."""
    structure: Any = jax.tree.structure(params)
    try:
        found: list[Any] = (
            [None] * structure.num_leaves if tree is None else structure.flatten_up_to(tree)
        )
    except ValueError as error:
        raise JaxopsError(f"{argument} must have the structure of params: {error}") from None
    if strays := [x for x in found if not isinstance(x, Array | None)]:
        raise ArgumentTypeError(
            f"{argument} must have the structure of params, received {type(strays[0]).__name__} "
            "in the place of an array"
        )
    return found


def _initial_state(
    params: Any, slots: Mapping[str, Any], betas: Mapping[str, Any], multi_precision: bool
) -> dict[str, Any]:
    def filled(name: str, p: Array) -> Array | None:
        if not dtypes.is_float(p.dtype):
            return None
        wide = dtypes.accumulator(result_dtype(p))
        return jnp.zeros_like(p, wide) + as_scalar(slots[name], f"the first {name}", wide)

    def master(p: Array) -> Array | None:
        return None if dtypes.accumulator(p.dtype) == p.dtype else widen(p, p.dtype)

    state = {name: jax.tree.map(lambda p, name=name: filled(name, p), params) for name in slots}
    floats = [p for p in jax.tree.leaves(params) if dtypes.is_float(p.dtype)]
    widest = jnp.result_type(dtypes.float32, *map(result_dtype, floats))
    state |= {f"{name}_pow": jnp.ones((), widest) for name in betas}
    return state | ({MASTER: jax.tree.map(master, params)} if multi_precision else {})


def _power_in_use(power: Array, name: str, beta: Any) -> Array:
    """Paddle starts ``beta1_pow`` at ``beta1``. Ours starts at 1, so it needs no ``beta1`` yet."""
    used = as_scalar(power, f"{name}_pow", dtypes.accumulator(power.dtype))
    return jnp.where(used == 1, as_scalar(beta, name, used.dtype), used)


def update(
    rule: Rule,
    params: Any,
    grads: Any,
    state: Any,
    numbers: Mapping[str, Any],
    slots: Mapping[str, Any],
    *,
    betas: Mapping[str, Any] | None = None,
    grad_clip: Any,
    multi_precision: bool,
    skip_update: Any,
) -> Step:
    """One step.

    ``numbers`` are the rule's hyperparameters and ``slots`` the first value of each accumulator.
    The rule also gets each of ``betas``, and its running power as ``beta_pow``.
    """
    betas = betas or {}
    state = _initial_state(params, slots, betas, multi_precision) if state is None else state
    names = [*slots, *[MASTER] * multi_precision]
    expected = sorted([*names, *(f"{name}_pow" for name in betas)])
    given = sorted(state) if isinstance(state, dict) else type(state).__name__
    require(given == expected, "state", f"hold {expected} (give init the same options)", given)
    require_clip(grad_clip)
    if grads is None:
        return Step(params, state)
    grads = grads if grad_clip is None else grad_clip(grads)
    skip = None if skip_update is None else as_flag(skip_update, "skip_update")
    powers = {f"{n}_pow": _power_in_use(state[f"{n}_pow"], n, beta) for n, beta in betas.items()}
    numbers = {
        name: jax.tree.leaves(per_leaf(value, name, params))
        for name, value in {**numbers, **betas, **powers}.items()
    }
    entries, structure = jax.tree.flatten_with_path(params)
    leaves = [p for _, p in entries]
    columns = {name: _aligned(state[name], f"state[{name!r}]", params) for name in names}
    for i, grad in enumerate(_aligned(grads, "grads", params)):
        if grad is not None:
            own = {name: columns[name][i] for name in names}
            rates = {name: values[i] for name, values in numbers.items()}
            place = jax.tree_util.keystr(entries[i][0])
            leaves[i], own = _update_leaf(rule, leaves[i], grad, own, rates, skip, place)
            for name in names:
                columns[name][i] = own[name]
    new_state = {name: jax.tree.unflatten(structure, column) for name, column in columns.items()}
    for name, beta in betas.items():
        old, power = state[f"{name}_pow"], powers[f"{name}_pow"]
        power = (power * as_scalar(beta, name, power.dtype)).astype(old.dtype).reshape(old.shape)
        new_state[f"{name}_pow"] = power if skip is None else unless(skip, old, power)
    return Step(jax.tree.unflatten(structure, leaves), new_state)


def _update_leaf(
    rule: Rule,
    param: Array,
    grad: Array,
    own: dict[str, Any],
    numbers: dict[str, Any],
    skip: Array | None,
    place: str,
) -> tuple[Array, dict[str, Any]]:
    """The rule runs in float32 at least, and each result is rounded once to its own dtype."""
    require_float(**{f"params{place}": param, f"grads{place}": grad})
    require_shape(grad, f"grads{place}", param.shape, "that of its parameter")
    dtype = result_dtype(param)
    wide = dtypes.accumulator(dtype)
    for name, x in own.items():
        is_needed = name != MASTER or wide != dtype
        require(x is not None or not is_needed, f"state[{name!r}]{place}", "be an array", None)
        require_shape(x, f"state[{name!r}]{place}", param.shape, "that of its parameter")
    slots = Slots({name: x.astype(wide) for name, x in own.items() if x is not None})
    slots.skip, start = skip, slots.setdefault(MASTER, param.astype(wide))
    scalars = {name: as_scalar(value, name, wide) for name, value in numbers.items()}
    result = slots.put(MASTER, rule(start, grad.astype(wide), slots, **scalars)).astype(dtype)
    kept = {name: None if x is None else slots[name].astype(x.dtype) for name, x in own.items()}
    return (result if skip is None else jnp.where(skip, param, result)), kept
