"""A time range of a publisher's articles and events, as training and evaluation read it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, takewhile
from operator import attrgetter

from more_itertools import map_reduce
from msgspec import structs

from newsstand.data.impressions import (
    Impression,
    build_impressions,
    build_impressions_from_reads,
    sort_impressions,
)
from newsstand.data.records import Article, Event, ServedList, get_first_event_times

_MIN_LABELED_IMPRESSIONS = 200


@dataclass(frozen=True)
class InteractionLog:
    """Articles, events and served lists in memory, with the impressions derived from them."""

    articles: Sequence[Article]
    """Oldest first."""
    events_by_user: dict[str, list[Event]]
    """Each user's events in time order. A very large log holds a sample of the users."""
    stream_events: Callable[[float], Iterable[Event]]
    """Yields the events of all users from a timestamp on, in order: counters are not sampled."""
    served_lists_by_user: dict[str, list[ServedList]] = field(default_factory=dict)

    @classmethod
    def from_events(
        cls,
        articles: Iterable[Article],
        events: Sequence[Event],
        served_lists: Iterable[ServedList] = (),
    ) -> "InteractionLog":
        """Return the log of the sorted `events`. Undated articles with no event are dropped."""
        first_event_times = get_first_event_times(events)
        dated_articles = [
            article
            if article.published_at is not None
            else structs.replace(
                article, received_at=first_event_times[article.id], first_event_at=None
            )
            for article in articles
            if article.published_at is not None or article.id in first_event_times
        ]
        return cls(
            sorted(
                dated_articles, key=lambda article: (article.effective_published_at, article.id)
            ),
            map_reduce(events, attrgetter("user_id")),
            lambda since: (event for event in events if event.time >= since),
            map_reduce(served_lists, attrgetter("user_id")),
        )

    def truncate_before(self, cutoff: float) -> "InteractionLog":
        """Return the part of the log that is strictly earlier than the timestamp `cutoff`."""

        def take_earlier(events: Iterable[Event]) -> Iterator[Event]:
            return takewhile(lambda event: event.time < cutoff, events)

        events_by_user = {
            user_id: list(take_earlier(events)) for user_id, events in self.events_by_user.items()
        }
        return InteractionLog(
            [article for article in self.articles if article.effective_published_at < cutoff],
            {user_id: events for user_id, events in events_by_user.items() if events},
            lambda since: take_earlier(self.stream_events(since)),
            {
                user_id: [served for served in served_lists if served.time < cutoff]
                for user_id, served_lists in self.served_lists_by_user.items()
            },
        )

    def copy_without_cache(self) -> "InteractionLog":
        """Return a shallow copy with an empty cache.

        The impressions that the copy caches, far larger than the events, are freed with it.
        """
        return replace(self)

    def restrict_to_impressions(self, impressions: Sequence[Impression]) -> "InteractionLog":
        """Return the log needed to rank `impressions`: their users, and the articles of both."""
        events_by_user = {
            impression.user_id: self.events_by_user[impression.user_id]
            for impression in impressions
        }
        article_ids = {id for impression in impressions for id in impression.served_ids} | {
            event.article_ids[0]
            for events in events_by_user.values()
            for event in events
            if event.is_feedback
        }
        return InteractionLog(
            [article for article in self.articles if article.id in article_ids],
            events_by_user,
            self.stream_events,
        )

    @cached_property
    def end_time(self) -> float:
        """The time of the last event, or 0."""
        return max((events[-1].time for events in self.events_by_user.values()), default=0.0)

    @cached_property
    def impressions_by_user(self) -> dict[str, list[Impression]]:
        """Each user's impressions in time order."""
        return {
            user_id: build_impressions(events, self.served_lists_by_user.get(user_id, ()))
            for user_id, events in self.events_by_user.items()
        }

    @cached_property
    def impressions(self) -> list[Impression]:
        """All users' impressions in time order."""
        return sort_impressions(chain.from_iterable(self.impressions_by_user.values()))

    @cached_property
    def labeled_impressions(self) -> list[Impression]:
        """The impressions with a click or, if there are too few, one impression per read."""
        clicked = [impression for impression in self.impressions if impression.clicks]
        if len(clicked) >= _MIN_LABELED_IMPRESSIONS:
            return clicked
        from_reads = sort_impressions(
            chain.from_iterable(map(build_impressions_from_reads, self.events_by_user.values()))
        )
        return from_reads if len(from_reads) >= _MIN_LABELED_IMPRESSIONS else clicked or from_reads
