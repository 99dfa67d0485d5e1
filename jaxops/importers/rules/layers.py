"""Convolution, pooling, normalisation, recurrent layers, attention and losses."""

from typing import Any

from jaxops.core.checks import require, require_choice
from jaxops.importers import adapters
from jaxops.importers.graph import Node
from jaxops.importers.rules.creation import seeded, size_of
from jaxops.importers.rules.table import Call, Input, Ints, call, direct, known, rule

direct("group_norm", inputs="x weight bias", groups="num_groups")
direct("instance_norm", inputs="x weight bias", epsilon="eps")
direct("rms_norm", inputs="input weight", outputs=(0, 1), epsilon="eps")
direct("label_smooth log_loss nll_loss")
direct("kldiv_loss", "kl_div")
direct("hsigmoid_loss", inputs="input label weight bias path_table path_code")
direct("unpool", "max_unpool2d", "x indices output_size", ksize="kernel_size", strides="stride")


def _layout(data_format: str, rank: int) -> str:
    """Paddle's kernels take the names of other ranks too."""
    require_choice(data_format, "data_format", "NCHW", "NHWC", "NCDHW", "NDHWC", "AnyLayout")
    letters = "DHW"[-rank:]
    return f"N{letters}C" if data_format.endswith("C") else f"NC{letters}"


def _padding(paddings: Ints, algorithm: str) -> Any:
    require_choice(algorithm, "padding_algorithm", "EXPLICIT", "SAME", "VALID")
    return paddings if algorithm == "EXPLICIT" else algorithm


@rule("conv2d conv3d depthwise_conv2d depthwise_conv2d_bias depthwise_conv3d_bias")
def conv(
    x: Input, weight: Input, bias: Input, *, strides: Ints, paddings: Ints, dilations: Ints,
    groups: int = 1, padding_algorithm: str = "EXPLICIT", data_format: str = "NCHW",
) -> Call:  # fmt: skip
    rank = weight.ndim - 2
    require_choice(rank, "the number of spatial axes", 2, 3)
    padding, layout = _padding(paddings, padding_algorithm), _layout(data_format, rank)
    dilation = 1 if padding == "SAME" else dilations  # as Paddle does, unlike our op
    return call(f"conv{rank}d", x, weight, bias, strides, padding, dilation, groups, layout)


@rule("conv2d_transpose conv3d_transpose depthwise_conv2d_transpose")
def conv_transpose(
    x: Input, weight: Input, size: Input, *, strides: Ints, paddings: Ints, dilations: Ints,
    output_padding: Ints = (), output_size: Ints = (), groups: int = 1,
    padding_algorithm: str = "EXPLICIT", data_format: str = "NCHW",
) -> Call:  # fmt: skip
    rank, size = weight.ndim - 2, known(output_size if size is None else size)
    require_choice(rank, "the number of spatial axes", 2, 3)
    has_size = not isinstance(size, list | tuple) or len(size) > 0
    return call(
        f"conv{rank}d_transpose", x, weight, None, strides, _padding(paddings, padding_algorithm),
        output_padding=0 if has_size else output_padding or 0,
        output_size=size if has_size else None,
        dilation=1 if padding_algorithm == "SAME" else dilations,
        groups=groups, data_format=_layout(data_format, rank),
    )  # fmt: skip


@rule("pool2d pool3d lp_pool2d")
def pool(
    x: Input, size: Input, *, pooling_type: str, strides: Ints, paddings: Ints,
    kernel_size: Ints = (), ceil_mode: bool = False, exclusive: bool = True,
    data_format: str = "NCHW", global_pooling: bool = False, adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT", norm_type: float = 0,
) -> Call:  # fmt: skip
    require_choice(pooling_type, "pooling_type", "max", "avg", "lp")
    rank, size = x.ndim - 2, kernel_size if size is None else known(size)
    require_choice(rank, "the number of spatial axes", *[2] if pooling_type == "lp" else [2, 3])
    layout, padding = _layout(data_format, rank), _padding(paddings, padding_algorithm)
    if global_pooling or adaptive:
        require(pooling_type != "lp", "an lp pool", "not be global or adaptive", "one that is")
        return _adaptive(x, pooling_type, 1 if global_pooling else size, layout)
    window = {"kernel_size": size, "stride": strides, "padding": padding, "ceil_mode": ceil_mode}
    if pooling_type == "lp":
        return call("lp_pool2d", x, norm_type, **window, data_format=layout)
    if pooling_type == "max":
        return call(f"max_pool{rank}d", x, **window, data_format=layout)
    is_uneven = len(paddings) == 2 * rank and paddings[::2] != paddings[1::2]
    if not exclusive and (padding == "SAME" or (is_uneven and padding != "VALID")):
        return call(adapters.uneven_avg_pool, x, **window, data_format=layout)
    return call(f"avg_pool{rank}d", x, **window, exclusive=exclusive, data_format=layout)


def _adaptive(x: Input, kind: str, size: Input, layout: str) -> Call:
    rank = x.ndim - 2
    if kind == "avg":
        return call(f"adaptive_avg_pool{rank}d", x, size, layout)
    if layout[1] == "C":
        return call(f"adaptive_max_pool{rank}d", x, size)
    channels_first = call("moveaxis", x, -1, 1)
    return call("moveaxis", call(f"adaptive_max_pool{rank}d", channels_first, size), 1, -1)


@rule("max_pool2d_with_index max_pool3d_with_index")
def max_pool_with_index(
    x: Input, *, kernel_size: Ints, strides: Ints, paddings: Ints,
    global_pooling: bool = False, adaptive: bool = False, ceil_mode: bool = False,
) -> Call:  # fmt: skip
    rank = x.ndim - 2
    require_choice(rank, "the number of spatial axes", 2, 3)
    if global_pooling or adaptive:
        size = 1 if global_pooling else kernel_size
        return call(f"adaptive_max_pool{rank}d", x, size, return_mask=True).giving(0, 1)
    window = kernel_size, strides, paddings
    return call(f"max_pool{rank}d", x, *window, return_mask=True, ceil_mode=ceil_mode).giving(0, 1)


@rule("fractional_max_pool2d fractional_max_pool3d")
def fractional_max_pool(
    x: Input, *, node: Node,
    output_size: Ints, kernel_size: Ints, random_u: float, return_mask: bool = True,
) -> Call:  # fmt: skip
    size = kernel_size if any(kernel_size) else None
    return call(node.type, x, output_size, size, random_u or None, True).giving(0, 1)


direct("unpool3d", "max_unpool3d", ksize="kernel_size", strides="stride", paddings="padding")


@rule("batch_norm sync_batch_norm")
def batch_norm(
    x: Input, mean: Input, variance: Input, weight: Input, bias: Input, *,
    epsilon: float, is_test: bool, momentum: float = 0.9, data_format: str = "NCHW",
    use_global_stats: bool = False, trainable_statistics: bool = False,
) -> Call:  # fmt: skip
    training = not (use_global_stats or (is_test and not trainable_statistics))
    layout = "NCHW" if data_format == "AnyLayout" else data_format
    arguments = x, mean, variance, weight, bias, training, momentum, epsilon, layout
    return call("batch_norm", *arguments).giving(0, None, None, None, None)


@rule("layer_norm")
def layer_norm(
    x: Input, weight: Input, bias: Input, *, epsilon: float, begin_norm_axis: int = 1
) -> Call:
    axes = range(x.ndim)[begin_norm_axis:]
    shape = [size_of(x, axis) if x.shape[axis] in (None, -1) else x.shape[axis] for axis in axes]
    return call("layer_norm", x, shape, weight, bias, epsilon)


@rule("affine_channel")
def affine_channel(x: Input, weight: Input, bias: Input, *, data_layout: str = "NCHW") -> Call:
    shape = [-1] + [1] * (0 if data_layout == "NHWC" else x.ndim - 2)
    scaled = call("multiply", x, call("reshape", weight, shape))
    return call("add", scaled, call("reshape", bias, shape))


@rule("lrn")
def lrn(
    x: Input, *, n: int, k: float, alpha: float, beta: float, data_format: str = "NCHW"
) -> Call:
    require(n % 2, "n", "be odd", n)
    return call("local_response_norm", x, n, alpha * n, beta, k, _layout(data_format, 2))


@rule("rnn")
def rnn(
    x: Input, states: list[Input], weights: list[Input], lengths: Input, _dropout_state: Input, *,
    mode: str, num_layers: int = 1, is_bidirec: bool = False, dropout_prob: float = 0,
    is_test: bool = False, input_size: int = 0, hidden_size: int = 0, seed: int = 0,
) -> Call:  # fmt: skip
    require_choice(mode, "mode", "LSTM", "GRU", "RNN_TANH", "RNN_RELU")
    drops = dropout_prob and not is_test and num_layers > 1
    require(not drops, "dropout_prob", "be 0 unless the model is in eval mode", dropout_prob)
    cells = num_layers * (1 + is_bidirec)
    require(len(weights) in (2 * cells, 4 * cells), "weights", "suit num_layers", len(weights))
    arguments = x, states, weights, lengths, mode, num_layers, is_bidirec
    return call(adapters.recurrent, *arguments).giving(0, 2)


@rule("flash_attn")
def flash_attention(
    query: Input, key: Input, value: Input, _seed: Input, mask: Input, *, dropout: float = 0,
    causal: bool = False, return_softmax: bool = False, is_test: bool = False, rng_name: str = "",
) -> Call:  # fmt: skip
    require(is_test or not dropout, "dropout", "be 0 unless the model is in eval mode", dropout)
    if mask is None:
        return call("flashmask_attention", query, key, value, causal=causal, training=False)
    require(not causal, "causal", "be False beside a mask", causal)
    return call("scaled_dot_product_attention", query, key, value, mask, training=False)


@rule("cross_entropy_with_softmax")
def cross_entropy(
    x: Input, label: Input, *, soft_label: bool = False, use_softmax: bool = True,
    numeric_stable_mode: bool = True, ignore_index: int = -100, axis: int = -1,
) -> Any:  # fmt: skip
    options = {"soft_label": soft_label, "ignore_index": ignore_index, "axis": axis}
    if use_softmax:
        both = call("softmax_with_cross_entropy", x, label, **options, return_softmax=True)
        return both.giving(1, 0)
    losses = call("cross_entropy", x, label, **options, reduction="none", use_softmax=False)
    shape = [1 if i == axis % x.ndim else size_of(x, i) for i in range(x.ndim)]
    return x, call("reshape", losses, shape)


@rule("margin_cross_entropy")
def margin_cross_entropy(
    logits: Input, label: Input, *, return_softmax: bool = False,
    ring_id: int = 0, rank: int = 0, nranks: int = 1, **margins: float,
) -> Call:  # fmt: skip
    require(nranks == 1, "nranks", "be 1", nranks)
    both = call(
        "margin_cross_entropy", logits, label, **margins, return_softmax=True, reduction=None
    )
    return both.giving(1, 0)


@rule("class_center_sample")
def class_center_sample(
    label: Input, *, num_classes: int, num_samples: int,
    ring_id: int = 0, rank: int = 0, nranks: int = 1, fix_seed: bool = False, seed: int = 0,
) -> Call:  # fmt: skip
    require(nranks == 1, "nranks", "be 1", nranks)
    sample = call("class_center_sample", label, num_classes, num_samples)
    return seeded(sample, seed * fix_seed).giving(0, 1)


@rule("bce_loss")
def bce_loss(x: Input, label: Input) -> Call:
    return call("binary_cross_entropy", x, label, reduction="none")


@rule("sigmoid_cross_entropy_with_logits")
def bce_with_logits(
    x: Input, label: Input, pos_weight: Input, *, normalize: bool = False, ignore_index: int = -100
) -> Call:
    require(not normalize, "normalize", "be False", normalize)
    losses = call("binary_cross_entropy_with_logits", x, label, reduction="none")
    if pos_weight is not None:  # it arrives as the whole factor of -log_sigmoid(x)
        extra = call("multiply", call("subtract", pos_weight, 1), call("log_sigmoid", x))
        losses = call("subtract", losses, extra)
    return call("masked_fill", losses, call("equal", label, ignore_index), 0.0)


@rule("huber_loss")
def huber_loss(x: Input, label: Input, *, delta: float) -> Call:
    return call("smooth_l1_loss", x, label, "none", delta)


@rule("warpctc")
def ctc_loss(
    logits: Input, labels: Input, lengths: Input, label_lengths: Input, *,
    blank: int = 0, norm_by_times: bool = False,
) -> Call:  # fmt: skip
    losses = call("ctc_loss", logits, labels, lengths, label_lengths, blank, "none", norm_by_times)
    return call("unsqueeze", losses, -1)


@rule("warprnnt")
def rnnt_loss(
    x: Input, labels: Input, lengths: Input, label_lengths: Input, *,
    blank: int = 0, fastemit_lambda: float = 0,
) -> Call:  # fmt: skip
    return call("rnnt_loss", x, labels, lengths, label_lengths, blank, fastemit_lambda, "none")
