"""Which Program is being built. Each thread has its own."""

import contextlib
import threading
from collections.abc import Iterator, Sequence

from jaxops.core.staging import recorder, recording
from jaxops.dtypes import DTypeLike
from jaxops.errors import ArgumentTypeError, blaming
from jaxops.static.program import Program
from jaxops.static.variable import Variable


class _Defaults(threading.local):
    def __init__(self) -> None:
        self.main, self.startup = Program(), Program()


_defaults = _Defaults()


def default_main_program() -> Program:
    """The Program that ``data`` adds to and ``Executor.run`` runs by default."""
    return _defaults.main


def default_startup_program() -> Program:
    """The Program that is run once, before the main one, to initialise its state."""
    return _defaults.startup


def program_or_default(program: Program | None) -> Program:
    if program is not None and not isinstance(program, Program):
        raise ArgumentTypeError(f"program must be a Program, received {program!r:.60}")
    return _defaults.main if program is None else program


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Record ops in ``main_program`` inside the block. ``enable_static`` is not needed."""
    startup = _defaults.startup if startup_program is None else startup_program
    for name, program in (("main_program", main_program), ("startup_program", startup)):
        if not isinstance(program, Program):
            raise ArgumentTypeError(
                f"program_guard: {name} must be a Program, received {program!r}"
            )
    outer = _defaults.main, _defaults.startup
    _defaults.main, _defaults.startup = main_program, startup
    try:
        with recording(main_program.global_block()):
            yield
    finally:
        _defaults.main, _defaults.startup = outer


def enable_static() -> None:
    """Record ops that take no array, such as ``randn``, in the default main Program."""
    recorder.set(_defaults.main.global_block())


def disable_static() -> None:
    """Run such ops at once again."""
    recorder.set(None)


def in_dynamic_mode() -> bool:
    """Whether ops that take no array run at once."""
    return recorder.get() is None


def data(name: str, shape: Sequence[int | None], dtype: DTypeLike | None = None) -> Variable:
    """An input of the current Program, float32 by default. ``None`` or -1 is any size."""
    with blaming("data"):
        if name is None or shape is None:
            raise ArgumentTypeError(
                f"name and shape must be given, received {name!r} and {shape!r}"
            )
        return _defaults.main.global_block().create_var(name, shape, dtype)
