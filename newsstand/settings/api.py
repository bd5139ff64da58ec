"""The HTTP service's address and limits."""

from typing import Annotated

from msgspec import Meta

from newsstand.settings.section import Count, SettingsSection


class ApiSettings(SettingsSection, frozen=True):
    """The `[api]` section."""

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Meta(ge=1, le=65535)] = 8000
    """The port to listen on."""
    workers: Count = 2
    """The number of serving processes."""
    cors_origins: tuple[str, ...] = ()
    """The origins that may call the API, each like `https://news.example.com`."""
    public_lists: bool = False
    """Serve lists for no user without a key or token. This lets anyone avoid a token's filter."""
    max_body_bytes: Count = 20_000_000
    """A request's body must be smaller than this."""
    key_requests_per_second: Count = 20_000
    """The rate limit per key and serving process."""
    reader_requests_per_second: Count = 50
    """The rate limit on one user's tokens, per serving process."""
    access_log: bool = False
    """Log every request, not only those that fail."""
