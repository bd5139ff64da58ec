"""What a match between two articles means, given who published each and when."""

import math
from typing import NamedTuple

from newsstand.stories.index import Match
from newsstand.stories.signatures import CAPITALIZED, NAME, NEGATION, NUMBER
from newsstand.timestamps import DAY, HOUR, MINUTE

MIN_DEVELOPMENT_SECONDS = 30 * MINUTE
"""Within this time of a report, another source's version is taken to have no newer facts."""

# Logistic regression on half of the STS headline pairs, with the intercept set for recall.
_SIMILARITY_WEIGHT, _NAME_WEIGHT, _NUMBER_WEIGHT, _INTERCEPT = 11.0, -0.8, -3.0, -4.4
# The pairs have no times or sources, so these are not fitted. With the largest penalty for the
# time gap, only a near-verbatim copy is a duplicate.
_GAP_WEIGHT, _MAX_GAP_PENALTY, _UNKNOWN_SOURCE_PENALTY = 2.0, 5.6, 3.0

_EVIDENCE_DECAY_SECONDS = 6 * DAY
_NEAR_COPY_SIMILARITY = 0.6
_MAX_NEGATING_EDITS = 5


class Pair(NamedTuple):
    """A new article and an indexed one."""

    match: Match
    sources: tuple[str, str]
    delay_seconds: float
    """The new article's publication time minus the other's."""
    is_aggregator: bool
    """Whether the site carries so many near-copies that unnamed sources must be different."""

    @property
    def gap_seconds(self) -> float:
        """The absolute difference between the publication times."""
        return abs(self.delay_seconds)

    @property
    def is_same_source(self) -> bool:
        """Whether the articles are known to be from one source."""
        return all(self.sources) and self.sources[0] == self.sources[1]

    @property
    def is_cross_source(self) -> bool:
        """Whether the articles are taken to be from different sources."""
        return self.sources[0] != self.sources[1] if all(self.sources) else self.is_aggregator

    @property
    def is_near_copy(self) -> bool:
        """Whether the articles are very similar, and differ as a rewrite does and a series not."""
        return self.match.similarity > _NEAR_COPY_SIMILARITY and not self._has_changed_facts()

    def is_duplicate(self) -> bool:
        """Return whether the articles are the same report in other words."""
        match = self.match
        log_odds = _INTERCEPT + _SIMILARITY_WEIGHT * match.similarity
        # In a thorough rewrite, a negation is usually part of a paraphrase.
        is_negated = (
            bool(match.added[NEGATION]) != bool(match.removed[NEGATION])
            and sum(match.added) + sum(match.removed) <= _MAX_NEGATING_EDITS
        )
        # A publisher does not retell its own report.
        if log_odds <= 0 or is_negated or self.is_same_source or match.differs_only_in_names:
            return False
        log_odds += (
            _NAME_WEIGHT * match.is_substituted(NAME, CAPITALIZED)
            + _NUMBER_WEIGHT * match.is_substituted(NUMBER)
            - min(_GAP_WEIGHT * math.log1p(self.gap_seconds / HOUR), _MAX_GAP_PENALTY)
        )
        if not all(self.sources):
            log_odds -= math.inf if self._has_changed_facts() else _UNKNOWN_SOURCE_PENALTY
        return log_odds > 0 and not self._may_be_development()

    def compute_story_evidence(self) -> float:
        """Return how strongly the pair indicates one story, from 0 to 1."""
        match = self.match
        evidence = match.similarity * math.exp(-self.gap_seconds / _EVIDENCE_DECAY_SECONDS)
        if match.differs_only_in_names:
            return 0.0
        if self.is_cross_source:
            return evidence * min(max(2 * match.name_agreement - 0.5, 0), 1)
        # One publisher's similar titles are a series if they differ in a name. A number that
        # changes later, with little else, is a development, such as a toll.
        is_simultaneous = self.gap_seconds < MIN_DEVELOPMENT_SECONDS
        is_series = (
            match.is_substituted(NAME)
            or (is_simultaneous and match.is_substituted(NAME, CAPITALIZED))
            or (match.is_substituted(NUMBER) and (is_simultaneous or sum(match.added) > 3))
        )
        return 0.0 if is_series else evidence

    def _may_be_development(self) -> bool:
        """Without leads that agree, any new word in a later title may be the news."""
        match = self.match
        has_new_words = any(match.added if self.delay_seconds > 0 else match.removed)
        return self.gap_seconds >= MIN_DEVELOPMENT_SECONDS and (
            match.is_minimal_edit
            or match.is_substituted(NUMBER)
            or (has_new_words and not match.has_leads)
        )

    def _has_changed_facts(self) -> bool:
        match = self.match
        return match.is_minimal_edit or match.is_substituted(NAME, CAPITALIZED, NUMBER)
