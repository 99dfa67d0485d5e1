"""Op types that left Paddle's Python API with version 2.0, and live on in older models."""

from jaxops.core.checks import require
from jaxops.importers.graph import Value
from jaxops.importers.legacy.rewrites import scaled
from jaxops.importers.legacy.scope import Call
from jaxops.importers.legacy.slicing import items
from jaxops.importers.legacy.table import translates


def _flattened(call: Call, x: Value, start: int, stop: int) -> Value:
    """Merge axes ``start`` up to but not including ``stop``, of which there may be none."""
    require(
        0 <= start <= stop <= len(x.shape), "the axis", f"lie within {len(x.shape)} axes", start
    )
    if stop == start + 1:
        return x
    like = Value(x.name, (*x.shape[:start], None, *x.shape[stop:]), x.dtype)
    if stop == start:
        return call.step("unsqueeze", x, [start], like=like)
    return call.step("flatten", x, like=like, start_axis=start, stop_axis=stop - 1)


@translates("flatten", "flatten2")
def _flatten(call: Call) -> None:
    x, axis = call.input("X"), call.attribute("axis", 1)
    call.alias(_flattened(call, _flattened(call, x, axis, len(x.shape)), 0, axis))


@translates("fc")
def _fc(call: Call) -> None:
    inputs, axes = (call.input("Input"), call.input("W")), call.attribute("in_num_col_dims", 1)
    like = call.scope.fresh(call.target())
    y = call.step("matmul_with_flatten", *inputs, like=like, x_num_col_dims=axes)
    if call.has("Bias"):
        y = call.step("add", y, call.input("Bias"))
    activation = call.attribute("activation_type", "")
    require(activation in ("", "relu"), "activation_type", "be empty or 'relu'", activation)
    call.alias(call.step("relu", y) if activation else y)


def _without_last_axis(call: Call, ids: Value) -> Value:
    return call.step("squeeze", ids, [-1], like=Value(ids.name, ids.shape[:-1], ids.dtype))


@translates("lookup_table")
def _lookup_table(call: Call) -> None:
    ids = _without_last_axis(call, call.input("Ids"))
    call.finish("embedding", [ids, call.input("W")], padding_idx=call.attribute("padding_idx", -1))


@translates("one_hot")
def _one_hot(call: Call) -> None:
    ids = _without_last_axis(call, call.input("X"))
    call.finish("one_hot", [ids, call.operand("depth_tensor|depth", depth=-1)])


@translates("pad2d")
def _pad2d(call: Call) -> None:
    x, is_last = call.input("X"), call.attribute("data_format", "NCHW") == "NHWC"
    top, bottom, left, right = items(call, call.operand("Paddings|paddings", paddings=...), 4)
    mode, depth = call.attribute("mode", "constant"), [1 if is_last else 2]
    padded = call.step(
        "pad3d",
        call.step("unsqueeze", x, depth, like=Value(x.name, (None,) * 5, x.dtype)),
        [left, right, top, bottom, 0, 0],
        mode="replicate" if mode == "edge" else mode,
        pad_value=call.attribute("pad_value", 0.0),
        data_format="NDHWC" if is_last else "NCDHW",
    )
    call.finish("squeeze", [padded, depth])


@translates(
    *(f"{kind}_interp" for kind in ("linear", "bilinear", "trilinear", "bicubic", "nearest"))
)
def _interpolate(call: Call) -> None:
    """Before Paddle 3 a scale only chooses the size. Since then it also spaces the samples."""
    x, layout = call.input("X"), call.attribute("data_layout", "NCHW")
    size, sizes = call.operand("OutSize?"), call.operand("SizeTensor*?")
    scale = call.operand("Scale|scale", scale=0.0)
    factors, is_scaled = None, not (size or sizes) and (isinstance(scale, Value) or scale > 0)
    if is_scaled and call.op.major_version >= 3:
        factors = scale
    elif is_scaled:
        first = 1 if layout.endswith("C") else 2
        shape = call.step("shape", x, like=Value(x.name, (None,), "int32"))
        sizes_now = call.step("slice", shape, [first], [first + len(x.shape) - 2], axes=[0])
        extent = call.step("cast", sizes_now, dtype="float32")
        size = call.step("cast", scaled(call, extent, scale), dtype="int32")
    defaults = dict(out_d=0, out_h=0, out_w=0, interp_method="bilinear")
    defaults |= dict(align_corners=True, align_mode=1)
    options = {name: call.attribute(name, default) for name, default in defaults.items()}
    call.finish(call.op.type, [x, size, sizes, factors], data_format=layout, scale=[], **options)


@translates("cos_sim")
def _cosine_similarity(call: Call) -> None:
    x, y = (
        call.step("norm", _flattened(call, v, 1, len(v.shape)), axis=1, epsilon=0.0)
        for v in (call.input("X"), call.input("Y"))
    )
    call.finish("sum", [call.step("multiply", x, y), [1]], keepdim=True)


@translates("soft_relu")
def _soft_relu(call: Call) -> None:
    bound = call.attribute("threshold", 40.0)
    call.finish("softplus", [call.step("clip", call.input("X"), -bound, bound)])
