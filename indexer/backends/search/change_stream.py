"""Change streams based on each shard's sequence numbers, independent of any clock.

A shard's global checkpoint is the sequence number up to which every write has reached every
replica. After a refresh, a search up to that number misses no write, however delayed.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

import msgspec

from indexer.backends.search.index import PAGE_SIZE, Index, get_hits
from indexer.backends.search.queries import Json, all_of
from indexer.store import ChangePage

T = TypeVar("T")


class Shard(NamedTuple):
    index_name: str
    number: str
    key: str
    """Includes the index UUID, because a recreated index restarts its sequence numbers."""


def get_latest_cursor(index: Index) -> str:
    """Return the cursor at the current checkpoint of every shard."""
    return _encode_cursor(
        {shard.key: checkpoint for shard, checkpoint in _get_checkpoints(index).items()}
    )


def get_changes(
    index: Index, cursor: str, limit: int, parse: Callable[[Json], T | None]
) -> ChangePage[T]:
    """Return a page of the documents written after `cursor`. `parse` returns None to skip one."""
    return ChangeReader(index).get_changes(cursor, limit, parse)


class ChangeReader:
    """Reads pages up to the checkpoints at its creation, with at most one refresh of the index."""

    def __init__(self, index: Index, until: str = "") -> None:
        """With the cursor `until`, it reads no further than that."""
        self._index, self._checkpoints = index, _get_checkpoints(index)
        if until:
            ends = _decode_cursor(until)
            self._checkpoints = {shard: ends.get(shard.key, -1) for shard in self._checkpoints}
        self._refresh_once = cache(index.refresh)

    def get_changes(
        self,
        cursor: str,
        limit: int,
        parse: Callable[[Json], T | None],
        conditions: Sequence[Json] = (),
        fields: Sequence[str] = (),
    ) -> ChangePage[T]:
        """Return a page of the documents after `cursor` that match the queries `conditions`.

        `parse` receives a document's source, or only its single-valued keyword `fields`. It returns
        None to skip the document.
        """
        positions = _decode_cursor(cursor)

        def has_changes(shard: Shard) -> bool:
            return positions.get(shard.key, -1) < self._checkpoints[shard]

        items: list[T] = []
        for shard, checkpoint in self._checkpoints.items():
            while has_changes(shard) and len(items) < limit:
                size = min(limit - len(items), PAGE_SIZE)
                sequence_range = {"gt": positions.get(shard.key, -1), "lte": checkpoint}
                query = all_of({"range": {"_seq_no": sequence_range}}, *conditions)
                hits = self._search_shard(shard, query, size, fields)
                items += (item for hit in hits if (item := parse(_get_source(hit))) is not None)
                positions[shard.key] = hits[-1]["sort"][0] if len(hits) == size else checkpoint
        has_more = any(map(has_changes, self._checkpoints))
        return ChangePage(items, _encode_cursor(positions), has_more)

    def _search_shard(
        self, shard: Shard, query: Json, size: int, fields: Sequence[str]
    ) -> list[Json]:
        self._refresh_once()
        response = self._index.transport.request(
            "POST",
            f"/{shard.index_name}/_search",
            {
                "query": query,
                "sort": ["_seq_no"],
                "size": size,
                "track_total_hits": False,
                # Doc values spare the engine decompressing and parsing each source.
                **({"stored_fields": "_none_", "docvalue_fields": fields} if fields else {}),
            },
            batch=True,
            preference=f"_shards:{shard.number}",
            allow_partial_search_results="false",
        )
        return get_hits(response)


def _get_source(hit: Json) -> Json:
    return hit.get("_source") or {name: value for name, (value,) in hit["fields"].items()}


def _get_checkpoints(index: Index) -> dict[Shard, int]:
    response = index.transport.request(
        "GET",
        f"/{index.alias}/_stats/docs",
        level="shards",
        filter_path="indices.*.uuid,indices.*.shards.*.seq_no.global_checkpoint",
    )
    return {
        Shard(name, number, f"{stats['uuid'][:8]}.{number}"): max(
            replica["seq_no"]["global_checkpoint"] for replica in replicas
        )
        for name, stats in sorted(response.get("indices", {}).items())
        for number, replicas in stats.get("shards", {}).items()
    }


def _decode_cursor(cursor: str) -> dict[str, int]:
    return msgspec.json.decode(cursor or "{}", type=dict[str, int])


def _encode_cursor(positions: dict[str, int]) -> str:
    return msgspec.json.encode(positions).decode()
