"""Activation functions, and the parts of them that other families build on."""

from jaxops.ops.activation.rectifiers import relu
from jaxops.ops.activation.simplex import centred, log_normalised, normalised_exp, softmax
from jaxops.ops.activation.smooth import log_sigmoid, sigmoid, softplus

__all__ = [
    "centred",
    "log_normalised",
    "log_sigmoid",
    "normalised_exp",
    "relu",
    "sigmoid",
    "softmax",
    "softplus",
]
