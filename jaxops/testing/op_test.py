"""``OpTest``: tests of ops by name, written as Paddle's are."""

import contextlib
import random
import unittest
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxops import dtypes, static
from jaxops.errors import ArgumentTypeError, JaxopsError, TracingError
from jaxops.places import Place, as_place
from jaxops.static.op_types import OpType, as_slot, op_type
from jaxops.tensor import Tensor
from jaxops.testing import coverage
from jaxops.testing.comparing import require_close, scale_of, widened
from jaxops.testing.gradients import check_grad
from jaxops.testing.gradients.widening import epsilon

# These choose among Paddle's own back ends and compilers, of which there is only one here.
_PADDLE_SWITCHES = frozenset({
    "check_pir", "check_pir_onednn", "check_prim", "check_prim_pir", "only_check_prim",
    "check_cinn", "check_symbol_infer", "check_auto_parallel", "in_place", "inplace_atol",
})  # fmt: skip

Slots = dict[str, list[tuple[str, Any]]]


def convert_float_to_uint16(values: Any) -> np.ndarray:
    """bfloat16 as Paddle's tests store it. ``OpTest`` reads every uint16 array that way."""
    return np.asarray(values, dtypes.bfloat16).view(np.uint16)


def convert_uint16_to_float(values: Any) -> np.ndarray:
    """The inverse of ``convert_float_to_uint16``, in float32."""
    return np.asarray(values, np.uint16).view(dtypes.bfloat16).astype(np.float32)


def _as_array(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return array.view(dtypes.bfloat16) if array.dtype == np.uint16 else array


def _named(slots: Mapping[str, Any]) -> Slots:
    """Each slot as a list of (name, array). A lone array is named after its slot."""

    def pairs(slot: str, value: Any) -> list[tuple[str, Any]]:
        is_named = isinstance(value, list) and all(isinstance(x, tuple) for x in value)
        return [(name, _as_array(x)) for name, x in (value if is_named else [(slot, value)])]

    return {slot: pairs(slot, value) for slot, value in slots.items() if value is not None}


def _require_switches(options: Mapping[str, Any]) -> None:
    if unknown := sorted(options.keys() - _PADDLE_SWITCHES):
        raise ArgumentTypeError(f"OpTest: unknown options {unknown}")


def _require_known(names: Collection[str], known: Collection[str], argument: str) -> None:
    if unknown := [name for name in names if name not in known]:
        raise JaxopsError(f"OpTest: {argument} names {unknown}, but there are only {list(known)}")


class OpTest(unittest.TestCase):
    """Set ``op_type``, ``inputs``, ``attrs`` and ``outputs`` in ``setUp``, then call the checks.

    A slot holds an array or a list of ``(name, array)``. A class whose op is differentiable must
    check a gradient in some test, unless it sets ``no_need_check_grad``.
    """

    op_type: str
    inputs: Mapping[str, Any] = {}
    attrs: Mapping[str, Any] = {}
    outputs: Mapping[str, Any] = {}
    no_need_check_grad = False

    _seen: ClassVar[dict[str, Any]]

    @classmethod
    def setUpClass(cls) -> None:
        cls.addClassCleanup(np.random.set_state, np.random.get_state())
        cls.addClassCleanup(random.setstate, random.getstate())
        cls._seen = {"finished": set()}
        np.random.seed(123)
        random.seed(124)

    def doCleanups(self) -> Any:  # noqa: N802
        """Runs after every test, however a subclass overrides ``tearDown``."""
        seen = getattr(type(self), "_seen", {})
        seen.setdefault("finished", set()).add(self._testMethodName)
        for name in ("op_type", "no_need_check_grad"):
            seen[name] = getattr(self, name, None) or seen.get(name)
        return super().doCleanups()

    def skipTest(self, reason: Any) -> Any:  # noqa: N802
        getattr(type(self), "_seen", {})["skipped"] = True
        return super().skipTest(reason)

    @classmethod
    def tearDownClass(cls) -> None:
        seen, tests = getattr(cls, "_seen", {}), unittest.defaultTestLoader.getTestCaseNames(cls)
        if not seen.get("finished") or seen.get("skipped"):
            return
        if not seen["op_type"]:
            raise AssertionError(f"{cls.__name__} sets no op_type")
        # When only some tests were selected, the gradient check may be among the others.
        if seen["no_need_check_grad"] or seen.get("gradient") or set(tests) - seen["finished"]:
            return
        kind = op_type(seen["op_type"])
        if kind.inputs and kind.op.differentiable and seen.get("has_floats", True):
            raise AssertionError(
                f"{cls.__name__}: op {seen['op_type']!r} is differentiable, but no test calls "
                "check_grad. Add one, or set no_need_check_grad = True"
            )

    def _kind(self) -> OpType:
        if not getattr(self, "op_type", None):
            raise AssertionError(f"{type(self).__name__} sets no op_type")
        kind = op_type(self.op_type)
        kind.require_outputs(self.outputs)
        return kind

    def _arrays(self) -> dict[str, Any]:
        return {name: x for pairs in _named(self.inputs).values() for name, x in pairs}

    def _call(self, arrays: Mapping[str, Any]) -> dict[str, list[Any]]:
        """The op's results by slot, for input values by name."""
        inputs = {
            slot: [arrays[n] for n, _ in pairs] for slot, pairs in _named(self.inputs).items()
        }
        return self._kind().call(inputs, self.attrs)

    def _run_program(self, place: Place) -> dict[str, list[Any]]:
        program, arrays = static.Program(), self._arrays()
        block = program.global_block()
        for name, x in arrays.items():
            block.create_var(name, x.shape, x.dtype)
        inputs = {slot: [name for name, _ in pairs] for slot, pairs in _named(self.inputs).items()}
        outputs = {
            slot: [block.create_var() for _ in pairs]
            for slot, pairs in _named(self.outputs).items()
            if slot in self._kind().outputs
        }
        block.append_op(self.op_type, inputs, outputs, self.attrs)
        fetched = iter(
            static.Executor(place).run(program, arrays, jax.tree.leaves(list(outputs.values())))
        )
        return {slot: [next(fetched) for _ in variables] for slot, variables in outputs.items()}

    def _runs(self, place: Place, eagerly: bool) -> Iterator[tuple[str, dict[str, list[Any]]]]:
        arrays = {name: jnp.asarray(x) for name, x in self._arrays().items()}
        if eagerly:
            yield "eager", self._call({name: Tensor(x) for name, x in arrays.items()})
        try:
            yield "jit", jax.jit(self._call)(arrays)
        except TracingError:
            if self._kind().op.dynamic is not None:  # its shape depends on values
                return
            if self._kind().op.key is None:  # else it draws afresh, which only a Program can
                raise
        yield "program", self._run_program(place)

    @contextlib.contextmanager
    def _running_on(self, place: Place | None) -> Iterator[Place]:
        place, seen = as_place(place), getattr(type(self), "_seen", {})
        has_floats = any(dtypes.is_inexact(x.dtype) for x in self._arrays().values())
        seen["has_floats"] = has_floats or seen.get("has_floats", False)
        with jax.enable_x64(True), jax.default_device(place.device):
            yield place

    def check_output(
        self,
        atol: float | None = None,
        rtol: float | None = None,
        no_check_set: Collection[str] | None = None,
        **options: Any,
    ) -> None:
        """``check_output_with_place`` on JAX's default device."""
        self.check_output_with_place(None, atol, rtol, no_check_set, **options)

    def check_output_with_place(
        self,
        place: Place | None,
        atol: float | None = None,
        rtol: float | None = None,
        no_check_set: Collection[str] | None = None,
        equal_nan: bool = False,
        check_dygraph: bool = True,
        **switches: Any,
    ) -> None:
        """Compare the op with ``outputs``: eagerly, under ``jit`` and as a Program.

        By default the tolerance follows the dtype: 1e-5 in float32 and float64, and a few
        roundings in half precision.
        """
        _require_switches(switches)
        kind, expected, skipped = self._kind(), _named(self.outputs), no_check_set or ()
        names = [name for pairs in expected.values() for name, _ in pairs]
        _require_known(skipped, {*names, *kind.outputs, *kind.scratch}, "no_check_set")
        slots = [slot for slot in expected if slot not in skipped and slot not in kind.scratch]
        if not slots:
            raise AssertionError(f"{type(self).__name__} has no output to check")
        with self._running_on(place) as place:
            for mode, results in self._runs(place, check_dygraph):
                for slot in slots:
                    if len(results[slot]) != len(expected[slot]):
                        self.fail(
                            f"{self.op_type} ({mode}): {slot} holds {len(results[slot])} result(s)"
                        )
                    for got, (name, want) in zip(results[slot], expected[slot], strict=True):
                        if name not in skipped:
                            label = f"{self.op_type} ({mode}), output {name}"
                            self._compare(label, np.asarray(got), want, atol, rtol, equal_nan)
                coverage.record(kind.function, list(self._arrays().values()), "value", mode)

    def _compare(
        self,
        label: str,
        got: Any,
        want: Any,
        atol: float | None,
        rtol: float | None,
        equal_nan: bool,
    ) -> None:
        if not equal_nan and np.isnan(widened(got)).any():
            self.fail(f"{label} holds NaN: pass equal_nan=True if it should")
        if got.size == want.size == 1:  # Paddle has spelled a scalar both as [] and as [1]
            want = want.reshape(got.shape)
        default = max(1e-5, 2 * epsilon(got.dtype))
        relative = (default if rtol is None else rtol) * np.abs(widened(want).astype(complex))
        absolute = default * np.minimum(scale_of(want) + (want == 0), 1) if atol is None else atol
        require_close(label, [got], [want], [np.nan_to_num(relative, posinf=0) + absolute])

    def check_grad(
        self,
        inputs_to_check: Sequence[str],
        output_names: str | Sequence[str],
        *args: Any,
        **options: Any,
    ) -> None:
        """``check_grad_with_place`` on JAX's default device."""
        self.check_grad_with_place(None, inputs_to_check, output_names, *args, **options)

    def check_grad_with_place(
        self,
        place: Place | None,
        inputs_to_check: Sequence[str],
        output_names: str | Sequence[str],
        no_grad_set: Collection[str] | None = None,
        numeric_grad_delta: float | None = None,
        *,
        max_relative_error: float = 0.0,
        user_defined_grads: Sequence[Any] | None = None,
        user_defined_grad_outputs: Sequence[Any] | None = None,
        atol: float = 0.0,
        check_dygraph: bool = True,
        **switches: Any,
    ) -> None:
        """Check the gradients of the named outputs in the named inputs, with ``check_grad``.

        Args:
            no_grad_set: inputs that are held fixed, as all unchecked ones are.
            numeric_grad_delta: the largest step to take.
            max_relative_error: an error to accept beyond what the dtype explains.
            user_defined_grads: the gradients to expect, in place of finite differences. They are
                those of the mean of the outputs' means, unless cotangents are given.
            user_defined_grad_outputs: a cotangent for each output, in place of random ones.
            atol: the absolute error to accept against ``user_defined_grads``.
            check_dygraph: whether to compare ``user_defined_grads`` eagerly too, or only jitted.
        """
        _require_switches(switches)
        getattr(type(self), "_seen", {})["gradient"] = True
        kind, arrays, inputs = self._kind(), self._arrays(), _named(self.inputs)
        _require_known(as_slot(inputs_to_check), {*arrays, *inputs}, "inputs_to_check")
        names = [
            n for name in as_slot(inputs_to_check) for n, _ in inputs.get(name, [(name, None)])
        ]
        if both := set(names) & set(no_grad_set or ()):
            raise JaxopsError(f"OpTest: {sorted(both)} cannot be both checked and in no_grad_set")
        places = {
            name: (slot, slice(i, i + 1))
            for slot, pairs in _named(self.outputs).items()
            for i, (name, _) in enumerate(pairs)
        }
        places |= {slot: (slot, slice(None)) for slot in kind.outputs}
        _require_known(as_slot(output_names), places, "output_names")
        cotangents = [_as_array(c) for c in as_slot(user_defined_grad_outputs)]

        def outputs(inputs: Mapping[str, Any]) -> Any:
            results = self._call({**arrays, **inputs})
            ys = [
                y
                for name in as_slot(output_names)
                for y in results[places[name][0]][places[name][1]]
            ]
            if not cotangents:
                return ys
            return sum(
                (y * c.conj().reshape(y.shape)).real.sum()
                for y, c in zip(ys, cotangents, strict=True)
            )

        def loss(inputs: Mapping[str, Any]) -> Any:
            ys = outputs(inputs)
            return ys if cotangents else sum(y.real.mean() for y in ys) / len(ys)

        checked = {name: arrays[name] for name in names}
        with self._running_on(place):
            if user_defined_grads is None:
                with coverage.paused():
                    check_grad(
                        outputs, checked, rtol=max_relative_error, max_step=numeric_grad_delta
                    )
                coverage.record(kind.function, list(checked.values()), "rev")
                return
            want = [_as_array(g) for g in as_slot(user_defined_grads)]
            eager: Any = jax.grad(loss)
            for gradient in [jax.jit(eager), *[eager] * check_dygraph]:
                grads = gradient(jax.tree.map(jnp.asarray, checked))
                got = [np.asarray(grads[name]).conj() for name in names]
                allowed = [
                    atol + max(max_relative_error, 1e-5, 4 * epsilon(g.dtype)) * scale_of(w)
                    for g, w in zip(got, want, strict=False)
                ]
                require_close(f"{self.op_type}, gradient in {names}", got, want, allowed)
