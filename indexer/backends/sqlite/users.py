"""User states, reassignment and deletion.

A version token is (state version, sequence number of the last event read). The `through` column
holds that sequence number.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import cast

from indexer.backends.sqlite.database import Database
from indexer.backends.sqlite.events import EVENT_COLUMNS, parse_event
from indexer.backends.sqlite.served_lists import SqliteServedListStore
from indexer.store import StateUpdate, StoredUser, UserStore
from indexer.store.interfaces import DocumentKey
from newsstand.data.records import Event

_SELECT_PENDING_EVENTS = (
    f"SELECT seq, {EVENT_COLUMNS} FROM (VALUES …) "
    "CROSS JOIN events ON user_id = column1 AND seq > column2"
)
_SELECT_EXISTING_USERS = (
    "SELECT column1 FROM (VALUES …) "
    "WHERE EXISTS (SELECT 1 FROM events WHERE user_id = column1 AND seq <= column2)"
)
_SELECT_DOCUMENTS = (
    "SELECT kind, id, body FROM (VALUES …) CROSS JOIN documents ON kind = column1 AND id = column2"
)
_INSERT_STATE = "INSERT OR IGNORE INTO states VALUES (?1, ?2, ?3 + 1, ?4, ?5)"
_UPDATE_STATE = (
    "UPDATE states SET version = ?3 + 1, through = ?4, state = ?5 "
    "WHERE generation = ?1 AND user_id = ?2 AND version = ?3"
)


class SqliteUserStore(UserStore):
    def __init__(
        self, primary_db: Database, derived_db: Database, list_logs: Sequence[SqliteServedListStore]
    ) -> None:
        self._primary_db, self._derived_db = primary_db, derived_db
        self._list_logs = list_logs

    def load_states(
        self,
        generation: str,
        user_ids: Collection[str],
        document_keys: Mapping[str, DocumentKey] = {},
    ) -> dict[str, StoredUser]:
        rows = self._derived_db.select_in(
            "SELECT user_id, version, through, state FROM states "
            "WHERE generation = ? AND user_id IN (…)",
            user_ids,
            generation,
        )
        sequences = dict.fromkeys(user_ids, 0) | {id: sequence for id, _, sequence, _ in rows}
        versions = {id: version for id, version, _, _ in rows}
        states = {id: state for id, _, _, state in rows}
        documents = self._get_documents(document_keys) if document_keys else {}
        pending_events: dict[str, list[Event]] = {id: [] for id in (*states, *documents)}
        for row in sorted(
            self._primary_db.select_for_pairs(_SELECT_PENDING_EVENTS, sequences.items())
        ):
            event = parse_event(row[1:])
            pending_events.setdefault(event.user_id, []).append(event)
            sequences[event.user_id] = row[0]
        return {
            id: StoredUser(
                states.get(id), events, (versions.get(id, 0), sequences[id]), documents.get(id)
            )
            for id, events in pending_events.items()
        }

    def put_states(self, generation: str, updates: Sequence[StateUpdate]) -> list[str]:
        tokens = {update.user_id: cast(tuple[int, int], update.version_token) for update in updates}
        sequences, conflicts = [(id, sequence) for id, (_, sequence) in tokens.items()], []
        # An erasure deletes events, then states. This transaction blocks the second step, so if
        # a user's events still exist now, a concurrent erasure deletes this state too.
        with self._derived_db.transaction(len(updates)) as connection:
            existing_ids = {
                id for (id,) in self._primary_db.select_for_pairs(_SELECT_EXISTING_USERS, sequences)
            }
            for user_id, state, _, _ in updates:
                version, sequence = tokens[user_id]
                row = generation, user_id, version, sequence, state
                statement = _UPDATE_STATE if version else _INSERT_STATE
                if user_id not in existing_ids or not connection.execute(statement, row).rowcount:
                    conflicts.append(user_id)
        return conflicts

    def reassign(self, user_id: str, target_user_id: str) -> None:
        self._primary_db.execute(
            f"REPLACE INTO events ({EVENT_COLUMNS}) "
            f"SELECT {EVENT_COLUMNS.replace('user_id', '?')} FROM events WHERE user_id = ?",
            target_user_id,
            user_id,
        )
        for log in self._list_logs:
            log.copy_to_user(user_id, target_user_id)
        self._delete_states_and_served_lists(user_id)

    def delete(self, user_id: str, until: float = math.inf) -> None:
        self._primary_db.execute(
            "DELETE FROM events WHERE user_id = ? AND +time <= ?", user_id, until
        )
        self._delete_states_and_served_lists(user_id, until)

    def _get_documents(self, keys: Mapping[str, DocumentKey]) -> dict[str, bytes]:
        rows = self._primary_db.select_for_pairs(_SELECT_DOCUMENTS, keys.values())
        bodies = {(kind, id): body for kind, id, body in rows}
        return {user_id: bodies[key] for user_id, key in keys.items() if key in bodies}

    def _delete_states_and_served_lists(self, user_id: str, until: float = math.inf) -> None:
        self._derived_db.execute("DELETE FROM states WHERE user_id = ?", user_id)
        for log in self._list_logs:
            log.delete_by_user(user_id, until)
