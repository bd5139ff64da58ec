"""Blobs."""

from indexer.backends.sqlite.database import Database
from indexer.store import BlobStore


class SqliteBlobStore(BlobStore):
    def __init__(self, database: Database) -> None:
        self._db = database

    def put(self, name: str, version: int, data: bytes) -> None:
        self._db.execute(
            "INSERT INTO blobs VALUES (?1, ?2, ?3) "
            "ON CONFLICT (name) DO UPDATE SET version = ?2, data = ?3 WHERE version <= ?2",
            name,
            version,
            data,
        )

    def get(self, name: str) -> bytes | None:
        rows = self._db.select("SELECT data FROM blobs WHERE name = ?", name)
        return rows[0][0] if rows else None

    def get_names(self) -> set[str]:
        return {name for (name,) in self._db.select("SELECT name FROM blobs")}

    def delete(self, name: str) -> None:
        self._db.execute("DELETE FROM blobs WHERE name = ?", name)
