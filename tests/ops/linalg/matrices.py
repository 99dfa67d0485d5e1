"""Inputs for the linear algebra tests."""

import numpy as np

from tests.samples import draw, f64

c128 = np.complex128
SINGULAR = np.array([[1, 2], [2, 4]], np.float32)


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def regular(*shape, dtype=f64):
    """Well-conditioned matrices on which elimination exchanges rows."""
    return draw(*shape, dtype=dtype) / 2 + 3 * np.eye(*shape[-2:], dtype=dtype)[::-1]


def definite(*shape, dtype=f64):
    x = draw(*shape, dtype=dtype)
    return x @ adjoint(x) / shape[-1] + np.diag(np.arange(1, shape[-1] + 1)).astype(dtype)


def among_hermitian(op, **options):
    """The op as a function of a free matrix, which finite differences can perturb."""

    def call(x):
        return op((x + adjoint(x)) / 2, **options)

    call.__name__ = op.__name__
    return call
