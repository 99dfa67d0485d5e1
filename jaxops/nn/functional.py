"""``paddle.nn.functional``."""

from jaxops.core.registry import published
from jaxops.nn.stateful import batch_norm, embedding

globals().update(published("nn.functional"))
__all__ = ["batch_norm", "embedding", *published("nn.functional")]
