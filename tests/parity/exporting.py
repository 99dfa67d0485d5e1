"""Exporting a model with Paddle, and comparing it with what jaxops loads from the files."""

import warnings

import jax
import numpy as np

from jaxops import importers
from tests.parity.oracle import paddle

SIZES = ({"B": 1, "T": 5, "H": 16, "W": 24}, {"B": 3, "T": 7, "H": 32, "W": 16})


def ids(*shape):
    """In a list of inputs, int64 values below 4. A plain list is the shape of float32 values."""
    return shape


def _draw(spec, sizes, rng):
    shape = [sizes.get(size, size) for size in spec]
    if isinstance(spec, tuple):
        return rng.integers(0, 4, shape)
    return rng.standard_normal(shape, dtype=np.float32)


def export(model, inputs, prefix):
    """Save a layer or function. A letter in a shape is a size that is left open."""
    specs = [
        paddle.static.InputSpec(
            [None if isinstance(size, str) else size for size in spec],
            "int64" if isinstance(spec, tuple) else "float32",
            f"x{i}",
        )
        for i, spec in enumerate(inputs)
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if not isinstance(model, paddle.nn.Layer):
            model = paddle.jit.to_static(model, input_spec=specs, full_graph=True)
        paddle.jit.save(model, str(prefix), input_spec=specs)
    return importers.load(prefix)


def relative_error(got, want, label):
    """The largest difference, over the scale of Paddle's result."""
    got, want = np.asarray(got), want.numpy()
    assert (got.shape, got.dtype) == (want.shape, jax.dtypes.canonicalize_dtype(want.dtype)), label
    if want.dtype.kind in "biu" or not want.size:
        np.testing.assert_array_equal(got, want, err_msg=label)
        return 0.0
    is_finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~is_finite], want[~is_finite], err_msg=label)
    scale = np.abs(want[is_finite]).max()
    assert scale > 1e-20, f"{label} is all zeros, which would hide a fault"
    error = np.abs(got[is_finite] - want[is_finite]).max() / scale
    assert error <= 1e-4, f"{label} is off by {error:.2g} of its scale"
    return error


def matches(model, inputs, folder, *, grad=False, sizes=SIZES):
    """Assert that the loaded model agrees with the live one, and return the largest error."""
    if isinstance(model, paddle.nn.Layer):
        model.eval()
    rng, errors = np.random.default_rng(0), []
    batches = [[_draw(spec, chosen, rng) for spec in inputs] for chosen in sizes]
    loaded = export(model, inputs, folder / "model")
    for arrays in batches:
        tensors = [
            paddle.to_tensor(x, stop_gradient=not grad or i > 0) for i, x in enumerate(arrays)
        ]
        want, got = paddle.utils.flatten(model(*tensors)), jax.tree.leaves(loaded(*arrays))
        pairs = enumerate(zip(got, want, strict=True))
        errors += [relative_error(a, b, f"output {i}") for i, (a, b) in pairs]
    if grad:
        weights = rng.standard_normal(want[0].shape, dtype=np.float32)

        def loss(x):
            return (jax.tree.leaves(loaded.apply(loaded.params, x, *arrays[1:]))[0] * weights).sum()

        (expected,) = paddle.grad((want[0] * paddle.to_tensor(weights)).sum(), tensors[:1])
        errors.append(relative_error(jax.grad(loss)(arrays[0]), expected, "the gradient"))
    return max(errors)


def with_statistics(model, shape):
    """Give batch norms the statistics of a batch, so that a deep model's outputs do not vanish."""
    norms = [layer for layer in model.sublayers() if hasattr(layer, "_variance")]
    for layer in norms:
        layer._momentum = 0.0
        layer.weight.set_value(paddle.uniform(layer.weight.shape, min=0.5, max=1.0))
        layer.bias.set_value(paddle.uniform(layer.bias.shape, min=0.0, max=0.5))
    if norms:
        with paddle.no_grad():
            model(paddle.randn([4, *shape]))
    for layer in norms:  # a few samples underrate the variance, which makes the model chaotic
        layer._variance.set_value(layer._variance * 1.5 + 0.01 * layer._variance.mean())
    return model
