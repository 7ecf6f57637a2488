"""The examples that users are shown."""

from pathlib import Path

PROJECT = Path(__file__).parents[3]


def example(page: str) -> str:
    """The first block of SQL on a page of the manual."""
    return (PROJECT / "docs" / page).read_text().split("```sql\n")[1].split("```")[0]
