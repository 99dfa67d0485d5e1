"""``paddle.linalg``."""

from jaxops.core.registry import published

globals().update(published("linalg"))
__all__ = [*published("linalg")]
