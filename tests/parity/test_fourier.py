import numpy as np
import pytest

from tests.parity.oracle import agree
from tests.samples import draw, integers, positive

NORMS = ["backward", "ortho", "forward"]


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@pytest.mark.parametrize(("suffix", "count"), [("", 1), ("n", 3)])
def test_transforms(name, suffix, count):
    x = draw(*integers(2, 6, 3), dtype=float if name in ("rfft", "ihfft") else complex)
    sizes, axes = integers(2, 7, count).tolist(), (np.argsort(draw(3))[:count] - 3).tolist()
    norm = NORMS[integers(0, 3)]
    agree(f"fft.{name}{suffix}", x, *((sizes, axes) if suffix else (*sizes, *axes)), norm)


def test_frequencies_and_shifts():
    agree("fft.fftfreq", 7, 0.25)
    agree("fft.rfftfreq", 7, 0.25, "float64")
    agree("fft.fftshift", draw(3, 4, 5), [0, 2])
    agree("fft.ifftshift", draw(3, 4, 5))


@pytest.mark.parametrize(("center", "onesided"), [(True, True), (False, False)])
def test_short_time_transforms(center, onesided):
    span, hop = int(integers(5, 9)) if center else 8, int(integers(1, 4))
    options = {"center": center, "onesided": onesided, "normalized": center}
    framing = (8, hop, span, positive(span))
    pad_mode = ["reflect", "constant"][integers(0, 2)]
    agree("signal.stft", draw(2, 21), *framing, pad_mode=pad_mode, **options)
    spectrum = draw(2, 5 if onesided else 8, 9, dtype=complex)
    agree("signal.istft", spectrum, *framing, length=7 if onesided else None, **options)
