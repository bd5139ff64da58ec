"""Conversion of form and command-line values, with error messages derived from the schema."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from newsstand.errors import InvalidInputError

T = TypeVar("T")

_FIELD_NAME_PATTERN = re.compile(r"(?: field `| - at `\$\.)([^`\[]+)[^`]*`$")


def convert_fields(fields: Mapping[str, Any], schema: type[T]) -> T:
    """Return `fields` as the struct `schema`. An empty string counts as an omitted field.

    The message of an `InvalidInputError` is "FIELD: what its value must be".
    """
    values = {name: value for name, value in fields.items() if value != ""}
    try:
        return msgspec.convert(values, schema, strict=False)
    except msgspec.ValidationError as error:
        schema_info, match = inspect.type_info(schema), _FIELD_NAME_PATTERN.search(str(error))
        assert isinstance(schema_info, inspect.StructType)
        types = {field.encode_name: field.type for field in schema_info.fields}
        name = match[1] if match else ""
        if name not in types:
            message = f"{name[:64]}: unknown field; use {', '.join(types)}"
        elif name in values:
            message = f"{name}: must be {_describe_type(types[name])}"
        else:
            message = f"{name}: a value is required"
        raise InvalidInputError(message) from error


def _describe_type(field_type: inspect.Type) -> str:
    match field_type:
        case inspect.Metadata(type=inspect.StrType(pattern=str()), extra={"format": text}):
            return str(text)
        case inspect.Metadata(type=inner_type) | inspect.UnionType(types=(inner_type, *_)):
            return _describe_type(inner_type)
        case inspect.LiteralType(values=values):
            return f"one of {', '.join(map(str, values))}"
        case inspect.IntType() | inspect.FloatType():
            noun = "a whole number" if isinstance(field_type, inspect.IntType) else "a number"
            if field_type.gt is not None:
                return f"{noun} above {field_type.gt:,g}, and at most {field_type.le:,g}"
            return f"{noun} from {field_type.ge:,g} to {field_type.le:,g}"
        case inspect.StrType(max_length=int(max_length)):
            return f"text of at most {max_length:,} characters"
        case inspect.ListType(min_length=int(min_length), max_length=int(max_length)):
            return f"{min_length} to {max_length} in number"
        case inspect.BoolType():
            return "true or false"
    return "valid"
