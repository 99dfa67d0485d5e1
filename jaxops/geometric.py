"""``paddle.geometric``."""

from jaxops.core.registry import published

globals().update(published("geometric"))
__all__ = [*published("geometric")]
