"""Shared by the console's views: rendering, notices, security headers and error pages."""

import re
import time
from collections.abc import Mapping
from typing import Any, cast

import msgspec
from flask import current_app, redirect, render_template, request, url_for
from werkzeug import Response

from newsstand.data.schemas import MAX_ID_LENGTH
from newsstand.errors import InvalidInputError, NewsstandError
from service.container import ServiceContainer
from service.http import problems

URL_PREFIX = "/console"

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
_FIELD_PREFIX_PATTERN = re.compile(r"\b([a-z_]+): ")


def get_container() -> ServiceContainer:
    """Return the current application's service container."""
    return cast(ServiceContainer, current_app.extensions["container"])


def render_page(name: str, error_message: str = "", **context: Any) -> str:
    """Return the HTML of `console/{name}.html`. An undefined variable or attribute raises.

    `done` is the outcome of the preceding action. It selects a notice that the template defines,
    so a link cannot inject arbitrary text.
    """
    return render_template(
        current_app.extensions["console_jinja_env"].get_template(f"console/{name}.html"),
        done=request.args.get("done", ""),
        error_message=error_message,
        now=time.time(),
        timezone=get_container().settings.timezone,
        **context,
    )


def redirect_to(endpoint: str, **values: Any) -> Response:
    """Return a 303 redirect to the console's `endpoint`."""
    return redirect(url_for(f"console.{endpoint}", **values), 303)


def get_query_param(name: str, max_length: int = MAX_ID_LENGTH) -> str:
    """Return the query parameter `name`, or "". Raise if it is longer than `max_length`."""
    value = request.args.get(name, "")
    if len(value) > max_length:
        raise InvalidInputError(f"{name}: the maximum length is {max_length} characters")
    return value


def format_form_error(error: NewsstandError, labels: Mapping[str, str]) -> str:
    """Return the message of `error`, with its field name replaced by the form's label."""
    message = _FIELD_PREFIX_PATTERN.sub(
        lambda match: f"{labels.get(match[1], match[1])}: ", str(error), count=1
    )
    return f"{message}."


def add_security_headers(response: Response) -> Response:
    """Return `response`, with each security header that it lacked."""
    for name, value in _SECURITY_HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def handle_error(error: Exception) -> tuple[str, int]:
    """Return the API's problem details for `error` as HTML, and the status code."""
    problem = msgspec.json.decode(problems.handle_error(error).get_data(), type=problems.Problem)
    return render_page("problem", problem=problem), problem.status


def handle_unknown_path(error: Exception) -> Response:
    """Return a redirect for `/`, an HTML page under `URL_PREFIX`, and problem details otherwise.

    It is not a route, so that an application such as the demo can have its own `/`.
    """
    if request.path == "/":
        return redirect_to("overview.show_overview")
    if request.path.startswith(f"{URL_PREFIX}/"):
        return add_security_headers(current_app.make_response(handle_error(error)))
    return problems.handle_error(error)
