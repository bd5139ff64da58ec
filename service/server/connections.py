"""Client connections on the event loop. A slow client holds a buffer, and never a thread."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, cast

from service.server.request_parser import ParsedRequest, RequestParser
from service.server.wsgi import RenderedResponse

KEEP_ALIVE_SECONDS = 75.0
"""Above a proxy's idle timeout, so that the proxy closes first."""
REQUEST_TIMEOUT_SECONDS = 30.0
MIN_BYTES_PER_SECOND = 1000
"""A transfer at this rate or above does not time out."""

_LINGER_SECONDS = 2.0
_WARNING_INTERVAL_SECONDS = 60.0

RequestHandler = Callable[[ParsedRequest, Mapping[str, Any]], Future[RenderedResponse]]
"""Starts a request, given its connection's WSGI variables."""

logger = logging.getLogger(__name__)


class ConnectionRegistry:
    """Bounds a process's connections and buffers, by closing the one that has waited longest.

    Refusing new connections instead would let stalled ones lock everyone else out.
    """

    def __init__(self, max_connections: int, max_buffered_bytes: int) -> None:
        self._max_connections, self._max_buffered_bytes = max_connections, max_buffered_bytes
        self._buffered_bytes: dict[HttpConnection, int] = {}
        self._total_buffered_bytes, self._next_warning_time = 0, 0.0
        self.deadlines: dict[HttpConnection, float] = {}
        """For each connection that waits for its client, the longest waiting first."""

    def __len__(self) -> int:
        return len(self._buffered_bytes)

    def set_buffered_bytes(self, connection: "HttpConnection", byte_count: int) -> None:
        """Register or update `connection`, and close waiting ones while a limit is exceeded."""
        self._total_buffered_bytes += byte_count - self._buffered_bytes.get(connection, 0)
        self._buffered_bytes[connection] = byte_count
        while len(self) > self._max_connections and self.deadlines:
            self._evict(next(iter(self.deadlines)))
        while self._total_buffered_bytes > self._max_buffered_bytes and (
            oldest := next(filter(self._buffered_bytes.get, self.deadlines), None)
        ):
            self._evict(oldest)

    def start_wait(self, connection: "HttpConnection", timeout_seconds: float) -> None:
        """Give `connection` a deadline, and make it the last to be evicted."""
        self.deadlines.pop(connection, None)
        self.deadlines[connection] = time.monotonic() + timeout_seconds

    def remove(self, connection: "HttpConnection") -> None:
        """Unregister `connection`. Idempotent."""
        self.deadlines.pop(connection, None)
        self._total_buffered_bytes -= self._buffered_bytes.pop(connection, 0)

    def close_expired(self, now: float) -> None:
        """Close the connections whose deadline is at or before `now`, on the monotonic clock."""
        for connection, deadline in list(self.deadlines.items()):
            if deadline <= now:
                connection.abort()

    def _evict(self, connection: "HttpConnection") -> None:
        if (now := time.monotonic()) >= self._next_warning_time:
            self._next_warning_time = now + _WARNING_INTERVAL_SECONDS
            logger.warning(
                "Closing the longest waiting of %d connections, which buffer %d bytes",
                len(self),
                self._total_buffered_bytes,
            )
        connection.abort()


class HttpConnection(asyncio.Protocol):
    """Buffers each request until it is whole, and its response until the client has read it."""

    def __init__(
        self,
        registry: ConnectionRegistry,
        handle_request: RequestHandler,
        environ: Mapping[str, Any],
        max_body_bytes: int,
    ) -> None:
        self._registry, self._handle_request, self._environ = registry, handle_request, environ
        self._parser, self._loop = RequestParser(max_body_bytes), asyncio.get_running_loop()
        self._received_bytes = 0
        """Since the parser was last empty: an upper bound on what it buffers."""
        self._is_responding = self._is_flushing = self._is_at_eof = False
        self._keep_alive = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(0)  # `resume_writing` then means "all sent".
        self._registry.start_wait(self, KEEP_ALIVE_SECONDS)
        self._registry.set_buffered_bytes(self, 0)

    def connection_lost(self, error: Exception | None) -> None:
        self._registry.remove(self)
        self._parser.discard()

    def data_received(self, data: bytes) -> None:
        if self._parser.is_finished:
            return
        self._parser.feed(data)
        if self._is_responding:
            self._transport.pause_reading()
        elif self._received_bytes:
            self._registry.deadlines[self] = min(
                self._registry.deadlines[self] + len(data) / MIN_BYTES_PER_SECOND,
                time.monotonic() + REQUEST_TIMEOUT_SECONDS,
            )
        else:
            self._registry.start_wait(self, REQUEST_TIMEOUT_SECONDS)
        self._received_bytes += len(data)
        self._registry.set_buffered_bytes(self, self._received_bytes)
        if not self._is_responding:
            self._start_next_request()

    def eof_received(self) -> bool:
        """Return whether to stay open, which a client that half-closed and awaits a reply needs."""
        self._is_at_eof = True
        return self._is_responding

    def resume_writing(self) -> None:
        if self._is_flushing:  # Otherwise it was `100 Continue` that had been buffered.
            self._is_flushing = False
            self._loop.call_soon(self._finish_response)

    def abort(self) -> None:
        """Close the connection, and discard what it has not sent."""
        self._registry.remove(self)
        self._transport.abort()

    def _start_next_request(self) -> None:
        if self._transport.is_closing():
            return
        self._is_responding = bool(self._parser.requests)
        if self._is_responding:
            del self._registry.deadlines[self]
            future = self._handle_request(self._parser.requests.popleft(), self._environ)
            if future.done():
                self._send_response(future)
            else:
                future.add_done_callback(
                    lambda _: self._loop.call_soon_threadsafe(self._send_response, future)
                )
        elif self._is_at_eof:
            self._transport.close()
        else:
            self._transport.resume_reading()
            if self._parser.expects_continue:
                self._parser.expects_continue = False
                self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _send_response(self, future: Future[RenderedResponse]) -> None:
        if error := future.exception():
            logger.error("A request failed", exc_info=error)
            self.abort()
        if self._transport.is_closing():
            return
        data, self._keep_alive = future.result()
        self._transport.write(data)
        if unsent_bytes := self._transport.get_write_buffer_size():
            self._is_flushing = True
            timeout_seconds = REQUEST_TIMEOUT_SECONDS + unsent_bytes / MIN_BYTES_PER_SECOND
            self._registry.start_wait(self, timeout_seconds)
            self._registry.set_buffered_bytes(self, self._received_bytes + unsent_bytes)
        else:
            self._finish_response()

    def _finish_response(self) -> None:
        if self._transport.is_closing():
            return
        if not self._keep_alive:
            self._parser.discard()
            # Closing with unread input would reset the connection, and could lose the response.
            with suppress(OSError):
                self._transport.write_eof()
        self._registry.start_wait(self, KEEP_ALIVE_SECONDS if self._keep_alive else _LINGER_SECONDS)
        if self._parser.is_empty:
            self._received_bytes = 0
        self._registry.set_buffered_bytes(self, self._received_bytes)
        if self._parser.requests:
            self._loop.call_soon(self._start_next_request)  # Other connections run in between.
        else:
            self._start_next_request()
