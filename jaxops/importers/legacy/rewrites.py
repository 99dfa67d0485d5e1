"""The legacy op types whose PIR form depends on their attributes, or takes several ops."""

from typing import Any

from jaxops.core.checks import require
from jaxops.importers.graph import Value
from jaxops.importers.legacy.description import dtype_name
from jaxops.importers.legacy.scope import Call
from jaxops.importers.legacy.table import TRANSLATIONS, Translation, translates


def _ignoring(names: str, *types: str) -> None:
    """Let rows of the table accept attributes that have no effect on their results."""
    for type in types:

        def translate(call: Call, rest: Translation = TRANSLATIONS[type]) -> None:
            call.ignore(*names.split())
            rest(call)

        TRANSLATIONS[type] = translate


_ignoring("data_format", "softmax", "transpose", "transpose2")
_ignoring("overwrite", "gather")  # it concerns Paddle's gradient

_BINARY = {
    "elementwise_add": "add", "elementwise_sub": "subtract", "elementwise_mul": "multiply",
    "elementwise_div": "divide", "elementwise_max": "maximum", "elementwise_min": "minimum",
    "elementwise_fmax": "fmax", "elementwise_fmin": "fmin", "elementwise_mod": "remainder",
    "elementwise_floordiv": "floor_divide",
}  # fmt: skip
_COMPARISONS = ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")


@translates(*_BINARY, *_COMPARISONS, "elementwise_pow")
def _binary(call: Call) -> None:
    """``axis`` is where the operand of lower rank starts among the other's axes."""
    x, y, axis = call.input("X"), call.input("Y"), call.attribute("axis", -1)
    lower, gap = min(x, y, key=lambda v: len(v.shape)), abs(len(x.shape) - len(y.shape))
    if axis != -1 and gap and set(lower.shape) - {1}:
        missing = gap - axis if axis >= 0 else -1 - axis
        require(0 <= missing <= gap, "axis", f"lie between 0 and {gap}", axis)
        aligned = with_trailing_axes(call, lower, missing)
        x, y = (aligned, y) if lower is x else (x, aligned)
    call.finish(_BINARY.get(call.op.type, call.op.type), [x, y])


def with_trailing_axes(call: Call, x: Value, count: int) -> Value:
    if not count:
        return x
    result = call.step("unsqueeze", x, list(range(len(x.shape), len(x.shape) + count)))
    result.shape += (1,) * count
    return result


def scaled(call: Call, x: Value, scale: Any, bias: float = 0.0) -> Value:
    return call.step("scale", x, scale, bias=bias, bias_after_scale=True)


_REDUCTIONS = ("sum", "mean", "max", "min", "prod", "all", "any", "amax", "amin")


@translates(*(f"reduce_{name}" for name in _REDUCTIONS), "frobenius_norm")
def _reduce(call: Call) -> None:
    type, x = call.op.type.removeprefix("reduce_"), call.input("X")
    axis = call.operand("AxisTensor|AxisTensorList*|dim", dim=[0])
    axis = [] if call.attribute("reduce_all", False) else axis
    keepdim, code = call.attribute("keep_dim", False), call.attribute("out_dtype", -1)
    if type == "sum":
        dtype = call.output_dtype() if code < 0 else dtype_name(code)
        return call.finish(type, [x, axis], dtype=dtype, keepdim=keepdim)
    if code >= 0:
        x = call.step("cast", x, dtype=dtype_name(code))
    if type in ("all", "any", "amax", "amin"):
        call.finish(type, [x], axis=axis, keepdim=keepdim)
    elif type == "frobenius_norm":
        call.finish(type, [x, axis], keep_dim=keepdim, reduce_all=axis == [])
    else:
        call.finish(type, [x, axis], keepdim=keepdim)


@translates("pow")
def _pow(call: Call) -> None:
    x, y = call.input("X"), call.operand("FactorTensor|factor", factor=1.0)
    if isinstance(y, Value):
        call.finish("elementwise_pow", [x, call.step("cast", y, dtype=x.dtype)])
    else:
        call.finish("pow", [x], y=y)


@translates("allclose", "isclose")
def _closeness(call: Call) -> None:
    bounds = [call.operand("Rtol|rtol", rtol=1e-5), call.operand("Atol|atol", atol=1e-8)]
    bounds = [float(bound) if isinstance(bound, str) else bound for bound in bounds]
    inputs = [call.input("Input"), call.input("Other"), *bounds]
    call.finish(call.op.type, inputs, equal_nan=call.attribute("equal_nan", False))


@translates("relu6")
def _relu6(call: Call) -> None:
    if (top := call.attribute("threshold", 6.0)) == 6:
        call.finish("relu6", [call.input("X")])
    else:
        call.finish("hardtanh", [call.input("X")], t_min=0.0, t_max=top)


@translates("swish")
def _swish(call: Call) -> None:
    x, beta = call.input("X"), call.attribute("beta", 1.0)
    if beta == 1:
        call.finish("swish", [x])
    else:
        call.finish("multiply", [x, call.step("sigmoid", scaled(call, x, beta))])


@translates("hard_swish")
def _hard_swish(call: Call) -> None:
    x, offset = call.input("X"), call.attribute("offset", 3.0)
    top, scale = call.attribute("threshold", 6.0), call.attribute("scale", 6.0)
    if (offset, top, scale) == (3, 6, 6):
        return call.finish("hardswish", [x])
    gate = call.step("hardtanh", scaled(call, x, 1.0, offset), t_min=0.0, t_max=top)
    call.finish("multiply", [x, scaled(call, gate, 1 / scale)])


def _filling(call: Call, dtype: str) -> Any:
    """The text, where there is any, is exact; the number is a float32."""
    number, text = call.operand("ValueTensor|value", value=0.0), call.attribute("str_value", "")
    if isinstance(number, Value) or not text:
        return number
    return int(text) if "int" in dtype and text.lstrip("-").isdigit() else float(text)


@translates("fill_constant")
def _fill_constant(call: Call) -> None:
    shape = call.operand("ShapeTensor|ShapeTensorList*|shape", shape=[])
    dtype = dtype_name(call.attribute("dtype", 5))
    value = _filling(call, dtype)
    if not isinstance(value, Value):
        if isinstance(shape, list) and all(type(size) is int for size in shape):
            return call.finish("full", [], shape=shape, value=value, dtype=dtype)
        value = call.step(
            "full", like=Value("value", (), dtype), shape=[], value=value, dtype=dtype
        )
    call.finish("full_with_tensor", [value, shape], dtype=dtype)


@translates("fill_constant_batch_size_like")
def _fill_like_batch(call: Call) -> None:
    dtype = dtype_name(call.attribute("dtype", 5))
    options = {name: call.attribute(name, 0) for name in ("input_dim_idx", "output_dim_idx")}
    options |= dict(shape=call.attribute("shape"), value=_filling(call, dtype), dtype=dtype)
    call.finish("full_batch_size_like", [call.input("Input")], **options)


def listed_values(call: Call) -> list[Any]:
    """Before Paddle 3 each dtype had an attribute of its own."""
    kinds = ("", "bool_", "fp16_", "fp32_", "fp64_", "int32_", "int64_")
    return max((call.attribute(f"{kind}values", []) for kind in kinds), key=len)


@translates("assign_value")
def _assign_value(call: Call) -> None:
    dtype = dtype_name(call.attribute("dtype"))
    call.finish(
        "assign_value", [], shape=call.attribute("shape"), dtype=dtype, values=listed_values(call)
    )


@translates("uniform_random")
def _uniform(call: Call) -> None:
    call.ignore("diag_val")  # it is read only with diag_num, which is refused
    shape = call.operand("ShapeTensor|ShapeTensorList*|shape", shape=[])
    inputs = [shape, call.attribute("min", -1.0), call.attribute("max", 1.0)]
    dtype = dtype_name(call.attribute("dtype", 5))
    call.finish("uniform", inputs, dtype=dtype, seed=call.attribute("seed", 0))


@translates("split")
def _split(call: Call) -> None:
    x, axis = call.input("X"), call.operand("AxisTensor|axis", axis=0)
    sections = call.operand("SectionsTensorList*|sections", sections=[])
    count = call.attribute("num", 0)
    if sections:
        call.finish("split", [x, sections, axis], "Out*")
    else:
        call.finish("split_with_num", [x, axis], "Out*", num=count)


@translates("tril_triu")
def _triangle(call: Call) -> None:
    type = "tril" if call.attribute("lower", False) else "triu"
    call.finish(type, [call.input("X")], diagonal=call.attribute("diagonal", 0))


@translates("repeat_interleave")
def _repeat_interleave(call: Call) -> None:
    x, repeats = call.input("X"), call.operand("RepeatsTensor|Repeats", Repeats=0)
    options = dict(axis=call.attribute("dim", 0), output_size=call.attribute("output_size", -1))
    if isinstance(repeats, Value):
        call.finish("repeat_interleave_with_tensor_index", [x, repeats], **options)
    else:
        call.finish("repeat_interleave", [x], repeats=repeats, **options)


@translates("write_to_array")
def _write_to_array(call: Call) -> None:
    call.finish("array_write_", [call.scope.read(call.target()), call.input("X"), call.input("I")])
