"""The ops of quantised models, computed in floating point as Paddle's plain kernels do."""

from jaxops.core.checks import require
from jaxops.importers.graph import Value
from jaxops.importers.legacy.rewrites import scaled, with_trailing_axes
from jaxops.importers.legacy.scope import Call
from jaxops.importers.legacy.table import translates


def _levels(call: Call) -> tuple[int, int]:
    bits = call.attribute("bit_length", 8)
    require(1 < bits <= 16, "bit_length", "lie between 2 and 16", bits)
    call.ignore("moving_rate", "InAccum", "InState")  # these only update a scale during training
    return call.attribute("qmin", -(2 ** (bits - 1))), call.attribute("qmax", 2 ** (bits - 1) - 1)


def _quantised(call: Call, x: Value, scale: Value, round_type: int) -> Value:
    """``x`` in whole steps, ``scale`` being the last. Gradients ignore the rounding."""
    low, high = _levels(call)
    round_type = call.attribute("round_type", round_type)
    require(round_type in (0, 1), "round_type", "be 0 or 1", round_type)
    inverse = call.step("reciprocal", call.step("clip", scale, 1e-30, None))
    exact = call.step("multiply", x, scaled(call, inverse, float(high)))
    exact = call.step("clip", exact, -high if round_type else low, high)
    if round_type:  # halves go away from zero, and otherwise to even
        size = call.step("floor", scaled(call, call.step("abs", exact), 1.0, 0.5))
        whole = call.step("copysign", size, exact)
    else:
        whole = call.step("round", exact)
    return call.step("add", exact, call.step("share_data", call.step("subtract", whole, exact)))


def _restored(call: Call, steps: Value, scale: Value) -> Value:
    return call.step("multiply", steps, scaled(call, scale, 1 / _levels(call)[1]))


@translates("quantize_linear", "dequantize_linear")
def _linear(call: Call) -> None:
    call.ignore("ZeroPoint", "round_type")  # Paddle's kernels never read the zero point
    x, scale, axis = call.input("X"), call.input("Scale"), call.attribute("quant_axis", 0)
    if axis >= 0:
        scale = with_trailing_axes(call, scale, len(x.shape) - 1 - axis)
    if call.attribute("only_observer", False):
        _levels(call)
        y = x
    elif call.op.type == "dequantize_linear":
        y = _restored(call, call.step("cast", x, dtype=scale.dtype), scale)
    else:
        require(call.attribute("is_test", True), "is_test", "be True", False)
        y = _quantised(call, x, scale, round_type=0)
    call.alias(y, "Y")


@translates(
    "fake_quantize_dequantize_abs_max",
    "fake_channel_wise_quantize_dequantize_abs_max",
    "fake_quantize_dequantize_moving_average_abs_max",
)
def _simulated(call: Call) -> None:
    x = call.input("X")
    if "moving" in call.op.type:
        require(call.attribute("is_test", False), "is_test", "be True", False)
        scale = call.input("InScale")
    else:
        kept = call.attribute("quant_axis", 0) if "channel" in call.op.type else None
        axes = [axis for axis in range(len(x.shape)) if axis != kept]
        scale = call.step("share_data", call.step("abs", x))
        scale = call.step("max", scale, axes, keepdim=True) if axes else scale
    call.alias(_restored(call, _quantised(call, x, scale, round_type=1), scale))


@translates("moving_average_abs_max_scale")
def _observer(call: Call) -> None:
    _levels(call)
    if "Out" in call.op.outputs:
        call.alias(call.input("X"))
