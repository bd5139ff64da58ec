"""The last step of every import: writing records to the store in batches, and counting them."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from more_itertools import constrained_batches
from msgspec import structs

from indexer.ingestion.event_id_conflicts import reassign_conflicting_ids
from indexer.ingestion.time_shift import TimeOffset, add_offset, shift_articles
from indexer.repositories.event_matching import EventMatcher
from indexer.repositories.identities import get_identities
from indexer.store import Store
from newsstand.data.records import Article, Event
from newsstand.numeric.gc_control import disable_gc

# Large enough to amortize a durable write, small enough not to starve concurrent writers.
_ARTICLE_BATCH_SIZE = 500
_EVENT_BATCH_SIZE = 10_000
_MAX_BATCH_CHARACTERS = 8_000_000
_MAX_BATCH_ARTICLE_IDS = 100_000


@dataclass
class ImportCounts:
    """The numbers of valid records of one type."""

    new_count: int = 0
    """For articles, this includes changed ones."""
    existing_count: int = 0

    @property
    def accepted_count(self) -> int:
        """The number of valid records, new or existing."""
        return self.new_count + self.existing_count


@dataclass
class ImportReport:
    """The running counts of an import. Subclasses override the hooks to display progress."""

    articles: ImportCounts = field(default_factory=ImportCounts)
    events: ImportCounts = field(default_factory=ImportCounts)
    rejected_count: int = 0
    filtered_count: int = 0
    """The number of rows that `--where` excluded."""
    erased_count: int = 0
    """The number of events dropped because their user was erased."""
    unmatched_count: int = 0
    """The number of accepted events that match no article."""
    reassigned_count: int = 0
    """The number of events stored under a new id, because their `event_id` was in use."""
    untimed_count: int = 0
    future_count: int = 0
    """The number of future events whose time was clamped to the import time."""
    skipped_counts: Counter[str] = field(default_factory=Counter)
    """The WordPress items that are not public posts, by reason."""
    withdrawn_count: int = 0
    restored_count: int = 0
    time_offset: TimeOffset | None = None
    warnings: list[str] = field(default_factory=list)

    def record_row_error(self, location: str, message: str) -> None:
        """Count a rejected row. This method is a `RowErrorHandler`."""
        self.rejected_count += 1

    def record_warning(self, location: str, message: str) -> None:
        """Add to `warnings` a problem that rejects no row. This method is a `RowErrorHandler`."""
        self.warnings.append(f"{location}: {message}")

    def on_batch_written(self) -> None:
        """Do nothing by default. Called after each batch is written."""


def write_articles(store: Store, articles: Iterable[Article], report: ImportReport) -> None:
    """Store `articles`, shifted by `report.time_offset` if set, and count them in `report`."""
    has_events = store.events.get_time_range() is not None
    urls_by_id: dict[str, str] = {}
    for batch in constrained_batches(
        articles,
        _MAX_BATCH_CHARACTERS,
        _ARTICLE_BATCH_SIZE,
        lambda article: len(article.summary) + len(article.body),
        strict=False,
    ):
        now = get_current_time()
        shifted_articles = (
            shift_articles(store, batch, report.time_offset) if report.time_offset else batch
        )
        new_count = store.articles.put_many(
            [
                structs.replace(article, received_at=min(article.received_at or now, now))
                for article in shifted_articles
            ]
        )
        report.articles.new_count += new_count
        report.articles.existing_count += len(batch) - new_count
        report.on_batch_written()
        if has_events and new_count:
            urls_by_id |= {article.id: article.url for article in batch}
    EventMatcher(store).match_earlier_events(urls_by_id, is_live=False)


def write_events(
    store: Store,
    events: Iterable[Event],
    report: ImportReport,
    impute_time: Callable[[Event], float] | None = None,
    expected_ids: Iterable[str] = (),
) -> None:
    """Store `events`, whose times are unclamped, and count them in `report`.

    `impute_time` supplies the time of an event that has none. `expected_ids` are those of the
    articles that the import stores afterwards.
    """
    offset, matcher = report.time_offset, EventMatcher(store, expected_ids)
    for batch in constrained_batches(
        events,
        _MAX_BATCH_ARTICLE_IDS,
        _EVENT_BATCH_SIZE,
        lambda event: len(event.article_ids),
        strict=False,
    ):
        now = get_current_time()
        timed_events, imputed_events = [], []
        for event in batch:
            if not offset and 0 <= event.time <= now:
                timed_events.append(
                    structs.replace(event, received_at=min(event.received_at or now, now))
                )
                continue
            if event.time < 0 and impute_time:
                timestamp = impute_time(event)
                report.untimed_count += 1
            else:
                timestamp = add_offset(event.time, offset.seconds) if offset else event.time
                report.future_count += timestamp > now
            imputed_events.append(structs.replace(event, time=min(timestamp, now), received_at=now))

        # An imputed, shifted or clamped time cannot prove that an event follows its user's erasure.
        erasure_times = _get_erasure_times(store, imputed_events)
        events_to_write = timed_events + [
            event for event in imputed_events if event.user_id not in erasure_times
        ]
        with disable_gc():
            resolved_events = matcher.resolve_urls(events_to_write)
            new_count = matcher.ingest_resolved(resolved_events)
        if new_count < len(events_to_write):
            reassigned_events = reassign_conflicting_ids(store, events_to_write, resolved_events)
            reassigned_count = matcher.ingest_resolved(reassigned_events)
            report.reassigned_count += reassigned_count
            new_count += reassigned_count
        report.unmatched_count += matcher.count_unmatched(resolved_events)
        erasure_times = (
            _get_erasure_times(store, timed_events) if new_count < len(events_to_write) else {}
        )
        erased_count = len(batch) - len(events_to_write)
        erased_count += (
            sum(event.time <= erasure_times.get(event.user_id, -1) for event in timed_events)
            if erasure_times
            else 0
        )
        report.erased_count += erased_count
        report.events.new_count += new_count
        report.events.existing_count += len(batch) - new_count - erased_count
        report.on_batch_written()


def get_current_time() -> float:
    """Return epoch seconds truncated to milliseconds, the precision of an export."""
    return math.floor(time.time() * 1000) / 1000


def _get_erasure_times(store: Store, events: list[Event]) -> dict[str, float]:
    identities = get_identities(store, {event.user_id for event in events}) if events else {}
    return {
        user_id: identity.erased_at
        for user_id, identity in identities.items()
        if identity.erased_at
    }
