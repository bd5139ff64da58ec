"""Checks of an import's options against its files, before anything is stored.

They read only as far as necessary, which for most files is the first row.
"""

import shlex
from collections.abc import Sequence
from itertools import islice
from typing import Any

from msgspec import Struct

from newsstand.errors import InvalidInputError
from newsstand.formats.columns import ColumnMapping, format_names
from newsstand.formats.record_files import RecordFile
from newsstand.formats.record_paths import iter_leaves
from newsstand.formats.row_conditions import format_comparable_texts
from newsstand.formats.row_layout import Column

_MAX_LEADING_UNTIMED_ROWS = 1000
_MAX_EXAMPLES = 10


def check_files(files: Sequence[RecordFile], schema: type[Struct]) -> None:
    """Raise `InvalidInputError` if an option matches no row, or a file's times would be ignored."""
    if files:
        _check_mapping(files, ColumnMapping(schema, files[0].options))
        _check_conditions(files, ColumnMapping(schema, files[0].options))
    for file in files:
        _check_time_field(file, ColumnMapping(schema, file.options))


def _check_mapping(files: Sequence[RecordFile], columns: ColumnMapping) -> None:
    """Require that each mapped column exists, and each mapped path has a value, in some row."""
    unmatched_fields, first_row = list(columns.mapped_paths), None
    for layout, cells in (row for file in files for row in file.scan_rows(columns)):
        first_row = first_row or (layout, cells)
        unmatched_fields = [
            field for field in unmatched_fields if not _has_value(layout.columns.get(field), cells)
        ]
        if not unmatched_fields:
            return
    if first_row:
        field, (layout, cells) = unmatched_fields[0], first_row
        # If the path starts correctly, list what is below its start.
        indices = layout.columns[field].indices if field in layout.columns else ()
        if indices:
            layout.columns[field].get_value(cells)  # Raises the error of an invalid function call.
        paths = {path: None for i in indices for path, _ in iter_leaves(layout.names[i], cells[i])}
        raise InvalidInputError(
            f"--map {field}={columns.mapped_paths[field].text} matches nothing in "
            f"{_format_file_names(files)}; the first row has {format_names(paths or layout.names)}"
        )


def _check_conditions(files: Sequence[RecordFile], columns: ColumnMapping) -> None:
    """Require that some row satisfies all conditions, and that their columns exist."""
    if not columns.conditions:
        return
    rejected_values: dict[str, None] = {}
    unseen_columns, has_match = {condition.column for condition in columns.conditions}, False
    for layout, cells in (row for file in files for row in file.scan_rows(columns)):
        has_match = has_match or layout.matches_conditions(cells)
        for condition, column in layout.condition_columns:
            if _has_value(column, cells):
                unseen_columns.discard(condition.column)
            value = column.find_value(cells) if column else None
            if len(rejected_values) < _MAX_EXAMPLES and not condition.accepts_value(value):
                rejected_values[f"{condition.column}={format_comparable_texts(value)[0]}"] = None
        if has_match and not unseen_columns:
            return
    if has_match or rejected_values:
        options = " ".join(f"--where {condition}" for condition in columns.conditions)
        reason = (
            f"no row has the column {format_names(sorted(unseen_columns))}"
            if unseen_columns
            else f"rows have {format_names(rejected_values)}"
        )
        raise InvalidInputError(
            f"{options} matches nothing in {_format_file_names(files)}; {reason}"
        )


def _check_time_field(file: RecordFile, columns: ColumnMapping) -> None:
    """Require a decision if the first rows have no time, and an unmapped column holds times."""
    field = columns.time_field
    if file.options.allows_untimed_rows(field):
        return
    rows = islice(file.scan_selected_rows(columns), _MAX_LEADING_UNTIMED_ROWS)
    if any(layout.get_value(field, cells) is not None for layout, cells in rows):
        return
    if time_columns := file.find_time_columns(columns):
        examples = ", ".join(
            f"{name[:80]!r} ({value})"
            for name, value in islice(time_columns.items(), _MAX_EXAMPLES)
        )
        column = next(iter(time_columns)) if len(time_columns) == 1 else "COLUMN"
        option = shlex.quote(f"{field}={column}")
        raise InvalidInputError(
            f"{file.name}: {field} is empty, but there are times in {examples}; "
            f"use --map {option}, or --map {field}= to import without times"
        )


def _has_value(column: Column | None, cells: Sequence[Any]) -> bool:
    """Return whether the row has the column, even if empty, or a value at its path."""
    return column is not None and (column.index is not None or column.find_value(cells) is not None)


def _format_file_names(files: Sequence[RecordFile]) -> str:
    return files[0].name if len(files) == 1 else f"the {len(files)} files"
