"""Waiting for a brief call without sleeping."""

from time import perf_counter
from typing import Any

_PATIENCE = 120e-6  # seconds. A longer call may want this core too


class Poller:
    """Waking a sleeping thread can take as long as the call, and moves the work to a cold core.

    Polling is tried ever more rarely while calls end before it starts, or outlast it.
    """

    __slots__ = ("_calls_since_it_paid",)

    def __init__(self) -> None:
        self._calls_since_it_paid = 0

    def wait(self, result: Any) -> None:
        """Give an array a moment to become ready. It may still not be."""
        calls = self._calls_since_it_paid = self._calls_since_it_paid + 1
        if calls & (calls - 1):
            return
        is_ready = getattr(result, "is_ready", None)
        if is_ready is None or is_ready():
            return
        deadline = perf_counter() + _PATIENCE
        while perf_counter() < deadline:
            if is_ready():
                self._calls_since_it_paid = 0
                return
