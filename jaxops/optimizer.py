"""``paddle.optimizer``, as pure functions: ``params, state = adam(params, grads, state)``."""

from jaxops.core.registry import published
from jaxops.ops.optimizers.clipping import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue

globals().update(published("optimizer"))
__all__ = ["ClipGradByGlobalNorm", "ClipGradByNorm", "ClipGradByValue", *published("optimizer")]
