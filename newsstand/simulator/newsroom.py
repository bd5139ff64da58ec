"""The simulator's public entry point."""

import bisect
import math
from collections.abc import Iterator

import numpy as np

from newsstand.data.dataset import Dataset
from newsstand.data.records import Article, Event
from newsstand.simulator.articles import ArticleGenerator
from newsstand.simulator.config import NewsroomConfig
from newsstand.simulator.text import TOPICS
from newsstand.simulator.traffic import TrafficSimulator


class Newsroom:
    """A deterministic source of simulated articles, users and events."""

    def __init__(self, config: NewsroomConfig) -> None:
        self.config = config
        self._article_generator = ArticleGenerator(config)
        self.articles = self.published(-math.inf, config.end)
        """The articles published before `config.end`, oldest first."""

    def published(self, since: float, until: float) -> list[Article]:
        """Return the articles with `since <= published_at < until`, even beyond `config.end`."""
        self._article_generator.publish(until)
        first, last = np.searchsorted(self._article_generator.times, [since, until])
        return self._article_generator.articles[first:last]

    def story_of(self, article_id: str) -> int:
        """Return the article's ground-truth story id, which its near-duplicates share."""
        return int(self._article_generator.stories[self._article_generator.get_index(article_id)])

    def topic_of(self, article_id: str) -> str:
        """Return the name of the article's ground-truth topic."""
        return TOPICS[
            int(self._article_generator.topics[self._article_generator.get_index(article_id)])
        ].name

    def audience(self) -> TrafficSimulator:
        """Return a new traffic simulator at `config.start`, in the same state on every call."""
        return TrafficSimulator(self.config, self._article_generator)

    def events(self) -> Iterator[Event]:
        """Return the logging policy's events, sorted by time and id, identical on every call."""
        return self.audience().browse(self.config.end)

    def dataset(self, test_share: float = 0.2) -> Dataset:
        """Return the log split by time, with the last `test_share` of its duration held out."""
        events = list(self.events())
        split_time = self.config.end - test_share * (self.config.end - self.config.start)
        first_test_index = bisect.bisect_left(events, split_time, key=lambda event: event.time)
        return Dataset(self.articles, events[:first_test_index], events[first_test_index:])
