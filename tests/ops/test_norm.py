import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops as jo
import jaxops.nn.functional as F
from tests.ops.sliding import channels_last
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f16, f32, positive


def layer_norm(x, shape, weight=1, bias=0):
    axes = tuple(range(-np.size(shape), 0))
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(
        x.var(axes, keepdims=True) + 1e-5
    ) * weight + bias


def batch_norm(
    x, mean, var, weight, bias, training=False, data_format="NCHW", use_global_stats=None
):
    axis = 1 if data_format[1] == "C" else -1
    last = np.moveaxis(x, axis, -1)
    used_mean, used_var = mean, var
    if training if use_global_stats is None else not use_global_stats:
        rows = last.reshape(-1, last.shape[-1])
        used_mean, used_var = rows.mean(0), rows.var(0)
        mean, var = 0.9 * mean + 0.1 * used_mean, 0.9 * var + 0.1 * used_var
    inverse = (used_var + 1e-5) ** -0.5
    return (
        np.moveaxis((last - used_mean) * inverse * weight + bias, -1, axis),
        mean,
        var,
        used_mean,
        inverse,
    )


def rms_norm(x, _, weight):
    inverse = ((x**2).mean((-2, -1), keepdims=True) + 1e-5) ** -0.5
    return x * inverse * weight, inverse.ravel()


def group_norm(x, groups, weight=1, bias=0):
    y = layer_norm(x.reshape(len(x), groups, -1), 1).reshape(x.shape)
    return np.moveaxis(np.moveaxis(y, 1, -1) * weight + bias, -1, 1)


def instance_norm(x, weight=1, bias=0):
    return group_norm(x, x.shape[1], weight, bias)


def local_response_norm(x, size, alpha, beta, k):
    near = [x[:, max(c - size // 2, 0) : c + (size + 1) // 2] for c in range(x.shape[1])]
    return x / (k + alpha / size * np.stack([(part**2).sum(1) for part in near], 1)) ** beta


def batch_norm_row(*shape, **options):
    return Row(
        jo.ops.batch_norm,
        draw(*shape),
        draw(3),
        positive(3),
        draw(3),
        draw(3),
        ref=batch_norm,
        **options,
    )


x32, three = draw(4, 3, dtype=f32), np.ones(3, f32)

ROWS = [
    Row(F.layer_norm, draw(3, 6), 6, draw(6), draw(6), ref=layer_norm),
    Row(F.layer_norm, draw(2, 3, 4), [3, 4], ref=layer_norm).quick(),
    batch_norm_row(4, 3, 2, 2, training=True),
    batch_norm_row(4, 2, 2, 3, data_format="NHWC"),
    batch_norm_row(6, 3, training=True).quick(),
    batch_norm_row(4, 5, 3, training=True, data_format="NLC").quick(),
    batch_norm_row(2, 3, 2, 2, 2, training=True, data_format="NCDHW").quick(),
    batch_norm_row(2, 2, 2, 2, 3, training=True, data_format="NDHWC").quick(),
    batch_norm_row(4, 3, 2, training=True, use_global_stats=True).quick(),
    batch_norm_row(4, 3, 2, training=False, use_global_stats=False).quick(),
    Row(F.rms_norm, draw(2, 2, 3), [2, 3], draw(2, 3), ref=rms_norm),
    Row(F.group_norm, draw(2, 4, 3), 2, weight=draw(4), bias=draw(4), ref=group_norm),
    Row(F.group_norm, draw(2, 3, 4), 2, data_format="NLC", ref=channels_last(group_norm)).quick(),
    Row(F.instance_norm, draw(2, 2, 5), weight=draw(2), bias=draw(2), ref=instance_norm),
    Row(
        F.instance_norm, draw(2, 5, 2), data_format="NLC", ref=channels_last(instance_norm)
    ).quick(),
    Row(F.local_response_norm, draw(2, 5, 2), 4, 0.5, 0.75, 2.0, ref=local_response_norm),
    Refusal(F.rms_norm, x32, 3, three[:2], says=r"weight must have shape \[3\]"),
    Refusal(F.group_norm, x32, 2, says="num_groups must divide the 3 channels"),
    Refusal(F.instance_norm, x32, three, three, use_input_stats=False, says="use batch_norm"),
    Refusal(F.local_response_norm, x32, 0, says="size must be at least 1"),
    Refusal(F.layer_norm, x32, 4, says="normalized_shape must be the last sizes"),
    Refusal(F.batch_norm, x32, three[:2], three, says=r"running_mean must have shape \[3\]"),
    Refusal(F.batch_norm, x32, None, None, says="must be given for inference"),
    Refusal(F.batch_norm, x32, three, three, training=True, says="jaxops.ops.batch_norm"),
    Refusal(F.batch_norm, x32, three, three, data_format="CHW", says="data_format must be one of"),
    Refusal(F.batch_norm, x32[0], three, three, says="x must have 2 to 5 dimensions"),
]
test_row = run(ROWS)


@pytest.mark.parametrize("box", [jo.to_tensor, lambda x: jax.new_ref(jnp.asarray(x))])
def test_running_statistics_are_written_back(box):
    mean, var = box(0 * three), box(three)
    F.batch_norm(x32, mean, var, training=True)
    np.testing.assert_allclose(np.array(mean[...]), 0.1 * x32.mean(0), rtol=1e-5)
    np.testing.assert_allclose(np.array(var[...]), 0.9 + 0.1 * x32.var(0), rtol=1e-5)


def test_a_refused_update_changes_no_statistic():
    mean = jo.to_tensor(three)
    with pytest.raises(TypeError, match="running_var"):
        F.batch_norm(x32, mean, three, training=True)
    np.testing.assert_array_equal(mean.numpy(), three)


def test_half_precision_input_keeps_float32_statistics():
    result = jo.ops.batch_norm((300 * x32).astype(f16), three, three, training=True)
    assert result.y.dtype == f16 and result.running_var.dtype == result.saved_mean.dtype == f32
    np.testing.assert_allclose(np.var(np.array(result.y, f32), 0), 1, rtol=2e-3)


def test_variance_survives_a_large_mean():
    x = (draw(4096, 2) + 1e4).astype(f32)
    np.testing.assert_allclose(np.std(F.batch_norm(x, None, None, training=True), 0), 1, rtol=1e-3)


@pytest.mark.parametrize(
    "op", [lambda x: F.layer_norm(x, 4), lambda x: F.group_norm(x, 1), F.instance_norm]
)
def test_every_norm_survives_a_large_mean(op):
    x = np.arange(4, dtype=f32).reshape(1, 1, 4)
    np.testing.assert_allclose(op(x + 1e4), layer_norm(x, 4), rtol=1e-5)


def test_half_precision_squares_do_not_overflow():
    y, inverse = F.rms_norm(np.array([[400, -400]], f16), 2)
    assert (y.tolist(), y.dtype, inverse.dtype) == ([[1, -1]], f16, f32)


def test_one_value_for_each_channel_leaves_the_bias():
    np.testing.assert_array_equal(F.batch_norm(x32[:1], None, None, three, three, True), [three])


def test_group_norm_takes_pytorchs_order():
    w, b = draw(2, 3, dtype=f32)
    for args, kwargs, want in [
        ((w, b, 1e-5), {}, (w, b)),
        ((None, b), {}, (1, b)),
        ((w,), {"bias": b}, (w, b)),
    ]:
        y = F.group_norm(x32, 1, *args, **kwargs)
        np.testing.assert_allclose(y, group_norm(x32, 1, *want), atol=1e-5)


def test_an_empty_batch():
    for y in F.group_norm(x32[:0], 3), F.local_response_norm(x32[:0], 2), F.rms_norm(x32[:0], 3)[0]:
        assert y.shape == (0, 3)
