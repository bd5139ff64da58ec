"""The nodes in `store.url`, and a health check for the client libraries' pools of them."""

import re
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from newsstand.errors import InvalidInputError

HEALTH_PATH = "/_cluster/health"
"""Unlike `/`, it does not succeed on a node that has yet to join the cluster."""


def parse_node_urls(setting: str) -> list[str]:
    """Return the distinct URLs in the comma-separated `setting`, each with an explicit port."""
    # A password may contain a comma.
    urls = re.split(r"\s*,\s*(?=https?://)", setting.strip(", \n"), flags=re.IGNORECASE)
    return list(dict.fromkeys(map(_normalize_url, urls)))


def get_origin(url: str) -> str:
    """Return the scheme, host and port of `url`, without credentials, for error messages."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _normalize_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        if (
            parts.scheme in ("http", "https")
            and parts.hostname
            and parts.port != 0
            and not re.search(r"[,@\s]", parts.hostname + parts.path + parts.query + parts.fragment)
        ):
            # One library requires an explicit port, and the other would default to 9200.
            port = "" if parts.port else ":443" if parts.scheme == "https" else ":80"
            return parts._replace(netloc=parts.netloc + port, path=parts.path.rstrip("/")).geturl()
    except ValueError:
        pass
    raise InvalidInputError(
        "store.url: it is not an HTTP URL, or several separated by commas; "
        "write it like https://node1:9200,https://node2:9200"
    )


def add_health_check(
    pool_class: type[Any], selection_method: str, is_healthy: Callable[[Any], bool]
) -> type[Any]:
    """Return a subclass of a library's pool that checks a dead node before using it again.

    Both libraries resurrect a node when its backoff expires, so a hung one would periodically block
    every thread until its timeout. `is_healthy` runs in a background thread instead.
    `selection_method` names the method of `pool_class` that returns the next node.
    """

    class HealthCheckedPool(pool_class):  # type: ignore[misc]
        def __init__(self, nodes: list[Any], **options: Any) -> None:
            super().__init__(nodes, **options)
            self._node_count, self._state_lock = len(nodes), threading.RLock()
            self._backing_off: set[Any] = set()
            self._unverified: set[Any] = set()

        def select_node(self) -> Any:
            with self._state_lock:
                for _ in range(self._node_count):
                    node = getattr(super(), selection_method)()
                    if node not in self._unverified:
                        break
                return node

        def mark_dead(self, node: Any) -> None:
            with self._state_lock:
                # Elastic's pool would schedule one resurrection for each concurrent failure.
                if node not in self._backing_off:
                    self._backing_off.add(node)
                    self._unverified.add(node)
                    super().mark_dead(node)

        def mark_live(self, node: Any) -> None:
            with self._state_lock:
                if node not in self._backing_off:
                    self._unverified.discard(node)
                    super().mark_live(node)

        def resurrect(self, force: bool = False) -> Any:
            node = super().resurrect(force)
            if node in self._backing_off:
                self._backing_off.remove(node)
                threading.Thread(target=self._check_health, args=[node], daemon=True).start()
            return node

        def _check_health(self, node: Any) -> None:
            (self.mark_live if is_healthy(node) else self.mark_dead)(node)

    setattr(HealthCheckedPool, selection_method, HealthCheckedPool.select_node)
    return HealthCheckedPool
