"""Models in the .pdmodel format: Paddle 2.6's against its recorded outputs, and older op forms."""

import jax
import numpy as np
import pytest

import jaxops
from jaxops.importers.legacy.table import TRANSLATIONS
from jaxops.importers.rules.table import RULES
from tests.importers.legacy_support import (
    assert_close,
    assert_matches_recording,
    exported,
    extract,
    op,
    write,
)

pytest.importorskip("google.protobuf")
pytestmark = pytest.mark.usefixtures("quick_compiles")
SLOW = {"algebra", "losses", "rarities", "reductions", "regions", "unary", "volumes"}
CONTROL_FLOW = {"branches", "decoder", "early_exits", "late_variables", "loops", "overwriting"}


@pytest.mark.parametrize("name", sorted(set(exported()) - SLOW))
def test_a_model_gives_what_paddle_gave(name, tmp_path):
    runs = slice(None) if name in CONTROL_FLOW else slice(1)
    assert_matches_recording(extract(name, tmp_path), runs)


@pytest.mark.long
@pytest.mark.parametrize("name", exported())
@pytest.mark.parametrize("wide", [False, True], ids=["x32", "x64"])
def test_every_model_at_every_size(name, wide, tmp_path):
    with jax.enable_x64(wide):
        assert_matches_recording(extract(name, tmp_path))


def test_running_statistics_are_not_trained(tmp_path):
    model = jaxops.jit.load(extract("classifier", tmp_path))
    assert sorted(name[-3:] for name in model.buffers) == ["w_1", "w_2"]
    assert len(model.params) == 6


def test_gradients_pass_through_the_branch_that_runs(tmp_path):
    model = jaxops.jit.load(extract("branches", tmp_path))
    (weight,) = [w for w in model.params.values() if w.ndim == 2]
    gradient = jax.jit(jax.grad(lambda x: model(x)[0].sum()))
    x = np.ones((2, 6), np.float32)
    assert_close(gradient(x), x * np.asarray(weight).sum(1))
    assert_close(gradient(-x), x * 2)


X = np.random.default_rng(0).normal(0, 4, (2, 3, 2, 2)).astype(np.float32)
ONE = {"X": "x"}
PADS = [(0, 0), (0, 0), (1, 0), (0, 1)]


@pytest.mark.parametrize(
    ("operation", "want"),
    [
        (op("relu6", ONE, threshold=2.0), X.clip(0, 2)),
        (op("swish", ONE, beta=2.0), X / (1 + np.exp(-2 * X))),
        (op("hard_swish", ONE, offset=1.0, scale=2.0, threshold=3.0), X * (X + 1).clip(0, 3) / 2),
        (op("soft_relu", ONE, threshold=2.0), np.log1p(np.exp(X.clip(-2, 2)))),
        (op("cos_sim", ONE | {"Y": "x"}), np.ones((2, 1), np.float32)),
        (op("leaky_relu", ONE), np.where(X > 0, X, X * 0.02)),
        (op("pad2d", ONE, paddings=[1, 0, 0, 1], mode="edge"), np.pad(X, PADS, "edge")),
        (op("pad2d", ONE, paddings=[1, 0, 0, 1], pad_value=0.0), np.pad(X, PADS)),
        (op("flatten", ONE, axis=0), X.reshape(1, -1)),
        (op("flatten", ONE, axis=4), X.reshape(-1, 1)),
        (op("reduce_sum", ONE, reduce_all=True), X.sum().reshape(1)),
        (op("mean", ONE), X.mean().reshape(1)),
        (op("arg_max", ONE, axis=1, dtype=-1), X.argmax(1)),
        (op("fill_zeros_like", ONE), X * 0),
        (op("fill_constant", {}, shape=[1], dtype=2, value=0.0, str_value="16777217"), [16777217]),
        (op("relu", ONE, out_threshold=3.0, use_mkldnn=True, fuse_relu=False), X.clip(0)),
    ],
    ids=lambda value: value["type"] if isinstance(value, dict) else "",
)
def test_op_forms_from_before_paddle_2(operation, want, tmp_path):
    want = np.asarray(want)
    model = jaxops.jit.load(write(tmp_path, [operation], x=X, y=want))
    assert_close(model(X), want)


def test_an_integer_clip_keeps_a_bound_beyond_32_bits(tmp_path):
    x, clip = np.array([-(2**63), 2**50]), op("clip", ONE, min=-(2.0**63), max=2.0**40)
    with jax.enable_x64(True):
        model = jaxops.jit.load(write(tmp_path, [clip], x=x, y=x))
        assert model(x).tolist() == [-(2**63), 2**40]


def test_one_hot_replaces_the_last_axis(tmp_path):
    ids, want = np.array([[2], [0]]), np.eye(3, dtype=np.float32)[[2, 0]]
    model = jaxops.jit.load(write(tmp_path, [op("one_hot", ONE, depth=3, dtype=5)], x=ids, y=want))
    assert_close(model(ids), want)


def test_a_branch_that_does_not_run_leaves_its_variables_alone(tmp_path):
    main = [
        op("fill_constant", {}, "zero", shape=[1], value=0.0),
        op("greater_than", {"X": "x", "Y": "zero"}, "go"),
        op("scale", ONE, scale=2.0),
        op("conditional_block", {"Cond": "go"}, sub_block=1, is_scalar_condition=True),
    ]
    one = np.ones(1, np.float32)
    branch = [op("scale", {"X": "y"}, bias=1.0)]
    model = jaxops.jit.load(write(tmp_path, main, branch, x=one, y=one, zero=one, go=one > 0))
    assert [model(one).item(), model(-one).item()] == [3, -2]


def test_every_type_in_the_table_becomes_one_that_has_a_rule():
    targets = {row.keywords["type"] for row in TRANSLATIONS.values() if hasattr(row, "keywords")}
    assert len(targets) > 150
    assert targets - RULES.keys() == set()
