"""Builders for the query DSL."""

from collections.abc import Iterable
from typing import Any, Literal

Json = dict[str, Any]


def all_of(*queries: Json) -> Json:
    """Return the conjunction of `queries`; with none, it matches every document."""
    return {"bool": {"filter": queries}} if queries else {"match_all": {}}


def any_of(*queries: Json) -> Json:
    """Return the disjunction of `queries`."""
    return {"bool": {"should": queries, "minimum_should_match": 1}}


def none_of(*queries: Json) -> Json:
    """Return a query for the documents that match none of `queries`."""
    return {"bool": {"must_not": queries}}


def terms_query(field: str, values: Iterable[object]) -> Json:
    """Return a query for the documents whose `field` has one of `values`."""
    return {"terms": {field: list(values)}}


def range_query(field: str, operator: Literal["lt", "lte", "gt", "gte"], bound: float) -> Json:
    """Return a query that compares `field` with `bound`, clamped because JSON has no infinity."""
    return {"range": {field: {operator: max(-1e300, min(bound, 1e300))}}}
