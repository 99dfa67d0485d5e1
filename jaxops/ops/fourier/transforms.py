"""Discrete Fourier transforms.

Each is a complex, real or Hermitian transform, forward or inverse, over one, two or any axes.
``n`` and ``s`` give the length of the signal on each axis; the input is cut or padded with zeros
to match. ``norm`` names the direction that divides by the number of points, and ``"ortho"``
divides both by its square root.
"""

from jax import Array

from jaxops.core import op
from jaxops.ops.fourier.engine import (
    FFT,
    HFFT,
    IFFT,
    IHFFT,
    IRFFT,
    RFFT,
    Ints,
    over_any,
    over_one,
    over_two,
)


@op(namespace="fft")
def fft(x: Array, n: int | None = None, axis: int | None = -1, norm: str = "backward") -> Array:
    """``y[k] = sum(x[j] * exp(-2i * pi * j * k / n))``, with ``x`` cut or padded to ``n`` points.

    ``norm`` names the direction that divides by ``n``; ``"ortho"`` divides both by its square root.

    >>> jaxops.fft.fft(jnp.array([1.0, 2.0])).real.tolist()
    [3.0, -1.0]
    """
    return over_one(FFT, x, n, axis, norm)


@op(namespace="fft")
def ifft(x: Array, n: int | None = None, axis: int | None = -1, norm: str = "backward") -> Array:
    """The inverse of ``fft``.

    >>> jaxops.fft.ifft(jnp.array([3.0, -1.0])).real.tolist()
    [1.0, 2.0]
    """
    return over_one(IFFT, x, n, axis, norm)


@op(namespace="fft")
def rfft(x: Array, n: int | None = None, axis: int | None = -1, norm: str = "backward") -> Array:
    """The first ``n // 2 + 1`` terms of the ``fft`` of real ``x``. The rest mirror them.

    >>> jaxops.fft.rfft(jnp.ones(4)).real.tolist()
    [4.0, 0.0, 0.0]
    """
    return over_one(RFFT, x, n, axis, norm)


@op(namespace="fft")
def irfft(x: Array, n: int | None = None, axis: int | None = -1, norm: str = "backward") -> Array:
    """The inverse of ``rfft``: ``n`` real points, by default ``2 * (m - 1)`` from ``m`` terms.

    >>> jaxops.fft.irfft(jnp.array([4.0, 0.0, 0.0])).tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    return over_one(IRFFT, x, n, axis, norm)


@op(namespace="fft")
def hfft(x: Array, n: int | None = None, axis: int | None = -1, norm: str = "backward") -> Array:
    """The real ``fft`` of a Hermitian signal of ``n`` points, of which ``x`` is the first half.

    >>> jaxops.fft.hfft(jnp.array([1.0, 2.0])).tolist()
    [3.0, -1.0]
    """
    return over_one(HFFT, x, n, axis, norm)


@op(namespace="fft")
def ihfft(x: Array, n: int | None = None, axis: int | None = -1, norm: str = "backward") -> Array:
    """The inverse of ``hfft``: the first ``n // 2 + 1`` terms of the ``ifft`` of real ``x``.

    >>> jaxops.fft.ihfft(jnp.array([3.0, -1.0])).real.tolist()
    [1.0, 2.0]
    """
    return over_one(IHFFT, x, n, axis, norm)


@op(namespace="fft")
def fft2(x: Array, s: Ints = None, axes: Ints = (-2, -1), norm: str = "backward") -> Array:
    """``fft`` over two axes.

    >>> jaxops.fft.fft2(jnp.ones((2, 2))).real.tolist()
    [[4.0, 0.0], [0.0, 0.0]]
    """
    return over_two(FFT, x, s, axes, norm)


@op(namespace="fft")
def ifft2(x: Array, s: Ints = None, axes: Ints = (-2, -1), norm: str = "backward") -> Array:
    """The inverse of ``fft2``.

    >>> jaxops.fft.ifft2(jnp.ones((2, 2))).real.tolist()
    [[1.0, 0.0], [0.0, 0.0]]
    """
    return over_two(IFFT, x, s, axes, norm)


@op(namespace="fft")
def rfft2(x: Array, s: Ints = None, axes: Ints = (-2, -1), norm: str = "backward") -> Array:
    """``fft2`` of real ``x``, keeping the first half of the last of ``axes``.

    >>> jaxops.fft.rfft2(jnp.ones((4, 6))).shape
    (4, 4)
    """
    return over_two(RFFT, x, s, axes, norm)


@op(namespace="fft")
def irfft2(x: Array, s: Ints = None, axes: Ints = (-2, -1), norm: str = "backward") -> Array:
    """The inverse of ``rfft2``. ``s`` is the shape of the real result.

    >>> jaxops.fft.irfft2(jnp.ones((4, 4))).shape
    (4, 6)
    """
    return over_two(IRFFT, x, s, axes, norm)


@op(namespace="fft")
def hfft2(x: Array, s: Ints = None, axes: Ints = (-2, -1), norm: str = "backward") -> Array:
    """The real ``fft2`` of a Hermitian signal, given its first half on the last of ``axes``.

    >>> jaxops.fft.hfft2(jnp.ones((4, 4))).shape
    (4, 6)
    """
    return over_two(HFFT, x, s, axes, norm)


@op(namespace="fft")
def ihfft2(x: Array, s: Ints = None, axes: Ints = (-2, -1), norm: str = "backward") -> Array:
    """The inverse of ``hfft2``.

    >>> jaxops.fft.ihfft2(jnp.ones((4, 6))).shape
    (4, 4)
    """
    return over_two(IHFFT, x, s, axes, norm)


@op(namespace="fft")
def fftn(x: Array, s: Ints = None, axes: Ints = None, norm: str = "backward") -> Array:
    """``fft`` over ``axes``: by default the last ``len(s)``, or all.

    >>> jaxops.fft.fftn(jnp.ones((2, 2))).real.tolist()
    [[4.0, 0.0], [0.0, 0.0]]
    """
    return over_any(FFT, x, s, axes, norm)


@op(namespace="fft")
def ifftn(x: Array, s: Ints = None, axes: Ints = None, norm: str = "backward") -> Array:
    """The inverse of ``fftn``.

    >>> jaxops.fft.ifftn(jnp.ones((2, 2))).real.tolist()
    [[1.0, 0.0], [0.0, 0.0]]
    """
    return over_any(IFFT, x, s, axes, norm)


@op(namespace="fft")
def rfftn(x: Array, s: Ints = None, axes: Ints = None, norm: str = "backward") -> Array:
    """``fftn`` of real ``x``, keeping the first half of the last of ``axes``.

    >>> jaxops.fft.rfftn(jnp.ones((4, 6))).shape
    (4, 4)
    """
    return over_any(RFFT, x, s, axes, norm)


@op(namespace="fft")
def irfftn(x: Array, s: Ints = None, axes: Ints = None, norm: str = "backward") -> Array:
    """The inverse of ``rfftn``. ``s`` is the shape of the real result.

    >>> jaxops.fft.irfftn(jnp.ones((4, 4))).shape
    (4, 6)
    """
    return over_any(IRFFT, x, s, axes, norm)


@op(namespace="fft")
def hfftn(x: Array, s: Ints = None, axes: Ints = None, norm: str = "backward") -> Array:
    """The real ``fftn`` of a Hermitian signal, given its first half on the last of ``axes``.

    >>> jaxops.fft.hfftn(jnp.ones((4, 4))).shape
    (4, 6)
    """
    return over_any(HFFT, x, s, axes, norm)


@op(namespace="fft")
def ihfftn(x: Array, s: Ints = None, axes: Ints = None, norm: str = "backward") -> Array:
    """The inverse of ``hfftn``.

    >>> jaxops.fft.ihfftn(jnp.ones((4, 6))).shape
    (4, 4)
    """
    return over_any(IHFFT, x, s, axes, norm)
