"""``paddle.static.nn``."""

from jaxops.static.control_flow import cond, while_loop

__all__ = ["cond", "while_loop"]
