"""Arithmetic, logic and activations."""

from typing import Any

import numpy as np

from jaxops.core.checks import require
from jaxops.importers.graph import Node
from jaxops.importers.rules.table import (
    Call,
    Input,
    call,
    direct,
    is_integer,
    is_number,
    number,
    result,
    rule,
)

direct("abs acos acosh angle asin asinh atan atanh ceil conj cos cosh digamma erf erfinv exp expm1")
direct("floor i0 i0e i1 i1e imag isfinite isinf isnan lgamma log log10 log1p log2 polygamma real")
direct("reciprocal round rsqrt sign sin sinh sqrt square stanh tan tanh trunc")
direct("add subtract multiply floor_divide remainder maximum minimum fmax fmin add_n lerp")
direct("atan2 complex copysign gammaincc heaviside nextafter where masked_fill")
direct("equal not_equal less_than less_equal greater_than greater_equal equal_all allclose isclose")
direct("logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor")
direct("bitwise_not bitwise_left_shift bitwise_right_shift")
direct("celu elu gelu hardshrink hardsigmoid hardswish leaky_relu maxout relu relu6 selu sigmoid")
direct("silu softplus softshrink softsign swiglu thresholded_relu softmax log_softmax")
direct("elementwise_pow", "pow")
direct("gammaln", "lgamma")
direct("hardtanh", t_min="min", t_max="max")
direct("increment", "incremented")
direct("logsigmoid", "log_sigmoid")
direct("rint", "round")
direct("swish", "silu")
direct("tanh_shrink", "tanhshrink")


@rule("scale")
def scale(x: Input, factor: Input, *, bias: float = 0.0, bias_after_scale: bool = True) -> Any:
    factor = number(factor)
    if is_number(factor) and factor == 1 and bias == 0:  # Paddle ends many models with this
        return x
    return call("scale", x, factor, bias, bias_after_scale)


@rule("divide")
def divide(x: Input, y: Input, *, node: Node) -> Call:
    return call("divide", x, y, rounding_mode="trunc" if is_integer(result(node)) else None)


@rule("trunc_divide")
def trunc_divide(x: Input, y: Input) -> Call:
    return call("divide", x, y, rounding_mode="trunc")


@rule("pow")
def power(x: Input, *, y: float) -> Call:
    return call("pow", x, int(y) if is_integer(x) else y)


def _whole_bound(bound: float, dtype: Any) -> int | None:
    """Paddle fills in a missing bound with a float32 near the end of the dtype's range."""
    end = 2**63 if dtype == np.int64 else 2**31
    return int(bound) if abs(bound) < end * (1 - 2**-24) else None


@rule("clip")
def clip(x: Input, low: Input, high: Input) -> Call:
    bounds = [number(low), number(high)]
    if is_integer(x):
        bounds = [_whole_bound(bound, x.dtype) if is_number(bound) else bound for bound in bounds]
    return call("clip", x, *bounds)


@rule("logit")
def logit(x: Input, *, eps: float = 1e-6) -> Call:
    return call("logit", x, eps or None)


@rule("mish")
def mish(x: Input, **attributes: float) -> Call:
    threshold = attributes.pop("lambda", 20)  # beyond 20 it changes no float64 digit that counts
    require(threshold >= 20 and not attributes, "lambda", "be 20 or more", attributes or threshold)
    return call("mish", x)


@rule("prelu")
def prelu(x: Input, slope: Input, *, data_format: str = "NCHW", mode: str = "all") -> Call:
    if mode == "element":
        is_positive = call("greater_than", x, 0).shaped_like(np.zeros([0] * x.ndim, bool))
        return call("where", is_positive, x, call("multiply", x, slope))
    if slope.ndim > 1:
        slope = call("flatten", slope).shaped_like(np.zeros(0, slope.dtype))
    return call("prelu", x, slope, data_format)


@rule("rrelu")
def rrelu(x: Input, *, lower: float, upper: float, is_test: bool = False) -> Call:
    return call("rrelu", x, lower, upper, training=not is_test)
