"""The op types of a forward pass whose names or slots are not those of our op."""

from typing import Any

from jaxops.core.checks import require
from jaxops.ops import arithmetic, conv, creation, lookup, manipulation, norm, products, reduction
from jaxops.ops import random as random_ops
from jaxops.static.op_types.slots import OpType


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
FORWARD_TYPES = {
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
