"""``paddle.static``: build a Program once, then run it compiled."""

from jaxops.static import nn
from jaxops.static.backward import append_backward, gradients
from jaxops.static.block import Block
from jaxops.static.capture import InputSpec
from jaxops.static.checkpoints import load, save
from jaxops.static.executor import Executor
from jaxops.static.guards import data, default_main_program, default_startup_program, program_guard
from jaxops.static.minimize import minimize
from jaxops.static.model import Model
from jaxops.static.parameters import create_global_var, create_parameter
from jaxops.static.program import Program
from jaxops.static.saving import load_inference_model, save_inference_model
from jaxops.static.scope import Operator, Scope, global_scope, scope_guard
from jaxops.static.variable import Variable, setitem

__all__ = [
    "Block",
    "Executor",
    "InputSpec",
    "Model",
    "Operator",
    "Program",
    "Scope",
    "Variable",
    "append_backward",
    "create_global_var",
    "create_parameter",
    "data",
    "default_main_program",
    "default_startup_program",
    "global_scope",
    "gradients",
    "load",
    "load_inference_model",
    "minimize",
    "nn",
    "program_guard",
    "save",
    "save_inference_model",
    "scope_guard",
    "setitem",
]
