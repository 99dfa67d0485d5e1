"""Turning what users pass into arrays, without losing data on the way."""

import os
import sys
import warnings
from types import FrameType
from typing import Any

import jax
import numpy as np

from jaxops import dtypes
from jaxops.dtypes import DType
from jaxops.errors import ArgumentTypeError, IntegerOverflowError, JaxopsError

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def users_frame() -> tuple[FrameType, int]:
    """The first frame outside this package, and its ``stacklevel`` for the caller's warning."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    return frame, level


def require_fits(values: np.ndarray, dtype: DType, argument: str) -> None:
    """Refuse values that an integer dtype would wrap around."""
    if not values.size:
        return
    limits = np.iinfo(dtype)
    for extreme in (values.min(), values.max()):
        if not (abs(extreme) < np.inf and limits.min <= int(extreme) <= limits.max):
            narrowed = dtype.itemsize == 4 and not jax.enable_x64.value
            fix = dtypes.X64_FIX if narrowed else "use a wider dtype"
            raise IntegerOverflowError(
                f"{argument} holds {extreme}, which does not fit {dtype}: {fix}"
            )


def _as_numeric(data: Any, argument: str) -> np.ndarray:
    if isinstance(data, np.ma.MaskedArray):
        raise ArgumentTypeError(f"{argument} is a masked array, whose mask would be lost")
    try:
        values = np.asarray(data)
    except ValueError as error:
        raise JaxopsError(f"{argument} is not a rectangular array: {error}") from None
    if values.dtype.kind == "O" and values.size and all(type(v) is int for v in values.flat):
        require_fits(values, dtypes.int64, argument)
    if values.dtype.kind not in "biufc" and not dtypes.is_float(values.dtype):
        raise ArgumentTypeError(
            f"{argument} must be an array or a number, "
            f"received {type(data).__name__} {data!r:.60} of dtype {values.dtype}"
        )
    return values


def host_array(data: Any, argument: str, dtype: DType | None = None) -> np.ndarray:
    """A private NumPy copy of ``data``, in a dtype that JAX will keep.

    JAX reads NumPy memory after the call has returned, so a later write would race with it.
    """
    values = _as_numeric(data, argument)
    if dtype is None:
        given = values.dtype.newbyteorder("=")
        if isinstance(data, np.generic) or not isinstance(data, list | tuple | float | complex):
            dtype = dtypes.available(given)
            if dtype != given and dtypes.is_inexact(dtype):
                warnings.warn(
                    f"{argument} is {given} and was rounded to {dtype}: "
                    f"convert it yourself, or {dtypes.X64_FIX}",
                    stacklevel=users_frame()[1],
                )
        else:
            python_defaults = {dtypes.float64: dtypes.float32, dtypes.complex128: dtypes.complex64}
            dtype = dtypes.available(python_defaults.get(given, given))
    if values.dtype.kind == "c" and dtype.kind != "c":
        raise ArgumentTypeError(f"{argument} is complex and cannot be stored as {dtype}")
    if dtype.kind in "iu" and not np.can_cast(values.dtype, dtype):
        require_fits(values, dtype, argument)
    return np.array(values, dtype, order="C")


def python_integer(value: int, argument: str, *, beside_floats: bool, is_fill: bool) -> Any:
    """A large Python integer in a form that JAX accepts. Beside floats, any size will do."""
    if is_fill and not jax.enable_x64.value:  # what it fills may be float, or unsigned
        return np.array(value, np.uint32) if 0 <= value < 2**32 else float(value)
    dtype = dtypes.available(dtypes.int64)
    if beside_floats and abs(value) > np.iinfo(dtype).max:
        return float(value)
    require_fits(np.array(value, object), dtype, argument)
    return value
