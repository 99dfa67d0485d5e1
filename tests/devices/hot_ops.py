"""The ops that training spends its time in, at sizes that reach each of their forms."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

import jaxops
import jaxops.nn.functional as F

N = 8
KEY = np.array([3, 5], np.uint32)


class Input(NamedTuple):
    shape: tuple[int, ...]
    is_batch: bool
    below: int | None = None  # for integers


def batch(*shape, below=None):
    return Input((N, *shape), True, below)


def shared(*shape):
    return Input(shape, False)


class Case(NamedTuple):
    fn: Callable
    inputs: tuple[Input, ...]
    tolerance: float = 1e-5


CASES = {}


def case(name, fn, *inputs):
    CASES[name] = Case(fn, inputs)


def image_case(name, fn, channels, size, *others):
    """One case for each layout. ``fn`` takes ``data_format`` as ``f``."""
    spatial = {1: "L", 2: "HW", 3: "DHW"}[len(size)]
    layouts = {f"NC{spatial}": batch(channels, *size), f"N{spatial}C": batch(*size, channels)}
    for layout, x in layouts.items():
        case(f"{name}-{layout}", lambda *xs, f=layout: fn(*xs, f=f), x, *others)


def with_layout(op, *args, **kwargs):
    return lambda *xs, f: op(*xs, *args, data_format=f, **kwargs)


def conv(name, op, channels, size, weight, **kwargs):
    image_case(name, with_layout(op, **kwargs), channels, size, shared(*weight))


def image(name, op, *args, image_size=(12, 12), **kwargs):
    image_case(name, with_layout(op, *args, **kwargs), 3, image_size)


conv("conv1d", F.conv1d, 4, [9], [6, 4, 3])
conv("conv2d_3x3", F.conv2d, 4, [9, 9], [6, 4, 3, 3], padding=1)
conv("conv2d_wide", F.conv2d, 20, [24, 24], [24, 20, 3, 3], stride=2, padding=1)
conv("conv2d_deep", F.conv2d, 128, [32, 32], [128, 128, 3, 3], padding=1)
conv("conv2d_strips", F.conv2d, 48, [150, 150], [4, 48, 3, 3])
conv("conv2d_1x1", F.conv2d, 4, [9, 9], [6, 4, 1, 1])
conv("conv2d_stem", F.conv2d, 3, [16, 16], [6, 3, 7, 7], stride=2, padding=3)
conv("conv2d_depthwise", F.conv2d, 4, [9, 9], [4, 1, 3, 3], groups=4, stride=2, padding=1)
conv("conv2d_grouped", F.conv2d, 4, [9, 9], [6, 2, 3, 3], groups=2)
conv("conv2d_transpose", F.conv2d_transpose, 4, [5, 5], [4, 6, 3, 3], stride=2)
conv("conv3d_strided", F.conv3d, 2, [5, 5, 5], [3, 2, 2, 2, 2], stride=2)

image("max_pool2d_tiled", F.max_pool2d, 2)
image("max_pool2d_overlapping", F.max_pool2d, 3, 2, 1)
image("max_pool2d_large", F.max_pool2d, 11, 1)
image("avg_pool2d", F.avg_pool2d, 3, 2, 1)
image("avg_pool2d_tiled", F.avg_pool2d, 6)
image("avg_pool2d_large", F.avg_pool2d, 11, 1)
image("adaptive_avg_pool2d_global", F.adaptive_avg_pool2d, 1)
image("adaptive_avg_pool2d_uneven", F.adaptive_avg_pool2d, 5)
case("adaptive_max_pool2d", lambda x: F.adaptive_max_pool2d(x, 5), batch(3, 12, 12))
image("interpolate_nearest", F.interpolate, scale_factor=2)
image("interpolate_bilinear", F.interpolate, size=[17, 7], mode="bilinear")
image("interpolate_area", F.interpolate, [2, 2], mode="area", image_size=(4, 80))
image("dropout2d", F.dropout2d, key=KEY)

image_case(
    "batch_norm",
    lambda x, w, b, f: jaxops.ops.batch_norm(x, b, w * w, w, b, True, data_format=f),
    *(N, [5, 5], shared(N), shared(N)),  # as many channels as samples, to tell the two apart
)
image_case(
    "batch_norm_inference",
    lambda x, w, b, f: F.batch_norm(x, b, 1 + w * w, w, b, data_format=f),
    *(6, [5, 5], shared(6), shared(6)),
)
image_case(
    "group_norm",
    lambda x, w, f: F.group_norm(x, 2, weight=w, data_format=f),
    *(6, [5, 5], shared(6)),
)
image("instance_norm", F.instance_norm)
case("layer_norm", lambda x, w, b: F.layer_norm(x, 16, w, b), batch(5, 16), shared(16), shared(16))
case(
    "large_sums",
    lambda x, w: jaxops.var(F.log_softmax(F.layer_norm(x, 256, w, w)), 1),
    *(batch(40, 256), shared(256)),
)
case("rms_norm", lambda x, w: F.rms_norm(x, [16], w), batch(5, 16), shared(16))

case("linear", F.linear, batch(5, 16), shared(16, 12), shared(12))
case("matmul", lambda x, y: jaxops.matmul(x, y, transpose_y=True), batch(5, 6), batch(7, 6))
case("stacked_matmul", jaxops.matmul, batch(32, 48, 32), batch(32, 32, 48))
case("embedding", lambda x, w: F.embedding(x, w, 0), batch(5, below=11), shared(11, 6))


def half_case(name, op, *inputs):
    def fn(*xs):
        return op(*(x.astype("bfloat16") for x in xs)).astype("float32")

    CASES[f"{name}_bfloat16"] = Case(fn, inputs, 2**-7)  # a sum may round the other way


half_case("linear", F.linear, batch(20, 32), shared(32, 40))
half_case("conv2d", F.conv2d, batch(4, 9, 9), shared(6, 4, 3, 3))
half_case("attention", lambda q: F.scaled_dot_product_attention(q, q, q), batch(320, 2, 8))

attention = F.scaled_dot_product_attention
for size, length in {"small": 6, "blocks": 320, "tiles": 1260}.items():
    q, kv = batch(length, 2, 4), batch(length, 1, 4)
    case(f"attention_causal_{size}", lambda *qkv: attention(*qkv, is_causal=True), q, kv, kv)
    case(
        f"attention_masked_{size}",
        lambda q, mask: attention(q, q, q, mask > 0, 0.25, dropout_key=KEY),
        *(q, batch(1, 1, length, below=4)),
    )
case("attention_biased", lambda q, bias: attention(q, q, q, bias), batch(6, 2, 4), batch(2, 6, 6))

case("softmax", lambda x: (F.softmax(x), F.log_softmax(x, 1)), batch(5, 1000))
case("cross_entropy", F.cross_entropy, batch(5, 1000), batch(5, below=1000))
case(
    "cross_entropy_weighted",
    lambda x, y, w: F.cross_entropy(x, y, 1 + w * w, 0, axis=1, label_smoothing=0.1),
    *(batch(7, 5), batch(5, below=7), shared(7)),
)
case(
    "cross_entropy_soft",
    lambda x, y: F.cross_entropy(x, F.softmax(y), soft_label=True),
    *(batch(7), batch(7)),
)
case("nll_loss", F.nll_loss, batch(7), batch(below=7))
case(
    "elementwise_losses",
    lambda x, y: [
        loss(x, F.sigmoid(y))
        for loss in (F.mse_loss, F.smooth_l1_loss, F.binary_cross_entropy_with_logits, F.kl_div)
    ],
    *(batch(7), batch(7)),
)
case(
    "activations",
    lambda x: [f(x) for f in (F.relu, F.gelu, F.silu, F.tanh, F.hardswish, F.softplus, F.elu)],
    batch(600),
)
case("prelu", F.prelu, batch(3, 5), shared(3))
case("dropout", lambda x: F.dropout(x, 0.3, key=KEY), batch(5, 7))
case(
    "random_draws",
    lambda x: [
        x + jaxops.randn(x.shape, key=KEY),
        x + jaxops.uniform(x.shape, key=KEY),
        x + jaxops.randint(0, 10, x.shape, key=KEY),
        jaxops.bernoulli(F.sigmoid(jax.lax.stop_gradient(x)), key=KEY),
    ],
    batch(5, 7),
)

for label, axis in {"rows": -1, "batch": 0, "all": None}.items():
    case(
        f"reductions_{label}",
        lambda x, axis=axis: [
            f(x, axis) for f in (jaxops.sum, jaxops.mean, jaxops.max, jaxops.var, jaxops.logsumexp)
        ],
        batch(3, 700),
    )
case("argmax", lambda x: jaxops.argmax(x, -1), batch(3, 700))
for size, shape in {"small": (3, 20), "network": (64, 256)}.items():
    case(f"sort_{size}", jaxops.sort, batch(*shape))
    case(f"argsort_{size}", lambda x: jaxops.argsort(x, descending=True), batch(*shape))
    case(f"topk_{size}", lambda x: jaxops.topk(x, 18), batch(*shape))
case("topk_long", lambda x: jaxops.topk(x, 5), batch(2000))
case("cumsum_rows", lambda x: jaxops.cumsum(x, -1), batch(5, 30))
case("cumsum_columns", lambda x: jaxops.cumsum(x, 1), batch(5, 30))
case("cumsum_long", lambda x: jaxops.cumsum(x, -1), batch(5000))
case("cumprod", lambda x: jaxops.cumprod(x, -1), batch(5, 6))
case("transpose", lambda x: jaxops.transpose(x, [2, 0, 1]), batch(N, N))
case("reshape", lambda x: (jaxops.reshape(x, [-1, 6]), jaxops.flatten(x, 1)), batch(5, 6))
case("concat_split", lambda x, y: jaxops.split(jaxops.concat([x, y], 1), 3, 1), batch(5), batch(4))
case("add_n", lambda *xs: jaxops.add_n(list(xs)), batch(5), batch(5), batch(5))
case(
    "check_finite_and_unscale",
    lambda *xs: jaxops.amp.check_finite_and_unscale(xs, 4.0),
    *(batch(5), batch(3, 2)),
)
