"""Initializers. Each makes a first value when it is called with a shape and a dtype."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxops import dtypes
from jaxops.core import Key
from jaxops.core.checks import require, require_choice
from jaxops.dtypes import DTypeLike
from jaxops.ops import creation, manipulation
from jaxops.ops import random as random_ops
from jaxops.static.operation import internal_op

Sizes = Sequence[int]


@dataclass
class Constant:
    """``value`` everywhere."""

    value: float = 0.0

    def __call__(self, shape: Sizes, dtype: DTypeLike = "float32") -> Any:
        return creation.full(shape, self.value, dtype)


@dataclass
class Assign:
    """The given values."""

    value: Any
    name: str | None = None

    def __call__(self, shape: Sizes, dtype: DTypeLike = "float32") -> Any:
        return manipulation.reshape(np.asarray(self.value, dtypes.parse(dtype)), shape)


@dataclass
class Uniform:
    """Uniform on ``[low, high)``."""

    low: float = -1.0
    high: float = 1.0
    name: str | None = None

    def __call__(self, shape: Sizes, dtype: DTypeLike = "float32", *, key: Any = None) -> Any:
        return random_ops.uniform(shape, dtype, self.low, self.high, key=key)


@dataclass
class Normal:
    """Normal, with this mean and standard deviation."""

    mean: float = 0.0
    std: float = 1.0
    name: str | None = None

    def __call__(self, shape: Sizes, dtype: DTypeLike = "float32", *, key: Any = None) -> Any:
        return random_ops.gaussian(shape, self.mean, self.std, dtype=dtype, key=key)


@internal_op()
def truncated_normal(
    shape: Sizes, mean: float, std: float, a: float, b: float, dtype: DTypeLike, *, key: Key
) -> Array:
    require(std > 0 and a < b, "std and b - a", "be positive", f"{std} and {b - a}")
    wanted, bounds = dtypes.requested(dtype), ((a - mean) / std, (b - mean) / std)
    draws = jax.random.truncated_normal(key, *bounds, shape, dtypes.accumulator(wanted))
    return (mean + std * draws).astype(wanted)


@dataclass
class TruncatedNormal:
    """``Normal(mean, std)`` restricted to ``[a, b]``."""

    mean: float = 0.0
    std: float = 1.0
    a: float = -2.0
    b: float = 2.0
    name: str | None = None

    def __call__(self, shape: Sizes, dtype: DTypeLike = "float32", *, key: Any = None) -> Any:
        return truncated_normal(shape, self.mean, self.std, self.a, self.b, dtype, key=key)


class _Scaled:
    """Draws with mean 0, and a deviation that follows from the fan-in and fan-out."""

    is_uniform = False

    def deviation(self, fan_in: int, fan_out: int) -> float:
        raise NotImplementedError

    def __call__(self, shape: Sizes, dtype: DTypeLike = "float32", *, key: Any = None) -> Any:
        if len(shape) > 2:  # a kernel, [out, in, ...]
            fans = math.prod(shape[1:]), shape[0] * math.prod(shape[2:])
        else:  # a matrix, [in, out]
            fans = (shape[0], shape[-1]) if len(shape) else (1, 1)
        std = self.deviation(max(fans[0], 1), max(fans[1], 1))
        draw = Uniform(-(3**0.5) * std, 3**0.5 * std) if self.is_uniform else Normal(0.0, std)
        return draw(shape, dtype, key=key)


@dataclass
class XavierNormal(_Scaled):
    """Normal, with deviation ``gain * sqrt(2 / (fan_in + fan_out))``."""

    fan_in: float | None = None
    fan_out: float | None = None
    gain: float = 1.0
    name: str | None = None

    def deviation(self, fan_in: int, fan_out: int) -> float:
        return self.gain * math.sqrt(2 / ((self.fan_in or fan_in) + (self.fan_out or fan_out)))


class XavierUniform(XavierNormal):
    """Uniform, with the deviation of ``XavierNormal``."""

    is_uniform = True


@dataclass
class KaimingNormal(_Scaled):
    """Normal, with deviation ``gain / sqrt(fan)`` for the gain that ``nonlinearity`` needs."""

    fan_in: float | None = None
    negative_slope: float = 0.0
    nonlinearity: str = "relu"
    mode: str = "fan_in"

    def deviation(self, fan_in: int, fan_out: int) -> float:
        gains = dict(relu=2**0.5, tanh=5 / 3, selu=3 / 4, sigmoid=1.0, linear=1.0)
        gains |= {f"conv{n}d{kind}": 1.0 for n in (1, 2, 3) for kind in ("", "_transpose")}
        gains["leaky_relu"] = math.sqrt(2 / (1 + self.negative_slope**2))
        require_choice(self.nonlinearity, "nonlinearity", *gains)
        require_choice(self.mode, "mode", "fan_in", "fan_out")
        is_unused = self.fan_in is not None and self.mode == "fan_out"
        require(not is_unused, "fan_in", "be None when mode is 'fan_out'", self.fan_in)
        fan = (self.fan_in or fan_in) if self.mode == "fan_in" else fan_out
        return gains[self.nonlinearity] / math.sqrt(fan)


class KaimingUniform(KaimingNormal):
    """Uniform, with the deviation of ``KaimingNormal``."""

    is_uniform = True
