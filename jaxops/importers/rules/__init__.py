"""How each of Paddle's op types becomes our ops. Importing a module here registers its rules."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
