"""``paddle.static.nn``."""

from jaxops.static.control_flow import case, cond, switch_case, while_loop

__all__ = ["case", "cond", "switch_case", "while_loop"]
