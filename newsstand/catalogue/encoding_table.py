"""The encodings of a full log. Vectors dominate a training run's memory, so each is held once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from more_itertools import chunked

from newsstand.catalogue.vector_table import VectorTable, compute_version_key
from newsstand.data.records import Article
from newsstand.models.encoding import ArticleEncoding
from newsstand.models.generation import Generation
from newsstand.numeric.arrays import FloatArray

_ARTICLE_BATCH_SIZE = 1000


class EncodingTable(dict[str, ArticleEncoding]):
    """Encodings by article id. Each vector is a view into `table`, which a catalogue may share."""

    def __init__(self, generation: Generation, articles: Sequence[Article]) -> None:
        self._generation = generation
        # Spare capacity uses no memory until it is written, and avoids a copy on growth.
        self.table = VectorTable(max(generation.dimensions, 1), 2 * len(articles))
        self.add(articles)

    def add(self, articles: Sequence[Article]) -> None:
        """Encode and store the articles whose ids are not yet in the table."""
        new_articles = [article for article in articles if article.id not in self]
        for batch in chunked(new_articles, _ARTICLE_BATCH_SIZE):
            encodings = {
                article.id: encoding
                for article, encoding in zip(
                    batch, self._generation.encode_articles(batch), strict=True
                )
            }
            keys = [compute_version_key(id, encoding) for id, encoding in encodings.items()]
            slots = self.table.get_or_insert(
                keys, [encoding.vector for encoding in encodings.values()]
            )
            for (id, encoding), slot in zip(encodings.items(), slots.tolist(), strict=True):
                self[id] = replace(encoding, vector=self.table.matrix[slot, : len(encoding.vector)])

    def get_vectors(self, articles: Sequence[Article]) -> FloatArray:
        """Return the vectors, shape (article_count, dimensions); a view for a prefix of `table`."""
        slots = self.table.get_slots(
            [compute_version_key(article.id, self[article.id]) for article in articles]
        )
        is_prefix = np.array_equal(slots, np.arange(len(slots)))
        return self.table.matrix[: len(slots)] if is_prefix else self.table.matrix[slots]
