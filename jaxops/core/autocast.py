"""Mixed precision: the policy in force, and the dtype in which it has each op run."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax

from jaxops import dtypes
from jaxops.core.checks import require, require_choice
from jaxops.core.promotion import is_python_number
from jaxops.dtypes import DType

if TYPE_CHECKING:
    from jaxops.core.definition import Op


def _group(words: str) -> frozenset[str]:
    """Ops by name, and whole families by their module under ``jaxops.ops``, written ``loss.*``."""
    return frozenset(words.split())


_LOW = _group("""
    matmul mm bmm mv addmm baddbmm inner linear linalg.contractions.* attention.*
    conv1d conv2d conv3d conv1d_transpose conv2d_transpose conv3d_transpose
""")
_FLOAT32 = _group("norm.* linalg.norms.* activation.simplex.* loss.* embedding interpolate scatter")
_FLOAT32_AT_O1 = _group("""
    exp expm1 log log1p log2 log10 logsumexp pow square reciprocal rsqrt softplus tanhshrink erfinv
    tan asin acos sinh cosh atanh sum nansum mean nanmean prod var std cumsum cumprod logcumsumexp
    renorm linalg.distances.*
""")
# What follows the policy's ``unlisted``. Factorisations, transforms, boxes and state do not.
_ORDINARY = _group("""
    activation.* arithmetic.* unary.* maths.* reduction.* cumulative.* products.* pool.* dropout.*
    padding.* joining.* recurrent.* concat stack where masked_fill
""")
_NEVER = _group("amp.* optimizers.* reinterpret.* cast assign setitem incremented")
# State keeps its dtype, and a mask's large entries would overflow.
_KEPT_OPERANDS = frozenset({"running_mean", "running_var", "attn_mask", "key_padding_mask"})
_SCALAR = frozenset({"array", "other"})  # the traits of a hyperparameter
_CASTABLE = (dtypes.float16, dtypes.bfloat16, dtypes.float32)


def _belongs(op: "Op", group: frozenset[str]) -> bool:
    package, _, family = op.fn.__module__.partition(".ops.")
    families = (f"{family}.*", f"{family.partition('.')[0]}.*")
    return package == "jaxops" and not group.isdisjoint((op.name, *families))


def may_cast(op: "Op") -> bool:
    """A view must keep the dtype of its storage, and an optimizer that of its state."""
    return not (op.view or _belongs(op, _NEVER))


@dataclass(frozen=True)
class Policy:
    """What ``auto_cast`` asked for. ``Policy(**fields)`` also takes its fields back from JSON."""

    dtype: str = "float16"
    level: str = "O1"
    white: tuple[str, ...] = ()
    """The paths of ops that run in ``dtype``, whatever the default lists say."""
    black: tuple[str, ...] = ()
    """The paths of ops that run in float32."""
    unlisted: str = "promote"
    """Ordinary ops on no list ``"promote"`` as usual, or run ``"low"`` or in ``"float32"``."""

    def __post_init__(self) -> None:
        require_choice(self.dtype, "dtype", "float16", "bfloat16")
        require_choice(self.level, "level", "OD", "O1", "O2")
        require_choice(self.unlisted, "unlisted", "promote", "low", "float32")
        for name in ("white", "black"):
            paths = getattr(self, name)
            fits = isinstance(paths, tuple | list) and all(type(path) is str for path in paths)
            require(fits, name, "be a list of op names", f"{paths!r:.80}")
            object.__setattr__(self, name, tuple(sorted(set(paths))))

    def dtype_for(self, op: "Op") -> DType | None:
        """The dtype that the op's operands are cast to, if any."""
        low = dtypes.parse(self.dtype)
        if not may_cast(op):
            return None
        if op.path in self.white or op.path in self.black:
            return low if op.path in self.white else dtypes.float32
        if _belongs(op, _LOW):
            return low
        if _belongs(op, _FLOAT32) or (self.level != "O2" and _belongs(op, _FLOAT32_AT_O1)):
            return dtypes.float32
        if self.unlisted == "promote" or not _belongs(op, _ORDINARY):
            return None
        return low if self.unlisted == "low" else dtypes.float32


# Thread-local, and part of jit's cache key: code traced under one policy never serves another.
_policy = jax.make_user_context(None)


def current() -> Policy | None:
    """The policy in force in this thread."""
    policy: Policy | None = _policy.value
    return policy


def applying(policy: Policy | None) -> contextlib.AbstractContextManager[Any]:
    """Put a policy in force, or none."""
    manager: contextlib.AbstractContextManager[Any] = _policy(policy)
    return manager


def _cast(op: "Op", operands: Mapping[str, Any], dtype: DType) -> dict[str, Any]:
    arrays = {
        name: value
        for name, value in operands.items()
        if not op.traits[name] >= _SCALAR and name not in _KEPT_OPERANDS
    }

    def is_data(x: Any) -> bool:
        return dtypes.is_inexact(jax.typeof(x).dtype) and not is_python_number(x)

    if any(is_data(x) and x.dtype not in _CASTABLE for x in jax.tree.leaves(arrays)):
        return dict(operands)  # float64 and complex were asked for on purpose
    return {**operands, **jax.tree.map(lambda x: x.astype(dtype) if is_data(x) else x, arrays)}


def call_body(op: "Op", operands: Mapping[str, Any], attributes: Mapping[str, Any]) -> Any:
    """Run the op's function under the policy. The ops that it calls in turn are not cast."""
    policy = current()
    if policy is None or op.namespace == "paddle":  # an imported op only adapts the ops it calls
        return op.fn(**operands, **attributes)
    dtype = policy.dtype_for(op)
    with applying(None):
        return op.fn(**(operands if dtype is None else _cast(op, operands, dtype)), **attributes)
