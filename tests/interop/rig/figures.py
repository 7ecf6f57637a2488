"""Times that the cases measure. They are printed when the suite ends, and fail nothing."""

_measured: list[tuple[str, float]] = []


def record(what: str, seconds: float) -> None:
    _measured.append((what, seconds))


def take() -> list[tuple[str, float]]:
    """What has been recorded since this was last called."""
    taken = _measured.copy()
    _measured.clear()
    return taken
