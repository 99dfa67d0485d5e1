"""Checking values against the Variables that they are fed to."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxops import dtypes
from jaxops.core.convert import host_array
from jaxops.core.handles import Box
from jaxops.errors import ArgumentTypeError, JaxopsError
from jaxops.static.shapes import Spec
from jaxops.static.variable import Variable


def require_declared_shape(value: Any, spec: Spec, label: str) -> None:
    shape = spec.shape
    if value.shape != shape and (
        value.ndim != len(shape)
        or any(n >= 0 and n != m for n, m in zip(shape, value.shape, strict=True))
    ):
        raise JaxopsError(f"{label} must have shape {list(shape)}, received {list(value.shape)}")


def conforming(value: Any, spec: Spec, label: str) -> Any:
    """``value`` as an array with the declared shape and dtype. Needs 64-bit types on."""
    if isinstance(value, Box):
        value = value.array
    if isinstance(value, jax.Array):
        if (value.dtype, spec.dtype) == (dtypes.int32, dtypes.int64):  # narrowed by JAX's default
            value = value.astype(spec.dtype)
    elif isinstance(value, np.ndarray | np.generic):
        if type(value) is not np.ndarray or not value.dtype.isnative:
            value = host_array(value, label)
    else:  # Python numbers have no dtype of their own
        natural = host_array(value, label)
        fits = dtypes.kind_rank(natural.dtype) <= dtypes.kind_rank(spec.dtype)
        value = host_array(value, label, spec.dtype) if fits or not natural.size else natural
    if value.dtype != spec.dtype:
        raise ArgumentTypeError(f"{label} must have dtype {spec.dtype}, received {value.dtype}")
    require_declared_shape(value, spec, label)
    return value


def checked_feed(
    variables: Mapping[str, Variable], feed: Mapping[str, Any] | None
) -> dict[str, Any]:
    """The feed as arrays that match their declarations."""
    if not isinstance(feed, Mapping | None):
        raise ArgumentTypeError(f"feed must be a dict of names to arrays, received {feed!r:.60}")
    fed = {}
    for name, value in (feed or {}).items():
        spec = variables[name].declared if name in variables else None
        if spec is None:
            inputs = [v.name for v in variables.values() if v.declared]
            raise JaxopsError(f"feed names {name!r}, but the Program's inputs are {inputs}")
        fed[name] = conforming(value, spec, f"feed {name!r}")
    return fed
