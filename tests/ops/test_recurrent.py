import itertools

import jax
import numpy as np
from scipy.special import expit

import jaxops.nn.functional as F
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32


def network(gates, layers=1, suffixes=("",), output=3, biased=True):
    """Weights for 2 features and a hidden size of 3."""
    weights = {}
    for i in range(layers):
        features = output * len(suffixes) if i else 2
        shapes = {"weight_ih": (3 * gates, features), "weight_hh": (3 * gates, output)}
        shapes |= {"bias_ih": (3 * gates,), "bias_hh": (3 * gates,)} if biased else {}
        shapes |= {"weight_ho": (3, output)} if output != 3 else {}
        weights |= {
            f"{k}_l{i}{s}": draw(*shape) / 2 for k, shape in shapes.items() for s in suffixes
        }
    return weights


def lstm_step(x, h, state):
    i, f, g, o = np.split(x + h, 4)
    c = expit(f) * state[1] + expit(i) * np.tanh(g)
    return [expit(o) * np.tanh(c), c]


def gru_step(x, h, state):
    r, z, _ = np.split(expit(x + h), 3)
    return [z * state[0] + (1 - z) * np.tanh(x[6:] + r * h[6:])]


def one_sample(step, x, weights, states):
    """Every layer on one sequence with no padding. ``states`` are updated in place."""
    cells = sorted(name.removeprefix("weight_ih") for name in weights if "weight_ih" in name)
    for _, layer in itertools.groupby(enumerate(cells), lambda item: item[1][:3]):
        halves = []
        for n, cell in layer:
            order, outputs = -1 if "reverse" in cell else 1, []
            for features in x[::order]:
                state = [s[n] for s in states]
                a = weights["weight_ih" + cell] @ features + weights.get("bias_ih" + cell, 0)
                b = weights["weight_hh" + cell] @ state[0] + weights.get("bias_hh" + cell, 0)
                new = step(a, b, state)
                outputs.append(new[0] @ weights.get("weight_ho" + cell, np.eye(3)))
                states[0][n], states[-1][n] = outputs[-1], [outputs[-1], *new[1:]][-1]
            halves.append(outputs[::order])
        x = np.hstack(halves)
    return x


def reference(step):
    def run_each(inputs, weights, initial, lengths=(4, 4), time_major=False):
        states = [s.copy() for s in jax.tree.leaves(initial)]
        outputs = []
        for b, (x, n) in enumerate(zip(inputs.swapaxes(0, time_major), lengths, strict=True)):
            y = one_sample(step, x[:n], weights, [s[:, b] for s in states])
            outputs.append(np.pad(y, ((0, len(x) - n), (0, 0))))
        return np.stack(outputs, int(time_major)), states

    return run_each


both, lengths = ("", "_reverse"), np.array([2, 4])
x32, simple = draw(2, 4, 2, dtype=f32), {k: v.astype(f32) for k, v in network(1).items()}

# fmt: off
ROWS = [
    Row(F.lstm, draw(2, 4, 2), network(4, output=2), (draw(1, 2, 2), draw(1, 2, 3)), lengths,
        ref=reference(lstm_step)),
    Row(F.gru, draw(4, 2, 2), network(3), draw(1, 2, 3), time_major=True, ref=reference(gru_step)),
    Row(F.simple_rnn, draw(2, 4, 2), network(1), draw(1, 2, 3),
        ref=reference(lambda x, h, _: [np.tanh(x + h)])),
    Row(F.simple_rnn, draw(2, 4, 2), network(1, 2, both, biased=False), draw(4, 2, 3), lengths,
        activation="relu", ref=reference(lambda x, h, _: [np.maximum(x + h, 0)])).quick(),
    Refusal(F.simple_rnn, x32, simple, activation="gelu", says="activation must be one of"),
    Refusal(F.simple_rnn, x32, list(simple.values()), says="weights must be a dict"),
    Refusal(F.simple_rnn, x32, simple | {"bias": x32}, says=r"names like .*\['bias'\]"),
    Refusal(F.simple_rnn, x32, simple | {"bias_ih_l1": x32}, says="weight_ih_l1.* must be given"),
    Refusal(F.simple_rnn, x32, simple | {"weight_ho_l0": x32}, says="must be absent"),
    Refusal(F.gru, x32, simple, says=r"weight_hh_l0'\] must have shape \[3, 1\]"),
    Refusal(F.simple_rnn, x32, simple, x32, says=r"initial_states must have shape \[1, 2, 3\]"),
    Refusal(F.lstm, x32, simple, x32, says="initial_states must be a list of arrays"),
    Refusal(F.simple_rnn, x32, simple, None, lengths + 1, says="sequence_length .*received 5"),
    Refusal(F.simple_rnn, x32, simple, dropout=2.0, says=r"dropout must be in \[0, 1\]"),
]
# fmt: on
test_row = run(ROWS)


def test_dropout_acts_between_layers_and_only_while_training():
    one, zero = np.ones((1, 1), f32), np.zeros((1, 1), f32)
    relay = {"weight_ih_l0": one, "weight_hh_l0": zero, "weight_ih_l1": one, "weight_hh_l1": zero}
    options = {"dropout": 0.5, "activation": "relu", "key": jax.random.key(0)}
    x = np.ones((40, 50, 1), f32)
    outputs, states = F.simple_rnn(x, relay, **options)
    assert np.unique(outputs).tolist() == [0, 2] and abs(outputs.mean() - 1) < 0.1
    assert (states[0] == 1).all()
    assert (F.simple_rnn(x, relay, training=False, **options)[0] == 1).all()


def test_padding_is_never_read_and_a_traced_bad_length_poisons():
    def loss(weights, x, lengths):
        return F.simple_rnn(x, weights, None, lengths)[0].sum()

    step, spoiled = jax.jit(jax.value_and_grad(loss)), x32.copy()
    spoiled[0, 2:] = np.nan
    assert jax.tree.all(
        jax.tree.map(np.array_equal, step(simple, spoiled, lengths), step(simple, x32, lengths))
    )
    assert all(np.isnan(y).all() for y in jax.tree.leaves(step(simple, x32, lengths + 1)))


def test_no_steps_leave_the_state_as_it_was():
    start = draw(1, 2, 3, dtype=f32)
    outputs, final = F.simple_rnn(x32[:, :0], simple, start)
    assert outputs.shape == (2, 0, 3) and np.array_equal(final, start)
