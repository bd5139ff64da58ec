"""Real articles as the simulator's article source."""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer

from newsstand.data.records import Article
from newsstand.numeric.arrays import FloatArray, IntArray
from newsstand.simulator.articles import PADDING_INDEX, ArticleGenerator
from newsstand.simulator.config import NewsroomConfig
from newsstand.simulator.text import TOPICS
from newsstand.text.tokenization import extract_plain_text, tokenize

_ARTICLES_PER_TOPIC = 4


class RealArticleSource(ArticleGenerator):
    """Uses TF-IDF clusters as topics. Each article is a separate story, with zero item bias."""

    def __init__(self, config: NewsroomConfig, articles: Sequence[Article]) -> None:
        super().__init__(config)
        self.articles = sorted(articles, key=lambda article: article.effective_published_at)
        self._index_by_id = {article.id: index for index, article in enumerate(self.articles)}
        self.times = np.array([article.effective_published_at for article in self.articles])
        self.stories = np.arange(len(articles))
        self.topics = _cluster_topics(self.articles, config.seed)

    def publish(self, until: float) -> None:
        """Do nothing: all articles exist from the start."""

    def compute_item_bias(self, article_indices: IntArray, times: FloatArray) -> FloatArray:
        """Return zeros, shape (len(times), slate_size)."""
        return np.zeros(article_indices.shape)

    def sample_articles(self, times: FloatArray, count: int, rng: np.random.Generator) -> IntArray:
        """Return distinct article indices published before each time, shape (len(times), count).

        Sampling is uniform. Duplicate draws become `PADDING_INDEX`.
        """
        published_counts = np.searchsorted(self.times, times)[:, None]
        article_indices = np.sort((rng.random((len(times), count)) * published_counts).astype(int))
        is_distinct = np.diff(article_indices, prepend=PADDING_INDEX) > 0
        return np.where(
            is_distinct & (article_indices < published_counts), article_indices, PADDING_INDEX
        )


def _cluster_topics(articles: Sequence[Article], seed: int) -> IntArray:
    cluster_count = min(len(articles) // _ARTICLES_PER_TOPIC + 1, len(TOPICS))
    tokens = [[article.category, *tokenize(extract_plain_text(article))] for article in articles]
    tfidf = TfidfVectorizer(analyzer=list, sublinear_tf=True).fit_transform(tokens)
    with warnings.catch_warnings(action="ignore"):  # KMeans warns if it finds fewer clusters.
        topics: IntArray = KMeans(cluster_count, random_state=seed).fit_predict(tfidf)
    return topics
