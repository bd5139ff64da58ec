"""Input schemas, which validate both files and requests, and the matching export format."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs
from xxhash import xxh3_128_hexdigest

from newsstand.data.attributes import AttributesInput, build_attributes
from newsstand.data.plain_text import to_plain_text
from newsstand.data.records import Article, Event, EventType
from newsstand.errors import InvalidInputError
from newsstand.timestamps import format_time, parse_time

MAX_ID_LENGTH = 1024
MAX_LIST_LENGTH = 1000
MAX_LABEL_LENGTH = 256
MAX_SUMMARY_LENGTH = 20_000
MAX_BODY_LENGTH = 500_000
MAX_LINK_LENGTH = 4096
MAX_TAGS = 200

TextId = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
Id = TextId | int
Label = Annotated[str, Meta(max_length=MAX_LABEL_LENGTH)] | int
Link = Annotated[str, Meta(max_length=MAX_LINK_LENGTH)]
Time = Annotated[str, Meta(max_length=64, examples=["2027-01-31T09:30:00Z"])] | float

_encode_msgpack = msgspec.msgpack.Encoder().encode


class ArticleInput(Struct, forbid_unknown_fields=True):
    """An article as a publisher sends it."""

    id: Id
    title: Annotated[str, Meta(min_length=1, max_length=2000)]
    summary: Annotated[str, Meta(max_length=MAX_SUMMARY_LENGTH)] | None = None
    body: Annotated[str, Meta(max_length=MAX_BODY_LENGTH)] | None = None
    category: Label | None = None
    tags: Annotated[list[Label], Meta(max_length=MAX_TAGS)] | None = None
    source: Label | None = None
    url: Link | None = None
    image_url: Link | None = None
    published_at: Time | None = None
    expires_at: Time | None = None
    story_id: Label | None = None
    attributes: AttributesInput | None = None

    def to_record(self, now: float) -> Article:
        """Return the article as stored, received at `now`, with a plain-text title and summary."""
        if not (title := to_plain_text(self.title)).strip():
            raise InvalidInputError(
                "title: must not be blank or only markup; provide the article's headline"
            )
        return Article(
            id=str(self.id),
            title=title,
            summary=to_plain_text(self.summary or ""),
            body=self.body or "",
            category=_to_text(self.category),
            tags=tuple(dict.fromkeys(str(tag) for tag in self.tags or () if tag != "")),
            source=_to_text(self.source),
            url=self.url or "",
            image_url=self.image_url or "",
            published_at=_parse_optional_time(self.published_at, "published_at"),
            expires_at=_parse_optional_time(self.expires_at, "expires_at"),
            received_at=now,
            story_id=_to_text(self.story_id),
            attributes=build_attributes(self.attributes) if self.attributes else {},
        )


class EventInput(Struct, forbid_unknown_fields=True):
    """An impression has `article_ids`; the others have `article_id`, optional for a conversion."""

    type: EventType
    user_id: Id
    article_id: Id | None = None
    article_ids: Annotated[list[Id], Meta(max_length=MAX_LIST_LENGTH)] | None = None
    time: Time | None = None
    event_id: Id | None = None
    request_id: Id | None = None
    dwell_seconds: Annotated[float, Meta(ge=0, le=1e7)] | None = None
    ordered: bool = True
    backfill: bool = False

    def to_record(self, now: float) -> Event:
        """Return the event as stored. A missing or future `time` becomes `now`."""
        time = now if self.time is None else parse_time(self.time, "time")
        event = self.to_unclamped_event(time, now)
        return event if time <= now else structs.replace(event, time=now)

    def to_unclamped_event(self, time: float, received_at: float) -> Event:
        """Return the event at `time`. Its id derives from `time`, so clamping adds no duplicate."""
        user_id, request_id, article_ids = (
            str(self.user_id),
            _to_text(self.request_id),
            self._get_article_ids(),
        )
        event_id = _to_text(self.event_id) or compute_event_id(
            self.type, user_id, article_ids, time, request_id, self.dwell_seconds
        )
        return Event(
            event_id,
            self.type,
            user_id,
            time,
            article_ids,
            request_id,
            self.dwell_seconds,
            self.ordered,
            self.backfill,
            received_at,
        )

    def _get_article_ids(self) -> tuple[str, ...]:
        if self.type == "impression":
            if not self.article_ids or self.article_id is not None:
                raise InvalidInputError(
                    "article_ids: an impression requires article_ids and no article_id"
                )
            return tuple(map(str, self.article_ids))
        if self.type == "conversion":
            if self.article_ids:
                raise InvalidInputError("article_ids: a conversion has at most one article_id")
            return () if self.article_id is None else (str(self.article_id),)
        if self.article_id is None or self.article_ids:
            raise InvalidInputError(
                f"article_id: a {self.type} requires article_id and no article_ids"
            )
        return (str(self.article_id),)


def compute_event_id(
    type: str,
    user_id: str,
    article_ids: tuple[str, ...],
    time: float,
    request_id: str = "",
    dwell_seconds: float | None = None,
) -> str:
    """Return a deterministic id for an event sent without one.

    The time is the prefix, so that a batch's ids are adjacent in an index of any size.
    """
    fields = _encode_msgpack((type, user_id, article_ids, time, request_id, dwell_seconds))
    return f"{int(time) & 0xFFFF_FFFF:08x}{xxh3_128_hexdigest(fields)[:24]}"


def serialize_article(article: Article) -> dict[str, Any]:
    """Return the article's input fields, with `withdrawn` and the time it was received."""
    fields: dict[str, Any] = msgspec.to_builtins(article)
    for internal_field in "revision", "story_links", "listings":
        fields.pop(internal_field, None)
    return _format_time_fields(
        fields, "published_at", "expires_at", "received_at", "first_event_at"
    )


def serialize_event(event: Event) -> dict[str, Any]:
    """Return the event's input fields, with `received_at`."""
    fields: dict[str, Any] = msgspec.to_builtins(event)
    fields["event_id"] = fields.pop("id")
    if event.type != "impression" and (article_ids := fields.pop("article_ids")):
        (fields["article_id"],) = article_ids
    return _format_time_fields(fields, "time", "received_at")


def _format_time_fields(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return fields | {name: format_time(fields[name]) for name in names if name in fields}


def _to_text(value: str | int | None) -> str:
    return "" if value is None else str(value)


def _parse_optional_time(value: str | float | None, field: str) -> float | None:
    return None if value is None else parse_time(value, field)
