"""The files of `newsstand newsletter`: user ids, the journal of a run, and the output formats."""

import csv
import fcntl
import io
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import msgspec

from newsstand.data.schemas import MAX_ID_LENGTH
from newsstand.errors import ConflictError, InvalidInputError
from newsstand.timestamps import HOUR
from service.serving.newsletters import Newsletter

MAX_JOURNAL_AGE_SECONDS = 6 * HOUR
"""The lists of an older interrupted run are stale, so a new run replaces them."""

_CSV_ITEM_FIELDS = ("id", "title", "url", "summary", "image_url", "category")
# A spreadsheet evaluates such a cell as a formula, unless it is a plain number.
_FORMULA_PATTERN = re.compile(r"(?![+-]\d+\Z)(\s*[=+\-@]|[\t\r\n])")

_encode_lines = msgspec.json.Encoder().encode_lines
_decode_newsletter = msgspec.json.Decoder(Newsletter).decode


def read_user_ids(file: IO[str]) -> list[str]:
    """Return the distinct ids of a file with one per line, and perhaps the header `user_id`."""
    user_ids: dict[str, None] = {}
    try:
        for line_number, user_id in enumerate(map(str.strip, file), 1):
            if len(user_id) > MAX_ID_LENGTH:
                raise InvalidInputError(
                    f"--users: line {line_number} is longer than {MAX_ID_LENGTH} characters"
                )
            if user_id and (line_number, user_id) != (1, "user_id"):
                user_ids[user_id] = None
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"--users: {file.name} is not UTF-8 text") from error
    return list(user_ids)


class Journal:
    """The lists that a run has built so far: a header line, then a `Newsletter` per line."""

    def __init__(self, file: IO[bytes], run_key: str) -> None:
        """Keep the complete lines of `file` if a recent run with the same `run_key` wrote them."""
        self._file = file
        self.list_count = 0
        file.seek(0)
        header = file.readline()
        if _is_resumable(header, run_key):
            end_offset = len(header)
            for line in file:
                if not _is_complete(line):
                    break
                end_offset, self.list_count = end_offset + len(line), self.list_count + 1
            file.truncate(end_offset)
        else:
            file.truncate(0)
            file.write(_encode_lines([(run_key, time.time())]))

    def append(self, newsletters: list[Newsletter]) -> None:
        """Write `newsletters`, so that they survive the process."""
        self._file.write(_encode_lines(newsletters))
        self._file.flush()
        self.list_count += len(newsletters)

    def __iter__(self) -> Iterator[Newsletter]:
        self._file.seek(0)
        self._file.readline()
        return map(_decode_newsletter, self._file)


@contextmanager
def open_journal(output_path: Path, run_key: str) -> Iterator[Journal]:
    """Yield the journal next to `output_path`. It is kept if the block raises and it has lists."""
    path = output_path.with_name(f"{output_path.name}.journal")
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise ConflictError(f"Another run is writing {output_path}; wait for it") from error
        journal, is_finished = Journal(file, run_key), False
        try:
            yield journal
            is_finished = True
        finally:
            if is_finished or not journal.list_count:
                path.unlink()


def write_json_lines(file: IO[bytes], newsletters: Iterable[Newsletter]) -> None:
    """Write an object per user, with the API's items."""
    for newsletter in newsletters:
        response = newsletter.response
        record = {
            "user_id": newsletter.user_id,
            "request_id": response.request_id,
            "variant": response.variant,
            "items": response.items,
        }
        file.write(_encode_lines([record]))


def write_csv(file: IO[bytes], newsletters: Iterable[Newsletter], item_count: int) -> None:
    """Write a row per user, with the merge fields `title_1` and so on for `item_count` items."""
    columns = [f"{name}_{index + 1}" for index in range(item_count) for name in _CSV_ITEM_FIELDS]
    text_file = io.TextIOWrapper(file, "utf-8", newline="")
    writer = csv.writer(text_file)
    writer.writerow(["user_id", "request_id", *columns])
    for newsletter in newsletters:
        items = newsletter.response.articles
        cells = [getattr(item, name) for item in items for name in _CSV_ITEM_FIELDS]
        cells += [""] * (len(columns) - len(cells))
        row = newsletter.user_id, newsletter.response.request_id, *cells
        writer.writerow(f"'{cell}" if _FORMULA_PATTERN.match(cell) else cell for cell in row)
    text_file.detach()


def _is_resumable(header: bytes, run_key: str) -> bool:
    try:
        stored_key, started_at = msgspec.json.decode(header, type=tuple[str, float])
    except msgspec.DecodeError:
        return False
    is_recent = abs(time.time() - started_at) < MAX_JOURNAL_AGE_SECONDS
    return header.endswith(b"\n") and stored_key == run_key and is_recent


def _is_complete(line: bytes) -> bool:
    try:
        _decode_newsletter(line)
    except msgspec.DecodeError:
        return False
    return line.endswith(b"\n")
