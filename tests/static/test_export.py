import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxops as jo
import jaxops.nn.functional as F
from jaxops.static import InputSpec
from tests.samples import draw, f32

pytestmark = pytest.mark.usefixtures("quick_compiles")


def w(*shape):
    return draw(*shape, dtype=f32)


def flat(x):
    batch, channels, *_ = x.shape
    return x.reshape([batch * channels // 2, -1]) + jo.ones([batch * 16, 1]) * batch


LSTM = {"weight_ih_l0": w(16, 16), "weight_hh_l0": w(16, 4)}
ON_IMAGES = {
    "conv": lambda x: F.conv2d(x, w(32, 32, 3, 3), w(32), padding=1),
    "conv_strided": lambda x: F.conv2d(x[:, :3], w(8, 3, 7, 7), stride=2, padding=3),
    "conv_1x1": lambda x: F.conv2d(x, w(8, 32, 1, 1)),
    "conv_depthwise": lambda x: F.conv2d(x, w(32, 1, 3, 3), padding=1, groups=32),
    "conv_transpose": lambda x: F.conv2d_transpose(x, w(32, 8, 2, 2), stride=2),
    "batch_norm": lambda x: F.batch_norm(x, w(32), w(32) ** 2, w(32), w(32)),
    "norms": lambda x: F.layer_norm(F.group_norm(F.instance_norm(x), 4), [16]),
    "pools": lambda x: F.adaptive_avg_pool2d(F.avg_pool2d(F.max_pool2d(x, 3, 2, 1), 2), 1),
    "interpolate": lambda x: F.interpolate(
        F.interpolate(x, scale_factor=2), [9, 9], mode="bilinear"
    ),
    "linear": lambda x: F.softmax(F.gelu(F.linear(x.flatten(1)[:, :64], w(64, 5), w(5)))),
    "activations": lambda x: F.hardswish(F.silu(F.relu(x))).sigmoid().rsqrt(),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "embedding": lambda x: F.embedding(x.argmax(1), w(32, 4)),
    "cross_entropy": lambda x: F.cross_entropy(x.mean([2, 3]), x[:, :, 0, 0].argmin(1)),
    "reductions": lambda x: x.max(1).cumsum(-1).sum(0) + x.var() + x.logsumexp(),
    "order": lambda x: x.sort(1).topk(3)[0],
    "joining": lambda x: jo.concat(x.transpose([0, 2, 3, 1]).split(2, 1)[::-1], 0).unsqueeze(1),
    "moving": lambda x: F.pad(F.pixel_shuffle(x, 2), [1, 1, 2, 2]).roll(1, 2).tile([1, 2, 1, 1]),
    "expand": lambda x: jo.to_tensor(w(1, 4)).expand([x.shape[0], 4]) + x[:, 0, 0, :4],
    "lstm": lambda x: F.lstm(x[:, 0], LSTM)[0],
    "shape_arithmetic": flat,
}


@pytest.mark.parametrize("name", ON_IMAGES)
def test_ops_export_with_any_batch_size(name):
    model = jo.jit.to_static(ON_IMAGES[name], [InputSpec([None, 32, 16, 16])])
    exported, x = jo.jit.export(model), w(3, 32, 16, 16)
    want = model(x)
    assert_allclose(exported.call(x), want, atol=1e-5 * np.abs(want).max())


def test_an_export_is_stablehlo_that_holds_its_weights():
    weight, spec = jo.to_tensor(w(4, 2)), InputSpec([None, None, 4])
    exported = jo.jit.export(lambda x, y: (x @ weight).mean(1) + y.sum(1)[:, :2], [spec, spec])
    assert "tensor<?x?x4xf32>" in exported.mlir_module()
    restored = jax.export.deserialize(exported.serialize())
    for batch in (1, 5):
        x, y = w(batch, 3, 4), w(batch, 2, 4)
        want = (x @ weight.numpy()).mean(1) + y.sum(1)[:, :2]
        assert_allclose(restored.call(x, y), want, atol=1e-5)


@pytest.mark.parametrize(
    ("fn", "says"),
    [
        (lambda x: F.dropout(x), "draws random numbers"),
        (lambda x: x.nonzero(), "nonzero: the result's shape depends"),
        (lambda x: x.topk(3)[0], "topk: a symbolic size must be a number"),
    ],
)
def test_what_cannot_be_exported_is_named(fn, says):
    with pytest.raises(ValueError, match=says):
        jo.jit.export(fn, [InputSpec([None])])
