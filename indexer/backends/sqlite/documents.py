"""Versioned JSON documents."""

import secrets
import sys
from collections.abc import Collection, Mapping

from indexer.backends.sqlite.database import Database
from indexer.store import Document, DocumentStore


class SqliteDocumentStore(DocumentStore):
    def __init__(self, database: Database) -> None:
        self._db = database

    def get_many(self, kind: str, ids: Collection[str] | None = None) -> dict[str, Document]:
        query = "SELECT id, body, version FROM documents WHERE kind = ?"
        rows = (
            self._db.select(query, kind)
            if ids is None
            else self._db.select_in(f"{query} AND id IN (…)", ids, kind)
        )
        return {id: Document(body, version) for id, body, version in rows}

    def get_page(self, kind: str, before_id: str, limit: int) -> list[tuple[str, bytes]]:
        return self._db.select(
            "SELECT id, body FROM documents WHERE kind = ? AND id < ? ORDER BY id DESC LIMIT ?",
            *(kind, before_id or chr(sys.maxunicode), limit),
        )

    def put(self, kind: str, id: str, body: bytes, version: str | None = None) -> bool:
        with self._db.transaction() as connection:
            stored = self.get_many(kind, [id]).get(id)
            if version not in (None, stored.version if stored else ""):
                return False
            connection.execute(
                "REPLACE INTO documents VALUES (?, ?, ?, ?)", (kind, id, secrets.token_hex(8), body)
            )
        return True

    def add_many(self, kind: str, bodies: Mapping[str, bytes]) -> None:
        self._db.execute_many(
            "INSERT OR IGNORE INTO documents VALUES (?, ?, ?, ?)",
            [(kind, id, secrets.token_hex(8), body) for id, body in bodies.items()],
        )

    def delete(self, kind: str, id: str) -> None:
        self._db.execute("DELETE FROM documents WHERE kind = ? AND id = ?", kind, id)

    def get_kinds(self) -> set[str]:
        return {kind for (kind,) in self._db.select("SELECT DISTINCT kind FROM documents")}
