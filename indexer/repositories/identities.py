"""User identities: merges at login, erasures, and ingestion of records under resolved ids."""

import hashlib
import math
import re
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from msgspec import Struct, structs

from indexer.repositories.counter_state import request_removal
from indexer.repositories.purges import request_purge
from indexer.store import Store
from indexer.store.collection import DocumentCollection
from indexer.store.interfaces import EMPTY_USER, StoredUser
from newsstand.data.preferences import NO_PREFERENCES, Preferences
from newsstand.data.records import Event, ServedList
from newsstand.errors import ConflictError

T = TypeVar("T")
UserRecord = TypeVar("UserRecord", Event, ServedList)

_SCOPED_EVENT_ID = re.compile(r"[0-9a-f]{12}:")


class Identity(Struct, frozen=True, omit_defaults=True):
    """The merges, erasure and preferences of one user id. The field names are stored keys."""

    erased_at: float = 0.0
    """Records with a time at or before this timestamp are rejected."""
    merged_into: str = ""
    aliases: tuple[str, ...] = ()
    preferences: Preferences = NO_PREFERENCES
    preferences_set_at: float = 0.0

    def with_preferences(self, preferences: Preferences, set_at: float) -> "Identity":
        """Return a copy with `preferences`, which were set at the timestamp `set_at`."""
        return structs.replace(self, preferences=preferences, preferences_set_at=set_at)


IDENTITIES = DocumentCollection("identity", Identity)
ERASED_EVENTS = DocumentCollection("erased-event", bool)
"""By hashed event id: erased events that a retry would date after the erasure."""


def hash_user_id(user_id: str) -> str:
    """Return the id's key in `IDENTITIES`: a hash, so that an erasure does not retain the id."""
    return hashlib.sha256(user_id.encode()).hexdigest()[:32]


def scope_event_id(user_id: str, event_id: str) -> str:
    """Return the stored id of a token's event. The prefix prevents collisions between users."""
    return f"{hash_user_id(user_id)[:12]}:{event_id}"


def get_identities(store: Store, user_ids: Collection[str]) -> dict[str, Identity]:
    """Return identities by user id, for those of `user_ids` that have one."""
    user_ids_by_hash = {hash_user_id(user_id): user_id for user_id in user_ids}
    stored = IDENTITIES.get_many(store, user_ids_by_hash) if user_ids_by_hash else {}
    return {user_ids_by_hash[key]: identity for key, identity in stored.items()}


def load_users(
    store: Store, generation: str, user_ids: Collection[str]
) -> dict[str, tuple[StoredUser, Identity]]:
    """Return the state and the identity of each of `user_ids`, from one read."""
    keys = {user_id: (IDENTITIES.kind, hash_user_id(user_id)) for user_id in user_ids}
    stored = store.users.load_states(generation, keys, keys)
    users = {user_id: stored.get(user_id, EMPTY_USER) for user_id in keys}
    return {
        user_id: (user, IDENTITIES.decode(user.document) if user.document else Identity())
        for user_id, user in users.items()
    }


def resolve_user_id(store: Store, user_id: str) -> str:
    """Return the account that `user_id` was merged into, or else `user_id`."""
    return get_identities(store, [user_id]).get(user_id, Identity()).merged_into or user_id


def ingest_events(store: Store, events: Sequence[Event], *, is_live: bool = False) -> int:
    """Store events under their resolved user ids. Return the number of new events."""
    return _resolve_and_write(store, events, partial(store.events.add_many, is_live=is_live))


def replace_events(store: Store, events: Sequence[Event], *, is_live: bool) -> None:
    """Run `EventStore.replace_many`, without undoing a concurrent merge or erasure."""
    _resolve_and_write(store, events, partial(store.events.replace_many, is_live=is_live))


def ingest_served_lists(store: Store, served_lists: Sequence[ServedList]) -> None:
    """Store served lists under their resolved user ids."""
    _resolve_and_write(store, served_lists, store.served_lists.add_many)


def ingest_sends(store: Store, sends: Sequence[ServedList]) -> None:
    """Store sends under their resolved user ids."""
    _resolve_and_write(store, sends, store.sends.add_many)


def _resolve_and_write(
    store: Store, records: Sequence[UserRecord], write: Callable[[Sequence[UserRecord]], T]
) -> T:
    """Write the records that no erasure covers, each under its user's account id."""
    identities = get_identities(store, {record.user_id for record in records})
    identities |= get_identities(
        store, {identity.merged_into for identity in identities.values()} - {""}
    )
    erased_records = _find_erased_records(store, records, identities)
    accepted = [
        structs.replace(record, user_id=identity.merged_into)
        if (identity := identities.get(record.user_id)) and identity.merged_into
        else record
        for record in records
        if not (erased_records and record in erased_records)
    ]
    result = write(accepted)

    # A merge or erasure concurrent with the write missed these records, so apply it again.
    for user_id, identity in get_identities(store, {record.user_id for record in accepted}).items():
        if identity.merged_into:
            reassign_user_data(store, user_id, identity.merged_into)
        elif identity != identities.get(user_id) and _find_erased_records(
            store, accepted, {user_id: identity}
        ):
            delete_user_data(store, user_id)
    return result


def _find_erased_records(
    store: Store, records: Sequence[UserRecord], identities: Mapping[str, Identity]
) -> set[UserRecord]:
    """Return the records that an erasure in `identities` covers, and block their retries."""
    erasure_times = {
        id: identity.erased_at for id, identity in identities.items() if identity.erased_at
    }
    if not erasure_times:
        return set()
    erased_records: set[UserRecord] = set()
    later_events: dict[UserRecord, str] = {}
    for record in records:
        if record.user_id in erasure_times:
            if record.time <= erasure_times[record.user_id]:
                erased_records.add(record)
            elif isinstance(record, Event):
                later_events[record] = _hash_event_id(record)
    _add_erased_events(store, (record for record in erased_records if isinstance(record, Event)))
    erased_keys = ERASED_EVENTS.get_many(store, {*later_events.values()}) if later_events else {}
    return erased_records | {event for event, key in later_events.items() if key in erased_keys}


def _hash_event_id(event: Event) -> str:
    return hash_user_id(event.id)  # A publisher's event id may contain the user id.


def _add_erased_events(store: Store, events: Iterable[Event]) -> None:
    # An untimed event is timed on arrival, and a browser dates its retry at most an hour ago.
    keys = [
        _hash_event_id(event)
        for event in events
        if event.time >= event.received_at or _SCOPED_EVENT_ID.match(event.id)
    ]
    if keys:
        store.documents.add_many(ERASED_EVENTS.kind, dict.fromkeys(keys, b"true"))


def delete_user_data(store: Store, user_id: str, until: float = math.inf) -> None:
    """Run `UserStore.delete`, so that neither a retry nor the store's files restore the data."""
    events = store.events.get_by_user([user_id]).get(user_id, ())
    _add_erased_events(store, (event for event in events if event.time <= until))
    store.users.delete(user_id, until)
    # A finite bound, because the user's next events may be counted before this request is read.
    latest_time = max([time.time(), *(event.time for event in events)])
    request_removal(store, user_id, min(until, latest_time), is_erasure=True)
    request_purge(store)


def clear_preferences(identity: Identity | None) -> Identity:
    """Return `identity` as if its preferences had never been set."""
    return (identity or Identity()).with_preferences(NO_PREFERENCES, 0.0)


def reassign_user_data(store: Store, user_id: str, account_id: str) -> None:
    """Run `UserStore.reassign`, so that counters count the events once, for `account_id`."""
    store.users.reassign(user_id, account_id)
    request_removal(store, user_id, time.time(), is_erasure=False)


def merge_user(store: Store, anonymous_id: str, account_id: str) -> None:
    """Assign the preferences and the past and future events of `anonymous_id` to `account_id`."""
    account_id = resolve_user_id(store, account_id)
    if account_id == anonymous_id:
        return

    def set_merged_into(identity: Identity | None) -> Identity:
        identity = identity or Identity()
        if identity.aliases or identity.merged_into not in ("", account_id):
            raise ConflictError(
                "That id already belongs to another account; use a new anonymous id"
            )
        return structs.replace(identity, merged_into=account_id)

    def add_alias(identity: Identity | None) -> Identity:
        identity = identity or Identity()
        if anonymous.preferences_set_at:
            preferences = identity.preferences.merge(anonymous.preferences)
            identity = identity.with_preferences(preferences, time.time())
        return structs.replace(
            identity, aliases=tuple(dict.fromkeys((*identity.aliases, anonymous_id)))
        )

    anonymous = IDENTITIES.update(store, hash_user_id(anonymous_id), set_merged_into)
    IDENTITIES.update(store, hash_user_id(account_id), add_alias)
    if anonymous.preferences_set_at:  # Otherwise the next login would merge them again.
        IDENTITIES.update(store, hash_user_id(anonymous_id), clear_preferences)
    reassign_user_data(store, anonymous_id, account_id)


def erase_user(store: Store, user_id: str) -> None:
    """Delete all data of `user_id` and of every id merged with it."""
    account_id = resolve_user_id(store, user_id)
    account = IDENTITIES.get(store, hash_user_id(account_id)) or Identity()
    erased = Identity(erased_at=time.time())
    # The account lists the aliases and is erased last, so a retry completes a partial erasure.
    for id in dict.fromkeys((*account.aliases, user_id, account_id)):
        # First, because a concurrent retry looks for its event id as soon as it sees `erased`.
        _add_erased_events(store, store.events.get_by_user([id]).get(id, ()))
        IDENTITIES.put(store, hash_user_id(id), erased)
        delete_user_data(store, id)
