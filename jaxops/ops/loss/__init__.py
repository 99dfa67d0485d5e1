"""Loss functions. Those that take ``reduction`` accept ``"mean"``, ``"sum"`` and ``"none"``."""
