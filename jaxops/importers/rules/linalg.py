"""Products, norms, factorisations and Fourier transforms."""

from jaxops.importers import adapters
from jaxops.importers.rules.creation import size_of
from jaxops.importers.rules.table import Call, Input, Ints, call, direct, rule

direct("matmul bmm mv dot addmm baddbmm kron cross multi_dot bilinear")
direct("cholesky cholesky_solve det slogdet eigvals matrix_power solve triangular_solve")
direct("lu_solve svdvals")
direct("eig eigh", outputs=(0, 1))
direct("svd lu_unpack", outputs=(0, 1, 2))
direct("lstsq", outputs=(0, 1, 2, 3))
direct("eigvalsh", uplo="UPLO")
direct("einsum", inputs="operands")
direct("inverse", "inv")
direct("matrix_rank_atol_rtol", "matrix_rank", "x atol rtol")
direct("matrix_rank_tol", "matrix_rank", use_default_tol=None)


@rule("linear_v2")
def linear(x: Input, weight: Input, bias: Input, *, transpose_weight: bool = False) -> Call:
    if transpose_weight:
        return call("add", call("matmul", x, weight, transpose_y=True), bias)
    return call("linear", x, weight, bias)


@rule("legacy_matmul")
def scaled_matmul(
    x: Input, y: Input, *, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1
) -> Call:
    product = call("matmul", x, y, transpose_x, transpose_y)
    return product if alpha == 1 else call("scale", product, alpha)


@rule("matmul_with_flatten")
def flattened_matmul(
    x: Input, y: Input, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1
) -> Call:
    rows = call("flatten", x, x_num_col_dims)
    return call("tensordot", rows, call("flatten", y, 0, y_num_col_dims - 1).shaped_like(y), 1)


@rule("p_norm")
def p_norm(
    x: Input, *, porder: float = 2, axis: int = -1, epsilon: float = 0,
    keepdim: bool = False, asvector: bool = False,
) -> Call:  # fmt: skip
    """``epsilon`` only guards Paddle's gradient at 0, where ours needs no guard."""
    return call("vector_norm", x, porder, None if asvector else axis, keepdim)


@rule("frobenius_norm")
def frobenius_norm(x: Input, axis: Input, *, keep_dim: bool, reduce_all: bool = False) -> Call:
    return call("vector_norm", x, 2.0, None if reduce_all else axis, keep_dim)


@rule("norm")
def normalise(x: Input, *, axis: int, epsilon: float) -> tuple[Call, Call]:
    squares = call("sum", call("square", x), axis, keepdim=True)
    norm = call("sqrt", call("add", squares, epsilon))
    return call("divide", x, norm), norm


@rule("squared_l2_norm")
def squared_l2_norm(x: Input) -> Call:
    return call("sum", call("square", call("flatten", x)), keepdim=True)


@rule("spectral_norm")
def spectral_norm(
    weight: Input, u: Input, v: Input, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Call:
    return call(adapters.spectral_norm, weight, u, v, dim, power_iters, eps)


@rule("qr")
def qr(x: Input, *, mode: str = "reduced") -> Call:
    return call("qr", x, mode).giving(*[1] if mode == "r" else [0, 1])


@rule("lu")
def lu(x: Input, *, pivot: bool = True) -> Call:
    return call("lu", x, pivot, get_infos=True).giving(0, 1, 2)


@rule("matrix_rank")
def matrix_rank(x: Input, *, tol: float, use_default_tol: bool, hermitian: bool) -> Call:
    return call("matrix_rank", x, None if use_default_tol else tol, hermitian)


@rule("fft_c2c")
def complex_transform(x: Input, *, axes: Ints, normalization: str, forward: bool) -> Call:
    return call("fftn" if forward else "ifftn", x, None, axes, normalization)


@rule("fft_r2c")
def real_transform(
    x: Input, *, axes: Ints, normalization: str, forward: bool, onesided: bool
) -> Call:
    names = ("ihfftn", "rfftn") if onesided else ("ifftn", "fftn")
    return call(names[forward], x, None, axes, normalization)


@rule("fft_c2r")
def hermitian_transform(
    x: Input, *, axes: Ints, normalization: str, forward: bool, last_dim_size: int = 0
) -> Call:
    sizes = [*(size_of(x, axis) for axis in axes[:-1]), last_dim_size] if last_dim_size else None
    return call("hfftn" if forward else "irfftn", x, sizes, axes, normalization)


@rule("stft")
def stft(
    x: Input, window: Input, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool
) -> Call:
    options = {"center": False, "normalized": normalized, "onesided": onesided}
    return call("stft", x, n_fft, hop_length, window=window, **options)
