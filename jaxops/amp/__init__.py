"""``paddle.amp``."""

from jaxops.amp.casting import auto_cast, decorate
from jaxops.amp.scaler import GradScaler, with_loss_scaling
from jaxops.core.registry import published

globals().update(published("amp"))
__all__ = ["GradScaler", "auto_cast", "decorate", "with_loss_scaling", *published("amp")]
