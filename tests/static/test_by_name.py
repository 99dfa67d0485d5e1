import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxops as jo
import jaxops.nn.functional as F
from jaxops import static
from tests.samples import draw, f32

PLACE = jo.CPUPlace()


def gaussian_program(**attrs):
    program = static.Program()
    block = program.global_block()
    attrs = {"shape": [300, 200], "mean": 1.0, "std": 2.0, "use_mkldnn": False} | attrs
    op = block.append_op(
        type="gaussian_random", outputs={"Out": block.create_var(name="Out")}, attrs=attrs
    )
    op.desc.infer_var_type(block.desc)
    op.desc.infer_shape(block.desc)
    return program, block.var("Out")


@pytest.mark.parametrize("seed", [0, 10])
def test_gaussian_random(seed):
    program, out = gaussian_program(seed=seed)
    assert out.shape == (300, 200) and out.dtype == f32
    first, second = (static.Executor(PLACE).run(program, fetch_list=[out])[0] for _ in range(2))
    assert_allclose([first.mean(), first.std()], [1, 2], atol=0.05)
    assert np.array_equal(first, second) == (seed != 0)


def test_a_dtype_can_be_given_by_paddles_number():
    assert gaussian_program(dtype=6)[1].dtype == np.float64


def scope_of(**arrays):
    scope = static.Scope()
    for name, array in arrays.items():
        scope.var(name).get_tensor().set(array, PLACE)
    return scope


def read(scope, name):
    return np.array(scope.find_var(name).get_tensor())


def test_sum_may_overwrite_an_input():
    x0, x1 = draw(3, 4), draw(3, 4)
    scope = scope_of(x0=x0, x1=x1)
    static.Operator("sum", X=["x0", "x1"], Out="x0", use_mkldnn=True).run(scope, PLACE)
    assert_array_equal([read(scope, "x0"), read(scope, "x1")], [x0 + x1, x1], strict=True)
    assert scope.find_var("absent") is None


@pytest.mark.parametrize("is_test", [False, True])
def test_batch_norm_with_paddles_slots(is_test):
    x, ones = draw(5, 4, 3, dtype=f32), np.ones(3, f32)
    scope = scope_of(x=x, w=2 * ones, b=ones, mean=0 * ones, var=ones)
    static.Operator(
        "batch_norm", X="x", Scale="w", Bias="b", Mean="mean", Variance="var",
        Y="y", MeanOut="mean", VarianceOut="var", SavedMean="m", SavedVariance="v",
        is_test=is_test, data_layout="NHWC", momentum=0.8,
    ).run(scope, PLACE)  # fmt: skip
    expected = jo.ops.batch_norm(
        x, 0 * ones, ones, 2 * ones, ones, not is_test, 0.8, data_format="NHWC"
    )
    for name, value in zip(["y", "mean", "var", "m", "v"], expected, strict=True):
        assert_allclose(read(scope, name), value, rtol=1e-5, atol=1e-6)


def test_check_finite_and_unscale_with_paddles_slots():
    scope = scope_of(a=np.array([4.0]), b=np.array([np.inf], f32), scale=np.array([2], f32))
    static.Operator(
        "check_finite_and_unscale",
        X=["a", "b"],
        Scale="scale",
        Out=["a", "b"],
        FoundInfinite="found",
    ).run(scope, PLACE)
    assert read(scope, "a").tolist() == [2] and read(scope, "found").tolist() == [True]


X, Y, IMAGE = draw(3, 3, dtype=f32), draw(3, 3, dtype=f32), draw(1, 2, 4, 4, dtype=f32)
LEGACY = {
    "elementwise_add": (dict(X="x", Y="y"), lambda: X + Y),
    "elementwise_sub": (dict(X="x", Y="y"), lambda: X - Y),
    "elementwise_mul": (dict(X="x", Y="y"), lambda: X * Y),
    "elementwise_div": (dict(X="x", Y="y"), lambda: X / Y),
    "matmul_v2": (dict(X="x", Y="y", trans_y=True), lambda: X @ Y.T),
    "reduce_sum": (dict(X="x", dim=[1], keep_dim=True), lambda: X.sum(1, keepdims=True)),
    "reduce_mean": (dict(X="x", reduce_all=True), X.mean),
    "reduce_max": (dict(X="x"), lambda: X.max(0)),
    "reduce_min": (dict(X="x"), lambda: X.min(0)),
    "reshape2": (dict(X="x", shape=[-1], XShape="unused"), X.ravel),
    "transpose2": (dict(X="x", axis=[1, 0]), lambda: X.T),
    "fill_constant": (dict(shape=[2], value=3.0), lambda: [3, 3]),
    "uniform_random": (dict(shape=[3], seed=4), lambda: jo.uniform([3], min=-1.0, seed=4)),
    "lookup_table_v2": (dict(Ids="ids", W="x"), lambda: X[[2, 0]]),
    "conv2d": (
        dict(Input="image", Filter="image", paddings=[1, 1]),
        lambda: F.conv2d(IMAGE, IMAGE, padding=1),
    ),
    "softmax": (dict(X="x", axis=0), lambda: F.softmax(X, 0)),
}


@pytest.mark.parametrize("op_type", LEGACY)
def test_other_op_types(op_type):
    scope, (slots, expected) = (
        scope_of(x=X, y=Y, ids=np.array([2, 0]), image=IMAGE),
        LEGACY[op_type],
    )
    output = {"Output" if op_type == "conv2d" else "Out": "out"}
    static.Operator(op_type, **slots, **output).run(scope, PLACE)
    assert_allclose(read(scope, "out"), expected(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "attrs", "says"),
    [
        ("gausian_random", {}, {"Out": "x"}, {}, "unknown op type.*did you mean 'gaussian_random'"),
        ("sum", {"Y": "x"}, {"Out": "x"}, {}, "sum: there is no (input )?slot 'Y'"),
        ("sum", {"X": ["x", "y"]}, {"Out": "x"}, {}, r"sum: inputs\[1\] must have shape \[2\]"),
        ("sum", {"X": "x"}, {"Out": ["x", "y"]}, {}, "output slot Out must hold 1 variable"),
        ("sum", {"X": "z"}, {"Out": "x"}, {}, "'z'"),
        ("exp", {"X": "x"}, {"Out": "x"}, {"base": 2}, "exp: .*'base'"),
        ("exp", {}, {"Out": "x"}, {}, "input slot X must be given"),
    ],
)
def test_a_refused_op_leaves_programs_and_scopes_as_they_were(
    op_type, inputs, outputs, attrs, says
):
    block, scope = static.Program().global_block(), scope_of(x=np.ones(2), y=np.ones(3))
    block.create_var("x", [2]), block.create_var("y", [3])
    with pytest.raises(ValueError, match=says):
        block.append_op(op_type, inputs, outputs, attrs)
    with pytest.raises(ValueError, match=says):
        static.Operator(op_type, **inputs, **outputs, **attrs).run(scope, PLACE)
    assert not block.ops and list(block.vars) == ["x", "y"] and block.var("x").shape == [2]
    assert read(scope, "x").tolist() == [1, 1]
