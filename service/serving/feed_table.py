"""Prints a feed as a table in the terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from indexer.store import Store
from service.serving.responses import SKIP_LABELS, FeedResponse

_MAX_PRINTED_DUPLICATES = 5


def print_feed(user_id: str, response: FeedResponse, store: Store) -> None:
    """Print the articles of `response` with their first reasons, then the skipped duplicates."""
    console = Console(highlight=False)
    table = Table(
        "#",
        "Headline",
        "Section",
        "Why",
        title=_to_plain_text(f"{user_id}: {response.strategy} feed"),
        title_justify="left",
        box=None,
    )
    for position, item in enumerate(response.articles, 1):
        table.add_row(
            str(position),
            _to_plain_text(item.title),
            _to_plain_text(item.category),
            _to_plain_text((item.reasons or [""])[0]),
        )
    console.print(table)
    if not response.items:
        console.print("No article is live. To try an old log, import it with --shift-to-now.")
    duplicates = sorted(response.skipped or [], key=lambda skipped: skipped.reason != "duplicate")
    printed_duplicates = duplicates[:_MAX_PRINTED_DUPLICATES]
    articles = store.articles.get_many(
        {id for duplicate in printed_duplicates for id in (duplicate.id, duplicate.duplicate_of)}
    )
    if duplicates:
        console.print(f"Skipped {len(duplicates)} articles:", style="bold")
    for duplicate in printed_duplicates:
        console.print(_to_plain_text(f"  {articles[duplicate.id].title}"))
        console.print(
            _to_plain_text(
                f"    {SKIP_LABELS[duplicate.reason]}: {articles[duplicate.duplicate_of].title}"
            ),
            style="dim",
        )
    console.print()


def _to_plain_text(text: str) -> Text:
    """Return the printable characters as `Text`, so that brackets are not parsed as markup."""
    return Text("".join(character if character.isprintable() else " " for character in text))
