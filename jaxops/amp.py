"""``paddle.amp``."""

from jaxops.core.registry import published

globals().update(published("amp"))
__all__ = [*published("amp")]
