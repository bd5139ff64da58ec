"""Error responses, as RFC 9457 problem details."""

import logging
from http import HTTPStatus

import msgspec
from flask import Response, g
from msgspec import Struct
from werkzeug.exceptions import HTTPException

from newsstand.errors import (
    ConflictError,
    CorruptDataError,
    InvalidInputError,
    NotFoundError,
    StoreUnavailableError,
)
from newsstand.logging_config import REQUEST_ID
from service.http.request_parsing import Rejection

MEDIA_TYPE = "application/problem+json"

_STATUS_BY_ERROR_CLASS = {InvalidInputError: 422, NotFoundError: 404, ConflictError: 409}
_RETRY_AFTER_SECONDS = "2"

logger = logging.getLogger(__name__)


class Problem(Struct, omit_defaults=True):
    """RFC 9457 problem details. `errors` lists the records of a batch with no valid record."""

    type: str
    title: str
    status: int
    detail: str
    request_id: str
    errors: list[Rejection] | None = None


def make_problem_response(
    status: int, detail: str, errors: list[Rejection] | None = None
) -> Response:
    """Return an `application/problem+json` response with the current request id."""
    body = Problem(
        "about:blank", HTTPStatus(status).phrase, status, detail, REQUEST_ID.get(), errors
    )
    return Response(msgspec.json.encode(body), status, content_type=MEDIA_TYPE)


def handle_error(error: Exception) -> Response:
    """Return the problem response for `error`. An unexpected error is logged and gives 500."""
    if isinstance(error, HTTPException):
        response = make_problem_response(error.code or 500, error.description or "")
        response.headers.extend(
            header for header in error.get_headers() if header[0] != "Content-Type"
        )
        return response
    if isinstance(error, StoreUnavailableError | CorruptDataError):
        g.cause = str(error)  # It contains hosts and paths, so it is logged and not returned.
        response = make_problem_response(503, "The store is unavailable; retry the request shortly")
        response.headers["Retry-After"] = _RETRY_AFTER_SECONDS
        return response
    for error_class, status in _STATUS_BY_ERROR_CLASS.items():
        if isinstance(error, error_class):
            return make_problem_response(status, str(error))
    logger.error("A request failed", exc_info=error)
    return make_problem_response(
        500, "Unexpected error; search the server's log for this request_id"
    )
