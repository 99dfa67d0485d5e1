import itertools

import jax
import numpy as np
import pytest
from scipy import special

import jaxops.nn.functional as F
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32, integers


def ctc_by_enumeration(x, labels, frames, lengths, blank):
    losses = []
    for sample, (count, length) in enumerate(zip(frames, lengths, strict=True)):
        p, total = special.softmax(x[:count, sample], 1), 0
        for path in itertools.product(range(x.shape[2]), repeat=count):
            written = [c for c, _ in itertools.groupby(path) if c != blank]
            total += p[range(count), path].prod() * (written == list(labels[sample, :length]))
        losses.append(-np.log(total) / max(length, 1))
    return np.mean(losses)


def rnnt_by_enumeration(x, labels, frames, lengths, blank):
    def paths(sample, t, u):
        if t == frames[sample]:
            return u == lengths[sample]
        p = np.exp(x[sample, t, u])
        emitting = p[labels[sample, u]] * paths(sample, t, u + 1) if u < lengths[sample] else 0
        return p[blank] * paths(sample, t + 1, u) + emitting

    return np.array([-np.log(paths(sample, 0, 0)) for sample in range(len(x))])


labels = np.array([[2, 2, 0], [0, 2, -1], [9, 9, 9]])
frames, lengths = np.array([5, 3, 2]), np.array([3, 2, 0])
logits, lattice = draw(5, 3, 3, dtype=f32), draw(3, 5, 4, 3, dtype=f32)
batch = labels, frames, lengths, 1
exact = {"fastemit_lambda": 0.0, "reduction": "none"}

ROWS = [
    Row(F.ctc_loss, draw(5, 3, 3), *batch, ref=ctc_by_enumeration),
    Row(F.rnnt_loss, draw(3, 5, 4, 3), *batch, **exact, ref=rnnt_by_enumeration),
    Refusal(F.ctc_loss, logits, labels, frames, lengths, says="labels must not hold the blank"),
    Refusal(F.ctc_loss, logits, labels, frames + 1, lengths, 1, says="input_lengths .*received 6"),
    Refusal(F.ctc_loss, logits, labels, frames, lengths + 1, 1, says="label_lengths .*received 4"),
    Refusal(F.ctc_loss, logits, labels, frames, lengths, 3, says=r"blank must be in \[0, 3\)"),
    Refusal(F.rnnt_loss, lattice, labels + 1, frames, lengths, says="label .*received 3"),
    Refusal(F.rnnt_loss, lattice[:, :, :3], *batch, says="label_lengths .*received 3"),
    Refusal(F.rnnt_loss, lattice, labels, frames[:2], lengths, says="input_lengths must have"),
]
test_row = run(ROWS)


@pytest.mark.parametrize(("zero_infinity", "cost"), [(False, np.inf), (True, 0)])
def test_labels_that_cannot_fit_have_no_gradient(zero_infinity, cost):
    def loss(x):
        return F.ctc_loss(x, labels[:1], frames[1:2], lengths[:1], 1, zero_infinity=zero_infinity)

    value, gradient = jax.jit(jax.value_and_grad(loss))(logits[:, :1])
    assert value == cost and not gradient.any()


@pytest.mark.parametrize(
    ("loss", "x", "padding"),
    [(F.ctc_loss, logits, np.s_[3:, 1:]), (F.rnnt_loss, lattice, np.s_[1:, 3:])],
)
def test_padding_is_never_read_and_a_traced_bad_label_poisons(loss, x, padding):
    step = jax.jit(jax.value_and_grad(lambda x, labels: loss(x, labels, frames, lengths, 1)))
    spoiled = x.copy()
    spoiled[padding] = np.nan
    for got, want in zip(step(spoiled, labels), step(x, labels), strict=True):
        assert np.array_equal(got, want)
    value, gradient = step(x, labels + 3)
    assert np.isnan(value) and np.isnan(gradient).any()


def test_a_long_sequence_does_not_underflow():
    count, length = 2000, 50
    ids = np.arange(length)[None] % 2 + 1
    loss = F.ctc_loss(np.zeros((count, 1, 3), f32), ids, np.array([count]), np.array([length]))
    alignments = np.log(special.comb(count + length, 2 * length))
    np.testing.assert_allclose(loss * length, count * np.log(3) - alignments, rtol=1e-4)


def test_no_labels_and_no_samples():
    none, two = integers(0, 1, 1, 0), np.array([2])
    assert np.isclose(F.ctc_loss(np.zeros((2, 1, 3), f32), none, two, two * 0), 2 * np.log(3))
    assert F.rnnt_loss(-np.ones((1, 2, 1, 3), f32), none, two, two * 0) == 2
    empty = labels[:0], frames[:0], lengths[:0]
    assert F.ctc_loss(logits[:, :0], *empty, reduction="none").shape == (0,)
    assert F.rnnt_loss(lattice[:0], *empty, reduction="none").shape == (0,)
