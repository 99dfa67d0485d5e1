"""Exports small models as ``.pdmodel``, with Paddle's outputs: ``legacy_zoo.py FOLDER [NAME ...]``.

Beside each model it writes ``NAME.npz``, with inputs ``x{run}_{i}`` and outputs ``y{run}_{i}`` at
several sizes. Paddle 2.6 exports them all, and Paddle 3.3 with ``FLAGS_enable_pir_api=0`` a few.
``tests/importers/legacy_models.zip`` holds what Paddle 2.6.2 writes when no name is given.
"""

import sys
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.base.layer_helper import LayerHelper
from paddle.base.proto.framework_pb2 import ProgramDesc
from paddle.vision import ops as V

MODELS = {}
IMAGE, SEQUENCE, MATRIX = [-1, 4, 8, 6], [-1, -1, 6], [-1, 6]


def declarative(*inputs, layers=lambda: [], static=False):
    """Adds a model. An input is a shape, or (shape, dtype, low, high); layers are passed first.

    to_static would apply a decorator of any other name again.
    """

    def register(function):
        specs = [i if isinstance(i, tuple) else (i, "float32", -1, 1) for i in inputs]
        MODELS[function.__name__] = function, specs, layers, static
        return function

    return register


def raw(type, inputs, outputs=("Out",), dtype="float32", **attrs):
    """An op that only older releases' Python code emits."""
    helper = LayerHelper(type)
    made = {slot: helper.create_variable_for_type_inference(dtype) for slot in outputs}
    helper.append_op(type=type, inputs=inputs, outputs=made, attrs=attrs)
    return made[outputs[0]]


@declarative(MATRIX)
def activations(x):
    plain = (F.relu, F.relu6, F.sigmoid, F.silu, F.swish, F.mish, F.gelu, F.hardswish, F.selu)
    plain += (F.hardsigmoid, F.hardtanh, F.hardshrink, F.softshrink, F.tanhshrink, F.softplus)
    plain += (F.softsign, F.log_sigmoid, F.thresholded_relu, F.softmax, F.log_softmax, paddle.stanh)
    x = x * 8
    tuned = [F.leaky_relu(x, 0.3), F.elu(x, 0.4), F.celu(x, 2.0), F.gelu(x, True), F.glu(x)]
    return [f(x) for f in plain] + tuned + [F.softplus(x, 2, 3), F.softmax(x, 0)]


@declarative(MATRIX)
def unary(x):
    names = "abs acos asin asinh atan atanh ceil cos cosh erf erfinv exp expm1 floor log1p round "
    names += "sign sin sinh square tan tanh trunc isnan isinf isfinite zeros_like ones_like"
    positive = "log log2 log10 sqrt rsqrt reciprocal acosh lgamma digamma"
    ys = [getattr(paddle, name)(x) for name in names.split()]
    ys += [getattr(paddle, name)(x + 3) for name in positive.split()]
    return [*ys, paddle.logit(x.abs(), 0.2), x.clip(-0.2, 0.4), x.clip(max=x.mean()), x**3]


@declarative(MATRIX, [6])
def binary(x, y):
    names = "add subtract multiply divide maximum minimum fmax fmin remainder heaviside equal "
    names += "not_equal less_than less_equal greater_than greater_equal kron matmul"
    a, b, i = x > 0, y > 0, (x * 9).astype("int64").abs()
    ys = [getattr(paddle, name)(x, y) for name in names.split()]
    ys += [a & b, a | b, a ^ b, ~a, paddle.logical_and(a, b), paddle.logical_or(a, b), i // 2]
    ys += [paddle.logical_xor(a, b), paddle.logical_not(a), (x + 2) ** y, i % 4, i * 3 + 1]
    ys += [paddle.where(a, x, y), paddle.lerp(x, y, 0.3), paddle.scale(x, 2.0, 3.0, False)]
    ys += [paddle.isclose(x, y.expand_as(x), 0.1, 0.5), paddle.allclose(x, x + 0.01, atol=0.1)]
    return [*ys, paddle.add_n([x, x, x]), paddle.scale(x, y.max()), paddle.mv(x, y), x.atan2(x + 1)]


@declarative(IMAGE)
def reductions(x):
    names = ["sum", "mean", "max", "min", "prod", "amax", "amin", "logsumexp", "std", "argmax"]
    ys = [getattr(paddle, name)(x, 2) for name in names]
    ys += [getattr(paddle, name)(x) for name in names]
    ys += [x.sum([1, -1], keepdim=True), (x > 0).sum(1), (x > 0.9).any(1), (x > -0.9).all(-1)]
    ys += [x.argmin(1, True, "int32"), x.cumsum(1), x.cumsum(), x.cumprod(1), x.norm(1, 1)]
    ys += [*x.topk(2, 1), *x.topk(3, largest=False), x.argsort(2, True), x.sort(), *x.kthvalue(2)]
    return [*ys, x.norm("fro", [2, 3]), F.normalize(x), x.logcumsumexp(1), x.norm(2)]


@declarative(IMAGE)
def layout(x):
    ys = [x.reshape([0, -1, 6]), x.transpose([0, 2, 3, 1]), x.flatten(1, 2), x.flip([1, 2])]
    ys += [x.unsqueeze([0, 3]), x[:, :1].squeeze(1), *x.split(2, 1), *x.split([1, -1, 2], 2)]
    ys += [*x.unbind(1), *x.unstack(1), paddle.stack([x, x], 2), paddle.concat([x, x * 2], -1)]
    ys += [x.tile([1, 2, 1, 1]), x[:, :1].expand([-1, 3, -1, -1]), x.roll([1, 2], [1, 3])]
    ys += [x[:, 1], x[:, 1:, ::2], x[..., ::-1], x[:, None, -1, 2:-1], x[0, 0, 0, 0], x.roll(3)]
    ys += [paddle.tril(x, 1), paddle.triu(x), x.diagonal(1, 2, 3), x.repeat_interleave(2, 1)]
    ys += [F.pad(x, [1, 2, 0, 1], mode) for mode in ("constant", "reflect", "replicate")]
    ys += [F.pad(x, [0, 0, 1, 0, 0, 2, 1, 1], value=2.0), F.pixel_shuffle(x, 2), F.unfold(x, 3)]
    ys += [F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2), paddle.crop(x, [1, 2, 3, 4], [0] * 4)]
    return [*ys, F.fold(F.unfold(x, 2), [8, 6], 2), F.maxout(x, 2), x.trace(0, 2, 3)]


@declarative(SEQUENCE)
def shape_arithmetic(x):
    n, t = paddle.shape(x)[0], paddle.shape(x)[1]
    ys = [x.reshape([n * t, 6]), x.reshape(paddle.shape(x.transpose([1, 0, 2]))), x[:, : t - 1]]
    ys += [paddle.zeros([n, 2]), paddle.full([n, t], 2.5), paddle.arange(t), x[:, t - 1]]
    ys += [paddle.full(paddle.shape(x), x.mean()), x[:1].expand([n + 1, t, 6]), x.tile([n, 1, 1])]
    ys += [paddle.linspace(0, 1, 5), paddle.eye(3, 4), x.numel(), x.topk(t - 1, 1)[0]]
    ys += [paddle.full_like(x, -np.inf), paddle.full([2], 2**30 + 1, "int64"), x[:, 1:t:2]]
    ys += [*x.split([1, t - 1], 1), x * t.astype("float32") ** -0.5, x.roll(t - 1, 1)]
    ys += [paddle.to_tensor([[1.5, 2.0]]), paddle.to_tensor([3, 4]), paddle.to_tensor([True])]
    return [*ys, *paddle.meshgrid(paddle.arange(n), paddle.arange(t))]


@declarative(MATRIX, ([-1], "int64", 0, 2), layers=lambda: [nn.Embedding(5, 3, padding_idx=1)])
def indexing(embed, x, i):
    column = i.unsqueeze(1)
    ys = [embed(i), x.gather(i), x.gather(i, 1), x.gather_nd(column), x.index_select(i, 1), x[i]]
    ys += [x.index_sample(column), x.take_along_axis(column, 1), F.one_hot(i, 3)]
    ys += [
        x.put_along_axis(column, x[:, :1] * 9, 1),
        x.scatter(i, x, False),
        x.scatter_nd_add(column, x),
    ]
    ys += [paddle.searchsorted(x[0].sort(), x), x.index_add(i, 0, x), F.sequence_mask(i, 3)]
    y = x * 1
    y[:, 1] = 2.0
    y[:, 2:4] = x[:, :2]
    y[0, ::2] = -1.0
    return [*ys, y]


@declarative(MATRIX)
def data_dependent(x):
    unique = paddle.unique((x * 3).astype("int64"), return_inverse=True, return_counts=True)
    return [paddle.nonzero(x > 0), x.masked_select(x > 0), *unique, x[x[:, 0] > x[:, 0].min()]]


def _convolutions():
    return [
        nn.Conv2D(4, 6, 3, 2, 1),
        nn.Conv2D(4, 4, 3, padding="SAME", groups=4),
        nn.Conv2D(4, 2, 2, padding=[1, 0, 2, 1], dilation=2, groups=2),
        nn.Conv2D(6, 2, 3, data_format="NHWC"),
        nn.Conv2DTranspose(4, 3, 3, 2, 1, output_padding=1),
        nn.Conv2DTranspose(4, 4, 2, 2, groups=4),
        nn.BatchNorm2D(4),
        nn.BatchNorm(4, act="relu"),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2D(4),
        nn.LayerNorm([8, 6]),
        nn.PReLU(4),
        nn.PReLU(),
        nn.LocalResponseNorm(3),
        nn.Dropout(0.3),
        nn.Dropout(0.3, mode="downscale_in_infer"),
        nn.Linear(6, 2),
        nn.Sequential(nn.Flatten(2), nn.Conv1D(4, 2, 3), nn.MaxPool1D(2), nn.BatchNorm1D(2)),
    ]


@declarative(IMAGE, layers=lambda: [nn.LayerList(_convolutions())])
def convolutions(layers, x):
    return [layer(x) for layer in layers]


@declarative([-1, 2, 2, 3, 4], layers=lambda: [nn.Conv3D(2, 3, 2), nn.Conv3DTranspose(2, 3, 2, 2)])
def volumes(conv, transposed, x):
    resized = F.interpolate(x, [3, 4, 3], mode="trilinear", data_format="NCDHW")
    return conv(x), transposed(x), F.max_pool3d(x, 2), F.adaptive_avg_pool3d(x, 2), resized


@declarative(IMAGE)
def pooling(x):
    ys = [F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 3, 2, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1)]
    ys += [F.avg_pool2d(x, 3, 2, 1, exclusive=False), F.adaptive_avg_pool2d(x, [3, 4])]
    pooled, where = F.max_pool2d(x, 2, return_mask=True)
    return [*ys, F.adaptive_max_pool2d(x, 3), where, F.max_unpool2d(pooled, where, 2)]


@declarative([-1, 2, -1, 6])
def resizing(x):
    size = paddle.shape(x)[2:]
    ys = [F.interpolate(x, scale_factor=1.5, mode=m) for m in ("nearest", "bilinear", "bicubic")]
    ys += [F.interpolate(x, [5, 7], mode="bilinear", align_corners=True)]
    ys += [F.interpolate(x, [5, 7], mode="bilinear", align_mode=1), F.interpolate(x, size * 2)]
    ys += [F.interpolate(x, [size[0] + 1, 9], mode="bilinear")]
    ys += [F.interpolate(x[:, :, 0], [9], mode="linear", data_format="NCW")]
    grid = F.affine_grid(x[:, :, 0, :3], paddle.shape(x))
    return [*ys, F.grid_sample(x, grid), F.grid_sample(x, grid, "nearest", "border", False)]


def _encoder():
    return [nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 8, activation="gelu"), 2)]


@declarative(SEQUENCE, layers=_encoder)
def transformer(encoder, x):
    return encoder(x), paddle.einsum("btd,bsd->bts", x, x), paddle.bmm(x, x.transpose([0, 2, 1]))


def _recurrent():
    return [nn.LSTM(6, 4, 2, "bidirect"), nn.GRU(6, 3), nn.SimpleRNN(6, 3, activation="relu")]


@declarative(SEQUENCE, ([-1], "int64", 1, 4), layers=_recurrent)
def recurrent(lstm, gru, simple, x, lengths):
    y, (h, c) = lstm(x)
    return [y, h, c, *gru(x, sequence_length=lengths), *simple(x)]


@declarative(SEQUENCE, layers=lambda: [nn.RNN(nn.GRUCell(6, 3)), nn.RNN(nn.LSTMCell(6, 3), True)])
def cells(gru, lstm, x):
    return [*gru(x), lstm(x)[0]]


@declarative(MATRIX, layers=lambda: [nn.Linear(6, 6)])
def branches(linear, x):
    if x.mean() > 0:
        y, z = linear(x), x
    else:
        y, z = x * 2, x - 1
    if paddle.shape(x)[0] > 2:
        if x[0, 0] > 0:
            y = y + 1
        z = z.tanh()
    return y, z


@declarative(MATRIX, layers=lambda: [nn.Linear(6, 6)])
def loops(linear, x):
    total = x.abs().sum()
    while total < 100:
        total = total * 2
        x = linear(x).tanh()
    for i in range(paddle.shape(x)[0]):
        for _ in range(i):
            x = x * 0.9
        if x[i, 0] > 0:
            x = x + 0.1
    return x, total


@declarative(MATRIX)
def early_exits(x):
    for i in range(paddle.shape(x)[0]):
        if x[i].sum() > 1.5:
            break
        x = x + 0.2
    if x.mean() > 0.3:
        return x * 2
    return x - 1


@declarative(SEQUENCE, layers=lambda: [nn.Linear(6, 6)])
def lists(linear, x):
    state, steps = x[:, 0], []
    for t in range(paddle.shape(x)[1]):
        state = linear(state + x[:, t]).tanh()
        steps.append(state)
    return paddle.stack(steps, 1), paddle.concat(steps, 0), steps[1]


@declarative(SEQUENCE)
def late_variables(x):
    """Variables that first get a value inside a branch or a loop."""
    for t in range(paddle.shape(x)[1]):
        last = x[:, t] * 2
    count = paddle.zeros([], "int32")
    while x.abs().max() > 0.2:
        halved = x / 2
        x, count = halved, count + 1
    if x.mean() > 0:
        extra = x + 1
    if x.mean() > 0:
        x = x * extra
    return last, halved, count, x


@declarative(MATRIX, layers=lambda: [nn.Embedding(6, 6), nn.GRUCell(6, 6)])
def decoder(embed, cell, state):
    """Greedy decoding into a buffer, as PaddleOCR's attention heads do."""
    batch = paddle.shape(state)[0]
    scores, token = paddle.zeros([batch, 5, 6]), paddle.zeros([batch], "int64")
    for i in range(paddle.to_tensor(5)):
        output, state = cell(embed(token), state)
        token = output.argmax(1)
        scores[:, i, :] = output
        if (token == 1).all():
            break
    return scores, token


@declarative(MATRIX, static=True)
def overwriting(x):
    total, i = x * 1, paddle.zeros([1], "int64")
    before = total + 1
    paddle.assign(total * 3, total)
    going = paddle.less_than(i, paddle.full([1], 3, "int64"))
    loop = paddle.static.nn.control_flow.While(going)
    with loop.block():
        paddle.assign(total * 0.5 + x, total)
        paddle.increment(i)
        paddle.assign(i < 3, going)
    pick = (x[0, 0] > 0).astype("int32") + (x[0, 1] > 0).astype("int32")
    picked = paddle.static.nn.switch_case(pick, [lambda: x + 1, lambda: x * 2, lambda: -x])
    return before, total, i, picked


@declarative([-1, 14, 4, 4], ([-1, 2], "int32", 50, 90))
def yolo(x, size):
    boxes, scores = V.yolo_box(x * 3, size, [10, 13, 16, 30], 2, 0.1, 16)
    scores = scores.transpose([0, 2, 1])
    return [boxes, scores, *V.matrix_nms(boxes, scores, 0.2, 0.2, 20, 10, background_label=-1)[:2]]


@declarative([-1, 12, 4], [-1, 3, 12], static=True)
def multiclass_nms(boxes, scores):
    corner = boxes[..., :2].abs()
    inputs = {"BBoxes": paddle.concat([corner, corner + 0.5 + boxes[..., 2:].abs()], -1)}
    inputs["Scores"] = scores
    limits = dict(score_threshold=0.1, nms_top_k=8, keep_top_k=6, nms_threshold=0.4)
    slots = ["NmsRoisNum", "Out", "Index"]
    counts = raw("multiclass_nms3", inputs, slots, "int32", background_label=-1, **limits)
    return raw("multiclass_nms3", inputs, slots[::-1][1:] + slots[2:], **limits), counts


@declarative([1, 8, 8, 6], [3, 2], [1, 18, 6, 4], layers=lambda: [V.DeformConv2D(8, 2, 3)])
def regions(deform, x, corners, offset):
    boxes = paddle.concat([corners.abs(), corners.abs() + 3], 1)
    count = paddle.full([1], 3, "int32")
    ys = [f(x, boxes, count, 2) for f in (V.roi_align, V.roi_pool)]
    ys += V.prior_box(x, x, [2.0], [4.0], [2.0], flip=True)
    ys += [V.box_coder(boxes, [0.1, 0.1, 0.2, 0.2], boxes * 1.1), V.nms(boxes, 0.7)]
    return [*ys, deform(x, offset), deform(x, offset, offset[:, :9])]


@declarative([3, 3], MATRIX)
def algebra(a, x):
    a = a @ a.T + paddle.eye(3)
    ys = [a.inverse(), paddle.linalg.det(a), a.cholesky(), paddle.linalg.solve(a, a + 1)]
    ys += [paddle.addmm(a, a, a, 0.5, 2.0), paddle.diag(a), paddle.dot(x, x), a.cross(a + 1, 1)]
    spectrum = paddle.fft.rfft(x)
    return [*ys, spectrum.real(), spectrum.imag(), paddle.fft.irfft(spectrum), a.matrix_power(2)]


@declarative(MATRIX, ([-1], "int64", 0, 6))
def losses(x, label):
    ys = [F.cross_entropy(x, label), F.nll_loss(x, label), F.mse_loss(x, x * 2)]
    ys += [F.binary_cross_entropy(x.abs(), x * x), F.binary_cross_entropy_with_logits(x, x * x)]
    return [*ys, F.smooth_l1_loss(x, x * 4), F.kl_div(x, x.abs()), F.label_smooth(x)]


@declarative(IMAGE, [4], [48, 5], ([-1, 1], "int64", 0, 48), static=True)
def fluid(x, channels, w, ids):
    ys = [raw("elementwise_sub", {"X": x, "Y": channels}, axis=1)]
    ys += [raw("elementwise_div", {"X": channels, "Y": x + 2}, axis=1)]
    ys += [raw("mul", {"X": x, "Y": w}, x_num_col_dims=2)]
    ys += [raw("matmul", {"X": x, "Y": x}, transpose_Y=True, alpha=0.5)]
    fc = {"Input": x, "W": w, "Bias": w[0]}
    ys += [raw("fc", fc, in_num_col_dims=2, activation_type="relu")]
    ys += [raw("flatten2", {"X": x}, ["Out", "XShape"], axis=2)]
    ys += [raw("lookup_table", {"W": w, "Ids": ids}), raw("mean", {"X": x})]
    ys += [raw("top_k", {"X": x}, ["Out", "Indices"], k=2), raw("transpose", {"X": w}, axis=[1, 0])]
    ys += [raw("expand", {"X": x}, expand_times=[1, 2, 1, 1]), raw("reshape", {"X": w}, shape=[-1])]
    ys += [raw("affine_channel", {"X": x, "Scale": channels, "Bias": channels}, data_layout="NCHW")]
    ys += [raw("bilinear_interp", {"X": x}, out_h=5, out_w=9)]
    ys += [raw("bilinear_interp", {"X": x}, scale=1.3, align_corners=False, align_mode=0)]
    ys += [raw("nearest_interp", {"X": x}, scale=1.7, interp_method="nearest")]
    ys += [raw("nearest_interp", {"X": x}, scale=1.7, interp_method="nearest", align_corners=False)]
    ys += [raw("fill_constant_batch_size_like", {"Input": x}, shape=[-1, 3], value=2.0)]
    ys += [raw("lrn", {"X": x}, ["Out", "MidOut"], alpha=0.1), raw("reverse", {"X": x}, axis=[1])]
    ys += [
        raw("shuffle_channel", {"X": x}, group=2),
        raw("norm", {"X": x}, ["Out", "Norm"], axis=1),
    ]
    ys += [raw("pool2d", {"X": x}, pooling_type="avg", ksize=[1, 1], global_pooling=True)]
    ys += [raw("dropout", {"X": x}, ["Out", "Mask"], is_test=True), raw("reduce_sum", {"X": x})]
    return [*ys, *(raw(name, {"X": x * 9}) for name in ("leaky_relu", "hard_sigmoid", "brelu"))]


@declarative(SEQUENCE)
def strides(x):
    t = paddle.shape(x)[1]
    ys = [x[:, t - 2 :: -1], x[-1, ::2], x[1 - t + t - 2, ::-2, 1], x[:, :: t - 2]]
    ys += [paddle.strided_slice(x, [1], t[None] - 1, t[None] * 0 - 1, t[None] * 0 - 1)]
    y = x * 1
    y[:, ::-1] = x * 2
    return [*ys, y]


@declarative([4, 6], static=True)
def quantised(x):
    scale, zero = paddle.full([1], 0.8), paddle.zeros([1], "int32")
    ys = [raw("fake_quantize_dequantize_abs_max", {"X": x}, ["Out", "OutScale"], bit_length=4)]
    ys += [raw("fake_channel_wise_quantize_dequantize_abs_max", {"X": x}, ["Out", "OutScale"])]
    moving = "fake_quantize_dequantize_moving_average_abs_max"
    ys += [raw(moving, {"X": x, "InScale": scale}, ["Out", "OutScale"], is_test=True)]
    for axis, scales in ((-1, scale), (0, x[:, 0].abs()), (1, x[0].abs() + 0.1)):
        given = {"Scale": scales, "ZeroPoint": zero}
        ys += [raw("quantize_linear", {"X": x} | given, ["Y"], quant_axis=axis)]
        ys += [raw("dequantize_linear", {"X": ys[-1]} | given, ["Y"], quant_axis=axis)]
    return ys


@declarative([4, 4], ([4], "int64", 0, 4), layers=lambda: [nn.Bilinear(4, 4, 2)])
def rarities(bilinear, x, i):
    a, z = x @ x.T + paddle.eye(4), paddle.complex(x, x * 2)
    ys = [bilinear(x, x), paddle.linalg.eigvalsh(a), paddle.linalg.slogdet(a)]
    ys += [paddle.linalg.cholesky_solve(x, a.cholesky()), paddle.linalg.multi_dot([a, x, a])]
    ys += [paddle.linalg.triangular_solve(a, x), paddle.linalg.svd(a)[1], paddle.linalg.eigh(a)[0]]
    ys += [z.angle(), z.conj().as_real(), paddle.fft.fft(z).real(), x.renorm(2.0, 0, 0.5)]
    ys += [x.histogram(3), i.bincount(), paddle.tril_indices(3, 3), paddle.triu_indices(3, 3)]
    ys += [*x.cummax(1), x.i0(), (x + 2).polygamma(1), x.diag_embed(), x.dist(a), x.equal_all(a)]
    ys += [
        paddle.signal.frame(x, 2, 1),
        paddle.signal.overlap_add(x, 2),
    ]
    ys += [
        paddle.multiplex([x, a], (i % 2)[:, None].astype("int32")),
        *paddle.broadcast_tensors([x, x[0]]),
    ]
    ys += [x.index_put((i[:1], i[1:2]), a[0, :1]), paddle.logspace(0, 1, 3), x.mode()[0]]
    ys += [F.temporal_shift(x[..., None, None], 2), i.unique_consecutive(), x.is_empty()]
    return [*ys, paddle.geometric.segment_sum(x, i.sort()), F.log_loss(x[:, :1].abs(), a[:, :1])]


def _classifier():
    features = [nn.Conv2D(1, 4, 3), nn.BatchNorm2D(4), nn.Hardswish(), nn.MaxPool2D(2)]
    return [nn.Sequential(*features, nn.Flatten(), nn.Linear(36, 3), nn.Softmax())]


@declarative([-1, 1, 8, 8], layers=_classifier)
def classifier(network, x):
    return network(x)


def _architecture(name):
    """One of ``paddle.vision.models``."""
    build = getattr(paddle.vision.models, name)
    return classifier, [([-1, 3, 64, 64], "float32", -1, 1)], lambda: [build(num_classes=7)], False


class Wrapper(nn.Layer):
    def __init__(self, function, layers):
        super().__init__()
        self.function, self.parts = function, nn.LayerList(layers)

    def forward(self, inputs):
        return self.function(*list(self.parts), *inputs)


def export(name, prefix):
    function, specs, layers, static = MODELS.get(name) or _architecture(name)
    rng = np.random.default_rng(0)
    paddle.disable_static()
    paddle.seed(0)
    if not static:
        network = Wrapper(function, layers())
        network.eval()
        for parameter in network.parameters():  # so that no slot hides behind zeros or ones
            if parameter.ndim == 1:
                parameter.set_value(parameter + rng.uniform(0, 0.2, parameter.shape).astype("f"))
        shapes = [paddle.static.InputSpec(s[0], s[1], f"x{i}") for i, s in enumerate(specs)]
        paddle.jit.save(paddle.jit.to_static(network, [shapes], full_graph=True), prefix)
    paddle.enable_static()
    executor = paddle.static.Executor()
    if static:
        with paddle.static.program_guard(paddle.static.Program()):
            feeds = [paddle.static.data(f"x{i}", s[0], s[1]) for i, s in enumerate(specs)]
            paddle.static.save_inference_model(prefix, feeds, list(function(*feeds)), executor)
    program, _, fetches = paddle.static.load_inference_model(prefix, executor)
    arrays = {}
    for run, sizes in enumerate([(2, 5), (3, 4)] * (3 if program.num_blocks > 1 else 1)):
        feed = {}
        for i, (shape, dtype, low, high) in enumerate(specs):
            shape = [sizes[axis > 0] if size < 0 else size for axis, size in enumerate(shape)]
            feed[f"x{i}"] = arrays[f"x{run}_{i}"] = rng.uniform(low, high, shape).astype(dtype)
        if name in ("cells", "lists"):  # Paddle fails to run a saved loop that fills a list
            with paddle.base.dygraph.guard():
                outputs = function(*network.parts, *map(paddle.to_tensor, feed.values()))
                outputs = [y.numpy() for y in outputs]
        else:
            outputs = executor.run(program, feed, fetches)
        arrays |= {f"y{run}_{i}": y for i, y in enumerate(outputs)}
    np.savez(prefix + ".npz", **arrays)


def drop_call_stacks(path):
    """They are most of the file, and name the folders that it was made in."""
    program = ProgramDesc.FromString(path.read_bytes())
    for op in (op for block in program.blocks for op in block.ops):
        for attribute in [a for a in op.attrs if a.name == "op_callstack"]:
            op.attrs.remove(attribute)
    path.write_bytes(program.SerializeToString())


if __name__ == "__main__":
    for name in sys.argv[2:] or MODELS:
        export(name, str(Path(sys.argv[1], name)))
        drop_call_stacks(Path(sys.argv[1], name + ".pdmodel"))
