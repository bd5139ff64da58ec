"""CTR, reading time and conversions by surface, from one pass over the events."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import count

import numpy as np
from more_itertools import chunked, consume
from msgspec import Struct, field

from newsstand.data.records import Event, ServedList
from newsstand.data.surfaces import SEND_PREFIX, parse_surface
from newsstand.experiments.attribution import (
    HistoryLoader,
    Read,
    SessionWindows,
    credit_conversions,
)
from newsstand.experiments.lift import Metric
from newsstand.experiments.sessions import MAX_DWELL_SECONDS
from newsstand.numeric.arrays import BoolArray, FloatArray

MAX_REPORTED_SURFACES = 30
"""The surfaces with fewer users are merged into `OTHER_SURFACES`."""
MAX_REPORTED_ARTICLES = 50
NO_SURFACE, OTHER_SURFACES = "(none)", "(other)"
"""No surface's name starts with a parenthesis."""

_DISPLAYED, _CLICKS, _READS, _TIMED_READS, _SECONDS, _CONVERSIONS, _USERS = range(7)
"""The column indices of a sample, which has a row for each user of any surface."""
_HISTORY_BATCH_SIZE = 200

SURFACE_METRICS = {
    "ctr": Metric("CTR", "clicks over articles displayed", _CLICKS, _DISPLAYED, "{:.2%}"),
    "reading_time": Metric("Reading time", "seconds per read", _SECONDS, _TIMED_READS, "{:,.0f} s"),
    "conversions": Metric("Conversions", "credited, per reader", _CONVERSIONS, _USERS, "{:.4f}"),
}


class SurfaceCounts(Struct, frozen=True):
    """The totals of one surface."""

    user_count: int = field(name="readers")
    displayed: int
    clicks: int
    ctr: float | None
    reads: int
    reading_time: float | None
    """The mean seconds of the reads that have a dwell time."""
    conversions: float
    """The sum of the credits."""

    @staticmethod
    def from_sample(sample: FloatArray) -> "SurfaceCounts":
        """Return the totals of `sample`, which has a row per user."""
        displayed, clicks, reads, timed_reads, seconds, conversions, _ = sample.sum(0).tolist()
        return SurfaceCounts(
            int(np.count_nonzero(sample[:, :_USERS].any(axis=1))),
            int(displayed),
            int(clicks),
            clicks / displayed if displayed else None,
            int(reads),
            seconds / timed_reads if timed_reads else None,
            conversions,
        )


class SurfaceReport(Struct, frozen=True):
    """The whole site's results by surface, and the articles with the most conversion credit."""

    since: float
    until: float
    surfaces: dict[str, SurfaceCounts]
    """The surface with the most readers first."""
    all_surfaces: SurfaceCounts
    article_conversions: dict[str, float]
    """The sum of the credits by article id, the largest first."""


class _ListActivity:
    __slots__ = ("clicked_ids", "displayed_ids", "request_id", "user_id")

    def __init__(self, user_id: str, request_id: str, _time: float) -> None:
        self.user_id, self.request_id = user_id, request_id
        self.displayed_ids: set[str] = set()
        self.clicked_ids: set[str] = set()


class SurfaceCounter:
    """Sums by user and surface. Call the methods that add data in the order of their definition."""

    def __init__(self) -> None:
        self.user_ids: dict[str, int] = defaultdict(count().__next__)
        """Each user's row in a sample."""
        self.article_conversions = defaultdict[str, float](float)
        self._surface_indices = defaultdict[str, int](count().__next__)
        # Flat rows of (user, surface, *values), far smaller than a dictionary by user and surface.
        self._list_rows, self._read_rows, self._credit_rows = array("I"), array("d"), array("d")
        self._lists = SessionWindows(_ListActivity, self._count_list)
        self._reads = SessionWindows(Read, self._count_read)
        self._converted_user_ids: dict[str, None] = {}

    def add_sends(self, sends: Iterable[ServedList]) -> None:
        """Count the articles of the time-ordered `sends` as displayed."""
        for send in sends:
            activity = self._lists.get_or_open((send.user_id, send.request_id), send.time)
            activity.displayed_ids.update(send.article_ids)
        self._lists.close_before()

    def count_and_yield(self, events: Iterable[Event]) -> Iterator[Event]:
        """Count the time-ordered `events`, and yield each. Consume the result in full."""
        get_list, get_read = self._lists.get_or_open, self._reads.get_or_open
        for event in events:
            user_id, request_id, time = event.user_id, event.request_id, event.time
            if event.type == "impression":
                if not request_id.startswith(SEND_PREFIX):
                    # With no request_id it is a list of its own, whose id names no surface.
                    activity = get_list((user_id, request_id or f"{hash(event.id)}"), time)
                    activity.displayed_ids.update(event.article_ids)
            elif event.type == "conversion":
                self._converted_user_ids[user_id] = None
            elif event.is_read and not event.backfill:
                get_read((user_id, event.article_ids[0]), time).add_event(event)
                if event.type == "click":
                    get_list((user_id, request_id), time).clicked_ids.add(event.article_ids[0])
            yield event
        self._lists.close_before()
        self._reads.close_before()

    def add_conversion_credits(
        self, load_histories: HistoryLoader, since: float, until: float
    ) -> None:
        """Credit the counted conversions. Only the converted users' histories are loaded."""
        for user_ids in chunked(self._converted_user_ids, _HISTORY_BATCH_SIZE):
            for user_id, events in load_histories(user_ids).items():
                by_surface = defaultdict[int, float](float)
                for credit in credit_conversions(events, since, until):
                    by_surface[self._surface_indices[credit.surface]] += credit.fraction
                    if credit.article_id:
                        self.article_conversions[credit.article_id] += credit.fraction
                for surface, conversions in by_surface.items():
                    self._credit_rows.extend((self.user_ids[user_id], surface, conversions))

    def build_sample(self, surface_mask: BoolArray | None = None) -> FloatArray:
        """Return the sample of the surfaces in `surface_mask`, or of all."""
        sample = np.zeros((len(self.user_ids), _USERS + 1))
        sample[:, _USERS] = 1
        for columns, table in self._get_tables():
            rows = table if surface_mask is None else table[surface_mask[table[:, 1].astype(int)]]
            for column, values in zip(columns, rows.T[2:], strict=True):
                sample[:, column] = np.bincount(rows[:, 0].astype(int), values, len(sample))
        return sample

    def iter_samples(self) -> Iterator[tuple[str, FloatArray]]:
        """Yield each reported surface with its sample, the one with the most users first."""
        pairs = [table[:, :2].astype(np.int64) @ (1, 1 << 32) for _, table in self._get_tables()]
        user_counts = np.bincount(np.unique(np.concatenate(pairs)) >> 32)
        names = [name or NO_SURFACE for name in self._surface_indices]
        indices = np.arange(len(names))
        reported = np.argsort(-user_counts, kind="stable")[:MAX_REPORTED_SURFACES]
        for index in reported:
            yield names[index], self.build_sample(indices == index)
        if len(names) > len(reported):
            yield OTHER_SURFACES, self.build_sample(~np.isin(indices, reported))

    def _get_tables(self) -> Iterator[tuple[tuple[int, ...], FloatArray]]:
        """Yield each table with the sample columns of its values."""
        for columns, rows in (
            ((_DISPLAYED, _CLICKS), self._list_rows),
            ((_READS, _TIMED_READS, _SECONDS), self._read_rows),
            ((_CONVERSIONS,), self._credit_rows),
        ):
            yield columns, np.asarray(rows).reshape(-1, 2 + len(columns))

    def _count_list(self, activity: _ListActivity) -> None:
        user = self.user_ids[activity.user_id]
        surface = self._surface_indices[parse_surface(activity.request_id)]
        self._list_rows.extend(
            (user, surface, len(activity.displayed_ids), len(activity.clicked_ids))
        )

    def _count_read(self, read: Read) -> None:
        user, surface = self.user_ids[read.user_id], self._surface_indices[read.surface]
        seconds = min(read.dwell_seconds or 0, MAX_DWELL_SECONDS)
        self._read_rows.extend((user, surface, 1, read.dwell_seconds is not None, seconds))


def compute_surface_report(
    events: Iterable[Event],
    sends: Iterable[ServedList],
    load_histories: HistoryLoader,
    since: float,
    until: float,
) -> SurfaceReport:
    """Return the report of the time-ordered `events` and `sends` from `since` to `until`."""
    counter = SurfaceCounter()
    counter.add_sends(sends)
    consume(counter.count_and_yield(events))
    counter.add_conversion_credits(load_histories, since, until)
    return SurfaceReport(
        since,
        until,
        {name: SurfaceCounts.from_sample(sample) for name, sample in counter.iter_samples()},
        SurfaceCounts.from_sample(counter.build_sample()),
        dict(Counter(counter.article_conversions).most_common(MAX_REPORTED_ARTICLES)),
    )
