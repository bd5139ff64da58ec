"""Importers for files and datasets. Every import is idempotent and safe to interrupt."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from indexer.ingestion.batch_writer import (
    ImportReport,
    get_current_time,
    write_articles,
    write_events,
)
from indexer.ingestion.time_shift import (
    add_offset,
    get_latest_publication_time,
    get_offset_for_articles,
    get_offset_for_events,
)
from indexer.store import Store
from newsstand.data.records import Event
from newsstand.formats.datasets.loader import DatasetLoader
from newsstand.formats.preflight import check_files
from newsstand.formats.record_files import RecordFile
from newsstand.formats.row_errors import ignore_row_error
from newsstand.formats.row_parsers import NO_TIME, ArticleRow, EventRow
from newsstand.timestamps import DAY, MILLISECOND


def import_articles(
    store: Store, files: Sequence[RecordFile], report: ImportReport, *, shift_to_now: bool = False
) -> None:
    """Import the articles in `files`, counting them in `report`."""
    check_files(files, ArticleRow)
    if shift_to_now:
        all_articles = (
            article for file in files for article in file.read_articles(ignore_row_error)
        )
        report.time_offset = get_offset_for_articles(
            store, get_latest_publication_time(all_articles)
        )
    for file in files:
        write_articles(store, file.read_articles(report.record_row_error), report)
        report.warnings += file.warnings
        report.filtered_count += file.filtered_count
        report.skipped_counts += file.skipped_counts


def import_events(
    store: Store, files: Sequence[RecordFile], report: ImportReport, *, shift_to_now: bool = False
) -> None:
    """Import the events in `files` as one log, counting them in `report`."""
    check_files(files, EventRow)
    log = _EventLog(store, files, report)
    if shift_to_now and log.time_range.last > NO_TIME:
        allow_future = any(file.options.allow_future for file in files)
        report.time_offset = get_offset_for_events(store, log.time_range.last, allow_future)
    for file in files:
        write_events(store, file.read_events(report.record_row_error), report, log.impute_time)
        report.warnings += file.warnings
        report.filtered_count += file.filtered_count


def import_dataset(
    store: Store, loader: DatasetLoader, report: ImportReport, *, shift_to_now: bool = False
) -> None:
    """Import a public dataset. Articles that no event references are stored as expired."""
    if shift_to_now:
        report.time_offset = get_offset_for_events(store, loader.time_range[1])
    referenced_ids: set[str] = set()

    def iter_events() -> Iterator[Event]:
        for split in loader.splits:
            for event in loader.read_events(split):
                referenced_ids.update(event.article_ids)
                yield event

    # Read the articles first, so that a directory without articles stores no events.
    unreferenced_ids = {
        article.id for article in type(loader)(loader.directory, ignore_row_error).read_articles()
    }
    write_events(store, iter_events(), report, expected_ids=unreferenced_ids)
    unreferenced_ids -= referenced_ids
    # A split imported earlier may reference some of them.
    unreferenced_ids -= {
        id
        for id, stored_article in store.articles.get_many(unreferenced_ids).items()
        if stored_article.expires_at is None
    }
    articles = (
        loader.mark_expired(article) if article.id in unreferenced_ids else article
        for article in loader.read_articles()
    )
    write_articles(store, articles, report)


class _TimeRange(NamedTuple):
    first: float
    last: float
    untimed_count: int


class _EventLog:
    """The event files of one command. An extra pass runs only to shift or impute times."""

    def __init__(self, store: Store, files: Sequence[RecordFile], report: ImportReport) -> None:
        self._store = store
        self._files = files
        self._report = report
        self._start_time = get_current_time()

    @cached_property
    def time_range(self) -> _TimeRange:
        first, last, untimed_count = math.inf, NO_TIME, 0
        for file in self._files:
            for event in file.read_events(ignore_row_error):
                if event.time == NO_TIME:
                    untimed_count += 1
                elif event.time <= self._start_time + DAY:
                    first, last = min(first, event.time), max(last, event.time)
        return _TimeRange(first, last, untimed_count)

    def impute_time(self, event: Event) -> float:
        """Return a time for an untimed event, at millisecond intervals in file order.

        The sequence ends at the start of the import or, for backfill events, before all timed
        events.
        """
        end_time = self._backfill_end_time if event.backfill else self._start_time
        return round(
            end_time
            - (self.time_range.untimed_count - self._report.untimed_count - 1) * MILLISECOND,
            3,
        )

    @cached_property
    def _backfill_end_time(self) -> float:
        offset = self._report.time_offset
        first = add_offset(self.time_range.first, offset.seconds if offset else 0)
        stored_range = self._store.events.get_time_range() or (math.inf,)
        return min(first, stored_range[0], self._start_time) - 1
