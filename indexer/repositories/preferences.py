"""Users' preferences. They are part of `Identity`, so merges and erasures cover them."""

import time

from indexer.repositories.identities import (
    IDENTITIES,
    Identity,
    clear_preferences,
    hash_user_id,
    resolve_user_id,
)
from indexer.store import Store
from indexer.store.collection import DocumentCollection
from newsstand.data.preferences import Preferences

LAST_EXPIRY = DocumentCollection("preference-expiry", float, is_backed_up=False)
"""The cutoff time of the last scan for expired preferences."""
_SCANS_PER_RETENTION_PERIOD = 100


def get_preferences(store: Store, user_id: str) -> Preferences:
    """Return the preferences of `user_id`, or of the account that it was merged into."""
    identity = IDENTITIES.get(store, hash_user_id(resolve_user_id(store, user_id)))
    return identity.preferences if identity else Preferences()


def put_preferences(store: Store, user_id: str, preferences: Preferences) -> None:
    """Replace the preferences of `user_id`, or of the account that it was merged into."""

    def set_preferences(identity: Identity | None) -> Identity:
        if identity and identity.merged_into:
            return identity
        return (identity or Identity()).with_preferences(preferences, time.time())

    if account_id := IDENTITIES.update(store, hash_user_id(user_id), set_preferences).merged_into:
        put_preferences(store, account_id, preferences)


def delete_expired_preferences(store: Store, cutoff_time: float) -> None:
    """Delete the preferences set before `cutoff_time`, unless the user is still active.

    An active user has an event since `cutoff_time`, or a served list or send that is retained.
    """

    def clear_if_expired(identity: Identity | None) -> Identity:
        is_renewed = identity and identity.preferences_set_at >= cutoff_time
        return identity if identity and is_renewed else clear_preferences(identity)

    # The scan reads every identity, so most calls skip it.
    interval = (time.time() - cutoff_time) / _SCANS_PER_RETENTION_PERIOD
    if abs(cutoff_time - (LAST_EXPIRY.get(store, "cutoff") or 0)) < interval:
        return
    keys = {
        key
        for key, identity in IDENTITIES.get_many(store).items()
        if 0 < identity.preferences_set_at < cutoff_time
    }
    if keys:
        keys -= set(map(hash_user_id, store.events.get_active_users(cutoff_time)))
    for log in store.served_lists, store.sends:
        if keys:
            keys -= set(map(hash_user_id, {served.user_id for served in log.scan()}))
    for key in keys:
        IDENTITIES.update(store, key, clear_if_expired)
    LAST_EXPIRY.put(store, "cutoff", cutoff_time)
