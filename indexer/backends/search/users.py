"""User states, reassignment and deletion.

A state's `through` field is the sequence number of the last event that it covers.
"""

import math
import time
from base64 import b64decode
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, cast

from msgspec import structs

from indexer.backends.search.documents import format_document_id
from indexer.backends.search.event_buffer import EventBufferIndex, RecentEventBuffer
from indexer.backends.search.event_log import EventLog
from indexer.backends.search.generations import SearchGenerationStore
from indexer.backends.search.index import (
    MISSING_DOCUMENT,
    BulkOperation,
    Index,
    get_documents,
    make_timestamp_field,
)
from indexer.backends.search.queries import all_of, range_query, terms_query
from indexer.store import StateUpdate, StoredUser, UserStore
from indexer.store.interfaces import EMPTY_USER, DocumentKey


class StateVersion(NamedTuple):
    document_version: str
    epoch: str
    last_sequence: int


class SearchUserStore(UserStore):
    def __init__(
        self,
        log: EventLog,
        buffers: EventBufferIndex,
        all_states: Index,
        list_indices: Sequence[Index],
        generations: SearchGenerationStore,
        document_index: Index,
    ) -> None:
        self._log, self._buffers, self._all_states = log, buffers, all_states
        self._list_indices, self._generations = list_indices, generations
        self._document_index = document_index

    def load_states(
        self,
        generation: str,
        user_ids: Collection[str],
        document_keys: Mapping[str, DocumentKey] = {},
    ) -> dict[str, StoredUser]:
        document_ids = {id: format_document_id(*key) for id, key in document_keys.items()}
        buffer_documents, state_documents, documents = get_documents(
            [
                (self._buffers, user_ids),
                (self._generations.get_state_index(generation), user_ids),
                (self._document_index, document_ids.values()),
            ]
        )
        buffers = {
            id: RecentEventBuffer.from_source(source)
            for id, (source, _) in buffer_documents.items()
        }
        states = {
            user_id: source
            for user_id, (source, _) in state_documents.items()
            if user_id in buffers and source["epoch"] == buffers[user_id].epoch
        }
        sequences = {user_id: state["through"] for user_id, state in states.items()}
        pending_events = self._buffers.get_events_after(buffers.values(), sequences)
        users = {
            user_id: StoredUser(
                b64decode(states[user_id]["state"]) if user_id in states else None,
                pending_events[user_id],
                # The two reads are not atomic, so the state may be newer than the buffer.
                StateVersion(
                    state_documents.get(user_id, MISSING_DOCUMENT).version,
                    buffer.epoch,
                    max(buffer.last_sequence, sequences.get(user_id, 0)),
                ),
            )
            for user_id, buffer in buffers.items()
            if user_id in states or pending_events[user_id]
        }
        for user_id, document_id in document_ids.items():
            if document_id in documents:
                body = documents[document_id].source["body"].encode()
                users[user_id] = users.get(user_id, EMPTY_USER)._replace(document=body)
        return users

    def put_states(self, generation: str, updates: Sequence[StateUpdate]) -> list[str]:
        def create_index() -> None:
            if not self._generations.is_dropped(generation):
                index.create()

        index, now = self._generations.get_state_index(generation), time.time()
        operations = [_make_operation(update, now) for update in updates]
        applied = index.write(operations, create_index=create_index)
        written_ids = {
            operation.id
            for operation, is_applied in zip(operations, applied, strict=True)
            if is_applied
        }
        # An erasure deletes the buffer and then the states, so it may have missed a new state.
        # The replacement of a state conflicts with that deletion, or precedes it.
        created_epochs = {
            update.user_id: version.epoch
            for update in updates
            if update.user_id in written_ids
            and not (version := cast(StateVersion, update.version_token)).document_version
        }
        erased_ids = self._find_erased(created_epochs)
        index.write([BulkOperation(user_id, None) for user_id in erased_ids])
        written_ids -= erased_ids
        return [update.user_id for update in updates if update.user_id not in written_ids]

    def reassign(self, user_id: str, target_user_id: str) -> None:
        if user_id == target_user_id:
            return
        # A concurrent event makes the conditional delete fail, and the loop then moves it too.
        while document := self._buffers.get_many([user_id]).get(user_id):
            events = self._buffers.get_events_after(
                [RecentEventBuffer.from_source(document.source)], {}
            )[user_id]
            reassigned = [structs.replace(event, user_id=target_user_id) for event in events]
            entries, buffers = self._buffers.append_events(reassigned, skip_logged=False)
            self._log.put_entries(entries, replace=True)
            if not self._buffers.write_and_get_conflicts(
                [BulkOperation(user_id, None, document.version)]
            ):
                self._buffers.trim_buffers(buffers, {event.id for event in reassigned})
        for index in self._list_indices:
            hits = index.scan(terms_query("user_id", [user_id]), ["entry"])
            index.update_with_retry(
                [hit["sort"][0] for hit in hits],
                lambda _, source: source | {"user_id": target_user_id} if source else None,
            )
        self._all_states.delete_by_query(terms_query("user_id", [user_id]))

    def delete(self, user_id: str, until: float = math.inf) -> None:
        user_query = terms_query("user_id", [user_id])
        while document := self._buffers.get_many([user_id]).get(user_id):
            buffer = RecentEventBuffer.from_source(document.source)
            has_later_events = math.isfinite(until) and any(
                event.time > until
                for event in self._buffers.get_events_after([buffer], {})[user_id]
            )
            buffer.erase(until)
            source = buffer.to_source() if has_later_events else None
            if not self._buffers.write_and_get_conflicts(
                [BulkOperation(user_id, source, document.version)]
            ):
                break
        for index in (self._log, *self._list_indices):
            index.delete_by_query(all_of(user_query, range_query("time", "lte", until)))
        self._all_states.delete_by_query(user_query)

    def _find_erased(self, epochs: Mapping[str, str]) -> set[str]:
        """Return the users whose buffer is no longer in their epoch in `epochs`."""
        buffers = self._buffers.get_many(epochs, ["epoch"])
        return {
            user_id
            for user_id, epoch in epochs.items()
            if buffers.get(user_id, MISSING_DOCUMENT).source.get("epoch") != epoch
        }


def _make_operation(update: StateUpdate, now: float) -> BulkOperation:
    version, epoch, last_sequence = cast(StateVersion, update.version_token)
    source = {
        **make_timestamp_field(now),
        "user_id": update.user_id,
        "browses": update.read_count,
        "epoch": epoch,
        "through": last_sequence,
        "state": update.state,
    }
    return BulkOperation(update.user_id, source, version)
