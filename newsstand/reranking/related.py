"""Re-ranking of related articles: duplicates of any age, and the user's interests."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from newsstand.catalogue import Catalogue
from newsstand.data.records import Article
from newsstand.data.requests import FeedRequest
from newsstand.features.candidates import Candidates
from newsstand.numeric.arrays import FloatArray
from newsstand.reranking.deduplication import SkippedItem
from newsstand.reranking.similarity import compute_similarities, make_duplicate_index
from newsstand.reranking.stories import StoryDeduplicator
from newsstand.retrieval.preference_search import match_preferences
from newsstand.stories.index import match_signatures
from newsstand.stories.pair_model import Pair
from newsstand.stories.signatures import SignatureBuilder
from newsstand.text.search_terms import split_search_words
from newsstand.timestamps import DAY
from newsstand.users.profile import UserProfile

# The lexical cosines above which two articles are duplicates: in any case, if they are from two
# sources at about one time, if one title contains the other, and if the titles are equal.
_COPY_COSINE, _RETELLING_COSINE, _CONTAINED_TITLE_COSINE, _SAME_TITLE_COSINE = 0.97, 0.7, 0.6, 0.3
_MAX_RETELLING_SECONDS = 2 * DAY

_RELEVANCE_WEIGHT, _LABEL_WEIGHT = 0.6, 1.2
_PREFERENCE_LIFT = 0.5


class RelatedDeduplicator(StoryDeduplicator):
    """Omits only duplicates: the rest of an article's story is what relates to it most.

    An archive that was imported has no story links, so old articles are also compared by text.
    """

    def __init__(self, catalogue: Catalogue, now: float, shown_rows: Iterable[int]) -> None:
        self._shown_rows = list(shown_rows)
        shown_keys = [catalogue.keys[row] for row in self._shown_rows]
        super().__init__(catalogue, now, shown_keys, UserProfile())
        self._catalogue, self._lexical_index = catalogue, make_duplicate_index(catalogue, 0)
        builder = SignatureBuilder()
        self._get_signature = cache(lambda row: builder.build(catalogue.articles[row]))

    def add(self, row: int) -> None:
        super().add(row)
        self._shown_rows.append(row)

    def find_conflict(self, row: int) -> SkippedItem | None:
        if (conflict := super().find_conflict(row)) and conflict.reason == "duplicate":
            return conflict
        shown_rows = np.array(self._shown_rows)
        (cosines,) = compute_similarities(self._lexical_index, np.array([row]), shown_rows, 0.0)
        for index_in_shown in np.flatnonzero(cosines > _SAME_TITLE_COSINE):
            other_row = self._shown_rows[index_in_shown]
            if self._is_copy(row, other_row, cosines[index_in_shown]):
                return SkippedItem(row, other_row, "duplicate")
        return None

    def _is_copy(self, row: int, other_row: int, cosine: float) -> bool:
        article, other = self._catalogue.articles[row], self._catalogue.articles[other_row]
        times = sorted([article.effective_published_at, other.effective_published_at])
        if times[0] > self._now - self._catalogue.settings.max_servable_age:
            return article.get_story_links().text_id == other.get_story_links().text_id
        words, other_words = (set(split_search_words(item.title)) for item in (article, other))
        if words == other_words:
            return True
        is_concurrent = times[1] - times[0] < _MAX_RETELLING_SECONDS
        if words < other_words or other_words < words:
            min_cosine = _CONTAINED_TITLE_COSINE
        elif is_concurrent and article.source != other.source:
            min_cosine = _RETELLING_COSINE
        else:
            min_cosine = _COPY_COSINE
        return cosine > min_cosine or (is_concurrent and self._is_rewrite(row, other_row))

    def _is_rewrite(self, row: int, other_row: int) -> bool:
        """Apply the test by which story clustering links a new article to its original."""
        article, other = self._catalogue.articles[row], self._catalogue.articles[other_row]
        match = match_signatures(self._get_signature(row), self._get_signature(other_row))
        delay_seconds = article.effective_published_at - other.effective_published_at
        sources = article.source, other.source
        return match is not None and Pair(match, sources, delay_seconds, False).is_duplicate()


def compute_interest_lifts(candidates: Candidates, request: FeedRequest) -> FloatArray:
    """Return the logarithm of the factor on each candidate's score, shape (candidates,).

    It is bounded, so that interests reorder comparable articles but relatedness still leads.
    """
    catalogue, policy, lifts = candidates.catalogue, request.policy, np.zeros(len(candidates))
    if not policy.is_personalized:
        return lifts
    for match in match_preferences(catalogue, candidates.mask, request.preferences):
        lifts[match.find_rows(candidates.rows)[0]] = _PREFERENCE_LIFT
    level = policy.personalization
    level = catalogue.settings.personalization if level is None else level
    if candidates.user.has_history:
        relevance = candidates.compute_relevance(policy.model or catalogue.generation.serving_model)
        z_scores = (relevance - relevance.mean()) / (relevance.std() or 1)
        lifts += level * _RELEVANCE_WEIGHT * np.tanh(z_scores)
    if candidates.profile.read_count:
        fractions = [_get_read_fraction(candidates.profile, item) for item in candidates.articles]
        lifts += level * _LABEL_WEIGHT * np.array(fractions)
    return lifts


def _get_read_fraction(profile: UserProfile, article: Article) -> float:
    """Return the largest fraction of the user's reads that have the article's category or a tag."""
    read_counts = [profile.tag_affinities.get(tag, 0) for tag in article.tags]
    read_count = max([profile.category_affinities.get(article.category, 0), *read_counts])
    return max(read_count / (profile.read_count + 1), -1)  # Dislikes count as negative reads.
