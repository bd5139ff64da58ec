"""Reading of plain or gzipped text files, with row length and decompression limits."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from newsstand.errors import InvalidInputError

MAX_ROW_LENGTH = 4_000_000

# Real logs compress about 10:1; a decompression bomb about 1000:1.
_MAX_EXPANSION_RATIO = 200
_EXPANSION_EXEMPT_BYTES = 16_000_000
_ENCODINGS_BY_BOM = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",  # It starts with UTF-16's.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class UnreadableFileError(InvalidInputError):
    """An error in the whole file rather than in one row. The message omits the file name."""


def is_expansion_allowed(compressed_size: int, decompressed_size: int) -> bool:
    """Return False if the sizes indicate a decompression bomb."""
    return decompressed_size <= max(_EXPANSION_EXEMPT_BYTES, _MAX_EXPANSION_RATIO * compressed_size)


def check_expansion(compressed_size: int, decompressed_size: int) -> None:
    """Raise `UnreadableFileError` if the sizes indicate a decompression bomb."""
    if not is_expansion_allowed(compressed_size, decompressed_size):
        raise UnreadableFileError(
            f"the file decompresses to over {_MAX_EXPANSION_RATIO} times its size; "
            "if that is expected, import it as uncompressed text"
        )


def make_row_length_error(line_number: int) -> UnreadableFileError:
    """Return the error for a record longer than `MAX_ROW_LENGTH`."""
    return UnreadableFileError(
        f"the record at line {line_number} is over the limit of {MAX_ROW_LENGTH:,} characters; "
        "close its quotes, or put each record on a separate line"
    )


@contextmanager
def open_binary(path: Path) -> Iterator[io.BufferedReader]:
    """Yield a byte stream of `path`, decompressing gzip."""
    with path.open("rb") as file:
        is_gzip = file.peek(2)[:2] == b"\x1f\x8b"
        try:
            yield io.BufferedReader(_BoundedGzipReader(file)) if is_gzip else file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UnreadableFileError(
                f"the gzip data is corrupt ({error}); copy the file again"
            ) from error


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Yield a text stream of `path`, decompressing gzip. A BOM overrides `encoding`."""
    with open_binary(path) as stream:
        prefix = stream.peek(4)
        encoding = next(
            (name for bom, name in _ENCODINGS_BY_BOM.items() if prefix.startswith(bom)), encoding
        )
        try:
            yield io.TextIOWrapper(stream, encoding, newline="")
        except UnicodeError as error:
            raise make_encoding_error(encoding) from error


def make_encoding_error(encoding: str) -> UnreadableFileError:
    """Return the error for a file that cannot be decoded as `encoding`."""
    return UnreadableFileError(
        f"the file is not {encoding.upper().removesuffix('-SIG')} text; pass its encoding, as in "
        "--encoding cp1252 or --encoding utf-16-le, or save it as UTF-8 CSV"
    )


class BoundedLineReader:
    """Iterates over lines, rejecting a row over `MAX_ROW_LENGTH` before it is fully in memory."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream
        self.line_count = 0
        self._remaining_length = MAX_ROW_LENGTH
        self._row_start = 1

    def __iter__(self) -> Iterator[str]:
        while line := self._stream.readline(self._remaining_length + 1):
            self.line_count += 1
            self._remaining_length -= len(line)
            if self._remaining_length < 0:
                raise make_row_length_error(self._row_start)
            yield line

    def end_row(self) -> int:
        """Return the finished row's first line number, and reset the length limit."""
        start, self._row_start = self._row_start, self.line_count + 1
        self._remaining_length = MAX_ROW_LENGTH
        return start


class _BoundedGzipReader(io.RawIOBase):
    """A gzip stream that checks the expansion ratio before each read."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._gzip = gzip.GzipFile(fileobj=file)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        check_expansion(self._file.tell(), self._gzip.tell())
        return self._gzip.readinto(buffer)
