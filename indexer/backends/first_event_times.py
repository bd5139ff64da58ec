"""A cache of each article's earliest event time, which is the date of an undated article."""

from collections.abc import Iterable, Mapping

from newsstand.data.records import Event, get_first_event_times
from newsstand.timestamps import MINUTE

_MAX_LIVE_DELAY_SECONDS = 5 * MINUTE
_MAX_BYTES, _ENTRY_OVERHEAD_BYTES = 50_000_000, 100


class FirstEventTimeCache:
    """The times this process has stored. Stored times only decrease, so stale entries are safe."""

    def __init__(self) -> None:
        self._stored_times: dict[str, float] = {}
        self._size_bytes = 0

    def get_earlier_times(self, events: Iterable[Event]) -> dict[str, float]:
        """Return each article's earliest time in `events`, if it precedes the cached time.

        Only events from a past log count. A live one that precedes its article's arrival is a
        preview of a draft, and not evidence of publication.
        """
        past_events = (
            event for event in events if event.received_at - event.time > _MAX_LIVE_DELAY_SECONDS
        )
        return get_first_event_times(past_events, self._stored_times)

    def update(self, times: Mapping[str, float]) -> None:
        """Record that `times`, keyed by article id, have been stored."""
        if self._size_bytes > _MAX_BYTES:
            self._stored_times, self._size_bytes = {}, 0
        self._stored_times.update(times)
        self._size_bytes += sum(len(id) + _ENTRY_OVERHEAD_BYTES for id in times)
