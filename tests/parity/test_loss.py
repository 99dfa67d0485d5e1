import numpy as np
import pytest

from tests.parity.oracle import agree
from tests.samples import draw, f32, integers, lattice, positive


def chances(*shape, dtype=np.float64):
    return draw(*shape, low=0.05, high=0.95, dtype=dtype)


def ids(classes, *shape):
    return integers(0, classes, *shape, dtype=np.int64)


def signs(*shape):
    return 2.0 * ids(2, *shape) - 1


def distributions(*shape):
    weights = chances(*shape)
    return weights / weights.sum(-1, keepdims=True)


def some_shape():
    return integers(2, 5, int(integers(1, 4))).tolist()


def any_reduction():
    return ["none", "mean", "sum"][integers(0, 3)]


# Inputs on a lattice land on the kinks, where the gradient is a convention.
ELEMENTWISE = {
    "mse_loss": lambda s: ((draw(*s), draw(s[-1])), {}),
    "l1_loss": lambda s: ((lattice(*s), lattice(*s)), {}),
    "smooth_l1_loss": lambda s: ((lattice(*s), lattice(*s)), {"delta": 0.5, "is_huber": False}),
    "kl_div": lambda s: ((draw(*s, dtype=f32), lattice(*s)), {}),
    "poisson_nll_loss": lambda s: ((draw(*s), positive(*s)), {"full": True}),
    "gaussian_nll_loss": lambda s: ((draw(*s), draw(*s), abs(lattice(*s))), {"epsilon": 0.75}),
    "binary_cross_entropy": lambda s: ((abs(lattice(*s)) / 2, chances(*s), draw(s[-1])), {}),
    "binary_cross_entropy_with_logits": lambda s: (
        (draw(*s), chances(*s), draw(*s)),
        {"pos_weight": positive(s[-1])},
    ),
    "soft_margin_loss": lambda s: ((draw(*s, dtype=f32), signs(*s)), {}),
    "multi_label_soft_margin_loss": lambda s: ((lattice(*s), chances(*s), draw(*s)), {}),
    "margin_ranking_loss": lambda s: ((lattice(*s), lattice(*s), signs(s[-1]), 0.5), {}),
    "hinge_embedding_loss": lambda s: ((lattice(*s), lattice(*s).round(), 0.5), {}),
    "triplet_margin_loss": lambda s: (tuple(draw(3, 2, *s)), {"p": 1.5, "swap": True}),
    "triplet_margin_with_distance_loss": lambda s: (tuple(draw(3, 2, *s)), {"margin": 0.25}),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_any_shape_and_reduction(name):
    args, options = ELEMENTWISE[name](some_shape())
    agree(f"nn.functional.{name}", *args, reduction=any_reduction(), **options)


def with_grad(name, *args, **options):
    return pytest.param(name, args, options, id=name)


def value_only(name, *args, **options):
    """For a result with no gradient, or one of which Paddle's gradient leaves out a term."""
    return with_grad(name, *args, grad=False, **options)


each = {"reduction": "none"}
frames, lengths = np.array([7, 5, 6]), np.array([3, 1, 2])
# fmt: off
CALLS = [
    with_grad("cross_entropy", draw(3, 4, 2), ids(4, 3, 2), positive(4), ignore_index=1, axis=1),
    with_grad("cross_entropy", chances(3, 4), ids(4, 3, 1), use_softmax=False, **each),
    with_grad("cross_entropy", draw(2, 3, 4), distributions(2, 3, 4), soft_label=True, **each),
    with_grad("cross_entropy", draw(5, 4), ids(4, 5), positive(4), label_smoothing=0.25, **each),
    value_only("cross_entropy", draw(3, 4), distributions(3, 4), positive(4), soft_label=True,
               label_smoothing=0.25),
    value_only("cross_entropy", draw(3, 4, dtype=f32), ids(4, 3) * 1.0),
    value_only("cross_entropy", draw(3, 4, dtype=f32), ids(4, 3), positive(4), tolerance=1e-5),
    with_grad("softmax_with_cross_entropy", draw(3, 4, 2), ids(4, 3, 1, 2), ignore_index=2, axis=1),
    value_only("softmax_with_cross_entropy", draw(3, 4), distributions(3, 4), True,
               return_softmax=True),
    # Paddle writes past its result when it reduces over ignored labels, so those are kept apart.
    with_grad("nll_loss", draw(3, 4, 2), ids(4, 3, 2), positive(4), 1, **each),
    with_grad("nll_loss", draw(3, 4, 2), ids(4, 3, 2), positive(4)),
    value_only("nll_loss", draw(3, 4), ids(4, 3, 1), **each),
    with_grad("dice_loss", chances(2, 3, 4, dtype=f32), ids(4, 2, 3, 1)),
    with_grad("label_smooth", chances(2, 3, 4), chances(1, 4), 0.25),
    with_grad("log_loss", chances(4, 1, dtype=f32), chances(4, 1, dtype=f32)),
    value_only("sigmoid_focal_loss", draw(3, 4), chances(3, 4), positive(1), 0.5, 1.5, "mean"),
    value_only("kl_div", draw(3, 4), draw(3, 4), "batchmean", True),
    value_only("square_error_cost", ids(9, 3), ids(9, 3)),
    value_only("l1_loss", ids(9, 3), ids(9, 3), "sum"),
    with_grad("multi_margin_loss", lattice(6, 4), ids(4, 6), weight=positive(4), **each),
    with_grad("multi_label_margin_loss", lattice(6, 4), ids(5, 6, 4) - 1, **each),
    with_grad("cosine_embedding_loss", draw(3), draw(3), signs(1), -0.5, "none"),
    with_grad("npair_loss", *draw(2, 6, 3, dtype=f32), ids(3, 6)),
    with_grad("hsigmoid_loss", draw(6, 3), np.arange(6)[:, None], 6, draw(5, 3), draw(5, 1)),
    with_grad("hsigmoid_loss", draw(4, 3), ids(4, 4), 4, draw(4, 3), None, ids(5, 4, 3) - 1,
              ids(2, 4, 3)),
    with_grad("adaptive_log_softmax_with_loss", draw(5, 3), np.arange(5), draw(3, 3),
              [[draw(3, 2), draw(2, 3)]], [2, 5], draw(3), tolerance=1e-6),
    with_grad("ctc_loss", draw(7, 3, 4, dtype=f32), integers(0, 3, 3, 3), frames, lengths, 3,
              norm_by_times=True),
    with_grad("rnnt_loss", draw(3, 7, 4, 5), integers(1, 5, 3, 3), np.int32(frames),
              np.int32(lengths), fastemit_lambda=0.25),
]
# fmt: on


@pytest.mark.parametrize(("name", "args", "options"), CALLS)
def test_call(name, args, options):
    agree(f"nn.functional.{name}", *args, **options)
