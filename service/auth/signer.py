"""HMAC signatures for values that clients must return unchanged."""

import hmac
from base64 import urlsafe_b64decode, urlsafe_b64encode

from indexer.repositories.api_keys import SECRETS, SIGNING_SECRET_ID, get_or_create_signing_secret
from newsstand.errors import StoreUnavailableError
from service.cache.serving_cache import ServingCache

_MAC_BYTES = 16


class Signer:
    """A signature is valid in every process, and only for the `purpose` it was made for."""

    def __init__(self, cache: ServingCache) -> None:
        self._cache = cache
        cache.register_collection(SECRETS)

    def sign(self, purpose: str, payload: bytes) -> str:
        """Return the MAC and `payload` in URL-safe Base64. The payload is not encrypted."""
        return urlsafe_b64encode(self.compute_mac(purpose, payload) + payload).decode().rstrip("=")

    def verify(self, purpose: str, signed_value: str) -> bytes | None:
        """Return the payload of `signed_value`, or None if its MAC is invalid."""
        try:
            decoded = urlsafe_b64decode(f"{signed_value}==")
        except ValueError:
            return None
        mac, payload = decoded[:_MAC_BYTES], decoded[_MAC_BYTES:]
        return payload if hmac.compare_digest(mac, self.compute_mac(purpose, payload)) else None

    def compute_mac(self, purpose: str, payload: bytes) -> bytes:
        """Return the truncated HMAC-SHA256 of `payload`, with a key derived from `purpose`."""
        key = hmac.digest(self.get_secret().encode(), purpose.encode(), "sha256")
        return hmac.digest(key, payload, "sha256")[:_MAC_BYTES]

    def get_secret(self) -> str:
        """Return the signing secret, creating it in the store on first use."""
        cache = self._cache
        if SIGNING_SECRET_ID not in cache.get_documents(SECRETS):
            if not cache.store_is_up:
                raise StoreUnavailableError(
                    "The store has not responded since this process started"
                )
            get_or_create_signing_secret(cache.store)
            cache.reload_collection(SECRETS)
        return cache.get_documents(SECRETS)[SIGNING_SECRET_ID]
