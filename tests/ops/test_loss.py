import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

import jaxops.nn.functional as F
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32, positive


def hard(x, label, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0.0):
    counted = label != ignore_index
    target = (
        np.eye(x.shape[-1])[label * counted] * (1 - label_smoothing) + label_smoothing / x.shape[-1]
    )
    weights = counted * (1 if weight is None else weight[label * counted])
    losses = -(target * special.log_softmax(x, -1)).sum(-1) * weights
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / weights.sum()}[reduction]


def soft(x, label):
    return -(label * special.log_softmax(x, 1)).sum(1).mean()


labels, x32 = np.array([0, 3, 2, 2, 1]), draw(5, 4, dtype=f32)

ROWS = [
    Row(F.mse_loss, draw(3, 4), draw(3, 4), ref=lambda x, y: ((x - y) ** 2).mean()),
    Row(F.cross_entropy, draw(5, 4), labels, ref=hard),
    Row(F.cross_entropy, draw(5, 4), labels, positive(4), 2, ref=hard).quick(),
    Row(F.cross_entropy, draw(5, 4), labels, ignore_index=2, reduction="none", ref=hard).quick(),
    Row(F.cross_entropy, draw(5, 4), labels, label_smoothing=0.1, ref=hard).quick(),
    Row(F.cross_entropy, draw(2, 4, 3), positive(2, 4, 3), soft_label=True, axis=1, ref=soft),
    Row(
        F.cross_entropy,
        positive(5, 4),
        labels,
        use_softmax=False,
        ref=lambda p, y: -np.log(p[range(5), y]).mean(),
    ).quick(),
    Refusal(F.cross_entropy, x32, labels + 1, says=r"label must be in \[0, 4\), received 4"),
    Refusal(F.cross_entropy, x32, labels[:3], says=r"label must have shape \[5\]"),
    Refusal(F.mse_loss, x32, x32, "average", says="reduction must be one of"),
]
test_row = run(ROWS)


def test_masked_classes_leave_the_gradient_finite():
    logits = jnp.array([[0.0, -np.inf, 1.0]])
    assert np.isfinite(jax.grad(F.cross_entropy)(logits, np.array([0]))).all()


def test_a_traced_bad_label_poisons_the_loss_and_the_gradient():
    loss, gradient = jax.jit(jax.value_and_grad(F.cross_entropy))(x32, labels + 1)
    assert np.isnan(loss) and np.isnan(gradient).any()
