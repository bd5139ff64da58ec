"""Adapters for the two client libraries. Each library is imported only when it is selected."""

import logging
from base64 import b64encode
from typing import Any, Protocol

import msgspec

from indexer.backends.search.node_pool import HEALTH_PATH, add_health_check, parse_node_urls
from indexer.backends.search.queries import Json
from newsstand.errors import StoreUnavailableError
from newsstand.settings.deployment import StoreSettings

_POOL_SIZE = 32
_BACKOFF_SECONDS, _MAX_BACKOFF_DOUBLINGS = 1, 3
"""A dead node's health is checked after 1, 2 and 4 seconds, and then every 8."""


class NoResponseError(Exception):
    """A node did not respond, and the pool has marked it dead. The message names the cause."""


class WrongProductError(StoreUnavailableError):
    """The Elasticsearch client connected to a server that is not Elasticsearch."""


class Client(Protocol):
    def send(
        self, method: str, path: str, params: dict[str, str], body: bytes | None, timeout: float
    ) -> tuple[int, Any]:
        """Return the status and the decoded body. Raise `NoResponseError` if there is none."""

    def close(self) -> None:
        """Close the pooled connections."""


class ElasticsearchClient:
    def __init__(self, settings: StoreSettings) -> None:
        from elastic_transport import BaseNode, NodePool, TransportError
        from elasticsearch import Elasticsearch

        options = _build_client_options(settings)

        def is_healthy(node: BaseNode) -> bool:
            try:
                response = node.perform_request(
                    "GET",
                    HEALTH_PATH,
                    headers=options.get("headers"),
                    request_timeout=settings.timeout_seconds,
                )
            except TransportError:
                return False
            return response.meta.status < 500

        logging.getLogger("elastic_transport").setLevel(logging.ERROR)  # failures are raised
        self._client = Elasticsearch(
            **options,
            connections_per_node=_POOL_SIZE,
            node_pool_class=add_health_check(NodePool, "get", is_healthy),
            dead_node_backoff_factor=_BACKOFF_SECONDS,
            max_dead_node_backoff=_BACKOFF_SECONDS * 2**_MAX_BACKOFF_DOUBLINGS,
        )

    def send(
        self, method: str, path: str, params: dict[str, str], body: bytes | None, timeout: float
    ) -> tuple[int, Any]:
        from elasticsearch import ApiError, TransportError, UnsupportedProductError

        headers = {"accept": "application/json"} | _get_content_headers(path, body)
        try:
            response = self._client.options(request_timeout=timeout).perform_request(
                method, path, params=params, headers=headers, body=body
            )
        except UnsupportedProductError as error:
            raise WrongProductError(
                "The server is not Elasticsearch; check store.url and store.client"
            ) from error
        except ApiError as error:
            return error.status_code, error.body
        except TransportError as error:
            raise NoResponseError(type(error).__name__) from error
        return response.meta.status, response.body

    def close(self) -> None:
        self._client.close()


class OpenSearchClient:
    def __init__(self, settings: StoreSettings) -> None:
        from opensearchpy import Connection, ConnectionPool, OpenSearch, TransportError

        def is_healthy(node: Connection) -> bool:
            try:
                node.perform_request(
                    "GET", HEALTH_PATH, timeout=settings.timeout_seconds, ignore=range(400, 500)
                )
            except TransportError:
                return False
            return True

        logging.getLogger("opensearch").setLevel(logging.ERROR)  # failures are raised
        self._client = OpenSearch(
            **_build_client_options(settings),
            pool_maxsize=_POOL_SIZE,
            connection_pool_class=add_health_check(ConnectionPool, "get_connection", is_healthy),
            dead_timeout=_BACKOFF_SECONDS,
            timeout_cutoff=_MAX_BACKOFF_DOUBLINGS,
            retry_on_timeout=True,  # Otherwise a timeout does not mark the node dead.
        )

    def send(
        self, method: str, path: str, params: dict[str, str], body: bytes | None, timeout: float
    ) -> tuple[int, Any]:
        from opensearchpy import OpenSearchException, TransportError

        try:
            return 200, self._client.transport.perform_request(
                method, path, dict(params), body, timeout, headers=_get_content_headers(path, body)
            )
        except OpenSearchException as error:
            if isinstance(error, TransportError) and isinstance(error.status_code, int):
                return error.status_code, error.info or error.error
            raise NoResponseError(type(error).__name__) from error

    def close(self) -> None:
        self._client.close()


class _Serializer:
    """Request bodies are already encoded, and msgspec decodes responses several times faster."""

    mimetype = "application/json"

    def dumps(self, body: bytes) -> bytes:
        return body

    def loads(self, response: bytes | str) -> Any:
        try:
            return msgspec.json.decode(response)
        except msgspec.DecodeError:
            return None


def _build_client_options(settings: StoreSettings) -> Json:
    """Return the constructor options that both libraries accept."""
    options: Json = {
        "hosts": parse_node_urls(settings.url),
        "max_retries": 0,  # `SearchTransport` retries, because a resent write needs verification.
        "serializer": _Serializer(),
    }
    if settings.ca_file:
        options["ca_certs"] = settings.ca_file
    if settings.api_key:
        options["headers"] = {"authorization": f"ApiKey {settings.api_key}"}
    elif settings.user:
        credentials = b64encode(f"{settings.user}:{settings.password}".encode()).decode()
        options["headers"] = {"authorization": f"Basic {credentials}"}
    return options


def _get_content_headers(path: str, body: bytes | None) -> dict[str, str]:
    if body is None:
        return {}
    return {"content-type": "application/x-ndjson" if path == "/_bulk" else "application/json"}
