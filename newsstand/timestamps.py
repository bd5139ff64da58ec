"""Time units, parsing and formatting. Timestamps are UTC epoch seconds, to the millisecond."""

from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from newsstand.errors import InvalidInputError

MILLISECOND = 0.001
MINUTE = 60.0
HOUR = 60 * MINUTE
DAY = 24 * HOUR

MAX_TIMESTAMP = 32_503_680_000 - MILLISECOND  # The end of 2999.
# As seconds this is the year 5138, and as milliseconds 1973.
_MIN_EPOCH_MILLISECONDS = 1e11


def parse_time(value: str | float, field: str, zone: tzinfo = UTC) -> float:
    """Return epoch seconds from ISO 8601, epoch seconds or epoch milliseconds.

    A time with no UTC offset is in `zone`. An invalid `value` raises an error naming `field`.
    """
    try:
        seconds = (
            _parse_text(value.strip(), zone) if isinstance(value, str) else _parse_epoch(value)
        )
        if 0 <= seconds <= MAX_TIMESTAMP:
            return seconds if seconds.is_integer() else round(seconds, 3)  # `round` is slow.
    except (ValueError, OverflowError):
        pass
    raise InvalidInputError(
        f"{field}: {str(value)[:40]!r} is not a time between 1970 and 2999; "
        "use ISO 8601 (2027-01-31T09:30:00Z), or epoch seconds or milliseconds"
    )


def resolve_local_time(local_time: datetime, field: str, zone: tzinfo) -> list[float]:
    """Return the timestamps at which clocks in `zone` show `local_time`: two if it is repeated.

    A time that a daylight-saving transition skips raises an error naming `field`.
    """
    first, second = (local_time.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    if first > second:
        raise InvalidInputError(
            f"{field}: {local_time:%Y-%m-%d %H:%M} does not exist in {zone}, because the clocks "
            "go forward; choose an earlier or a later time"
        )
    return sorted({first, second})


def parse_unambiguous_time(value: str | float, field: str, zone: tzinfo) -> float:
    """Return `parse_time`, but reject a local time that `zone` skips or repeats."""
    seconds = parse_time(value, field, zone)
    if isinstance(value, str) and (local_time := _parse_local_time(value.strip())):
        timestamps = resolve_local_time(local_time, field, zone)
        if len(timestamps) > 1:
            choices = " or ".join(format_time(timestamp, zone) for timestamp in timestamps)
            raise InvalidInputError(f"{field}: {value} occurs twice in {zone}; use {choices}")
    return seconds


def load_zone(name: str, field: str) -> tzinfo:
    """Return the IANA time zone `name`, or raise an error naming `field`."""
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InvalidInputError(f"{field} must be a name like Europe/Oslo") from None


def format_time(seconds: float, zone: tzinfo = UTC) -> str:
    """Return ISO 8601 in `zone`, with milliseconds unless they are 0."""
    date_time = datetime.fromtimestamp(round(seconds, 3), zone)
    precision = "milliseconds" if date_time.microsecond else "seconds"
    return date_time.isoformat(timespec=precision).replace("+00:00", "Z")


def _parse_text(text: str, zone: tzinfo) -> float:
    if _is_epoch(text):
        return _parse_epoch(float(text))
    date_time = datetime.fromisoformat(text)
    return (date_time if date_time.tzinfo else date_time.replace(tzinfo=zone)).timestamp()


def _parse_local_time(text: str) -> datetime | None:
    """Return the valid time `text` if it has no UTC offset."""
    date_time = None if _is_epoch(text) else datetime.fromisoformat(text)
    return date_time if date_time and not date_time.tzinfo else None


def _is_epoch(text: str) -> bool:
    # Up to eight digits are ISO 8601's compact date or a bare year, not epoch seconds.
    return len(text) > 8 and text.replace(".", "", 1).isdigit()


def _parse_epoch(number: float) -> float:
    return number / 1000 if number >= _MIN_EPOCH_MILLISECONDS else float(number)
