"""What every op stands on: the decorator, input conversion, checks and the generator."""

from jaxops.core.definition import ArrayTree, Axes, Key, Operands, Scalar, Shape
from jaxops.core.registry import nn_op, op, publish

__all__ = ["ArrayTree", "Axes", "Key", "Operands", "Scalar", "Shape", "nn_op", "op", "publish"]
