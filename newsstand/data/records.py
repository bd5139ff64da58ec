"""The stored records. `newsstand.data.schemas` builds them from publishers' input."""

import math
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct, structs
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

EventType = Literal["view", "click", "dislike", "impression", "conversion"]
AttributeValue = str | bool | int | float | tuple[str, ...]
Attributes = dict[str, AttributeValue]

MAX_DUPLICATE_IDS = 3


class StoryLinks(Struct, frozen=True, omit_defaults=True, gc=False):
    """An article's story and duplicates, as clustering found them. The names are stored keys."""

    story_id: str
    """The `text_id` of the story's first article, or a publisher's story id."""
    text_id: str
    """A hash of the article's text, which verbatim copies share."""
    duplicate_ids: tuple[str, ...] = ()
    """The `text_id` of the original of each report that the article duplicates, the best first."""
    is_retelling: bool = False
    """Whether it joined a story that only other sources had reported."""

    @property
    def report_ids(self) -> tuple[str, ...]:
        """Two articles that have one of these in common are versions of one report."""
        return self.text_id, *self.duplicate_ids

    @property
    def original_id(self) -> str:
        """The `text_id` of the first version of this report."""
        return self.duplicate_ids[0] if self.duplicate_ids else self.text_id


class Listing(Struct, frozen=True, omit_defaults=True, gc=False):
    """One feed's latest version of an article. The field names are stored keys."""

    feed_id: str
    item_id: str = ""
    """The guid or post id in that feed."""
    content_hash: str = ""
    source: str = ""
    categories: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()


class Article(Struct, frozen=True, omit_defaults=True, gc=False):
    """An article. The field names are stored keys."""

    id: str
    title: str
    summary: str = ""
    body: str = ""
    category: str = ""
    tags: tuple[str, ...] = ()
    source: str = ""
    url: str = ""
    image_url: str = ""
    published_at: float | None = None
    expires_at: float | None = None
    withdrawn: bool = False
    received_at: float = 0.0
    """When this id was first received."""
    first_event_at: float | None = None
    """The time of its first event, if it is undated and that precedes `received_at`."""
    revision: int = 0
    """Incremented by the store on every change."""
    story_id: str = ""
    """The publisher's own, which overrides that of `story_links`."""
    story_links: StoryLinks | None = None
    """None if the article is linked to no earlier one."""
    attributes: Attributes = {}
    """The publisher's metadata, for selectors and affinities. It is no input of the encoder."""
    listings: tuple[Listing, ...] = ()
    """The feeds that list it, in the order in which they first did."""

    @property
    def effective_published_at(self) -> float:
        """The timestamp from which the article's age is measured."""
        if self.published_at is not None:
            return self.published_at
        if self.first_event_at is not None:
            return min(self.received_at, self.first_event_at)
        return self.received_at

    @property
    def effective_story_id(self) -> str:
        """The story id that responses carry."""
        return self.story_id or self.get_story_links().story_id

    def get_story_links(self) -> StoryLinks:
        """Return `story_links`, or without them those of a story's first article."""
        if self.story_links:
            return self.story_links
        text = f"{self.title.casefold()}\0{self.summary}\0{self.body}"
        text_id = xxh3_64_hexdigest(text.encode())
        return StoryLinks(text_id, text_id)

    def with_first_event_time(self, time: float) -> "Article":
        """Return the article with `first_event_at=time` if it is undated and `time` is earlier."""
        if self.published_at is None and time < self.effective_published_at:
            return structs.replace(self, first_event_at=time)
        return self

    def merge_with_stored(self, stored: "Article") -> "Article":
        """Return the record that replaces `stored`, keeping its times, withdrawal and story."""
        first_event_times = [
            time for time in (self.first_event_at, stored.first_event_at) if time is not None
        ]
        # In Python 1 == True, so a store would otherwise discard such an update as no change.
        has_new_types = any(
            type(value) is not type(stored.attributes.get(name, value))
            for name, value in self.attributes.items()
        )
        return structs.replace(
            self,
            published_at=stored.published_at if self.published_at is None else self.published_at,
            withdrawn=self.withdrawn or stored.withdrawn,
            received_at=min(self.received_at, stored.received_at),
            first_event_at=min(first_event_times, default=None),
            revision=stored.revision + has_new_types,
            story_links=self.story_links or self._inherit_story_links(stored),
        )

    def _inherit_story_links(self, stored: "Article") -> StoryLinks | None:
        """A new text is checked for duplicates again, but a published article keeps its story."""
        text_id, stored_links = self.get_story_links().text_id, stored.get_story_links()
        if text_id == stored_links.text_id:
            return stored.story_links
        was_published = stored.effective_published_at <= self.received_at
        links = structs.replace(stored_links, text_id=text_id, duplicate_ids=())
        return links if was_published else None


class Event(Struct, frozen=True, omit_defaults=True, gc=False):
    """A user interaction. The field names are stored keys."""

    id: str
    type: EventType
    user_id: str
    time: float
    article_ids: tuple[str, ...]
    """An impression's articles in display order. A conversion has at most one, the others one."""
    request_id: str = ""
    dwell_seconds: float | None = None
    ordered: bool = True
    backfill: bool = False
    """A view from a reading history: it updates the user state, but not popularity."""
    received_at: float = 0.0

    @property
    def is_read(self) -> bool:
        """Whether the event is a view or a click."""
        return self.type == "view" or self.type == "click"

    @property
    def is_feedback(self) -> bool:
        """Whether the event is a view, click or dislike, whose order affects the user's state."""
        return self.type in ("view", "click", "dislike")


class ServedList(Struct, frozen=True, omit_defaults=True, gc=False):
    """One page of recommendations, as served. The field names are stored keys."""

    request_id: str
    user_id: str
    time: float
    article_ids: tuple[str, ...]
    positions: tuple[int, ...]
    """Each article's position from 0, counting ad slots and earlier pages."""
    generation: str = ""
    blend: str = ""
    strategy: str = ""
    experiment: str = ""
    variant: str = ""
    explored: tuple[str, ...] = ()
    surface: str = ""
    story_ids: tuple[str, ...] = ()
    """Each article's story. Only a send has them, since it outlives the cached articles."""


def event_sort_key(event: Event) -> tuple[float, str]:
    """Return (time, id), the order in which events are replayed."""
    return event.time, event.id


def get_first_event_times(
    events: Iterable[Event], existing_times: Mapping[str, float] = {}
) -> dict[str, float]:
    """Return each article's earliest event time, where it precedes the one in `existing_times`."""
    return {
        id: event.time
        for event in sorted(events, key=lambda event: event.time, reverse=True)
        for id in event.article_ids
        if event.time < existing_times.get(id, math.inf)
    }


def hash_article_id(article_id: str) -> int:
    """Return the article key: a 63-bit hash of the id, which may be a long URL."""
    return xxh3_64_intdigest(article_id.encode()) >> 1
