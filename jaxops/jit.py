"""``paddle.jit``."""

from jaxops.transforms import to_static

__all__ = ["to_static"]
