import jax
import numpy as np
import pytest

import jaxops
from tests.parity.oracle import agree, paddle
from tests.samples import draw, f32, positive

LAYOUTS = ["NC", "NCL", "NLC", "NCHW", "NHWC", "NCDHW", "NDHWC"]


def image(layout, channels=4):
    sizes = {"N": 5, "C": channels, "D": 2, "H": 3, "W": 2, "L": 6}
    return draw(*map(sizes.get, layout))


@pytest.mark.parametrize(
    ("layout", "training"), [*((name, True) for name in LAYOUTS), ("NCL", False), ("NHWC", False)]
)
def test_batch_norm_and_its_running_statistics(layout, training):
    x, weight, bias, *statistics = image(layout), draw(4), draw(4), draw(4), positive(4)
    cotangent = draw(*x.shape)

    def run(lib, *inputs):
        state = [lib.to_tensor(s) for s in statistics]
        y = lib.nn.functional.batch_norm(
            inputs[0], *state, *inputs[1:], training, 0.75, 0.01, layout
        )
        return (y * lib.to_tensor(cotangent)).sum(), [y, *state]

    with jax.enable_x64(True):
        step = jax.jit(jaxops.grad(lambda *xs: run(jaxops, *xs), (0, 1, 2), has_aux=True))
        results = jax.tree.leaves(step(*map(jaxops.to_tensor, (x, weight, bias))))
    inputs = [paddle.to_tensor(a, stop_gradient=False) for a in (x, weight, bias)]
    loss, values = run(paddle, *inputs)
    for got, want in zip(results, [*paddle.grad(loss, inputs), *values], strict=True):
        np.testing.assert_allclose(got, want.numpy(), 1e-7, 1e-7)


@pytest.mark.parametrize(("rank", "trailing"), [(2, 1), (3, 2), (4, 3)])
def test_layer_norm(rank, trailing):
    x = draw(*[2, 3, 2, 4][-rank:], dtype=f32)
    shape = list(x.shape[-trailing:])
    weight, bias = draw(2, np.prod(shape), dtype=f32)
    agree("layer_norm", x, shape, weight, bias if rank % 2 else None, eps=1e-3)


@pytest.mark.parametrize("layout", ["NCL", "NHWC", "NCDHW"])
def test_group_norm(layout):
    agree("group_norm", image(layout, 6), 2 + len(layout) % 2, 0.01, draw(6), draw(6), layout)


@pytest.mark.parametrize("layout", ["NC", "NCL", "NCDHW"])
def test_instance_norm(layout):
    agree("nn.functional.instance_norm", image(layout), weight=draw(4), bias=draw(4), eps=0.01)


@pytest.mark.parametrize(("layout", "size"), [("NCL", 2), ("NHWC", 3), ("NCDHW", 6)])
def test_local_response_norm(layout, size):
    agree("nn.functional.local_response_norm", image(layout), size, 0.5, 0.75, 2.0, layout)


@pytest.mark.parametrize("name", ["dropout2d", "alpha_dropout", "feature_alpha_dropout"])
def test_dropouts_take_the_same_two_values(name):
    ones = np.ones((9, 9, 2, 2), f32)
    ours, theirs = (
        np.unique(getattr(lib.nn.functional, name)(lib.to_tensor(ones), 0.4).numpy())
        for lib in (jaxops, paddle)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
