"""Parses a request's query string or JSON body into the type that its handler declares."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar, get_args, get_origin, get_type_hints
from urllib.parse import parse_qsl

import msgspec
from flask import Request
from msgspec import Raw, Struct, structs
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge

from newsstand.data.attributes import UNNAMED_ATTRIBUTE_PATH, insert_attribute_name
from newsstand.errors import InvalidInputError

T = TypeVar("T")
R = TypeVar("R")

MAX_BATCH_SIZE = 1000

# Decodes an array as a struct of MAX_BATCH_SIZE + 1 fields. Further elements are never allocated.
_BoundedArray = msgspec.defstruct(
    "_BoundedArray",
    [(f"_{index}", Raw, None) for index in range(MAX_BATCH_SIZE + 1)],
    array_like=True,
)
_array_decoder = msgspec.json.Decoder(_BoundedArray)
_record_decoder = msgspec.json.Decoder(Raw)


class _RecordAttributes(Struct):
    attributes: dict[str, Any]


class NoParameters(Struct, forbid_unknown_fields=True):
    """The query schema of a route that accepts no query parameters."""


class Rejection(Struct):
    """An invalid record of a batch: its index and the validation error."""

    index: int
    detail: str


class Batch(NamedTuple, Generic[T]):
    """The undecoded records of a request body, so that each is validated separately."""

    raw: list[Raw]
    decode: Callable[[Raw], T]

    def parse_records(self, to_record: Callable[[T], R]) -> tuple[list[R], list[Rejection]]:
        """Return the valid records, converted by `to_record`, and the invalid ones' rejections."""
        records, rejected = [], []
        for index, raw in enumerate(self.raw):
            try:
                records.append(to_record(self.decode(raw)))
            except (msgspec.DecodeError, InvalidInputError, UnicodeError) as error:
                rejected.append(Rejection(index, _describe_error(error, raw)[:300]))
        return records, rejected


def make_request_parser(types: Mapping[str, Any]) -> Callable[[Request], dict[str, Any]]:
    """Return a parser of the `query`, `body` or `batch` arguments of a handler with `types`."""
    parse_query = _make_query_parser(types.get("query", NoParameters))
    body_type = get_args(types["batch"])[0] if "batch" in types else types.get("body", Any)
    decoder = msgspec.json.Decoder(body_type)

    def parse_request(request: Request) -> dict[str, Any]:
        query = parse_query(request.query_string)
        arguments: dict[str, Any] = {"query": query} if "query" in types else {}
        if "body" in types:
            arguments["body"] = _decode_json(_read_body(request), decoder)
        elif "batch" in types:
            arguments["batch"] = Batch(_split_records(_read_body(request)), decoder.decode)
        return arguments

    return parse_request


def _make_query_parser(schema: type[Struct]) -> Callable[[bytes], Struct]:
    is_list = {name: get_origin(hint) is list for name, hint in get_type_hints(schema).items()}

    def parse_query(query_string: bytes) -> Struct:
        values: dict[str, Any] = {}
        try:
            for name, value in parse_qsl(query_string.decode(), True, errors="strict"):
                if name not in is_list:
                    raise InvalidInputError(
                        f"{name[:40]}: unknown parameter; this route accepts "
                        f"{', '.join(is_list) or 'none'}"
                    )
                if not value:
                    continue  # An unset variable in a URL template gives an empty value.
                if is_list[name]:
                    values.setdefault(name, []).append(value)
                elif values.setdefault(name, value) != value:
                    raise InvalidInputError(f"{name}: repeated with different values; send one")
            return msgspec.convert(values, schema, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise InvalidInputError(f"Query string: {error}") from error

    return parse_query


def _describe_error(error: Exception, record: Raw) -> str:
    message = str(error)
    if isinstance(error, msgspec.ValidationError) and UNNAMED_ATTRIBUTE_PATH in message:
        # Decoding stopped at the error, so the rest of the record may be anything.
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            attributes = msgspec.json.decode(record, type=_RecordAttributes).attributes
            return insert_attribute_name(message, attributes)
    return message


def _read_body(request: Request) -> bytes:
    max_bytes = request.max_content_length or 0
    # A body of unknown length is truncated at the limit, not rejected, so check both.
    if (request.content_length or 0) >= max_bytes or len(body := request.get_data()) >= max_bytes:
        raise RequestEntityTooLarge(f"A body must be under {max_bytes} bytes; send smaller batches")
    return body


def _split_records(body: bytes) -> list[Raw]:
    if not body.lstrip().startswith(b"["):
        return [_decode_json(body, _record_decoder)]
    records = [
        raw for raw in structs.astuple(_decode_json(body, _array_decoder)) if raw is not None
    ]
    if len(records) > MAX_BATCH_SIZE:
        raise RequestEntityTooLarge(
            f"A batch may contain at most {MAX_BATCH_SIZE} records; split it"
        )
    return records


def _decode_json(body: bytes, decoder: msgspec.json.Decoder[T]) -> T:
    try:
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"Body: {str(error)[:300]}") from error
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadRequest(f"The body must be JSON in UTF-8: {error}") from error
