"""Checking values against the Variables that they are fed to."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxops import dtypes
from jaxops.core.convert import host_array
from jaxops.core.handles import unboxed
from jaxops.errors import ArgumentTypeError, JaxopsError
from jaxops.static.shapes import Spec
from jaxops.static.variable import Variable

_FROM_NUMPY = (np.ndarray, np.generic)


@functools.lru_cache(1024)
def _fits(shape: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    return len(shape) == len(declared) and all(
        n < 0 or n == m for n, m in zip(declared, shape, strict=True)
    )


def require_declared_shape(value: Any, spec: Spec, label: str) -> None:
    shape = spec.shape
    if not _fits(value.shape, shape):
        raise JaxopsError(f"{label} must have shape {list(shape)}, received {list(value.shape)}")


def conforming(value: Any, spec: Spec, label: str) -> Any:
    """``value`` as an array with the declared shape and dtype. Needs 64-bit types on."""
    value = unboxed(value)
    if isinstance(value, _FROM_NUMPY):
        if type(value) is not np.ndarray or not value.dtype.isnative:
            value = host_array(value, label)
    elif isinstance(value, jax.Array):
        if (value.dtype, spec.dtype) == (dtypes.int32, dtypes.int64):  # narrowed by JAX's default
            value = value.astype(spec.dtype)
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
    if type(feed) is not dict and not isinstance(feed, Mapping | None):
        raise ArgumentTypeError(f"feed must be a dict of names to arrays, received {feed!r:.60}")
    fed = {}
    for name, value in (feed or {}).items():
        spec = variables[name].declared if name in variables else None
        if spec is None:
            inputs = [v.name for v in variables.values() if v.declared]
            raise JaxopsError(f"feed names {name!r}, but the Program's inputs are {inputs}")
        is_usual = type(value) is np.ndarray and value.dtype is spec.dtype
        fits = is_usual and _fits(value.shape, spec.shape)
        fed[name] = value if fits else conforming(value, spec, f"feed {name!r}")
    return fed
