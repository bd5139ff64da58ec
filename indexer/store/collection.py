"""Typed access to the document store."""

from collections.abc import Callable, Collection
from typing import ClassVar, Generic, TypeVar

import msgspec

from indexer.store.interfaces import Store

T = TypeVar("T")


class DocumentCollection(Generic[T]):
    """All documents of one kind, as in `RULES = DocumentCollection("rule", Rule)`.

    Declare `is_backed_up=False` for state that is valid only in the store that wrote it.
    """

    kinds_excluded_from_backup: ClassVar[set[str]] = set()
    """The kinds declared with `is_backed_up=False` by the modules imported so far."""

    def __init__(self, kind: str, schema: type[T], *, is_backed_up: bool = True) -> None:
        self.kind = kind
        self.decode = msgspec.json.Decoder(schema).decode
        if not is_backed_up:
            self.kinds_excluded_from_backup.add(kind)

    def get(self, store: Store, id: str) -> T | None:
        """Return the decoded document, or None if it does not exist."""
        return self.get_many(store, [id]).get(id)

    def get_many(self, store: Store, ids: Collection[str] | None = None) -> dict[str, T]:
        """Return the decoded documents by id; all of them if `ids` is None."""
        documents = store.documents.get_many(self.kind, ids)
        return {id: self.decode(document.body) for id, document in documents.items()}

    def put(self, store: Store, id: str, value: T) -> None:
        """Insert or replace a document unconditionally."""
        store.documents.put(self.kind, id, msgspec.json.encode(value))

    def update(self, store: Store, id: str, transform: Callable[[T | None], T]) -> T:
        """Replace a document atomically, and return its new value.

        `transform` is called again after a version conflict, and may raise to abort.
        """
        while True:
            stored = store.documents.get_many(self.kind, [id]).get(id)
            value = transform(self.decode(stored.body) if stored else None)
            body = msgspec.json.encode(value)
            is_unchanged = stored and body == stored.body
            if is_unchanged or store.documents.put(
                self.kind, id, body, stored.version if stored else ""
            ):
                return value

    def delete(self, store: Store, id: str) -> None:
        """Delete a document if it exists."""
        store.documents.delete(self.kind, id)
