"""Formatting of numbers and times for the templates. Times are in the newsroom's time zone."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from newsstand.experiments.tables import format_signed_percent
from newsstand.timestamps import DAY, HOUR, MINUTE, parse_time
from service.console.pages import get_container


def format_duration(seconds: float) -> str:
    """Return `seconds` rounded down to its largest unit, as in "3 hours". Days start at 2."""
    for unit, name in (DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"):
        if (count := int(seconds // unit)) >= (2 if unit == DAY else 1):
            return format_count(count, name)
    return f"{seconds:.0f} s"


def format_relative_time(timestamp: float) -> str:
    """Return `timestamp` relative to now, as in "3 hours ago" or "in 2 days"."""
    seconds = time.time() - timestamp
    if abs(seconds) < 2:
        return "just now"
    return f"{format_duration(seconds)} ago" if seconds > 0 else f"in {format_duration(-seconds)}"


def to_local_datetime(timestamp: float | str) -> datetime:
    """Return epoch seconds or ISO 8601 as a time in the newsroom's zone."""
    zone = get_container().settings.get_zone()
    return datetime.fromtimestamp(parse_time(timestamp, "time"), zone)


def format_datetime(timestamp: float | str, pattern: str = "%d %b %Y, %H:%M %Z") -> str:
    """Return `timestamp` by a `strftime` pattern. A leading day is not zero-padded."""
    text = to_local_datetime(timestamp).strftime(pattern)
    return text.removeprefix("0") if pattern.startswith("%d") else text


def format_number(value: float | None, format_string: str = "{:,.0f}") -> str:
    """Return `value` formatted by `format_string`, or "–" for None."""
    return "–" if value is None else format_string.format(value)


def format_count(count: int, noun: str) -> str:
    """Return `count` and the regular `noun`, as in "1 article" or "1,200 articles"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_share(count: float, total: float) -> str:
    """Return `count` as a percentage of `total`, or "–" if that is 0."""
    if not total:
        return "–"
    return f"{count / total:.1%}" if 0 < count < total / 10 else f"{count / total:.0%}"


TEMPLATE_FILTERS: dict[str, Callable[..., Any]] = {
    "format_count": format_count,
    "format_duration": format_duration,
    "format_relative_time": format_relative_time,
    "format_datetime": format_datetime,
    "format_number": format_number,
    "format_share": format_share,
    "format_signed_percent": format_signed_percent,
    "is_http_url": lambda url: url.lower().startswith(("http://", "https://")),
}
