"""Detection of unmapped columns that hold timestamps, from their values."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from newsstand.errors import InvalidInputError
from newsstand.formats.dates import AmbiguousDateError, parse_date
from newsstand.formats.options import FileOptions
from newsstand.formats.record_paths import iter_leaves
from newsstand.formats.row_layout import RowLayout
from newsstand.timestamps import DAY

_MAX_SAMPLED_CELLS = 200
_MAX_JUDGED_VALUES = 15
_MAX_TIME_LENGTH = 80
_YEAR = 365.25 * DAY
_SPREADSHEET_EPOCH_DAYS = 25_569
_PLACEHOLDERS = (0, "0", "", "0000-00-00", "0000-00-00 00:00:00")
_NUMBER_PATTERN = re.compile(r"\d+(\.\d+)?([eE]\+?\d+)?")
_COMPACT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# Rules out version numbers, addresses and lists of ids, which parse as ambiguous dates.
_NUMERIC_DATE_PATTERN = re.compile(
    r"(?<![\w./-])([0-3]?\d([./-] ?)[0-3]?\d\2(19|20)\d\d|[0-3]?\d([/-])[0-3]?\d\4\d\d)(?![\w./-])"
    r"|\d:\d\d"
)
_YEAR_AND_CLOCK_PATTERN = re.compile(r"\S*(19|20)\d\d\S{0,7}[ T:_]\d\d?:\d\d\S*( \S+)?")
# A number in the range of times may equally be an id or a count, so only there names matter.
_TIME_NAME_PATTERN = re.compile(r"(?i)date|time|stamp|publi|creat")
_NUMBER_NAME_PATTERN = re.compile(
    r"((?<![a-zA-Z])|(?<=[a-z])(?=[A-Z]))"
    r"(?i:ids?|uid|guid|key|no|nr|number|code|count|total|views|size|bytes|phone|hash)$"
)


def find_time_columns(
    rows: Iterable[tuple[RowLayout, Sequence[Any]]], options: FileOptions, now: float
) -> dict[str, Any]:
    """Return an example value by name or path, for each unmapped column of mostly timestamps."""
    samples: defaultdict[str, list[Any]] = defaultdict(list)
    cell_counts: Counter[str] = Counter()
    previous_layout, indices = None, []
    for layout, cells in rows:
        if layout is not previous_layout:
            previous_layout, names = layout, layout.names
            indices = [
                i for i in layout.unmapped_indices if cell_counts[names[i]] < _MAX_SAMPLED_CELLS
            ]
        if not indices:
            if layout.format == "json":  # A later record may have other keys.
                continue
            break
        for index in [index for index in indices if cells[index] not in layout.null_values]:
            cell_counts[names[index]] += 1
            if cell_counts[names[index]] >= _MAX_SAMPLED_CELLS:
                indices.remove(index)
            for path, value in iter_leaves(names[index], cells[index]):
                if len(samples[path]) < _MAX_JUDGED_VALUES and value not in _PLACEHOLDERS:
                    samples[path].append(value)
    mapped_paths = set(options.columns.values())
    time_columns = {}
    for path, values in samples.items():
        if path not in mapped_paths and (times := _select_times(path, values, options, now)):
            time_columns[path] = times[0]
    return time_columns


def _select_times(path: str, values: list[Any], options: FileOptions, now: float) -> list[Any]:
    """Return the timestamps among `values` if they are at least half, and otherwise none."""
    times = []
    for checked_count, value in enumerate(values, 1):
        text = str(value).strip()
        if _NUMBER_PATTERN.fullmatch(text):
            is_time = _is_numeric_time(text, path, now)
        else:
            is_time = _is_text_time(text, options)
        if is_time:
            times.append(value)
        elif 2 * (checked_count - len(times)) > len(values):
            return []
    return times


def _is_numeric_time(text: str, path: str, now: float) -> bool:
    if _NUMBER_NAME_PATTERN.search(path):
        return False
    candidates, max_age = [float(text) / scale for scale in (1, 1e3, 1e6, 1e9)], 15 * _YEAR
    if time_format := _COMPACT_FORMATS.get(len(text)):
        with suppress(ValueError):
            candidates.append(datetime.strptime(text, time_format).replace(tzinfo=UTC).timestamp())
    if _TIME_NAME_PATTERN.search(path):
        candidates.append((float(text) - _SPREADSHEET_EPOCH_DAYS) * DAY)
        max_age = 35 * _YEAR
    return any(-_YEAR < now - seconds < max_age for seconds in candidates)


def _is_text_time(text: str, options: FileOptions) -> bool:
    # Skips most titles and links, for which `dateparser` would try every language.
    digit_count = sum(map(str.isdigit, text[:_MAX_TIME_LENGTH]))
    if len(text) > min(_MAX_TIME_LENGTH, 8 * digit_count) or text.startswith(("/", "http")):
        return False
    if _YEAR_AND_CLOCK_PATTERN.fullmatch(text):  # Even in a format that requires --time-format.
        return True
    try:
        parse_date(text, "", options.zone, options.time_format)
    except AmbiguousDateError:
        return bool(_NUMERIC_DATE_PATTERN.search(text))
    except InvalidInputError:
        return False
    return True
