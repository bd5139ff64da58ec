"""Streaming readers for JSON Lines and JSON documents."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

import msgspec

from newsstand.formats.columns import ColumnMapping
from newsstand.formats.row_layout import Row, RowLayout
from newsstand.formats.text_files import (
    MAX_ROW_LENGTH,
    BoundedLineReader,
    UnreadableFileError,
    make_row_length_error,
)

_ENVELOPE_KEYS = ("articles", "events", "data", "items", "records", "results")
_ARRAY_START_PATTERN = re.compile(rf'\s*(?:\{{\s*("(?:{"|".join(_ENVELOPE_KEYS)})")\s*:\s*)?\[')
_OBJECT_ARRAY_PATTERN = re.compile(r'("\w+")\s*:\s*\[(?=\s*\{)')
_MAX_ENVELOPE_DEPTH, _MAX_ENVELOPE_KEYS = 3, 10
_SEPARATOR_PATTERN = re.compile(r"[\s,]*")


def split_json_lines(stream: IO[str]) -> Iterator[tuple[int, str]]:
    """Yield (line number, JSON text) for each non-blank line."""
    lines = BoundedLineReader(stream)
    for line in lines:
        line_number = lines.end_row()
        if not line.isspace():
            yield line_number, line.lstrip("\ufeff")  # Concatenated files contain further BOMs.


def split_json_document(stream: IO[str]) -> Iterator[tuple[int, str]]:
    """Yield (first line number, JSON text) for each array element or concatenated object."""
    buffer = stream.read(2 * MAX_ROW_LENGTH)
    array_start = _ARRAY_START_PATTERN.match(buffer)
    offset = array_start.end() if array_start else 0
    line_number, counted_offset = 1, 0
    # Used only to find a record's end offset. parse_int=str avoids the limit on integer length.
    find_end = json.JSONDecoder(parse_int=str, strict=False).raw_decode
    while True:
        offset = _SEPARATOR_PATTERN.match(buffer, offset).end()  # type: ignore[union-attr]
        line_number, counted_offset = (
            line_number + buffer.count("\n", counted_offset, offset),
            offset,
        )
        if len(buffer) - offset < MAX_ROW_LENGTH and (chunk := stream.read(MAX_ROW_LENGTH)):
            buffer, offset, counted_offset = buffer[offset:] + chunk, 0, 0
            continue
        if not array_start and offset == len(buffer):
            return
        if array_start and buffer.startswith("]", offset):
            envelope_key, end = array_start[1], offset + 1
            # Concatenated pages of an API repeat the envelope.
            if envelope_key and (
                array_start := re.compile(rf"({envelope_key})\s*:\s*\[").search(buffer, end)
            ):
                offset = array_start.end()
                continue
            if stream.read(1) if envelope_key else buffer[end:].strip():
                raise UnreadableFileError(
                    f"data follows the array that ends on line {line_number}; split the file"
                )
            return
        try:
            _, end = find_end(buffer, offset)
        except (json.JSONDecodeError, RecursionError) as error:
            if len(buffer) - offset < MAX_ROW_LENGTH or not _is_end_of_buffer(error, len(buffer)):
                reason = getattr(error, "msg", "Nested too deeply")
                raise UnreadableFileError(
                    f"malformed or truncated JSON in the record at line {line_number} ({reason})"
                ) from error
            # An object of this size can only be an envelope, whose records are streamed.
            if array_start or not (array_start := _OBJECT_ARRAY_PATTERN.search(buffer, offset)):
                raise make_row_length_error(line_number) from error
            offset = array_start.end()
            continue
        yield line_number, buffer[offset:end]
        offset = end


def parse_json_rows(records: Iterable[tuple[int, str]], columns: ColumnMapping) -> Iterator[Row]:
    """Yield the rows of JSON `records`, unwrapping envelopes such as `{"items": [...]}`."""
    decode = msgspec.json.Decoder(dict[str, Any]).decode
    previous_layout, is_incomplete = None, False
    for line_number, text in records:
        try:
            record = decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            yield line_number, f"not a JSON object: {error}", ()
            continue
        layout = columns.get_layout(tuple(record))
        if layout is not previous_layout:
            previous_layout = layout
            is_incomplete = not layout.columns.keys() >= set(columns.required_fields)
        if not is_incomplete or (items := _find_enveloped_items(record, layout, columns)) is None:
            yield line_number, layout, list(record.values())
            continue
        for item_number, item in enumerate(items, 1):
            position = f"{line_number}, item {item_number}"
            if isinstance(item, dict):
                yield position, columns.get_layout(tuple(item)), list(item.values())
            else:
                yield position, "not a JSON object", ()


def _find_enveloped_items(
    record: dict[str, Any], layout: RowLayout, columns: ColumnMapping
) -> list[Any] | None:
    """Return the array in `record` whose items have more fields than `record` itself, if any."""
    best_items, best_count = None, len(layout.columns)
    for key, items in _iter_arrays(record, _MAX_ENVELOPE_DEPTH):
        first_item = items[0] if items and isinstance(items[0], dict) else {}
        field_count = len(columns.get_layout(tuple(first_item)).columns)
        # Covers an empty page, and items that lack a mapping. A GA4 event also has `items`.
        is_conventional = (
            key in (*_ENVELOPE_KEYS, "content_elements") and len(record) <= _MAX_ENVELOPE_KEYS
        )
        if field_count > best_count or (is_conventional and not best_count):
            best_items, best_count = items, field_count
    return best_items


def _iter_arrays(record: dict[str, Any], depth: int) -> Iterator[tuple[str, list[Any]]]:
    for key, value in record.items():
        if isinstance(value, list):
            yield key, value
        elif isinstance(value, dict) and depth > 1:
            yield from _iter_arrays(value, depth - 1)


def _is_end_of_buffer(error: Exception, buffer_length: int) -> bool:
    """Return whether `error` was caused by reaching the end of the buffer."""
    return isinstance(error, json.JSONDecodeError) and (
        error.msg.startswith("Unterminated") or error.pos > buffer_length - 10
    )
