"""Reading and writing slices, whose bounds may be attributes, tensors or lists of tensors."""

from typing import Any

from jaxops.core.checks import require
from jaxops.importers.graph import Value
from jaxops.importers.legacy.rewrites import listed_values
from jaxops.importers.legacy.scope import Call
from jaxops.importers.legacy.table import translates
from jaxops.importers.params import MAX_RANK

_PAST_THE_START = -(2**31)


def items(call: Call, given: Any, count: int) -> list[Any]:
    """A list as it is, or the elements of a vector."""
    if not isinstance(given, Value):
        return given
    like = Value(given.name, (1,), given.dtype)
    return [call.step("slice", given, [i], [i + 1], like=like, axes=[0]) for i in range(count)]


def _end(call: Call, end: Any, step: Any) -> Any:
    """With a negative step, Paddle 2 takes an end of -1 to lie before the first element."""
    if not isinstance(step, Value) and step > 0:
        return end
    if not isinstance(end, Value):
        if end != -1:
            return end
        if not isinstance(step, Value):
            return _PAST_THE_START
        end = call.step("full_like", step, -1)
    flag = Value(end.name, end.shape, "bool")
    is_past = call.step("equal", end, -1, like=flag)
    if isinstance(step, Value):
        scalar = call.step("reshape", step, [1] * len(end.shape))
        is_past = call.step("logical_and", is_past, call.step("less_than", scalar, 0, like=flag))
    return call.step("masked_fill", end, is_past, _PAST_THE_START)


def _strided_bounds(call: Call, steps_name: str) -> list[list[Any]]:
    count = len(call.attribute("axes"))
    require(count <= MAX_RANK, "axes", f"number at most {MAX_RANK}", count)
    starts, ends, steps = (
        items(call, b, count) for b in _bounds(call, "starts", "ends", steps_name)
    )
    return [starts, [_end(call, *pair) for pair in zip(ends, steps, strict=True)], steps]


def _bounds(call: Call, *names: str) -> list[Any]:
    return [call.operand(f"{n.title()}Tensor|{n.title()}TensorList*|{n}", **{n: []}) for n in names]


@translates("slice")
def _slice(call: Call) -> None:
    x, (starts, ends) = call.input("Input"), _bounds(call, "starts", "ends")
    axes, dropped = call.attribute("axes"), call.attribute("decrease_axis", [])
    if not x.is_array:
        call.finish("slice", [x, starts, ends], axes=axes, decrease_axis=dropped)
    elif call.scope.fresh(call.target()).is_array:
        call.finish("slice_array", [x, starts, ends])
    else:
        call.finish("slice_array_dense", [x, starts])


@translates("strided_slice")
def _strided_slice(call: Call) -> None:
    x, bounds = call.input("Input"), _strided_bounds(call, "strides")
    axes, dropped = call.attribute("axes"), call.attribute("decrease_axis", [])

    def along(chosen: list[int]) -> list[list[Any]]:
        return [[bound[axes.index(axis)] for axis in chosen] for bound in bounds]

    if kept := [axis for axis in axes if axis not in dropped]:
        x = call.step("strided_slice", x, *along(kept), axes=kept)
    if dropped:  # as integer indices, for which -1 is the last element whatever the end says
        call.finish("slice", [x, *along(dropped)[:2]], axes=dropped, decrease_axis=dropped)
    else:
        call.alias(x)


@translates("set_value")
def _set_value(call: Call) -> None:
    call.ignore("dtype")  # it is the input's
    x, bounds = call.input("Input"), _strided_bounds(call, "steps")
    axes = {name: call.attribute(name, []) for name in ("axes", "decrease_axes", "none_axes")}
    shape, values = call.attribute("shape", []), listed_values(call)
    if call.has("ValueTensor"):
        call.finish("set_value_with_tensor", [x, call.input("ValueTensor"), *bounds], **axes)
    else:
        call.finish("set_value", [x, *bounds], shape=shape, values=values, **axes)
