"""Selectors, `[-]NAME:VALUE[,VALUE…]`, as used by filters, tokens, preferences and rules.

A selector is a condition on an article's labels: its category, source, tags and attributes.
"""

import re
from collections.abc import Container, Iterable
from typing import Annotated

from msgspec import Meta, Struct

from newsstand.data.records import Article, Attributes, AttributeValue
from newsstand.errors import InvalidInputError

BUILT_IN_NAMES = ("category", "source", "tag")
SECONDARY_ATTRIBUTES = {"other_categories": "category", "other_sources": "source"}
"""Attributes whose values count under a built-in name, for an article in several sections."""
MAX_NAME_LENGTH = 64
MAX_SELECTOR_LENGTH = 2000
MAX_SELECTOR_VALUES = 100
MAX_FILTER_SELECTORS = 20

NAME_PATTERN = re.compile(rf"[^\s:-](?:[^:\x00-\x1f]{{0,{MAX_NAME_LENGTH - 2}}}[^\s:])?")
_VALUE_PATTERN = re.compile(r"(?:\\[\\,]|[^,])+")
_ESCAPE_PATTERN = re.compile(r"\\([\\,])")

Label = tuple[str, str]
"""A name and one value, as text."""

SelectorText = Annotated[
    str, Meta(max_length=MAX_SELECTOR_LENGTH, examples=["region:north,national", "-paywall:true"])
]
FilterTexts = Annotated[
    list[SelectorText],
    Meta(
        max_length=MAX_FILTER_SELECTORS,
        description="Selectors, `NAME:VALUE[,VALUE…]`, of which all must hold. NAME is `category`, "
        "`tag`, `source` or an attribute, and a leading `-` negates.",
    ),
]


class Selector(Struct, frozen=True):
    """Matches an article that has any of `values` under `name`, or if negated, none of them."""

    name: str
    values: tuple[str, ...]
    is_negated: bool = False

    @property
    def labels(self) -> list[Label]:
        """One label for each of `values`."""
        return [(self.name, value) for value in self.values]

    def negate(self) -> "Selector":
        """Return the selector that matches exactly the other articles."""
        return Selector(self.name, self.values, not self.is_negated)

    def matches(self, labels: Container[Label]) -> bool:
        """Return whether the article that has `labels` matches."""
        return any((self.name, value) in labels for value in self.values) != self.is_negated


def parse_selector(text: str, field: str) -> Selector:
    """Return the selector in `text`, or raise `InvalidInputError` that names `field`.

    A backslash escapes a comma or a backslash. The text after the colon is also a value as a
    whole, so that `author:Smith, John` matches that author.
    """
    name, _, value_text = text.removeprefix("-").partition(":")
    parts = [part.strip() for part in _VALUE_PATTERN.findall(value_text)]
    values = [_ESCAPE_PATTERN.sub(r"\1", part) for part in parts if part]
    if not (values and NAME_PATTERN.fullmatch(name)):
        raise InvalidInputError(
            f"{field}: {text[:80]!r} is not a selector; use NAME:VALUE[,VALUE...], "
            "such as language:en or -paywall:true"
        )
    if len(values) > MAX_SELECTOR_VALUES:
        raise InvalidInputError(f"{field}: a selector has at most {MAX_SELECTOR_VALUES} values")
    return Selector(name, tuple(dict.fromkeys([*values, value_text])), text.startswith("-"))


def parse_selectors(texts: Iterable[str], field: str) -> tuple[Selector, ...]:
    """Return the selectors of the list `field`. An error names the index of the invalid one."""
    return tuple([parse_selector(text, f"{field}[{index}]") for index, text in enumerate(texts)])


def format_selector(selector: Selector) -> str:
    """Return the text that `parse_selector` reads as `selector`."""
    values = (re.sub(r"[\\,]", r"\\\g<0>", value) for value in selector.values)
    return f"{'-' * selector.is_negated}{selector.name}:{','.join(values)}"


def get_labels(article: Article) -> list[Label]:
    """Return all labels of `article`."""
    return [
        ("category", article.category),
        ("source", article.source),
        *[("tag", tag) for tag in article.tags],
        *get_attribute_labels(article.attributes),
    ]


def get_attribute_labels(attributes: Attributes) -> list[Label]:
    """Return the labels of `attributes`, with numbers and booleans written as in JSON."""
    return [
        (SECONDARY_ATTRIBUTES.get(name, name), text)
        for name, value in attributes.items()
        for text in _format_value(value)
    ]


def get_attribute_values(article: Article, name: str) -> tuple[str, ...]:
    """Return the label values of the attribute `name`; none if `article` does not have it."""
    return _format_value(article.attributes.get(name, ()))


def _format_value(value: AttributeValue) -> tuple[str, ...]:
    if isinstance(value, tuple):
        return value
    if isinstance(value, bool):
        return ("true" if value else "false",)
    if isinstance(value, float) and value.is_integer():
        return str(int(value)), str(value)  # Both `rating:4` and `rating:4.0` match 4.0.
    return (str(value),)
