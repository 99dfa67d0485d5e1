"""Variables: the named values of a Program."""

from typing import TYPE_CHECKING, Any, NoReturn

from jaxops.core.handles import Size, Symbol
from jaxops.core.staging import recorder
from jaxops.dtypes import DType
from jaxops.errors import ArgumentTypeError, JaxopsError
from jaxops.operators import Operators, split_index
from jaxops.ops import indexing, queries
from jaxops.static.differentiation import detach
from jaxops.static.shapes import Spec

if TYPE_CHECKING:
    from jaxops.static.block import Block


class Variable(Operators, Symbol):
    """A value that exists while its Program runs. Every top-level op is a method.

    A size of -1 is not known until then. A persistable Variable lives in the Scope between runs.
    """

    def __init__(self, block: "Block", name: str, persistable: bool = False) -> None:
        self.block, self.name, self._persistable = block, name, persistable
        self.declared: Spec | None = None
        """What may be fed. ``None`` for a Variable that only ops give a value."""
        self.spec: Spec | None = None
        """What the Variable holds after the ops so far."""
        self.trainable = False
        self.stop_gradient = False
        """Whether gradients that are appended from now on stop here."""
        self.scope_name = name
        self.lineage = object()
        """Shared with the Variable's twins in clones of the Program."""
        self.is_shared = False
        """Whether, were this a Tensor, another would see a write to it."""

    @property
    def persistable(self) -> bool:
        return self._persistable

    @persistable.setter
    def persistable(self, value: bool) -> None:
        self._persistable = value
        self.block.changed()

    def require_spec(self) -> Spec:
        if self.spec is None:
            raise JaxopsError(
                f"variable {self.name!r} has no shape yet: give create_var one, "
                "or append the op that writes it first"
            )
        return self.spec

    @property
    def recorder(self) -> "Block":
        return self.block

    @property
    def known_shape(self) -> Size:
        return Size(self.require_spec().shape)

    @property
    def shape(self) -> Size:
        """Inside ``to_static``, a size that is not known is a Variable, since -1 would be wrong."""
        known = self.known_shape
        if not self.block.is_capturing or -1 not in known:
            return known
        sizes = queries.shape(self)
        return Size(sizes[axis] if n < 0 else n for axis, n in enumerate(known))

    @property
    def size(self) -> Any:
        count = super().size
        return queries.numel(self) if count < 0 and self.block.is_capturing else count

    @property
    def dtype(self) -> DType:
        return self.require_spec().dtype

    def store(self, value: Any) -> None:
        block: Any = recorder.get() or self.block  # the guarded Program may be a clone of ours
        block.assign(self, value)

    def overwritten_by(self, result: Any) -> Any:
        """In a Program the Variable keeps its value. A captured function means the write."""
        if not self.block.is_capturing:
            return result
        if self.is_shared:
            raise JaxopsError(
                "with input_spec, to_static cannot change an argument, a view or a Tensor that "
                "has a view in place: clone it first"
            )
        self.store(result)
        return self

    def __setitem__(self, index: Any, value: Any) -> None:
        if not self.block.is_capturing:
            raise ArgumentTypeError(
                "a Variable cannot be changed in place: use x = static.setitem(x, index, value)"
            )
        self.overwritten_by(setitem(self, index, value))

    def detach(self) -> "Variable":
        """The same value, through which no gradient flows."""
        return detach(self)

    def _refuse_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ArgumentTypeError(
            f"variable {self.name!r} has no value until it is fetched with Executor.run: use "
            "jaxops ops on it, and static.nn.cond or while_loop to branch on it"
        )

    __bool__ = __float__ = __int__ = __index__ = __array__ = numpy = item = _refuse_value

    def __repr__(self) -> str:
        known = f", shape={self.known_shape}, dtype={self.dtype}" if self.spec else ""
        kind = "Parameter" if self.trainable else "Variable"
        return f"{kind}({self.name!r}{known}{', persistable' * self.persistable})"


def setitem(x: Variable, index: Any, value: Any) -> Variable:
    """A new Variable that holds ``x`` after ``x[index] = value``."""
    return indexing.setitem(x, *split_index(index, x.known_shape), value)
