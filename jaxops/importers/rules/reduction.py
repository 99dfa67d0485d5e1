"""Reductions, running totals, sorting and counting."""

from typing import Any

from jaxops import dtypes
from jaxops.core.checks import require
from jaxops.importers.graph import Node
from jaxops.importers.rules.table import (
    Call,
    Input,
    Ints,
    call,
    direct,
    is_integer,
    result,
    rule,
)

direct("all any amax amin max min nansum dist renorm bincount")
direct("cummax cummin kthvalue mode topk", outputs=(0, 1))
direct("histogram", inputs="input weight")
direct("mean_all", "mean")


def _own_dtype(node: Node) -> str | None:
    """Paddle keeps some integer totals narrow where ours would be int64."""
    return None if dtypes.is_inexact(dtypes.parse(result(node).dtype)) else result(node).dtype


@rule("sum")
def total(x: Input, axis: Input, *, node: Node, dtype: Any = None, keepdim: bool = False) -> Call:
    return call("sum", x, axis, dtype or _own_dtype(node), keepdim)


@rule("prod")
def product(
    x: Input, axis: Input, *, node: Node, keepdim: bool = False, reduce_all: bool = False
) -> Call:
    return call("prod", x, None if reduce_all else axis, keepdim, _own_dtype(node))


@rule("mean")
def mean(x: Input, axis: Input, *, node: Node, keepdim: bool = False) -> Call:
    average = call("mean", x, axis, keepdim)
    return call("cast", average, result(node).dtype) if is_integer(result(node)) else average


@rule("logsumexp")
def logsumexp(x: Input, *, axis: Ints, keepdim: bool = False, reduce_all: bool = False) -> Call:
    return call("logsumexp", x, None if reduce_all else axis, keepdim)


@rule("var std")
def spread(
    x: Input, *, node: Node,
    axis: Ints = (), keepdim: bool = False, unbiased: bool = True, correction: float = 1,
) -> Call:  # fmt: skip
    variance = call("var", x, axis, keepdim=keepdim, correction=correction)
    if node.type == "std" and correction in (0, 1):
        return call("std", x, axis, bool(correction), keepdim)
    return variance if node.type == "var" else call("sqrt", variance)


@rule("argmax argmin")
def position(
    x: Input, axis: Input, *,
    node: Node, keepdims: bool = False, flatten: bool = False, dtype: str | None = None,
) -> Call:  # fmt: skip
    return call(node.type, x, None if flatten else axis, keepdims, dtype or "int64")


@rule("max_with_index min_with_index")
def extreme_and_position(
    x: Input, *, node: Node, dim: int, keepdim: bool = False, flatten: bool = False
) -> tuple[Call, Call]:
    name, axis = node.type[:3], None if flatten else dim
    return call(name, x, axis, keepdim), call(f"arg{name}", x, axis, keepdim)


@rule("cumsum")
def cumsum(
    x: Input, axis: Input, *,
    node: Node, flatten: bool = False, exclusive: bool = False, reverse: bool = False,
) -> Call:  # fmt: skip
    return _running("cumsum", x, None if flatten else axis, _own_dtype(node), exclusive, reverse)


@rule("cumprod")
def cumprod(
    x: Input, *, node: Node, dim: int, exclusive: bool = False, reverse: bool = False
) -> Call:
    return _running("cumprod", x, dim, _own_dtype(node), exclusive, reverse)


@rule("logcumsumexp")
def logcumsumexp(
    x: Input, *, axis: int, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Call:
    return _running("logcumsumexp", x, None if flatten else axis, None, exclusive, reverse)


def _running(
    name: str, x: Input, axis: Input, dtype: str | None, exclusive: bool, reverse: bool
) -> Call:
    require(not exclusive, "exclusive", "be False", exclusive)
    if not reverse:
        return call(name, x, axis, dtype)
    require(axis is not None, "flatten", "be False beside reverse", True)
    return call("flip", call(name, call("flip", x, axis), axis, dtype), axis)


@rule("argsort")
def argsort(
    x: Input, *, axis: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Call, Call]:
    return call("sort", x, axis, descending), call("argsort", x, axis, descending)


@rule("median nanmedian")
def median(x: Input, *, node: Node, axis: Ints, keepdim: bool, mode: str) -> Call:
    along: Any = axis[0] if len(axis) == 1 else axis or None
    has_index = mode == "min" and len(axis) == 1
    return call(node.type, x, along, keepdim, mode).giving(*range(1 + has_index))


def _wanted(*flags: bool) -> list[int]:
    return [0, *(i + 1 for i, flag in enumerate(flags) if flag)]


@rule("unique")
def unique(
    x: Input, *, return_index: bool, return_inverse: bool, return_counts: bool,
    axis: Ints, dtype: str = "int64", is_sorted: bool = False,
) -> Call:  # fmt: skip
    flags = return_index, return_inverse, return_counts
    return call("unique", x, *flags, axis[0] if axis else None, dtype).giving(*_wanted(*flags))


@rule("unique_consecutive")
def unique_consecutive(
    x: Input, *, return_inverse: bool, return_counts: bool, axis: Ints, dtype: str = "int64"
) -> Call:
    flags, along = (return_inverse, return_counts), axis[0] if axis else None
    return call("unique_consecutive", x, *flags, along, dtype).giving(*_wanted(*flags))
