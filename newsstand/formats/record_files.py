"""Streaming of validated articles and events from a file in any supported format."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from newsstand.data.records import Article, Event
from newsstand.errors import InvalidInputError
from newsstand.formats.columns import ColumnMapping, format_names
from newsstand.formats.options import FileOptions
from newsstand.formats.record_paths import RecordPath, iter_leaves
from newsstand.formats.row_errors import RowErrorHandler, format_row_error
from newsstand.formats.row_layout import RowLayout
from newsstand.formats.row_parsers import ArticleRow, EventRow, RowParser
from newsstand.formats.row_readers import is_parquet_file, read_rows
from newsstand.formats.text_files import UnreadableFileError
from newsstand.formats.time_columns import find_time_columns
from newsstand.formats.value_parsers import interpret_number
from newsstand.formats.wordpress.visibility import get_row_hidden_reason, has_post_columns

T = TypeVar("T")

_MAX_LEADING_REJECTIONS = 1000
_DECIMAL_SAMPLE_SIZE = 1000


class RecordFile:
    """A re-readable file of records. A record's `received_at` is 0 unless the file sets it."""

    def __init__(self, path: Path, options: FileOptions, now: float, name: str = "") -> None:
        self.path = path
        self.name = name or str(path)
        self.warnings: list[str] = []
        """Messages about the ignored columns of the last complete read."""
        self.filtered_count = 0
        """The number of rows that `options.conditions` excluded from the last read."""
        self.skipped_counts: Counter[str] = Counter()
        """The WordPress posts of the last read that are not public, by reason."""
        self.options = options
        self._now = now
        self._parser = RowParser(options, now, self._has_decimal_commas)
        self._time_columns: dict[str, Any] | None = None

    def read_articles(self, on_row_error: RowErrorHandler) -> Iterator[Article]:
        """Return an iterator of valid articles. Invalid rows go to `on_row_error`."""
        columns = ColumnMapping(ArticleRow, self.options)
        return self._read_records(columns, self._parser.parse_article, on_row_error)

    def read_events(self, on_row_error: RowErrorHandler) -> Iterator[Event]:
        """Return an iterator of valid events.

        Invalid rows go to `on_row_error`. Times are not clamped, so `time` may be in the future or
        `NO_TIME`.
        """
        columns = ColumnMapping(EventRow, self.options)
        return self._read_records(columns, self._parser.parse_event, on_row_error)

    def scan_rows(
        self, columns: ColumnMapping, *, all_columns: bool = False
    ) -> Iterator[tuple[RowLayout, Sequence[Any]]]:
        """Yield the layout and the cells of each well-formed row."""
        with self._prefix_errors_with_name():
            rows = read_rows(self.path, columns, self.options, all_columns=all_columns)
            yield from ((layout, cells) for _, layout, cells in rows if not isinstance(layout, str))

    def scan_selected_rows(
        self, columns: ColumnMapping, *, all_columns: bool = False
    ) -> Iterator[tuple[RowLayout, Sequence[Any]]]:
        """Yield the well-formed rows that satisfy the conditions."""
        for layout, cells in self.scan_rows(columns, all_columns=all_columns):
            if layout.matches_conditions(cells):
                yield layout, cells

    def find_time_columns(self, columns: ColumnMapping) -> dict[str, Any]:
        """Return an example by name, for each unmapped column with times in the untimed rows."""
        if self._time_columns is None:
            untimed_rows = (
                (layout, cells)
                for layout, cells in self.scan_selected_rows(columns, all_columns=True)
                if layout.get_value(columns.time_field, cells) is None
            )
            self._time_columns = find_time_columns(untimed_rows, self.options, self._now)
        return self._time_columns

    def _has_decimal_commas(self) -> bool:
        rows = self.scan_selected_rows(ColumnMapping(EventRow, self.options))
        values = (layout.get_value("dwell_seconds", cells) for layout, cells in rows)
        texts = map(str, islice(filter(None, values), _DECIMAL_SAMPLE_SIZE))
        return any(list(interpret_number(text)) == [","] for text in texts if "," in text)

    def _read_records(
        self,
        columns: ColumnMapping,
        parse_record: Callable[[dict[str, Any]], T],
        on_row_error: RowErrorHandler,
    ) -> Iterator[T]:
        unit = "row" if is_parquet_file(self.path) else "line"
        has_valid_row, rejected_count, filtered_count = False, 0, 0
        previous_layout, time_field = None, columns.time_field
        self.skipped_counts, may_be_posts = Counter(), False
        allows_untimed = self.options.allows_untimed_rows(time_field)
        with self._prefix_errors_with_name():
            for position, layout, cells in read_rows(self.path, columns, self.options):
                try:
                    if isinstance(layout, str):
                        raise InvalidInputError(layout)
                    if layout is not previous_layout:
                        columns.record_ignored_columns(previous_layout := layout)
                        may_be_posts = time_field != "time" and has_post_columns(layout.names)
                    if columns.conditions and not layout.matches_conditions(cells):
                        filtered_count += 1
                        continue
                    if may_be_posts and (reason := get_row_hidden_reason(layout.names, cells)):
                        self.skipped_counts[reason] += 1
                        continue
                    values = layout.get_field_values(cells)
                    if time_field not in values and not allows_untimed:
                        self._reject_ignored_time(columns, layout, cells)
                    record = parse_record(values)
                except (InvalidInputError, msgspec.ValidationError) as error:
                    message = format_row_error(error)
                    on_row_error(f"{self.name}, {unit} {position}", message)
                    rejected_count += 1
                    if rejected_count == _MAX_LEADING_REJECTIONS and not has_valid_row:
                        raise UnreadableFileError(
                            f"aborted, the first {rejected_count:,} rows are all invalid: {message}"
                        ) from error
                else:
                    has_valid_row = True
                    yield record
        self.filtered_count = filtered_count
        if columns.ignored_columns:
            names = format_names(columns.ignored_columns)
            self.warnings = [f"{self.name}: ignored the columns {names}"]

    def _reject_ignored_time(
        self, columns: ColumnMapping, layout: RowLayout, cells: Sequence[Any]
    ) -> None:
        """Raise `InvalidInputError` if an untimed row has a time in an unmapped column."""
        if not (layout.unmapped_indices and (time_columns := self.find_time_columns(columns))):
            return
        field = columns.time_field
        for index in layout.unmapped_indices:
            for path, value in iter_leaves(layout.names[index], cells[index]):
                if path in time_columns and value not in layout.null_values:
                    column = layout.columns.get(field)
                    expression = column.path.expression if column else field
                    option = shlex.quote(f"{field}={expression} || {RecordPath(path).expression}")
                    raise InvalidInputError(
                        f"{field}: empty, but {path[:80]!r} holds a time; use --map {option}, "
                        "or --allow-untimed to import such rows without a time"
                    )

    @contextmanager
    def _prefix_errors_with_name(self) -> Iterator[None]:
        try:
            yield
        except UnreadableFileError as error:
            raise InvalidInputError(f"{self.name}: {error}") from error
