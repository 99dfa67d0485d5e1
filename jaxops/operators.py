"""Python's operators and indexing, shared by Tensors and Variables."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxops import dtypes
from jaxops.core.handles import Handle, Size, Symbol, unboxed
from jaxops.core.staging import concrete
from jaxops.dtypes import DTypeLike, is_mask
from jaxops.errors import ArgumentTypeError, OutOfRangeError
from jaxops.ops import arithmetic, indexing, logic, manipulation, products, unary
from jaxops.ops.maths.integers import bitwise_left_shift, bitwise_right_shift
from jaxops.ops.nonzero import nonzero

_Method = Callable[..., Any]


def _reflected(fn: _Method) -> _Method:
    return lambda self, other: fn(other, self)


def _equality(fn: _Method) -> _Method:
    """``x == None`` is false, not an error, so that ``x in [None]`` works."""
    return lambda self, other: NotImplemented if isinstance(other, str | None) else fn(self, other)


def _as_index_item(item: Any) -> Any:
    if item is True:
        return None
    if item is False:
        return np.asarray(item)
    if isinstance(item, list | range):
        return np.asarray(item, None if len(item) else dtypes.int32)
    return unboxed(item)


def _mask_positions(mask: Any, shape: list[int]) -> list[Any]:
    values = mask if isinstance(mask, Symbol) else concrete(mask)
    if values is None:
        raise ArgumentTypeError(
            "a boolean index must be concrete, since it decides the result's shape: "
            "use where or masked_fill"
        )
    sizes = list(mask.known_shape if isinstance(mask, Symbol) else values.shape)
    differ = any(min(n, m) >= 0 and n != m for n, m in zip(sizes, shape, strict=False))
    if differ or not 0 < len(sizes) <= len(shape):
        raise OutOfRangeError(
            f"a boolean index must have the shape of the axes it covers, which start {shape}, "
            f"received {sizes}"
        )
    return list(nonzero(mask, as_tuple=True) if isinstance(mask, Symbol) else np.nonzero(values))


def split_index(index: Any, shape: list[int]) -> tuple[tuple[Any, ...], list[Any]]:
    """An index as ``ops.getitem`` takes it. Offsets are traced, so new ones do not recompile."""
    items = [_as_index_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    widths = [
        item.ndim if is_mask(item) else item is not None and item is not ... for item in items
    ]
    spec: list[Any] = []
    arrays: list[Any] = []
    axis = 0
    for item, width in zip(items, widths, strict=True):
        if isinstance(item, slice):
            bounds: list[Any] = [
                n if n is None or isinstance(n, Symbol) else operator.index(n)
                for n in (item.start, item.stop, item.step)
            ]
            is_fixed = not any(isinstance(n, Symbol) for n in bounds)
            is_known = is_fixed and axis < len(shape) and shape[axis] >= 0
            span = range(*slice(*bounds).indices(shape[axis])) if is_known else range(0)
            is_window = span.step == 1 and 0 < len(span) < shape[axis]
            spec.append(len(span) if is_window else slice(*bounds))
            arrays += [span.start] if is_window else []
        elif item is None or item is ...:
            spec.append(item)
        else:
            found = _mask_positions(item, shape[axis:]) if is_mask(item) else [item]
            spec += [indexing.ARRAY] * len(found)
            arrays += found
        axis += len(shape) - sum(widths) if item is ... else width
    return tuple(spec), arrays


class Operators(Handle):
    """Operators, and the methods that are not ops."""

    __slots__ = ()
    __array_ufunc__ = None  # makes `ndarray + x` defer to our operator
    __hash__ = object.__hash__

    __add__, __radd__ = arithmetic.add, _reflected(arithmetic.add)
    __sub__, __rsub__ = arithmetic.subtract, _reflected(arithmetic.subtract)
    __mul__, __rmul__ = arithmetic.multiply, _reflected(arithmetic.multiply)
    __truediv__, __rtruediv__ = arithmetic.divide, _reflected(arithmetic.divide)
    __floordiv__, __rfloordiv__ = arithmetic.floor_divide, _reflected(arithmetic.floor_divide)
    __mod__, __rmod__ = arithmetic.remainder, _reflected(arithmetic.remainder)
    __pow__, __rpow__ = arithmetic.pow, _reflected(arithmetic.pow)
    __matmul__, __rmatmul__ = products.matmul, _reflected(products.matmul)
    __and__, __rand__ = logic.bitwise_and, _reflected(logic.bitwise_and)
    __or__, __ror__ = logic.bitwise_or, _reflected(logic.bitwise_or)
    __xor__, __rxor__ = logic.bitwise_xor, _reflected(logic.bitwise_xor)
    __lshift__, __rlshift__ = bitwise_left_shift, _reflected(bitwise_left_shift)
    __rshift__, __rrshift__ = bitwise_right_shift, _reflected(bitwise_right_shift)
    __neg__, __pos__ = unary.neg, manipulation.clone
    __abs__, __invert__ = unary.abs, logic.bitwise_not
    __lt__, __le__ = logic.less_than, logic.less_equal
    __gt__, __ge__ = logic.greater_than, logic.greater_equal
    __eq__, __ne__ = _equality(logic.equal), _equality(logic.not_equal)

    @property
    def known_shape(self) -> Size:
        """The shape, with -1 for each size that is not known yet."""
        return self.shape

    @property
    def ndim(self) -> int:
        return len(self.known_shape)

    @property
    def size(self) -> int:
        """The number of elements, or -1 if that is not known yet."""
        return -1 if -1 in self.known_shape else math.prod(self.known_shape)

    @property
    def T(self) -> Any:  # noqa: N802
        """The axes in reverse order."""
        return manipulation.transpose(self, range(self.ndim)[::-1])

    def dim(self) -> int:
        return self.ndim

    def astype(self, dtype: DTypeLike) -> Any:
        return manipulation.cast(self, dtype)

    @property
    def mT(self) -> Any:  # noqa: N802
        """The last two axes swapped."""
        return self.matrix_transpose()

    def element_size(self) -> int:
        return self.dtype.itemsize

    def type_as(self, other: Any) -> Any:
        return self.astype(other.dtype)

    def repeat(self, *times: Any) -> Any:
        return manipulation.tile(self, *times)

    def __getitem__(self, index: Any) -> Any:
        if is_mask(index) and not np.ndim(index):
            return self[None][manipulation.reshape(index, [1])]
        return indexing.getitem(self, *split_index(index, self.known_shape))

    def __len__(self) -> int:
        if not self.ndim or self.known_shape[0] < 0:
            raise ArgumentTypeError(f"an array of shape {self.known_shape} has no known length")
        return self.known_shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))


_CASTS = dict(
    bool="bool", byte="uint8", char="int8", short="int16", int="int32", long="int64",
    half="float16", bfloat16="bfloat16", float="float32", double="float64",
    cfloat="complex64", cdouble="complex128",
)  # fmt: skip
for _name, _dtype in _CASTS.items():  # x.float() and the like
    setattr(Operators, _name, functools.partialmethod(Operators.astype, _dtype))
