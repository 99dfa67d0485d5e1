import jax
import numpy as np
import scipy.fft

import jaxops as jo
from jaxops import fft, signal
from tests.ops.table import Refusal, Row, run
from tests.samples import draw, f32, positive


def transform(name, x, *args):
    return Row(getattr(fft, name), x, *args, ref=lambda *a: getattr(scipy.fft, name)(*a))


def complex_(*shape):
    return draw(*shape, dtype=complex)


def frames(x, length, hop):
    return np.lib.stride_tricks.sliding_window_view(x, length, -1)[..., ::hop, :].mT


def overlap_add(x, hop):
    *batch, length, count = x.shape
    total = np.zeros((*batch, (count - 1) * hop + length), x.dtype)
    for i in range(count):
        total[..., i * hop : i * hop + length] += x[..., i]
    return total


def stft(x, n_fft, hop, _, window):
    padded = np.pad(x, [(0, 0), (n_fft // 2, n_fft // 2)], "reflect")
    weights = np.pad(window, (n_fft - len(window)) // 2)[:, None]
    return np.fft.rfft(frames(padded, n_fft, hop) * weights, axis=-2)


def istft(x, n_fft, hop, _, window):
    pieces = np.fft.irfft(x, n_fft, -2) * window[:, None]
    coverage = overlap_add(np.ones(pieces.shape) * window[:, None] ** 2, hop)
    return (overlap_add(pieces, hop) / coverage)[..., n_fft // 2 : -(n_fft // 2)]


x32, z64 = draw(4, 6, dtype=f32), draw(3, 4, dtype=np.complex64)

ROWS = [
    transform("fft", draw(2, 5)),
    transform("ifft", complex_(3, 2), 4, 0, "ortho").quick(),
    transform("rfft", draw(2, 6), 5, -1, "forward"),
    transform("irfft", complex_(2, 3)),
    transform("hfft", complex_(2, 2), 5, 0, "ortho").quick(),
    transform("ihfft", draw(2, 4)).quick(),
    transform("fft2", complex_(2, 2, 3), None, (0, 2), "forward").quick(),
    transform("ifft2", draw(2, 3), (3, 2)).quick(),
    transform("rfft2", draw(3, 2, 2), None, (2, 0), "ortho").quick(),
    transform("irfft2", complex_(3, 2), (2, 5), (1, 0), "forward").quick(),
    transform("hfft2", complex_(2, 3)).quick(),
    transform("ihfft2", draw(3, 3), None, (-2, -1), "forward").quick(),
    transform("fftn", complex_(2, 2, 3), (3, 2)).quick(),
    transform("ifftn", complex_(2, 3, 2, 2)).quick(),
    transform("rfftn", draw(2, 3, 2, 3)).quick(),
    transform("irfftn", complex_(3, 2, 2, 3)).quick(),
    transform("hfftn", complex_(2, 3), (3,), (0,), "forward").quick(),
    transform("ihfftn", draw(2, 3, 2), None, None, "ortho").quick(),
    transform("fftshift", draw(3, 4)),
    transform("ifftshift", draw(3, 5), -1).quick(),
    Row(fft.fftfreq, 5, np.array(0.3), "float64", ref=lambda n, d, _: np.fft.fftfreq(n, d)).quick(),
    Row(
        fft.rfftfreq, 6, np.array(2.0), "float64", ref=lambda n, d, _: np.fft.rfftfreq(n, d)
    ).quick(),
    Row(signal.frame, draw(2, 8), 3, 2, ref=frames),
    Row(signal.frame, draw(7, 2), 3, 2, 0, ref=lambda x, n, hop, _: frames(x.T, n, hop).T).quick(),
    Row(signal.overlap_add, draw(2, 5, 3), 2, ref=overlap_add),
    Row(signal.overlap_add, draw(2, 18), 1, 0, ref=lambda x, hop, _: overlap_add(x.T, hop)).quick(),
    Row(signal.stft, draw(2, 9), 6, 2, 4, positive(4), ref=stft),
    Row(signal.istft, complex_(2, 3, 4), 5, 2, None, positive(5), ref=istft),
    Refusal(fft.fft, x32, norm="none", says="norm must be one of"),
    Refusal(fft.fft, x32, 0, says="n must be at least 1"),
    Refusal(fft.fft, x32, axis=2, says=r"axis must be in \[-2, 2\)"),
    Refusal(fft.rfft, z64, says="x must have a real dtype"),
    Refusal(fft.fftn, 1.0, says="x must have at least 1 dimension"),
    Refusal(fft.fftn, x32, axes=[0, 0], says="axes must name each axis once"),
    Refusal(fft.fftn, x32, [2, 2, 2], says="s must hold one size for each"),
    Refusal(fft.fft2, x32, axes=[0], says="axes must hold two integers"),
    Refusal(fft.fftfreq, 4, 0.0, says="d must not be 0"),
    Refusal(signal.frame, x32, 7, 1, says="frame_length must be at most 6"),
    Refusal(signal.stft, x32, 12, says="x must have at least 7 samples"),
    Refusal(signal.stft, x32, 4, window=x32[0], says=r"window must have shape \[4\]"),
    Refusal(signal.stft, z64, 4, onesided=True, says="onesided must be False"),
    Refusal(signal.istft, x32, 6, says="x must have a complex dtype"),
    Refusal(signal.istft, z64, 8, says="x must have 5 frequencies"),
    Refusal(signal.istft, z64, 4, 4, window=np.hanning(4).astype(f32), says="leaves a gap"),
]
test_row = run(ROWS)


def test_istft_undoes_stft_of_a_long_complex_signal():
    x, window = draw(100_000, dtype=np.complex64), np.hanning(400).astype(f32)
    options = {"win_length": 400, "window": window, "normalized": True, "onesided": False}
    spectrum = jo.to_tensor(x).stft(511, **options)
    again = spectrum.istft(511, **options, length=len(x), return_complex=True)
    np.testing.assert_allclose(again, x, atol=1e-4)


def test_an_uncovered_sample_is_nan_under_jit():
    invert = jax.jit(lambda x, window: signal.istft(x, 4, 4, window=window, center=False))
    lost = np.isnan(invert(z64, np.array([0, 1, 1, 1], f32)))
    assert lost.tolist() == [True, False, False, False] * 4


def test_empty_arrays_have_empty_transforms():
    assert fft.fft(np.zeros((3, 0), f32)).shape == (3, 0)
    assert fft.rfft2(np.zeros((0, 2, 4), f32)).shape == (0, 2, 3)
    assert fft.irfft(z64[:, :1]).shape == (3, 0)
    assert fft.fft(np.zeros(0, f32), 2).tolist() == [0, 0]
