"""Paddle reads a call whose second argument is an axis, ``gather(x, 1, index)``, as PyTorch's."""

import functools
from collections.abc import Callable
from typing import Any

from jaxops.core import inplace, publish
from jaxops.core.registry import Function
from jaxops.errors import blaming


def with_torch_form(torch_form: Function) -> Callable[[Any], Function]:
    """Publish an op again, so that calls of the form ``(input, dim, ...)`` go to ``torch_form``."""

    def republish(call: Any) -> Function:
        name = call.op.name

        @functools.wraps(call)
        def either(*args: Any, **kwargs: Any) -> Any:
            if type(args[1]) is int if len(args) > 1 else "dim" in kwargs and "x" not in kwargs:
                with blaming(name):
                    return torch_form(*args, **kwargs)
            return call(*args, **kwargs)

        if call.op.inplace:
            publish(f"{name}_", method=True)(inplace.variant(either, call.op))
        return publish(name, method=True)(either)

    return republish
