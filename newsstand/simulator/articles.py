"""Simulated articles, generated one day at a time, and their latent attributes."""

import numpy as np

from newsstand.data.records import Article
from newsstand.errors import NotFoundError
from newsstand.numeric.arrays import FloatArray, IntArray
from newsstand.simulator.config import NewsroomConfig
from newsstand.simulator.text import LANGUAGE, TOPICS, ArticleText, TextGenerator
from newsstand.timestamps import DAY, HOUR

PADDING_INDEX = -1
"""The padding value in arrays of article indices."""

_ITEM_BIAS_STD = 0.6
_BIAS_DECAY_PER_DAY = 0.7
_DUPLICATE_WINDOW_HOURS = 3


class ArticleGenerator:
    """`articles` is in publication order; `times`, `stories` and `topics` are parallel to it."""

    def __init__(self, config: NewsroomConfig) -> None:
        self._config = config
        self._rng = np.random.default_rng([config.seed, 0])
        self._text_generator = TextGenerator(config.seed, config.synonyms)
        self._published_until = config.start - DAY
        self._index_by_id: dict[str, int] = {}
        self.articles: list[Article] = []
        self.times: FloatArray = np.empty(0)
        self.stories: IntArray = np.empty(0, np.int32)
        self.topics: IntArray = np.empty(0, np.int32)
        self._item_bias: FloatArray = np.empty(0)
        self._cumulative_weights: FloatArray = np.zeros(1)

    def publish(self, until: float) -> None:
        """Generate whole days of articles until the time `until` is covered."""
        while self._published_until < until:
            self._publish_day()
            self._published_until += DAY

    def get_index(self, article_id: str) -> int:
        """Return the index of `article_id`, or raise `NotFoundError`."""
        if article_id not in self._index_by_id:
            raise NotFoundError(f"{article_id!r} is not simulated; use an id from this Newsroom")
        return self._index_by_id[article_id]

    def compute_item_bias(self, article_indices: IntArray, times: FloatArray) -> FloatArray:
        """Return the age-decayed item bias in log odds, shape (len(times), slate_size)."""
        age_days = (times[:, None] - self.times[article_indices]) / DAY
        return self._item_bias[article_indices] - _BIAS_DECAY_PER_DAY * age_days

    def sample_articles(self, times: FloatArray, count: int, rng: np.random.Generator) -> IntArray:
        """Return distinct article indices from the day before each time, shape (len(times), count).

        The sampling weight is exp(item bias). Duplicate draws become `PADDING_INDEX`.
        """
        first, last = np.searchsorted(self.times, [times - DAY, times])[:, :, None]
        low, high = self._cumulative_weights[first], self._cumulative_weights[last]
        draws = np.sort(rng.uniform(low, high, (len(times), count)))
        article_indices = np.searchsorted(self._cumulative_weights, draws, side="right") - 1
        is_distinct = np.diff(article_indices, prepend=PADDING_INDEX) > 0
        return np.where(is_distinct & (article_indices < last), article_indices, PADDING_INDEX)

    def _publish_day(self) -> None:
        rng, count = self._rng, self._config.articles_per_day
        story_sizes = np.minimum(
            rng.geometric(1 - self._config.retelling, count), len(LANGUAGE.sources)
        )
        stories = np.repeat(np.arange(count), story_sizes)[:count]
        story_sizes = np.bincount(stories)
        topics = rng.integers(len(TOPICS), size=len(story_sizes))
        item_bias = rng.normal(0, _ITEM_BIAS_STD, len(story_sizes))
        texts = [
            text
            for topic, size in zip(topics.tolist(), story_sizes.tolist(), strict=True)
            for text in self._text_generator.generate_story(topic, size)
        ]
        window = np.where(story_sizes > 1, _DUPLICATE_WINDOW_HOURS * HOUR, 0)
        seconds = rng.uniform(0, DAY - window)[stories] + rng.uniform(0, window[stories])
        order = np.argsort(seconds)
        stories, times = (
            stories[order],
            self._published_until + np.floor(seconds[order]),
        )

        for index, topic, time in zip(order, topics[stories], times.tolist(), strict=True):
            self._append_article(texts[index], TOPICS[topic].category, time)
        self.times = np.append(self.times, times)
        self.stories = np.append(self.stories, stories + self.stories.max(initial=-1) + 1)
        self.topics = np.append(self.topics, topics[stories])
        self._item_bias = np.append(self._item_bias, item_bias[stories])
        self._cumulative_weights = np.append(0, np.exp(self._item_bias).cumsum())

    def _append_article(self, text: ArticleText, category: str, time: float) -> None:
        index = len(self.articles)
        id = f"{self._config.id_prefix}article-{index}"
        self._index_by_id[id] = index
        self.articles.append(
            Article(
                id,
                text.title,
                text.summary,
                category=category,
                tags=text.tags,
                source=text.source,
                url=f"https://example.org/{category.lower()}/{id}",
                published_at=time,
                received_at=time,
            )
        )
