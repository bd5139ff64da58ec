"""Reader for comma-, semicolon-, tab- and pipe-delimited tables."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

from newsstand.formats.columns import ColumnMapping
from newsstand.formats.options import FileOptions
from newsstand.formats.row_layout import Row, RowLayout
from newsstand.formats.text_files import MAX_ROW_LENGTH, BoundedLineReader, UnreadableFileError

_DELIMITERS = ",;\t|"
_BLANK_LINE_PATTERN = re.compile(r'[\s,;|"]*|"?sep=."?\s*')
_MAX_HEADER_SEARCH_LINES = 30

csv.field_size_limit(MAX_ROW_LENGTH)


def read_delimited_rows(
    stream: IO[str], columns: ColumnMapping, options: FileOptions
) -> Iterator[Row]:
    """Yield the data rows, each with its first line number."""
    lines = BoundedLineReader(stream)
    first_line, delimiter, layout = _find_header(lines, columns, options)
    if not layout:
        return
    header = list(layout.names)
    column_count = len(header)
    csv_reader = csv.reader(
        lines if options.has_header else chain([first_line], lines),
        delimiter=delimiter,
        quotechar=None if options.quotes is False else '"',
        skipinitialspace=True,
        strict=True,
    )
    while True:
        try:
            for raw_cells in csv_reader:
                line_number, cells = lines.end_row(), list(map(str.strip, raw_cells))
                if not any(cells) or (cells[0] == header[0] and cells[:column_count] == header):
                    continue  # Concatenated files repeat the header.
                is_aligned = len(cells) == column_count or (
                    len(cells) > column_count and not any(cells[column_count:])
                )
                if lines.line_count > line_number and (
                    not is_aligned
                    or (options.quotes is None and _encloses_rows(raw_cells, delimiter))
                ):
                    yield line_number, _format_stray_quote_error(lines.line_count), ()
                elif is_aligned:
                    yield line_number, layout, cells
                else:
                    message = _format_cell_count_error(len(cells), column_count, delimiter)
                    yield line_number, message, ()
            return
        except csv.Error:
            message = (
                f"a quoted cell is not closed properly (skipped through line {lines.line_count}); "
                "double the quotation marks inside it, or use --no-quotes if they are literal"
            )
            yield lines.end_row(), message, ()


def _find_header(
    lines: BoundedLineReader, columns: ColumnMapping, options: FileOptions
) -> tuple[str, str, RowLayout | None]:
    """Consume `lines` through the header, or through the first row if there is no header.

    Return (that line, delimiter, layout). The layout is None if the file is empty.
    """
    for line in lines:
        if lines.line_count <= options.skip_rows or _BLANK_LINE_PATTERN.fullmatch(line):
            lines.end_row()
            continue
        if options.has_header:
            delimiter, layout = _split_header(line, columns)
            if columns.get_missing_fields(layout):
                _reject_preamble(lines, columns)
            lines.end_row()
        else:
            delimiter, layout = _number_columns(line, columns, options)
        columns.require_columns(layout)
        return line, delimiter, layout
    return "", ",", None


def _split_header(line: str, columns: ColumnMapping) -> tuple[str, RowLayout]:
    """Return the delimiter and the layout that yield the most known columns."""
    splits = []
    for delimiter in _DELIMITERS:
        (cells,) = csv.reader([line.rstrip(delimiter + "\r\n ")], delimiter=delimiter)
        names = tuple(cell.strip().strip('"') for cell in cells)
        splits.append((delimiter, columns.get_layout(names, "text")))
    return max(splits, key=lambda split: (len(split[1].columns), len(split[1].names)))


def _number_columns(
    line: str, columns: ColumnMapping, options: FileOptions
) -> tuple[str, RowLayout]:
    """Return the delimiter and the layout of a table whose first row is `line`."""
    # A tab is rarely part of a value, whereas one JSON cell may hold hundreds of commas.
    delimiter = "\t" if "\t" in line else max(_DELIMITERS, key=line.count)
    quote_character = None if options.quotes is False else '"'
    (cells,) = csv.reader([line], delimiter=delimiter, quotechar=quote_character)
    names = tuple(str(number) for number in range(1, len(cells) + 1))
    return delimiter, columns.get_layout(names, "text")


def _reject_preamble(lines: BoundedLineReader, columns: ColumnMapping) -> None:
    """Raise an error that suggests `--skip-rows` if one of the next lines is a valid header."""
    first_line_number = lines.end_row()
    for line in islice(lines, _MAX_HEADER_SEARCH_LINES):
        line_number = lines.end_row()
        if not columns.get_missing_fields(_split_header(line, columns)[1]):
            raise UnreadableFileError(
                f"line {first_line_number} is not a header, but line {line_number} looks like one; "
                f"use --skip-rows {line_number - 1}"
            )


def _encloses_rows(cells: list[str], delimiter: str) -> bool:
    """Return whether each line of a multi-line row would be a complete row without its quotes."""
    row_lines = [line for line in delimiter.join(cells).splitlines() if line.strip()]
    # In prose, a space follows a comma or a semicolon.
    return len(row_lines) > 1 and all(
        line.count(delimiter) - line.count(delimiter + " ") == len(cells) - 1 for line in row_lines
    )


def _format_stray_quote_error(last_line_number: int) -> str:
    return (
        f"a quotation mark joins the rows through line {last_line_number} into one cell; "
        "use --no-quotes if quotation marks are literal, or --quotes if that cell is intended"
    )


def _format_cell_count_error(actual: int, expected: int, delimiter: str) -> str:
    hint = (
        f"quote cells that contain {delimiter!r}" if actual > expected else "add the missing cells"
    )
    return f"{actual} cells, but the header has {expected}; {hint}"
