"""Lenient parsers for the ids, numbers and lists in table cells."""

import csv
import re
from contextlib import suppress
from typing import Any

import msgspec

from newsstand.errors import InvalidInputError
from newsstand.formats.record_paths import decode_json_text

_SCIENTIFIC_NOTATION_PATTERN = re.compile(r"\d([.,]\d+)?E\+\d+")
_GROUPED_INTEGER = r"[1-9]\d{{0,2}}(?:[{}'’ \xa0\u202f]\d{{3}})+"
_NUMBER_PATTERNS = {
    ".": re.compile(rf"(\d*|{_GROUPED_INTEGER.format(',')})(?:\.(\d+))?"),
    ",": re.compile(rf"(\d*|{_GROUPED_INTEGER.format('.')})(?:,(\d+))?"),
}
_QUOTED_STRING_PATTERN = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)["]""")


def restore_id(id: str, field: str) -> str:
    """Return an id such as 17.0 as 17, and raise `InvalidInputError` for 1.23E+15.

    Spreadsheets and data frames write both forms when they parse ids as numbers.
    """
    if "+" in id and _SCIENTIFIC_NOTATION_PATTERN.fullmatch(id):
        raise InvalidInputError(
            f"{field}: a spreadsheet rounded the value to {id}; save the column as text"
        )
    return id[:-2] if id.endswith(".0") and id[:-2].isdigit() else id


def interpret_number(cell: str) -> dict[str, float]:
    """Return the value of `cell` for each decimal separator with which it is a valid number."""
    return {
        separator: float(f"0{''.join(filter(str.isdigit, match[1]))}.{match[2] or 0}")
        for separator, pattern in _NUMBER_PATTERNS.items()
        if (match := pattern.fullmatch(cell))
    }


def parse_attribute_cell(cell: str) -> Any:
    """Return a boolean, a decoded JSON value, a list of pipe-separated items, or else `cell`."""
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if (value := decode_json_text(cell)) is not cell:
        return value
    is_list = "|" in cell or cell.startswith(("['", '{"'))
    return split_list(cell, split_on_whitespace=False) if is_list else cell


def split_list(cell: str, *, split_on_whitespace: bool) -> list[Any]:
    """Return the items of a list stored in one cell.

    Accepts a JSON, Python, NumPy or PostgreSQL array, or items separated by pipes, semicolons or
    commas.
    """
    cell = cell.strip()
    if cell[:1] + cell[-1:] in ("[]", "{}"):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(cell, type=list)
        in_braces, cell = cell[0] == "{", cell[1:-1]
        if not _QUOTED_STRING_PATTERN.sub("", cell).strip(", \r\n"):
            return [
                re.sub(r"\\(.)", r"\1", single_quoted or double_quoted)
                for single_quoted, double_quoted in _QUOTED_STRING_PATTERN.findall(cell)
            ]
        if in_braces:
            return next(csv.reader([" ".join(cell.splitlines())], skipinitialspace=True))
    if split_on_whitespace and "://" in cell:  # A URL may hold commas and semicolons.
        items = re.split(r"(?<![\s|;,])[\s|;,]+(?=https?://|$)", cell)
    elif separators := [separator for separator in "|;,\n" if separator in cell]:
        items = cell.split(separators[0])
    else:
        items = cell.split() if split_on_whitespace else [cell]
    return list(filter(None, map(str.strip, items)))
