"""Direct access to the pages of a database file, for what SQL cannot reach.

The layout is that of https://www.sqlite.org/fileformat2.html.
"""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_HEADER_SIZE_BY_PAGE_TYPE = {2: 12, 5: 12, 10: 8, 13: 8}  # interior and leaf b-tree pages
_MAX_PAGE_COUNT = 2**25
"""Other pages start with a page number, whose first byte is no b-tree page type below this."""
_READ_SIZE = 2**20


def get_descriptor(path: Path) -> int:
    """Return a read-write descriptor of a database file, which must never be closed.

    Closing any descriptor of a file releases all POSIX locks that the process holds on it,
    including SQLite's.
    """
    return _open_once(path, path.stat().st_ino)


@cache
def _open_once(path: Path, inode: int) -> int:
    return os.open(path, os.O_RDWR)


def copy_database_file(path: Path, target_path: Path) -> None:
    """Copy the bytes of the database file `path` to `target_path`, with mode 0600."""
    descriptor = get_descriptor(path)
    target_path.touch(0o600)
    with target_path.open("wb") as target_file:
        while chunk := os.pread(descriptor, _READ_SIZE, target_file.tell()):
            target_file.write(chunk)


def replace_first_page(path: Path, template_path: Path) -> None:
    """Overwrite the header and schema of `path` with those of a closed, empty database."""
    template = template_path.read_bytes()
    page = bytearray(template[: int.from_bytes(template[16:18])])
    page[28:32] = bytes(4)  # With a page count of 0, SQLite uses the size of the file.
    os.pwrite(get_descriptor(path), page, 0)


def find_pages_with_residue(path: Path, page_size: int) -> list[int]:
    """Return the offsets of the b-tree pages whose unallocated space is not all zeros."""
    descriptor, file_size, page_offsets = get_descriptor(path), path.stat().st_size, []
    if file_size >= _MAX_PAGE_COUNT * page_size:
        raise OSError(f"{file_size:,} bytes are too many to purge; lower retention.event_days")
    # The first page holds only the header and the schema.
    for chunk_offset in range(page_size, file_size, _READ_SIZE):
        chunk = os.pread(descriptor, _READ_SIZE, chunk_offset)
        page_offsets += [
            chunk_offset + offset
            for offset in range(0, len(chunk), page_size)
            if _find_residue(chunk[offset : offset + page_size])
        ]
    return page_offsets


def zero_residue(path: Path, page_size: int, page_offsets: Iterable[int]) -> None:
    """Zero the unallocated space of pages. No other writer or checkpoint may run meanwhile."""
    descriptor = get_descriptor(path)
    for page_offset in page_offsets:
        if residue := _find_residue(os.pread(descriptor, page_size, page_offset)):
            os.pwrite(descriptor, bytes(len(residue)), page_offset + residue.start)


def _find_residue(page: bytes) -> range | None:
    """Return the range between the cell pointers and the cells, unless it is all zeros."""
    if not page or page[0] not in _HEADER_SIZE_BY_PAGE_TYPE:
        return None
    start = _HEADER_SIZE_BY_PAGE_TYPE[page[0]] + 2 * int.from_bytes(page[3:5])
    end = int.from_bytes(page[5:7])
    is_valid = start < end <= len(page)
    return range(start, end) if is_valid and page[start:end] != bytes(end - start) else None
