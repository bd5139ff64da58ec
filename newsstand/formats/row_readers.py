"""Selection of the reader for a file's format."""

from collections.abc import Iterator
from pathlib import Path

from newsstand.formats.columns import ColumnMapping
from newsstand.formats.delimited import read_delimited_rows
from newsstand.formats.json_records import parse_json_rows, split_json_document, split_json_lines
from newsstand.formats.options import FileOptions
from newsstand.formats.row_layout import Row
from newsstand.formats.text_files import UnreadableFileError, make_encoding_error, open_text

_ADVICE_BY_SIGNATURE = {
    b"PK\x03\x04": "the file is a spreadsheet (.xlsx or .ods) or a ZIP archive; "
    "save the sheet as CSV UTF-8, or extract the archive, and import that file",
    b"\xd0\xcf\x11\xe0": "the file is an Excel workbook; "
    "save the sheet as CSV UTF-8, and import that file",
}


def is_parquet_file(path: Path) -> bool:
    """Return whether the file has Parquet's signature or suffix."""
    return _read_signature(path) == b"PAR1" or path.suffix.lower() == ".parquet"


def read_rows(
    path: Path, columns: ColumnMapping, options: FileOptions, *, all_columns: bool = False
) -> Iterator[Row]:
    """Yield the rows of a file in any supported format.

    Without `all_columns`, the cells of unused columns may be None.
    """
    if advice := _ADVICE_BY_SIGNATURE.get(_read_signature(path)):
        raise UnreadableFileError(advice)
    if is_parquet_file(path):
        from newsstand.formats.parquet import read_mapped_parquet_rows  # Slow to import.

        yield from read_mapped_parquet_rows(path, columns, all_columns=all_columns)
        return
    with open_text(path, options.encoding) as stream:
        prefix = stream.read(4096).lstrip()
    if "\0" in prefix[:8]:
        raise make_encoding_error(options.encoding)
    if prefix.startswith(("<?xml", "<rss", "<feed")):
        raise UnreadableFileError(
            "the file is XML; use `newsstand import feed` or `newsstand import wordpress`"
        )
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    with open_text(path, options.encoding) as stream:
        is_table = suffix in (".csv", ".tsv") and not prefix.startswith(('{"', "[{", "[\n"))
        if not is_table and _is_json_document(prefix, suffix):
            yield from parse_json_rows(split_json_document(stream), columns)
        elif not is_table and (prefix.startswith("{") or suffix in (".jsonl", ".ndjson")):
            yield from parse_json_rows(split_json_lines(stream), columns)
        else:
            yield from read_delimited_rows(stream, columns, options)


def _read_signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _is_json_document(prefix: str, suffix: str) -> bool:
    first_line = prefix.partition("\n")[0].rstrip()
    if prefix.startswith("[") or first_line == "{":
        return True
    return suffix == ".json" and not first_line.endswith("}")
