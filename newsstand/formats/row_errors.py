"""Callbacks and messages for rows that fail parsing or validation."""

from collections.abc import Callable
from typing import get_args

import msgspec

from newsstand.data.records import EventType
from newsstand.errors import InvalidInputError

RowErrorHandler = Callable[[str, str], None]
"""Takes the row's location, such as "clicks.csv, line 7", and the error message."""


def raise_row_error(location: str, message: str) -> None:
    """Raise `InvalidInputError`, so that one invalid row aborts the read."""
    raise InvalidInputError(f"{location}: {message}")


def ignore_row_error(location: str, message: str) -> None:
    """Discard the error. Used by preliminary passes, since the import pass reports it."""


def format_row_error(error: Exception) -> str:
    """Return the message for a rejected row, starting with the field name."""
    if not isinstance(error, msgspec.ValidationError):
        return str(error)
    message, _, path = str(error).rpartition(" - at `$.")
    if not message:
        field = path.split("`")[1] if "`" in path else path
        hint = "--type view" if field == "type" else f"--map {field}=COLUMN"
        return f"{field}: missing value; provide one, or use {hint}"
    if path == "type`":
        return (
            f"type: {message[:80]}; use {', '.join(get_args(EventType))}, "
            "or pass --rename-type NAME=TYPE or --where"
        )
    if path == "dwell_seconds`":
        return "dwell_seconds: expected a number from 0 to 10000000, such as 12.5"
    field = path.rstrip("`")
    if message.endswith("got `object`"):
        field = field.partition("[")[0]
        return (
            f"{field}: {message[:200]}; select a nested value with --map {field}=COLUMN.KEY, "
            f"or ignore the column with --map {field}="
        )
    return f"{field}: {message[:200]}"
