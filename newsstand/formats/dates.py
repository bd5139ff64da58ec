"""Parsing of the timestamps in files and feeds. `dateparser` reads names in any language."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from email.utils import parsedate_to_datetime
from functools import cache, lru_cache
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from newsstand.errors import InvalidInputError
from newsstand.timestamps import parse_time

if TYPE_CHECKING:
    from dateparser.date import DateDataParser

MAX_DATE_LENGTH = 100

# An epoch value before 1990 is more likely a date like 20270131 or a spreadsheet serial date.
_MIN_EPOCH_SECONDS = 631_152_000
_MIN_EPOCH_MICROSECONDS = 1e14
_MIN_EPOCH_NANOSECONDS = 1e17
_LANGUAGE_COUNT = 70  # The most used ones. An unparsable value is tried in each.

# `dateparser` assigns one fixed offset to each of these abbreviations.
_ZONES_BY_ABBREVIATION = {
    "ET": ["America/New_York"],
    "CT": ["America/Chicago"],
    "MT": ["America/Denver"],
    "PT": ["America/Los_Angeles"],
    "AMT": ["America/Manaus", "Asia/Yerevan"],
    "AST": ["America/Puerto_Rico", "Asia/Riyadh"],
    "CST": ["America/Chicago", "Asia/Shanghai", "America/Havana"],
    "ECT": ["America/Guayaquil", "Europe/Paris"],
    "IST": ["Asia/Kolkata", "Europe/Dublin", "Asia/Jerusalem"],
    "SST": ["Asia/Singapore", "Pacific/Pago_Pago"],
}
# These have a usual meaning, which applies unless the caller's zone is the one given here.
_SECONDARY_ZONES = {"BST": "Asia/Dhaka", "CDT": "America/Havana", "PST": "Asia/Manila"}

_ZONE_PATTERN = re.compile(
    rf"[(\[]?\b((?i:{'|'.join([*_ZONES_BY_ABBREVIATION, *_SECONDARY_ZONES])})"
    r"|[A-Z][a-z]+(?:/[A-Z][\w-]+)+)\b[)\]]?"
)
_RFC_822_PATTERN = re.compile(
    r"\d\d? [A-Z][a-z]{2} \d{4} \d\d:\d\d(:\d\d)?( (GMT|UTC?|[ECMP][SD]T|[+-]\d{4}))?"
)
_OFFSET_PATTERN = re.compile(r":\d\d[ A-Z]*[+-]\d")
_WEEKDAY_PATTERN = re.compile(r"[^\W\d][^\s\d]*, *(?=\d\d?\.? \w)")
_CLOCK_PATTERN = re.compile(r"(?<![\d:+-])([01]?\d|2[0-3])[:h]([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_YEAR_PATTERN = re.compile(r"(?<!\d)(19|2\d)\d\d(?!\d)|\b\d\d?([ /-])[^\W\d]+\.?\2\d\d(?![\d:.])")
_YEAR_FIRST_PATTERN = re.compile(r"\d{4}(?:[-/.] ?(\d\d?)(?!\d))?")
_YEAR_LAST_PATTERN = re.compile(
    r"(?<![\d:./-])\d\d?([-/. ] ?)\d\d?\1(\d{4}|\d\d)(?![\d:])"
    r"(?:(,? )\d\d?:\d\d(:\d\d)?( ?[AaPp][Mm])?)?"
)


class AmbiguousDateError(InvalidInputError):
    """A timestamp with several interpretations. The message names the option that selects one."""


def parse_date(value: str | float, field: str, zone: tzinfo = UTC, time_format: str = "") -> float:
    """Return epoch seconds, or raise `InvalidInputError` with a message that names `field`.

    `zone` applies to a time without one, and resolves an ambiguous abbreviation such as IST.
    `time_format` is a `strptime` pattern to try first, or "epoch". Relative dates and dates
    without a day, month or year are errors.
    """
    if time_format:
        with suppress(ValueError, re.error):
            if time_format == "epoch":
                return parse_time(_scale_epoch(float(value)), field)
            text, text_zone = _split_zone(value if isinstance(value, str) else f"{value:.0f}", zone)
            date_time = datetime.strptime(text, time_format)  # noqa: DTZ007
            return parse_time(date_time.isoformat(), field, text_zone)
    try:
        seconds = parse_time(value, field, zone)
    except InvalidInputError:
        seconds = _parse_non_iso_date(value, field, zone, time_format)
    if seconds < _MIN_EPOCH_SECONDS and str(value).replace(".", "", 1).isdigit():
        raise InvalidInputError(
            f"{field}: {value} as an epoch time is before 1990; confirm that with "
            "--time-format epoch, pass its pattern, as in --time-format %Y%m%d%H%M, "
            "or save spreadsheet serial dates as formatted dates"
        )
    return seconds


def _parse_non_iso_date(value: str | float, field: str, zone: tzinfo, time_format: str) -> float:
    try:
        if isinstance(value, str) and not value.replace(".", "", 1).isdigit():
            return parse_time(_parse_text(value, zone).timestamp(), field)
        if float(value) >= _MIN_EPOCH_MICROSECONDS:
            return parse_time(_scale_epoch(float(value)), field)
    except AmbiguousDateError as error:
        if not time_format or "--timezone" in str(error):
            raise AmbiguousDateError(f"{field}: {value!r} {error}") from None
    except (ValueError, OverflowError):
        pass
    text = str(value)[:MAX_DATE_LENGTH]
    if time_format:
        raise InvalidInputError(f"{field}: {text!r} does not match --time-format {time_format!r}")
    raise InvalidInputError(
        f"{field}: {text!r} is not a time between 1970 and 2999; use ISO 8601 "
        "(2027-01-31T09:30:00Z) or an epoch number, or pass its pattern, as in "
        "--time-format '%d %B %Y'"
    )


def _scale_epoch(number: float) -> float:
    """Return microseconds and nanoseconds as seconds, and smaller numbers unchanged."""
    if number < _MIN_EPOCH_MICROSECONDS:
        return number
    return number / (1e9 if number >= _MIN_EPOCH_NANOSECONDS else 1e6)


def _parse_text(text: str, zone: tzinfo) -> datetime:
    """Return an aware datetime, or raise ValueError."""
    text = " ".join(text.split())
    if len(text) > MAX_DATE_LENGTH:
        raise ValueError(text)
    with suppress(ValueError):  # Large logs write 2027/01/31, or BigQuery's suffix.
        iso_time = datetime.fromisoformat(
            text[:10].replace("/", "-") + text[10:].replace(" UTC", "Z")
        )
        return iso_time if iso_time.tzinfo else iso_time.replace(tzinfo=zone)
    # Feeds often have the weekday in one language and the month in another.
    if weekday := _WEEKDAY_PATTERN.match(text):
        text = text[weekday.end() :]
    date_time = None
    # RFC 822 defines the US abbreviations. In another zone, CST may be China's.
    if _RFC_822_PATTERN.fullmatch(text) and not _get_local_offset(text[-3:], zone):
        with suppress(ValueError):
            date_time = parsedate_to_datetime(text.replace("-0000", "+0000"))
    if date_time is None:
        text, zone = _split_zone(text, zone)
        date_time = _parse_date_and_clock(text)
    return date_time if date_time.tzinfo else date_time.replace(tzinfo=zone)


def _split_zone(text: str, zone: tzinfo) -> tuple[str, tzinfo]:
    """Return `text` without a zone name that `dateparser` would misread, and the zone to apply."""
    if not (match := _ZONE_PATTERN.search(text)):
        return text, zone
    name, remainder = match[1], (text[: match.start()] + text[match.end() :]).strip()
    name = name if "/" in name else name.upper()
    if _OFFSET_PATTERN.search(remainder):
        return remainder, zone
    if local_offset := _get_local_offset(name, zone):
        return remainder, local_offset
    if name in _SECONDARY_ZONES:
        return text, zone
    zone_names = _ZONES_BY_ABBREVIATION.get(name, [name])
    if len(zone_names) > 1:
        options = " or ".join(f"--timezone {zone_name}" for zone_name in zone_names)
        raise AmbiguousDateError(f"has the ambiguous time zone {name}; use {options}")
    try:
        return remainder, ZoneInfo(zone_names[0])
    except (KeyError, OSError):
        return text, zone


@lru_cache(maxsize=256)
def _get_local_offset(name: str, zone: tzinfo) -> tzinfo | None:
    """Return what an abbreviation with several meanings denotes in `zone`, if `zone` uses it."""
    if name not in _SECONDARY_ZONES and len(_ZONES_BY_ABBREVIATION.get(name, ())) < 2:
        return None
    for month in (1, 7):
        local_time = datetime(2025, month, 1, tzinfo=zone)
        if local_time.tzname() == name:
            return timezone(local_time.utcoffset() or timedelta())
    # The time zone database has no abbreviation for some zones, such as Asia/Riyadh.
    zone_names = _ZONES_BY_ABBREVIATION.get(name) or [_SECONDARY_ZONES[name]]
    return zone if str(zone) in zone_names else None


def _parse_date_and_clock(text: str) -> datetime:
    """Return a datetime, naive if `text` has no zone, or raise ValueError."""
    if match := _YEAR_LAST_PATTERN.search(text):
        raise AmbiguousDateError(f"has an ambiguous day and month order; {_suggest_formats(match)}")
    # `dateparser` takes milliseconds per call, so the cache key omits the time of day. The hours
    # 1 to 11 and 13 to 23 each share a key, as AM and PM affect them equally.
    elapsed = timedelta()
    if clock := _CLOCK_PATTERN.search(text):
        hour, minute, second = int(clock[1]), int(clock[2]), float(clock[3] or 0)
        extra_hours = max(hour % 12 - 1, 0)
        elapsed = timedelta(hours=extra_hours, minutes=minute, seconds=second)
        suffix = text[clock.end() :]
        suffix = suffix.removeprefix(" PM") if hour > 12 else suffix  # Feeds write 15:30 PM.
        text = f"{text[: clock.start()]}{hour - extra_hours:02}:00:00{suffix}"
    date_time = _parse_with_dateparser(text) if _YEAR_PATTERN.search(text) else None
    if date_time is None:
        raise ValueError(text)
    return date_time + elapsed


@lru_cache(maxsize=2**16)
def _parse_with_dateparser(text: str) -> datetime | None:
    year_first = _YEAR_FIRST_PATTERN.match(text)
    # `dateparser` reads 2027-13-01 as 13 January.
    if year_first and year_first[1] and int(year_first[1]) > 12:
        return None
    parser = _make_parser("YMD" if year_first else "DMY")
    date_time: datetime | None = parser.get_date_data(text).date_obj
    return date_time


@cache
def _make_parser(date_order: str) -> "DateDataParser":
    from dateparser.data import language_order  # Slow to import.
    from dateparser.date import DateDataParser

    return DateDataParser(
        languages=language_order[:_LANGUAGE_COUNT],
        try_previous_locales=False,  # A result must not depend on earlier values.
        settings={
            "PARSERS": ["absolute-time"],
            "STRICT_PARSING": True,
            "DATE_ORDER": date_order,
            "TIMEZONE": "UTC",
        },
    )


def _suggest_formats(match: re.Match[str]) -> str:
    separator, year, clock_separator, seconds, meridiem = match.groups()
    suffix = separator + ("%Y" if len(year) == 4 else "%y")
    if clock_separator:
        suffix += clock_separator + ("%I:%M" if meridiem else "%H:%M") + (":%S" if seconds else "")
        suffix += meridiem[:-2] + "%p" if meridiem else ""
    return f"use --time-format '%d{separator}%m{suffix}' or --time-format '%m{separator}%d{suffix}'"
