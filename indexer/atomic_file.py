"""Atomic, durable file writes: a crash leaves either the new or the previous content."""

import fcntl
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def write_atomically(path: Path, mode: int) -> Iterator[IO[bytes]]:
    """Yield a temporary file with permissions `mode`, which replaces `path` on success."""
    descriptor, temporary_path = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            yield file
            file.flush()
            _flush_to_disk(descriptor)
        Path(temporary_path).replace(path)
    finally:
        Path(temporary_path).unlink(missing_ok=True)
    directory_descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        _flush_to_disk(directory_descriptor)
    finally:
        os.close(directory_descriptor)


def _flush_to_disk(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There, fsync does not flush the drive's cache.
        with suppress(OSError):  # Network file systems do not support it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
