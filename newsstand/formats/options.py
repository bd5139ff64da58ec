"""User-supplied options for parsing a record file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, tzinfo

from newsstand.formats.row_conditions import RowCondition


@dataclass(frozen=True)
class FileOptions:
    """Parsing options that cannot be inferred from the file."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """Column name or path by field name; "" declares that the file has no such column."""
    conditions: Sequence[RowCondition] = ()
    """A row is imported only if it satisfies all of them."""
    event_type: str = ""
    """The default for events without a `type`."""
    renamed_types: Mapping[str, str] = field(default_factory=dict)
    """Event type by the file's name for it."""
    encoding: str = "utf-8"
    """A byte-order mark overrides it."""
    skip_rows: int = 0
    """The number of lines before a table's header."""
    has_header: bool = True
    """If False, a table's columns are named 1, 2, 3 and so on."""
    quotes: bool | None = None
    """Whether a leading quotation mark starts a quoted cell. If None, it does, but a cell that
    encloses whole rows is rejected."""
    decimal_separator: str = ""
    time_format: str = ""
    """A `strptime` pattern, or "epoch"."""
    zone: tzinfo = UTC
    """The time zone of timestamps without a UTC offset."""
    allow_future: bool = False
    """Accept far-future timestamps, which are otherwise rejected as probable errors."""
    allow_untimed: bool = False
    """Accept a row without a time even if an unmapped column holds one."""

    def allows_untimed_rows(self, time_field: str) -> bool:
        """Return whether the user has confirmed that `time_field` may be empty."""
        return self.allow_untimed or self.columns.get(time_field) == ""
