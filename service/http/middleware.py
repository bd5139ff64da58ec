"""Request ids, request metrics, the access log, and the one path that is ambiguous."""

import logging
import re
import time
from typing import cast

from flask import Flask, Response, g, request
from werkzeug.exceptions import MethodNotAllowed

from newsstand.logging_config import REQUEST_ID
from service.container import ServiceContainer
from service.serving.responses import generate_request_id

_match_user_path = re.compile(r"/v1/users/(.+/preferences)", re.DOTALL).fullmatch

logger = logging.getLogger("service.requests")


def register_middleware(app: Flask, container: ServiceContainer) -> None:
    """Assign each request an id and time it. Log failures, or all requests if `api.access_log`."""

    @app.before_request
    def start_request() -> None:
        request.environ["newsstand.start_time"] = time.perf_counter()
        REQUEST_ID.set(generate_request_id())

    @app.before_request
    def route_preferences_path() -> Response | None:
        """Tell the user `a/preferences`, whose slash is encoded, from the preferences of `a`."""
        path = request.path
        if not (path.endswith("/preferences") and (match := _match_user_path(path))):
            return None
        if request.environ.get("RAW_URI", "").upper().partition("?")[0].endswith("%2FPREFERENCES"):
            view = app.view_functions.get(f"{request.method} /v1/users/{{id}}")
            return cast(Response, view(id=match[1])) if view else None
        if request.method == "DELETE":
            raise MethodNotAllowed(["GET", "PUT"], "To delete preferences, PUT an empty object")
        return None

    @app.after_request
    def finish_request(response: Response) -> Response:
        current_request, status = request._get_current_object(), response.status_code  # type: ignore[attr-defined]
        elapsed_seconds = time.perf_counter() - current_request.environ["newsstand.start_time"]
        # The route's pattern, never the URL, which contains user ids and reading history.
        method, route = (
            (current_request.method, current_request.url_rule.rule)
            if current_request.url_rule
            else ("", "")
        )
        container.metrics.record_request(method, route, status, elapsed_seconds)
        response.headers.add("X-Request-Id", REQUEST_ID.get())
        if "Cache-Control" not in response.headers:
            response.headers.add("Cache-Control", "no-store")
        if container.settings.api.access_log or status >= 400:
            logger.log(
                logging.ERROR if status >= 500 else logging.INFO,
                "%s",
                g.get("cause", response.status),
                extra={
                    "fields": {
                        "method": method,
                        "route": route,
                        "status": status,
                        "milliseconds": round(1000 * elapsed_seconds, 2),
                    }
                },
            )
        REQUEST_ID.set("")
        return response
