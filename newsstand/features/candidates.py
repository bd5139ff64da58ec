"""The inputs of the feature extractors: candidate articles, one user and one timestamp."""

from copy import copy
from functools import cached_property

import numpy as np

from newsstand.catalogue import Catalogue
from newsstand.counters.table import compute_decayed_counts
from newsstand.data.records import Article
from newsstand.features.label_statistics import compute_label_statistics
from newsstand.models.topics import compute_article_lifts
from newsstand.numeric.arrays import BoolArray, FloatArray, IntArray, StructuredArray
from newsstand.users.context import UserContext


class Candidates:
    """Inputs that several extractors share are computed lazily and cached."""

    def __init__(
        self, catalogue: Catalogue, user: UserContext, rows: list[int], now: float
    ) -> None:
        self.catalogue = catalogue
        self.user = user
        self.profile = user.profile
        self.now = float(now)
        self._substitute_model = ""
        self.rows: IntArray = np.array(rows, np.int64)
        self.columns: StructuredArray = catalogue.columns.take(self.rows)
        self.key_array: IntArray = self.columns["key"].copy()
        self.keys: list[int] = self.key_array.tolist()
        self.feature_blocks: dict[str, FloatArray] = {}
        """The result of each feature group's extractor, once `compute_features` has run it."""

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def mask(self) -> BoolArray:
        """Return whether each catalogue row is a candidate."""
        mask = np.zeros(len(self.catalogue), bool)
        mask[self.rows] = True
        return mask

    @cached_property
    def articles(self) -> list[Article]:
        """Return the candidate articles, in the order of `rows`."""
        return [self.catalogue.articles[row] for row in self.rows.tolist()]

    @cached_property
    def label_statistics(self) -> FloatArray:
        """Return the result of `compute_label_statistics`."""
        return compute_label_statistics(self.catalogue, self.rows, self.profile)

    @cached_property
    def vectors(self) -> FloatArray:
        """Return the article vectors, shape (candidate_count, dimensions)."""
        return self.catalogue.get_vectors(self.rows)

    @cached_property
    def ages(self) -> FloatArray:
        """Return the seconds since publication, at least 0, shape (candidate_count,)."""
        return np.asarray(np.maximum(self.now - self.columns["published_at"], 0))

    @cached_property
    def counters(self) -> StructuredArray:
        """Return the `COUNTER_DTYPE` records, shape (candidate_count,)."""
        return self.catalogue.counters.array.take(self.columns["counter_row"])

    @cached_property
    def decayed_counts(self) -> FloatArray:
        """Return the decayed counts, shape (candidate_count, counter_type_count, scale_count)."""
        return compute_decayed_counts(self.counters, self.now)

    @cached_property
    def recent_rows(self) -> list[int]:
        """Return the catalogue rows of the user's recent reads, oldest first."""
        return self.catalogue.get_recent_rows(self.profile.recent_reads, self.now)

    @cached_property
    def recent_columns(self) -> StructuredArray:
        """Return the catalogue's columns for `recent_rows`."""
        rows = np.array(self.recent_rows, np.int64)  # First, since the columns may grow.
        return self.catalogue.columns.take(rows)

    @cached_property
    def topic_codes(self) -> StructuredArray:
        """Return the articles' topic codes, shape (candidate_count,)."""
        return self.catalogue.get_topic_codes().take(self.rows)

    def compute_topic_lifts(self, read_count: int = 0) -> FloatArray:
        """Return how many times likelier than the average user this one is to read each article.

        It is estimated from the last `read_count` reads, or all. The shape is (candidate_count,).
        """
        model = self.catalogue.generation.topic_model
        assert model, "the generation has no topic model"
        codes, weights = self.user.topic_history
        return compute_article_lifts(
            self.topic_codes, codes[-read_count:], weights[-read_count:], model.prior
        )

    def compute_relevance(self, model_name: str) -> FloatArray:
        """Return R = u·a under the named user model, shape (candidate_count,)."""
        vector = self.user.get_user_vector(model_name)
        if self.catalogue.generation.user_models[model_name].uses_bag_of_words:
            return self.catalogue.compute_word_products(self.rows, vector)
        return self.catalogue.compute_inner_products(self.rows, vector)

    def with_user_model(self, model_name: str) -> "Candidates":
        """Return a copy whose features use `model_name` in place of the serving model."""
        candidates = copy(self)
        candidates._substitute_model, candidates.feature_blocks = model_name, {}
        return candidates

    def compute_relevance_feature(self, model_name: str) -> FloatArray:
        """Return the relevance that a blend reads for `model_name`, shape (candidate_count,).

        Trees know only the serving model's scale, so a substitute's ranks get that model's values.
        """
        relevance = self.compute_relevance(model_name)
        if self._substitute_model and model_name == self.catalogue.generation.serving_model:
            order = np.argsort(self.compute_relevance(self._substitute_model), kind="stable")
            relevance[order] = np.sort(relevance)
        return relevance

    def compute_cosines(self, rows: list[int]) -> FloatArray:
        """Return the cosines with the vectors of `rows`, shape (candidate_count, row_count)."""
        unit_vectors = self.catalogue.get_unit_vectors(np.array(rows, np.int64))
        return np.asarray(self.vectors @ unit_vectors.T * self.columns["inverse_norm"][:, None])
