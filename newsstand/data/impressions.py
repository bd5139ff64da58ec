"""Derives reads (de-duplicated views and clicks) and impressions from one user's events."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec import Struct, structs

from newsstand.data.records import Event, ServedList
from newsstand.data.surfaces import SEND_PREFIX
from newsstand.timestamps import DAY, MINUTE

SAME_READ_SECONDS = 30 * MINUTE
"""A view or click within this time of the previous one on that article is the same read."""
SESSION_GAP_SECONDS = 10 * MINUTE
"""A session ends after a longer period of inactivity."""

# The maximum delay at which a click, or a read, is attributed to an impression.
_CLICK_WINDOW_SECONDS = DAY
_READ_WINDOW_SECONDS = 30 * MINUTE
_POSITIONS_SEEN_BELOW_CLICK = 2

_BOUNCE_WEIGHT = 0.25
_FULL_READ_SECONDS = 15

_get_time_and_id = attrgetter("time", "id")


def compute_read_weight(dwell_seconds: float | None) -> float:
    """Return a read's weight: 0.25 at 0 s, rising linearly to 1 at 15 s. It is 1 for None."""
    if dwell_seconds is None or dwell_seconds >= _FULL_READ_SECONDS:
        return 1.0
    return _BOUNCE_WEIGHT + (1 - _BOUNCE_WEIGHT) * dwell_seconds / _FULL_READ_SECONDS


def is_new_read(time: float, last_time: float | None) -> bool:
    """Return whether a view or click starts a read, given the previous one on its article."""
    return last_time is None or time - last_time > SAME_READ_SECONDS


def extract_reads(events: Iterable[Event]) -> list[Event]:
    """Return the first event of each read, with the largest `dwell_seconds` of that read.

    `events` are one user's, sorted by time.
    """
    last_times: dict[str, float] = {}
    reads = []
    for event in _propagate_dwell_times(events):
        (article_id,) = event.article_ids
        if is_new_read(event.time, last_times.get(article_id)):
            reads.append(event)
        last_times[article_id] = event.time
    return reads


def _propagate_dwell_times(events: Iterable[Event]) -> list[Event]:
    """Return the views and clicks, each with the largest `dwell_seconds` from it to its read's end.

    Dwell time is reported after the click, in cumulative views.
    """
    read_events = [event for event in events if event.is_read]
    next_by_article: dict[str, Event] = {}
    for index in reversed(range(len(read_events))):
        event = read_events[index]
        next_event = next_by_article.get(event.article_ids[0])
        if (
            next_event is not None
            and next_event.dwell_seconds is not None
            and not is_new_read(next_event.time, event.time)
        ):
            dwell_seconds = max(event.dwell_seconds or 0.0, next_event.dwell_seconds)
            read_events[index] = structs.replace(event, dwell_seconds=dwell_seconds)
        next_by_article[event.article_ids[0]] = read_events[index]
    return read_events


class Impression(Struct, frozen=True, gc=False):
    """A list of articles displayed to a user, with its clicks. Training holds very many."""

    id: str
    user_id: str
    time: float
    ordered: bool = True
    served_ids: tuple[str, ...] = ()
    """The served articles, or else the reported ones, in display order. Evaluation uses these."""
    seen_ids: tuple[str, ...] = ()
    """The articles that were on the user's screen, in display order. Training uses these."""
    seen_positions: tuple[int, ...] = ()
    clicks: Mapping[str, float | None] = {}
    """The dwell seconds of each clicked article, if reported. They are a label, never a feature."""


@dataclass(slots=True)
class _ImpressionBuilder:
    id: str
    user_id: str
    time: float
    ordered: bool = True
    served_ids: list[str] = field(default_factory=list)
    positions: dict[str, int] = field(default_factory=dict)
    seen_ids: set[str] = field(default_factory=set)
    clicks: dict[str, float | None] = field(default_factory=dict)

    def add_served_list(self, served: ServedList) -> None:
        self.served_ids += served.article_ids
        for article_id, position in zip(served.article_ids, served.positions, strict=True):
            self.positions.setdefault(article_id, position)

    def add_impression_event(self, event: Event) -> None:
        self.time = min(self.time, event.time)
        self.ordered &= event.ordered
        self.seen_ids.update(event.article_ids)
        new_ids = [id for id in event.article_ids if id not in self.positions]
        for position, article_id in enumerate(new_ids, len(self.served_ids)):
            self.positions.setdefault(article_id, position)
        self.served_ids += new_ids

    def add_click(self, click: Event) -> None:
        # With clock skew the click could precede its impression and leak into the user state.
        self.time = min(self.time, click.time)
        (article_id,) = click.article_ids
        earlier_seconds = self.clicks.get(article_id)
        if earlier_seconds is None or (click.dwell_seconds or 0) > earlier_seconds:
            self.clicks[article_id] = click.dwell_seconds

    def build(self) -> Impression:
        # If the site reports only clicks, the user scrolled at least to the lowest one.
        max_position = -1
        if not self.seen_ids:
            max_position = (
                max(map(self.positions.__getitem__, self.clicks)) + _POSITIONS_SEEN_BELOW_CLICK
            )
        seen = {
            id: position
            for id, position in self.positions.items()
            if id in self.seen_ids or id in self.clicks or position <= max_position
        }
        served_ids, seen_ids = tuple(self.served_ids), tuple(seen)
        return Impression(
            self.id,
            self.user_id,
            self.time,
            self.ordered,
            served_ids,
            served_ids if seen_ids == served_ids else seen_ids,
            tuple(seen.values()),
            self.clicks,
        )


def sort_impressions(impressions: Iterable[Impression]) -> list[Impression]:
    """Return `impressions` sorted by time and id."""
    return sorted(impressions, key=_get_time_and_id)


def build_impressions(
    events: Sequence[Event], served_lists: Iterable[ServedList] = ()
) -> list[Impression]:
    """Return one user's impressions in time order, with their clicks. `events` must be sorted."""
    by_id: dict[str, _ImpressionBuilder] = {}
    for served in served_lists:
        by_id[served.request_id] = _ImpressionBuilder(
            served.request_id, served.user_id, served.time
        )
        by_id[served.request_id].add_served_list(served)
    for event in events:
        if event.type == "impression":
            key = event.request_id or event.id
            if key not in by_id:
                by_id[key] = _ImpressionBuilder(key, event.user_id, event.time)
            by_id[key].add_impression_event(event)

    builders = sorted(by_id.values(), key=_get_time_and_id)
    clicks = [event for event in _propagate_dwell_times(events) if event.type == "click"]
    _attribute_clicks(clicks, by_id, builders)
    return [builder.build() for builder in builders if builder.seen_ids or builder.clicks]


def build_impressions_from_reads(events: Sequence[Event]) -> Iterator[Impression]:
    """Yield each read as an impression with one click. `events` are one user's, sorted by time.

    A read that follows an impression of its article takes that impression's time. A feed is
    ranked before it is displayed, so the impression-history features would otherwise leak the
    label.
    """
    reads_by_id = {read.id: read for read in extract_reads(events) if not read.backfill}
    impression_times: dict[str, float] = {}
    for event in events:
        if event.type == "impression":
            impression_times |= dict.fromkeys(event.article_ids, event.time)
        elif event.id in reads_by_id:
            seen_at = impression_times.get(event.article_ids[0], event.time)
            time = seen_at if event.time - seen_at <= _READ_WINDOW_SECONDS else event.time
            clicks = {event.article_ids[0]: reads_by_id[event.id].dwell_seconds}
            yield Impression(event.id, event.user_id, time, clicks=clicks)


def _attribute_clicks(
    clicks: list[Event], by_id: dict[str, _ImpressionBuilder], impressions: list[_ImpressionBuilder]
) -> None:
    """Add each click to its `request_id`'s impression, or else the latest with its article.

    A click in a send is no click on the site's lists.
    """
    latest_by_article: dict[str, _ImpressionBuilder] = {}
    pending = impressions[::-1]
    for click in clicks:
        while pending and pending[-1].time <= click.time:
            earlier = pending.pop()
            latest_by_article.update(dict.fromkeys(earlier.served_ids, earlier))
        (article_id,) = click.article_ids
        impression = by_id.get(click.request_id)
        if not (impression or click.request_id.startswith(SEND_PREFIX)):
            impression = latest_by_article.get(article_id)
        if (
            impression
            and article_id in impression.positions
            and click.time - impression.time < _CLICK_WINDOW_SECONDS
        ):
            impression.add_click(click)
