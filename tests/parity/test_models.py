"""Whole models that Paddle exports give Paddle's outputs and gradients when they are loaded."""

import jax
import numpy as np
import pytest

from jaxops import importers
from tests.parity import networks
from tests.parity.exporting import export, ids, matches, relative_error, with_statistics
from tests.parity.oracle import paddle

nn, models = paddle.nn, paddle.vision.models
pytestmark = pytest.mark.usefixtures("quick_compiles")
IMAGE = ["B", 3, "H", "W"]


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.fixture(autouse=True)
def _seeded():
    paddle.seed(0)


@pytest.mark.parametrize(
    ("name", "inputs", "grad"),
    [
        ("Gpt", [ids("B", "T")], False),
        ("Crnn", [IMAGE, ids("B")], False),
        long("Bert", [ids("B", "T")], False),
        long("Vit", [IMAGE], True),
        long("Swin", [IMAGE], True),
        long("UNet", [IMAGE], True),
        long("Yolo", [IMAGE], False),
        long("Seq2Seq", [["B", "T", 4]], True),
        long("Greedy", [["B", 4]], False),
        long("Translator", [["B", "T", 8], ["B", "H", 8]], True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_network(name, inputs, grad, tmp_path):
    matches(getattr(networks, name)(), inputs, tmp_path, grad=grad)


def test_transformer_encoder(tmp_path):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64), 2)
    matches(encoder, [["B", "T", 32]], tmp_path, grad=True)


def test_lstm(tmp_path):
    matches(nn.LSTM(16, 32, num_layers=2), [["B", "T", 16]], tmp_path)


ARCHITECTURES = [name for name in models.__all__ if name.islower()] + ["LeNet"]
SHAPES = {"LeNet": [1, 28, 28], "inception_v3": [3, 107, 107]}
SHAPES |= dict.fromkeys(["alexnet", "googlenet"], (3, 224, 224))
WITH_GRADIENT = {"LeNet", "resnet18", "mobilenet_v3_small", "shufflenet_v2_x0_25", "squeezenet1_1"}


@pytest.mark.parametrize("name", [n if n == "LeNet" else long(n) for n in ARCHITECTURES])
def test_vision_model(name, tmp_path, record_property):
    shape = SHAPES.get(name, [3, 64, 64])
    model = with_statistics(getattr(models, name)(), shape)
    sizes = [{"B": 1}, {"B": 3}]
    error = matches(model, [["B", *shape]], tmp_path, grad=name in WITH_GRADIENT, sizes=sizes)
    record_property("error", float(error))
    (tmp_path / "model.pdiparams").unlink()  # they would add up to gigabytes
    jax.clear_caches()


def test_only_weights_are_trainable_and_have_paddles_gradients(tmp_path):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), nn.Linear(4, 2, bias_attr=False))
    model[0].bias.trainable = False
    model.eval()
    loaded, x = export(model, [["B", 3]], tmp_path / "model"), np.eye(3, dtype=np.float32)
    weights = {p.name: p for p in model.parameters() if p.trainable}
    assert loaded.params.keys() == weights.keys()
    model(paddle.to_tensor(x)).square().sum().backward()
    grads = jax.grad(lambda params: (loaded.apply(params, x) ** 2).sum())(loaded.params)
    for name, weight in weights.items():
        relative_error(grads[name], weight.grad, name)


def saved_statically(build, arrays, folder):
    """What jaxops loads from ``save_inference_model``, and the output of Paddle's Executor."""
    static, feed = paddle.static, {f"x{i}": x for i, x in enumerate(arrays)}
    paddle.enable_static()
    try:
        with static.program_guard(main := static.Program(), startup := static.Program()):
            inputs = [static.data(name, [None, *x.shape[1:]]) for name, x in feed.items()]
            y = build(*inputs)
        executor = static.Executor(paddle.CPUPlace())
        executor.run(startup)
        static.save_inference_model(str(folder / "model"), inputs, [y], executor, program=main)
        (want,) = executor.run(main, feed, [y])
    finally:
        paddle.disable_static()
    return importers.load(folder / "model"), want


def test_static_inference_model(tmp_path):
    def build(a, b):
        hidden = paddle.static.nn.fc(a - 2 * b, 4, activation="tanh")
        return nn.BatchNorm1D(4, use_global_stats=True)(hidden)

    a, b = np.random.default_rng(0).standard_normal((2, 2, 3), dtype=np.float32)
    loaded, want = saved_statically(build, [a, b], tmp_path)
    np.testing.assert_allclose(loaded(a, b), want, atol=1e-5)
    assert len(loaded.params) == 4


@pytest.mark.long
def test_beam_search(tmp_path):
    def build(state):
        cell, words, head = nn.GRUCell(4, 4), nn.Embedding(9, 4), nn.Linear(4, 9)
        decoder = nn.BeamSearchDecoder(cell, 0, 1, 3, words, head)
        return nn.dynamic_decode(decoder, state, max_step_num=4, is_test=True)[0]

    state = np.random.default_rng(0).standard_normal((2, 4), dtype=np.float32)
    loaded, want = saved_statically(build, [state], tmp_path)
    np.testing.assert_array_equal(loaded(state), want)
