"""The calls that ``sweep.py`` times: each line gives arguments, and the ops that take them.

The arguments are Python, in terms of the names that ``inputs`` defines.
"""

import numpy as np
from workloads import normal


class Host(np.ndarray):
    """An argument that stays in NumPy."""


def inputs(size):
    """Large operands have about a million elements, and small ones a few hundred."""
    r, c, m, b, ch, h = {"small": (16, 32, 8, 2, 8, 6), "large": (1024, 960, 256, 8, 32, 64)}[size]
    n, rng = r * c, np.random.default_rng(0)

    def ids(count, *shape):
        return rng.integers(0, count, shape)

    def unit(*shape):
        return rng.uniform(0.05, 0.95, shape).astype(np.float32)

    def full(value, *shape):
        return np.full(shape, value, np.int32)

    def boxes(count):
        corners = unit(count, 2) * h / 2
        return np.hstack([corners, corners + 1 + unit(count, 2) * h / 3])

    def windows(rank):
        """Each cell's first position in a signal that is twice as long on each axis."""
        shape = (line, image, video)[rank - 1].shape
        grid = 2 * np.indices(shape[2:])
        flat = np.ravel_multi_index(tuple(grid), [2 * size for size in shape[2:]])
        return np.broadcast_to(flat, shape).astype(np.int32)

    x, y, z = normal(3, r, c)
    p, q, v, row, column = unit(r, c), unit(r, c), normal(n), normal(c), normal(r)
    i, j, mask, other_mask = 1 + ids(999, r, c), 1 + ids(20, r, c), x > 0, y > 0
    i, j, hot = np.int32(i), np.int32(j), np.float32(mask)
    rows, labels, columns, order = ids(r, r), ids(c, r), ids(c, r, c), rng.permutation(r)
    cells, zx, cube = np.stack([ids(r, n // 8), ids(c, n // 8)], 1), x + 1j * y, x.reshape(4, -1, c)
    a, a2 = normal(2, m, m, scale=m**-0.5)
    spd, batch = a @ a.T + np.eye(m, dtype=np.float32), normal(b, m, m)
    lower, pivots = np.linalg.cholesky(spd), np.arange(1, m + 1, dtype=np.int32)
    image, gain = normal(b, ch, h, h), unit(ch)
    line, video = image.reshape(b, ch, -1), image.reshape(b, ch, 4, h // 2, h // 2)
    heads, starts = normal(b // 2, m, 4, 32), np.arange(b // 2 + 1, dtype=np.int32) * m
    tokens, packed = heads.reshape(-1, 4, 32), normal(b // 2, m, 3, 4, 32)
    nodes, source, target = normal(4 * r, 32), ids(4 * r, n // 32), ids(4 * r, n // 32)
    edges, pointers = normal(n // 32, 32), np.arange(r + 1) * (c // 32)
    anchors, yolo = [10, 13, 16, 30, 33, 23], normal(b, 3 * 15, h, h)
    routes = np.arange(r, dtype=np.int32)[:, None] % 2
    priors = boxes(3 * h * h).reshape(h, h, 3, 4)
    return locals() | {"np": np, "Host": Host, "normal": normal}


TABLE = """
# Elementwise
x: abs angle asinh atan ceil conj cos cosh deg2rad erf exp expm1 floor frac frexp i0 i0e i1 i1e
 nan_to_num neg positive rad2deg reciprocal round sgn sign signbit sin sinc sinh square
 stanh tan tanh trunc isfinite isinf isnan isneginf isposinf isreal
p: acos asin atanh digamma erfinv gammaln lgamma log log10 log1p log2 logit rsqrt sqrt
p + 1: acosh
row[:1]: increment
p + 1, 2: multigammaln polygamma
x, -0.5, 0.5: clip scale
x, y: add atan2 copysign divide floor_divide fmax fmin heaviside hypot logaddexp maximum minimum
 mul multiply nextafter remainder subtract allclose equal equal_all greater greater_equal
 greater_than isclose less_equal less_than not_equal complex
p, q: gammainc gammaincc pow polar
x, j: ldexp
x, y, p: lerp
i, j: gcd lcm bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
i: bitwise_not
mask, other_mask: logical_and logical_or logical_xor
mask: logical_not all any nonzero argwhere
mask, x, y: where
[x, y, z]: add_n concat stack column_stack dstack hstack vstack block_diag
x: F.celu F.elu F.gelu F.glu F.gumbel_softmax F.hardshrink F.hardsigmoid F.hardswish F.hardtanh
 F.leaky_relu F.log_sigmoid F.log_softmax F.mish F.relu F.relu6 F.rrelu F.selu F.sigmoid F.silu
 F.softmax F.softplus F.softshrink F.softsign F.swiglu F.swish F.tanhshrink F.thresholded_relu
 F.alpha_dropout F.dropout F.normalize F.label_smooth

# Reductions, scans and order
x: sum mean max var argmax median cumsum histogram histogram_bin_edges diff trapezoid msort
 cumulative_trapezoid mode linalg.norm linalg.vector_norm linalg.matrix_norm
x, 1: amax amin count_nonzero cummax cummin cumsum logcumsumexp logsumexp max mean median min
 nanmean nanmedian nansum prod std sum var argmax argmin argsort sort softmax
x, 0: cummax cumsum logsumexp max mean sum var argmax sort
v: sort argsort
1 + x / 99, 1: cumprod
x, 0.3, 1: quantile nanquantile
x, 10: topk kthvalue
v, 100: topk
x, 2.0, 0, 1.0: renorm
x, row: reduce_as mv
i.ravel(): bincount unique unique_consecutive
i, j[0]: isin
v.reshape(-1, 2): histogramdd
x, np.sort(row): bucketize
np.sort(x), y: searchsorted

# Creation and random draws
n: arange randperm fft.fftfreq fft.rfftfreq
0, n: range
0, 1, n: linspace logspace
r: eye
r, c: tril_indices triu_indices
[r, c]: empty ones zeros rand randn standard_normal uniform
[r, c], 2.0: full
x, 2.0: full_like
0.0, 1.0, [r, c]: normal log_normal
0, 100, [r, c]: randint
x, 0, 100: randint_like
x: assign clone empty_like ones_like zeros_like rand_like randn_like as_tensor asarray to_tensor
x: bernoulli_ cauchy_ exponential_ log_normal_ normal_ uniform_ zero_
x, 0.3: geometric_
i, 0, 99: random_
p: bernoulli multinomial
p * 20: poisson standard_gamma
np.float32(j), p: binomial
column: diag diagflat diag_embed vander
column, row: meshgrid outer

# Shapes
x: atleast_1d atleast_2d atleast_3d diagonal flatten matrix_transpose ravel rot90 squeeze t trace
 tril triu fft.fftshift fft.ifftshift numel rank shape is_complex is_empty is_floating_point
 is_integer is_tensor
a: tolist
x.view(Host): from_numpy
[r, 1], [1, c]: broadcast_shape broadcast_shapes
zx: as_real real imag
v.reshape(-1, 2): as_complex
cube: unbind unstack
cube, 2: chunk split dsplit hsplit vsplit tensor_split
x, 1: flip unsqueeze roll
x, 2, 1: repeat_interleave
x, [2, 1]: tile
x, [1, 0]: transpose permute
x, 0, 1: moveaxis
x, [c, r]: reshape view
x, v: view_as
x, 0, [4, -1]: unflatten
x, 1, 4, 2: unfold
x, [r // 2, c], [2 * c, 1]: as_strided
row, [r, c]: broadcast_to expand
row, x: expand_as
[x, row]: broadcast_tensors
[column, row]: cartesian_prod
column: combinations
x, "float16": cast

# Indexing
x, [r // 2, c // 2], [1, 1]: crop
x, 1, 1, c // 2: narrow
x, [1], [1], [c // 2]: slice
x, [1], [0], [c], [2]: strided_slice
x, y[:, ::2], [1], [0], [c], [2]: slice_scatter
x, row, 0, 1: select_scatter
x, row[:r]: diagonal_scatter
x, 1.0: fill_diagonal_ fill_
x, row[:r]: fill_diagonal_tensor_
x, rows: gather index_select
x, labels, 1: gather
x, cells: gather_nd
x, columns: index_sample take
x, columns, 1: take_along_axis
x, columns, y, 1: put_along_axis
x, 1, columns, y: scatter_add
x, 1, columns, y, "amax": scatter_reduce
x, rows, 0, y: index_add
x, rows, 0, 1.0: index_fill
x, tuple(cells.T), v[::8]: index_put
x, order, y: scatter
x, cells, v[::8]: scatter_nd_add
cells, v[::8], [r, c]: scatter_nd
x, mask: masked_select
x, mask, 1.0: masked_fill
x, mask, y: masked_scatter
[x, y], np.int32(ids(2, r, 1)): multiplex
columns.reshape(-1, 1), c, 2, 0: shard_index

# Linear algebra
a, a2: matmul mm inner tensordot cdist F.linear
a, a2: linalg.fp8_fp8_half_gemm_fused
a, a2, spd: addmm
batch, batch: bmm
batch, batch, batch: baddbmm
"bij,bkj->bik", batch, batch: einsum
[a, a2, spd]: linalg.multi_dot
x, y: dist dot vecdot F.cosine_similarity F.pairwise_distance
normal(n // 3, 3), unit(n // 3, 3): cross
a, a2[:4, :4]: kron
a: pdist linalg.corrcoef linalg.cov linalg.eig linalg.eigvals linalg.lu linalg.matrix_exp
 linalg.matrix_rank linalg.pca_lowrank linalg.pinv linalg.qr linalg.svd linalg.svd_lowrank
 linalg.svdvals
spd: linalg.cholesky linalg.cond linalg.det linalg.eigh linalg.eigvalsh linalg.inv linalg.slogdet
spd, a: linalg.solve linalg.lstsq linalg.triangular_solve
a, lower.T: linalg.cholesky_solve
lower: linalg.cholesky_inverse
a, 5: linalg.matrix_power
a, pivots: linalg.lu_unpack
a, spd, pivots: linalg.lu_solve
a, unit(m): linalg.householder_product
a, unit(m), a2: linalg.ormqr

# Fourier transforms
zx: fft.fft fft.fft2 fft.fftn fft.ifft fft.ifft2 fft.ifftn fft.hfft fft.hfft2 fft.hfftn fft.irfft
 fft.irfft2 fft.irfftn
zx, axis=0: fft.fft
x: fft.rfft fft.rfft2 fft.rfftn fft.ihfft fft.ihfft2 fft.ihfftn
v.reshape(4, -1), m: signal.stft
zx[: m // 2 + 1], m: signal.istft
v.reshape(4, -1), m, m // 2: signal.frame
x, r // 2: signal.overlap_add

# Layers
line, 2: F.avg_pool1d F.max_pool1d F.adaptive_avg_pool1d F.adaptive_max_pool1d
image, 2: F.avg_pool2d F.max_pool2d F.maxout F.channel_shuffle F.pixel_shuffle F.pixel_unshuffle
 F.temporal_shift F.group_norm
video, 2: F.avg_pool3d F.max_pool3d F.adaptive_avg_pool3d F.adaptive_max_pool3d
image, 5: F.adaptive_avg_pool2d F.adaptive_max_pool2d F.local_response_norm
image, 4, random_u=0.3: F.fractional_max_pool2d
video, 2, random_u=0.3: F.fractional_max_pool3d
line, 2.0, 2: F.lp_pool1d
image, 2.0, 2: F.lp_pool2d
line, windows(1), 2: F.max_unpool1d
image, windows(2), 2: F.max_unpool2d
video, windows(3), 2: F.max_unpool3d
line, normal(ch, ch, 3): F.conv1d F.conv1d_transpose
image, normal(ch, ch, 3, 3): F.conv2d F.conv2d_transpose
video, normal(ch, ch, 3, 3, 3): F.conv3d F.conv3d_transpose
image: F.instance_norm F.dropout2d F.feature_alpha_dropout
line: F.dropout1d
video: F.dropout3d
image, gain: F.prelu
image, gain, gain, gain, gain: F.batch_norm
x, [c], row: F.layer_norm F.rms_norm
image, [1, 1, 2, 2]: F.pad F.zeropad2d
image, [1, 1, 2, 2], "reflect": F.pad
image, scale_factor=2, mode="bilinear": F.interpolate
image, 3: F.unfold
normal(b, 9 * ch, (h - 2) ** 2), h, 3: F.fold
normal(b, 2, 3), [b, 1, m, m]: F.affine_grid
image, 2 * unit(b, h, h, 2) - 1: F.grid_sample
labels, c: F.one_hot F.sequence_mask
rows, x: F.embedding
a, a2, batch: F.bilinear
x, None, routes, p[:, :1], 2, [r // 2] * 2, 8: F.moe_permute
x, np.int32(np.where(routes == [0, 1], order[:, None], -1)), routes, column, r, 2: F.moe_unpermute
rows, 20 * r, 2 * r: F.class_center_sample
ids(99, m, m, 8), ids(8, m, m, 8): F.gather_tree
heads, heads, heads: F.scaled_dot_product_attention F.flashmask_attention
packed: F.flash_attn_qkvpacked
packed.reshape(-1, 3, 4, 32), starts, starts, m, m, 0.2: F.flash_attn_varlen_qkvpacked
tokens, tokens, tokens, starts, starts, m, m: F.flash_attention_v3_varlen
*normal(3, 1, 1, r, 32), np.int32([[pointers]]), np.int32(ids(r, 1, 1, n // 32)):
 F.sparse_attention

# Losses
x, y: F.l1_loss F.mse_loss F.smooth_l1_loss F.square_error_cost F.poisson_nll_loss
p, q: F.binary_cross_entropy F.kl_div
p.reshape(-1, 1), q.reshape(-1, 1): F.log_loss
x, hot: F.binary_cross_entropy_with_logits F.sigmoid_focal_loss F.multi_label_soft_margin_loss
x, 2 * hot - 1: F.hinge_embedding_loss F.soft_margin_loss
x, labels: F.cross_entropy F.multi_margin_loss
normal(b, 4, r // b, c), ids(4, b, r // b, c): F.nll_loss
p, labels[:, None]: F.dice_loss F.softmax_with_cross_entropy F.margin_cross_entropy
x, np.where(np.arange(c) < 4, columns, -1): F.multi_label_margin_loss
x, y, np.sign(column): F.cosine_embedding_loss
x, y, p: F.gaussian_nll_loss F.margin_ranking_loss F.triplet_margin_loss
 F.triplet_margin_with_distance_loss
a, a2, np.float32(ids(9, m)): F.npair_loss
x, rows, r, y[1:]: F.hsigmoid_loss
a, ids(2 * m, m), normal(m, m + 1), [[a2[:, :4], a2[:4]]], [m, 2 * m]:
 F.adaptive_log_softmax_with_loss
normal(m, b, m), full(1, b, m // 4), np.full(b, m), np.full(b, m // 4): F.ctc_loss
normal(b, h, 9, m), full(1, b, 8), full(h, b), full(8, b): F.rnnt_loss

# Detection
boxes(m), [0.1, 0.1, 0.2, 0.2], boxes(r): vision.ops.box_coder
image, normal(b, 18, h - 2, h - 2), normal(ch, ch, 3, 3): vision.ops.deform_conv2d
boxes(n // 4) * 9, 2, 5, 4, 224, rois_num=full(n // 4, 1): vision.ops.distribute_fpn_proposals
unit(2, 3, h, h), unit(2, 12, h, h), np.float32(full(h, 2, 2)), priors, unit(h, h, 3, 4),
 return_rois_num=True: vision.ops.generate_proposals
boxes(r)[None], unit(1, 8, r), 0.5, 0.1, m, 100: vision.ops.matrix_nms
boxes(2 * r): vision.ops.nms
image, image, [2.0, 4.0], aspect_ratios=[1.0, 2.0, 0.5]: vision.ops.prior_box
image, boxes(m), full(m // b, b), 7: vision.ops.roi_align vision.ops.roi_pool
image, boxes(m), full(m // b, b), 2: vision.ops.psroi_pool
yolo, full(8 * h, b, 2), anchors, 10, 0.1, 8: vision.ops.yolo_box
yolo, unit(b, 9, 4), full(1, b, 9), anchors, [0, 1, 2], 10, 0.7, 8: vision.ops.yolo_loss

# Graphs
edges, np.sort(target): geometric.segment_max geometric.segment_mean geometric.segment_min
 geometric.segment_sum
nodes, source, target: geometric.send_u_recv
nodes, edges, source, target: geometric.send_ue_recv
nodes, nodes, source, target: geometric.send_uv
order, source, full(c // 32, r): geometric.reindex_graph
order, [source, target], [full(c // 32, r)] * 2: geometric.reindex_heter_graph
ids(n // 32, n), np.arange(0, n + 1, 32), rng.permutation(n // 32), 5: geometric.sample_neighbors
source, pointers, unit(n // 32), order, 5: geometric.weighted_sample_neighbors
"""


def calls():
    """Each call's op and arguments. An indented line continues the one before it."""
    for line in TABLE.replace("\n ", " ").splitlines():
        if line and not line.startswith("#"):
            arguments, _, names = line.rpartition(": ")
            yield from ((name, arguments) for name in names.split())
