"""Blobs, as chunks that fit in a request. A head document names the version that is complete."""

from base64 import b64decode

from indexer.backends.search.index import BulkOperation, Index
from indexer.backends.search.queries import Json, all_of, range_query, terms_query
from indexer.store import BlobStore

_CHUNK_SIZE = 3_000_000


class SearchBlobStore(BlobStore):
    def __init__(self, index: Index) -> None:
        self._index = index

    def put(self, name: str, version: int, data: bytes) -> None:
        labels, offsets = {"name": name, "version": version}, range(0, len(data), _CHUNK_SIZE)
        for number, offset in enumerate(offsets):
            chunk = labels | {"data": data[offset : offset + _CHUNK_SIZE]}
            self._index.write([BulkOperation(f"{name}/{version}/{number}", chunk)])
        self._index.write(
            [BulkOperation(name, labels | {"chunks": len(offsets)}, revision=version)]
        )
        # This includes the chunks of interrupted writes, and of this one if it was superseded.
        outdated = range_query("version", "lt", self._get_head(name).get("version", version))
        self._index.delete_by_query(all_of(terms_query("name", [name]), outdated))

    def get(self, name: str) -> bytes | None:
        while head := self._get_head(name):
            chunks = [
                b64decode(source["data"])
                for number in range(head["chunks"])
                for source, _ in self._index.get_many(
                    [f"{name}/{head['version']}/{number}"]
                ).values()
            ]
            if len(chunks) == head["chunks"]:
                return b"".join(chunks)
            if head == self._get_head(name):  # Otherwise a concurrent `put` deleted the chunks.
                break
        return None

    def get_names(self) -> set[str]:
        return set(self._index.scan_distinct("name"))

    def delete(self, name: str) -> None:
        self._index.delete_by_query(terms_query("name", [name]))

    def _get_head(self, name: str) -> Json:
        head = self._index.get_many([name]).get(name)
        return head.source if head else {}
