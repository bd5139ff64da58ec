"""An article's labels as index fields, and selectors as queries on them.

All attributes share one keyword field of `NAME:VALUE` terms, so that their names never reach the
mapping, and a selector's text is only ever a term.
"""

from collections.abc import Iterable

from indexer.backends.search.queries import Json, any_of, none_of, terms_query
from newsstand.data.records import Article
from newsstand.data.selectors import Label, Selector, get_attribute_labels

ATTRIBUTE_FIELD = "attribute_terms"
_FIELDS_BY_NAME = {"category": "category", "source": "source", "tag": "tags"}


def make_attribute_field(article: Article) -> Json:
    """Return the field that indexes the article's attributes, if it has any."""
    terms = _format_terms(get_attribute_labels(article.attributes))
    return {ATTRIBUTE_FIELD: terms} if terms else {}


def selector_query(selector: Selector) -> Json:
    """Return a query for the articles or encodings that match `selector`."""
    query = terms_query(ATTRIBUTE_FIELD, _format_terms(selector.labels))
    if field := _FIELDS_BY_NAME.get(selector.name):
        query = any_of(terms_query(field, selector.values), query)
    return none_of(query) if selector.is_negated else query


def _format_terms(labels: Iterable[Label]) -> list[str]:
    return [f"{name}:{value}" for name, value in labels]
