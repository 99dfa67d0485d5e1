"""The op types of optimizers, clipping and loss scaling."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from jax import Array

from jaxops.core import ArrayTree, Scalar
from jaxops.core.checks import require, require_choice
from jaxops.core.definition import Arguments
from jaxops.ops import amp, optimizers
from jaxops.ops.optimizers import clipping
from jaxops.ops.optimizers.trees import MASTER
from jaxops.static.op_types.slots import OpType, arguments_from, only_value
from jaxops.static.operation import internal_op

_KEPT_WITH = {MASTER: "multi_precision", "moment2_max": "amsgrad", "mean_grad": "centered"}
"""State that an optimizer has only with a switch. Without it, the slot passes through."""


def _is_used(name: str, switches: tuple[str, ...]) -> bool:
    return name not in _KEPT_WITH or _KEPT_WITH[name] in switches


@internal_op(
    "optimizer.slots",
    differentiable=False,
    check=lambda a: optimizers.check_hyperparameters(Arguments(**a.numbers)),
)
def step(
    numbers: ArrayTree, state: ArrayTree, kind: str, switches: tuple[str, ...]
) -> dict[str, Array]:
    """An optimizer on one parameter. Its ``state`` has the parameter too, as has the result."""
    require_choice(kind, "kind", *_OPTIMIZERS)
    options = {**numbers, **dict.fromkeys(switches, True)}
    keeps_powers = options.pop("use_global_beta_pow", False)
    options["learning_rate"] *= options.pop("lr_ratio", 1)
    used = {name: x for name, x in state.items() if _is_used(name, switches)}
    optimizer = getattr(optimizers, kind)
    param, new = optimizer(used.pop("param"), options.pop("grad"), used, **options)
    new = {name: x for name, x in new.items() if not (keeps_powers and name.endswith("_pow"))}
    return {**state, **new, "param": param}


@dataclass(frozen=True)
class _OptimizerType(OpType):
    """The state in the slot ``X`` comes back in the slot ``XOut``."""

    kind: str = ""

    def run(
        self, inputs: Mapping[str, list[Any]], arguments: dict[str, Any]
    ) -> dict[str, list[Any]]:
        switches = tuple(name for name, value in arguments.items() if value is True)
        numbers = {name: value for name, value in arguments.items() if type(value) is not bool}
        state: dict[str, Any] = {}
        for slot, name in self.inputs.items():
            is_state = f"{slot}Out" in self.outputs
            if inputs.get(slot):
                (state if is_state else numbers)[name] = only_value(slot, inputs[slot])
            else:
                is_needed = _is_used(name, switches) if is_state else slot in _EVERY_STEP
                require(not is_needed, f"input slot {slot}", "be given", "nothing")
        new = self.function(numbers, state, self.kind, switches)
        return {f"{slot}Out": [new[name]] for slot, name in self.inputs.items() if name in new}


def _sgd(multi_precision: bool = False) -> dict[str, Any]:
    return dict(multi_precision=bool(multi_precision))


def _momentum(
    mu: float,
    use_nesterov: bool = False,
    regularization_method: str = "",
    regularization_coeff: float = 0.0,
    multi_precision: bool = False,
    rescale_grad: float = 1.0,
) -> dict[str, Any]:
    require_choice(regularization_method, "regularization_method", "", "l2_decay")
    decay = regularization_coeff if regularization_method else 0.0
    numbers = dict(momentum=mu, weight_decay=decay, rescale_grad=rescale_grad)
    return _sgd(multi_precision) | numbers | {"use_nesterov": bool(use_nesterov)}


def _adam(
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    lazy_mode: bool = False,  # this and the next concern only sparse gradients
    min_row_size_to_use_multithread: int = 1000,
    multi_precision: bool = False,
    use_global_beta_pow: bool = False,
    amsgrad: bool = False,
) -> dict[str, Any]:
    switches = dict(amsgrad=bool(amsgrad), use_global_beta_pow=bool(use_global_beta_pow))
    return _sgd(multi_precision) | switches | dict(beta1=beta1, beta2=beta2, epsilon=epsilon)


def _adamw(
    lr_ratio: float = 1.0, coeff: float = 0.01, with_decay: bool = False, **attrs: Any
) -> dict[str, Any]:
    decay = dict(lr_ratio=lr_ratio, weight_decay=coeff if with_decay else 0.0)
    return arguments_from(_adam, attrs) | decay


def _lamb(
    weight_decay: float = 0.01,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    always_adapt: bool = False,
    multi_precision: bool = False,
) -> dict[str, Any]:
    numbers = dict(lamb_weight_decay=weight_decay, beta1=beta1, beta2=beta2, epsilon=epsilon)
    return _sgd(multi_precision) | numbers | {"always_adapt": bool(always_adapt)}


def _adagrad(epsilon: float = 1e-6, multi_precision: bool = False) -> dict[str, Any]:
    return _sgd(multi_precision) | {"epsilon": epsilon}


def _rmsprop(
    epsilon: float = 1e-10,
    decay: float = 0.9,
    momentum: float = 0.0,
    centered: bool = False,
    multi_precision: bool = False,
) -> dict[str, Any]:
    numbers = dict(epsilon=epsilon, rho=decay, momentum=momentum)
    return _sgd(multi_precision) | numbers | {"centered": bool(centered)}


_EVERY_STEP = {"Grad": "grad", "LearningRate": "learning_rate"}
_OPTIONAL = {"SkipUpdate": "skip_update"}
_AS_TENSORS = {"Beta1Tensor": "beta1", "Beta2Tensor": "beta2", "EpsilonTensor": "epsilon"}
_MOMENTS = dict(Moment1="moment1", Moment2="moment2", Beta1Pow="beta1_pow", Beta2Pow="beta2_pow")
_OPTIMIZERS: dict[str, tuple[Callable[..., dict[str, Any]], dict[str, str]]] = {
    "sgd": (_sgd, {}),
    "momentum": (_momentum, {"Velocity": "velocity"}),
    "adam": (_adam, _MOMENTS | {"Moment2Max": "moment2_max"}),
    "adamw": (_adamw, _MOMENTS | {"Moment2Max": "moment2_max"}),
    "lamb": (_lamb, _MOMENTS),
    "adagrad": (_adagrad, {"Moment": "moment"}),
    "rmsprop": (_rmsprop, dict(Moment="momentum", MeanSquare="mean_square", MeanGrad="mean_grad")),
}
"""Each optimizer's attributes, and the entry of its state that each slot holds."""


def _optimizer_type(kind: str) -> OpType:
    arguments, accumulators = _OPTIMIZERS[kind]
    state = {"Param": "param", **accumulators, "MasterParam": MASTER}
    inputs = state | _EVERY_STEP | _OPTIONAL | (_AS_TENSORS if kind.startswith("adam") else {})
    return _OptimizerType(step, inputs, tuple(f"{slot}Out" for slot in state), arguments, kind=kind)


@internal_op("amp.slots", differentiable=False)
def check_finite_and_unscale(xs: ArrayTree, scale: Scalar) -> tuple[ArrayTree, Array]:
    """The op type's flag has shape [1]."""
    outs, found = amp.check_finite_and_unscale(xs, scale)
    return outs, found.reshape(1)


@internal_op(
    "optimizer.slots", differentiable=False, check=lambda a: amp.require_within(a, 0, max_norm=None)
)
def clip_by_norm(x: Array, max_norm: Scalar) -> Array:
    """The op type takes one array, and has no gradient in Paddle."""
    return clipping.clip_by_norm(x, max_norm)


TRAINING_TYPES = {
    **{kind: _optimizer_type(kind) for kind in _OPTIMIZERS},
    "clip_by_norm": OpType(clip_by_norm),
    "check_finite_and_unscale": OpType(
        check_finite_and_unscale, {"X": "xs", "Scale": "scale"}, ("Out", "FoundInfinite")
    ),
    "update_loss_scaling": OpType(
        amp.update_loss_scaling,
        {
            "X": "x",
            "FoundInfinite": "found_inf",
            "PrevLossScaling": "prev_loss_scaling",
            "InGoodSteps": "num_good_steps",
            "InBadSteps": "num_bad_steps",
            "StopUpdate": "stop_update",
        },
        ("Out", "LossScaling", "OutGoodSteps", "OutBadSteps"),
    ),
}
