"""The eager Tensor: a mutable box around a JAX array."""

import contextlib
import operator
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import numpy as np
from jax import Array, lax
from jax.extend.core import get_opaque_trace_state

from jaxops import dtypes, views
from jaxops.core import convert, staging
from jaxops.core.definition import Kernel
from jaxops.core.handles import Box, Size, Symbol, unboxed
from jaxops.core.promotion import result_dtype
from jaxops.dtypes import DType, DTypeLike, is_mask
from jaxops.errors import ArgumentTypeError, JaxopsError, TracingError, blaming
from jaxops.operators import Operators, split_index
from jaxops.ops import indexing, logic, manipulation
from jaxops.ops.nonzero import nonzero
from jaxops.places import Place, as_place
from jaxops.views import Layout, Storage

_watchers: dict[int, weakref.WeakValueDictionary[int, "Tensor"]] = {}


@contextlib.contextmanager
def watching_reads() -> Iterator[weakref.WeakValueDictionary[int, "Tensor"]]:
    """Collect the Tensors whose values this thread reads inside the block."""
    thread = threading.get_ident()
    is_outermost = thread not in _watchers
    try:
        yield _watchers.setdefault(thread, weakref.WeakValueDictionary())
    finally:
        if is_outermost:
            del _watchers[thread]


class Tensor(Operators, Box):
    """An array that can be changed in place. Make one with ``to_tensor``.

    Every top-level op is a method. To JAX, a Tensor is a pytree with one leaf.
    """

    __slots__ = ("__weakref__", "_array", "_layout", "_storage", "_trace", "_version")
    _version: int

    def __init__(self, array: Array) -> None:
        self._array = array
        self._trace = get_opaque_trace_state()
        self._storage: Storage | None = None  # made when the first view is taken

    @property
    def array(self) -> Array:
        """The current value as a ``jax.Array``."""
        if _watchers and (read := _watchers.get(threading.get_ident())) is not None:
            read[id(self)] = self
        storage = self._storage
        if storage is None or storage.version == self._version:
            return self._array
        array = storage.read(self._layout)
        if self._trace == get_opaque_trace_state():  # else it may be a tracer, which must not stay
            self._array, self._version = array, storage.version
        return array

    @property
    def shape(self) -> Size:
        return Size(self._array.shape)

    @property
    def dtype(self) -> DType:
        return self._array.dtype

    @property
    def place(self) -> Place:
        device = min(self.array.devices(), key=operator.attrgetter("id"))
        return as_place(
            f"{device.platform}:{jax.local_devices(backend=device.platform).index(device)}"
        )

    def require_storable(self, value: Array) -> None:
        if self._storage is None:
            _refuse_leak(self._array, self._trace, value)
        else:
            _refuse_leak(self._storage.array, self._storage.trace, value)
            self._layout.require_writable()

    def store(self, value: Array) -> None:
        self.require_storable(value)
        if self._storage is not None:
            self._storage.write(self._layout, value)
            self._version = self._storage.version
        self._array = value

    @contextlib.contextmanager
    def standing_for(self, array: Array) -> Iterator[None]:
        """Hold ``array``, a tracer, inside the block, apart from any views."""
        before = self._array, self._trace, self._storage
        self._array, self._trace, self._storage = array, get_opaque_trace_state(), None
        layout, version = getattr(self, "_layout", None), getattr(self, "_version", 0)
        try:
            yield
        finally:
            self._array, self._trace, self._storage = before
            if layout is not None:
                self._layout, self._version = layout, version

    def shared_storage(self) -> tuple[Storage, Layout]:
        if self._storage is None:
            self.join_storage(Storage(self._array, self._trace), Layout.dense(self._array.shape))
        assert self._storage is not None
        return self._storage, self._layout

    def join_storage(self, storage: Storage, layout: Layout | None) -> None:
        if layout is not None:
            self._storage, self._layout, self._version = storage, layout, storage.version

    def share_storage(self, base: Self, kernel: Kernel, piece: int) -> None:
        if self._array.size:
            storage, layout = base.shared_storage()
            self.join_storage(storage, views.after_op(layout, kernel)[piece])

    def may_share_storage(self, other: Self) -> bool:
        """Whether the two are the same Tensor, or views of one."""
        return self is other or (self._storage is not None and self._storage is other._storage)

    def become(self, other: Self) -> None:
        _refuse_leak(self._array, self._trace, other._array)
        self._array, self._storage = other._array, None
        if other._storage is not None:
            self.join_storage(other._storage, other._layout)

    def __getitem__(self, index: Any) -> Any:
        result = super().__getitem__(index)
        items = [_as_basic(item) for item in (index if isinstance(index, tuple) else (index,))]
        if isinstance(result, Tensor) and result._array.size and NotImplemented not in items:
            storage, layout = self.shared_storage()
            # The closing ... keeps NumPy from returning a scalar.
            basic = (*items, *(() if ... in items else (...,)))
            result.join_storage(storage, *layout.rearranged(lambda x: x[basic]))
        return result

    def __setitem__(self, index: Any, value: Any) -> None:
        if is_mask(index) and not np.ndim(index):
            self[None][manipulation.reshape(index, [1])] = value
            return
        items = index if isinstance(index, tuple) else (index,)
        if (selection := self._as_selection(items, value)) is not None:
            index, value = selection
        updated = indexing.setitem(self, *split_index(index, self.shape), value)
        if isinstance(updated, Symbol):
            raise ArgumentTypeError("a Tensor cannot hold a Variable")
        self.store(updated.array)

    def _as_selection(self, items: tuple[Any, ...], value: Any) -> tuple[Any, Any] | None:
        """An assignment through one mask in a form that works under jit, mostly a ``where``."""
        fancy = [i for i, item in enumerate(items) if _as_basic(item) is NotImplemented]
        if len(fancy) != 1 or not is_mask(mask := items[fancy[0]]):
            return None
        before, after, covered = items[: fancy[0]], items[fancy[0] + 1 :], np.shape(mask)
        index = (*before, *[slice(None)] * len(covered), *after)
        old, shape = Operators.__getitem__(self, index), np.shape(value)
        leading, trailing = (
            sum(type(_as_basic(x)) is not int for x in part) for part in (before, after)
        )
        if not any(item is ... for item in before):
            trailing = old.ndim - len(covered) - leading
        stop, split = old.ndim - trailing, max(len(shape) - trailing, 0)
        if old.shape[stop - len(covered) : stop] != [*covered]:
            return None  # the mask does not fit
        if split and (count := shape[split - 1]) != 1:  # a value for each chosen element
            mask = unboxed(mask)
            if staging.concrete(mask) is not None:
                return None
            positions, found = nonzero(mask, as_tuple=True, size=count)
            # With the wrong number of values the positions are out of range, which gives NaN.
            positions = [logic.where(found == count, own, max(covered)) for own in positions]
            return (*before, *positions, *after), value
        if split:
            value = manipulation.reshape(
                value, [*shape[: split - 1], *[1] * len(covered), *shape[split:]]
            )
        chosen = manipulation.reshape(mask, [*covered, *[1] * trailing])
        return index, logic.masked_fill(old, chosen, value)

    def detach(self) -> "Tensor":
        """A view of the whole Tensor through which no gradient flows."""
        view, (storage, layout) = Tensor(lax.stop_gradient(self.array)), self.shared_storage()
        view.join_storage(storage, layout._replace(detached=True))
        return view

    def contiguous(self) -> "Tensor":
        """The Tensor itself, or a copy if it is a view whose elements are not in order."""
        layout = self.shared_storage()[1]
        return self if layout.strides == Layout.dense(layout.shape).strides else self.clone()

    def to(
        self,
        *targets: Any,
        device: Place | str | None = None,
        dtype: Any = None,
        blocking: bool | None = None,
    ) -> "Tensor":
        """The Tensor on another place, in another dtype, or both. Itself if neither differs.

        A Tensor among the targets gives both. JAX orders the copy, so ``blocking`` changes nothing.
        """
        for target in targets:
            if isinstance(target, Tensor):
                is_traced = any(isinstance(x.array, jax.core.Tracer) for x in (self, target))
                device, dtype = device if is_traced else target.place, target.dtype
            elif isinstance(target, Place) or str(target).startswith(("cpu", "gpu", "cuda", "tpu")):
                device = target
            elif not isinstance(target, bool):  # which is blocking, by position
                dtype = target
        result = self if dtype is None or dtypes.parse(dtype) == self.dtype else self.astype(dtype)
        if device is None or as_place(device) == self.place:
            return result
        return to_tensor(result, place=device)

    def cpu(self) -> "Tensor":
        return self.to("cpu")

    def numpy(self) -> np.ndarray:
        """A NumPy copy."""
        return np.array(self.array)

    def item(self, *index: int) -> Any:
        return self.array.item(*index)

    def tolist(self) -> Any:
        return self.array.tolist()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()  # type: ignore[attr-defined]

    def _as_number(self, kind: Callable[[Any], Any]) -> Any:
        if self.size != 1:
            raise JaxopsError(f"only a Tensor of one element is a number, not shape {self.shape}")
        return kind(self.array.reshape(()))

    def __bool__(self) -> bool:
        return bool(self._as_number(bool))

    def __int__(self) -> int:
        return int(self._as_number(int))

    def __float__(self) -> float:
        return float(self._as_number(float))

    def __complex__(self) -> complex:
        return complex(self._as_number(complex))

    def __index__(self) -> int:
        return int(self._as_number(operator.index))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.array,)

    def __repr__(self) -> str:
        array = self.array
        if not isinstance(array, Array) or isinstance(array, jax.core.Tracer):
            return f"Tensor({array!r})"
        values = np.array2string(np.asarray(array), separator=", ", prefix="       ")
        return f"Tensor(shape={self.shape}, dtype={self.dtype},\n       {values})"


jax.tree_util.register_pytree_node(
    Tensor, lambda tensor: ((tensor.array,), None), lambda _, leaves: Tensor(*leaves)
)


def _as_basic(item: Any) -> Any:
    """An item of an index that selects a view, or ``NotImplemented`` for one that copies."""
    if item is None or item is ... or isinstance(item, slice):
        return item
    if is_mask(item) or isinstance(item, list | range | Symbol):
        return NotImplemented
    value = staging.concrete(unboxed(item))
    return NotImplemented if value is None or value.ndim else int(value)


def _refuse_leak(old: Array, made_in: Any, new: Array) -> None:
    """A tracer that outlives its trace is useless, and the Tensor's value would be gone."""
    is_first_tracer = isinstance(new, jax.core.Tracer) and not isinstance(old, jax.core.Tracer)
    if is_first_tracer and made_in != get_opaque_trace_state():
        raise TracingError(
            "a Tensor from outside a JAX transform cannot be changed inside it: pass it as an "
            "argument and return it, or use jaxops.jit.to_static, which writes it back"
        )


def _to_array(data: Any, dtype: DType | None) -> Array:
    data = unboxed(data)
    leaves = jax.tree.leaves(data)
    if any(isinstance(leaf, Symbol) for leaf in leaves):
        raise ArgumentTypeError("data must have a value, received a Variable")
    if isinstance(data, Array) and (dtype is None or isinstance(data, jax.core.Tracer)):
        return data.astype(dtype or result_dtype(data))
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        stacked: Array = manipulation.stack([_to_array(item, dtype) for item in data])
        return stacked
    return jax.numpy.asarray(convert.host_array(data, "data", dtype))


def to_tensor(
    data: Any,
    dtype: DTypeLike | None = None,
    place: Place | str | None = None,
    stop_gradient: bool = False,
) -> Tensor:
    """A new Tensor holding ``data``: a number, nested list, NumPy or JAX array, or Tensor.

    Python floats give float32. Gradients flow back to a traced ``data`` unless ``stop_gradient``.
    """
    with blaming("to_tensor"):
        array = _to_array(data, None if dtype is None else dtypes.requested(dtype))
        array = lax.stop_gradient(array) if stop_gradient else array
        return Tensor(array if place is None else jax.device_put(array, as_place(place).device))
