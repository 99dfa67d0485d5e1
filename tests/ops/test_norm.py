import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops as jo
import jaxops.nn.functional as F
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
