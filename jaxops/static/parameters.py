"""State that the startup Program initialises."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from jaxops import dtypes
from jaxops.core import autocast
from jaxops.core.checks import require
from jaxops.core.staging import recording
from jaxops.dtypes import DType, DTypeLike
from jaxops.errors import ArgumentTypeError, blaming
from jaxops.ops import creation, manipulation
from jaxops.static.block import as_spec
from jaxops.static.guards import default_main_program, default_startup_program
from jaxops.static.initializers import Constant, XavierUniform
from jaxops.static.variable import Variable

Initializer = Callable[[tuple[int, ...], DType], Any]
"""Makes the first value from a shape and a dtype, with jaxops ops."""

GENERATED_NAME = re.compile(r"\b(?:parameter|global_var)#\d+")
"""Numbered across Programs, which may share a Scope."""
_numbers = itertools.count()


@dataclass
class ParamAttr:
    """A parameter's name, its initializer, and whether training changes it."""

    name: str | None = None
    initializer: Initializer | None = None
    _: KW_ONLY
    trainable: bool = True


def _create(
    name: str, shape: Sequence[int], dtype: DTypeLike, initializer: Initializer
) -> Variable:
    spec = as_spec(shape, dtype)
    require(-1 not in spec.shape, "shape", "be fully known", shape)
    if not callable(initializer):
        raise ArgumentTypeError(f"the initializer must be callable, received {initializer!r:.60}")
    main, startup = (p().global_block() for p in (default_main_program, default_startup_program))
    for block in (main, startup):
        if (twin := block.vars.get(name)) is not None:  # as in Paddle, one name is one parameter
            same = twin.persistable and (tuple(twin.shape), twin.dtype) == (spec.shape, spec.dtype)
            require(same, "name", f"be new, or that of the same state, not of {twin}", repr(name))
    if name not in startup.vars:
        with recording(startup), autocast.applying(None):
            value = startup.as_variable(initializer(spec.shape, spec.dtype))
            require(
                value.shape == spec.shape, "the initializer", f"give shape {shape}", value.shape
            )
            value = manipulation.cast(value, spec.dtype) if value.dtype != spec.dtype else value
            startup.create_var(name, shape, dtype, persistable=True).store(value)
    return main.vars[name] if name in main.vars else main.create_var(name, shape, dtype, True)


def create_parameter(
    shape: Sequence[int],
    dtype: DTypeLike,
    name: str | None = None,
    attr: ParamAttr | str | None = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Variable:
    """A trainable Variable of the main Program, which the startup Program initialises.

    By default a bias starts at zero, and anything else is drawn as ``XavierUniform`` does.
    """
    with blaming("create_parameter"):
        attr = ParamAttr(attr) if isinstance(attr, str | None) else attr
        if not isinstance(attr, ParamAttr):
            raise ArgumentTypeError(f"attr must be a ParamAttr or a name, received {attr!r:.60}")
        is_float = dtypes.is_inexact(dtypes.parse(dtype))
        default: Initializer = XavierUniform() if is_float and not is_bias else Constant()
        parameter = _create(
            attr.name or name or f"parameter#{next(_numbers)}",
            shape,
            dtype,
            attr.initializer or default_initializer or default,
        )
    parameter.trainable = attr.trainable and is_float
    return parameter


def create_global_var(
    shape: Sequence[int],
    value: float,
    dtype: DTypeLike,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Variable:
    """A Variable filled with ``value``: once, by the startup Program, if it is persistable."""
    with blaming("create_global_var"):
        require(not force_cpu, "force_cpu", "be False (a Program runs on one place)", force_cpu)
        name = name or f"global_var#{next(_numbers)}"
        if persistable:
            return _create(name, shape, dtype, Constant(value))
        block = default_main_program().global_block()
        with recording(block):
            filled = creation.full(shape, value, dtype)
        block.create_var(name).store(filled)
        return block.var(name)
