"""Extraction of field values from rows with one sequence of column names."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

from more_itertools import collapse

from newsstand.errors import InvalidInputError
from newsstand.formats.record_paths import RecordPath
from newsstand.formats.row_conditions import RowCondition
from newsstand.formats.text_files import UnreadableFileError
from newsstand.formats.value_parsers import parse_attribute_cell, restore_id

ATTRIBUTE_PREFIX = "attributes."

_ID_FIELDS = frozenset(["id", "user_id", "article_id", "event_id", "request_id"])
_NULL_CELLS = frozenset(["", "NULL", "null", "\\N", "NaN", "N/A", "#N/A"])
_NULL_VALUES = (None, "")

RowFormat = Literal["text", "json", "parquet"]
"""In text every cell is a string, and only in JSON may the columns differ between rows."""
Row = tuple[int | str, "RowLayout | str", Sequence[Any]]
"""A line or row number, the layout of the row or else an error message, and its cells."""


class Column:
    """Reads a value from a row's cells: the cell at `index`, or else the value at `path`."""

    def __init__(self, layout: "RowLayout", path: RecordPath) -> None:
        self.path = path
        self._null_values = layout.null_values
        # A column's literal name takes precedence over a path, and that over a similar name.
        is_name = path.text in layout.names or path.keys == {path.text}
        self._indices_by_key = {
            key: index
            for key in (() if is_name else path.keys)
            if (index := layout.find_index(key)) is not None
        }
        self.index = None if self._indices_by_key else layout.find_index(path.text)
        self.indices = [*self._indices_by_key.values()] if self.index is None else [self.index]

    def __bool__(self) -> bool:
        return bool(self.indices)

    def get_value(self, cells: Sequence[Any]) -> Any:
        """Return the value in `cells`, or None if it is null or empty."""
        if self.index is not None:
            return None if (cell := cells[self.index]) in self._null_values else cell
        record = {
            key: cell
            for key, index in self._indices_by_key.items()
            if (cell := cells[index]) not in self._null_values
        }
        value = self.path.get_value(record) if record else None
        return None if value in _NULL_VALUES or value == [] else value

    def find_value(self, cells: Sequence[Any]) -> Any:
        """Return the same as `get_value`, but None if a function of the path fails."""
        try:
            return self.get_value(cells)
        except InvalidInputError:
            return None


class RowLayout:
    """Maps rows with the columns `names` to the fields in `paths`."""

    def __init__(
        self,
        names: tuple[str, ...],
        format: RowFormat,
        paths: Mapping[str, RecordPath],
        conditions: Iterable[RowCondition],
        mapped_fields: Iterable[str],
    ) -> None:
        """A list is converted to the field's type only for the explicitly `mapped_fields`."""
        self.names = names
        self.format = format
        self._is_text = is_text = format == "text"
        self.null_values: Collection[Any] = _NULL_CELLS if is_text else _NULL_VALUES
        self._normalized_names = [normalize_name(name) for name in names]
        self.columns = {
            field: column for field, path in paths.items() if (column := Column(self, path))
        }
        # A condition may also name a field.
        self.condition_columns = [
            (
                condition,
                Column(self, RecordPath(name := condition.column)) or self.columns.get(name),
            )
            for condition in conditions
        ]
        used_columns = [*self.columns.values(), *(column for _, column in self.condition_columns)]
        self.used_indices = {index for column in used_columns if column for index in column.indices}
        mapped_indices = {column.index for column in self.columns.values()}
        self.unmapped_indices = sorted(set(range(len(names))) - mapped_indices)
        """The columns that no field reads as a whole."""
        self.ignored_names = [
            name for index, name in enumerate(names) if name and index not in self.used_indices
        ]

        self._field_indices = [
            (field, column.index)
            for field, column in self.columns.items()
            if column.index is not None
        ]
        self._nested_columns = [item for item in self.columns.items() if item[1].index is None]
        self._reshaped_fields = [] if is_text else list(mapped_fields)
        self._id_indices = [
            item for item in self._field_indices if is_text and item[0] in _ID_FIELDS
        ]
        self._attribute_fields = [name for name in self.columns if name.startswith("attributes")]
        self._needs_reshaping = bool(
            self._nested_columns or self._reshaped_fields or self._attribute_fields
        )

    def find_index(self, name: str) -> int | None:
        """Return a column's index, ignoring case and punctuation if there is no exact match."""
        if self.names.count(name) == 1:
            return self.names.index(name)
        match_count = self._normalized_names.count(normalized_name := normalize_name(name))
        if match_count > 1:
            raise UnreadableFileError(f"two columns match {name!r}; rename or remove one")
        return self._normalized_names.index(normalized_name) if match_count else None

    def matches_conditions(self, cells: Sequence[Any]) -> bool:
        """Return whether the row satisfies every `--where` condition."""
        for condition, column in self.condition_columns:
            if not condition.accepts_value(column.find_value(cells) if column else None):
                return False
        return True

    def get_value(self, field: str, cells: Sequence[Any]) -> Any:
        """Return the unvalidated value of `field`, or None if the row has none."""
        column = self.columns.get(field)
        return column.find_value(cells) if column else None

    def get_field_values(self, cells: Sequence[Any]) -> dict[str, Any]:
        """Return the row's non-null values by field name."""
        null_values = self.null_values
        values = {
            field: cell
            for field, index in self._field_indices
            if (cell := cells[index]) not in null_values
        }
        for field, index in self._id_indices:
            if "." in (id := cells[index]) or "+" in id:
                values[field] = restore_id(id, field)
        if self._needs_reshaping:
            self._reshape_values(values, cells)
        return values

    def _reshape_values(self, values: dict[str, Any], cells: Sequence[Any]) -> None:
        """Add the nested values, and convert lists and attributes to their fields' types."""
        for field, column in self._nested_columns:
            if (value := column.get_value(cells)) is not None:
                values[field] = _fit_list(field, value) if isinstance(value, list) else value
        for field in self._reshaped_fields:
            if isinstance(value := values.get(field), list):
                values[field] = _fit_list(field, value)
        if self._attribute_fields:
            self._merge_attributes(values)

    def _merge_attributes(self, values: dict[str, Any]) -> None:
        """Move the `attributes.NAME` entries of `values` into its `attributes` object."""
        attributes = values.get("attributes", {})
        if isinstance(attributes, str):
            attributes = parse_attribute_cell(attributes)
        if not isinstance(attributes, dict):
            return  # Validation reports it.
        for field in self._attribute_fields:
            if field != "attributes" and (value := values.pop(field, None)) is not None:
                is_cell = self._is_text and isinstance(value, str)
                name = field.removeprefix(ATTRIBUTE_PREFIX)
                attributes[name] = parse_attribute_cell(value) if is_cell else value
        values["attributes"] = {
            name: [str(item) if type(item) is int else item for item in value]
            if isinstance(value, list)
            else value
            for name, value in attributes.items()
        }


def _fit_list(field: str, value: list[Any]) -> Any:
    """Return a possibly nested list in the shape that `field` requires."""
    items = [item for item in collapse(value, base_type=dict) if item not in _NULL_VALUES]
    if field in ("tags", "article_ids") or field.startswith("attributes"):
        return items
    if field == "body" and all(isinstance(item, str) for item in items):
        return "\n\n".join(items)
    if field in _ID_FIELDS and len(items) > 1:
        return items  # Validation rejects it.
    return items[0] if items else None


@lru_cache(maxsize=1024)
def normalize_name(name: str) -> str:
    """Return `name` without case, spaces and punctuation, so that "User ID" equals `user_id`."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name
