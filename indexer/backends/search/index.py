"""Operations on one index, or on a pattern that matches several partitions.

Writes require an alias, so the engine never auto-creates an index with a dynamic mapping. The
first write creates the index from its template; until then, reads return nothing.
"""

import base64
import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from more_itertools import chunked, constrained_batches

import es_mappings
from indexer.backends.search.queries import Json, all_of
from indexer.backends.search.transport import INDEX_NOT_FOUND, RETRYABLE_STATUSES, SearchTransport
from indexer.store import FORMAT_VERSION

PAGE_SIZE = 1000
_MAX_BULK_BYTES = 5_000_000
_DELETE_BATCH_SIZE = 5000
_NOT_APPLIED_STATUSES = (404, 409)

_encode_lines = msgspec.json.Encoder().encode_lines


class VersionedDocument(NamedTuple):
    source: Json
    version: str


MISSING_DOCUMENT = VersionedDocument({}, "")


class BulkOperation(NamedTuple):
    id: str
    source: Json | None
    """None deletes the document."""
    version: str | None = None
    """Apply only if this is the stored version; "" requires that there is none."""
    revision: int | None = None
    """Apply only if no higher revision is stored."""


class Index:
    def __init__(
        self,
        transport: SearchTransport,
        name: str,
        template: str = "",
        alias_filter: Json | None = None,
    ) -> None:
        self.transport = transport
        self.alias = f"{transport.settings.prefix}-{name}"
        self.name = f"{self.alias}-v{FORMAT_VERSION}"
        self._template, self._alias_filter = template or name, alias_filter

    def create(self, properties: Json | None = None) -> None:
        """Create the index unless it exists, adding `properties` to the template's mapping."""
        settings, body = self.transport.settings, es_mappings.load_template(self._template)
        body["mappings"]["properties"] |= properties or {}
        body["mappings"]["_meta"] = {"newsstand": settings.prefix, "format": FORMAT_VERSION}
        body["aliases"] = {self.alias: {"filter": self._alias_filter} if self._alias_filter else {}}
        body["settings"] = {
            "number_of_shards": settings.shards,
            "auto_expand_replicas": f"0-{settings.replicas}",
            "refresh_interval": "5s",  # for dashboards; the store refreshes explicitly
            **body.get("settings", {}),
        }
        self.transport.request(
            "PUT",
            f"/{self.name}",
            body,
            batch=True,
            ignored_errors=["resource_already_exists_exception"],
        )

    def update_mapping(self, *fields: str) -> None:
        """Add the template's `fields`, by default all, to an index of an earlier version."""
        properties = es_mappings.load_template(self._template)["mappings"]["properties"]
        properties = {field: properties[field] for field in fields or properties}
        self.transport.request(
            "PUT", f"/{self.name}/_mapping", {"properties": properties}, batch=True
        )

    def has_field(self, field: str) -> bool | None:
        """Return whether the mapping has `field`, or None if the index does not exist."""
        response = self.transport.request("GET", f"/{self.name}/_mapping")
        return field in response[self.name]["mappings"]["properties"] if response else None

    def drop(self) -> None:
        """Delete the index if it exists."""
        self.transport.request("DELETE", f"/{self.name}", batch=True)

    # By id, in real time

    def get_many(
        self, ids: Iterable[str], fields: Sequence[str] = ()
    ) -> dict[str, VersionedDocument]:
        """Return the existing documents by id, restricted to `fields` if any are given."""
        return get_from_indices([self], ids, fields)[0]

    def write(
        self,
        operations: Sequence[BulkOperation],
        *,
        refresh: bool = False,
        create_index: Callable[[], object] | None = None,
    ) -> list[bool]:
        """Return whether each operation was applied.

        If the index is missing, `create_index` (by default `create`) is called before one retry.
        """
        results = self._write_batches(operations, refresh)
        missing_index_writes = [
            i for i, operation in enumerate(operations) if results[i] is None and operation.source
        ]
        if missing_index_writes:
            (create_index or self.create)()
            retry_results = self._write_batches(
                [operations[i] for i in missing_index_writes], refresh
            )
            if create_index is None and None in retry_results:
                raise self.transport.make_error(
                    f"the index {self.name} lacks its alias {self.alias}"
                )
            for i, result in zip(missing_index_writes, retry_results, strict=True):
                results[i] = result
        return [bool(result) for result in results]

    def update_with_retry(
        self, ids: Iterable[str], transform: Callable[[str, Json], Json | None]
    ) -> int:
        """Replace each document atomically, and return how many were replaced.

        `transform` receives the id and the source (`{}` if missing), and returns the new source,
        or None for no change. It is called again after a version conflict.
        """
        pending, updated_count = list(ids), 0
        while pending:
            stored, operations = self.get_many(pending), []
            for id in pending:
                source, version = stored.get(id, MISSING_DOCUMENT)
                if (new_source := transform(id, source)) is not None:
                    operations.append(BulkOperation(id, new_source, version))
            pending = self.write_and_get_conflicts(operations)
            updated_count += len(operations) - len(pending)
        return updated_count

    def write_and_get_conflicts(self, operations: Sequence[BulkOperation]) -> list[str]:
        """Write, and return the ids of the operations that were not applied."""
        return [
            operation.id
            for operation, is_applied in zip(operations, self.write(operations), strict=True)
            if not is_applied
        ]

    def _write_batches(
        self, operations: Sequence[BulkOperation], refresh: bool
    ) -> list[bool | None]:
        """Return whether each operation was applied, or None if the index is missing."""
        results: list[bool | None] = []
        failover = threading.Event()
        for lines in constrained_batches(
            map(self._encode_operation, operations), _MAX_BULK_BYTES, strict=False
        ):
            results += self._send_bulk(lines, refresh, failover.set)
        return self._verify_conflicts(operations, results) if failover.is_set() else results

    def _verify_conflicts(
        self, operations: Sequence[BulkOperation], results: Sequence[bool | None]
    ) -> list[bool | None]:
        """Report as applied each resent operation that conflicted with its own first attempt."""
        pairs = list(zip(operations, results, strict=True))
        stored = self.get_many(operation.id for operation, result in pairs if result is False)

        def is_stored(operation: BulkOperation) -> bool:
            source = stored.get(operation.id, MISSING_DOCUMENT).source
            return bool(source == msgspec.json.decode(msgspec.json.encode(operation.source or {})))

        return [is_stored(operation) if result is False else result for operation, result in pairs]

    def _send_bulk(
        self, lines: Sequence[bytes], refresh: bool, on_failover: Callable[[], object]
    ) -> list[bool | None]:
        results: list[bool | None] = [None] * len(lines)
        pending = list(range(len(lines)))
        for _ in self.transport.iter_attempts(batch=True):
            response = self.transport.request(
                "POST",
                "/_bulk",
                b"".join(lines[i] for i in pending),
                batch=True,
                on_failover=on_failover,
                require_alias="true",
                refresh="true" if refresh else "false",
                filter_path="items.*.status,items.*.error",
            )
            retryable_errors = {}
            for i, item in zip(pending, response["items"], strict=True):
                (result,) = item.values()
                status, error = result["status"], result.get("error", {})
                if status in RETRYABLE_STATUSES:
                    retryable_errors[i] = error
                elif status >= 300 and status not in _NOT_APPLIED_STATUSES:
                    raise self.transport.make_error(error)
                elif error.get("type") != INDEX_NOT_FOUND:
                    results[i] = status < 300
            if not (pending := list(retryable_errors)):
                return results
        raise self.transport.make_error(retryable_errors[pending[0]])

    def _encode_operation(self, operation: BulkOperation) -> bytes:
        id, source, version, revision = operation
        metadata: Json = {"_index": self.alias, "_id": _hash_id(id)}
        action = "delete" if source is None else "create" if version == "" else "index"
        if version:
            metadata["if_primary_term"], metadata["if_seq_no"] = map(int, version.split(":"))
        if revision is not None:
            metadata |= {"version": revision, "version_type": "external_gte"}
        return _encode_lines(
            [{action: metadata}] if source is None else [{action: metadata}, source]
        )

    # By query, as of the last refresh

    def refresh(self) -> None:
        """Make every completed write visible to searches."""
        for _ in self.transport.iter_attempts(batch=True):  # A shard fails while its node leaves.
            response = self.transport.request("POST", f"/{self.alias}/_refresh", batch=True)
            if not (response and response["_shards"]["failed"]):
                return
        raise self.transport.make_error(f"a shard of {self.alias} did not refresh")

    def search(self, body: Json, *, batch: bool = True, **params: Any) -> Json:
        """Return the search response, or `{}` if the index does not exist."""
        return self.transport.request(
            "POST",
            f"/{self.alias}/_search",
            {"track_total_hits": False} | body,
            batch=batch,
            allow_partial_search_results="false",
            **params,
        )

    def scan(
        self,
        query: Json,
        sort: Sequence[str | Json],
        *,
        fields: Sequence[str] = (),
        refresh: bool = True,
    ) -> Iterator[Json]:
        """Yield every hit, fetching a page at a time. `sort` must be a total order."""
        if refresh:
            self.refresh()
        body = {"query": query, "sort": sort, "size": PAGE_SIZE, "seq_no_primary_term": True}
        if fields:
            body["_source"] = fields
        while True:
            hits = get_hits(self.search(body))
            yield from hits
            if len(hits) < PAGE_SIZE:
                return
            body["search_after"] = hits[-1]["sort"]

    def aggregate(self, aggregation: Json, query: Json | None = None) -> Json:
        """Return the result of `aggregation` over the documents that match `query`."""
        body = {"size": 0, "query": query or all_of(), "aggs": {"result": aggregation}}
        return dict(self.search(body).get("aggregations", {}).get("result", {}))

    def scan_distinct(self, field: str, query: Json | None = None) -> Iterator[str]:
        """Yield the distinct values of `field` in the documents that match `query`."""
        self.refresh()
        composite: Json = {"size": PAGE_SIZE, "sources": [{field: {"terms": {"field": field}}}]}
        while buckets := self.aggregate({"composite": composite}, query).get("buckets"):
            yield from (bucket["key"][field] for bucket in buckets)
            composite["after"] = buckets[-1]["key"]

    def count(self) -> int:
        """Return the number of documents."""
        self.refresh()
        response = self.search({"size": 0, "track_total_hits": True})
        return int(response["hits"]["total"]["value"]) if response else 0

    def delete_by_query(self, query: Json) -> int:
        """Delete in batches that fit in the timeout. Return the number of documents deleted."""
        deleted_count = 0
        while True:
            self.refresh()
            body = {"query": query, "max_docs": _DELETE_BATCH_SIZE}
            response = self.transport.request(
                "POST", f"/{self.alias}/_delete_by_query", body, batch=True, conflicts="proceed"
            )
            if response.get("failures"):
                raise self.transport.make_error(response["failures"][0])
            if not response.get("total"):
                return deleted_count
            deleted_count += response["deleted"]


def get_from_indices(
    indices: Sequence[Index], ids: Iterable[str], fields: Sequence[str] = ()
) -> list[dict[str, VersionedDocument]]:
    """Return each index's documents for the same `ids`."""
    id_list = list(ids)
    return get_documents([(index, id_list) for index in indices], fields)


def get_documents(
    requests: Sequence[tuple[Index, Iterable[str]]], fields: Sequence[str] = ()
) -> list[dict[str, VersionedDocument]]:
    """Return the documents by id for each (index, ids), in a round trip per `PAGE_SIZE` lookups."""
    indices = [index for index, _ in requests]
    results: list[dict[str, VersionedDocument]] = [{} for _ in indices]
    lookups = ((i, id) for i, (_, ids) in enumerate(requests) for id in dict.fromkeys(ids))
    params = {"_source_includes": ",".join(fields)} if fields else {}
    for batch in chunked(lookups, PAGE_SIZE):
        targets = [{"_index": indices[i].alias, "_id": _hash_id(id)} for i, id in batch]
        for (i, id), doc in zip(batch, _mget(indices[0].transport, targets, params), strict=True):
            if doc.get("found"):
                results[i][id] = VersionedDocument(doc.get("_source", {}), get_version(doc))
    return results


def _mget(transport: SearchTransport, targets: list[Json], params: Json) -> list[Json]:
    batch = len(targets) > PAGE_SIZE // 4
    for _ in transport.iter_attempts(batch):
        docs: list[Json] = transport.request(
            "POST", "/_mget", {"docs": targets}, batch=batch, **params
        )["docs"]
        errors = [
            doc["error"]
            for doc in docs
            if "error" in doc and doc["error"]["type"] != INDEX_NOT_FOUND
        ]
        if not errors:
            return docs
    raise transport.make_error(errors[0])


def _hash_id(id: str) -> str:
    """Return a fixed-length `_id`, because ids may exceed the engine's limit of 512 bytes."""
    digest = hashlib.blake2b(id.encode(), digest_size=15).digest()
    return base64.urlsafe_b64encode(digest).decode()


def get_version(hit: Json) -> str:
    """Return the document version of `hit`, for `BulkOperation.version`."""
    return f"{hit['_primary_term']}:{hit['_seq_no']}"


def get_hits(response: Json) -> list[Json]:
    """Return the hits of a search response, which may be `{}`."""
    return list(response.get("hits", {}).get("hits", []))


def make_timestamp_field(seconds: float) -> Json:
    """Return the `@timestamp` field for dashboards. Filters use the exact time fields instead."""
    return {"@timestamp": int(seconds * 1000)}
