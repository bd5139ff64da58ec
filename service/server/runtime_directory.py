"""A temporary directory for the files that a server's processes share."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_SUFFIX = ".serving"


@contextmanager
def create_runtime_directory() -> Iterator[Path]:
    """Yield a new directory, and delete those left by killed servers.

    A directory is locked while any process of its server is alive, so an unlocked one is stale.
    """
    for other_directory in Path(tempfile.gettempdir()).glob(f"newsstand-*{_SUFFIX}"):
        with suppress(OSError), _lock_directory(other_directory):
            shutil.rmtree(other_directory)
    owner_pid, directory = os.getpid(), Path(tempfile.mkdtemp(prefix="newsstand-"))
    with _lock_directory(directory):
        directory = directory.rename(directory.with_suffix(_SUFFIX))
        try:
            yield directory
        finally:
            if os.getpid() == owner_pid:  # Forked workers also run this block on exit.
                shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
