"""``paddle.fft``."""

from jaxops.core.registry import published

globals().update(published("fft"))
__all__ = [*published("fft")]
