"""Differentiable ops on JAX, with the names and meanings of PaddlePaddle 3.3."""

import importlib
from math import e, inf, nan, pi
from typing import TYPE_CHECKING, Any

from jax.numpy import finfo, iinfo, newaxis

from jaxops import ops  # registers the ops, which the modules below publish  # isort: skip
from jaxops import aliasing, interchange  # publish the functions that need Tensor  # isort: skip
from jaxops import (
    amp,
    errors,
    fft,
    geometric,
    jit,
    linalg,
    nn,
    optimizer,
    signal,
    static,
    vision,
)
from jaxops.core import op
from jaxops.core.generator import seed
from jaxops.core.indices import checked
from jaxops.core.registry import published
from jaxops.dtypes import (
    bfloat16,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
)
from jaxops.dtypes import bool_ as bool
from jaxops.places import CPUPlace, CUDAPlace, TPUPlace
from jaxops.static.checkpoints import load_tree as load
from jaxops.static.checkpoints import save_tree as save
from jaxops.static.guards import disable_static, enable_static, in_dynamic_mode
from jaxops.static.parameters import ParamAttr
from jaxops.tensor import Tensor, to_tensor
from jaxops.transforms import grad, value_and_grad

if TYPE_CHECKING:
    from jaxops import testing

__version__ = "0.1.0"

globals().update(published(""))


def __getattr__(name: str) -> Any:
    if name == "testing":  # few programs need it, so it is imported late
        return importlib.import_module("jaxops.testing")
    raise AttributeError(f"module 'jaxops' has no attribute {name!r}")
