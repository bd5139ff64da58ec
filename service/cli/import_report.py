"""Terminal output of an import: progress and rejected rows on standard error, then counts."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import msgspec
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from indexer.factory import open_store, open_store_if_exists
from indexer.ingestion.batch_writer import ImportReport
from indexer.ingestion.dry_run import DryRun
from indexer.store import Store
from newsstand.data.schemas import serialize_article, serialize_event
from newsstand.timestamps import DAY
from service.cli.options import load_configured_settings

_LOG_INTERVAL_ROWS = 250_000


class TerminalReport(ImportReport):
    """An import report that prints progress and row errors as they occur."""

    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self._progress = progress
        self._task_id = progress.add_task("Reading", total=None)
        self._logged_row_count = 0

    def record_row_error(self, location: str, message: str) -> None:
        """Count a rejected row and print its location and message."""
        super().record_row_error(location, message)
        self._progress.console.out(f"{location}: {message}", highlight=False)

    def on_batch_written(self) -> None:
        """Update the progress bar or, without a terminal, periodically print the row count."""
        row_count = self.articles.accepted_count + self.events.accepted_count
        text = f"Accepted {row_count:,} rows"
        self._progress.update(self._task_id, description=text)
        if self._progress.disable and row_count >= self._logged_row_count + _LOG_INTERVAL_ROWS:
            self._progress.console.out(text, highlight=False)
            self._logged_row_count = row_count


@contextmanager
def run_import(*kinds: str, dry_run: bool) -> Iterator[tuple[Store, ImportReport]]:
    """Yield the store and a report, then print the counts for `kinds`.

    Exit with 1 if a row was rejected.
    """
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    report = TerminalReport(progress)
    try:
        with _open_import_store(dry_run) as store, progress:
            yield store, report
    except BaseException:
        if not dry_run and (report.articles.accepted_count or report.events.accepted_count):
            click.echo(f"Stopped early; repeating is safe. {_format_counts(report, kinds)}")
        raise
    for warning in _iter_warnings(report):
        click.echo(warning, err=True)
    if dry_run:
        click.echo(f"Dry run, nothing stored. {_format_counts(report, kinds, dry_run)}", err=True)
    else:
        click.echo(_format_counts(report, kinds))
    if report.rejected_count:
        raise click.exceptions.Exit(1)


@contextmanager
def _open_import_store(dry_run: bool) -> Iterator[Store]:
    """Yield the configured store or, for a dry run, a view of it that prints the first records."""
    settings = load_configured_settings()
    if not dry_run:
        yield open_store(settings)
        return
    with TemporaryDirectory() as empty_directory:
        preview = DryRun(open_store_if_exists(settings, Path(empty_directory)))
        yield preview.store
    for record in [
        *map(serialize_article, preview.articles),
        *map(serialize_event, preview.events),
    ]:
        click.echo(msgspec.json.encode(record))


def _format_counts(report: ImportReport, kinds: tuple[str, ...], dry_run: bool = False) -> str:
    counts_by_kind = {
        "articles": (report.articles, "new or changed"),
        "events": (report.events, "new"),
    }
    summary = "; ".join(
        f"{kind.capitalize()}: {counts.accepted_count:,} accepted"
        + (
            ""
            if dry_run
            else f" ({counts.new_count:,} {label}, {counts.existing_count:,} already there)"
        )
        for kind, (counts, label) in counts_by_kind.items()
        if kind in kinds
    )
    if report.filtered_count:
        summary += f"; {report.filtered_count:,} skipped by --where"
    return f"{summary}; {report.rejected_count:,} rejected"


def _iter_warnings(report: ImportReport) -> Iterator[str]:
    yield from report.warnings
    if skipped_counts := report.skipped_counts.most_common():
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in skipped_counts)
        yield f"WordPress items that are not public posts, left out: {reasons}"
    if report.withdrawn_count:
        yield f"Articles withdrawn, as their posts are no longer public: {report.withdrawn_count:,}"
    if report.restored_count:
        yield f"Articles restored, as their posts are public again: {report.restored_count:,}"
    if report.time_offset:
        yield f"Timestamps were shifted by {report.time_offset.seconds / DAY:+,.1f} days"
    if report.unmatched_count:
        share = report.unmatched_count / (report.events.accepted_count + report.erased_count)
        yield (
            f"Events that match no article: {report.unmatched_count:,} ({share:.0%}); "
            "import their articles, or check that article_id is an article's id or URL"
        )
    if report.reassigned_count:
        yield (
            "Events whose event_id conflicts with a different event's, stored under a new id: "
            f"{report.reassigned_count:,}"
        )
    if report.untimed_count:
        yield f"Events without a timestamp, stored in input order: {report.untimed_count:,}"
    if report.future_count:
        yield f"Future events, stored as of now (see --timezone): {report.future_count:,}"
    if report.erased_count:
        yield f"Events of erased users, left out: {report.erased_count:,}"
