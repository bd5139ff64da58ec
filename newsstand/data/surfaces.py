"""Surfaces: the names of the page modules, screens and emails that display lists.

A list's `request_id` ends in its surface. An event therefore reaches the surface without a join,
also for a list that was served to no known user, or that retention has deleted.
"""

import re
from functools import lru_cache
from typing import Annotated

from msgspec import Meta

from newsstand.errors import InvalidInputError

MAX_SURFACE_LENGTH = 64
DEFAULT_SEND_SURFACE = "newsletter"
SEND_PREFIX = "send-"
"""The start of the `request_id` of a list that was sent, as by email."""

# No control characters. A leading parenthesis is reserved for the reports' own rows.
_SURFACE_PATTERN = r"[^\x00-\x1f\x7f-\x9f(][^\x00-\x1f\x7f-\x9f]*"

Surface = Annotated[
    str,
    Meta(
        min_length=1,
        max_length=MAX_SURFACE_LENGTH,
        pattern=f"^{_SURFACE_PATTERN}$",
        description="Where the list is displayed, such as `home`. Reports are grouped by it.",
        examples=["home"],
    ),
]

_SEPARATOR = "~"  # Needs no escaping in a URL.
_match_surface = re.compile(_SURFACE_PATTERN).fullmatch


def append_surface(request_id: str, surface: str) -> str:
    """Return `request_id` with `surface` as its suffix, or unchanged if `surface` is empty."""
    return f"{request_id}{_SEPARATOR}{surface}" if surface else request_id


def parse_surface(request_id: str) -> str:
    """Return the surface that `append_surface` added to `request_id`, or the empty string."""
    surface = request_id.partition(_SEPARATOR)[2]
    return surface if _is_valid(surface) else ""  # An event's request_id is arbitrary text.


def validate_surface(surface: str, field: str) -> None:
    """Raise `InvalidInputError` that names `field`, unless `surface` is a valid `Surface`."""
    if not _is_valid(surface):
        raise InvalidInputError(
            f"{field}: use 1 to {MAX_SURFACE_LENGTH} printable characters, not starting with '('"
        )


@lru_cache(maxsize=256)  # Reports parse the surface of every event.
def _is_valid(surface: str) -> bool:
    return len(surface) <= MAX_SURFACE_LENGTH and _match_surface(surface) is not None
