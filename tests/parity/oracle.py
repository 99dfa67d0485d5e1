"""Running one call in jaxops and in Paddle. Importing this skips the test file without Paddle."""

import functools

import jax
import numpy as np
import pytest

import jaxops

paddle = pytest.importorskip("paddle")


def _is_float(x):
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def _run_paddle(path, arguments, weights):
    def convert(x):
        return (
            paddle.to_tensor(x, stop_gradient=not _is_float(x)) if isinstance(x, np.ndarray) else x
        )

    args, kwargs = converted = jax.tree.map(convert, arguments)
    results = jax.tree.leaves(functools.reduce(getattr, path.split("."), paddle)(*args, **kwargs))
    values = [y.numpy() if isinstance(y, paddle.Tensor) else np.asarray(y) for y in results]
    if weights is None:
        return values, []
    pairs = zip(jax.tree.leaves(converted), jax.tree.leaves(arguments), strict=True)
    inputs = [tensor for tensor, x in pairs if _is_float(x)]
    terms = [
        (y * paddle.to_tensor(w)).sum()
        for y, w in zip(results, weights, strict=True)
        if w is not None
    ]
    grads = paddle.grad(sum(terms), inputs, allow_unused=True)
    return values, [None if g is None else g.numpy() for g in grads]


def agree(path, *args, grad=True, tolerance=None, **kwargs):
    """Assert that ``jaxops.<path>`` and ``paddle.<path>`` give the same results and gradients.

    NumPy arrays become tensors. Inputs to which Paddle gives no gradient are not compared.
    """
    ours = functools.reduce(getattr, path.split("."), jaxops)
    leaves, structure = jax.tree.flatten((args, kwargs))
    floats = [x for x in leaves if _is_float(x)]

    def run(floats):
        remaining = iter(floats)
        args, kwargs = structure.unflatten([next(remaining) if _is_float(x) else x for x in leaves])
        return jax.tree.leaves(ours(*args, **kwargs))

    with jax.enable_x64(True):
        got, grads, weights = [np.asarray(y) for y in run(floats)], [], None
        if grad and floats and any(map(_is_float, got)):
            rng = np.random.default_rng(0)
            weights = [
                np.asarray(rng.normal(size=y.shape), y.dtype) if _is_float(y) else None for y in got
            ]

            def loss(floats):
                return sum(
                    (y * w).sum()
                    for y, w in zip(run(floats), weights, strict=True)
                    if w is not None
                )

            grads = list(map(np.asarray, jax.grad(loss)(floats)))
    want, paddle_grads = _run_paddle(path, (args, kwargs), weights)
    assert [(y.shape, y.dtype) for y in got] == [(y.shape, y.dtype) for y in want]
    is_single = any(x.dtype in (np.float32, np.complex64) for x in [*floats, *got])
    limit = tolerance or (1e-4 if is_single else 1e-7)
    for kind, pairs in (("result", (got, want)), ("gradient", (grads, paddle_grads))):
        for number, (a, b) in enumerate(zip(*pairs, strict=True)):
            if b is not None:
                np.testing.assert_allclose(a, b, limit, limit, err_msg=f"{path}: {kind} {number}")
