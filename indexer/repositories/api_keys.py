"""API keys and console sessions. Only their hashes are stored."""

import hashlib
import secrets
import time
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field, structs

from indexer.store import Store
from indexer.store.collection import DocumentCollection
from newsstand.errors import NotFoundError

Scope = Literal["read", "events", "publish", "admin"]
KEY_PREFIX = "ns_"


class ApiKey(Struct, frozen=True):
    """An API key's metadata, without its secret."""

    name: str
    scopes: tuple[Scope, ...]
    created_at: float
    revoked_at: float | None = None


API_KEYS = DocumentCollection("key", ApiKey)
"""Keyed by `hash_key(secret)`."""
SECRETS = DocumentCollection("secret", str)
"""`SIGNING_SECRET_ID` holds the secret with which every process signs cursors and user tokens."""
SIGNING_SECRET_ID = "signing"


class ConsoleSession(Struct, frozen=True):
    """An operator signed in to the console."""

    operator: str
    mac: str = field(name="seal")
    """Binds the session to its API key, so that revoking or changing the key invalidates it."""
    expires_at: float


CONSOLE_SESSIONS = DocumentCollection("console_session", ConsoleSession, is_backed_up=False)
"""Keyed by the hash of the browser's session secret."""


def hash_key(secret: str) -> str:
    """Return the SHA-256 hex digest. A fast hash suffices because `secret` has high entropy."""
    return hashlib.sha256(secret.encode()).hexdigest()


def create_key(store: Store, name: str, scopes: Iterable[Scope]) -> str:
    """Create an API key and return its secret, which cannot be retrieved later."""
    secret = f"{KEY_PREFIX}{secrets.token_urlsafe(32)}"
    API_KEYS.put(store, hash_key(secret), ApiKey(name, tuple(scopes), time.time()))
    return secret


def get_key_id(key_hash: str) -> str:
    """Return the hash prefix that identifies a key in lists and logs."""
    return key_hash[:12]


def revoke_key(store: Store, id: str) -> ApiKey:
    """Revoke the key whose `get_key_id` is `id`, and return it. Idempotent."""
    for key_hash, key in API_KEYS.get_many(store).items():
        if get_key_id(key_hash) == id:
            revoked = structs.replace(key, revoked_at=key.revoked_at or time.time())
            API_KEYS.put(store, key_hash, revoked)
            return revoked
    raise NotFoundError("There is no key with that id; see `newsstand keys list`")


def get_or_create_signing_secret(store: Store) -> str:
    """Return the signing secret, generating it on first use."""
    return SECRETS.update(store, SIGNING_SECRET_ID, lambda stored: stored or secrets.token_hex(32))
