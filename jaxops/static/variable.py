"""Variables: the named values of a Program."""

from typing import TYPE_CHECKING, Any, NoReturn

from jaxops.core.handles import Size, Symbol
from jaxops.dtypes import DType
from jaxops.errors import ArgumentTypeError, JaxopsError
from jaxops.operators import Operators
from jaxops.static.shapes import Spec

if TYPE_CHECKING:
    from jaxops.static.program import Block


class Variable(Operators, Symbol):
    """A value that exists while its Program runs. Every top-level op is a method.

    A size of -1 is not known until then. A persistable Variable lives in the Scope between runs.
    """

    def __init__(self, block: "Block", name: str, persistable: bool = False) -> None:
        self.block, self.name, self.persistable = block, name, persistable
        self.declared: Spec | None = None
        """What may be fed. ``None`` for a Variable that only ops give a value."""
        self.spec: Spec | None = None
        """What the Variable holds after the ops so far."""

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
    def shape(self) -> Size:
        return Size(self.require_spec().shape)

    @property
    def dtype(self) -> DType:
        return self.require_spec().dtype

    def store(self, value: Any) -> None:
        self.block.assign(self, value)

    def _refuse_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ArgumentTypeError(
            f"variable {self.name!r} has no value until it is fetched with Executor.run"
        )

    __bool__ = __float__ = __int__ = __index__ = __array__ = numpy = item = _refuse_value

    def __repr__(self) -> str:
        known = f", shape={self.shape}, dtype={self.dtype}" if self.spec else ""
        return f"Variable({self.name!r}{known})"
