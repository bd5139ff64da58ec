"""Serves the embeddable script and its optional style sheet. See docs/widget.md."""

from functools import cache
from pathlib import Path

from flask import Blueprint, Response, request, send_from_directory
from werkzeug.wrappers import Response as BaseResponse

from newsstand.timestamps import HOUR

blueprint = Blueprint("widget", __name__)

_DIRECTORY = Path(__file__).parent
# They share one function scope, and each uses only the names of those before it.
_SCRIPT_NAMES = (
    "utilities",
    "storage",
    "server_clock",
    "api_client",
    "event_queue",
    "reading_time",
    "impressions",
    "preferences",
    "cards",
    "snapshots",
    "list_widget",
    "feed_widget",
    "page_widget",
    "exports",
)


@blueprint.get("/widget.js")
def get_script() -> BaseResponse:
    """Return the script, cacheable for an hour."""
    response = Response(_build_script(), mimetype="text/javascript")
    response.cache_control.max_age = int(HOUR)
    response.add_etag()
    return response.make_conditional(request)


@blueprint.get("/widget.css")
def get_style_sheet() -> Response:
    """Return the style sheet, cacheable for an hour."""
    return send_from_directory(_DIRECTORY, "widget.css", max_age=int(HOUR))


@cache
def _build_script() -> bytes:
    sources = [(_DIRECTORY / "scripts" / f"{name}.js").read_bytes() for name in _SCRIPT_NAMES]
    return b"\n".join([b'(() => {\n"use strict";\n', *sources, b"})();\n"])
