"""Neural-network functions. There are no layer classes: models are plain pytrees."""

from jaxops.nn import functional, initializer
from jaxops.ops.optimizers.clipping import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue

__all__ = ["ClipGradByGlobalNorm", "ClipGradByNorm", "ClipGradByValue", "functional", "initializer"]
