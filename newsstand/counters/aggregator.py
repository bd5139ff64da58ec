"""The write side of the counters: aggregates events into a `CounterTable`."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise, repeat

import numpy as np
from more_itertools import chunked, constrained_batches
from msgspec import Struct

from newsstand.counters.covisitation import CovisitationCounter
from newsstand.counters.impression_buffer import ImpressionRingBuffer
from newsstand.counters.impression_samples import IMPRESSION_SAMPLE_DTYPE
from newsstand.counters.last_interactions import (
    INTERACTION_DTYPE,
    LastInteractionTable,
    compute_interaction_keys,
)
from newsstand.counters.partial_counters import (
    PARTIAL_DTYPE,
    derive_counters,
    get_sample_limit,
    update_counts,
)
from newsstand.counters.table import (
    CLICKS,
    COUNTER_WINDOW_SECONDS,
    IMPRESSIONS,
    READS,
    CounterTable,
    PackedCounters,
)
from newsstand.counters.unknown_articles import ArticleLookup, UnknownArticleLimiter
from newsstand.counters.user_trust import EventScan, UserTrustTable
from newsstand.data.partitions import compute_user_hash
from newsstand.data.records import Event, hash_article_id
from newsstand.numeric.arrays import BoolArray, IntArray, StructuredArray, ensure_capacity

_IDS_PER_BATCH = 50_000
_ARTICLE_BATCH_SIZE = 2000
_COUNTER_TYPES_BY_EVENT_TYPE = {
    "impression": [IMPRESSIONS],
    "view": [READS],
    "click": [READS, CLICKS],
    "dislike": [],
    "conversion": [],
}
_REJECTED_ID = ""  # No article has an empty id.


class AggregatorState(Struct, frozen=True):
    """What an aggregator needs to resume. It contains user hashes, but no user ids."""

    layout: str
    """The dtypes of the packed arrays, which may differ between versions."""
    article_ids: list[str]
    partials: bytes
    unknown_articles: tuple[list[str], bytes]
    visits: bytes
    visit_totals: bytes
    last_interactions: bytes
    recent_reads: bytes
    covisited_pairs: bytes
    impressions: tuple[bytes, bytes]


class CounterAggregator(CounterTable):
    """Counts each user once per article and counter type, at their latest interaction.

    Repeated events therefore inflate no counter, and events may be duplicated or out of order.
    Users with little trust are discounted, unless the article has a surge of them. By default,
    `find_stored_ids` treats every id as a stored article. An aggregator of one partition of the
    users needs `scan_events`.
    """

    def __init__(
        self, find_stored_ids: ArticleLookup = dict.fromkeys, scan_events: EventScan | None = None
    ) -> None:
        super().__init__()
        self.article_ids: list[str] = []
        """Indexed by row."""
        self.unknown_articles = UnknownArticleLimiter(find_stored_ids)
        self._article_keys: IntArray = np.zeros(0, np.int64)
        self._is_changed: BoolArray = np.zeros(0, bool)
        self._partials: StructuredArray = np.zeros(0, PARTIAL_DTYPE)
        self._user_trusts = UserTrustTable(scan_events)
        self._last_interactions = LastInteractionTable()
        self._covisitation = CovisitationCounter()
        self._impressions = ImpressionRingBuffer()

    def get_or_add_row(self, article_id: str) -> int:
        """Return the article's row index, appending a zeroed row if it has none."""
        row = super().get_or_add_row(article_id)
        if row == len(self.article_ids):
            self.article_ids.append(article_id)
            self._article_keys = ensure_capacity(self._article_keys, row + 1)
            self._is_changed = ensure_capacity(self._is_changed, row + 1)
            self._partials = ensure_capacity(self._partials, row + 1)
            self._article_keys[row] = hash_article_id(article_id)
        return row

    def add_events(self, events: Iterable[Event]) -> None:
        """Update the counters with `events`. Backfill, dislikes and conversions only add trust."""
        for batch in constrained_batches(
            events, _IDS_PER_BATCH, get_len=lambda event: len(event.article_ids), strict=False
        ):
            user_hashes = np.array([compute_user_hash(event.user_id) for event in batch], np.uint64)
            times = np.array([event.time for event in batch], float)
            trusts = self._user_trusts.record_visits(user_hashes, times)
            if updates := [
                (index, event.article_ids, counter_type)
                for index, event in enumerate(batch)
                if not event.backfill
                for counter_type in _COUNTER_TYPES_BY_EVENT_TYPE[event.type]
            ]:
                indices, id_lists, counter_types = zip(*updates, strict=True)
                lengths = np.array(list(map(len, id_lists)))
                event_indices = np.repeat(indices, lengths)
                interactions = np.empty(len(event_indices), INTERACTION_DTYPE)
                interactions["list_length"] = lengths.repeat(lengths)
                interactions["time"] = times[event_indices]
                interactions["trust"] = trusts[event_indices]
                self._add_interactions(
                    interactions,
                    user_hashes[event_indices],
                    self._get_rows(list(chain.from_iterable(id_lists))),
                    np.repeat(counter_types, lengths),
                )

    def remove_user(self, user_hash: int, until: float) -> None:
        """Delete all state of a user's events with `time <= until`, and subtract their counts.

        Co-visitation counts remain, and so do the counts of evicted interactions.
        """
        article_count, user_hashes = len(self.article_ids), np.array([user_hash], np.uint64)
        for counter_type in IMPRESSIONS, CLICKS, READS:
            rows, removed = self._last_interactions.remove(
                compute_interaction_keys(
                    user_hashes, self._article_keys[:article_count], counter_type
                ),
                until,
            )
            absent = removed.copy()
            absent["time"] = -np.inf
            update_counts(self._partials, rows, np.full(len(rows), counter_type), absent, removed)
            self._refresh_rows(rows)
        self._user_trusts.remove_user(user_hash, until)
        self._covisitation.remove_user(user_hash, until)
        self._impressions.remove_user(user_hash, until)

    def mark_changed(self, article_ids: Iterable[str]) -> None:
        """Have `iter_changed_rows` yield these articles, with zero counts if they have none."""
        self._refresh_rows(np.array([self.get_or_add_row(id) for id in article_ids], np.int64))

    def mark_unchanged(self) -> None:
        """Have `iter_changed_rows` yield only the rows that change from now on."""
        self._is_changed[:] = False

    def iter_changed_rows(self, partition_count: int = 1) -> Iterator[PackedCounters]:
        """Yield the changed rows in batches. A batch is marked clean when the next is requested.

        With several partitions, the rows are the input of `sum_partials`.
        """
        table = self.array if partition_count == 1 else self._partials
        sample_limit = get_sample_limit(partition_count)
        self._is_changed[self._rows.get(_REJECTED_ID, [])] = False
        for rows in chunked(np.flatnonzero(self._is_changed).tolist(), _ARTICLE_BATCH_SIZE):
            samples, counts = self.get_impression_samples(np.array(rows))
            bounds = pairwise([0, *counts.cumsum().tolist()])
            yield {
                self.article_ids[row]: table[row].tobytes()
                + samples[max(start, end - sample_limit) : end].tobytes()
                for row, (start, end) in zip(rows, bounds, strict=True)
            }
            self._is_changed[rows] = False

    def get_layout(self) -> str:
        """Return the `layout` of the states that it writes and can load."""
        covisitation, trusts = self._covisitation, self._user_trusts
        tables = trusts, self._last_interactions, covisitation.recent_reads, covisitation.pairs
        arrays = self._partials, trusts.periods, *(table.slots for table in tables)
        return repr([IMPRESSION_SAMPLE_DTYPE.descr, *(array.dtype.descr for array in arrays)])

    def get_state(self, now: float) -> AggregatorState:
        """Return the state without what has expired at `now`, such as inactive articles."""
        is_retained = self._partials["as_of"] > max(now - COUNTER_WINDOW_SECONDS, 0)
        rows = np.flatnonzero(is_retained)
        article_ids = [self.article_ids[row] for row in rows]
        return AggregatorState(
            self.get_layout(),
            article_ids,
            self._partials.take(rows).tobytes(),
            self.unknown_articles.pack(set(article_ids)),
            self._user_trusts.get_user_records(now).tobytes(),
            self._user_trusts.periods.tobytes(),
            self._last_interactions.get_records(now).tobytes(),
            self._covisitation.get_recent_reads(now, is_retained).tobytes(),
            self._covisitation.pairs.get_records(now).tobytes(),
            self._impressions.pack(rows),
        )

    def load_state(self, state: AggregatorState) -> None:
        """Initialize a new aggregator from the result of `get_state`. No row is marked changed."""
        rows = np.array([self.get_or_add_row(id) for id in state.article_ids], np.int64)
        self._partials[rows] = np.frombuffer(state.partials, PARTIAL_DTYPE)
        derive_counters(self.array, self._partials, rows)
        self.unknown_articles.load(*state.unknown_articles)
        periods = self._user_trusts.periods
        periods[:] = np.frombuffer(state.visit_totals, periods.dtype)
        for table, records in (
            (self._user_trusts, state.visits),
            (self._last_interactions, state.last_interactions),
            (self._covisitation.recent_reads, state.recent_reads),
            (self._covisitation.pairs, state.covisited_pairs),
        ):
            table.load(np.frombuffer(bytearray(records), table.slots.dtype))
        self._impressions.load(*state.impressions)

    def get_impression_samples(self, rows: IntArray) -> tuple[StructuredArray, IntArray]:
        samples, user_hashes, counts = self._impressions.get_samples(rows)
        keys = compute_interaction_keys(
            user_hashes, self._article_keys[rows].repeat(counts), CLICKS
        )
        samples["clicked"] = samples["time"] <= self._last_interactions.get_last_times(keys)
        return samples, counts

    def _get_rows(self, article_ids: list[str]) -> IntArray:
        """Return each id's row. The ids that `unknown_articles` rejects share one hidden row."""
        rows = np.fromiter(map(self._rows.get, article_ids, repeat(-1)), np.int64, len(article_ids))
        if new_indices := (rows < 0).nonzero()[0].tolist():
            new_ids = [article_ids[index] for index in new_indices]
            for id in self.unknown_articles.admit_ids(dict.fromkeys(new_ids)):
                self.get_or_add_row(id)
            rows[new_indices] = [
                self.get_or_add_row(id if id in self else _REJECTED_ID) for id in new_ids
            ]
        return rows

    def _add_interactions(
        self,
        interactions: StructuredArray,
        user_hashes: IntArray,
        rows: IntArray,
        counter_types: IntArray,
    ) -> None:
        """Count `interactions`, whose keys are set here. All arguments have the same length."""
        keys = self._article_keys[rows]
        interactions["key"] = compute_interaction_keys(user_hashes, keys, counter_types)
        replaced = self._last_interactions.upsert(interactions)
        update_counts(self._partials, rows, counter_types, interactions, replaced)
        self._refresh_rows(rows)
        impression_indices = np.flatnonzero(counter_types == IMPRESSIONS)
        self._impressions.add(
            user_hashes[impression_indices],
            rows[impression_indices],
            keys[impression_indices],
            interactions.take(impression_indices),
            replaced.take(impression_indices),
        )
        is_admitted = rows != self._rows.get(_REJECTED_ID, -1)
        reads = np.flatnonzero((counter_types == READS) & np.isinf(replaced["time"]) & is_admitted)
        if len(reads):
            earlier_rows = self._covisitation.record_reads(
                self._partials,
                self._article_keys,
                user_hashes[reads],
                rows[reads],
                interactions.take(reads),
            )
            self._refresh_rows(earlier_rows)

    def _refresh_rows(self, rows: IntArray) -> None:
        derive_counters(self.array, self._partials, rows)
        self._is_changed[rows] = True
