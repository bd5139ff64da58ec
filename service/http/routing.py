"""Routes as typed functions, whose annotations both validate requests and describe the API.

    @routes.add("POST", "/v1/rules", "publish", status=201)
    def create_rule(context: RequestContext, body: RuleInput) -> Rule: ...

A handler takes `context`, the `{variables}` of its path, and any of `query`, `body` or `batch`.
It returns a msgspec type, None for 204, or a Flask response.
"""

import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, get_type_hints

import msgspec
from flask import Flask, Response, request
from werkzeug.exceptions import Forbidden
from werkzeug.routing import PathConverter

from indexer.repositories.api_keys import Scope
from newsstand.data.schemas import MAX_ID_LENGTH
from newsstand.errors import InvalidInputError
from service.auth.authenticator import Principal
from service.container import ServiceContainer
from service.http.client_address import get_client_address
from service.http.concurrency_limiter import ConcurrencyLimiter
from service.http.request_parsing import make_request_parser

Handler = TypeVar("Handler", bound=Callable[..., Any])

_MAX_TOKEN_BODY_BYTES = 1_000_000
_ANONYMOUS_PRINCIPAL = Principal("anonymous", ())


class RequestContext(NamedTuple):
    """The first argument of every handler."""

    container: ServiceContainer
    principal: Principal


@dataclass(frozen=True)
class Operation:
    """One method and path, with its handler and access requirements."""

    method: str
    path: str
    scopes: tuple[Scope, ...]
    """The caller needs one of these, or `admin`. If empty, no key is required."""
    handler: Callable[..., Any]
    status: int = 200
    allows_user_token: bool = False
    needs_store: bool = True
    """If true, requests fail fast with 503 while the store is down or stalled."""
    media_type: str = "application/json"
    response_schemas: dict[int, Any] = field(default_factory=dict)
    """Additional response types by status, for the OpenAPI document."""

    @property
    def is_list(self) -> bool:
        """Whether it returns articles to a browser, so that `api.public_lists` applies."""
        return self.allows_user_token and self.scopes == ("read",)

    @property
    def types(self) -> dict[str, Any]:
        """The handler's type annotations, by parameter name."""
        return get_type_hints(self.handler, include_extras=True)


@dataclass
class Routes:
    """A group of operations, under one OpenAPI tag."""

    title: str
    operations: list[Operation] = field(default_factory=list)

    def add(
        self, method: str, path: str, *scopes: Scope, **options: Any
    ) -> Callable[[Handler], Handler]:
        """Return a decorator that registers a handler. `options` are fields of `Operation`."""

        def register_handler(handler: Handler) -> Handler:
            self.operations.append(Operation(method, path, scopes, handler, **options))
            return handler

        return register_handler


class IdConverter(PathConverter):
    """Matches an opaque id, which may start with a slash or contain a line break."""

    regex = r"[\s\S]+"
    part_isolating = False


def add_routes(app: Flask, routes: Routes) -> None:
    """Register `routes` with `app` and with its OpenAPI document."""
    app.extensions["routes"].append(routes)
    for operation in routes.operations:
        # Only `{id}` and the last variable of a path can contain slashes.
        rule = re.sub(
            r"\{(\w+)\}", r"<\1>", re.sub(r"\{(id|\w+(?=\}$))\}", r"<id:\1>", operation.path)
        )
        view = _make_view(
            operation, app.extensions["container"], app.extensions["concurrency_limiter"]
        )
        endpoint = f"{operation.method} {operation.path}"
        app.add_url_rule(rule, endpoint, view, methods=[operation.method])


def make_json_response(result: object, status: int = 200) -> Response:
    """Return a response whose body is `result` as JSON."""
    return Response(msgspec.json.encode(result), status, content_type="application/json")


def _make_view(
    operation: Operation, container: ServiceContainer, limiter: ConcurrencyLimiter
) -> Callable[..., Response]:
    parse_request, handler = make_request_parser(operation.types), operation.handler

    def view(**path: str) -> Response:
        context = RequestContext(
            container,
            _authorize_request(operation, container) if operation.scopes else _ANONYMOUS_PRINCIPAL,
        )
        for name, value in path.items():
            if len(value) > MAX_ID_LENGTH:
                raise InvalidInputError(f"{name}: an id has at most {MAX_ID_LENGTH} characters")
        arguments = parse_request(request)
        with limiter.acquire() if operation.needs_store else nullcontext():
            result = handler(context, **path, **arguments)
        if result is None:
            return Response(status=204)
        return (
            result if isinstance(result, Response) else make_json_response(result, operation.status)
        )

    return view


def _authorize_request(operation: Operation, container: ServiceContainer) -> Principal:
    scheme, _, credential = request.environ.get("HTTP_AUTHORIZATION", "").partition(" ")
    is_anonymous = not scheme and operation.is_list and container.settings.api.public_lists
    if is_anonymous:
        principal = container.authenticator.admit_anonymous(get_client_address())
    else:
        principal = container.authenticator.authenticate(
            credential.strip() if scheme.lower() == "bearer" else "", get_client_address
        )
    if principal.user_id or is_anonymous:
        if not operation.allows_user_token:
            raise Forbidden(
                "A user token only gets feeds, sends events and sets preferences; use a key"
            )
        request.max_content_length = min(
            _MAX_TOKEN_BODY_BYTES, container.settings.api.max_body_bytes
        )
    if not any(map(principal.has_scope, operation.scopes)):
        raise Forbidden(f"This route requires the scope {' or '.join(operation.scopes)}")
    return principal
