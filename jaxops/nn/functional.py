"""``paddle.nn.functional``."""

from jaxops.core.registry import published
from jaxops.nn import stateful  # noqa: F401 (publishes the functions that write state back)

globals().update(published("nn.functional"))
__all__ = [*published("nn.functional")]
