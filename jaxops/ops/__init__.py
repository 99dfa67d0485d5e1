"""The ops: pure JAX functions, one module for each family. Importing a family registers it.

The pure forms of stateful ops, such as ``batch_norm``, are published here.
"""

import importlib
import pkgutil

from jaxops.core.registry import published

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

globals().update(published("ops"))
__all__ = [*published("ops")]
