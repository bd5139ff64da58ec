"""Requests to the search engine: client selection, timeouts, failover, retries and errors."""

import random
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from indexer.backends.search.clients import (
    Client,
    ElasticsearchClient,
    NoResponseError,
    OpenSearchClient,
    WrongProductError,
)
from indexer.backends.search.node_pool import get_origin, parse_node_urls
from indexer.backends.search.queries import Json
from indexer.fork_safety import disconnect_before_fork
from indexer.store import FORMAT_VERSION
from newsstand.errors import InvalidInputError, StoreUnavailableError, UnsupportedFormatError
from newsstand.settings.deployment import StoreSettings

INDEX_NOT_FOUND = "index_not_found_exception"
RETRYABLE_STATUSES = (429, 503)
"""The engine is overloaded, or a shard is starting."""
_GATEWAY_STATUSES = (502, 504)
"""A proxy got no response from the node behind it."""


class AccessDeniedError(StoreUnavailableError):
    """The engine rejected the credentials, or they lack a privilege."""


class Connection(NamedTuple):
    client: Client
    vector_backend: str


class SearchTransport:
    def __init__(self, settings: StoreSettings) -> None:
        origins = [get_origin(url) for url in parse_node_urls(settings.url)]
        self.settings, self._origin, self._node_count = settings, ", ".join(origins), len(origins)
        if settings.ca_file and not (
            all(origin.startswith("https") for origin in origins)
            and Path(settings.ca_file).is_file()
        ):
            raise InvalidInputError(
                "store.ca_file: it must name a PEM file, and store.url be https"
            )
        self._connection: Connection | None = None
        disconnect_before_fork(self)

    def get_connection(self) -> Connection:
        """Return the connection, connecting first if there is none."""
        self._connection = self._connection or self._connect()
        return self._connection

    def disconnect(self) -> None:
        """Close the connection, if there is one."""
        if self._connection:
            self._connection.client.close()
            self._connection = None

    def get_server_version(self) -> str:
        """Return the engine's name and version. Raise `StoreUnavailable` if it is unsupported."""
        self.get_connection()  # Outside the `try`: invalid credentials must raise.
        try:
            version = self.request("GET", "/").get("version", {})
        except AccessDeniedError:
            # With `vectors` set, no other request needs this cluster privilege.
            return "a search engine whose version needs the `monitor` privilege"
        name = "OpenSearch" if "distribution" in version else "Elasticsearch"
        server = f"{name} {version.get('number', '0')}"
        if name == "Elasticsearch" and not server.startswith(
            ("Elasticsearch 8.", "Elasticsearch 9.")
        ):
            raise StoreUnavailableError(f"The engine is {server}; Newsstand needs version 8 or 9")
        return server

    def request(
        self,
        method: str,
        path: str,
        body: Json | bytes | None = None,
        *,
        batch: bool = False,
        ignored_errors: Collection[str] = (INDEX_NOT_FOUND,),
        on_failover: Callable[[], object] = lambda: None,
        **params: str,
    ) -> Json:
        """Return the decoded response, or `{}` after an error whose type is in `ignored_errors`.

        `batch` selects `batch_timeout_seconds` instead of `timeout_seconds`. `on_failover` is
        called before the request is resent to another node, when it may have taken effect already.
        """
        encoded_body = msgspec.json.encode(body) if isinstance(body, dict) else body
        client = self.get_connection().client
        for timeout_seconds in self.iter_attempts(batch):
            status, response = self._send_with_failover(
                client, method, path, params, encoded_body, timeout_seconds, on_failover
            )
            if status not in RETRYABLE_STATUSES:
                break
        return self._check_response(status, response, ignored_errors)

    def iter_attempts(self, batch: bool) -> Iterator[float]:
        """Yield the seconds remaining for each attempt, with exponential backoff in between."""
        timeout = self.settings.batch_timeout_seconds if batch else self.settings.timeout_seconds
        deadline, backoff = time.monotonic() + timeout, 0.02
        yield timeout
        while deadline - time.monotonic() > 2 * backoff:
            time.sleep(backoff * random.uniform(0.5, 1))
            yield max(deadline - time.monotonic(), backoff)
            backoff = min(2 * backoff, 2)

    def make_error(self, error: Any) -> StoreUnavailableError:
        """Return the exception for an error object from the engine, or for a message."""
        if isinstance(error, dict):
            cause = (error.get("root_cause") or [error])[0]
            error = f"{cause.get('type')}: {cause.get('reason')}"
        summary = " ".join(str(error).split())[:300]
        return StoreUnavailableError(
            f"The search engine at {self._origin} rejected the request ({summary}); "
            "check its health and log"
        )

    def _send_with_failover(
        self,
        client: Client,
        method: str,
        path: str,
        params: dict[str, str],
        body: bytes | None,
        timeout: float,
        on_failover: Callable[[], object] = lambda: None,
    ) -> tuple[int, Any]:
        """Try the nodes in turn, but stop at the second timeout: the whole cluster is then slow."""
        deadline = time.monotonic() + 2 * timeout
        for attempt in range(self._node_count):
            if attempt:
                on_failover()
            try:
                status, response = client.send(method, path, params, body, timeout)
            except NoResponseError as error:
                cause = str(error)
            else:
                if status not in _GATEWAY_STATUSES:
                    return status, response
                cause = f"status {status}"
            if time.monotonic() >= deadline:
                break
        raise StoreUnavailableError(
            f"The search engine at {self._origin} did not respond ({cause}); "
            "check that it is running, and store.url and store.ca_file"
        )

    def _check_response(
        self, status: int, response: Any, ignored_errors: Collection[str] = ()
    ) -> Json:
        if status in (401, 403):
            raise AccessDeniedError(
                f"The search engine at {self._origin} denied access ({status}); check "
                "store.api_key, or store.user and store.password, and their privileges"
            )
        if not isinstance(response, dict):
            raise self.make_error(f"status {status} without a JSON body")
        if status < 300:
            return response
        error = response.get("error", f"status {status}")
        if isinstance(error, dict) and error.get("type") in ignored_errors:
            return {}
        raise self.make_error(error)

    def _connect(self) -> Connection:
        settings = self.settings
        client_class = OpenSearchClient if settings.client == "opensearch" else ElasticsearchClient
        client: Client = client_class(settings)
        try:
            self._check_format(client)
        except WrongProductError:
            client.close()
            if settings.client != "auto":
                raise
            client = OpenSearchClient(settings)
            self._check_format(client)
        if settings.vectors != "auto":
            return Connection(client, settings.vectors)
        is_opensearch = "distribution" in self._get_without_retry(client, "/").get("version", {})
        return Connection(client, "binary" if is_opensearch else "dense_vector")

    def _check_format(self, client: Client) -> None:
        prefix = self.settings.prefix
        indices = self._get_without_retry(
            client, f"/{prefix}-*/_mapping", filter_path="*.mappings._meta"
        )
        for name, definition in indices.items():
            meta = definition["mappings"]["_meta"]
            if meta.get("newsstand") == prefix and meta["format"] > FORMAT_VERSION:
                raise UnsupportedFormatError(
                    f"The index {name} has format {meta['format']}, and this Newsstand reads "
                    f"up to {FORMAT_VERSION}; upgrade Newsstand"
                )

    def _get_without_retry(self, client: Client, path: str, **params: str) -> Json:
        timeout = self.settings.timeout_seconds
        return self._check_response(
            *self._send_with_failover(client, "GET", path, params, None, timeout)
        )
