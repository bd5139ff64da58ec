"""Append-only matrices, private to one process or shared by all processes of a host."""

import os
from pathlib import Path

import numpy as np
from filelock import FileLock

from newsstand.data.records import hash_article_id
from newsstand.models.encoding import PENDING_REPLAY_PREFIX, ArticleEncoding
from newsstand.numeric.arrays import FloatArray, IntArray, ensure_capacity

Vectors = FloatArray | list[FloatArray]


def compute_version_key(article_id: str, encoding: ArticleEncoding) -> int:
    """Return a key for this article version. In one generation, equal keys mean equal vectors."""
    return hash_article_id(article_id + encoding.content_hash.lstrip(PENDING_REPLAY_PREFIX))


class VectorTable:
    """Vectors by key. A slot never changes, so a request can read while articles are added."""

    def __init__(self, width: int, capacity: int = 0) -> None:
        self.matrix: FloatArray = np.zeros((capacity, width), np.float32)
        self._slots: dict[int, int] = {}

    def get_or_insert(self, keys: list[int], vectors: Vectors) -> IntArray:
        """Return each key's slot, inserting the vectors of new keys. An empty vector is zeros."""
        new_rows = {key: row for row, key in enumerate(keys) if key not in self._slots}
        if new_rows:
            block = np.zeros((len(new_rows), self.matrix.shape[1]), np.float32)
            block[:, : len(vectors[0])] = [vectors[row] for row in new_rows.values()]
            self._append(list(new_rows), block)
        return self.get_slots(keys)

    def get_slots(self, keys: list[int]) -> IntArray:
        """Return each key's row index in `matrix`, shape (key_count,)."""
        return np.array([self._slots[key] for key in keys], np.int64)

    def _append(self, keys: list[int], vectors: FloatArray) -> None:
        start = len(self._slots)
        self.matrix = ensure_capacity(self.matrix, start + len(keys))
        self.matrix[start : start + len(keys)] = vectors
        self._slots.update({key: slot for slot, key in enumerate(keys, start)})


class SharedVectorTable(VectorTable):
    """Backed by two files that every process memory-maps, so an extra worker adds no copy."""

    def __init__(self, width: int, path: Path) -> None:
        super().__init__(width)
        self._directory = path.parent
        # The files stay open, so that the table remains usable after they are unlinked.
        with _make_lock(self._directory):
            self._key_file, self._row_file = (
                os.fdopen(os.open(f"{path}.{suffix}", os.O_RDWR | os.O_CREAT, 0o600), "r+b", 0)
                for suffix in ("keys", "rows")
            )

    def get_or_insert(self, keys: list[int], vectors: Vectors) -> IntArray:
        """Return each key's slot, after loading other processes' appends under the file lock."""
        with _make_lock(self._directory):
            self._sync_from_files()
            return super().get_or_insert(keys, vectors)

    def _append(self, keys: list[int], vectors: FloatArray) -> None:
        # Rows are written before keys: a crash in between leaves only unreferenced bytes, which
        # the next append overwrites.
        for file, block in ((self._row_file, vectors), (self._key_file, np.array(keys, np.int64))):
            offset = len(self._slots) * block[0].nbytes
            if os.pwrite(file.fileno(), block.tobytes(), offset) < block.nbytes:
                raise OSError(f"No space left for the article matrix in {self._directory}")
        self._sync_from_files()

    def _sync_from_files(self) -> None:
        mapped_count, stored_count = (
            len(self._slots),
            os.fstat(self._key_file.fileno()).st_size // 8,
        )
        if stored_count > mapped_count:
            new_keys = np.frombuffer(
                os.pread(
                    self._key_file.fileno(), 8 * (stored_count - mapped_count), 8 * mapped_count
                ),
                np.int64,
            )
            self.matrix = np.asarray(
                np.memmap(
                    self._row_file, np.float32, "r", shape=(stored_count, self.matrix.shape[1])
                )
            )
            self._slots.update(
                zip(new_keys.tolist(), range(mapped_count, stored_count), strict=True)
            )


def as_read_only(matrix: FloatArray) -> FloatArray:
    """Return a read-only view, so that one Numba specialization fits private and shared tables."""
    view = matrix.view()
    view.flags.writeable = False
    return view


def remove_tables(directory: Path, prefix: str) -> None:
    """Unlink the shared table files in `directory` whose names start with `prefix`."""
    with _make_lock(directory):
        for path in directory.glob(f"{prefix}*"):
            path.unlink()


def _make_lock(directory: Path) -> FileLock:
    return FileLock(directory / "lock")
