"""``auto_cast`` and ``decorate``."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator, Set
from typing import Any

import jax

from jaxops import dtypes
from jaxops.core import autocast, publish, registry
from jaxops.core.checks import require, require_choice
from jaxops.core.definition import Op
from jaxops.dtypes import DType, DTypeLike
from jaxops.errors import ArgumentTypeError, JaxopsError, blaming
from jaxops.ops.optimizers.trees import leaf_name
from jaxops.static.op_types import as_slot
from jaxops.static.op_types.forward import FORWARD_TYPES

# Paddle's op types that no Program holds by that name, or that several of its functions run.
_SERVED_BY = {
    "matmul_v2": "matmul mm linear inner tensordot",
    "mul": "matmul linear",
    "linear_v2": "linear",
    "fused_gemm_epilogue": "linear",
    "conv2d": "conv1d",
    "conv2d_transpose": "conv1d_transpose",
    "depthwise_conv2d_transpose": "conv2d_transpose",
    "flash_attn": "scaled_dot_product_attention flash_attn_qkvpacked",
    "pool2d": "max_pool2d avg_pool2d adaptive_avg_pool2d",
    "max_pool2d_with_index": "max_pool2d adaptive_max_pool2d",
    "elementwise_pow": "pow",
    "elementwise_max": "maximum",
    "elementwise_min": "minimum",
    "reduce_prod": "prod",
    "tanh_shrink": "tanhshrink",
    "hard_swish": "hardswish",
    "hard_sigmoid": "hardsigmoid",
    "top_k_v2": "topk",
    "lookup_table": "embedding",
    "huber_loss": "smooth_l1_loss",
    "sigmoid_cross_entropy_with_logits": "binary_cross_entropy_with_logits",
    **dict.fromkeys(["p_norm", "pnorm", "frobenius_norm"], "norm vector_norm matrix_norm"),
    **dict.fromkeys(
        ["softmax_with_cross_entropy", "c_softmax_with_cross_entropy", "cross_entropy2"],
        "cross_entropy softmax_with_cross_entropy",
    ),
    **{
        f"{mode}_interp{version}": "interpolate"
        for mode in ("nearest", "linear", "bilinear", "bicubic", "trilinear")
        for version in ("", "_v2")
    },
}


def _ops_by_name() -> dict[str, set[Op]]:
    """The ops that each path, name, alias and Paddle op type stands for."""
    named: dict[str, set[Op]] = {}
    for call in registry.OPS.values():
        op: Op = call.op  # type: ignore[attr-defined]
        for path in (op.path, *op.aliases) if op.namespace != "paddle" else ():
            for name in (path, path.rpartition(".")[2]):
                named.setdefault(name, set()).add(op)
    served = {kind: [named[n] for n in names.split()] for kind, names in _SERVED_BY.items()}
    for name, groups in served.items():
        named[name] = named.get(name, set()).union(*groups)
    for name, kind in FORWARD_TYPES.items():
        named.setdefault(name, set()).add(kind.op)
    return named


def _paths(names: Iterable[str] | None, argument: str) -> tuple[str, ...]:
    if names is not None and not isinstance(names, list | tuple | set | frozenset):
        raise ArgumentTypeError(f"{argument} must be a list or set of names, received {names!r}")
    if not names:
        return ()
    named, paths = _ops_by_name(), set[str]()
    for name in names:
        if not isinstance(name, str) or name not in named:
            close = difflib.get_close_matches(str(name), named, 1)
            hint = "".join(f"; did you mean {other!r}?" for other in close)
            raise JaxopsError(f"{argument} names no op {name!r}{hint}")
        castable = {op.path for op in named[name] if autocast.may_cast(op)}
        reason = f"{name!r}, which keeps the dtype that it is given"
        require(castable, argument, "name ops that can be cast", reason)
        paths |= castable
    return tuple(paths)


def _half(dtype: DTypeLike) -> DType:
    parsed = dtypes.parse(dtype)
    require_choice(parsed.name, "dtype", "float16", "bfloat16")
    return parsed


@publish("amp.auto_cast")
@contextlib.contextmanager
def auto_cast(
    enable: bool = True,
    custom_white_list: Iterable[str] | None = None,
    custom_black_list: Iterable[str] | None = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    use_promote: bool = True,
) -> Iterator[None]:
    """Run products, convolutions and attention in ``dtype``; norms, softmax and losses in float32.

    At ``"O1"``, sums, powers and exponentials run in float32 too. Other ops take the widest dtype
    among their operands, or ``dtype`` at ``"O2"`` without ``use_promote``, or float32 at ``"OD"``.
    The custom lists move ops to ``dtype`` (white) or to float32 (black), by our names or by
    Paddle's op types. It also works as a decorator, and on either side of ``jax.jit``.

    >>> with jaxops.amp.auto_cast(dtype="bfloat16"):
    ...     y = jaxops.matmul(jnp.ones((1, 2)), jnp.ones((2, 3)))
    ...     y.dtype.name, F.softmax(y).dtype.name
    ('bfloat16', 'float32')
    """
    with blaming("auto_cast"):
        require_choice(enable, "enable", True, False)
        level = level.upper() if isinstance(level, str) else level
        require_choice(level, "level", "O0", "OD", "O1", "O2")
        white = _paths(custom_white_list, "custom_white_list")
        black = _paths(custom_black_list, "custom_black_list")
        shared = sorted({*white} & {*black})
        require(not shared, "the custom lists", "have no op in common", shared)
        policy = None
        if enable and level != "O0":
            lowers = level == "O2" and not use_promote
            unlisted = "low" if lowers else "float32" if level == "OD" else "promote"
            policy = autocast.Policy(_half(dtype).name, level, white, black, unlisted)
    with autocast.applying(policy):
        yield


@publish("amp.decorate")
def decorate(
    models: Any,
    *,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    excluded_layers: Any = None,
) -> Any:
    """At ``"O2"``, the pytree with its float32 arrays cast to ``dtype``. Otherwise, as it is.

    Modules whose class name has ``Norm`` in it stay in float32, as do the ``excluded_layers``:
    classes, modules, or keys and attribute names. Give the optimizer ``multi_precision=True``.

    >>> params = {"w": jnp.ones(2), "gain": jnp.ones(2)}
    >>> params = jaxops.amp.decorate(params, level="O2", excluded_layers=["gain"])
    >>> params["w"].dtype.name, params["gain"].dtype.name
    ('float16', 'float32')
    """
    with blaming("decorate"):
        require_choice(level, "level", "O1", "O2")
        low = _half(dtype)
    excluded = [*excluded_layers] if isinstance(excluded_layers, Set) else as_slot(excluded_layers)
    classes = tuple(layer for layer in excluded if isinstance(layer, type))
    names = {layer for layer in excluded if isinstance(layer, str)}

    def is_kept(node: Any) -> bool:
        is_listed = isinstance(node, classes) or any(node is layer for layer in excluded)
        return is_listed or "Norm" in type(node).__name__

    def cast(path: Any, x: Any) -> Any:
        is_named = any(leaf_name([key]) in names for key in path)
        is_single = not is_kept(x) and getattr(x, "dtype", None) == dtypes.float32
        return x.astype(low) if is_single and not is_named else x

    return jax.tree.map_with_path(cast, models, is_leaf=is_kept) if level == "O2" else models
