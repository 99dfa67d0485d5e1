"""Checking gradients, ops, and ops by name."""

from jaxops.testing.dtype_classes import OpTestWrapper, create_test_class, get_op_support_types
from jaxops.testing.gradients import check_grad
from jaxops.testing.gradients.findings import GradientError, GradientReport, InconclusiveError
from jaxops.testing.op_check import check_op
from jaxops.testing.op_test import OpTest, convert_float_to_uint16, convert_uint16_to_float

__all__ = [
    "GradientError",
    "GradientReport",
    "InconclusiveError",
    "OpTest",
    "OpTestWrapper",
    "check_grad",
    "check_op",
    "convert_float_to_uint16",
    "convert_uint16_to_float",
    "create_test_class",
    "get_op_support_types",
]
