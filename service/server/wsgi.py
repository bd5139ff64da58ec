"""Running the WSGI application on a parsed request, and serializing its response."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from wsgiref.types import WSGIApplication

from gunicorn.util import http_date
from werkzeug.wsgi import ClosingIterator

from service.server.request_parser import ParsedRequest

_STATUSES_WITHOUT_BODY = ("204", "304")


class RenderedResponse(NamedTuple):
    """A whole HTTP response, and whether its connection stays open."""

    data: bytes
    keep_alive: bool


def build_connection_environ(
    server_address: tuple[Any, ...], client_address: tuple[Any, ...]
) -> dict[str, Any]:
    """Return the WSGI variables that all requests of a connection share."""
    return {
        "wsgi.version": (1, 0),
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": True,
        "wsgi.run_once": False,
        "SCRIPT_NAME": "",
        "SERVER_NAME": server_address[0],
        "SERVER_PORT": str(server_address[1]),
        "REMOTE_ADDR": client_address[0],
    }


def render_response(
    application: WSGIApplication, request: ParsedRequest, connection_environ: Mapping[str, Any]
) -> RenderedResponse:
    """Return the response to `request`."""
    environ = {**connection_environ, **request.environ}
    # A forged header affects only the sender's own cookies and redirects.
    is_secure = environ.get("HTTP_X_FORWARDED_PROTO") == "https"
    environ["wsgi.url_scheme"] = "https" if is_secure else "http"
    status, headers, chunks = "", list[tuple[str, str]](), list[bytes]()

    def start_response(
        response_status: str, response_headers: list[tuple[str, str]], exc_info: object = None
    ) -> Callable[[bytes], None]:
        nonlocal status, headers
        status, headers = response_status, response_headers
        return chunks.append

    iterator = ClosingIterator((request.error or application)(environ, start_response))
    try:
        chunks.extend(iterator)
    finally:
        iterator.close()
    body = b"".join(chunks)

    lines = [
        f"HTTP/1.1 {status}",
        f"Date: {http_date()}",
        f"Connection: {'keep-alive' if request.keep_alive else 'close'}",
    ]
    if environ["REQUEST_METHOD"] != "HEAD" and not status.startswith(_STATUSES_WITHOUT_BODY):
        headers = [header for header in headers if header[0].lower() != "content-length"]
        lines.append(f"Content-Length: {len(body)}")
    # Werkzeug has already rejected header values that contain a line break.
    lines += map(": ".join, headers)
    head = "\r\n".join([*lines, "", ""]).encode("latin-1")
    return RenderedResponse(head + body, request.keep_alive)
