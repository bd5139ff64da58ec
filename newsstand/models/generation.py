"""A generation: the models that one training run produces."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec import structs

from newsstand.data.records import Article
from newsstand.models.blend import BlendSet
from newsstand.models.encoders.base import Encoder
from newsstand.models.encoding import ArticleEncoding, compute_content_hash
from newsstand.models.label_priors import LabelPriors
from newsstand.models.latent_factors import LatentFactorMap
from newsstand.models.projection import LowRankProjection
from newsstand.models.topics import TopicModel
from newsstand.models.user_models import UserModel
from newsstand.settings.feed import FeedSettings
from newsstand.text.hashed_tfidf import HashedTfidfVectorizer
from newsstand.text.tokenization import TokenizedArticle
from newsstand.text.vocabulary import Vocabulary, build_bow_matrix

UNTRAINED_GENERATION_ID = "untrained"


@dataclass(frozen=True)
class Generation:
    """A set of models. The defaults are the untrained generation, with no vectors or models."""

    id: str = UNTRAINED_GENERATION_ID
    preset: str = "default"
    vocabulary: Vocabulary = field(default_factory=lambda: Vocabulary([]))
    lexical_vectorizer: HashedTfidfVectorizer = field(default_factory=HashedTfidfVectorizer)
    encoder: Encoder | None = None
    user_models: dict[str, UserModel] = field(default_factory=dict)
    serving_model: str = ""
    history_start: float = 0.0
    """User states are computed from the reads since this timestamp."""
    trained_until: float = 0.0
    """No training data is later than this timestamp."""
    semantic_weight: float = 0.0
    """The weight of the article vector h in the de-duplication cosine; the rest is lexical."""
    duplicate_threshold: float = 0.6
    projection: LowRankProjection | None = None
    latent_factor_maps: dict[str, LatentFactorMap] = field(default_factory=dict)
    topic_model: TopicModel | None = None
    label_priors: LabelPriors = field(default_factory=LabelPriors)
    blends: BlendSet = field(default_factory=BlendSet)

    @property
    def dimensions(self) -> int:
        """Return the length of an article vector, or 0 without an encoder."""
        return self.encoder.dimensions if self.encoder else 0

    def resolve_feed_settings(self, settings: FeedSettings) -> FeedSettings:
        """Return `settings`, with `lifetime_hours` defaulting to 24 under the paper preset."""
        if self.preset == "paper" and settings.lifetime_hours is None:
            return structs.replace(settings, lifetime_hours=24)
        return settings

    def encode_articles(self, articles: Sequence[Article]) -> list[ArticleEncoding]:
        """Return one encoding per article, in input order."""
        tokenized_articles = [TokenizedArticle.from_article(article) for article in articles]
        word_indices = [
            self.vocabulary.get_indices(tokens.all_tokens) for tokens in tokenized_articles
        ]
        if self.encoder and articles:
            vectors = self.encoder.encode(
                articles, build_bow_matrix(word_indices, len(self.vocabulary))
            )
        else:
            vectors = np.zeros((len(articles), 0), np.float32)
        return [
            ArticleEncoding(
                compute_content_hash(article),
                vector,
                indices,
                self.lexical_vectorizer.vectorize(tokens.title, tokens.body),
            )
            for article, tokens, vector, indices in zip(
                articles, tokenized_articles, vectors, word_indices, strict=True
            )
        ]

    def make_placeholder_encoding(self, article: Article) -> ArticleEncoding:
        """Return a lexical-only encoding, so that an unencoded article is served de-duplicated."""
        tokens = TokenizedArticle.from_article(article)
        return ArticleEncoding(
            "",
            np.zeros(self.dimensions, np.float32),
            np.zeros(0, np.int32),
            self.lexical_vectorizer.vectorize(tokens.title, tokens.body),
        )
