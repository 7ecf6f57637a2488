"""The manual's examples, to be run as they are printed."""

from pathlib import Path

DOCS = Path(__file__).parents[3] / "docs"


def example(page: str) -> str:
    """The first SQL block of a page, such as `adapters/coap.md`."""
    return (DOCS / page).read_text().split("```sql\n")[1].split("```")[0]
