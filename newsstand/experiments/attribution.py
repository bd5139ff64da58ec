"""The surface of each read, and linear attribution of conversions to the preceding reads."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from newsstand.data.impressions import SAME_READ_SECONDS
from newsstand.data.records import Event
from newsstand.data.surfaces import parse_surface
from newsstand.timestamps import DAY

T = TypeVar("T")

HistoryLoader = Callable[[Collection[str]], Mapping[str, Sequence[Event]]]
"""Returns all events of each of the given users, sorted by time."""

ATTRIBUTION_WINDOW_SECONDS = 7 * DAY
MAX_CREDITED_READS = 100


@dataclass(slots=True)
class Read:
    """A user's views and clicks of one article, with no gap over `SAME_READ_SECONDS`."""

    user_id: str
    article_id: str
    time: float
    surface: str = ""
    """That of the first event that has one."""
    dwell_seconds: float | None = None

    def add_event(self, event: Event) -> None:
        """Take the surface and the dwell time from a view or click of this read."""
        if event.request_id and not self.surface:
            self.surface = parse_surface(event.request_id)
        if event.dwell_seconds is not None:
            self.dwell_seconds = max(self.dwell_seconds or 0.0, event.dwell_seconds)


class Credit(NamedTuple):
    """A fraction of one conversion. `surface` and `article_id` may be empty."""

    surface: str
    article_id: str
    fraction: float


class SessionWindows(Generic[T]):
    """Values by key, each of which closes after `SAME_READ_SECONDS` with no use.

    `create` receives the key and the time. `on_close` is called once per value, in any order.
    """

    def __init__(
        self, create: Callable[[str, str, float], T], on_close: Callable[[T], None]
    ) -> None:
        self._create, self._on_close = create, on_close
        self._entries: dict[tuple[str, str], tuple[float, T]] = {}
        self._next_sweep_time = -math.inf

    def get_or_open(self, key: tuple[str, str], time: float) -> T:
        """Return the open value of `key`, or else a new one. `time` must not decrease."""
        if time > self._next_sweep_time:
            self.close_before(time - SAME_READ_SECONDS)
            self._next_sweep_time = time + SAME_READ_SECONDS
        entry = self._entries.get(key)
        if entry and time - entry[0] <= SAME_READ_SECONDS:
            value = entry[1]
        else:
            if entry:
                self._on_close(entry[1])
            value = self._create(*key, time)
        self._entries[key] = time, value
        return value

    def close_before(self, time: float = math.inf) -> None:
        """Close the values that were last used before `time`; by default, all."""
        entries, self._entries, self._next_sweep_time = self._entries, {}, -math.inf
        for key, entry in entries.items():
            if entry[0] < time:
                self._on_close(entry[1])
            else:
                self._entries[key] = entry


def credit_conversions(events: Sequence[Event], since: float, until: float) -> Iterator[Credit]:
    """Yield the credits of one user's conversions from `since` to `until`. `events` are sorted.

    A conversion is split equally among the last `MAX_CREDITED_READS` reads that started within
    `ATTRIBUTION_WINDOW_SECONDS` before it. With none, it goes to its own surface and article.
    """
    reads: list[Read] = []
    open_reads = SessionWindows(Read, reads.append)
    for event in events:
        if event.is_read and not event.backfill:
            open_reads.get_or_open((event.user_id, event.article_ids[0]), event.time).add_event(
                event
            )
    open_reads.close_before()
    reads.sort(key=attrgetter("time"))
    read_times = [read.time for read in reads]

    for event in events:
        if event.type == "conversion" and since <= event.time < until:
            start = bisect_left(read_times, event.time - ATTRIBUTION_WINDOW_SECONDS)
            end = bisect_right(read_times, event.time)  # Events of one request may share a time.
            credited_reads = reads[max(start, end - MAX_CREDITED_READS) : end]
            for read in credited_reads:
                yield Credit(read.surface, read.article_id, 1 / len(credited_reads))
            if not credited_reads:
                yield Credit(parse_surface(event.request_id), "".join(event.article_ids), 1.0)
