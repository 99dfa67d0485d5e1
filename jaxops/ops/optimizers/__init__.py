"""Optimizers, as pure updates of a pytree of parameters and of the optimizer's state."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxops.core import ArrayTree, Scalar, publish
from jaxops.core.checks import require
from jaxops.core.definition import Arguments
from jaxops.ops.amp import require_within
from jaxops.ops.optimizers import rules
from jaxops.ops.optimizers.clipping import optimizer_op
from jaxops.ops.optimizers.rules import regularised
from jaxops.ops.optimizers.trees import Step, leaf_name, per_leaf, update


def check_hyperparameters(a: Arguments) -> None:
    require_within(a, 0, beta1=1, beta2=1, epsilon=None, rho=None, initial_accumulator_value=None)


_update_op: Any = functools.partial(optimizer_op, check=check_hyperparameters, differentiable=False)


@publish("optimizer.init")
def init(optimizer: Callable[..., Step], params: Any, **options: Any) -> dict[str, Any]:
    """An optimizer's first state: a dict of its accumulators, each shaped like ``params``.

    Pass the options that the steps will get. A step given ``state=None`` starts from this too.

    >>> sorted(jaxops.optimizer.init(jaxops.optimizer.momentum, {"w": jnp.ones(2)}))
    ['velocity']
    """
    require(callable(optimizer), "init: optimizer", "be an op such as adam", repr(optimizer))
    return optimizer(params, None, None, **{"learning_rate": 0.0, **options}).state


def _moments(amsgrad: bool) -> dict[str, float]:
    return dict.fromkeys(["moment1", "moment2", *["moment2_max"] * amsgrad], 0.0)


def _decay_where(applies: Callable[[Any, Array], Any], decay: Any, params: Any) -> Any:
    return jax.tree.map_with_path(
        lambda path, p, rate: rate if applies(path, p) else 0.0,
        params,
        per_leaf(decay, "weight_decay", params),
    )


@_update_op
def sgd(
    params: ArrayTree,
    grads: ArrayTree | None,
    state: ArrayTree | None = None,
    learning_rate: ArrayTree = 0.001,
    weight_decay: ArrayTree | None = None,
    grad_clip: ArrayTree | None = None,
    multi_precision: bool = False,
    skip_update: Array | None = None,
) -> Step:
    """Gradient descent: ``param - learning_rate * grad``. Returns ``(params, state)``.

    These hold for every optimizer. ``grads`` is shaped like ``params``, with ``None`` for a
    parameter to leave alone. ``learning_rate`` and the decay are each one number, or a pytree with
    one for each branch of ``params``. ``grad_clip`` acts first, and then ``weight_decay * param``
    is added to the gradient. ``multi_precision`` keeps a float32 master copy of each half-precision
    parameter in the state. When ``skip_update`` is true, nothing changes.

    >>> step = jaxops.optimizer.sgd({"w": 1.0}, {"w": 2.0}, None, 0.1)
    >>> round(float(step.params["w"]), 4)
    0.8
    """
    numbers = dict(learning_rate=learning_rate, weight_decay=weight_decay)
    return update(
        regularised(rules.sgd), params, grads, state, numbers, {},
        grad_clip=grad_clip, multi_precision=multi_precision, skip_update=skip_update,
    )  # fmt: skip


@_update_op
def momentum(
    params: ArrayTree,
    grads: ArrayTree | None,
    state: ArrayTree | None = None,
    learning_rate: ArrayTree = 0.001,
    momentum: Scalar = 0.9,
    use_nesterov: bool = False,
    weight_decay: ArrayTree | None = None,
    grad_clip: ArrayTree | None = None,
    multi_precision: bool = False,
    rescale_grad: Scalar = 1.0,
    skip_update: Array | None = None,
) -> Step:
    """Descent along ``velocity = momentum * velocity + rescale_grad * grad``. See ``sgd``.

    >>> step = jaxops.optimizer.momentum({"w": 1.0}, {"w": 2.0}, None, 0.1, use_nesterov=True)
    >>> round(float(step.params["w"]), 4)
    0.62
    """
    rule = regularised(functools.partial(rules.momentum, nesterov=use_nesterov))
    numbers = dict(learning_rate=learning_rate, weight_decay=weight_decay, momentum=momentum)
    return update(
        rule, params, grads, state, numbers | {"rescale_grad": rescale_grad}, {"velocity": 0.0},
        grad_clip=grad_clip, multi_precision=multi_precision, skip_update=skip_update,
    )  # fmt: skip


@_update_op
def adam(
    params: ArrayTree,
    grads: ArrayTree | None,
    state: ArrayTree | None = None,
    learning_rate: ArrayTree = 0.001,
    beta1: Scalar = 0.9,
    beta2: Scalar = 0.999,
    epsilon: Scalar = 1e-8,
    weight_decay: ArrayTree | None = None,
    grad_clip: ArrayTree | None = None,
    multi_precision: bool = False,
    amsgrad: bool = False,
    skip_update: Array | None = None,
) -> Step:
    """Adam: the mean gradient over the root of its mean square, both unbiased. See ``sgd``.

    With ``amsgrad`` it divides by the largest mean square so far.

    >>> step = jaxops.optimizer.adam({"w": 1.0}, {"w": 2.0}, None, 0.1)
    >>> round(float(step.params["w"]), 4)
    0.9
    """
    numbers = dict(learning_rate=learning_rate, weight_decay=weight_decay, epsilon=epsilon)
    return update(
        regularised(rules.adam), params, grads, state, numbers, _moments(amsgrad),
        betas={"beta1": beta1, "beta2": beta2},
        grad_clip=grad_clip, multi_precision=multi_precision, skip_update=skip_update,
    )  # fmt: skip


@_update_op
def adamw(
    params: ArrayTree,
    grads: ArrayTree | None,
    state: ArrayTree | None = None,
    learning_rate: ArrayTree = 0.001,
    beta1: Scalar = 0.9,
    beta2: Scalar = 0.999,
    epsilon: Scalar = 1e-8,
    weight_decay: ArrayTree | None = 0.01,
    lr_ratio: Callable[[Any], float] | None = None,
    apply_decay_param_fun: Callable[[str], bool] | None = None,
    grad_clip: ArrayTree | None = None,
    multi_precision: bool = False,
    amsgrad: bool = False,
    skip_update: Array | None = None,
) -> Step:
    """``adam`` that shrinks each parameter by ``learning_rate * weight_decay`` instead.

    ``lr_ratio`` gets a parameter and gives a factor for its learning rate.
    ``apply_decay_param_fun`` gets its path, such as ``"blocks.0.bias"``, and says if it decays.

    >>> step = jaxops.optimizer.adamw({"w": 1.0}, {"w": 2.0}, None, 0.1)
    >>> round(float(step.params["w"]), 4)
    0.899
    """
    if (applies := apply_decay_param_fun) is not None:
        weight_decay = _decay_where(lambda path, _: applies(leaf_name(path)), weight_decay, params)
    ratios = 1.0 if lr_ratio is None else jax.tree.map(lr_ratio, params)
    numbers = dict(learning_rate=learning_rate, weight_decay=weight_decay, epsilon=epsilon)
    return update(
        rules.adamw, params, grads, state, numbers | {"lr_ratio": ratios}, _moments(amsgrad),
        betas={"beta1": beta1, "beta2": beta2},
        grad_clip=grad_clip, multi_precision=multi_precision, skip_update=skip_update,
    )  # fmt: skip


@_update_op
def lamb(
    params: ArrayTree,
    grads: ArrayTree | None,
    state: ArrayTree | None = None,
    learning_rate: ArrayTree = 0.001,
    lamb_weight_decay: ArrayTree | None = 0.01,
    beta1: Scalar = 0.9,
    beta2: Scalar = 0.999,
    epsilon: Scalar = 1e-6,
    grad_clip: ArrayTree | None = None,
    multi_precision: bool = False,
    exclude_from_weight_decay_fn: Callable[[Any], bool] | None = None,
    always_adapt: bool = False,
    skip_update: Array | None = None,
) -> Step:
    """``adamw`` whose step for each parameter has ``learning_rate`` times that parameter's norm.

    As in Paddle, a parameter without decay takes Adam's plain step, unless ``always_adapt``.
    ``exclude_from_weight_decay_fn`` gets a parameter, and may look at its shape.

    >>> step = jaxops.optimizer.lamb({"w": 1.0}, {"w": 2.0}, None, 0.25)
    >>> round(float(step.params["w"]), 4)
    0.75
    """
    decay = lamb_weight_decay
    if (excludes := exclude_from_weight_decay_fn) is not None:
        decay = _decay_where(lambda _, p: not excludes(p), decay, params)
    rule = functools.partial(rules.lamb, always_adapt=always_adapt)
    numbers = dict(learning_rate=learning_rate, lamb_weight_decay=decay, epsilon=epsilon)
    return update(
        rule, params, grads, state, numbers, _moments(amsgrad=False),
        betas={"beta1": beta1, "beta2": beta2},
        grad_clip=grad_clip, multi_precision=multi_precision, skip_update=skip_update,
    )  # fmt: skip


@_update_op
def adagrad(
    params: ArrayTree,
    grads: ArrayTree | None,
    state: ArrayTree | None,
    learning_rate: ArrayTree,
    epsilon: Scalar = 1e-6,
    weight_decay: ArrayTree | None = None,
    grad_clip: ArrayTree | None = None,
    multi_precision: bool = False,
    initial_accumulator_value: Scalar = 0.0,
    skip_update: Array | None = None,
) -> Step:
    """Descent along the gradient over the root of the sum of its past squares. See ``sgd``.

    >>> step = jaxops.optimizer.adagrad({"w": 1.0}, {"w": 2.0}, None, 0.1)
    >>> round(float(step.params["w"]), 4)
    0.9
    """
    numbers = dict(learning_rate=learning_rate, weight_decay=weight_decay, epsilon=epsilon)
    slots = {"moment": initial_accumulator_value}
    return update(
        regularised(rules.adagrad), params, grads, state, numbers, slots,
        grad_clip=grad_clip, multi_precision=multi_precision, skip_update=skip_update,
    )  # fmt: skip


@_update_op
def rmsprop(
    params: ArrayTree,
    grads: ArrayTree | None,
    state: ArrayTree | None,
    learning_rate: ArrayTree,
    rho: Scalar = 0.95,
    epsilon: Scalar = 1e-6,
    momentum: Scalar = 0.0,
    centered: bool = False,
    weight_decay: ArrayTree | None = None,
    grad_clip: ArrayTree | None = None,
    multi_precision: bool = False,
    skip_update: Array | None = None,
) -> Step:
    """Descent along ``grad / sqrt(mean_square + epsilon)``, with momentum. See ``sgd``.

    With ``centered``, the gradient's variance takes the place of its mean square.

    >>> step = jaxops.optimizer.rmsprop({"w": 1.0}, {"w": 2.0}, None, 0.1, rho=0.75)
    >>> round(float(step.params["w"]), 4)
    0.8
    """
    numbers = dict(learning_rate=learning_rate, weight_decay=weight_decay, epsilon=epsilon)
    numbers |= dict(rho=rho, momentum=momentum)
    slots = dict.fromkeys(["mean_square", "momentum", *["mean_grad"] * centered], 0.0)
    return update(
        regularised(rules.rmsprop), params, grads, state, numbers, slots,
        grad_clip=grad_clip, multi_precision=multi_precision, skip_update=skip_update,
    )  # fmt: skip
