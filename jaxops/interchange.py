"""Tensors from and to other libraries.

Memory is never shared with them: JAX assumes that its buffers do not change, and a write to a
Tensor puts a new buffer in the old one's place. So data is copied on the way in and out.
"""

import ctypes
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops import dtypes
from jaxops.core import publish
from jaxops.core.checks import require
from jaxops.core.handles import Handle, unboxed
from jaxops.core.keywords import accepting
from jaxops.dtypes import DTypeLike
from jaxops.errors import ArgumentTypeError
from jaxops.places import Place, as_place
from jaxops.tensor import Tensor, to_tensor

_DLPACK_CPU = 1


@publish("is_tensor", method=True)
@accepting(obj="x")
def is_tensor(x: Any) -> bool:
    """Whether ``x`` is something that ops return: a Tensor, a Variable or a ``jax.Array``.

    >>> jaxops.is_tensor(jaxops.ones([1])), jaxops.is_tensor(np.ones(1))
    (True, False)
    """
    return isinstance(x, Handle | jax.Array)


@publish("as_tensor")
@accepting()
def as_tensor(
    data: Any,
    dtype: DTypeLike | None = None,
    device: Place | str | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """``to_tensor`` with PyTorch's parameters. It always copies, as Paddle's does.

    ``requires_grad`` needs no action: JAX can differentiate in any float array.

    >>> jaxops.as_tensor([1, 2], "float32").tolist()
    [1.0, 2.0]
    """
    require(not pin_memory, "pin_memory", "be False (JAX pins no memory)", pin_memory)
    return to_tensor(data, dtype, device)


def _require_shareable(data: Any, dtype: DTypeLike | None, device: Place | str | None) -> None:
    is_ready = (
        isinstance(data, Tensor)
        and dtypes.requested(dtype, data.dtype) == data.dtype
        and (device is None or as_place(device) == data.place)
    )
    require(is_ready, "copy", "not be False, except for a Tensor that needs no conversion", False)


@publish("asarray")
@accepting()
def asarray(
    obj: Any,
    *,
    dtype: DTypeLike | None = None,
    device: Place | str | None = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """``as_tensor``, except that ``copy=False`` returns the Tensor ``obj`` itself, or raises.

    >>> jaxops.asarray([1, 2]).tolist()
    [1, 2]
    """
    if copy is False:
        _require_shareable(obj, dtype, device)
        return obj
    return as_tensor(obj, dtype, device, requires_grad)


@publish("from_numpy")
@accepting()
def from_numpy(ndarray: np.ndarray) -> Tensor:
    """A Tensor with a copy of a NumPy array. As in Paddle, neither sees the other's writes.

    >>> jaxops.from_numpy(np.array([1, 2])).tolist()
    [1, 2]
    """
    if not isinstance(ndarray, np.ndarray):
        raise ArgumentTypeError(f"ndarray must be a NumPy array, received {ndarray!r:.80}")
    return to_tensor(ndarray)


class _CapsuleHead(ctypes.Structure):
    """The first fields of DLPack's ``DLTensor``."""

    _fields_ = (("data", ctypes.c_void_p), ("kind", ctypes.c_int32), ("index", ctypes.c_int32))


@dataclass
class _Capsule:
    """A bare capsule behind the protocol, which is all that NumPy and JAX accept."""

    capsule: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        get_pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
        try:
            head = _CapsuleHead.from_address(get_pointer(self.capsule, b"dltensor"))
        except ValueError:
            raise ArgumentTypeError(
                "dlpack must have a __dlpack__ method or be a DLPack capsule that is still unused, "
                f"received {self.capsule!r:.80}"
            ) from None
        return head.kind, head.index


def _imported(source: Any) -> Any:
    """An array that ``to_tensor`` takes, and that it can narrow with its usual checks."""
    source = source if hasattr(source, "__dlpack__") else _Capsule(source)
    if source.__dlpack_device__()[0] == _DLPACK_CPU:
        try:
            return np.from_dlpack(source)  # unlike JAX, NumPy takes any strides
        except (BufferError, RuntimeError):  # but not bfloat16
            pass
    with jax.enable_x64(True):
        array = jnp.from_dlpack(source, copy=True).block_until_ready()
    return array if dtypes.available(array.dtype) == array.dtype else np.asarray(array)


@publish("from_dlpack")
@accepting()
def from_dlpack(
    dlpack: Any, *, device: Place | str | None = None, copy: bool | None = None
) -> Tensor:
    """A Tensor with a copy of another library's array, or of a DLPack capsule.

    Only a Tensor can be shared: it gives a detached view, unless ``copy`` or ``device`` is given.

    >>> jaxops.from_dlpack(np.array([1, 2])).tolist()
    [1, 2]
    """
    if copy is False:
        _require_shareable(dlpack, None, device)
    if isinstance(dlpack, Tensor) and (copy is False or (not copy and device is None)):
        return dlpack.detach()
    is_ours = isinstance(dlpack, Handle | jax.Array | np.ndarray)
    return to_tensor(dlpack if is_ours else _imported(dlpack), place=device, stop_gradient=True)


@publish("to_dlpack")
@accepting()
def to_dlpack(x: Any) -> Any:
    """A DLPack capsule with a copy of ``x``, which its one consumer is free to change.

    >>> jaxops.from_dlpack(jaxops.to_dlpack(jnp.array([1, 2]))).tolist()
    [1, 2]
    """
    array = unboxed(x)
    if not isinstance(array, jax.Array) or isinstance(array, jax.core.Tracer):
        raise ArgumentTypeError(f"x must be a Tensor or jax.Array with a value, received {x!r:.80}")
    return array.copy().__dlpack__()
