"""Incremental HTTP/1 request parsing with llhttp. It does no I/O."""

from collections import deque
from io import BytesIO
from typing import Any, NamedTuple

from gunicorn.util import split_request_uri, unquote_to_wsgi_str
from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from werkzeug.exceptions import (
    BadRequest,
    HTTPException,
    RequestHeaderFieldsTooLarge,
    RequestURITooLarge,
)

MAX_TARGET_BYTES = 8190
MAX_HEADER_BYTES = 65_536
MAX_PIPELINED_REQUESTS = 16

_MAX_HEADER_COUNT = 100
_UNPREFIXED_HEADERS = ("CONTENT_TYPE", "CONTENT_LENGTH")


class ParsedRequest(NamedTuple):
    """A whole request, or the error that a malformed one is answered with."""

    environ: dict[str, Any]
    """The WSGI variables that come from the request."""
    keep_alive: bool
    error: HTTPException | None = None


class _StopParsing(Exception):
    """Raised in a callback, once the connection's last request is queued."""


class RequestParser:
    """Turns one connection's bytes into `requests`. The `on_` methods are llhttp's callbacks.

    A request whose body reaches `max_body_bytes` is queued without the remainder, and with a
    `CONTENT_LENGTH` that makes the application reject it.
    """

    def __init__(self, max_body_bytes: int) -> None:
        self.requests: deque[ParsedRequest] = deque()
        self.expects_continue = False
        """Whether the client waits for `100 Continue` before it sends the body."""
        self.is_finished = False
        """Whether the last request is queued, so that further bytes are discarded."""
        self._max_body_bytes, self._parser = max_body_bytes, HttpRequestParser(self)
        self._metadata_bytes = 0
        self.on_message_begin()

    @property
    def is_empty(self) -> bool:
        """Whether it holds neither a whole request nor part of one."""
        return not (self.requests or self._target)

    def discard(self) -> None:
        """Stop parsing, and free the buffers now: llhttp's callbacks form a reference cycle."""
        self.requests.clear()
        self.is_finished, self.expects_continue, self._parser = True, False, HttpRequestParser(None)
        self.on_message_begin()

    def feed(self, data: bytes) -> None:
        """Parse `data`, and append the requests that it completes to `requests`."""
        while data and not self.is_finished:
            # llhttp buffers an unterminated header without a callback, so count its bytes here.
            self._metadata_bytes += len(data)
            try:
                self._parser.feed_data(data)
                data = b""
            except HttpParserUpgrade as upgrade:
                data = self._restart_without_upgrade() + data[upgrade.args[0] :]
            except HttpParserError as error:
                cause = error.__context__
                if not self.is_finished:
                    self._reject(cause if isinstance(cause, HTTPException) else BadRequest())
            if self._metadata_bytes > MAX_TARGET_BYTES + MAX_HEADER_BYTES and not self.is_finished:
                self._reject(RequestHeaderFieldsTooLarge())

    def on_message_begin(self) -> None:
        self._target, self._header_bytes, self._body = b"", 0, BytesIO()
        self._headers: list[tuple[bytes, bytes]] = []
        self._environ: dict[str, Any] = {}

    def on_url(self, fragment: bytes) -> None:
        self._target += fragment
        if len(self._target) > MAX_TARGET_BYTES:
            raise RequestURITooLarge

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value))
        self._header_bytes += len(name) + len(value)
        if self._header_bytes > MAX_HEADER_BYTES or len(self._headers) > _MAX_HEADER_COUNT:
            raise RequestHeaderFieldsTooLarge

    def on_headers_complete(self) -> None:
        environ = self._environ = self._build_environ()
        if environ["REQUEST_METHOD"] == "CONNECT":
            raise BadRequest
        if int(environ.get("CONTENT_LENGTH", 0)) >= self._max_body_bytes:
            self._queue_request(keep_alive=False)
        self.expects_continue = environ.get("HTTP_EXPECT", "").lower() == "100-continue"

    def on_body(self, fragment: bytes) -> None:
        self._metadata_bytes = 0
        self._body.write(fragment)
        if self._body.tell() >= self._max_body_bytes:
            self._queue_request(keep_alive=False)

    def on_message_complete(self) -> None:
        self._metadata_bytes = 0
        if not self._parser.should_upgrade():
            has_capacity = len(self.requests) + 1 < MAX_PIPELINED_REQUESTS
            self._queue_request(keep_alive=self._parser.should_keep_alive() and has_capacity)

    def _build_environ(self) -> dict[str, Any]:
        raw_uri = self._target.decode("latin-1")
        target = split_request_uri(raw_uri)
        environ = {
            "REQUEST_METHOD": self._parser.get_method().decode(),
            "SERVER_PROTOCOL": f"HTTP/{self._parser.get_http_version()}",
            "PATH_INFO": unquote_to_wsgi_str(target.path),
            "QUERY_STRING": target.query,
            "RAW_URI": raw_uri,
        }
        for name, raw_value in self._headers:
            if b"_" not in name:  # It would be indistinguishable from a proxy's header with "-".
                key = name.decode("latin-1").upper().replace("-", "_")
                key = key if key in _UNPREFIXED_HEADERS else f"HTTP_{key}"
                value = raw_value.decode("latin-1").strip(" \t")
                environ[key] = f"{environ[key]},{value}" if key in environ else value
        return environ

    def _queue_request(self, *, keep_alive: bool) -> None:
        environ = self._environ
        if environ.pop("HTTP_TRANSFER_ENCODING", None):
            environ["CONTENT_LENGTH"] = str(self._body.tell())
        self._body.seek(0)
        environ["wsgi.input"] = self._body
        self.requests.append(ParsedRequest(environ, keep_alive))
        self.expects_continue, self.is_finished = False, not keep_alive
        self.on_message_begin()  # An idle connection must not retain the body.
        if self.is_finished:
            raise _StopParsing

    def _reject(self, error: HTTPException) -> None:
        self.requests.append(ParsedRequest({"REQUEST_METHOD": "GET"}, False, error))
        self.is_finished = True

    def _restart_without_upgrade(self) -> bytes:
        """Reset the parser, and return the request's head without its `Upgrade` header.

        llhttp skips the body of an upgrade request, and Java's client offers h2c by default.
        """
        method, protocol = self._environ["REQUEST_METHOD"], self._environ["SERVER_PROTOCOL"]
        lines = [b" ".join((method.encode(), self._target, protocol.encode()))]
        lines += [b": ".join(header) for header in self._headers if header[0].lower() != b"upgrade"]
        self._parser = HttpRequestParser(self)
        return b"\r\n".join([*lines, b"", b""])
