"""Constants, ranges, copies and random draws."""

import math
from typing import Any

import numpy as np

from jaxops import dtypes
from jaxops.core.checks import as_ints, require
from jaxops.core.generator import key_from_seed
from jaxops.importers.graph import Node
from jaxops.importers.rules.table import (
    MAX_FOLDED,
    Call,
    Input,
    Ints,
    Packed,
    call,
    direct,
    is_number,
    known,
    number,
    result,
    rule,
)
from jaxops.static.differentiation import detach

direct("arange linspace eye zeros ones zeros_like ones_like empty empty_like full_like")
direct("randperm bernoulli binomial poisson standard_gamma multinomial gumbel_softmax")
direct("meshgrid triu_indices")
direct("exponential_")
direct("fill", "full_like")
direct("logspace")
direct("randint", inputs="shape")
direct("range_v2", "range")
direct("tril_indices", rows="row", cols="col")


def constant(values: Any, dtype: str) -> Any:
    """Paddle stores every number as a float64, which rounds the largest int64 upwards."""
    target = dtypes.parse(dtype)
    if target.kind in "iu":
        bounds = np.iinfo(target)
        clamp = np.frompyfunc(lambda n: int(min(max(n, bounds.min), bounds.max)), 1, 1)
        return np.array(clamp(np.array(values, object)), target)
    with np.errstate(over="ignore"):
        return np.array(values).astype(target)


@rule("full full_")
def full(*, shape: Ints, value: Any, dtype: str) -> Any:
    sizes, filler = as_ints(shape, "shape", 0), constant(value, dtype)
    if math.prod(max(size, 1) for size in sizes) <= MAX_FOLDED:
        return np.full(sizes, filler)
    return call("full", sizes, filler.item(), dtype)


@rule("full_with_tensor")
def full_with_tensor(value: Input, shape: Input, *, dtype: str) -> Any:
    sizes, value = known(shape), number(value)
    if is_number(value) and isinstance(sizes, list) and all(map(is_number, sizes)):
        return full(shape=sizes, value=value, dtype=dtype)
    return call("full", sizes, value, dtype)


@rule("full_int_array")
def full_int_array(*, value: Ints, dtype: str = "int64") -> Any:
    return constant(value, dtype)


@rule("assign_value assign_value_")
def assign_value(*, shape: Ints, dtype: str, values: list[Any]) -> Any:
    return constant(values, dtype).reshape(shape)


@rule("full_batch_size_like")
def full_batch_size_like(
    x: Input, *, shape: Ints, dtype: str, value: Any, input_dim_idx: int, output_dim_idx: int
) -> Call:
    sizes: list[Any] = list(shape)
    sizes[output_dim_idx] = size_of(x, input_dim_idx)
    return call("full", sizes, value, dtype)


def size_of(x: Input, axis: int) -> Call:
    """The size of an axis when the model runs, to be given as an attribute."""
    vector = np.zeros(0, np.int64)
    sizes, axis = call("shape", x).shaped_like(vector), axis % x.ndim
    return call("slice", sizes, [0], [axis], [axis + 1]).shaped_like(vector)


@rule("assign assign_out_ assign_array share_var depend")
def assign(x: Input, _other: Input) -> Input:
    return x


@rule("memcpy memcpy_d2h memcpy_h2d shadow_feed")
def move(x: Input, *, dst_place_type: int = 0) -> Input:
    return x


@rule("print")
def show(x: Input, **_format: Any) -> Input:
    return x


@rule("share_data")
def share_data(x: Input) -> Any:
    return call(detach, x) if dtypes.is_inexact(x.dtype) else x


@rule("cast")
def cast(x: Input, *, dtype: str) -> Any:
    target = dtypes.parse(dtype)
    if isinstance(x, np.ndarray) and np.can_cast(x.dtype, target, "same_kind"):
        with np.errstate(over="ignore"):
            return x.astype(target)
    if isinstance(x, Packed) and target in (dtypes.int32, dtypes.int64):
        return Packed(x.items, target)
    return call("cast", x, dtype)


def seeded(draw: Call, seed: int) -> Call:
    return call(draw.op, **draw.arguments, key=key_from_seed(seed)) if seed else draw


@rule("uniform")
def uniform(shape: Input, low: Input, high: Input, *, dtype: str, seed: int = 0) -> Call:
    return seeded(call("uniform", shape, dtype, low, high), seed)


@rule("gaussian")
def gaussian(shape: Input, *, mean: float, std: float, dtype: str, seed: int = 0) -> Call:
    return seeded(call("gaussian", shape, mean, std, dtype=dtype), seed)


@rule("uniform_inplace")
def uniform_like(
    x: Input, *, min: float, max: float, seed: int = 0,
    diag_num: int = 0, diag_step: int = 0, diag_val: float = 1.0,
) -> Call:  # fmt: skip
    require(not diag_num, "diag_num", "be 0", diag_num)
    return seeded(call("uniform_", x, min, max), seed)


@rule("gaussian_inplace")
def gaussian_like(x: Input, *, mean: float, std: float, node: Node, seed: int = 0) -> Call:
    shape = call("shape", x).shaped_like(np.zeros(0, np.int64))
    return gaussian(shape, mean=mean, std=std, dtype=result(node).dtype, seed=seed)


direct("random", "random_", **{"from": "from_"})  # type: ignore[arg-type]


@rule("dropout")
def dropout(
    x: Input, seed_tensor: Input, p: Input, *,
    is_test: bool, mode: str, seed: int = 0, fix_seed: bool = False,
) -> Any:  # fmt: skip
    if is_test and mode == "upscale_in_train":
        return x
    is_fixed = fix_seed or seed_tensor is not None
    require(is_test or not is_fixed, "the seed", "not be fixed in training", seed)
    return call("dropout", x, p, training=not is_test, mode=mode.replace("downgrade", "downscale"))
