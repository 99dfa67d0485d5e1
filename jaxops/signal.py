"""``paddle.signal``."""

from jaxops.core.registry import published

globals().update(published("signal"))
__all__ = [*published("signal")]
