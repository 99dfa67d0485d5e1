"""The errors that jaxops raises. Each is a ``ValueError``, and the built-in that fits it best."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass


class JaxopsError(ValueError):
    """A bad argument. The message starts with the op that received it."""

    op: str | None = None
    origin: str | None = None
    """Where the op was added to its Program."""

    def __str__(self) -> str:
        message = super().__str__() + (f" (added at {self.origin})" if self.origin else "")
        return f"{self.op}: {message}" if self.op else message


class ArgumentTypeError(JaxopsError, TypeError):
    """An argument has the wrong Python type or dtype."""


class OutOfRangeError(JaxopsError, IndexError):
    """An index, label or axis lies outside its range."""


class IntegerOverflowError(JaxopsError, OverflowError):
    """An integer does not fit the dtype that has to hold it."""


class DivisionByZeroError(JaxopsError, ZeroDivisionError):
    """An integer was divided by zero."""


class TracingError(JaxopsError, RuntimeError):
    """State from outside a JAX trace was used inside it in a way that would go wrong."""


class UnknownValueError(TracingError, ArgumentTypeError):
    """A value that decides a shape or an attribute is being traced, so it is not known."""


class MissingLibraryError(JaxopsError, ImportError):
    """An optional library is not installed."""


@contextlib.contextmanager
def needing(library: str, purpose: str) -> Iterator[None]:
    """Around the import of an optional library."""
    try:
        yield
    except ImportError:
        raise MissingLibraryError(f"{purpose} needs {library}: pip install {library}") from None


@dataclass(slots=True)
class blaming:  # noqa: N801
    """Name the op in errors raised inside. By default the outermost wins: the user called it."""

    op: str
    outermost: bool = True

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, JaxopsError) and (self.outermost or error.op is None):
            error.op = self.op
