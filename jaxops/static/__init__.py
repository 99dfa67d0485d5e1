"""``paddle.static``: build a Program once, then run it compiled."""

from jaxops.static.executor import Executor
from jaxops.static.guards import data, default_main_program, default_startup_program, program_guard
from jaxops.static.program import Block, Program
from jaxops.static.scope import Operator, Scope, global_scope, scope_guard
from jaxops.static.variable import Variable

__all__ = [
    "Block",
    "Executor",
    "Operator",
    "Program",
    "Scope",
    "Variable",
    "data",
    "default_main_program",
    "default_startup_program",
    "global_scope",
    "program_guard",
    "scope_guard",
]
