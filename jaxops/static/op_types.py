"""Ops by name, with Paddle's slots: what ``append_op``, ``Operator`` and ``OpTest`` call.

Any registered op works under its own name, with its array parameters as input slots (``X``, ``Y``)
and ``Out`` as its output. The table lists Paddle's op types whose names or slots are different.
"""

import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from jax import Array

from jaxops import dtypes
from jaxops.core import ArrayTree, Scalar, registry
from jaxops.core.checks import require
from jaxops.core.definition import Op
from jaxops.core.dispatch import entry_point
from jaxops.errors import JaxopsError
from jaxops.ops import (
    amp,
    arithmetic,
    conv,
    creation,
    lookup,
    manipulation,
    norm,
    products,
    reduction,
)
from jaxops.ops import random as random_ops

HINTS = frozenset({"use_mkldnn", "use_onednn", "use_cudnn", "mkldnn_data_type", "onednn_data_type"})
"""Attributes that only choose among Paddle's kernels."""

# The numbers of VarType.Type in Paddle's framework.proto.
_DTYPE_CODES = {
    0: dtypes.bool_, 1: dtypes.int16, 2: dtypes.int32, 3: dtypes.int64,
    4: dtypes.float16, 5: dtypes.float32, 6: dtypes.float64, 20: dtypes.uint8,
    21: dtypes.int8, 22: dtypes.bfloat16, 23: dtypes.complex64, 24: dtypes.complex128,
}  # fmt: skip


def _as_given(**attrs: Any) -> dict[str, Any]:
    return attrs


@dataclass(frozen=True)
class OpType:
    """How one op type's slots and attributes map onto an op."""

    function: Callable[..., Any]
    inputs: Mapping[str, str] = field(default_factory=lambda: {"X": "x"})
    """The parameter that each input slot fills."""
    outputs: tuple[str, ...] = ("Out",)
    """A slot for each result. A single slot takes them all."""
    arguments: Callable[..., dict[str, Any]] = _as_given
    """Turns attributes into keyword arguments."""
    scratch: tuple[str, ...] = ()
    """Output slots that only Paddle's own backward pass reads. They get no value."""

    @property
    def op(self) -> Op:
        definition: Op = self.function.op  # type: ignore[attr-defined]
        return definition

    def require_slots(self, slots: Iterable[str]) -> None:
        _require_known(slots, "slot", (*self.inputs, *self.outputs, *self.scratch))

    def require_outputs(self, slots: Iterable[str]) -> None:
        _require_known(slots, "output slot", (*self.outputs, *self.scratch))

    def call(
        self, inputs: Mapping[str, list[Any]], attrs: Mapping[str, Any]
    ) -> dict[str, list[Any]]:
        """Run the op in whichever mode its inputs are in, and sort the results into slots."""
        _require_known(inputs, "input slot", self.inputs)
        attrs = {name: value for name, value in attrs.items() if name not in HINTS}
        if type(attrs.get("dtype")) is int:
            attrs["dtype"] = _DTYPE_CODES.get(attrs["dtype"], attrs["dtype"])
        try:
            inspect.signature(self.arguments).bind(**attrs)
        except TypeError as error:
            raise JaxopsError(f"bad attributes {sorted(attrs)}: {error}") from None
        arguments = self.arguments(**attrs)
        for slot, parameter in self.inputs.items():
            values = inputs.get(slot)
            if not values:
                optional = parameter in arguments or parameter in self.op.defaults
                require(optional, f"input slot {slot}", "be given", "nothing")
            elif "tree" in self.op.traits[parameter]:
                arguments[parameter] = values
            else:
                require(len(values) == 1, f"input slot {slot}", "hold one value", len(values))
                arguments[parameter] = values[0]
        result = self.function(**arguments)
        results = zip(self.outputs, result if len(self.outputs) > 1 else [result], strict=True)
        return {slot: as_slot(value) for slot, value in results}


def as_slot(value: Any) -> list[Any]:
    """A slot holds a list of values; one value stands for a list of one."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def pair_up(
    names: Mapping[str, list[Any]], results: Mapping[str, list[Any]]
) -> list[tuple[Any, Any]]:
    """Each output that was asked for, with its result."""
    pairs: list[tuple[Any, Any]] = []
    for slot in names:
        if names[slot] and slot in results:
            count = len(results[slot])
            require(
                len(names[slot]) == count,
                f"output slot {slot}",
                f"hold {count} variable(s)",
                len(names[slot]),
            )
            pairs += zip(names[slot], results[slot], strict=True)
    return pairs


def _require_known(given: Iterable[str], kind: str, known: Iterable[str]) -> None:
    for name in given:
        if name not in known:
            raise JaxopsError(f"there is no {kind} {name!r}; the slots are {list(known)}")


def _batch_norm(
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    fuse_with_relu: bool = False,
) -> dict[str, Any]:
    require(not fuse_with_relu, "fuse_with_relu", "be False (append a relu op)", fuse_with_relu)
    training = (trainable_statistics or not is_test) and not use_global_stats
    layout = "NCHW" if data_layout == "AnyLayout" else data_layout
    return dict(training=training, momentum=momentum, epsilon=epsilon, data_format=layout)


def check_finite_and_unscale(xs: ArrayTree, scale: Scalar) -> tuple[ArrayTree, Array]:
    """The op type's flag has shape [1]."""
    outs, found = amp.check_finite_and_unscale(xs, scale)
    return outs, found.reshape(1)


def _elementwise(axis: int = -1) -> dict[str, Any]:
    require(axis == -1, "axis", "be -1 (broadcast as NumPy does)", axis)
    return {}


def _reduce(dim: Any = (0,), keep_dim: bool = False, reduce_all: bool = False) -> dict[str, Any]:
    return dict(axis=None if reduce_all else dim, keepdim=keep_dim)


def _conv2d(
    strides: Any = 1,
    paddings: Any = 0,
    padding_algorithm: str = "EXPLICIT",
    dilations: Any = 1,
    groups: int = 1,
    data_format: str = "NCHW",
) -> dict[str, Any]:
    padding = paddings if padding_algorithm == "EXPLICIT" else padding_algorithm
    layout = "NCHW" if data_format == "AnyLayout" else data_format
    return dict(
        stride=strides, padding=padding, dilation=dilations, groups=groups, data_format=layout
    )


_X_AND_Y = {"X": "x", "Y": "y"}
_CONV2D = OpType(conv.conv2d, {"Input": "x", "Filter": "weight"}, ("Output",), _conv2d)
_PADDLE_TYPES = {
    "sum": OpType(arithmetic.add_n, {"X": "inputs"}),
    "batch_norm": OpType(
        norm.batch_norm,
        {
            "X": "x",
            "Scale": "weight",
            "Bias": "bias",
            "Mean": "running_mean",
            "Variance": "running_var",
        },
        ("Y", "MeanOut", "VarianceOut", "SavedMean", "SavedVariance"),
        _batch_norm,
        scratch=("ReserveSpace",),
    ),
    "check_finite_and_unscale": OpType(
        entry_point(Op(check_finite_and_unscale, "amp", differentiable=False)),
        {"X": "xs", "Scale": "scale"},
        ("Out", "FoundInfinite"),
    ),
    "gaussian_random": OpType(random_ops.gaussian, {}),
    "uniform_random": OpType(
        random_ops.uniform, {}, arguments=lambda **attrs: {"min": -1.0} | attrs
    ),
    "fill_constant": OpType(
        creation.full,
        {},
        arguments=lambda shape, value=0.0, dtype=None: dict(
            shape=shape, fill_value=value, dtype=dtype
        ),
    ),
    "elementwise_add": OpType(arithmetic.add, _X_AND_Y, arguments=_elementwise),
    "elementwise_sub": OpType(arithmetic.subtract, _X_AND_Y, arguments=_elementwise),
    "elementwise_mul": OpType(arithmetic.multiply, _X_AND_Y, arguments=_elementwise),
    "elementwise_div": OpType(arithmetic.divide, _X_AND_Y, arguments=_elementwise),
    "matmul_v2": OpType(
        products.matmul,
        _X_AND_Y,
        arguments=lambda trans_x=False, trans_y=False: dict(
            transpose_x=trans_x, transpose_y=trans_y
        ),
    ),
    "reduce_sum": OpType(reduction.sum, arguments=_reduce),
    "reduce_mean": OpType(reduction.mean, arguments=_reduce),
    "reduce_max": OpType(reduction.max, arguments=_reduce),
    "reduce_min": OpType(reduction.min, arguments=_reduce),
    "reshape2": OpType(manipulation.reshape, scratch=("XShape",)),
    "transpose2": OpType(
        manipulation.transpose, arguments=lambda axis: {"perm": axis}, scratch=("XShape",)
    ),
    "conv2d": _CONV2D,
    "depthwise_conv2d": _CONV2D,
    "lookup_table_v2": OpType(
        lookup.embedding,
        {"Ids": "x", "W": "weight"},
        arguments=lambda padding_idx=-1: {
            "padding_idx": None if padding_idx == -1 else padding_idx
        },
    ),
}


def op_type(name: str) -> OpType:
    """The op type called ``name``."""
    if name in _PADDLE_TYPES:
        return _PADDLE_TYPES[name]
    function = registry.find(name)
    if function is None:
        known = [*_PADDLE_TYPES, *(path.rpartition(".")[2] for path in registry.OPS)]
        close = difflib.get_close_matches(str(name), known, 1)
        raise JaxopsError(
            f"unknown op type {name!r}" + "".join(f"; did you mean {c!r}?" for c in close)
        )
    op: Op = function.op  # type: ignore[attr-defined]
    slots = {p.title().replace("_", ""): p for p in op.operands if p != op.key}
    return OpType(function, slots)
