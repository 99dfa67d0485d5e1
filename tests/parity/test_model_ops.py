"""Paddle's functions and layers, exported many to a model, with sizes that are left open."""

import numpy as np
import pytest

from tests.parity.exporting import ids, matches
from tests.parity.oracle import paddle

nn, F, linalg, vision = paddle.nn, paddle.nn.functional, paddle.linalg, paddle.vision.ops
pytestmark = pytest.mark.usefixtures("quick_compiles")
IMAGE, SEQUENCE = ["B", 4, "H", "W"], ["B", "T", 6]


def windows_that_differ_from_our_ops(x, weight):
    return [
        F.conv2d(x, weight, padding="SAME", dilation=2),
        F.conv2d_transpose(x, weight, stride=2, padding="SAME", dilation=2),
        F.avg_pool2d(x, 3, 2, "SAME", exclusive=False),
        F.avg_pool2d(x, 3, 2, [0, 1, 1, 0], exclusive=False),
        F.interpolate(x, [1, 5], mode="bilinear"),
        F.dropout(x, 0.25, training=False, mode="downscale_in_infer"),
    ]


def indexing(x, index):
    last, middle = x.shape[1] - 1, x.shape[1] // 2
    return [
        x[0], x[-1, -2], x[:, last], x[:, -middle, 1:4], x[..., None, 2], x[:, middle:],
        x[:, :-middle], x[:, ::-1], x[:, 3:0:-2], x[:, last::-2], x[:, -2::-1, 1], x[:, :-4:-1],
        x[:, 9:], x[:, index], x[:, [0, 2], [1, 3]], x[x > 0], x[:, index[0]],
        x[0, index[0] : index[0] + 2],
    ]  # fmt: skip


def assignment(x, index):
    a, b, c, d, e = x * 1, x * 2, x * 3, x * 4, x * 5
    a[:, 1] = 7
    a[:, ::-2, 0] = x[:, ::2, 1]
    b[:, x.shape[1] - 2, 1:3] = x[:, 0, :2]
    b[..., -1] += 1
    c[:, None, 2, ::2] = x[:, :1, :3]
    c[:, index[0]] = x[:, 0]
    d[x > 0.5] = -1
    e[:, [1, 3]] = x[:, :2]
    e[0, 0] = np.arange(6, dtype="float32")
    return a, b, c, d, e


def control_flow(x):
    if x.sum() > 0:  # noqa: SIM108
        y = x * 2
    else:
        y = x - 1
    rows = []
    for t in range(x.shape[1]):
        if t % 2 == 0:
            y[:, t] = y[:, t] * 0.5
        rows.append(y[:, t])
    while y.abs().max() > 0.3:
        y = y / 2
    if x.shape[0] > 1:
        y = y[1:]
    return y, rows[1], paddle.concat(rows[1:3]), paddle.stack(rows, 1)


def shapes(x):
    batch, length, width = x.shape
    return [
        x.reshape([0, -1]), x.reshape([batch * length, width]), x.flatten(),
        x.reshape([0, 0, 2, 3]), x[:, :1].squeeze(1), x.unsqueeze([0, -1]),
        x[:1].expand([2, length, -1]), x[:, :1].expand_as(x), x.tile([1, batch, 1]),
        x.split([1, length - 1], 1), x.split([2, -1], 2), x.unbind(2), x.flip([1, 2]),
        x.roll(length // 2, 1), x.roll(1), x.moveaxis(0, 2), x.rot90(1, [1, 2]), x.tril(1),
        x.triu(), x.diagonal(1, 1, 2), paddle.diag_embed(x), x.trace(0, 1, 2), x.numel(),
        paddle.shape(x), paddle.full([batch, 2], length), paddle.ones([40, 40]), paddle.eye(length),
        paddle.linspace(0, 1, length), paddle.arange(length, 0, -2), x * length**-0.5,
        x.repeat_interleave(paddle.to_tensor([1, 0, 2, 1, 1, 3]), 2),
        F.pad(x, [1, 2], "replicate", data_format="NCL"), F.pad(x, [0, 1, 1, 0, 2, 2], value=3.0),
        paddle.crop(x, [1, 2, 3], [0, 1, 1]), x.detach(), x.clone(), x.astype("int32"),
        paddle.broadcast_tensors([x, x[:, :1]]), paddle.where(x > 0, x[:, :1], 2.0),
    ]  # fmt: skip


def arithmetic(x, n):
    positive = x.abs() + 0.5
    return [
        x.exp(), x.expm1(), positive.log(), positive.log1p(), positive.log2(), positive.sqrt(),
        x.sin(), x.atan(), x.asinh(), x.erf(), x.floor(), x.ceil(), x.round(), x.sign(), x.trunc(),
        positive.lgamma(), positive.digamma(), positive.reciprocal(), positive**x, 2**x,
        1 / positive, x % 0.7, x // 0.3, x.maximum(-x), x.fmin(-x), x.clip(-0.5),
        x.clip(max=x.mean()), x.lerp(positive, 0.3), paddle.atan2(x, positive), x.nan_to_num(),
        F.sigmoid(x).logit(), paddle.add_n([x, x, x]), paddle.scale(x, 2.0, 1.0, False),
        x.clone().add_(x).tanh_(), n * 3 - 4, n // 2, (n - 2) % 3, n / 2, n**2, n.clip(1),
        n.clip(max=2), n & (n + 1), n << n, ~n, (x > 0) ^ (x < 1), x.isclose(positive, atol=1.0),
        x.isfinite(), n == 2, n + 0.5,
    ]  # fmt: skip


def reductions(x, n):
    return [
        x.sum(), x.sum([0, 2], keepdim=True), x.mean(1), x.prod(-1), x.max(1), x.amin(-1),
        x.logsumexp(1), x.std(1), x.var(-1, unbiased=False), (x > 0).sum(1), (x > 0).any(1),
        (x > -2).all(), n.sum(), n.astype("int32").cumsum(), n.max(), x.argmax(), x.argmin(1, True),
        x.cumsum(1), x.cumprod(2), x.logcumsumexp(1), x.cummax(1), x.sort(1, True), x.argsort(),
        x.topk(x.shape[1] - 2, 1), x.kthvalue(2), x.median(-1), x.median(1, mode="min"), x.norm(),
        x.norm(1, -1), linalg.norm(x, "fro", [1, 2]), F.normalize(x), x.nonzero(),
        n.unique(True, True, True), n.unique_consecutive(), n.bincount(), F.one_hot(n, 5),
        F.sequence_mask(n + 1), paddle.searchsorted(x[0, 0].sort(), x), x.quantile(0.3, 2),
    ]  # fmt: skip


def gathers(x, n):
    along = x.argsort(1)[:, :2]
    return [
        x.gather(n, 1), x.index_select(n, 2), x.take_along_axis(along, 1), x.flatten().take(n),
        x.put_along_axis(along, 5.0, 1), x.put_along_axis(along, x[:, :2], 1, "add"),
        x[0].gather_nd(paddle.stack([n, n], -1)), x[0].scatter(n, x[0, :3], False),
        x[0].scatter_nd_add(n[:, None], x[0, :3].reshape([3, 6])), x.index_add(n, 1, x[:, :3]),
        x[0].index_sample(x[0].argsort()), x.masked_select(x > 0), x.masked_fill(x > 0, 2.0),
        x.index_fill(n, 1, 3.0), paddle.geometric.segment_mean(x[0, :3], n.sort()),
        paddle.geometric.send_u_recv(x[0], n, n.flip(0), "max"),
    ]  # fmt: skip


def algebra(x):
    square = x.mT @ x + paddle.eye(6)
    spectrum = paddle.signal.stft(x.flatten(1), 8, 2)
    return [
        x.bmm(square), paddle.addmm(x[0], x[0], square[0], 0.5, 2.0), x[0].mv(x[0, 0]),
        paddle.kron(x[0], x[0]), paddle.cross(x[..., :3], x[..., 3:], 2),
        paddle.cdist(x, x[:, :2] + 1), square.inverse(), linalg.cholesky(square),
        linalg.det(square), linalg.slogdet(square), linalg.solve(square, x.mT),
        linalg.eigvalsh(square), linalg.svd(x)[1], linalg.matrix_power(square[0], 2),
        paddle.fft.fft2(x), paddle.fft.irfft(paddle.fft.rfft(x), 5),
        paddle.fft.ihfft(x, norm="ortho"), spectrum, paddle.signal.overlap_add(x, 2),
    ]  # fmt: skip


def losses(x, n):
    scores, chances = x[0, :3], F.sigmoid(x)
    lengths = paddle.full([x.shape[0]], x.shape[1], "int64")
    labels = paddle.ones([x.shape[0], 2], "int32")
    return [
        F.cross_entropy(scores, n), F.cross_entropy(scores, n, ignore_index=1, label_smoothing=0.1),
        F.cross_entropy(x, F.softmax(-x), soft_label=True), F.nll_loss(scores, n, reduction="none"),
        F.cross_entropy(F.softmax(scores), n, use_softmax=False), F.mse_loss(x, chances),
        F.binary_cross_entropy(chances, 1 - chances),
        F.binary_cross_entropy_with_logits(x, chances), F.kl_div(x, chances),
        F.smooth_l1_loss(x, chances), F.cosine_similarity(x, chances),
        F.ctc_loss(x.transpose([1, 0, 2]), labels, lengths, labels.sum(1)),
    ]  # fmt: skip


def detection(x):
    image = x[:1]
    corners = paddle.to_tensor([[1.0, 2.0, 9.0, 8.0], [0.0, 0.0, 5.5, 12.0], [2.0, 2.0, 9.0, 9.0]])
    count, size = paddle.to_tensor([3], "int32"), paddle.full([x.shape[0], 2], 64, "int32")
    head = paddle.concat([x, x[:, :2] * 2], 1)
    boxes, scores = vision.yolo_box(head, size, [4, 6], 1, 0.5, 2)
    theta = x[:, :2, 0, :3].reshape([-1, 2, 3]) * 0.5
    return [
        vision.roi_align(image, corners, count, 2, 0.5), vision.roi_pool(image, corners, count, 2),
        vision.psroi_pool(image.tile([1, 2, 1, 1]), corners, count, 2), boxes, scores,
        vision.prior_box(x, x, [2.0], [4.0], [2.0], flip=True),
        vision.box_coder(corners, [0.1, 0.1, 0.2, 0.2], corners + 1),
        vision.matrix_nms(boxes, scores.mT, 0.5, 0.3, 20, 5, False, 2.0, -1, return_index=True),
        vision.deform_conv2d(x, x[:, :2], x[0, :, :4, :1, None], mask=x[:, 2:3]),
        F.grid_sample(x, F.affine_grid(theta, [x.shape[0], 4, 5, 6]), padding_mode="border"),
    ]  # fmt: skip


def kernels(x, v):
    """Those that the public functions reach seldom or never."""
    c = paddle._C_ops
    return [
        c.affine_channel(x, v, v * 2, "NCHW"), c.norm(x, 1, 1e-3, False), c.squared_l2_norm(x),
        c.trunc_divide(x * 5, x + 3), c.rint(x * 3), c.var(x, [1], False, True, 1.0),
        c.std(x, [1, 2], True, False, 0.0), c.linear_v2(x, x[0, 0].T[:, :4], v, False),
        c.shuffle_channel(x, 2), c.reverse(x, [1]), c.cumsum(x, 2, False, False, True),
        c.cumprod(x, 2, False, True), c.prelu(x, x[:1], "NCHW", "element"), c.fill(x, 2.0),
        c.nearest_interp(x, None, None, None, "NCHW", -1, 9, 5, [], "nearest", True, 1),
        c.fill_diagonal(x[0, 0], 2.0, 1, False), c.view_shape(x, [2, -1]),
        c.as_strided(x, [3, 2], [5, 1], 0), c.nansum(x, [1], None, False),
        c.stft(x.flatten(1), v, 4, 2, True, True),
        F.interpolate(x, [3, 3], None, "bilinear", antialias=True),
        F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2),
        F.binary_cross_entropy_with_logits(x, F.sigmoid(-x), pos_weight=x[0].abs()),
    ]  # fmt: skip


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (windows_that_differ_from_our_ops, [IMAGE, [4, 4, 3, 3]]),
        (assignment, [SEQUENCE, ids(3)]),
        long(indexing, [SEQUENCE, ids(3)]),
        long(control_flow, [SEQUENCE]),
        long(shapes, [SEQUENCE]),
        long(arithmetic, [SEQUENCE, ids(9)]),
        long(reductions, [SEQUENCE, ids(9)]),
        long(gathers, [SEQUENCE, ids(3)]),
        long(algebra, [SEQUENCE]),
        long(losses, [SEQUENCE, ids(3)]),
        long(detection, [IMAGE]),
        long(kernels, [[2, 4, 6, 8], [4]]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_functions(function, inputs, tmp_path):
    matches(function, inputs, tmp_path)


class Each(nn.Layer):
    def __init__(self, layers):
        super().__init__()
        self.layers = nn.LayerList(layers)

    def forward(self, x):
        return [layer(x) for layer in self.layers]


def activations():
    names = (
        "CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid "
        "LogSoftmax Mish PReLU ReLU ReLU6 RReLU SELU Sigmoid Silu Softmax Softmax2D Softplus "
        "Softshrink Softsign Swish Tanh Tanhshrink ThresholdedReLU Dropout"
    )
    return [getattr(nn, name)() for name in names.split()] + [nn.Maxout(2), nn.GELU(True)]


def sequence_layers():
    return [
        nn.Conv1D(4, 6, 3, 2, 1, groups=2), nn.Conv1D(4, 4, 3, padding="SAME", groups=4),
        nn.Conv1DTranspose(4, 2, 3, 2, output_padding=1), nn.MaxPool1D(2, return_mask=True),
        nn.AvgPool1D(3, 2, 1), nn.AdaptiveAvgPool1D(4), nn.AdaptiveMaxPool1D(4), nn.LPPool1D(2, 2),
        nn.BatchNorm1D(4), nn.InstanceNorm1D(4), nn.GroupNorm(2, 4, data_format="NCL"),
        nn.Pad1D([1, 2], "circular"), nn.Upsample(scale_factor=2, mode="linear", data_format="NCW"),
    ]  # fmt: skip


def image_layers():
    return [
        nn.Conv2D(4, 8, (3, 2), (2, 1), [0, 1, 2, 0], groups=4),
        nn.Conv2D(4, 2, 3, padding="VALID"), nn.Conv2DTranspose(4, 4, 4, 2, 1, groups=4),
        nn.utils.weight_norm(nn.Conv2D(4, 2, 1)), nn.MaxPool2D(3, 2, 1, return_mask=True),
        nn.MaxPool2D(3, 2, "SAME"), nn.AvgPool2D(3, 2, 1, True, False), nn.LPPool2D(2, 2),
        nn.AvgPool2D(2, divisor_override=3), nn.AdaptiveAvgPool2D((3, 5)), nn.AdaptiveMaxPool2D(3),
        nn.FractionalMaxPool2D(5, random_u=0.3), nn.BatchNorm(4, act="relu"),
        nn.BatchNorm2D(4, use_global_stats=False), nn.ZeroPad2D([1, 0, 2, 1]),
        nn.Pad2D(2, "reflect"), nn.ChannelShuffle(2), nn.Unfold(3, 1, 1, 2),
        nn.UpsamplingBilinear2D(scale_factor=2), nn.UpsamplingNearest2D([5, 7]), nn.Flatten(),
        nn.Upsample(scale_factor=[0.7, 1.3], mode="bilinear", align_mode=1),
        nn.Upsample([9, 9], mode="area"),
    ]  # fmt: skip


def layers_of_fixed_size():
    return [
        nn.PixelUnshuffle(2),
        nn.LocalResponseNorm(3),
        nn.LayerNorm([6, 8]),
        nn.Unflatten(3, [2, 4]),
        nn.SpectralNorm([2, 4, 6, 8], 1, 2),
    ]


def channels_last_layers():
    last = {"data_format": "NHWC"}
    return [
        nn.Conv2D(4, 2, 3, 2, 1, **last), nn.Conv2DTranspose(4, 2, 2, 2, **last),
        nn.MaxPool2D(2, **last), nn.AdaptiveAvgPool2D(1, **last), nn.BatchNorm2D(4, **last),
        nn.GroupNorm(2, 4, **last), nn.PReLU(4, **last), nn.Pad2D([1, 0, 0, 2], **last),
        nn.PixelShuffle(2, **last), nn.Upsample(scale_factor=2, mode="bicubic", **last),
    ]  # fmt: skip


def volume_layers():
    return [
        nn.Conv3D(4, 2, 3, 2, 1), nn.Conv3DTranspose(4, 2, 2, 2), nn.MaxPool3D(2),
        nn.MaxPool3D(2, return_mask=True), nn.AvgPool3D(3, 2, 1), nn.AdaptiveAvgPool3D(2),
        nn.AdaptiveMaxPool3D(2), nn.BatchNorm3D(4), nn.InstanceNorm3D(4), nn.Pad3D(1, "replicate"),
        nn.Upsample([3, 4, 5], mode="trilinear", data_format="NCDHW"),
    ]  # fmt: skip


def recurrent_layers():
    return [
        nn.SimpleRNN(6, 3, 2, activation="relu"), nn.SimpleRNN(6, 3, direction="bidirect"),
        nn.GRU(6, 3, time_major=True), nn.LSTM(6, 4, 2, dropout=0.5), nn.LSTM(6, 4, proj_size=2),
        nn.RNN(nn.LSTMCell(6, 3), True), nn.MultiHeadAttention(6, 2, need_weights=True),
    ]  # fmt: skip


@pytest.mark.long
@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        (activations, IMAGE),
        (sequence_layers, ["B", 4, "W"]),
        (image_layers, IMAGE),
        (layers_of_fixed_size, [2, 4, 6, 8]),
        (channels_last_layers, ["B", "H", "W", 4]),
        (volume_layers, ["B", 4, "T", "H", "W"]),
        (recurrent_layers, SEQUENCE),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_layers(layers, shape, tmp_path):
    paddle.seed(0)
    matches(Each(layers()), [shape], tmp_path)


def suppress(boxes, scores):
    corners = paddle.concat([boxes[..., :2], boxes[..., :2] + 2 + boxes[..., 2:].abs()], -1) * 3
    return [
        paddle._C_ops.multiclass_nms3(corners, scores, None, 0.1, 9, 7, 0.4, normalized, 1.0, 1)
        for normalized in (True, False)
    ]


@pytest.mark.long
def test_multiclass_nms(tmp_path):
    matches(suppress, [["B", "H", 4], ["B", 3, "H"]], tmp_path)
