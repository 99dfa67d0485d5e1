"""Neural-network functions. There are no layer classes: models are plain pytrees."""

from jaxops.nn import functional, initializer

__all__ = ["functional", "initializer"]
