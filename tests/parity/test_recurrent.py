import jax
import numpy as np
import pytest

import jaxops.nn.functional as F
from tests.parity.oracle import paddle
from tests.samples import draw, f32

both, lengths = {"direction": "bidirect"}, np.array([2, 4, 1, 3])


@pytest.mark.parametrize(
    ("op", "kind", "structure", "options", "sequence_length"),
    [
        (F.lstm, "LSTM", both, {}, lengths),
        (F.lstm, "LSTM", {"num_layers": 2, "proj_size": 2}, {"time_major": True}, None),
        (F.gru, "GRU", {"num_layers": 2}, {}, lengths),
        (F.simple_rnn, "SimpleRNN", both | {"num_layers": 2}, {"activation": "relu"}, None),
    ],
)
def test_against_the_layer(op, kind, structure, options, sequence_length):
    paddle.seed(0)
    layer = getattr(paddle.nn, kind)(2, 3, **structure, **options)
    parameters = layer.state_dict()
    names = [name for name in parameters if "cell" in name]
    count, x = layer.num_layers * layer.num_directions, draw(4, 4, 2, dtype=f32)
    h, c = (draw(count, 4, size, dtype=f32) for size in (layer.proj_size or 3, 3))
    if sequence_length is not None and layer.num_directions == 2:
        h *= 0  # Paddle's gradient of weight_hh_reverse leaves out a short sample's initial state
    given = x, (h, c) if op is F.lstm else h

    def total(results):
        return sum((y * y).sum() for y in jax.tree.leaves(results))

    def loss(given, weights):
        results = op(given[0], weights, given[1], sequence_length, **options)
        return total(results), results

    weights = {name: p.numpy() for name, p in parameters.items()}
    (slopes, by_name), results = jax.jit(jax.grad(loss, (0, 1), has_aux=True))(given, weights)
    tensors = jax.tree.map(lambda x: paddle.to_tensor(x, stop_gradient=False), given)
    wanted = layer(*tensors, None if sequence_length is None else paddle.to_tensor(lengths))
    grads = paddle.grad(total(wanted), [*jax.tree.leaves(tensors), *map(parameters.get, names)])
    got = jax.tree.leaves((results, slopes, [by_name[name] for name in names]))
    for ours, theirs in zip(got, jax.tree.leaves((wanted, grads)), strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), 1e-4, 1e-4)
