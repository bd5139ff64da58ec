"""Connections to the store and the task broker."""

from typing import Annotated, Literal

from msgspec import Meta

from newsstand.settings.section import Count, Positive, SettingsSection


class StoreSettings(SettingsSection, frozen=True):
    """The `[store]` section."""

    url: str = ""
    """A search engine's URLs, separated by commas. If empty, SQLite in the home directory."""
    matcher: Literal["store", "memory"] = "store"
    """Where a cluster computes inner products. The embedded store always uses `memory`."""
    api_key: str = ""
    """An Elasticsearch API key, in its encoded form. It is used instead of a password."""
    user: str = ""
    """The user name for basic authentication."""
    password: str = ""
    """The password for basic authentication."""
    ca_file: str = ""
    """A PEM file with the CA that signed the engine's certificate."""
    prefix: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}\Z")] = "newsstand"
    """The prefix of every index name, so that installations can share a cluster."""
    shards: Count = 1
    """Primary shards of each new index."""
    replicas: Annotated[int, Meta(ge=0)] = 1
    """Replicas of each new index. A cluster with too few nodes keeps as many as it can."""
    partitions: Annotated[int, Meta(ge=1, le=256)] = 8
    """The partitions of a cluster's users, and hence the most workers that share their events."""
    timeout_seconds: Positive = 3
    """The timeout of a lookup or a vector search, which may block a feed request."""
    batch_timeout_seconds: Positive = 30
    """The timeout of a write, a page of a scan or an index creation."""
    client: Literal["auto", "elasticsearch", "opensearch"] = "auto"
    """The client library. By default Elastic's, unless it rejects the server."""
    vectors: Literal["auto", "dense_vector", "binary"] = "auto"
    """How vectors are indexed. By default `binary` on OpenSearch, `dense_vector` otherwise."""


class BrokerSettings(SettingsSection, frozen=True):
    """The `[broker]` section."""

    url: Annotated[str, Meta(pattern=r"^(rediss?://.+)?\Z")] = ""
    """A Redis URL for Celery. If empty, `newsstand serve` runs the background jobs itself."""
    timeout_seconds: Positive = 2
    """The timeout of a broker request."""
    threads: Count = 8
    """How many tasks one `newsstand worker` runs concurrently."""
