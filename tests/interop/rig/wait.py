"""Waiting for conditions."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only a case that fails waits this long.
PATIENCE = 60.0


def until(awaited: str, look: Callable[[], T | None]) -> T:
    """Returns the first true value that `look` gives."""
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, f"waited in vain for {awaited}"
        time.sleep(0.02)
    return found
