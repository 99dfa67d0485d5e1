import json
import os
import random
import resource
import signal
import time
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import jaxops as jo
import jaxops.nn.functional as F
from jaxops import static
from jaxops.static import InputSpec
from tests.samples import draw, f32
from tests.static.running import run, start

pytestmark = pytest.mark.usefixtures("quick_compiles")

FORMAT_1 = Path(__file__).parent / "format_1"
WEIGHT = np.arange(6, dtype=f32).reshape(3, 2) / 4
TABLE = np.arange(200, dtype=f32).reshape(100, 2)


def every_kind_of_value():
    """The function that is saved in format_1/model.jaxops."""
    weight = jo.to_tensor(WEIGHT)

    def fn(x, extra):
        with jo.amp.auto_cast(dtype="bfloat16"):
            y = (x @ weight).astype(f32)
        y = y + F.embedding(extra["ids"], TABLE).clip(-np.inf, 9)
        y = static.nn.cond(y.sum() > 0, lambda: y[..., ::-1], lambda: y * f32([1, 2]))
        (z,) = static.nn.while_loop(lambda z: z < 5, lambda z: z * 2, [y.max()], max_trips=9)
        (slope,) = static.gradients((x * x).sum(), x)
        return y.reshape([x.shape[0] * 2]), {"z": z * 1j, "slope": slope}

    return fn, [InputSpec([None, 3], name="x"), {"ids": InputSpec([None], "int64", "ids")}]


def check_every_kind(model):
    flat, rest = model(f32([[1, 0, 2]]), {"ids": np.array([0])})
    assert flat.tolist() == [3.75, 2] and rest["z"] == 7.5j
    assert rest["slope"].tolist() == [[2, 0, 4]]
    flat, _ = model(np.zeros((2, 3), f32), {"ids": np.array([1, 50])})
    assert flat.tolist() == [3, 2, 9, 9]
    assert_array_equal(*model.params.values(), WEIGHT)


def test_a_function_survives_saving_twice(tmp_path):
    fn, spec = every_kind_of_value()
    jo.jit.save(fn, tmp_path / "new/first", spec)
    jo.jit.save(jo.jit.load(tmp_path / "new/first"), tmp_path / "second")
    check_every_kind(jo.jit.load(tmp_path / "second.jaxops"))


def build_training():
    x = static.data("x", [None, 3])
    weight = static.create_parameter([3, 2], "float32")
    statistics = [static.create_global_var([2], v, "float32", True) for v in (0, 1)]
    out = F.dropout(F.batch_norm(x @ weight, *statistics, training=True), 0.3)
    loss = (out - x[:, :2]).square().mean()
    for parameter, gradient in static.append_backward(loss):
        jo.assign(parameter - 0.1 * gradient, parameter)
    return x, out, loss


class Moments(NamedTuple):
    first: object
    count: int


def training_state():
    half, wide = jnp.array([1.5], "bfloat16"), jnp.array(1 + 2j)
    return {
        "w": [jo.to_tensor(WEIGHT), half, wide],
        "key": jax.random.key(3),
        "rest": (None, "text", 2**70),
    }


def test_files_of_format_1_open(program):
    check_every_kind(jo.jit.load(FORMAT_1 / "model"))
    build_training()
    static.load(program, FORMAT_1 / "training")
    weight, mean, var = program.state_dict().values()
    assert_array_equal(weight, WEIGHT)
    assert mean.tolist() == [0, 0] and var.tolist() == [1, 1]
    drawn = jo.core.generator.next_key()
    jo.seed(11)
    assert_array_equal(drawn, jo.core.generator.next_key())
    check_tree(jo.load(FORMAT_1 / "tree"))


def test_training_resumes_in_a_rebuilt_program_with_identical_results(program, tmp_path):
    feed, (_, _, loss) = {"x": draw(16, 3, dtype=f32)}, build_training()
    start()
    run(program, feed, loss)
    static.save(program, tmp_path / "run")
    want = [run(program, feed, loss) for _ in range(3)]
    again = static.Program()
    with static.program_guard(again, static.Program()), static.scope_guard(static.Scope()):
        _, _, loss = build_training()
        static.load(again, tmp_path / "run")
        assert [run(again, feed, loss) for _ in range(3)] == want
        before = again.state_dict()
        static.create_parameter([1], "float32", "extra")
        with pytest.raises(ValueError, match=r"run.jaxops-state: it has no value for \['extra'\]"):
            static.load(again, tmp_path / "run")
        assert all(value is before[name] for name, value in again.state_dict().items())


def test_an_inference_model_is_in_test_mode_and_overwrites_no_weights(program, tmp_path):
    feed, (x, out, loss) = {"x": draw(16, 3, dtype=f32)}, build_training()
    start()
    run(program, feed, loss)
    static.save_inference_model(tmp_path / "net", [x], [out], static.Executor())
    (want,) = run(program.clone(for_test=True), feed, out)
    run(program, feed, loss)
    trained = program.state_dict()
    loaded, feeds, fetches = static.load_inference_model(tmp_path / "net", static.Executor())
    assert feeds == ["x"] and "gradients" not in str(loaded)
    assert all(value is trained[name] for name, value in program.state_dict().items())
    assert_array_equal(run(loaded, feed, *fetches)[0], want)
    with static.program_guard(loaded):
        ((_, gradient),) = static.append_backward(fetches[0].sum())
    assert run(loaded, feed, gradient)[0].shape == (3, 2)
    jo.disable_static()
    model = jo.jit.load(tmp_path / "net")
    assert_allclose(model(feed["x"]), want, rtol=1e-6)
    assert (len(model.params), len(model.buffers)) == (1, 2)


def check_tree(tree):
    tensor, half, wide = tree["w"]
    assert isinstance(tensor, jo.Tensor) and tensor.tolist() == WEIGHT.tolist()
    assert (half.dtype, half.tolist(), wide.shape, wide.item()) == (jo.bfloat16, [1.5], (), 1 + 2j)
    assert tree["key"] == jax.random.key(3) and tree["rest"] == (None, "text", 2**70)


def test_pytrees(tmp_path):
    path = tmp_path / "state"
    jo.save(training_state(), path)
    check_tree(jo.load(path))
    jo.save({"adam": Moments(jnp.ones(2), 5)}, path)
    loaded = jo.load(path, like={"adam": Moments(jnp.zeros(2), 0)})["adam"]
    assert loaded.first.tolist() == [1, 1] and loaded.count == 5
    for like, says in [
        (None, "pass like="),
        ({"sgd": Moments(jnp.zeros(2), 0)}, "differs from like"),
        ({"adam": Moments(jnp.zeros(3), 0)}, r"float32\[2\], and float32\[3\] in like"),
    ]:
        with pytest.raises(ValueError, match=says):
            jo.load(path, like=like)
    with pytest.raises(TypeError, match="a function cannot be saved"):
        jo.save([lambda: 0], path)


def test_a_full_disk_leaves_the_old_file(tmp_path):
    jo.save(1, tmp_path / "state")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
    try:
        with pytest.raises(OSError, match="as it was"):
            jo.save(np.zeros(2**25, "uint8"), tmp_path / "state")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert jo.load(tmp_path / "state") == 1 and os.listdir(tmp_path) == ["state"]
    (tmp_path / "plain").touch()
    assert (tmp_path / "state").stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.filterwarnings("ignore:.*fork")  # the child calls no JAX
def test_a_killed_save_leaves_the_old_file_or_the_new(tmp_path):
    path, rng, seen = tmp_path / "state", random.Random(0), set()
    versions = [np.full(2**19, i, f32) for i in (1, 2)]
    jo.save(versions[0], path)
    for _ in range(12):
        if (child := os.fork()) == 0:
            try:
                for i in range(10**4):
                    jo.save(versions[i % 2], path)
            finally:
                os._exit(1)
        time.sleep(0.02 + 0.03 * rng.random())
        os.kill(child, signal.SIGKILL)
        assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
        seen.add(tuple(np.unique(np.asarray(jo.load(path)))))
    assert seen <= {(1,), (2,)}


def rewritten(path, change):
    with safetensors.safe_open(FORMAT_1 / "model.jaxops", "numpy") as file:
        text, arrays = file.metadata()["jaxops"], {k: file.get_tensor(k) for k in file.keys()}  # noqa: SIM118
    safetensors.numpy.save_file(arrays, path, {"jaxops": change(text)})


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ('"format":1', '"format":2', "it has format 2.*upgrade jaxops"),
        ('"kind":"model"', '"kind":"state"', "it holds a state, not a model"),
        ('"op":"clip"', '"op":"os.system"', r"unknown ops \['os.system'\]"),
        ('"shape":[3,2]', '"shape":[3,3]', r"must have shape \[3, 3\]"),
        ('{"variable":"x"}', '{"variable":"y"}', "'y', which it does not declare"),
        ('{"variable":"x"}', "[" * 100 + "]" * 100, "nested more than 64 deep"),
        ('{"variable":"x"}', "[" * 10**5, "it is damaged"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused_by_name(tmp_path, old, new, says):
    rewritten(tmp_path / "bad.jaxops", lambda text: text.replace(old, new))
    with pytest.raises(ValueError, match=f"jit.load: cannot load .*bad.jaxops: .*{says}"):
        jo.jit.load(tmp_path / "bad")


def test_damaged_files_open_or_are_refused(tmp_path):
    whole, path, rng = (
        (FORMAT_1 / "model.jaxops").read_bytes(),
        tmp_path / "a.jaxops",
        random.Random(0),
    )
    for length in (0, 7, 100, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"a\.jaxops: it is truncated"):
            jo.jit.load(path)

    def damage(text):
        header = holder = json.loads(text)
        while True:
            key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (holder[key] and isinstance(holder[key], dict | list)) or rng.random() < 0.1:
                holder[key] = rng.choice([None, -1, 2**70, "x", [], {}, [[]], 0.5, True])
                return json.dumps(header)
            holder = holder[key]

    refusals = 0
    for _ in range(300):
        rewritten(path, damage)
        try:
            jo.jit.load(path)
        except jo.errors.JaxopsError as error:
            refusals += "cannot load" in str(error)
    assert refusals > 200
    with pytest.raises(FileNotFoundError, match=r"absent\.jaxops"):
        jo.jit.load(tmp_path / "absent")
