"""What the dispatcher needs from Tensors and Variables, which are defined above the ops."""

from typing import TYPE_CHECKING, Any, Self

from jax import Array

from jaxops.core.methods import Methods
from jaxops.core.staging import Recorder
from jaxops.dtypes import DType


class Size(list[int]):
    """A shape. It equals a list, as Paddle's does, and a tuple, as JAX's does."""

    def __eq__(self, other: object) -> bool:
        return super().__eq__(list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other


class Handle(Methods):
    """Stands for an array. Registering an op adds it to this class as a method."""

    __slots__ = ()

    @property
    def shape(self) -> Size:
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    def store(self, value: Any) -> None:
        """Make ``value`` what this handle stands for from now on."""
        raise NotImplementedError

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Box(Handle):
    """A handle that holds its value: a Tensor."""

    __slots__ = ()

    def __init__(self, array: Array) -> None:
        raise NotImplementedError

    @property
    def array(self) -> Array:
        raise NotImplementedError

    def share_storage(self, base: Self, kernel: Any, piece: int) -> None:
        """Become a view of ``base``, as the ``piece``-th result of a view op."""
        raise NotImplementedError

    def require_storable(self, value: Array) -> None:
        """Raise if ``store`` would."""
        raise NotImplementedError

    def become(self, other: Self) -> None:
        """Take over the shape, dtype and storage of ``other``."""
        raise NotImplementedError


class Symbol(Handle):
    """A handle whose value exists only while a Program runs: a Variable."""

    __slots__ = ()

    @property
    def recorder(self) -> Recorder:
        raise NotImplementedError

    def overwritten_by(self, result: Any) -> Any:
        """What an in-place op on this handle returns."""
        raise NotImplementedError


def unboxed(value: Any) -> Any:
    """A Tensor's array, or anything else as it is."""
    return value.array if isinstance(value, Box) else value


def is_box(value: Any) -> bool:
    """As ``is_leaf``, keeps the Tensors in a pytree whole."""
    return isinstance(value, Box)


def is_handle(value: Any) -> bool:
    return isinstance(value, Handle)
