"""The OpenAPI document, generated from the types that validate requests."""

import inspect
import re
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Annotated, Any, get_args

import msgspec
from flask import Response
from msgspec import Meta

from newsstand.data.schemas import TextId
from service.http.descriptions import describe_fields, load_descriptions
from service.http.problems import MEDIA_TYPE, Problem
from service.http.request_parsing import MAX_BATCH_SIZE
from service.http.routing import Operation, Routes

JsonObject = dict[str, Any]

_INTRODUCTION = (
    "Send a key or a user token as `Authorization: Bearer KEY`. Ids are opaque and may be URLs; "
    "percent-encode them in paths and queries. Errors are RFC 9457 problem details.\n\n"
    "To try a call, press **Authorize** and enter a key from `newsstand keys create`. "
    "Calls go to this server, and change its data."
)


class SchemaRegistry:
    """Collects the named schemas for `components.schemas`."""

    def __init__(self) -> None:
        self.components: JsonObject = {}

    def add_schema(self, annotation: Any) -> JsonObject:
        """Return the JSON Schema of `annotation`, and register the components it references."""
        (schema,), components = msgspec.json.schema_components(
            [annotation], ref_template="#/components/schemas/{name}"
        )
        describe_fields(annotation, components)
        for name, example in load_descriptions()["schema_examples"].items():
            if name in components:
                components[name]["examples"] = [example]
        self.components |= components
        return schema

    def add_content(
        self, annotation: Any, media_type: str = "application/json", example: object = None
    ) -> JsonObject:
        """Return the `content` of a body of type `annotation`, and register its components."""
        example_field = {} if example is None else {"example": example}
        return {"content": {media_type: {"schema": self.add_schema(annotation), **example_field}}}


def build_openapi_document(groups: Sequence[Routes]) -> JsonObject:
    """Return the OpenAPI 3.1 document, with one tag per route group."""
    schemas, paths = SchemaRegistry(), dict[str, JsonObject]()
    for group in groups:
        for operation in group.operations:
            paths.setdefault(operation.path, {})[operation.method.lower()] = {
                "tags": [group.title],
                **_describe_operation(operation, schemas),
            }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Newsstand",
            "version": version("newsstand"),
            "description": _INTRODUCTION,
        },
        "tags": [{"name": title} for title in dict.fromkeys(group.title for group in groups)],
        "paths": paths,
        "components": {
            "schemas": dict(sorted(schemas.components.items())),
            "securitySchemes": {
                "bearer": {
                    "type": "http",
                    "scheme": "bearer",
                    "description": "A key or a user token.",
                }
            },
        },
    }


def _describe_operation(operation: Operation, schemas: SchemaRegistry) -> JsonObject:
    types = operation.types
    summary, _, description = (inspect.getdoc(operation.handler) or "").partition("\n\n")
    if operation.scopes:
        token_suffix = ", or a user token" if operation.allows_user_token else ""
        description += f" Scope: `{'` or `'.join(operation.scopes)}`{token_suffix}."
    operation_object = {
        "operationId": operation.handler.__name__,
        "summary": summary,
        "description": description.strip(),
        "security": [{"bearer": []}] if operation.scopes else [],
        "parameters": _describe_parameters(operation, schemas),
        "responses": _describe_responses(operation, schemas),
    }
    if "batch" in types:
        (record_type,) = get_args(types["batch"])
        types["body"] = record_type | Annotated[list[record_type], Meta(max_length=MAX_BATCH_SIZE)]  # type: ignore[valid-type]
    if "body" in types:
        example = load_descriptions()["request_examples"].get(operation.handler.__name__)
        content = schemas.add_content(types["body"], example=example)
        operation_object["requestBody"] = {"required": True, **content}
    return operation_object


def _describe_parameters(operation: Operation, schemas: SchemaRegistry) -> list[JsonObject]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": schemas.add_schema(TextId)}
        | load_descriptions()["path_parameters"].get(collection, {})
        for collection, name in re.findall(r"(\w+)/\{(\w+)\}", operation.path)
    ]
    if annotation := operation.types.get("query"):
        _, components = msgspec.json.schema_components([annotation])
        describe_fields(annotation, components)
        query_schema = components[annotation.__name__]
        parameters += [
            {
                "name": name,
                "in": "query",
                "required": name in query_schema["required"],
                "description": schema.get("description", ""),
                "schema": _to_query_schema(schema),
            }
            for name, schema in query_schema["properties"].items()
        ]
    return parameters


def _to_query_schema(schema: JsonObject) -> JsonObject:
    """Return `schema` without nulls and integer ids, which a query string cannot express."""
    if "items" in schema:
        return schema | {"items": _to_query_schema(schema["items"])}
    if "anyOf" not in schema:
        return schema
    choices = [choice for choice in schema["anyOf"] if choice["type"] != "null"]
    return max(choices, key=lambda choice: choice["type"] == "string")  # type: ignore[no-any-return]


def _describe_responses(operation: Operation, schemas: SchemaRegistry) -> JsonObject:
    types = operation.types
    if types["return"] is type(None):
        responses: dict[int, JsonObject] = {204: {}}
    elif types["return"] is Response:
        responses = {operation.status: schemas.add_content(str, operation.media_type)}
    else:
        responses = {operation.status: schemas.add_content(types["return"])}
    responses |= {
        status: schemas.add_content(annotation)
        for status, annotation in operation.response_schemas.items()
    }

    error_statuses = {422, 503}
    if operation.scopes:
        error_statuses |= {401, 403, 404, 429}
    if operation.method != "GET":
        error_statuses |= {400, 409, 413}
    responses |= {
        status: schemas.add_content(
            Problem, MEDIA_TYPE, msgspec.to_builtins(_build_problem_example(status))
        )
        for status in error_statuses
    }
    if "query" in types or "{" in operation.path:
        responses[414] = schemas.add_content(str, "text/html")  # Sent by the request parser.
    return {
        str(status): {"description": _describe_status(status), **responses[status]}
        for status in sorted(responses)
    }


def _describe_status(status: int) -> str:
    texts = load_descriptions()["statuses"].get(str(status))
    return str(texts["description"]) if texts else HTTPStatus(status).phrase


def _build_problem_example(status: int) -> Problem:
    detail = load_descriptions()["statuses"][str(status)]["detail"]
    return Problem(
        "about:blank", HTTPStatus(status).phrase, status, detail, "5f0c2a9e41d7b3860c1e9a42"
    )
