"""The examples that users are shown."""

from pathlib import Path

PROJECT = Path(__file__).parents[3]


def examples(page: str, language: str = "sql") -> list[str]:
    """The blocks of SQL, or of another language, on a page of the manual."""
    pieces = (PROJECT / "docs" / page).read_text().split(f"```{language}\n")
    return [piece.split("```")[0] for piece in pieces[1:]]


def example(page: str) -> str:
    """The first of them."""
    return examples(page)[0]


def adapter_pages() -> list[str]:
    """The pages about adapters that show any SQL."""
    pages = sorted(f"adapters/{path.name}" for path in PROJECT.glob("docs/adapters/*.md"))
    return [page for page in pages if examples(page)]
