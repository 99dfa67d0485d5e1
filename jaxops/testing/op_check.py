"""One call that checks an op's values, gradients, modes and dtypes."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops import dtypes as dtype_rules
from jaxops import static
from jaxops.core import ArrayTree
from jaxops.core.checks import require_choice
from jaxops.core.definition import Op
from jaxops.core.dispatch import entry_point
from jaxops.core.handles import is_box
from jaxops.dtypes import FLOATS, DType, DTypeLike, float32, float64, is_inexact
from jaxops.errors import blaming
from jaxops.tensor import Tensor
from jaxops.testing import coverage
from jaxops.testing.calls import Call
from jaxops.testing.comparing import as_results, mismatches, require_close, scale_of, widened
from jaxops.testing.gradients import check_grad
from jaxops.testing.gradients.widening import epsilon

CHECKS = ("tensor", "jit", "vmap", "program", "rev", "fwd", "rev2")
_TRACED = {"jit", "vmap", "program"}


def _cast(x: Any, dtype: DType) -> Any:
    if not is_inexact(x.dtype):
        return x.copy()  # JAX remembers a NumPy array's dtype from before x64 was switched
    return np.asarray(x).astype(np.result_type(dtype, 1j) if x.dtype.kind == "c" else dtype)


def _overflowing_like(want: np.ndarray, got: np.ndarray) -> np.ndarray:
    """``want``, but infinite where the dtype of ``got`` cannot hold it."""
    if want.dtype.kind != "f" or not is_inexact(got.dtype):
        return want
    return np.where(np.isinf(want.astype(got.dtype)), want * np.inf, want)


def _leeway(want: Sequence[np.ndarray], least: float, factor: float) -> list[Any]:
    return [max(least, factor * epsilon(x.dtype)) * scale_of(x) for x in want]


class _OpCheck:
    def __init__(
        self, call: Call, dtype: DType, no_grad: Collection[int | str], jits: bool
    ) -> None:
        self.call, self.jits = call, jits
        self.arrays = [_cast(x, dtype) for x in call.arrays]
        self.varied = [
            i
            for i, x in enumerate(self.arrays)
            if is_inexact(x.dtype) and call.owners[i] not in no_grad
        ]
        self.eager = self.run(self.arrays)
        inner = call.fn.func if isinstance(call.fn, functools.partial) else call.fn
        self.op: Op | None = getattr(inner, "op", None)
        has_float_result = any(is_inexact(y.dtype) for y in self.eager)
        if not has_float_result or (self.op is not None and not self.op.differentiable):
            self.varied = []
        self.with_gradients = jax.jit(self._with_gradients) if jits else self._with_gradients

    def run(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        return as_results(self.call(*map(jnp.asarray, arrays)))

    def passed(self, check: str, arrays: Sequence[Any] | None = None) -> None:
        args, kwargs = self.call.arguments(self.arrays if arrays is None else arrays)
        if self.op is None:
            coverage.record(self.call, arrays or self.arrays, check)
        else:
            coverage.record(self.call.fn, (args, kwargs), check)

    def same_as_eager(self, mode: str, results: Any, eager: Sequence[Any] | None = None) -> None:
        got, want = as_results(results), self.eager if eager is None else eager
        floor = [64 * epsilon(y.dtype) * self._input_scale() for y in want]
        allowed = [a + b for a, b in zip(_leeway(want, 0, 1024), floor, strict=True)]
        require_close(f"{mode} against eager", got, want, allowed)
        # A Program has 64-bit integers even where eager calls do not.
        if [dtype_rules.available(x.dtype) for x in got] != [x.dtype for x in want]:
            raise AssertionError(
                f"{mode} gives {[x.dtype.name for x in got]}, eager {[x.dtype.name for x in want]}"
            )
        self.passed(mode)

    def _input_scale(self) -> float:
        """A result that cancels to nothing still carries the rounding of its inputs."""
        sizes = [scale_of(np.asarray(x)) for x in self.arrays if is_inexact(x.dtype) and x.size]
        return min([1.0, *(float(np.median(size)) for size in sizes)])

    def value(self, reference: Callable[..., Any], rtol: float) -> None:
        args, kwargs = self.call.arguments(list(map(widened, self.arrays)))
        with np.errstate(all="ignore"):
            want = as_results(reference(*args, **kwargs))
        allowed = [
            max(rtol, 16 * epsilon(got.dtype)) * scale_of(y)
            + 64 * epsilon(got.dtype) * self._input_scale()
            for got, y in zip(self.eager, want, strict=False)
        ]
        require_close("value against the reference", self.eager, want, allowed)
        self.passed("value")

    def _as_op(self) -> Callable[..., Any]:
        """The call, able to take Tensors and Variables."""
        if self.op is not None:
            return self.call

        def checked_function(arrays: ArrayTree) -> Any:
            return self.call(*arrays)

        wrapped = entry_point(Op(checked_function, dynamic=None if self.jits else lambda _: True))
        return lambda *arrays: wrapped(list(arrays))

    def tensor(self) -> None:
        results = self._as_op()(*(Tensor(jnp.asarray(x)) for x in self.arrays))
        leaves = jax.tree.leaves(results, is_leaf=is_box)
        if self.arrays and not all(isinstance(x, Tensor) for x in leaves):
            raise AssertionError("given Tensors, the op must return Tensors")
        self.same_as_eager("tensor", results)

    def jit(self) -> None:
        self.same_as_eager("jit", self.with_gradients(*self.arrays)[0])

    def vmap(self) -> None:
        if self.arrays:
            others = [
                (x * (63 / 64)).astype(x.dtype) if is_inexact(x.dtype) else x for x in self.arrays
            ]
            batch = [
                jnp.stack(pair) if isinstance(pair[0], jax.Array) else np.stack(pair)
                for pair in zip(self.arrays, others, strict=True)
            ]
            want = [np.stack(pair) for pair in zip(self.eager, self.run(others), strict=True)]
            self.same_as_eager("vmap", jax.jit(jax.vmap(self.call))(*batch), want)

    def program(self) -> None:
        program, feed = static.Program(), {}
        with static.program_guard(program):
            inputs = []
            for name, x in zip(self.call.names, self.arrays, strict=True):
                is_key = jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
                feed[name] = jax.random.key_data(x) if is_key else x
                inputs.append(static.data(name, feed[name].shape, feed[name].dtype))
            fetches = jax.tree.leaves(self._as_op()(*inputs))
        self.same_as_eager("program", static.Executor().run(program, feed, fetches))

    def gradients(self, check: str) -> None:
        if self.varied:
            mode, order = ("fwd" if check == "fwd" else "rev"), 1 + check.endswith("2")
            arrays = dict(zip(self.call.names, self.arrays, strict=True))
            varied = {self.call.names[i]: self.arrays[i] for i in self.varied}

            def fn(inputs: dict[str, Any]) -> Any:
                return self.call(*map(jnp.asarray, (arrays | inputs).values()))

            with coverage.paused():
                check_grad(fn, varied, modes=[mode], order=order)  # type: ignore[list-item]
            self.passed(mode)
            self.passed(check)

    def _with_gradients(self, *arrays: Any) -> tuple[Any, Any]:
        """The results, and the gradient of a fixed mixture of them."""
        given = list(map(jnp.asarray, arrays))
        if not self.varied:
            return self.call(*given), []

        def floats(varied: list[Any]) -> tuple[list[Any], Any]:
            swapped = dict(enumerate(given)) | dict(zip(self.varied, varied, strict=True))
            results = self.call(*swapped.values())
            return [y for y in jax.tree.leaves(results) if is_inexact(y.dtype)], results

        ys, pullback, results = jax.vjp(floats, [given[i] for i in self.varied], has_aux=True)
        rng = np.random.default_rng(0)
        weights = [jnp.asarray(rng.integers(-8, 9, y.shape) / 8, y.dtype) for y in ys]
        return results, pullback(weights)[0]

    def _sensitivity(self, arrays: Sequence[Any], want: Sequence[Any], noise: float) -> list[Any]:
        """How far the results move when the inputs move by a rounding."""
        rng, spreads = np.random.default_rng(0), [np.zeros(y.shape) for y in want]
        for _ in range(4):
            moves = [noise * rng.uniform(-2, 2, x.shape) for x in arrays]
            for sign in (1, -1):
                moved = [
                    np.asarray(x * (1 + sign * move)) if is_inexact(x.dtype) else x
                    for x, move in zip(arrays, moves, strict=True)
                ]
                for spread, y, z in zip(
                    spreads, want, as_results(self.with_gradients(*moved)), strict=True
                ):
                    if y.shape == z.shape:
                        change = (
                            np.abs(z - y) if is_inexact(y.dtype) else np.where(y != z, np.inf, 0)
                        )
                        np.fmax(spread, change, out=spread)
        return spreads

    def narrower(self, dtype: DType) -> None:
        """Values and gradients in a narrower dtype, with 64-bit types off, against the widest."""
        if dtype.itemsize < 4 and any(map(jnp.iscomplexobj, self.arrays)):
            return
        narrow = [_cast(x, dtype) for x in self.arrays]
        wide = [
            x.astype(like.dtype) if is_inexact(x.dtype) else x
            for x, like in zip(narrow, self.arrays, strict=True)
        ]
        with jax.enable_x64(False):
            got = as_results(self.with_gradients(*narrow))
        want, noise = as_results(self.with_gradients(*wide)), epsilon(dtype)
        kinds = got + (jax.tree.leaves(jax.eval_shape(self.call, *narrow)) if self.jits else [])
        if any(0 < epsilon(y.dtype) < epsilon(float32) for y in kinds):
            raise AssertionError(
                f"{dtype} arguments give a float64 result when 64-bit types are on"
            )
        with np.errstate(all="ignore"):
            want = [_overflowing_like(y, g) for y, g in zip(want, got, strict=True)]
            floor = 8 * noise * self._input_scale() + float(jnp.finfo(dtype).tiny)
            allowed = [
                a + floor for a in _leeway(want, (64 if dtype == float32 else 4) * noise, 64)
            ]
            pairs = zip(got, want, allowed, strict=True)
            if any(g.shape == y.shape and mismatches(g, y, a).any() for g, y, a in pairs):
                spreads = self._sensitivity(wide, want, noise)
                allowed = [a + 4 * spread for a, spread in zip(allowed, spreads, strict=True)]
        require_close(
            f"{dtype} values, then gradients, against the widest dtype", got, want, allowed
        )
        self.passed("dtype", narrow)


def check_op(
    fn: Callable[..., Any],
    *args: Any,
    reference: Callable[..., Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    no_grad: Collection[int | str] = (),
    dtypes: Sequence[DTypeLike] = FLOATS,
    skip: Collection[str] = (),
    rtol: float = 1e-9,
) -> None:
    """Check ``fn(*args, **kwargs)`` in every way that an op must work, or raise ``AssertionError``.

    Arrays among the arguments are inputs. Everything else is an attribute, passed as it is.

    Args:
        reference: a NumPy function of the same arguments, which gets its floats in 64 bits.
        no_grad: positions and keywords of float arguments that have no gradient.
        dtypes: float dtypes to run in. The widest gets every check; the others are compared
            with it in values and gradients.
        skip: checks to leave out, among ``"tensor"``, ``"jit"``, ``"vmap"``, ``"program"``, and
            the derivatives ``"rev"``, ``"fwd"`` and ``"rev2"`` (second order). Skipping ``"jit"``
            says that ``fn`` cannot be traced, and so skips ``"vmap"`` and ``"program"``.
        rtol: how exact the reference is.
    """
    with blaming("check_op", outermost=False):
        for name in skip:
            require_choice(name, "skip", *CHECKS)
        widest, *others = sorted(map(dtype_rules.parse, dtypes or [float64]), key=epsilon)
    skipped = {*skip, *(_TRACED if "jit" in skip else ())}
    if "rev" in skipped:
        skipped.add("rev2")
    with jax.enable_x64(widest == float64 or jax.enable_x64.value):
        check = _OpCheck(Call(fn, args, kwargs or {}), widest, no_grad, "jit" not in skipped)
        if reference is not None:
            check.value(reference, rtol)
        if "fwd" not in skipped:
            check.gradients("fwd")
        if "rev" in skipped:
            check.varied = []
        check.gradients("rev" if "rev2" in skipped else "rev2")
        for mode in ("tensor", "jit", "vmap", "program"):
            if mode not in skipped:
                getattr(check, mode)()
        if any(is_inexact(x.dtype) for x in check.arrays):
            for dtype in others:
                check.narrower(dtype)
