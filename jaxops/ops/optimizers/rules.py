"""Each optimizer's update of one parameter. A rule puts its new accumulators into ``slots``."""

import jax.numpy as jnp
from jax import Array

from jaxops.ops.optimizers.clipping import norm_of
from jaxops.ops.optimizers.trees import Rule, Slots


def regularised(rule: Rule) -> Rule:
    """The rule with ``weight_decay * param`` added to the gradient, as ``L2Decay`` does."""

    def decayed(
        param: Array, grad: Array, slots: Slots, weight_decay: Array, **rest: Array
    ) -> Array:
        scaled = grad * rest.pop("rescale_grad", 1)
        return rule(param, scaled + _times(weight_decay, param), slots, **rest)

    return decayed


def _times(decay: Array, param: Array) -> Array:
    """No decay leaves an infinite parameter, such as a masked logit's bias, as it is."""
    return jnp.where(decay == 0, 0, decay * param)


def sgd(param: Array, grad: Array, slots: Slots, learning_rate: Array) -> Array:
    return param - learning_rate * grad


def momentum(
    param: Array, grad: Array, slots: Slots, learning_rate: Array, momentum: Array, nesterov: bool
) -> Array:
    velocity = slots.put("velocity", momentum * slots["velocity"] + grad)
    return param - learning_rate * (grad + momentum * velocity if nesterov else velocity)


def _adam_direction(
    grad: Array,
    slots: Slots,
    beta1: Array,
    beta2: Array,
    epsilon: Array,
    beta1_pow: Array,
    beta2_pow: Array,
) -> Array:
    first = slots.put("moment1", beta1 * slots["moment1"] + (1 - beta1) * grad)
    second = slots.put("moment2", beta2 * slots["moment2"] + (1 - beta2) * grad * grad)
    if "moment2_max" in slots:
        second = slots.put("moment2_max", jnp.maximum(slots["moment2_max"], second))
    correction = jnp.sqrt(1 - beta2_pow)
    return correction / (1 - beta1_pow) * first / (jnp.sqrt(second) + epsilon * correction)


def adam(param: Array, grad: Array, slots: Slots, learning_rate: Array, **rest: Array) -> Array:
    return param - learning_rate * _adam_direction(grad, slots, **rest)


def adamw(
    param: Array,
    grad: Array,
    slots: Slots,
    learning_rate: Array,
    weight_decay: Array,
    lr_ratio: Array,
    **rest: Array,
) -> Array:
    direction = _adam_direction(grad, slots, **rest) + _times(weight_decay, param)
    return param - learning_rate * lr_ratio * direction


def lamb(
    param: Array,
    grad: Array,
    slots: Slots,
    learning_rate: Array,
    lamb_weight_decay: Array,
    always_adapt: bool,
    **rest: Array,
) -> Array:
    direction = _adam_direction(grad, slots, **rest) + _times(lamb_weight_decay, param)
    size, length = norm_of([param]), norm_of([direction])
    adapts = (always_adapt | (lamb_weight_decay > 0)) & (size > 0) & (length > 0)
    trust = jnp.where(adapts, size, 1) / jnp.where(adapts, length, 1)
    return param - learning_rate * trust * direction


def adagrad(param: Array, grad: Array, slots: Slots, learning_rate: Array, epsilon: Array) -> Array:
    total = slots.put("moment", slots["moment"] + grad * grad)
    return param - learning_rate * grad / (jnp.sqrt(total) + epsilon)


def rmsprop(
    param: Array,
    grad: Array,
    slots: Slots,
    learning_rate: Array,
    rho: Array,
    epsilon: Array,
    momentum: Array,
) -> Array:
    spread = slots.put("mean_square", rho * slots["mean_square"] + (1 - rho) * grad * grad)
    if "mean_grad" in slots:
        mean = slots.put("mean_grad", rho * slots["mean_grad"] + (1 - rho) * grad)
        spread = jnp.maximum(spread - mean * mean, 0)  # a steady gradient rounds it below 0
    # XLA would turn a division by a root into rsqrt, which is several times slower on CPU.
    step = learning_rate * grad * jnp.sqrt(1 / (spread + epsilon))
    velocity = slots.put("momentum", momentum * slots["momentum"] + step)
    return param - velocity
