"""The legacy op types that are one PIR op under other names."""

import functools
from collections.abc import Callable
from typing import Any

from jaxops.importers.legacy.description import dtype_name
from jaxops.importers.legacy.scope import Call

Translation = Callable[[Call], None]
TRANSLATIONS: dict[str, Translation] = {}


def translates(*types: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(types, translation))
        return translation

    return register


def row(
    types: str, inputs: str = "X", outputs: str = "Out", renamed: str = "", /, **defaults: Any
) -> None:
    """Add types, each ``legacy:pir`` or one name for both.

    ``inputs`` are PIR's, in the notation of ``Call.operand``. ``defaults`` lists the legacy
    attributes, with ``...`` for one that is required. Those that are not inputs stay attributes,
    under the names that ``renamed`` gives as ``legacy:pir``.
    """
    as_inputs = {name for choices in inputs.split() for name in choices.split("|")}
    new_names = dict(pair.split(":") for pair in renamed.split())

    def translate(call: Call, type: str) -> None:
        operands = [call.operand(choices, **defaults) for choices in inputs.split()]
        attributes = {}
        for name, default in defaults.items():
            if name not in as_inputs:
                value = call.attribute(name, default)
                if name.endswith("dtype"):  # -1 leaves it to the op
                    value = (
                        call.output_dtype(outputs.split()[0]) if value == -1 else dtype_name(value)
                    )
                attributes[new_names.get(name, name)] = "NCHW" if value == "AnyLayout" else value
        call.finish(type, operands, outputs, **attributes)

    for entry in types.split():
        names = entry.split(":")
        TRANSLATIONS[names[0]] = functools.partial(translate, type=names[-1])


_FLOAT32, _INT64 = 5, 3
_SHAPE = "ShapeTensor|ShapeTensorList*|shape"

# Elementwise.
row(
    "abs acos acosh angle as_complex as_real asin asinh atan atanh bitwise_not ceil conj cos cosh "
    "digamma erf erfinv exp expm1 floor imag isfinite_v2:isfinite isinf_v2:isinf isnan_v2:isnan "
    "lgamma log log10 log1p log2 logical_not logsigmoid real reciprocal relu rsqrt sigmoid sign "
    "silu sin sinh softsign sqrt square tan tanh tanh_shrink trunc"
)
row("gammaln i0 i0e i1 i1e", "x", "out")
row(
    "bitwise_and bitwise_or bitwise_xor complex elementwise_heaviside:heaviside equal_all "
    "logical_and logical_or logical_xor",
    "X Y",
)
row("copysign nextafter", "x y", "out")
row("bitwise_left_shift bitwise_right_shift", "x y", "out", is_arithmetic=True)
row("polygamma", "x", "out", n=...)
row("swiglu", "x y?", "out")
row("atan2", "X1 X2")
row("brelu:hardtanh", t_min=0.0, t_max=24.0)
row("celu elu", alpha=1.0)
row("gelu", approximate=False)
row("hard_shrink:hardshrink", threshold=0.5)
row("hard_sigmoid:hardsigmoid", slope=0.2, offset=0.5)
row("leaky_relu", "X", "Out", "alpha:negative_slope", alpha=0.02)
row("logit", eps=1e-6)
row("maxout", groups=..., axis=1)
row("mish", "X", "Out", "threshold:lambda", threshold=20.0)
row("prelu", "X Alpha", data_format="NCHW", mode="all")
row("round", decimals=0)
row("selu", scale=1.0507009873554805, alpha=1.6732632423543772)
row("softplus", beta=1.0, threshold=20.0)
row("softshrink", "X", "Out", "lambda:threshold", **{"lambda": 0.5})
row("stanh", scale_a=0.67, scale_b=1.7159)
row("thresholded_relu", threshold=1.0, value=0.0)
row("cast", "X", "Out", "out_dtype:dtype", out_dtype=...)
row("clip", "X Min|min Max|max", min=..., max=...)
row("scale", "X ScaleTensor|scale", scale=1.0, bias=0.0, bias_after_scale=True)
row("increment", "X", "Out", "step:value", step=1.0)
row("lerp", "X Y Weight")
row("sum:add_n", "X*")
row("where", "Condition X Y")

# Creation and shapes.
row("shape", "Input")
row("shape64", "input", "out")
row("size:numel", "Input")
row("is_empty share_data squared_l2_norm")
row("empty", _SHAPE, shape=[], dtype=_FLOAT32)
row("eye", "num_rows num_columns", num_rows=..., num_columns=-1, dtype=_FLOAT32)
row("fill_any_like:full_like fill_zeros_like:full_like", "X value", value=0.0, dtype=-1)
row("range:arange", "Start End Step", dtype=-1)
row("linspace", "Start Stop Num", dtype=-1)
row("logspace", "Start Stop Num Base", dtype=-1)
row("meshgrid", "X*", "Out*")
row("one_hot_v2:one_hot", "X depth_tensor|depth", depth=-1)
row("sequence_mask", "X MaxLenTensor|maxlen", "Y", maxlen=-1, out_dtype=_INT64)
row("gaussian_random:gaussian", _SHAPE, shape=[], mean=0.0, std=1.0, seed=0, dtype=_FLOAT32)
row("randint", _SHAPE, shape=[], low=..., high=..., dtype=_INT64)
row("randperm", "", n=..., dtype=_INT64)
row("bernoulli poisson")
row("fill_any:fill", "X value", value=0.0)
row("tril_indices", "", "out", rows=0, cols=0, offset=0, dtype=_INT64)
row("triu_indices", "", "out", row=0, col=0, offset=0, dtype=_INT64)
row("multinomial", "X num_samples", num_samples=1, replacement=False)

# Rearranging.
row("reshape reshape2:reshape", "X ShapeTensor*|Shape|shape", shape=[])
row("squeeze squeeze2:squeeze", "X axes", axes=[])
row("unsqueeze unsqueeze2:unsqueeze", "X AxesTensorList*|AxesTensor|axes", axes=[])
row("flatten_contiguous_range:flatten", start_axis=1, stop_axis=1)
row("transpose transpose2:transpose", "X", "Out", "axis:perm", axis=...)
row("concat", "X* AxisTensor|axis", axis=0)
row("stack", "X*", "Y", axis=0)
row("unbind", "X", "Out*", axis=0)
row("unstack", "X", "Y*", axis=0, num=0)
row("broadcast_tensors", "X*", "Out*")
row("expand:tile", "X ExpandTimes|expand_times_tensor*|expand_times", expand_times=[])
row("expand_v2:expand", "X Shape|expand_shapes_tensor*|shape", shape=[])
row("expand_as_v2:expand_as", "X Y|target_tensor?", target_shape=[])
row("tile", "X RepeatTimes|repeat_times_tensor*|repeat_times", repeat_times=[])
row("flip reverse:flip", axis=...)
row("roll", "X ShiftsTensor|shifts", shifts=[], axis=[])
row(
    "crop_tensor:crop",
    "X Shape|ShapeTensor*|shape Offsets|OffsetsTensor*|offsets",
    shape=[],
    offsets=[],
)
row("pad", "X pad_value", paddings=..., pad_value=0.0)
row(
    "pad3d", "X Paddings|paddings", "Out", "value:pad_value",
    paddings=..., mode="constant", value=0.0, data_format="NCDHW",
)  # fmt: skip
row("diag_v2:diag", offset=0, padding_value=0.0)
row("fill_diagonal", value=0.0, offset=0, wrap=False)
row("fill_diagonal_tensor", "X Y", offset=0, dim1=0, dim2=1)
row("diag_embed", "Input", offset=0, dim1=-2, dim2=-1)
row("diagonal trace", "Input", offset=0, axis1=0, axis2=1)
row("pixel_shuffle", upscale_factor=1, data_format="NCHW")
row("pixel_unshuffle", downscale_factor=1, data_format="NCHW")
row("channel_shuffle", groups=..., data_format="NCHW")
row("shuffle_channel:channel_shuffle", "X", "Out", "group:groups", group=1, data_format="NCHW")
row("temporal_shift", seg_num=..., shift_ratio=0.25, data_format="NCHW")
_PATCHES: Any = dict(kernel_sizes=..., strides=..., paddings=..., dilations=...)
row("unfold", "X", "Y", **_PATCHES)
row("fold", "X", "Y", output_sizes=..., **_PATCHES)

# Indexing.
row("gather", "X Index Axis|axis", axis=0)
row("gather_nd index_sample", "X Index")
row("gather_tree", "Ids Parents")
row("index_select", "X Index", "Out", "dim:axis", dim=0)
row("index_add", "X Index AddValue", axis=0)
row("index_put", "x indices* value", "out", accumulate=False)
row("lookup_table_v2:embedding", "Ids W", padding_idx=-1)
row("masked_fill", "x mask value", "out")
row("masked_select", "X Mask", "Y")
row("segment_pool", "X SegmentIds", pooltype="SUM")
row("shard_index", index_num=..., nshards=..., shard_id=..., ignore_value=-1)
row("multiplex", "X* Ids")
row("scatter", "X Ids Updates", overwrite=True)
row("scatter_nd_add", "X Index Updates")
row("take_along_axis", "Input Index", "Result", "Axis:axis", Axis=...)
row(
    "put_along_axis", "Input Index Value", "Result",
    "Axis:axis Reduce:reduce Include_self:include_self",
    Axis=..., Reduce="assign", Include_self=True,
)  # fmt: skip
row("where_index:nonzero", "Condition")
row("read_from_array:array_read", "X I")
row("lod_array_length:array_length")
row("tensor_array_to_tensor:array_to_tensor", "X", "Out OutIndex", axis=0, use_stack=False)

# Order and accumulation.
row("arg_max:argmax arg_min:argmin", "X axis", axis=..., keepdims=False, flatten=False, dtype=-1)
row("argsort", "X", "Out Indices", axis=-1, descending=False, stable=False)
row("top_k:topk top_k_v2:topk", "X K|k", "Out Indices", k=1, axis=-1, largest=True, sorted=True)
row("kthvalue", "X", "Out Indices", k=1, axis=-1, keepdim=False)
row("mode", "X", "Out Indices", axis=-1, keepdim=False)
row("searchsorted", "SortedSequence Values", out_int32=False, right=False)
_UNIQUE: Any = dict(return_inverse=False, return_counts=False, axis=[], dtype=_INT64)
row("unique", "X", "Out Indices Index Counts", return_index=False, is_sorted=False, **_UNIQUE)
row("unique_consecutive", "X", "Out Index Counts", **_UNIQUE)
row("histogram", "X Weight?", bins=100, min=0, max=0, density=False)
row("nanmedian", axis=[], keepdim=True, mode="avg")
row("bincount", "X Weights? minlength", minlength=0)
row("cumsum", "X axis", axis=-1, flatten=False, exclusive=False, reverse=False)
row("logcumsumexp", axis=-1, flatten=False, exclusive=False, reverse=False)
row("cumprod", dim=..., exclusive=False, reverse=False)
row("cummax cummin", "x", "out indices", axis=-1, dtype=_INT64)
row("mean:mean_all")
row("logsumexp", axis=[], keepdim=False, reduce_all=False)
row("p_norm", porder=2.0, axis=-1, epsilon=1e-12, keepdim=False, asvector=False)
row("renorm", p=..., axis=..., max_norm=...)
row("dist", "X Y", p=2.0)

# Products, matrices and signals.
row(
    "matmul_v2:matmul", "X Y", "Out", "trans_x:transpose_x trans_y:transpose_y",
    trans_x=False, trans_y=False,
)  # fmt: skip
row(
    "matmul:legacy_matmul", "X Y", "Out", "transpose_X:transpose_x transpose_Y:transpose_y",
    transpose_X=False, transpose_Y=False, alpha=1.0,
)  # fmt: skip
row("mul:matmul_with_flatten", "X Y", x_num_col_dims=1, y_num_col_dims=1)
row("bmm dot kron solve", "X Y")
row("linear_v2", "input weight bias", "out", transpose_weight=False)
row("mv", "X Vec")
row("addmm", "Input X Y", "Out", "Alpha:alpha Beta:beta", Alpha=1.0, Beta=1.0)
row("bilinear_tensor_product:bilinear", "X Y Weight Bias?")
row("cross", "X Y", "Out", "dim:axis", dim=9)
row("einsum", "Operands*", equation=...)
row("multi_dot", "X*")
row("cholesky_solve", "X Y", upper=False)
row("eigvalsh", "X", "Eigenvalues", "UPLO:uplo", UPLO="L")
row("cholesky", upper=False)
row("determinant:det", "Input")
row("inverse", "Input", "Output")
row("matrix_power", n=...)
row("eigh", "X", "Eigenvalues Eigenvectors", UPLO="L")
row("qr", "X", "Q R", mode="reduced")
row("slogdeterminant:slogdet", "Input")
row("svd", "X", "U S VH", full_matrices=False)
row("triangular_solve", "X Y", upper=True, transpose=False, unitriangular=False)
row("fft_c2c", axes=..., normalization=..., forward=...)
row("fft_c2r", axes=..., normalization=..., forward=..., last_dim_size=0)
row("fft_r2c", axes=..., normalization=..., forward=..., onesided=...)
row("frame", frame_length=..., hop_length=..., axis=-1)
row("stft", "X Window", n_fft=..., hop_length=..., normalized=..., onesided=...)
row("overlap_add", hop_length=..., axis=-1)

# Layers.
for _rank, _layout in ((2, "NCHW"), (3, "NCDHW")):
    _WINDOW: Any = dict(strides=[1] * _rank, paddings=[0] * _rank)
    _SLIDING: Any = dict(_WINDOW, padding_algorithm="EXPLICIT", data_format=_layout)
    _CONV: Any = dict(_SLIDING, dilations=[1] * _rank, groups=1)
    _EXTENT: Any = dict(ksize=..., global_pooling=False, adaptive=False, ceil_mode=False)
    row(f"conv{_rank}d depthwise_conv{_rank}d:conv{_rank}d", "Input Filter", "Output", **_CONV)
    row(
        "conv2d_transpose depthwise_conv2d_transpose" if _rank == 2 else "conv3d_transpose",
        "Input Filter output_size" if _rank == 2 else "Input Filter", "Output",
        output_padding=[], output_size=[], **_CONV,
    )  # fmt: skip
    row(
        f"pool{_rank}d", "X ksize" if _rank == 2 else "X", "Out", "ksize:kernel_size",
        pooling_type=..., exclusive=True, **_EXTENT, **_SLIDING,
    )  # fmt: skip
    row(f"max_pool{_rank}d_with_index", "X", "Out Mask", "ksize:kernel_size", **_EXTENT, **_WINDOW)
row(
    "unpool", "X Indices output_size", "Out", "paddings:padding",
    ksize=..., strides=[1, 1], paddings=[0, 0], output_size=[0, 0], data_format="NCHW",
)  # fmt: skip
row(
    "linear_interp_v2:linear_interp bilinear_interp_v2:bilinear_interp "
    "trilinear_interp_v2:trilinear_interp bicubic_interp_v2:bicubic_interp "
    "nearest_interp_v2:nearest_interp",
    "X OutSize? SizeTensor*? Scale?", "Out", "data_layout:data_format",
    data_layout="NCHW", out_d=0, out_h=0, out_w=0, scale=[], interp_method="bilinear",
    align_corners=True, align_mode=1,
)  # fmt: skip
row(
    "batch_norm sync_batch_norm:batch_norm", "X Mean Variance Scale? Bias?", "Y",
    "data_layout:data_format",
    is_test=False, momentum=0.9, epsilon=1e-5, data_layout="NCHW", use_global_stats=False,
    trainable_statistics=False,
)  # fmt: skip
row("rms_norm", "x scale?", "y", normalized_shape=..., epsilon=1e-5)
row("layer_norm", "X Scale? Bias?", "Y", epsilon=1e-5, begin_norm_axis=1)
row("instance_norm", "X Scale? Bias?", "Y", epsilon=1e-5)
row(
    "group_norm", "X Scale? Bias?", "Y", "data_layout:data_format",
    epsilon=1e-5, groups=..., data_layout="NCHW",
)  # fmt: skip
row("affine_channel", "X Scale Bias", data_layout="NCHW")
row("lrn", n=5, k=2.0, alpha=1e-4, beta=0.75, data_format="NCHW")
row("spectral_norm", "Weight U V", dim=0, power_iters=1, eps=1e-12)
row("norm", axis=..., epsilon=1e-10)
row("rrelu", lower=0.125, upper=1 / 3, is_test=False)
row("gumbel_softmax", temperature=1.0, hard=False, axis=-1)
row("softmax log_softmax", axis=-1)
row(
    "dropout", "X Seed? dropout_prob", "Out", "dropout_implementation:mode",
    dropout_prob=0.5, is_test=False, dropout_implementation="downgrade_in_infer", seed=0,
    fix_seed=False,
)  # fmt: skip
row(
    "rnn", "Input PreState* WeightList* SequenceLength?", "Out - State*",
    dropout_prob=0.0, is_bidirec=False, input_size=10, hidden_size=100, num_layers=1,
    mode="RNN_TANH", seed=0, is_test=False,
)  # fmt: skip
row(
    "flash_attn", "q k v fixed_seed_offset? attn_mask?", "out",
    dropout=0.0, causal=False, return_softmax=False, is_test=False, rng_name="",
)  # fmt: skip
row("affine_grid", "Theta OutputShape|output_shape", "Output", output_shape=[], align_corners=True)
row(
    "grid_sampler:grid_sample", "X Grid", "Output",
    mode="bilinear", padding_mode="zeros", align_corners=True,
)  # fmt: skip

# Losses.
row("warpctc", "Logits Label LogitsLength LabelLength", "Loss", blank=0, norm_by_times=False)
row("bce_loss", "X Label")
row("huber_loss", "X Y", delta=...)
row("kldiv_loss", "X Target", "Loss", reduction="mean", log_target=False)
row("label_smooth", "X PriorDist?", epsilon=0.0)
row("log_loss", "Predicted Labels", "Loss", epsilon=...)
row("nll_loss", "X Label Weight?", ignore_index=-100, reduction="mean")
row("sigmoid_cross_entropy_with_logits", "X Label pos_weight?", normalize=False, ignore_index=-100)
row(
    "softmax_with_cross_entropy:cross_entropy_with_softmax", "Logits Label", "Softmax Loss",
    soft_label=False, use_softmax=True, numeric_stable_mode=True, ignore_index=-100, axis=-1,
)  # fmt: skip

# Detection.
_REGIONS: Any = dict(pooled_height=1, pooled_width=1, spatial_scale=1.0)
row("roi_align", "X ROIs RoisNum?", sampling_ratio=-1, aligned=False, **_REGIONS)
row("roi_pool", "X ROIs RoisNum?", **_REGIONS)
row("psroi_pool", "X ROIs RoisNum?", output_channels=1, **_REGIONS)
row(
    "deformable_conv deformable_conv_v1:deformable_conv", "Input Offset Filter Mask?", "Output",
    strides=[1, 1], paddings=[0, 0], dilations=[1, 1], deformable_groups=1, groups=1,
    im2col_step=64,
)  # fmt: skip
row(
    "yolo_box", "X ImgSize", "Boxes Scores",
    anchors=[], class_num=1, conf_thresh=0.01, downsample_ratio=32, clip_bbox=True, scale_x_y=1.0,
    iou_aware=False, iou_aware_factor=0.5,
)  # fmt: skip
row(
    "prior_box", "Input Image", "Boxes Variances",
    min_sizes=..., max_sizes=[], aspect_ratios=[], variances=[], flip=True, clip=True, step_w=0.0,
    step_h=0.0, offset=0.5, min_max_aspect_ratios_order=False,
)  # fmt: skip
row(
    "box_coder", "PriorBox PriorBoxVar? TargetBox", "OutputBox",
    code_type="encode_center_size", box_normalized=True, axis=0, variance=[],
)  # fmt: skip
row("nms", "Boxes", "KeepBoxesIdxs", "iou_threshold:threshold", iou_threshold=1.0)
_KEEPING: Any = dict(
    score_threshold=..., nms_top_k=..., keep_top_k=..., normalized=True, background_label=0
)
row(
    "multiclass_nms:multiclass_nms3 multiclass_nms2:multiclass_nms3 multiclass_nms3",
    "BBoxes Scores RoisNum?", "Out Index NmsRoisNum", nms_threshold=0.3, nms_eta=1.0, **_KEEPING,
)  # fmt: skip
row(
    "matrix_nms", "BBoxes Scores", "Out Index RoisNum",
    post_threshold=0.0, use_gaussian=False, gaussian_sigma=2.0, **_KEEPING,
)  # fmt: skip
row(
    "generate_proposals_v2:generate_proposals", "Scores BboxDeltas ImShape Anchors Variances",
    "RpnRois RpnRoiProbs RpnRoisNum", "pre_nms_topN:pre_nms_top_n post_nms_topN:post_nms_top_n",
    pre_nms_topN=..., post_nms_topN=..., nms_thresh=..., min_size=..., eta=..., pixel_offset=True,
)  # fmt: skip
row(
    "distribute_fpn_proposals", "FpnRois RoisNum?", "MultiFpnRois* MultiLevelRoIsNum* RestoreIndex",
    min_level=..., max_level=..., refer_level=..., refer_scale=..., pixel_offset=True,
)  # fmt: skip
