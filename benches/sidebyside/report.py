"""Figures over rounds, printed as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import median

OURS = "Transom"


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(int(share * len(values)), len(values) - 1)]


def number(value: float) -> str:
    """To three significant digits."""
    return f"{float(f'{value:.3g}'):,.9g}"


def spread(values: Sequence[float]) -> str:
    middle, least, most = (number(pick(values)) for pick in (median, min, max))
    return middle if least == most else f"{middle} ({least} to {most})"


class Table:
    """A row for each contender. A cell is the median of the rounds, with the least and the most.

    The last column divides the first figure of `subject` by each other's, round by round.
    """

    def __init__(self, title: str, *columns: str, subject: str | None = OURS) -> None:
        self._title, self._columns, self._subject = title, columns, subject
        self._rounds: dict[str, list[tuple[float, ...]]] = {}

    def add(self, name: str, *figures: float) -> None:
        self._rounds.setdefault(name, []).append(figures)

    def show(self) -> None:
        heads = ["", *self._columns, *([f"{self._subject} ÷ this"] if self._subject else [])]
        print(f"\n{self._title}\n\n{line(heads)}\n{'|---' * len(heads)}|")
        for name, rounds in self._rounds.items():
            cells = [name, *map(spread, zip(*rounds, strict=True))]
            if self._subject:
                pairs = zip(self._rounds[self._subject], rounds, strict=True)
                ratios = [ours[0] / theirs[0] for ours, theirs in pairs]
                cells.append("" if name == self._subject else spread(ratios))
            print(line(cells), flush=True)


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
