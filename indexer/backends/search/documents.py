"""Versioned JSON documents. Writes refresh the index, so that the frequent searches need not."""

import time
from collections.abc import Collection, Mapping
from functools import cache
from itertools import islice

import msgspec
from more_itertools import chunked

from indexer.backends.search.index import (
    PAGE_SIZE,
    BulkOperation,
    Index,
    VersionedDocument,
    get_version,
    make_timestamp_field,
)
from indexer.backends.search.queries import Json, all_of, terms_query
from indexer.store import Document, DocumentStore

DROPPED_GENERATION_KIND = "_dropped"
"""An internal document kind: tombstones of generations that accept no more writes."""

_LAG_SAMPLE_KIND, _LAG_FIELD = "lag_sample", "lag_seconds"
_MAX_MGET_IDS = 30
"""Above this a search is cheaper: few users have an identity document, and only hits are sent."""


class SearchDocumentStore(DocumentStore):
    def __init__(self, index: Index) -> None:
        self._index = index
        self._update_mapping_once = cache(index.update_mapping)

    def get_many(self, kind: str, ids: Collection[str] | None = None) -> dict[str, Document]:
        if ids is None:
            documents = self._search(kind)
        elif len(ids) > _MAX_MGET_IDS:
            documents = [
                document
                for batch in chunked(ids, PAGE_SIZE)
                for document in self._search(kind, terms_query("id", batch))
            ]
        else:
            documents = list(
                self._index.get_many(format_document_id(kind, id) for id in ids).values()
            )
        return {
            source["id"]: Document(source["body"].encode(), version)
            for source, version in documents
        }

    def get_page(self, kind: str, before_id: str, limit: int) -> list[tuple[str, bytes]]:
        bounds = [{"range": {"id": {"lt": before_id}}}] if before_id else []
        query = all_of(terms_query("kind", [kind]), *bounds)
        hits = islice(self._index.scan(query, [{"id": "desc"}], refresh=False), limit)
        return [(hit["_source"]["id"], hit["_source"]["body"].encode()) for hit in hits]

    def put(self, kind: str, id: str, body: bytes, version: str | None = None) -> bool:
        if kind == _LAG_SAMPLE_KIND:
            self._update_mapping_once(_LAG_FIELD)
        return self._index.write([_make_operation(kind, id, body, version)], refresh=True)[0]

    def add_many(self, kind: str, bodies: Mapping[str, bytes]) -> None:
        operations = [_make_operation(kind, id, body, "") for id, body in bodies.items()]
        self._index.write(operations, refresh=True)

    def delete(self, kind: str, id: str) -> None:
        self._index.write([BulkOperation(format_document_id(kind, id), None)], refresh=True)

    def get_kinds(self) -> set[str]:
        return set(self._index.scan_distinct("kind")) - {DROPPED_GENERATION_KIND}

    def _search(self, kind: str, *conditions: Json) -> list[VersionedDocument]:
        query = all_of(terms_query("kind", [kind]), *conditions)
        hits = self._index.scan(query, ["id"], refresh=False)
        return [VersionedDocument(hit["_source"], get_version(hit)) for hit in hits]


def format_document_id(kind: str, id: str) -> str:
    """Return a document's id in the index."""
    return f"{kind}/{id}"


def _make_operation(kind: str, id: str, body: bytes, version: str | None) -> BulkOperation:
    source = {**make_timestamp_field(time.time()), "kind": kind, "id": id, "body": body.decode()}
    if kind == "generation":
        record = msgspec.json.decode(body)
        dashboard_fields = "id", "status", "created_at", "reader_model", "dimensions"
        source["generation"] = {name: record[name] for name in dashboard_fields if name in record}
    elif kind == _LAG_SAMPLE_KIND:
        source[_LAG_FIELD] = float(body)
    return BulkOperation(format_document_id(kind, id), source, version)
