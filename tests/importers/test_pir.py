"""Models in Paddle 3's format load, and damaged files are refused. None of this needs Paddle."""

import copy
import json
import random
import shutil
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxops
from jaxops import importers
from jaxops.errors import JaxopsError
from jaxops.static.block import MOST_NESTED

TINY = Path(__file__).parent / "tiny"
EXPECTED = np.load(TINY / "expected.npz")
pytestmark = pytest.mark.usefixtures("quick_compiles")


@pytest.fixture(scope="module")
def model():
    return importers.load(TINY / "model")


@pytest.fixture
def prefix(tmp_path):
    for suffix in ("json", "pdiparams"):
        shutil.copy(TINY / f"model.{suffix}", tmp_path)
    return tmp_path / "model"


def assert_matches_paddle(outputs, case):
    for name, got in zip(("total", "sums"), outputs, strict=True):
        np.testing.assert_allclose(got, EXPECTED[f"{name}{case}"], atol=1e-5)


@pytest.mark.parametrize("case", [0, 1])
def test_outputs_are_paddles_at_any_size(model, case):
    assert_matches_paddle(model(EXPECTED[f"x{case}"]), case)


def test_the_gradient_is_paddles_under_jit(model, x64):
    grad = jax.jit(jax.grad(lambda x: model.apply(model.params, x)[0].sum()))(EXPECTED["x1"])
    np.testing.assert_allclose(grad, EXPECTED["grad1"], atol=1e-5)


def test_statistics_are_not_trained(model):
    assert sorted(model.buffers) == ["batch_norm2d_0.w_1", "batch_norm2d_0.w_2"]
    assert len(model.params) == 8


def test_a_loaded_model_can_be_saved_in_our_format(model, tmp_path):
    jaxops.jit.save(model, tmp_path / "ours")
    assert_matches_paddle(jaxops.jit.load(tmp_path / "ours")(EXPECTED["x0"]), 0)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":4', '"version":5', "version 5, from a newer Paddle"),
        ('"magic":"pir"', '"magic":"tf"', "not a program that Paddle saved"),
        ('"1.transpose"', '"1.shear"', "not supported: shear$"),
        ('"EXPLICIT"', '"CAUSAL"', "in op conv2d, padding_algorithm must be one of"),
        ('"N":"groups"', '"N":"tribes"', r"in op conv2d, the attributes \['tribes'\] are not"),
        ('"N":"epsilon"', '"N":"place"', r"in op batch_norm_, it lacks the attributes \['epsilon"),
        ('"0.t_f32"', '"0.t_f128"', "dtype 'f128'"),
        ('"I":[{"%":1', '"I":[{"%":991', "to be defined"),
        ("[2,1,3,3]", "[2,1,3,4]", "do not belong together"),
    ],
)
def test_refusals_name_the_file_and_the_cause(prefix, old, new, message):
    path = prefix.with_suffix(".json")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(JaxopsError, match=rf"model\.(json|pdiparams): .*{message}"):
        importers.load(prefix)


@pytest.mark.parametrize("suffix", [".json", ".pdiparams"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
def test_truncated_files(prefix, suffix, kept):
    data = prefix.with_suffix(suffix).read_bytes()
    prefix.with_suffix(suffix).write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(JaxopsError, match=f"model{suffix}: .*truncated"):
        importers.load(prefix)


def test_a_missing_model(tmp_path):
    with pytest.raises(JaxopsError, match=r"neither .*absent\.json nor .*absent\.pdmodel"):
        importers.load(tmp_path / "absent")


def places(tree):
    """Each container in a JSON tree, with each of its keys."""
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


@pytest.mark.parametrize("count", [150, pytest.param(5000, marks=pytest.mark.long)])
def test_a_mutated_file_loads_or_is_refused(prefix, count):
    rng, path, refused = random.Random(count), prefix.with_suffix(".json"), 0
    document = json.loads(path.read_text())
    spots = list(places(document))
    odd = [None, True, 0, -1, 7, 2**70, 1.5, float("nan"), "", "1.while", "1.if", [], [[]], {}]
    for _ in range(count):
        (owner, key), (other, own) = rng.sample(spots, 2)
        before = copy.copy(owner)
        if (kind := rng.randrange(3)) == 0:
            del owner[key]
        else:
            owner[key] = (
                rng.choice(odd)
                if kind == 1
                else copy.deepcopy((before if other is owner else other)[own])
            )
        path.write_text(json.dumps(document))
        owner.clear()
        (owner.update if isinstance(owner, dict) else owner.extend)(before)
        try:
            importers.load(prefix)
        except JaxopsError as error:
            assert str(prefix) in str(error)
            refused += 1
    assert count / 4 < refused < count


class Writer:
    """Builds a program that Paddle would not write, or cannot export."""

    def __init__(self):
        self.ops, self.count = [], 0

    def add(self, kind, *inputs, shapes=((),), element="f32", blocks=(), **attributes):
        """Add an op, and return its first output."""
        numbers = range(self.count + 1, self.count + 1 + len(shapes))
        self.count += len(shapes)
        types = [{"#": "0.t_dtensor", "D": [{"#": f"0.t_{element}"}, list(s)]} for s in shapes]
        op = {
            "#": kind if "." in kind else f"1.{kind}",
            "I": [{"%": number} for number in inputs],
            "O": [{"%": n, "TT": declared} for n, declared in zip(numbers, types, strict=True)],
            "A": [{"N": name, "AT": {"#": "", "D": value}} for name, value in attributes.items()],
        }
        self.ops.append(op | {"regions": [{"blocks": [{"args": [], "ops": b}]} for b in blocks]})
        return numbers.start

    def block(self, fill):
        outer, self.ops = self.ops, []
        self.add("2.yield", *fill(), shapes=())
        inner, self.ops = self.ops, outer
        return inner

    def load(self, folder, *results):
        for column, result in enumerate(results):
            self.add("fetch", result, col=column)
        program = {"regions": [{"blocks": [{"args": [], "ops": self.ops}]}]}
        document = {"base_code": {"magic": "pir", "version": 1}, "program": program}
        (folder / "model.json").write_text(json.dumps(document))
        return importers.load(folder / "model")


def test_every_unsupported_type_is_listed_at_once(tmp_path):
    w = Writer()
    x = w.add("warp", w.add("data", name="x"))
    blocks = [w.block(lambda kind=kind: [w.add(kind, x)]) for kind in ("fold_space", "warp")]
    with pytest.raises(JaxopsError, match=r"not supported: 3\.spin, fold_space, warp$"):
        w.load(tmp_path, w.add("3.spin", w.add("if", x, blocks=blocks)))


@pytest.mark.parametrize("depth", [MOST_NESTED, MOST_NESTED + 1])
def test_the_limit_of_nesting(tmp_path, depth):
    w = Writer()
    x = w.add("data", name="x")

    def nest(levels):
        if not levels:
            return w.add("exp", x)
        return w.add("if", x, blocks=[w.block(lambda: [nest(levels - 1)]), w.block(lambda: [x])])

    if depth > MOST_NESTED:
        with pytest.raises(JaxopsError, match=f"limit of {MOST_NESTED}"):
            w.load(tmp_path, nest(depth))
    else:
        assert w.load(tmp_path, nest(depth))(np.float32(1)) == pytest.approx(np.e)


def test_json_that_nests_without_end(tmp_path):
    (tmp_path / "model.json").write_text("[" * 1_000_000)
    with pytest.raises(JaxopsError, match="nests too deeply"):
        importers.load(tmp_path / "model")


def test_a_huge_constant_is_not_made_while_loading(tmp_path, model):
    w, shape = Writer(), [2**14, 2**14]
    huge = w.add("full", shapes=[shape], shape=shape, value=1.0, dtype="float32")
    tracemalloc.start()
    loaded = w.load(tmp_path, huge)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22
    assert jax.eval_shape(loaded).shape == tuple(shape)


def test_a_write_inside_a_branch_is_seen_after_it(tmp_path):
    w = Writer()
    x, flag = w.add("data", name="x"), w.add("data", name="flag", element="bool")
    before = w.add("assign", x)
    blocks = [w.block(lambda: [w.add("exp_", w.add("abs_", x))]), w.block(lambda: [before])]
    w.add("if", flag, blocks=blocks)
    loaded = jax.jit(w.load(tmp_path, before, x))
    assert loaded(np.float32(-1), True) == pytest.approx([-1, np.e])
    assert loaded(np.float32(-1), False) == [-1, -1]


def test_a_result_that_nothing_reads_does_not_keep_a_branch_from_compiling(tmp_path):
    w = Writer()
    x, row = w.add("data", name="x"), w.add("data", name="row", shapes=[[2]])
    blocks = [w.block(lambda: [w.add("square", x), row]), w.block(lambda: [x, x])]
    loaded = w.load(tmp_path, w.add("if", x, blocks=blocks, shapes=[(), ()]))
    assert jax.jit(loaded)(np.float32(3), np.zeros(2, np.float32)) == 9


def test_popping_a_tensor_array(tmp_path):
    w = Writer()
    x, array = w.add("data", name="x"), w.add("create_array")
    for item in (x, w.add("square", x)):
        w.add("array_write_", array, item, w.add("array_length", array, element="i64"))
    popped = w.add("array_pop", array, shapes=[(), ()], index=0) + 1
    rest = w.add("array_to_tensor", array, axis=0, use_stack=True)
    assert [y.tolist() for y in w.load(tmp_path, popped, rest)(np.float32(3))] == [3, [9]]


def test_a_model_that_keeps_state_is_refused(prefix):
    document = json.loads(prefix.with_suffix(".json").read_text())
    ops = document["program"]["regions"][0]["blocks"][0]["ops"]
    weight = next(op["O"] for op in ops if op["#"] == "p" and op["A"][3] == "conv2d_0.b_0")
    ops.append({"#": "1.exp_", "A": [], "I": [weight], "O": [weight | {"%": 999}]})
    prefix.with_suffix(".json").write_text(json.dumps(document))
    with pytest.raises(JaxopsError, match=r"overwrites its parameter 'conv2d_0\.b_0'"):
        importers.load(prefix)
