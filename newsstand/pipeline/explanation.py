"""Human-readable reasons why each item is in a list."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from newsstand.data.records import Article
from newsstand.data.requests import RankingPolicy
from newsstand.features.candidates import Candidates
from newsstand.features.reasons import MIN_SIMILARITY
from newsstand.features.registry import FEATURE_GROUPS, INTEREST_REASON
from newsstand.models.blend import FEED_TASK
from newsstand.numeric.arrays import BoolArray
from newsstand.pipeline.feed import Feed
from newsstand.ranking.scorers import select_scorer
from newsstand.retrieval.preference_search import PreferenceMatches

HiddenPredicate = Callable[[Article], bool]
"""Whether an article may not be named, even to a user who has read it."""

_MAX_REASONS = 3
_PIN_REASON = "Chosen by the editors"
_BOOST_REASON = "Boosted by the editors"
_CAP_REASON = "Moved up by the editors' limit on another section or source"
_EXPLORATION_REASON = "New, and looking for its first readers"
_DEVELOPMENT_REASON = "The latest on this story"
_UPDATE_REASON = "An update to a story that you read"
_DEFAULT_REASON = "The best of what is left"


class Explanation(NamedTuple):
    reasons: list[str]
    """The strongest first."""
    most_similar_row: int | None = None
    """The catalogue row of the user's most similar recent read."""

    def prepend_reason(self, reason: str) -> None:
        """Make `reason` the strongest, and drop the weakest beyond `_MAX_REASONS`."""
        reasons = dict.fromkeys([reason, *self.reasons])
        reasons.pop(_DEFAULT_REASON, None)
        self.reasons[:] = list(reasons)[:_MAX_REASONS]


def explain_feed(
    feed: Feed, policy: RankingPolicy, is_hidden: HiddenPredicate = lambda _: False
) -> dict[int, Explanation]:
    """Return an explanation for every item, by catalogue row."""
    explanations = {row: Explanation([_EXPLORATION_REASON]) for row in feed.exploration_rows}
    for candidates in feed.candidate_batches:
        explanations |= explain_candidates(candidates, policy, FEED_TASK, is_hidden)
        for reason, mask in _get_reranking_reasons(feed, candidates).items():
            for row in candidates.rows[mask].tolist():
                explanations[row].prepend_reason(reason)
    explanations |= {row: Explanation([_DEVELOPMENT_REASON]) for row in feed.superseding_rows}
    explanations |= {row: Explanation([_UPDATE_REASON]) for row in feed.update_rows}
    _add_preference_reasons(explanations, feed.preference_matches)
    return explanations | {pin.row: Explanation([_PIN_REASON]) for pin in feed.pins}


def explain_candidates(
    candidates: Candidates,
    policy: RankingPolicy,
    task: str,
    is_hidden: HiddenPredicate,
    matches: Sequence[PreferenceMatches] = (),
) -> dict[int, Explanation]:
    """Return explanations by catalogue row: the feature groups that score above their median."""
    terms = select_scorer(candidates, policy, task).compute_terms()
    lifts = np.array(
        [
            (term - np.median(term)) * FEATURE_GROUPS[group].is_reason_true(candidates)
            for group, term in terms.items()
        ]
    ).T
    reason_texts = [FEATURE_GROUPS[group].reason for group in terms]
    articles = candidates.catalogue.articles
    read_rows = [row for row in candidates.recent_rows if not is_hidden(articles[row])]
    explanations = {}
    for row, row_lifts, cosines in zip(
        candidates.rows.tolist(), lifts, candidates.compute_cosines(read_rows), strict=True
    ):
        top_groups = [group for group in np.argsort(-row_lifts) if row_lifts[group] > 0]
        reasons = list(dict.fromkeys(reason_texts[group] for group in top_groups))[:_MAX_REASONS]
        explanations[row] = Explanation(
            reasons or [_DEFAULT_REASON],
            read_rows[cosines.argmax()] if cosines.max(initial=0) > MIN_SIMILARITY else None,
        )
    _add_preference_reasons(explanations, matches)
    return explanations


def _add_preference_reasons(
    explanations: dict[int, Explanation], matches: Sequence[PreferenceMatches]
) -> None:
    rows = np.array(list(explanations), np.int64)
    for match in reversed(matches):
        indices, _ = match.find_rows(rows)
        for row in rows[indices].tolist():
            explanations[row].prepend_reason(match.reason)


def _get_reranking_reasons(feed: Feed, candidates: Candidates) -> dict[str, BoolArray]:
    """Return the candidates that each re-ranking stage favoured, the weakest reason first."""
    masks = {}
    if matches := feed.session_matches:
        masks[matches.reason] = np.isin(candidates.rows, matches.rows)
    if interests := feed.interests:
        masks[INTEREST_REASON] = interests.match_articles(candidates.topic_codes)
    return masks | {
        _CAP_REASON: np.isin(candidates.rows, feed.rows_promoted_by_caps),
        _BOOST_REASON: np.array([feed.boosts.get(key, 1) > 1 for key in candidates.keys]),
    }
