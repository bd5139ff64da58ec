"""Articles and their encodings under one generation, in columnar arrays."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from more_itertools import sliced
from msgspec import structs

from newsstand.catalogue.inner_products import compute_binary_products, compute_dense_products
from newsstand.catalogue.label_index import LabelIndex
from newsstand.catalogue.label_table import LabelTable
from newsstand.catalogue.projection_table import ProjectionTable
from newsstand.catalogue.story_table import StoryTable
from newsstand.catalogue.vector_table import VectorTable, as_read_only, compute_version_key
from newsstand.counters.table import CounterTable
from newsstand.data.lifecycle import get_time_limits, is_unpublished
from newsstand.data.records import Article, hash_article_id
from newsstand.data.selectors import get_labels
from newsstand.models.encoding import ArticleEncoding
from newsstand.models.generation import Generation
from newsstand.models.topics import TOPIC_BATCH_SIZE, TOPIC_CODE_DTYPE
from newsstand.numeric.arrays import FloatArray, IntArray, StructuredArray, ensure_capacity
from newsstand.numeric.ragged_array import RaggedArray
from newsstand.settings.feed import MAX_BACKFILL_AGE, FeedSettings
from newsstand.text.hashed_tfidf import LEXICAL_VECTOR_DTYPE

_COLUMN_DTYPE = np.dtype(
    [
        ("key", "i8"),
        ("published_at", "f8"),
        ("live_until", "f8"),
        ("usable_until", "f8"),  # -inf once withdrawn or replaced
        ("slot", "i8"),
        ("counter_row", "i8"),
        ("inverse_norm", "f4"),
    ],
    align=True,
)


class Catalogue:
    """An append-only table: an updated article gets a new row, and its old row is marked unusable.

    One thread may therefore add articles while others read the rows that they already hold.
    """

    def __init__(
        self,
        generation: Generation,
        settings: FeedSettings,
        counters: CounterTable,
        make_table: Callable[[int], VectorTable] = VectorTable,
    ) -> None:
        self.generation = generation
        self.settings = generation.resolve_feed_settings(settings)
        self.counters = counters
        self.articles: list[Article] = []
        """Indexed by row, with empty bodies and explicit `story_links`."""
        self.keys: list[int] = []
        self.row_by_key: dict[int, int] = {}
        """The current row for each `hash_article_id` key."""
        self.label_index = LabelIndex()
        self.labels, self.stories = LabelTable(generation.label_priors), StoryTable()
        self.columns: StructuredArray = np.zeros(0, _COLUMN_DTYPE)
        self.lexical_vectors: StructuredArray = np.zeros(0, LEXICAL_VECTOR_DTYPE)
        self.vector_table = make_table(max(generation.dimensions, 1))
        projection = generation.projection
        self.projection_table = ProjectionTable(projection) if projection else None
        self._words = RaggedArray(np.int32)
        self._topic_codes: StructuredArray = np.zeros(0, TOPIC_CODE_DTYPE)

    def __len__(self) -> int:
        return len(self.articles)

    @property
    def duplicate_threshold(self) -> float | None:
        """Return the threshold of the paper's cosine rule, or None if story links apply instead."""
        generation = self.generation
        return self.settings.duplicate_threshold or (
            generation.duplicate_threshold if generation.preset == "paper" else None
        )

    def add(self, encoded_articles: Sequence[tuple[Article, ArticleEncoding]]) -> None:
        """Append a row for each article, superseding any earlier row with the same id."""
        if not encoded_articles:
            return
        start, end = len(self), len(self) + len(encoded_articles)
        self.columns = ensure_capacity(self.columns, end)
        self.lexical_vectors = ensure_capacity(self.lexical_vectors, end)
        articles = [
            structs.replace(article, body="", story_links=article.get_story_links())
            for article, _ in encoded_articles
        ]
        encodings = [encoding for _, encoding in encoded_articles]
        self.lexical_vectors[start:end] = np.frombuffer(
            b"".join(encoding.lexical_vector for encoding in encodings), LEXICAL_VECTOR_DTYPE
        )
        self._fill_columns(self.columns[start:end], articles, encodings)
        # The steps above may fail and be repeated. These must all run, to keep the rows aligned.
        self.labels.append(articles)
        self.stories.append(articles)
        self.keys += self.columns["key"][start:end].tolist()
        bags = [encoding.word_indices for encoding in encodings]
        self._words.append_rows(np.concatenate(bags), list(map(len, bags)))
        for row, article in enumerate(articles, start):
            self.label_index.add(row, get_labels(article))
            self.articles.append(article)
            if (old_row := self.row_by_key.get(self.keys[row])) is not None:
                self.columns["usable_until"][old_row] = -np.inf
            self.row_by_key[self.keys[row]] = row
            self.stories.link(row, old_row)

    def find_row(self, article_id: str) -> int | None:
        """Return the article's current row, or None if it is not in the catalogue."""
        return self.row_by_key.get(hash_article_id(article_id))

    def get_known_rows(self, keys: Iterable[int]) -> list[int]:
        """Return the current rows of those of `keys` that are in the catalogue."""
        return [row for row in map(self.row_by_key.get, keys) if row is not None]

    def get_recent_rows(self, keys: Iterable[int], now: float) -> list[int]:
        """Return the rows of the `keys` within `MAX_BACKFILL_AGE`, which every process holds."""
        rows, min_time = self.get_known_rows(keys), now - MAX_BACKFILL_AGE
        return [row for row in rows if self.articles[row].effective_published_at > min_time]

    def get_published_rows(self, keys: Iterable[int], now: float) -> list[int]:
        """Return the rows of the known `keys` that are neither withdrawn nor embargoed.

        Only these may hide other articles: a withdrawn report must not hide its correction.
        """
        rows = self.get_known_rows(keys)
        return [row for row in rows if not is_unpublished(self.articles[row], now)]

    def get_vectors(self, rows: IntArray) -> FloatArray:
        """Return the article vectors, shape (row_count, dimensions)."""
        return self.vector_table.matrix.take(self.columns["slot"][rows], axis=0)

    def get_row_encoding(self, row: int) -> ArticleEncoding:
        """Return the encoding of one row, rebuilt from the columns, with no content hash."""
        vector = self.get_vectors(np.array([row]))[0, : self.generation.dimensions]
        lexical_vector = self.lexical_vectors[row : row + 1].tobytes()
        return ArticleEncoding("", vector, self.get_word_indices(row), lexical_vector)

    def compute_inner_products(self, rows: IntArray, vector: FloatArray) -> FloatArray:
        """Return each row's inner product with `vector`, shape (row_count,)."""
        matrix = as_read_only(self.vector_table.matrix)
        return compute_dense_products(matrix, self.columns, rows, np.array(vector, np.float32))

    def compute_word_products(self, rows: IntArray, vector: FloatArray) -> FloatArray:
        """Return the same for the bags of words, with `vector` of shape (vocabulary_size,)."""
        words, vector = self._words, np.asarray(vector, np.float32)
        return compute_binary_products(words.offsets, words.values, rows, vector)

    def get_word_indices(self, row: int) -> IntArray:
        """Return the sorted vocabulary indices of the row's words."""
        return self._words.get_row(row)

    def get_unit_vectors(self, rows: IntArray) -> FloatArray:
        """Return the L2-normalized vectors, shape (row_count, dimensions); zero stays zero."""
        return np.asarray(self.get_vectors(rows) * self.columns["inverse_norm"][rows, None])

    def get_topic_codes(self) -> StructuredArray:
        """Return each row's topic code, shape (row_count,). New rows are assigned on demand."""
        codes, model = self._topic_codes, self.generation.topic_model
        if model and (new_rows := range(len(codes), len(self))):
            new_codes = [
                model.assign_topics(
                    self.get_vectors(np.array(rows)), [self.articles[row].category for row in rows]
                )
                for rows in sliced(new_rows, TOPIC_BATCH_SIZE)
            ]
            codes = self._topic_codes = np.concatenate([codes, *new_codes])
        return codes

    def _fill_columns(
        self, columns: StructuredArray, articles: list[Article], encodings: list[ArticleEncoding]
    ) -> None:
        columns["key"] = [hash_article_id(article.id) for article in articles]
        columns["published_at"] = [article.effective_published_at for article in articles]
        columns["live_until"], columns["usable_until"] = zip(
            *(get_time_limits(article, self.settings) for article in articles), strict=True
        )
        columns["counter_row"] = [self.counters.get_or_add_row(article.id) for article in articles]

        vectors = np.array([encoding.vector for encoding in encodings], np.float32)
        norms = np.linalg.norm(vectors, axis=1)
        columns["inverse_norm"] = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
        version_keys = [
            compute_version_key(article.id, encoding)
            for article, encoding in zip(articles, encodings, strict=True)
        ]
        columns["slot"] = self.vector_table.get_or_insert(version_keys, vectors)
        if self.projection_table:
            self.projection_table.append(vectors)
