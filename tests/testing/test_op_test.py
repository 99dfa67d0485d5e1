import random
import unittest

import jax
import numpy as np
import pytest

import jaxops as jo
from jaxops.core import registry
from jaxops.testing import (
    OpTest,
    OpTestWrapper,
    convert_float_to_uint16,
    create_test_class,
    get_op_support_types,
)


class TestSum(OpTest):
    def setUp(self):
        self.op_type = "sum"
        terms = np.random.random((3, 5, 8))
        self.inputs = {"X": [(f"x{i}", x) for i, x in enumerate(terms)]}
        self.attrs = {"use_mkldnn": True}
        self.outputs = {"Out": terms.sum(0)}

    def test_output(self):
        self.check_output(check_dygraph=False, check_pir_onednn=True)
        self.check_output_with_place(jo.CPUPlace(), atol=1e-12, rtol=0)

    def test_grad(self):
        self.check_grad(["x0"], "Out", no_grad_set={"x1"}, max_relative_error=0.01)
        self.check_grad_with_place(jo.CPUPlace(), ["X"], ["Out"], check_pir=True)

    def test_given_gradients(self):
        cotangent = np.random.random((5, 8))
        self.check_grad(["x1"], "Out", user_defined_grads=[np.full((5, 8), 1 / 40)])
        self.check_grad(["x1"], "Out", user_defined_grad_outputs=[cotangent])
        self.check_grad(
            ["x1"], "Out", user_defined_grads=[cotangent], user_defined_grad_outputs=[cotangent]
        )


class TestUnscaleWithNan(OpTest):
    def setUp(self):
        self.op_type = "check_finite_and_unscale"
        x = np.random.random((64, 64)).astype(np.float32)
        x[12, 12] = np.nan
        self.inputs = {"X": [("x0", x)], "Scale": np.array([2], np.float32)}
        self.outputs = {"FoundInfinite": np.array([1]), "Out": [("out0", x)]}

    def test_output(self):
        self.check_output(no_check_set=["Out"])


class TestSeededGaussian(OpTest):
    op_type = "gaussian_random"

    def test_output(self):
        self.attrs, self.outputs = {"shape": [4], "seed": 3}, {"Out": jo.gaussian([4], seed=3)}
        self.check_output()


class TestBfloat16AsUint16(OpTest):
    op_type = "exp"

    def test_output_and_gradient(self):
        x = np.arange(-8, 8) / 4
        self.inputs = {"X": convert_float_to_uint16(x)}
        self.outputs = {"Out": convert_float_to_uint16(np.exp(x))}
        self.check_output()
        self.check_grad(["X"], "Out")


class BatchNormTests(OpTestWrapper):
    def __init__(self):
        self.op_name = "batch_norm"

    class TestTraining(OpTest):
        def setUp(self):
            x, ones = np.random.random((6, 3)).astype(self.in_type), np.ones(3, np.float32)
            exact = x.astype(float)
            self.inputs = {
                "X": x,
                "Scale": ones,
                "Bias": 0 * ones,
                "Mean": 0 * ones,
                "Variance": ones,
            }
            self.outputs = {
                "Y": (exact - exact.mean(0)) / np.sqrt(exact.var(0) + 1e-5),
                "MeanOut": 0.1 * exact.mean(0),
            }

        def test_output_and_gradient(self):
            assert type(self).__name__.endswith(np.dtype(self.in_type).name)
            self.check_output()
            self.check_grad(["X", "Scale", "Bias"], "Y")


for dtype in get_op_support_types("batch_norm", jo.CPUPlace()):
    create_test_class(globals(), BatchNormTests, dtype)


def test_there_is_a_class_for_each_dtype():
    names = {name for name in globals() if name.startswith("TestTraining_")}
    assert names == {f"TestTraining_{d}" for d in ("float16", "bfloat16", "float32", "float64")}


def problems(*tests, **attributes):
    """The failures and errors from running an OpTest class, as one text."""
    x = np.linspace(-1, 1, 6)
    defaults = {"op_type": "exp", "inputs": {"X": x}, "outputs": {"Out": np.exp(x)}}
    members = defaults | attributes | {f"test_{i}": test for i, test in enumerate(tests)}
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(type("Case", (OpTest,), members)).run(result)
    return "".join(text for _, text in result.failures + result.errors)


def check_output(test):
    test.check_output()


def check_gradient(test):
    test.check_grad(["X"], "Out")


def test_teardown_demands_an_op_type_and_a_gradient_check():
    assert "sets no op_type" in problems(lambda test: None, op_type=None)
    assert "no test calls check_grad" in problems(check_output)
    assert not problems(check_output, no_need_check_grad=True)
    assert not problems(check_output, check_gradient)
    assert not problems(check_output, op_type="isnan", outputs={"Out": np.zeros(6, bool)})


@pytest.mark.parametrize(
    ("test", "attributes", "says"),
    [
        (
            check_output,
            {"outputs": {"Out": np.ones(6)}},
            "exp (eager), output Out: 6 of 6 elements differ",
        ),
        (check_output, {"outputs": {"Out": np.ones(5)}}, "shape [6], expected [5]"),
        (check_output, {"outputs": {"Result": np.ones(6)}}, "no output slot 'Result'"),
        (check_output, {"op_type": "log"}, "holds NaN"),
        (lambda t: t.check_output(no_check_set=["Out"]), {}, "no output to check"),
        (lambda t: t.check_output(check_everything=True), {}, "unknown options"),
        (lambda t: t.check_grad(["Z"], "Out"), {}, "inputs_to_check names ['Z']"),
        (lambda t: t.check_grad(["X"], "Out", {"X"}), {}, "both checked and in no_grad_set"),
        (
            lambda t: t.check_grad(["X"], "Out", user_defined_grads=[np.ones(6)]),
            {},
            "gradient in ['X']",
        ),
    ],
)
def test_faults_fail(test, attributes, says):
    assert says in problems(test, no_need_check_grad=True, **attributes)


def test_seeds_are_fixed_and_then_restored():
    draws = []
    before = np.random.get_state()[1].tolist(), random.getstate()
    for _ in range(2):
        problems(lambda test: draws.append((np.random.random(), random.random())))
    assert draws[0] == draws[1] and before == (np.random.get_state()[1].tolist(), random.getstate())


def test_a_users_op_gets_a_check_that_a_constant_cotangent_would_pass(monkeypatch):
    for table in ("OPS", "_SPELLINGS"):
        monkeypatch.setattr(registry, table, dict(getattr(registry, table)))
    no_gradient = jax.custom_vjp(lambda x: jax.nn.softmax(x))
    no_gradient.defvjp(lambda x: (no_gradient(x), None), lambda _, g: (0 * g,))

    @jo.op(namespace="mine")
    def my_softmax(x: jax.Array) -> jax.Array:
        return no_gradient(x)

    assert "the gradient is zero" in problems(check_gradient, op_type="my_softmax")
