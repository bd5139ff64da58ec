"""Stateless cursors. Each holds a fingerprint of every article served, so any process reads it."""

import struct
from collections.abc import Sequence

from newsstand.errors import InvalidInputError, StoreUnavailableError
from service.auth.signer import Signer

MAX_PAGINATION_DEPTH = 600
"""In articles. It keeps a cursor under 3,300 characters, which fits a URL."""


def decode_cursor(signer: Signer, user_id: str, cursor: str) -> tuple[int, ...]:
    """Return the fingerprints of the articles on earlier pages; none if `cursor` is empty."""
    payload = signer.verify(f"cursor {user_id}", cursor) if cursor else b""
    if payload is None:
        raise InvalidInputError(
            "cursor: pass next_cursor unchanged, with the user_id that it was issued for"
        )
    return struct.unpack(f"<{len(payload) // 4}I", payload)


def encode_cursor(signer: Signer, user_id: str, fingerprints: Sequence[int]) -> str | None:
    """Return a signed cursor; None at `MAX_PAGINATION_DEPTH`, or without the signing secret."""
    if len(fingerprints) >= MAX_PAGINATION_DEPTH:
        return None
    try:
        return signer.sign(
            f"cursor {user_id}", struct.pack(f"<{len(fingerprints)}I", *fingerprints)
        )
    except StoreUnavailableError:
        return None  # The first page can still be served.
