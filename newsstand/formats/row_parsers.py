"""Validation of a row's field values, and their conversion to an article or an event."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, structs

from newsstand.data.attributes import UNNAMED_ATTRIBUTE_PATH, insert_attribute_name
from newsstand.data.records import Article, Event
from newsstand.data.schemas import ArticleInput, EventInput
from newsstand.errors import InvalidInputError
from newsstand.formats.dates import MAX_DATE_LENGTH, parse_date
from newsstand.formats.options import FileOptions
from newsstand.formats.value_parsers import interpret_number, split_list
from newsstand.timestamps import DAY, format_time

NO_TIME = -1.0
"""The sentinel `time` of an event whose row has no timestamp."""

_MAX_EVENT_LEAD_SECONDS = DAY  # Tolerates clock skew and a wrong time zone.
_MAX_EMBARGO_SECONDS = 366 * DAY
_TYPE_ALIASES = {"page_view": "view", "pageview": "view"}

_Date = Annotated[str, Meta(max_length=MAX_DATE_LENGTH)] | float


class ArticleRow(ArticleInput):
    """`ArticleInput` with dates in any format, plus the fields that `newsstand export` adds."""

    published_at: _Date | None = None
    expires_at: _Date | None = None
    withdrawn: bool = False
    received_at: _Date | None = None
    first_event_at: _Date | None = None


class EventRow(EventInput):
    """`EventInput` with dates in any format, plus the field that `newsstand export` adds."""

    time: _Date | None = None
    received_at: _Date | None = None


class RowParser:
    """Parses the rows of one file. `has_decimal_commas` is called once, and only if necessary."""

    def __init__(
        self, options: FileOptions, now: float, has_decimal_commas: Callable[[], bool]
    ) -> None:
        self._options = options
        self._zone, self._time_format = options.zone, options.time_format
        self._now = now
        self._has_decimal_commas = cache(has_decimal_commas)
        self._event_types = _TYPE_ALIASES | {
            name.lower(): event_type for name, event_type in options.renamed_types.items()
        }

    def parse_article(self, values: dict[str, Any]) -> Article:
        """Return the article. Raises `InvalidInputError` or `msgspec.ValidationError`."""
        if isinstance(tags := values.get("tags"), str):
            values["tags"] = split_list(tags, split_on_whitespace=False)
        try:
            row = msgspec.convert(values, ArticleRow, strict=False)
        except msgspec.ValidationError as error:
            if UNNAMED_ATTRIBUTE_PATH not in str(error):
                raise
            message = insert_attribute_name(str(error), values["attributes"])
            raise msgspec.ValidationError(message) from error
        times = {
            field: parse_date(value, field, self._zone, self._time_format)
            for field in ("published_at", "expires_at", "received_at", "first_event_at")
            if (value := getattr(row, field)) is not None
        }
        if times.get("published_at", 0) > self._now + _MAX_EMBARGO_SECONDS:
            self._reject_future_time(
                "published_at", times["published_at"], "embargo the article until then"
            )
        row.published_at = row.expires_at = None
        return structs.replace(row.to_record(now=0), withdrawn=row.withdrawn, **times)

    def parse_event(self, values: dict[str, Any]) -> Event:
        """Return the event, whose `time` may be in the future or `NO_TIME`."""
        if isinstance(name := values.get("type", self._options.event_type), str) and name:
            name = name.lower()
            values["type"] = self._event_types.get(name, name)
        if isinstance(article_ids := values.get("article_ids"), str):
            values["article_ids"] = split_list(article_ids, split_on_whitespace=True)
        if isinstance(dwell_seconds := values.get("dwell_seconds"), str):
            values["dwell_seconds"] = self._parse_dwell_seconds(dwell_seconds)
        row = msgspec.convert(values, EventRow, strict=False)
        time, received_at = NO_TIME, 0.0
        if row.time is not None:
            time = parse_date(row.time, "time", self._zone, self._time_format)
            if time > self._now + _MAX_EVENT_LEAD_SECONDS:
                self._reject_future_time("time", time, "clamp it to the current time")
        if row.received_at is not None:
            received_at = parse_date(row.received_at, "received_at", self._zone, self._time_format)
        return row.to_unclamped_event(time, received_at)

    def _parse_dwell_seconds(self, cell: str) -> float | str:
        """Return the number in `cell`, or else `cell` for validation to convert or reject."""
        if separator := self._options.decimal_separator:
            return interpret_number(cell).get(separator, cell)
        is_plain = cell.replace(".", "", 1).isdecimal()
        if is_plain and (cell[-4:-3] != "." or not self._has_decimal_commas()):
            return cell
        numbers = interpret_number(cell)
        if len(set(numbers.values())) < 2:
            return next(iter(numbers.values()), cell)
        if "," in cell and self._has_decimal_commas():
            return numbers[","]
        raise InvalidInputError(
            f"dwell_seconds: {cell!r} is ambiguous; use --decimal . to read it as "
            f"{numbers['.']:g}, or --decimal , to read it as {numbers[',']:g}"
        )

    def _reject_future_time(self, field: str, time: float, effect: str) -> None:
        if not self._options.allow_future:
            raise InvalidInputError(
                f"{field}: {format_time(time)} is far in the future; if it was parsed incorrectly, "
                f"pass --time-format; otherwise use --allow-future to {effect}"
            )
