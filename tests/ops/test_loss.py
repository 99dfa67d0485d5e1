import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxops as jo
import jaxops.nn.functional as F
from jaxops.ops.loss import hierarchical
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f16, f32, integers, positive

inf, nan = np.inf, np.nan


def chances(*shape):
    return draw(*shape, low=0.05, high=0.95)


def hard(x, label, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0.0):
    counted = label != ignore_index
    target = (
        np.eye(x.shape[-1])[label * counted] * (1 - label_smoothing) + label_smoothing / x.shape[-1]
    )
    weights = counted * (1 if weight is None else weight[label * counted])
    losses = -(target * special.log_softmax(x, -1)).sum(-1) * weights
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / weights.sum()}[reduction]


def soft(x, label, weight):
    weights = np.einsum("ncl,c->nl", label, weight)
    return np.average(-(label * special.log_softmax(x, 1)).sum(1), weights=weights)


def with_softmax(x, label):
    return hard(x, label[:, 0], reduction="none")[:, None], special.softmax(x, 1)


def nll(x, label, weight, ignored):
    own = np.take_along_axis(x, label[:, None], 1)[:, 0]
    return np.average(-own, weights=weight[label] * (label != ignored))


def dice(p, label):
    y = np.eye(p.shape[-1])[label[..., 0]]
    return np.mean(1 - 2 * (p * y).sum((1, 2)) / ((p + y).sum((1, 2)) + 1e-5))


def arcface(x, label, m1, m2, m3, scale):
    x = np.where(np.eye(x.shape[1])[label], np.cos(m1 * np.arccos(x) + m2) - m3, x)
    return hard(scale * x, label), special.softmax(scale * x, 1)


def bernoulli(p, y, pos_weight=1):
    return -pos_weight * y * np.log(p) - (1 - y) * np.log(1 - p)


def focal(x, y, count, alpha, gamma):
    p = special.expit(x)
    factor = (alpha * y + (1 - alpha) * (1 - y)) * (1 - p * y - (1 - p) * (1 - y)) ** gamma
    return (factor * bernoulli(p, y) / count).sum()


def stirling(n):
    return np.where(n > 1, np.log(np.sqrt(2 * np.pi * n) * (n / np.e) ** n), 0)


def gaussian(x, y, variance, full, floor):
    return -stats.norm.logpdf(y, x, np.maximum(variance, floor)[:, None] ** 0.5).mean()


def multi_margin(x, label, p, margin, weight):
    rows = zip(x, label, strict=True)
    sums = [weight[y] * sum(np.maximum(0, margin - r[y] + np.delete(r, y)) ** p) for r, y in rows]
    return np.mean(sums) / x.shape[1]


def multi_label_margin(x, label):
    total = 0
    for row, listed in zip(x, label.tolist(), strict=True):
        targets = listed[: [*listed, -1].index(-1)]
        total += np.maximum(0, 1 - row[targets, None] + np.delete(row, targets)).sum()
    return total / x.size


def cosine_embedding(x, y, label, margin):
    cosine = (x * y).sum(1) / np.sqrt(((x * x).sum(1) + 1e-11) * ((y * y).sum(1) + 1e-11))
    return np.where(label == 1, 1 - cosine, np.maximum(0, cosine - margin)).mean()


def npair(x, y, labels):
    same = labels[:, None] == labels
    losses = -(same * special.log_softmax(x @ y.T, 1)).sum(1) / same.sum(1)
    return losses.mean() + 0.0005 * ((x**2).sum() + (y**2).sum()) / len(x)


def triplet(x, near, far, distance, margin, swap):
    against = np.minimum(distance(x, far), distance(near, far)) if swap else distance(x, far)
    return np.maximum(0, distance(x, near) - against + margin).mean()


def cubic_triplet(x, near, far, margin, swap):
    return triplet(x, near, far, lambda a, b: np.linalg.norm(a - b + 1e-6, 3, 1), margin, swap)


def squared_distance(x, y):
    return ((x - y) ** 2).sum(-1)


def along_paths(x, weight, bias, paths, longest):
    def loss(row, path):
        steps = [bernoulli(special.expit(row @ weight[n] + bias[n]), turn) for n, turn in path]
        return [sum(steps) + (longest - len(path)) * np.log(2)]

    return np.array(list(map(loss, x, paths)))


def default_tree(x, label, classes, weight, bias):
    codes = [format(y + classes, "b") for y in label]
    paths = [[(int(c[:i], 2) - 1, int(c[i])) for i in range(1, len(c))] for c in codes]
    return along_paths(x, weight, bias[:, 0], paths, np.ceil(np.log2(classes)))


def given_tree(x, label, classes, weight, bias, table, code):
    paths = [np.c_[nodes, turns][nodes >= 0] for nodes, turns in zip(table, code, strict=True)]
    return along_paths(x, weight, bias, paths, table.shape[1])


def adaptive(x, label, head_weight, tails, cutoffs, bias=0):
    head = special.log_softmax(x @ head_weight + bias, 1)
    parts = [
        head[:, [cutoffs[0] + i]] + special.log_softmax(x @ a @ b, 1)
        for i, (a, b) in enumerate(tails)
    ]
    log_p = np.hstack([head[:, : cutoffs[0]], *parts])[range(len(x)), label]
    return log_p, -log_p.mean()


def clusters():
    return draw(3, 4), [[draw(3, 2), draw(2, 2)], [draw(3, 1), draw(1, 3)]], [2, 4, 7]


labels, signs = np.array([0, 3, 2, 2, 1]), np.array([1, -1, -1, 1])
x32, p32 = draw(5, 4, dtype=f32), chances(5, 4).astype(f32)
label_lists = np.array([[3, 0, -1, 1], [-1, 0, 0, 0], [2, 2, 1, -1], [0, 1, 2, 3]])
table, code = np.array([[0, 2, 1], [1, -1, -1]]), np.array([[1, 0, 1], [0, -1, -1]])

# fmt: off
ROWS = [
    Row(F.mse_loss, draw(3, 4), draw(3, 4), ref=lambda x, y: ((x - y) ** 2).mean()),
    Row(F.square_error_cost, draw(3, 4), draw(4), ref=lambda x, y: (x - y) ** 2),
    Row(F.l1_loss, draw(3, 4), draw(3, 4), "sum", ref=lambda x, y, _: abs(x - y).sum()),
    Row(F.smooth_l1_loss, draw(3, 4), draw(3, 4), "none", 0.7,
        ref=lambda x, y, _, delta: special.huber(delta, x - y)),
    Row(F.smooth_l1_loss, draw(3, 4), draw(3, 4), delta=0.7, is_huber=False,
        ref=lambda x, y: special.huber(0.7, x - y).mean() / 0.7).quick(),
    Row(F.kl_div, draw(3, 4), chances(3, 4), "batchmean",
        ref=lambda x, y, _: special.rel_entr(y, np.exp(x)).sum() / 3),
    Row(F.kl_div, draw(4), draw(4), log_target=True,
        ref=lambda x, y: special.rel_entr(np.exp(y), np.exp(x)).mean()).quick(),
    Row(F.poisson_nll_loss, draw(6), positive(6), full=True,
        ref=lambda x, n: (np.exp(x) - n * x + stirling(n)).mean()),
    Row(F.poisson_nll_loss, positive(6), positive(6), log_input=False, epsilon=0.1,
        ref=lambda x, n: (x - n * np.log(x + 0.1)).mean()).quick(),
    Row(F.gaussian_nll_loss, draw(3, 3), draw(3, 3), np.array([0.1, 0.7, 2]), True, 0.3,
        ref=gaussian),

    Row(F.binary_cross_entropy, chances(3, 4), chances(3, 4), positive(4),
        ref=lambda p, y, w: (w * bernoulli(p, y)).mean()),
    Row(F.binary_cross_entropy_with_logits, draw(3, 4), chances(3, 4), draw(4), "sum", positive(4),
        ref=lambda x, y, w, _, pw: (w * bernoulli(special.expit(x), y, pw)).sum()),
    Row(F.log_loss, chances(4, 1), chances(4, 1), 0.1,
        ref=lambda p, y, e: -y * np.log(p + e) - (1 - y) * np.log(1 - p + e)),
    Row(F.sigmoid_focal_loss, draw(3, 2), chances(3, 2), positive(1), 0.3, 1.5, ref=focal),
    Row(F.soft_margin_loss, draw(4), signs, ref=lambda x, y: np.log1p(np.exp(-x * y)).mean()),
    Row(F.multi_label_soft_margin_loss, draw(3, 4), chances(3, 4), positive(4), "none",
        ref=lambda x, y, w, _: (w * bernoulli(special.expit(x), y)).mean(1)),

    Row(F.label_smooth, chances(3, 4), chances(1, 4), 0.2, ref=lambda y, p, e: y + e * (p - y)),
    Row(F.cross_entropy, draw(5, 4), labels, ref=hard),
    Row(F.cross_entropy, draw(5, 4), labels, positive(4), 2, ref=hard).quick(),
    Row(F.cross_entropy, draw(5, 4), labels, ignore_index=2, reduction="none", ref=hard).quick(),
    Row(F.cross_entropy, draw(5, 4), labels, label_smoothing=0.1, ref=hard).quick(),
    Row(F.cross_entropy, draw(2, 4, 3), positive(2, 4, 3), positive(4), soft_label=True, axis=1,
        ref=soft),
    Row(F.cross_entropy, positive(5, 4), labels, use_softmax=False,
        ref=lambda p, y: -np.log(p[range(5), y]).mean()).quick(),
    Row(F.softmax_with_cross_entropy, draw(5, 4), labels[:, None], return_softmax=True,
        ref=with_softmax),
    Row(F.nll_loss, draw(2, 4, 3), integers(0, 4, 2, 3), positive(4), 1, ref=nll),
    Row(F.dice_loss, chances(2, 3, 4), integers(0, 4, 2, 3, 1), ref=dice),
    Row(F.margin_cross_entropy, draw(5, 4, low=-0.9, high=0.9), labels, 1.25, 0.25, 0.125, 4.0,
        return_softmax=True, ref=arcface),

    Row(F.margin_ranking_loss, draw(3, 4), draw(3, 4), signs, 0.5,
        ref=lambda x, y, s, m: np.maximum(0, m - s * (x - y)).mean()),
    Row(F.hinge_embedding_loss, draw(3, 4), signs, 0.5,
        ref=lambda x, s, m: np.where(s == 1, x, np.maximum(0, m - x)).mean()),
    Row(F.multi_margin_loss, draw(5, 4), labels, 2, 0.5, positive(4), ref=multi_margin),
    Row(F.multi_label_margin_loss, draw(4, 4), label_lists, ref=multi_label_margin),
    Row(F.cosine_embedding_loss, draw(4, 3), draw(4, 3), signs, -0.25, ref=cosine_embedding),
    Row(F.npair_loss, draw(5, 3), draw(5, 3), labels, ref=npair),
    Row(F.triplet_margin_loss, *draw(3, 4, 3), 0.5, p=3, swap=True, ref=cubic_triplet),
    Row(F.triplet_margin_with_distance_loss, *draw(3, 4, 3), squared_distance, 2.0, True,
        ref=triplet),

    Row(F.hsigmoid_loss, draw(5, 3), np.arange(5), 5, draw(4, 3), draw(4, 1), ref=default_tree),
    Row(F.hsigmoid_loss, draw(2, 3), labels[:2], 3, draw(3, 3), draw(3), table, code,
        ref=given_tree).quick(),
    Row(F.adaptive_log_softmax_with_loss, draw(4, 3), np.array([1, 6, 2, 4]), *clusters(), draw(4),
        ref=adaptive),
    # Enough samples to be scored in blocks, of which some are skipped.
    Row(F.adaptive_log_softmax_with_loss, draw(200, 3), integers(0, 7, 200), *clusters(),
        ref=adaptive).quick(),

    Refusal(F.mse_loss, x32, x32, "average", says="reduction must be one of"),
    Refusal(F.l1_loss, x32, x32.T, says="cannot broadcast input of shape"),
    Refusal(F.kl_div, x32, p32, "batch", says="'batchmean'"),
    Refusal(F.kl_div, x32 + 1j, p32, says="input must have a real dtype"),
    Refusal(F.smooth_l1_loss, x32, x32, delta=-1.0, says="delta must not be negative"),
    Refusal(F.poisson_nll_loss, x32, p32, epsilon=0, says="epsilon must be positive"),
    Refusal(F.gaussian_nll_loss, x32, x32, -p32, says="variance must not be negative"),
    Refusal(F.binary_cross_entropy, p32 + 1, p32, says=r"probabilities in \[0, 1\], received 1\."),
    Refusal(F.sigmoid_focal_loss, x32, p32, p32, says="normalizer must have 0 or 1 dimensions"),
    Refusal(F.sigmoid_focal_loss, x32, p32, gamma=-1, says="gamma must be at least 0"),
    Refusal(F.label_smooth, p32, epsilon=1.5, says=r"epsilon must be in \[0, 1\]"),
    Refusal(F.label_smooth, p32, p32[0, :3], says="prior_dist must broadcast"),
    Refusal(F.cross_entropy, x32, labels + 1, says=r"label must be in \[0, 4\), received 4"),
    Refusal(F.cross_entropy, x32, labels[:3], says=r"label must have shape \[5\]"),
    Refusal(F.cross_entropy, x32, p32, says="label must hold class ids"),
    Refusal(F.cross_entropy, x32[:, :0], labels * 0 - 100, says="at least one class"),
    Refusal(F.softmax_with_cross_entropy, x32, labels - 1, says="received -1"),
    Refusal(F.nll_loss, x32, labels + 1, says="received 4"),
    Refusal(F.nll_loss, x32, labels, p32[0, :3], says=r"weight must have shape \[4\]"),
    Refusal(F.dice_loss, p32, labels[:, None] + 1, says="received 4"),
    Refusal(F.margin_cross_entropy, p32, labels, group=1, says="group must be one of"),
    Refusal(F.multi_margin_loss, x32, labels + 1, says="received 4"),
    Refusal(F.multi_label_margin_loss, x32[:4], label_lists - 1, says="received -2"),
    Refusal(F.cosine_embedding_loss, x32, x32, signs, says=r"label must have shape \[5\]"),
    Refusal(F.npair_loss, x32, x32, signs, says="labels must hold 5 values"),
    Refusal(F.triplet_margin_loss, x32, x32, x32, -1.0, says="margin must not be negative"),
    Refusal(F.triplet_margin_with_distance_loss, x32, x32, p32, jo.subtract,
        says="distance_function must not give negative values"),
    Refusal(F.hsigmoid_loss, x32, labels + 2, 5, x32[:4], says=r"\[0, 5\), received 5"),
    Refusal(F.hsigmoid_loss, x32, labels, 9, x32, says="weight must have 8 rows"),
    Refusal(F.hsigmoid_loss, x32[:2], labels[:2], 3, x32, None, table, says="be given together"),
    Refusal(F.adaptive_log_softmax_with_loss, x32, labels, x32.T, [], [3], says="received 3"),
    Refusal(F.adaptive_log_softmax_with_loss, x32, labels, x32.T, [], [2, 4], says="tail_weights"),
    Refusal(F.adaptive_log_softmax_with_loss, x32, labels, x32.T, [], [4, 4], says="increasing"),
]

# Each is a loss, its arguments and options, and the value and first gradient that it must give.
EXTREMES = [
    (F.cross_entropy, [[[0, 200.0]], [0]], {}, 200, [-1, 1]),
    (F.cross_entropy, [[[0, -inf, 0]], [0]], {}, np.log(2), [-0.5, 0, 0.5]),
    (F.cross_entropy, [[[0, -inf]], [[1.0, 0]]], {"soft_label": True}, 0, [0, 0]),
    (F.cross_entropy, [[[0, 0], [nan, -inf]], [0, -100]], {}, np.log(2), [-0.5, 0.5, 0, 0]),
    (F.cross_entropy, [[[0, 1.0]], [-100]], {}, 0, [0, 0]),
    (F.cross_entropy, [[[0, 1.0]], [1]], {"use_softmax": False}, 0, [0, -1]),
    (F.cross_entropy, [[[0, 1.0]], [0]], {"use_softmax": False}, inf, [0, 0]),
    (F.nll_loss, [[[-inf, -1.0], [-inf, -2]], [0, 1], [0.0, 1]], {}, 2, [0, 0, 0, -1]),
    (F.margin_cross_entropy, [[[1.0, 1]], [0]], {"margin2": 0, "scale": 2}, np.log(2), [-1, 1]),
    (F.margin_cross_entropy, [[[1.0, 0]], [0]], {"margin2": np.pi / 2, "scale": 2}, np.log(2),
     [0, 1]),
    (F.binary_cross_entropy, [[0, 1.0], [0, 1.0]], {}, 0, [0, 0]),
    (F.binary_cross_entropy, [[0.0], [1.0]], {}, 100, [-1e12]),
    (F.binary_cross_entropy_with_logits, [[inf, -inf], [1.0, 0]], {}, 0, [0, 0]),
    (F.binary_cross_entropy_with_logits, [0.0, 1.0], {}, np.log(2), [-0.5]),
    (F.binary_cross_entropy_with_logits, [50.0, 1.0], {}, np.exp(-50), [-np.exp(-50)]),
    (F.sigmoid_focal_loss, [[200, inf], [1.0, 1]], {"gamma": 0.5}, 0, [0, 0]),
    (F.soft_margin_loss, [-1000.0, 1], {}, 1000, [-1]),
    (F.log_loss, [0.0, 0.0], {"epsilon": 0}, 0, [1]),
    (F.l1_loss, [1.0, 1.0], {}, 0, [0]),
    (F.smooth_l1_loss, [-2.0, 0.0], {"delta": 0, "is_huber": False}, 2, [-1]),
    (F.smooth_l1_loss, [1e30, 0.0], {}, 1e30, [1]),
    (F.smooth_l1_loss, [inf, 0.0], {}, inf, [1]),
    (F.kl_div, [-inf, 0.0], {}, 0, [0]),
    (F.kl_div, [-inf, -inf], {"log_target": True}, 0, [0]),
    (F.poisson_nll_loss, [-inf, 0.0], {"full": True}, 0, [0]),
    (F.multi_margin_loss, [[[1.0, 0]], [0]], {"margin": -1}, 0, [0, 0]),
    (F.cosine_embedding_loss, [[[1e30, 0]], [[1e30, 0]], [1]], {}, 0, [0, 0]),
    (F.triplet_margin_loss, [[[0.0, 0]], [[0.0, 0]], [[0.5, 0]]], {"epsilon": 0}, 0.5, [1, 0]),
]
# fmt: on
test_row = run(ROWS)


@pytest.mark.parametrize(("loss", "args", "options", "value", "gradient"), EXTREMES)
def test_extreme_inputs(loss, args, options, value, gradient):
    step = jax.jit(jax.value_and_grad(lambda *args: loss(*args, **options)))
    got, slope = step(*map(jnp.array, args))
    np.testing.assert_allclose([got, *slope.ravel()], [value, *gradient], rtol=1e-5)


@pytest.mark.parametrize(
    ("loss", "args"),
    [
        (F.cross_entropy, [labels + 1]),
        (F.nll_loss, [labels + 1]),
        (F.dice_loss, [labels[:, None] + 1]),
        (lambda x, y: F.margin_cross_entropy(x + 2, y), [labels]),
        (F.multi_margin_loss, [labels + 1]),
        (F.multi_label_margin_loss, [labels[:, None] + 1]),
        (lambda x, y: F.hsigmoid_loss(x, y, 4, x32).sum(), [labels + 1]),
        (lambda x, y: F.adaptive_log_softmax_with_loss(x, y, x32[:4], [], [4])[1], [labels + 1]),
        (lambda p, y: F.binary_cross_entropy(p + 0.5, y), [p32]),
        (F.gaussian_nll_loss, [x32, -p32]),
    ],
)
def test_a_traced_bad_value_poisons_the_loss_and_the_gradient(loss, args):
    value, gradient = jax.jit(jax.value_and_grad(loss))(p32, *args)
    assert np.isnan(value) and np.isnan(gradient).any()


def test_empty_batches():
    x, ids = x32[:0], labels[:0]
    assert np.isnan(F.l1_loss(x, x)) and np.isnan(F.cross_entropy(x, ids))
    assert F.nll_loss(x, ids) == 0 and F.multi_margin_loss(x, ids, reduction="sum") == 0
    assert F.multi_label_margin_loss(x, label_lists[:0], "none").shape == (0,)
    assert F.hsigmoid_loss(x, ids, 4, x32).shape == (0, 1)
    assert F.adaptive_log_softmax_with_loss(x, ids, x32[:4], [], [4])[0].shape == (0,)


def test_large_inputs_keep_their_precision_and_their_nans():
    x = np.zeros((1, 100_000), f16)
    assert F.mse_loss(x, x + 3) == 9
    assert F.cross_entropy(x, labels[:1]) == f16(np.log(100_000))
    x[0, 77_777] = nan
    assert np.isnan(F.cross_entropy(x, labels[:1]))


def test_integer_and_complex_errors():
    assert F.l1_loss(np.uint8([1]), np.uint8([3])) == 2
    assert F.l1_loss(np.complex64([3 + 4j]), np.complex64([0])).tolist() == 5.0


def test_a_distance_function_may_hold_parameters():
    def loss(gain):
        return F.triplet_margin_with_distance_loss(
            0.0, 3.0, 1.0, lambda x, y: gain * abs(x - y), swap=True
        )

    assert jax.jit(jax.grad(loss))(1.0) == 2


def test_hsigmoid_a_level_at_a_time(x64, monkeypatch):
    monkeypatch.setattr(hierarchical, "_MOST_GATHERED", 50)
    args = draw(9, 3), np.arange(9) % 6, 6, draw(5, 3), draw(5, 1)
    np.testing.assert_allclose(F.hsigmoid_loss(*args), default_tree(*args))
