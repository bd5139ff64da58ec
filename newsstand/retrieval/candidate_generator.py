"""Candidate generation: the union of the vector, interest, trending, newest and other sources."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice

from more_itertools import unique_everseen

from newsstand.catalogue import CandidatePool
from newsstand.data.requests import FeedRequest
from newsstand.retrieval.evergreen import match_evergreen_by_category, search_evergreen_by_interests
from newsstand.retrieval.interest_search import search_by_interests
from newsstand.retrieval.preference_search import PreferenceMatches, match_preferences
from newsstand.retrieval.session_category import match_session_category
from newsstand.retrieval.vector_search import VectorRetriever, search_in_memory
from newsstand.users.context import UserContext
from newsstand.users.interests import Interests, estimate_interests

_MAX_INTEREST_ROWS = 200
_MIN_ROWS_PER_PREFERENCE = 2


class CandidateGenerator:
    """Retrieves the candidates of one request, each at most once."""

    def __init__(
        self,
        user: UserContext,
        request: FeedRequest,
        retriever: VectorRetriever = search_in_memory,
        update_rows: Sequence[int] = (),
    ) -> None:
        self.is_personalized = user.has_history and request.policy.is_personalized
        self._user, self._request, self._retriever = user, request, retriever
        self._update_rows = list(update_rows)
        self._retrieved_keys = set(request.context_keys)
        self.interests: Interests | None = None
        """Set by the first batch, if they earn a position on this page."""
        self.preference_matches: list[PreferenceMatches] = []
        """Set by the first batch."""
        self.session_matches: PreferenceMatches | None = None
        """Set by the first batch, if the user is reading one category and no preference matches."""

    def iter_candidate_batches(self, pool: CandidatePool) -> Iterator[list[int]]:
        """Yield catalogue rows at increasing depth, until `pool` is exhausted."""
        depth = 1
        while True:
            yield self.mark_retrieved(pool, self._retrieve_batch(pool, depth))
            if depth * pool.catalogue.settings.newest >= len(pool):
                break
            depth *= 4

    def filter_eligible(self, pool: CandidatePool, rows: list[int]) -> Iterator[int]:
        """Yield the `rows` that are not expired, read, excluded or already retrieved."""
        keys, read_keys = pool.catalogue.keys, self._user.profile.read_times
        excluded, retrieved = self._request.blocked_keys, self._retrieved_keys
        # The pool was built before this request, so an article may have expired since.
        usable_mask = (pool.catalogue.columns["usable_until"][rows] > self._request.now).tolist()
        for row, is_usable in zip(rows, usable_mask, strict=True):
            key = keys[row]
            if is_usable and key not in read_keys and key not in excluded and key not in retrieved:
                yield row

    def mark_retrieved(self, pool: CandidatePool, rows: list[int]) -> list[int]:
        """Exclude `rows` from later batches, and return them."""
        self._retrieved_keys.update(map(pool.catalogue.keys.__getitem__, rows))
        return rows

    def get_personalization(self, pool: CandidatePool) -> float:
        """Return `feed.personalization`, or the policy's override of it."""
        level = self._request.policy.personalization
        return pool.catalogue.settings.personalization if level is None else level

    def _estimate_interests(self, pool: CandidatePool) -> Interests | None:
        model, policy = pool.catalogue.generation.topic_model, self._request.policy
        if not (model and self.is_personalized) or policy.ranking == "relevance":
            return None
        level = self.get_personalization(pool)
        interests = estimate_interests(*self._user.topic_history, model.prior, level)
        return (
            interests
            if interests and interests.page_fraction * self._request.limit >= 0.5
            else None
        )

    def _retrieve_preferred(self, pool: CandidatePool) -> list[tuple[list[int], int]]:
        """Return rows and a quota for each of the user's follows and interests."""
        request = self._request
        matches = match_preferences(pool.catalogue, pool.mask, request.preferences)
        if not pool.catalogue.generation.topic_model and len(pool.evergreen_rows):
            matches += match_evergreen_by_category(pool, self._user.profile, request)
        self.preference_matches = matches
        quota = request.limit // max(len(matches), 1) + _MIN_ROWS_PER_PREFERENCE
        # Any of the rows may have been read, or be on an earlier page.
        read_count = min(len(self._user.profile.read_times), _MAX_INTEREST_ROWS)
        count = 2 * quota + len(request.context_keys) + read_count
        return [(match.get_best_rows(pool.catalogue, pool.now, count), quota) for match in matches]

    def _retrieve_session_category(self, pool: CandidatePool) -> list[tuple[list[int], int]]:
        """Return rows and a quota for the category that the user is reading, if there is one."""
        request = self._request
        if self.get_personalization(pool) and not self.preference_matches:
            self.session_matches = match_session_category(pool, self._user.profile, request.now)
        if not self.session_matches:
            return []
        count = 4 * request.limit + len(request.context_keys)
        rows = self.session_matches.get_best_rows(pool.catalogue, pool.now, count)
        # A page has one article of each story.
        story_ids = pool.catalogue.stories.ids
        return [(list(unique_everseen(rows, story_ids.__getitem__)), request.limit)]

    def _retrieve_batch(self, pool: CandidatePool, depth: int) -> list[int]:
        settings, request = pool.catalogue.settings, self._request
        if request.policy.ranking == "random":
            rng = random.Random(f"{request.user_id} {request.now}")
            indices = rng.sample(range(len(pool)), min(depth * settings.newest, len(pool)))
            return list(self.filter_eligible(pool, pool.rows[indices].tolist()))
        # Each source fetches up to twice its quota, since some of its rows are not eligible.
        sources = []
        if self.is_personalized and len(pool):
            model = request.policy.model or pool.catalogue.generation.serving_model
            quota = depth * settings.matched
            excluded = self._user.profile.read_times, request.blocked_keys, self._retrieved_keys
            count = quota + min(sum(map(len, excluded)), quota)
            vector = self._user.get_user_vector(model)
            sources.append((self._retriever(pool, model, vector, count), quota))
        sources += [
            (pool.get_trending_rows(2 * depth * settings.trending), depth * settings.trending),
            (pool.get_newest_rows(2 * depth * settings.newest), depth * settings.newest),
        ]
        if depth == 1 and pool.is_live and (interests := self._estimate_interests(pool)):
            self.interests, quota = interests, round(interests.page_fraction * request.limit) + 5
            # Rows that were read or are on earlier pages are among the best matches.
            count = min(2 * quota + len(request.context_keys), _MAX_INTEREST_ROWS)
            sources.append((search_by_interests(pool, interests, count), quota))
            if len(pool.evergreen_rows):
                rows = search_evergreen_by_interests(pool, interests, self._user.profile, request)
                sources.append((rows, quota))
        if depth == 1 and pool.is_live and request.policy.is_reranked:
            sources += self._retrieve_preferred(pool) + self._retrieve_session_category(pool)
        if self._update_rows and depth == 1 and pool.is_live:
            sources.append((self._update_rows, len(self._update_rows)))
        if request.boosts and depth == 1:
            boosted_rows = pool.intersect_rows(map(pool.catalogue.row_by_key.get, request.boosts))
            sources.append((boosted_rows, len(boosted_rows)))
        union = {
            row: None
            for rows, quota in sources
            for row in islice(self.filter_eligible(pool, rows), quota)
        }
        return list(union)
