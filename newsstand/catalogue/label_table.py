"""Each row's category, source, tags and predictive attributes, as the features read them."""

from collections.abc import Collection, Iterable
from itertools import chain

import numpy as np

from newsstand.data.records import Article
from newsstand.data.selectors import get_attribute_values
from newsstand.models.label_priors import MAX_AFFINITY_ATTRIBUTES, LabelPriors
from newsstand.numeric.ragged_array import RaggedArray

CATEGORY, SOURCE, TAG, ATTRIBUTES = range(4)
"""Kinds of label. The generation's nth attribute is of kind `ATTRIBUTES + n`."""
KIND_COUNT = ATTRIBUTES + MAX_AFFINITY_ATTRIBUTES

_ENTRY_DTYPE = np.dtype([("hash", "i8"), ("prior", "f8"), ("kind", "i8")])


class LabelTable(RaggedArray):
    """A row has a record for each label of an article, ordered by kind."""

    def __init__(self, priors: LabelPriors) -> None:
        super().__init__(_ENTRY_DTYPE)
        self._priors = priors

    def append(self, articles: Iterable[Article]) -> None:
        """Append a row for each of `articles`."""
        priors = self._priors
        priors_by_kind = [priors.categories, {}, priors.tags, *priors.attributes.values()]
        rows = [
            [
                (hash(value), priors_by_kind[kind].get(value, priors.rare_label), kind)
                for kind, values in enumerate(self._list_values(article))
                for value in values
            ]
            for article in articles
        ]
        self.append_rows(list(chain.from_iterable(rows)), list(map(len, rows)))

    def _list_values(self, article: Article) -> list[Collection[str]]:
        attributes = [get_attribute_values(article, name) for name in self._priors.attributes]
        return [(article.category,), (article.source,), article.tags, *attributes]
