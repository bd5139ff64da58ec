"""Hourly traffic counts, with the same sessionization as experiment reports."""

from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from newsstand.data.records import Event
from newsstand.experiments.sessions import sessionize
from newsstand.timestamps import HOUR


class ActivityCounts(Struct):
    """The numbers of sessions, clicks and displayed articles in a period."""

    sessions: int = field(name="visits", default=0)
    clicks: int = 0
    displayed: int = 0

    @property
    def ctr(self) -> float | None:
        """The click-through rate, or None if nothing was displayed."""
        return self.clicks / self.displayed if self.displayed else None


class TrafficSummary(Struct):
    """Activity by hour from `since`, and its totals."""

    since: float
    hours: list[ActivityCounts]
    """A session is counted in the hour of its start."""
    total: ActivityCounts
    user_count: int = field(name="readers", default=0)
    """Users with an event of any type."""
    event_count: int = field(name="events", default=0)


def count_traffic(events: Iterable[Event], since: float, hour_count: int) -> TrafficSummary:
    """Return the summary of time-ordered `events`, all within `hour_count` hours from `since`."""
    traffic = TrafficSummary(since, [ActivityCounts() for _ in range(hour_count)], ActivityCounts())
    user_ids: set[str] = set()

    def iter_counted_events() -> Iterator[Event]:
        for event in events:
            user_ids.add(event.user_id)
            traffic.event_count += 1
            yield event

    for session in sessionize(iter_counted_events()):
        displayed_count = session.displayed_count
        for activity in traffic.total, traffic.hours[int((session.start - since) // HOUR)]:
            activity.sessions += 1
            activity.clicks += len(session.click_times)
            activity.displayed += displayed_count
    traffic.user_count = len(user_ids)
    return traffic
