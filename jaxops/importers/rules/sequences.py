"""Tensor arrays: the lists of tensors that Paddle's loops fill."""

from typing import Any

from jaxops.importers import arrays
from jaxops.importers.rules.table import Call, Input, rule


@rule("create_array")
def create(*, dtype: Any = None) -> Call:
    return Call(arrays.empty_list, {})


@rule("array_write_")
def write(array: Input, x: Input, index: Input) -> Call:
    return Call(arrays.list_write, {"array": array, "x": x, "index": index})


@rule("array_read slice_array_dense")
def read(array: Input, index: Input) -> Call:
    return Call(arrays.list_read, {"array": array, "index": index})


@rule("array_length lod_array_length")
def length(array: Input) -> Call:
    return Call(arrays.list_length, {"array": array})


@rule("array_pop")
def pop(array: Input, *, index: int = -1) -> Call:
    return Call(arrays.list_pop, {"array": array, "index": index}).giving(0, 1)


@rule("slice_array")
def take(array: Input, start: Input, end: Input) -> Call:
    return Call(arrays.list_slice, {"array": array, "start": start, "end": end})


@rule("array_to_tensor")
def join(array: Input, *, axis: int = 0, use_stack: bool = False) -> Call:
    return Call(arrays.list_join, {"array": array, "axis": axis, "stacks": use_stack}).giving(0, 1)
