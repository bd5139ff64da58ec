"""Paths into nested records: JMESPath, with the shorthands of dotted paths."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError
from jmespath.visitor import TreeInterpreter

from newsstand.errors import InvalidInputError

_KEY = r"""[^.\[\]()|&'"`{}*]+"""
_DOTTED_PATH_PATTERN = re.compile(rf"({_KEY}(\[(\*|-?\d*)\])*(\.|$))+")
_KEY_PATTERN = re.compile(rf"(?:^|(?<=\.)){_KEY}")
_TYPED_VALUE_KEYS = ("string_value", "int_value", "float_value", "double_value")
# In these nodes, only the first child applies to the node's input.
_CHAINED_NODE_TYPES = frozenset(
    [
        "subexpression",
        "index_expression",
        "projection",
        "value_projection",
        "filter_projection",
        "pipe",
    ]
)
_MAX_LEAF_DEPTH = 6


class RecordPath:
    """A path as typed (`text`) and as JMESPath (`expression`). An invalid one has no `keys`."""

    def __init__(self, text: str) -> None:
        self.text = self.expression = text
        self.keys: set[str] = set()
        """The top-level keys that the path reads."""
        if _DOTTED_PATH_PATTERN.fullmatch(text):
            self.expression = _KEY_PATTERN.sub(lambda key: _quote_key(key[0]), text)
        with suppress(JMESPathError, RecursionError):
            self._syntax_tree = jmespath.compile(self.expression).parsed
            self.keys = set(_iter_keys(self._syntax_tree))

    def get_value(self, record: dict[str, Any]) -> Any:
        """Return the value at the path, or None if there is none."""
        try:
            return _unwrap_typed_value(_interpreter.visit(self._syntax_tree, record))
        except (JMESPathError, TypeError, RecursionError) as error:
            raise InvalidInputError(f"{self.text}: {str(error)[:200]}") from error


class _Interpreter(TreeInterpreter):  # type: ignore[misc]
    """Also applies a key to a list and to JSON text, where JMESPath yields null."""

    def visit_field(self, node: dict[str, Any], value: Any) -> Any:
        return _get_child(value, node["value"])


_interpreter = _Interpreter()


def _get_child(value: Any, key: str) -> Any:
    if isinstance(value, str):
        value = decode_json_text(value)
    if isinstance(value, dict):
        return value.get(key)
    if not isinstance(value, list):
        return None
    if key.isdecimal():
        return value[int(key)] if int(key) < len(value) else None
    if value and _is_pair(value[0]) and key not in ("key", "value"):
        for item in value:
            if isinstance(item, dict) and item.get("key") == key:
                return item.get("value")
        return None
    return [child for item in value if (child := _get_child(item, key)) is not None] or None


def iter_leaves(path: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield (dotted path, scalar) for the scalars in `value`, which is at `path`."""
    value = _unwrap_typed_value(decode_json_text(value) if isinstance(value, str) else value)
    if depth > _MAX_LEAF_DEPTH:
        return
    if isinstance(value, dict):
        children = [(value["key"], value["value"])] if _is_pair(value) else value.items()
        for key, child in children:
            yield from iter_leaves(f"{path}.{key}", child, depth + 1)
    elif isinstance(value, list):
        for item in value:
            yield from iter_leaves(path, item, depth + 1)
    elif value is not None:
        yield path, value


def decode_json_text(text: str) -> Any:
    """Return the object or array that `text` encodes, or else `text`."""
    if text.startswith(("{", "[")):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text)
    return text


def _quote_key(key: str) -> str:
    """Return `key` as JMESPath requires it: with quotes around wp:term or 0."""
    return key if key.isascii() and key.isidentifier() else json.dumps(key, ensure_ascii=False)


def _is_pair(item: Any) -> bool:
    return isinstance(item, dict) and "key" in item and "value" in item


def _unwrap_typed_value(value: Any) -> Any:
    """Return the scalar in a GA4 parameter value, which has one key per type."""
    if isinstance(value, dict) and not value.keys().isdisjoint(_TYPED_VALUE_KEYS):
        return next((value[key] for key in _TYPED_VALUE_KEYS if value.get(key) is not None), None)
    return value


def _iter_keys(node: dict[str, Any]) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    for child in node["children"][: 1 if node["type"] in _CHAINED_NODE_TYPES else None]:
        yield from _iter_keys(child)
