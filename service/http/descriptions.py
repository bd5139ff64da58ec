"""The texts and examples of the OpenAPI document.

A field is described by the first of: its `Meta`, its docstring, and `descriptions.toml`.
"""

import ast
import inspect
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.inspect import DataclassType, StructType


@cache
def load_descriptions() -> dict[str, Any]:
    """Return the tables of `descriptions.toml`."""
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def describe_fields(annotation: Any, schemas: dict[str, Any]) -> None:
    """Add a `description` to each property of `schemas`, the named schemas of `annotation`."""
    tables = load_descriptions()
    for struct_type in _find_struct_types(msgspec.inspect.type_info(annotation)):
        struct_class = struct_type.cls
        descriptions, docstrings = tables["fields"].copy(), dict[str, str]()
        for base_class in reversed(struct_class.__mro__):
            if base_class not in Struct.__mro__:
                descriptions |= tables["schemas"].get(base_class.__name__, {})
                docstrings |= _parse_field_docstrings(base_class.__module__)[base_class.__name__]
        descriptions |= {
            field.encode_name: docstrings[field.name]
            for field in struct_type.fields
            if field.name in docstrings
        }
        for name, schema in schemas[struct_class.__name__]["properties"].items():
            # An optional field's `Meta` ends up on one of its alternatives.
            texts = [choice.get("description") for choice in (schema, *schema.get("anyOf", ()))]
            if description := next(filter(None, [*texts, descriptions.get(name)]), None):
                schema["description"] = description


def _find_struct_types(type_info: object) -> Iterator[StructType | DataclassType]:
    if isinstance(type_info, StructType | DataclassType):
        yield type_info
    children = msgspec.structs.astuple(type_info) if isinstance(type_info, Struct) else type_info
    if isinstance(children, tuple):
        for child in children:
            yield from _find_struct_types(child)


@cache
def _parse_field_docstrings(module_name: str) -> dict[str, dict[str, str]]:
    """Return the string after each field's annotation, by class name and field name."""
    docstrings = defaultdict[str, dict[str, str]](dict)
    for definition in ast.parse(inspect.getsource(sys.modules[module_name])).body:
        if isinstance(definition, ast.ClassDef):
            for pair in pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        docstrings[definition.name][name] = " ".join(text.split())
    return docstrings
