"""Neural-network functions. There are no layer classes: models are plain pytrees."""

from jaxops.nn import functional

__all__ = ["functional"]
