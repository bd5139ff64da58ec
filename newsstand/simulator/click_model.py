"""The click model: users' latent preferences and their response to a slate, vectorized over users.

Every method takes distinct user indices, one per row. Logits are log odds of a click.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from newsstand.numeric.arrays import BoolArray, FloatArray, IntArray
from newsstand.simulator.articles import PADDING_INDEX, ArticleGenerator
from newsstand.simulator.config import NewsroomConfig
from newsstand.simulator.text import TOPICS
from newsstand.timestamps import DAY

_CLICK_LOGIT_OFFSET = 4.3
_INTEREST_SCALE = 2.0
_RECENT_READ_WEIGHTS = np.array([3.5, 0.6, 0.2])
_REPEATED_STORY_PENALTY = 5.0
_STORY_HISTORY_LENGTH = 48
_ACTIVITY_SIGMA = 1.3
_MAX_VISITS_PER_DAY = 30
_MIN_SCROLL_DEPTH = 6
_EXTRA_DEPTH_PER_CLICK = 3
_SECONDS_PER_ITEM = 1.5
_MAX_DWELL_SECONDS = 420
_EXTERNAL_VIEW_PROBABILITY = 0.5
_EXTERNAL_CANDIDATE_COUNT = 24

_categories = np.array([topic.category for topic in TOPICS])
_TOPIC_COVARIANCE = 0.85 * (_categories[:, None] == _categories) + 0.15 * np.eye(len(TOPICS))
_TOPIC_CHOLESKY_FACTOR = np.linalg.cholesky(_TOPIC_COVARIANCE).T
_topic_names = [topic.name for topic in TOPICS]
# The last row, selected by PADDING_INDEX, is all zeros.
_TOPIC_TRANSITION_WEIGHTS = np.vstack(
    [
        _TOPIC_COVARIANCE[[_topic_names.index(topic.next_topic) for topic in TOPICS]],
        np.zeros(len(TOPICS)),
    ]
)


class SessionOutcome(NamedTuple):
    """The outcome of a batch of visits.

    The first four arrays have shape (user_count, slate_size + 1). The last column is the external
    view that may follow the slate.
    """

    article_indices: IntArray
    is_read: BoolArray
    times: FloatArray
    dwell_seconds: FloatArray
    scroll_depth: IntArray
    """The number of slate items that each user saw, shape (user_count,)."""


class ClickModel:
    """Holds every user's latent state, and samples scrolling, clicks and dwell times from it."""

    def __init__(
        self, config: NewsroomConfig, article_generator: ArticleGenerator, rng: np.random.Generator
    ) -> None:
        self._config, self._article_generator, self._rng = config, article_generator, rng
        user_count = config.readers
        activity = rng.lognormal(0, _ACTIVITY_SIGMA, user_count)
        self._visits_per_day = np.minimum(
            activity / activity.mean() * config.visits_per_day, _MAX_VISITS_PER_DAY
        )
        self._preferences = rng.standard_normal((user_count, len(TOPICS)), np.float32)
        self._last_visit_times = np.full(user_count, config.start)
        self._satisfaction = np.full(user_count, 0.5)
        self._recent_topics = np.full(
            (user_count, len(_RECENT_READ_WEIGHTS)), PADDING_INDEX, np.int16
        )
        self._recent_stories = np.full((user_count, _STORY_HISTORY_LENGTH), PADDING_INDEX, np.int32)

    def sample_return_delays(self, user_indices: IntArray) -> FloatArray:
        """Return the seconds until each user's next visit, shape (user_count,).

        Higher satisfaction shortens the delay.
        """
        rate = self._visits_per_day[user_indices] * (0.75 + 0.6 * self._satisfaction[user_indices])
        seconds: FloatArray = self._rng.exponential(DAY / rate)
        return seconds

    def compute_click_logits(
        self, user_indices: IntArray, times: FloatArray, article_indices: IntArray
    ) -> FloatArray:
        """Return click logits, shape (user_count, slate_size).

        They combine long-term interests with the order effect of the most recent reads.
        """
        order_effect = (
            _RECENT_READ_WEIGHTS @ _TOPIC_TRANSITION_WEIGHTS[self._recent_topics[user_indices]]
        )
        topic_logits = (
            self._compute_interests(user_indices) + self._config.order_effects * order_effect
        )
        return self._compute_logits(user_indices, times, article_indices, topic_logits)

    def simulate_sessions(
        self, user_indices: IntArray, times: FloatArray, slates: IntArray, end_time: float
    ) -> SessionOutcome:
        """Return the outcome of each user scanning a slate, then possibly viewing an external link.

        Updates the users' state. Reads at or after `end_time` are dropped.
        """
        self._apply_drift(user_indices, times)
        logits = self.compute_click_logits(user_indices, times, slates)
        clicked = self._sample_clicks(slates, logits)
        is_seen = self._sample_seen_mask(clicked) & (slates != PADDING_INDEX)
        clicked &= is_seen
        dwell_seconds = self._sample_dwell_seconds(logits)
        elapsed_seconds = _SECONDS_PER_ITEM * is_seen + dwell_seconds * clicked
        item_end_times = times[:, None] + elapsed_seconds.cumsum(axis=1)
        clicked_at = item_end_times - dwell_seconds
        clicked &= clicked_at < end_time
        for column in np.flatnonzero(clicked.any(axis=0)):
            self._record_reads(user_indices[clicked[:, column]], slates[clicked[:, column], column])
        session_satisfaction = 1 - 0.5 ** clicked.sum(axis=1)
        self._satisfaction[user_indices] += 0.25 * (
            session_satisfaction - self._satisfaction[user_indices]
        )

        viewed_at = item_end_times[:, -1] + self._rng.uniform(5, 60, len(user_indices))
        external_indices, external_logits = self._sample_external_views(user_indices, times)
        viewed = (external_indices != PADDING_INDEX) & (viewed_at < end_time)
        self._record_reads(user_indices[viewed], external_indices[viewed])
        return SessionOutcome(
            np.column_stack([slates, external_indices]),
            np.column_stack([clicked, viewed]),
            np.column_stack([clicked_at, viewed_at]),
            np.column_stack([dwell_seconds, self._sample_dwell_seconds(external_logits)]),
            is_seen.sum(axis=1),
        )

    def _compute_interests(self, user_indices: IntArray) -> FloatArray:
        interests: FloatArray = (
            _INTEREST_SCALE * self._preferences[user_indices] @ _TOPIC_CHOLESKY_FACTOR
        )
        return interests

    def _compute_logits(
        self,
        user_indices: IntArray,
        times: FloatArray,
        article_indices: IntArray,
        topic_logits: FloatArray,
    ) -> FloatArray:
        stories = self._article_generator.stories[article_indices]
        recent_stories = self._recent_stories[user_indices]
        is_repeated = (stories[:, :, None] == recent_stories[:, None, :]).any(axis=2)
        logits = (
            np.take_along_axis(
                topic_logits, self._article_generator.topics[article_indices], axis=1
            )
            + self._article_generator.compute_item_bias(article_indices, times)
            - _REPEATED_STORY_PENALTY * is_repeated
            - _CLICK_LOGIT_OFFSET
        )
        return np.where(article_indices == PADDING_INDEX, -np.inf, logits)

    def _apply_drift(self, user_indices: IntArray, times: FloatArray) -> None:
        """Apply an Ornstein-Uhlenbeck step, which changes preferences but keeps their variance."""
        elapsed_days = np.maximum(times - self._last_visit_times[user_indices], 0) / DAY
        retention = np.exp(-self._config.drift * elapsed_days)[:, None]
        noise = self._rng.standard_normal((len(user_indices), len(TOPICS)))
        self._preferences[user_indices] = (
            retention * self._preferences[user_indices] + np.sqrt(1 - retention**2) * noise
        )
        self._last_visit_times[user_indices] = times

    def _sample_clicks(self, slates: IntArray, logits: FloatArray) -> BoolArray:
        """Return the mask of items clicked if seen, at most one per story and user."""
        examination_probability = np.arange(1.0, slates.shape[1] + 1) ** -self._config.position_bias
        click_probability = examination_probability * expit(logits)
        click_mask: BoolArray = self._rng.random(slates.shape) < click_probability
        rows, columns = np.nonzero(click_mask)
        stories = self._article_generator.stories[slates[rows, columns]]
        _, first_indices = np.unique(stories * len(slates) + rows, return_index=True)
        click_mask[:] = False
        click_mask[rows[first_indices], columns[first_indices]] = True
        return click_mask

    def _sample_seen_mask(self, click_mask: BoolArray) -> BoolArray:
        """Return the mask of positions seen. Each click extends the scroll depth."""
        base_depth = _MIN_SCROLL_DEPTH + self._rng.gamma(3, 3.5, (len(click_mask), 1))
        extra_depth = _EXTRA_DEPTH_PER_CLICK * (click_mask.cumsum(axis=1) - click_mask)
        within_depth = np.arange(click_mask.shape[1]) < base_depth + extra_depth
        return np.logical_and.accumulate(within_depth, axis=1)

    def _sample_dwell_seconds(self, logits: FloatArray) -> FloatArray:
        seconds = (25 + 60 * expit(logits)) * self._rng.lognormal(0, 0.5, logits.shape)
        dwell_seconds: FloatArray = np.minimum(seconds, _MAX_DWELL_SECONDS).round(1)
        return dwell_seconds

    def _sample_external_views(
        self, user_indices: IntArray, times: FloatArray
    ) -> tuple[IntArray, FloatArray]:
        """Return each user's external view (or `PADDING_INDEX`) and its logit.

        Views from search and links depend only on long-term interests.
        """
        candidates = self._article_generator.sample_articles(
            times, _EXTERNAL_CANDIDATE_COUNT, self._rng
        )
        logits = self._compute_logits(
            user_indices, times, candidates, self._compute_interests(user_indices)
        )
        selected = (
            np.arange(len(user_indices)),
            (logits + self._rng.gumbel(size=logits.shape)).argmax(1),
        )
        has_view = self._rng.random(len(user_indices)) < _EXTERNAL_VIEW_PROBABILITY
        return np.where(has_view, candidates[selected], PADDING_INDEX), logits[selected]

    def _record_reads(self, user_indices: IntArray, article_indices: IntArray) -> None:
        for history, article_labels in (
            (self._recent_topics, self._article_generator.topics),
            (self._recent_stories, self._article_generator.stories),
        ):
            history[user_indices, 1:] = history[user_indices, :-1]
            history[user_indices, 0] = article_labels[article_indices]
