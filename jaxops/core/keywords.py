"""PyTorch's names for the parameters of plain published functions, which no ``Binding`` serves."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from jaxops.errors import ArgumentTypeError, blaming

_F = TypeVar("_F", bound=Callable[..., Any])


def accepting(**own_names: str) -> Callable[[_F], _F]:
    """``@accepting(input="x")`` lets callers pass ``x`` as ``input``. Errors name the function."""

    def decorate(function: _F) -> _F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with blaming(function.__name__):
                renamed = {own_names.get(word, word): value for word, value in kwargs.items()}
                if len(renamed) < len(kwargs):
                    raise ArgumentTypeError(
                        f"one argument is given under two names in {list(kwargs)}"
                    )
                return function(*args, **renamed)

        return cast(_F, call)

    return decorate
