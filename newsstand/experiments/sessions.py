"""Streaming sessionization of events. Only the open sessions are kept in memory."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from newsstand.data.impressions import SAME_READ_SECONDS, SESSION_GAP_SECONDS
from newsstand.data.records import Event
from newsstand.timestamps import MINUTE

MAX_DWELL_SECONDS = 30 * MINUTE
"""Dwell time up to this limit extends a session, and does not count as inactivity."""


@dataclass(slots=True)
class Session:
    """One user's impressions and clicks, with no gap longer than `SESSION_GAP_SECONDS`."""

    user_id: str
    start: float
    end: float
    impressions: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The displayed article ids, by list id."""
    click_times: dict[str, float] = field(default_factory=dict)
    """The time of the last click, by article id."""

    @property
    def displayed_count(self) -> int:
        """Distinct articles per list, summed, plus clicked articles that are in no impression."""
        lists = self.impressions.values()
        return sum(len(set(ids)) for ids in lists) + len(set(self.click_times).difference(*lists))

    def record_event(self, event: Event) -> None:
        """Add an impression, click or view, and extend `end` accordingly."""
        article_id = event.article_ids[0]
        if event.type == "impression":
            list_id = event.request_id or event.id
            previous_ids, ids = self.impressions.get(list_id), event.article_ids
            self.impressions[list_id] = tuple({*previous_ids, *ids}) if previous_ids else ids
            self.end = max(self.end, event.time)
            return
        if event.type == "click":
            self.click_times[article_id] = event.time
        clicked_at = self.click_times.get(article_id)
        if clicked_at is not None and event.time - clicked_at <= SAME_READ_SECONDS:
            self.end = max(self.end, clicked_at + min(event.dwell_seconds or 0, MAX_DWELL_SECONDS))


def sessionize(events: Iterable[Event]) -> Iterator[Session]:
    """Yield the sessions of time-ordered `events`. Only an impression or a click opens one."""
    open_sessions: OrderedDict[str, Session] = OrderedDict()
    for event in events:
        if event.type in ("dislike", "conversion") or event.backfill:
            continue
        session = open_sessions.get(event.user_id)
        if event.type != "view":
            if session and event.time - session.end > SESSION_GAP_SECONDS:
                yield session
                session = None
            if not session:
                cutoff_time = event.time - SESSION_GAP_SECONDS - MAX_DWELL_SECONDS
                open_sessions.pop(event.user_id, None)
                while open_sessions and next(iter(open_sessions.values())).end < cutoff_time:
                    yield open_sessions.popitem(last=False)[1]
                session = open_sessions[event.user_id] = Session(
                    event.user_id, event.time, event.time
                )
            open_sessions.move_to_end(event.user_id)
        if session:
            session.record_event(event)
    yield from open_sessions.values()
