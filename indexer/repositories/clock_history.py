"""The wall clock as the retention job has seen it, so that a wrong clock deletes nothing.

A forward jump is indistinguishable from downtime, so neither counts toward a retention period.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from indexer.store import Store
from indexer.store.collection import DocumentCollection
from newsstand.timestamps import DAY

MAX_CLOCK_STEP = DAY
"""A smaller difference between two observations counts as elapsed time."""


class ClockGap(NamedTuple):
    """Two consecutive observations that are more than `MAX_CLOCK_STEP` apart."""

    start: float
    end: float


class ClockHistory(Struct, frozen=True):
    """The latest observation, and the gaps before it in ascending order."""

    time: float
    highest_time: float
    """Later than `time` after a backward jump that corrected no gap."""
    gaps: tuple[ClockGap, ...] = ()

    @property
    def is_behind(self) -> bool:
        """Whether the clock has jumped backward, and not yet returned."""
        return self.highest_time - self.time > MAX_CLOCK_STEP

    def get_cutoff_time(self, age_seconds: float) -> float:
        """Return the timestamp that precedes `time` by `age_seconds`, not counting the gaps."""
        cutoff_time = self.time - age_seconds
        for start, end in reversed(self.gaps):
            if cutoff_time < end:
                cutoff_time -= end - start
        return cutoff_time


CLOCK_HISTORIES = DocumentCollection("clock", ClockHistory, is_backed_up=False)
_HISTORY_ID = "retention"


def get_clock_history(store: Store, max_age_seconds: float) -> ClockHistory:
    """Return the history up to now, with the gaps that affect ages up to `max_age_seconds`."""
    return _add_observation(store, CLOCK_HISTORIES.get(store, _HISTORY_ID), max_age_seconds)


def update_clock_history(
    store: Store, max_age_seconds: float, on_jump: Callable[[float, float], None]
) -> ClockHistory:
    """Store and return `get_clock_history`. `on_jump` receives the times around a new jump."""
    previous = CLOCK_HISTORIES.get(store, _HISTORY_ID) or _infer_history(store)
    history = _add_observation(store, previous, max_age_seconds)
    CLOCK_HISTORIES.put(store, _HISTORY_ID, history)
    if abs(history.time - previous.time) > MAX_CLOCK_STEP:
        on_jump(previous.time, history.time)
    return history


def accept_clock(store: Store) -> None:
    """Declare the clock correct, so that all past time counts toward retention periods."""
    now = time.time()
    CLOCK_HISTORIES.put(store, _HISTORY_ID, ClockHistory(now, now))


def _infer_history(store: Store) -> ClockHistory:
    """Return a history that ends at the latest event's arrival, for the first observation."""
    now, time_range = time.time(), store.events.get_time_range()
    latest_event = next(store.events.scan(time_range[1]), None) if time_range else None
    last_time = min(latest_event.received_at or now, now) if latest_event else now
    return ClockHistory(last_time, last_time)


def _add_observation(
    store: Store, history: ClockHistory | None, max_age_seconds: float
) -> ClockHistory:
    history, now = history or _infer_history(store), time.time()
    gaps = [ClockGap(start, min(end, now)) for start, end in history.gaps]
    is_correction = any(start <= now < end for start, end in history.gaps)
    # After a backward jump and its correction, only events received meanwhile need a gap.
    is_return = history.is_behind and now < history.highest_time + MAX_CLOCK_STEP
    if not is_return or _has_events_near(store, history.time):
        gaps.append(ClockGap(history.time, now))
    return ClockHistory(
        now,
        now if is_correction else max(history.highest_time, now),
        tuple(
            gap
            for gap in gaps
            if gap.end - gap.start > MAX_CLOCK_STEP and gap.end > now - max_age_seconds
        ),
    )


def _has_events_near(store: Store, timestamp: float) -> bool:
    events = store.events.scan(timestamp - MAX_CLOCK_STEP, timestamp + MAX_CLOCK_STEP)
    return next(events, None) is not None
