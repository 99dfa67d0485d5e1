"""``paddle.vision.ops``."""

from jaxops.core.registry import published

globals().update(published("vision.ops"))
__all__ = [*published("vision.ops")]
