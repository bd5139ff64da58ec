"""The input schema of an article's attributes, and their limits."""

import math
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from newsstand.data.records import Attributes
from newsstand.data.selectors import (
    BUILT_IN_NAMES,
    MAX_NAME_LENGTH,
    NAME_PATTERN,
    get_attribute_labels,
)
from newsstand.errors import InvalidInputError

MAX_ATTRIBUTES = 32
MAX_VALUE_LENGTH = 1000
MAX_LIST_VALUES = 100
MAX_TOTAL_LENGTH = 20_000
UNNAMED_ATTRIBUTE_PATH = "attributes[...]"
"""How a `msgspec.ValidationError` refers to any attribute."""

_Text = Annotated[str, Meta(max_length=MAX_VALUE_LENGTH)]
_Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_TextList = Annotated[list[_Text], Meta(max_length=MAX_LIST_VALUES)]
AttributesInput = Annotated[
    dict[str, _Text | bool | _Integer | float | _TextList | None],
    Meta(max_length=MAX_ATTRIBUTES, examples=[{"author": ["A", "B"], "paywall": True}]),
]


def build_attributes(attributes_input: AttributesInput) -> Attributes:
    """Return the attributes without null values, or raise `InvalidInputError`."""
    attributes: Attributes = {}
    for name, value in attributes_input.items():
        if name in BUILT_IN_NAMES:
            raise InvalidInputError(
                f"attributes.{name}: the name is reserved; use the article's own field"
            )
        if not NAME_PATTERN.fullmatch(name):
            raise InvalidInputError(
                f"attributes: the name {name[:80]!r} must have 1 to {MAX_NAME_LENGTH} characters, "
                "with no colon, no leading '-' and no surrounding whitespace"
            )
        if isinstance(value, float) and not math.isfinite(value):
            raise InvalidInputError(f"attributes.{name}: a number must be finite")
        if value is not None:
            attributes[name] = tuple(dict.fromkeys(value)) if isinstance(value, list) else value
    if sum(len(text) for _, text in get_attribute_labels(attributes)) > MAX_TOTAL_LENGTH:
        raise InvalidInputError(
            f"attributes: the values may total at most {MAX_TOTAL_LENGTH} characters"
        )
    return attributes


def insert_attribute_name(message: str, attributes: dict[str, Any]) -> str:
    """Return a validation error's `message` with the name of the first invalid attribute."""
    for name, value in attributes.items():
        try:
            msgspec.convert({name: value}, AttributesInput)
        except msgspec.ValidationError:
            return message.replace(UNNAMED_ATTRIBUTE_PATH, f"attributes.{name[:MAX_NAME_LENGTH]}")
    return message
